"""A likelihood and its edge-weight gradients on large graphs, against SuperLU and torch-sla.

The nodes are in a random order. Each step has new weights on a graph that was prepared once.
"""

import math
import sys
import time
from functools import partial, partialmethod
from unittest.mock import patch

import numpy as np
import torch
from common import measure_command, measure_seconds, parse_options, print_table
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from ccnf_torch.crf import GaussianCRF, GraphEdge

rng = np.random.default_rng(0)


def build_grid(side):
    """Return the endpoints of the edges of a square grid."""
    node = np.arange(side * side).reshape(side, side)
    right_or_below = np.concatenate([node[:, 1:].ravel(), node[1:].ravel()])
    left_or_above = np.concatenate([node[:, :-1].ravel(), node[:-1].ravel()])
    return right_or_below, left_or_above


def build_mesh(node_count, neighbour_count=6):
    """Return the endpoints of the edges from random points to their nearest neighbours."""
    points = rng.random((node_count, 2))
    nearest = KDTree(points).query(points, neighbour_count + 1)[1][:, 1:]
    return np.arange(node_count).repeat(neighbour_count), nearest.ravel()


def build_random_graph(node_count):
    """Return the endpoints of five random edges per node."""
    return rng.integers(node_count, size=(2, 5 * node_count))


class Problem:
    """Random predictions, labels and weights, with α = β = 1."""

    def __init__(self, endpoints, device):
        self.n = n = int(np.max(endpoints)) + 1
        low, high = np.sort(rng.permutation(n)[np.array(endpoints)], 0)
        keys = rng.permutation(np.unique((low * n + high)[low < high]))
        self.links = torch.tensor(np.stack(np.divmod(keys, n)), device=device)
        self.h, self.y = torch.randn(2, n, dtype=torch.float64).to(device)
        self.weight = torch.rand(len(keys), dtype=torch.float64).to(device) + 0.5

    def prepare_crf(self, solver="auto"):
        """Return a step function, the preparation time in seconds, and the solver."""
        crf, start = GaussianCRF([GraphEdge()], solver=solver).to(self.h), time.perf_counter()
        graph = crf.prepare(self.h, edge_index=self.links)
        prepare_seconds = time.perf_counter() - start

        def run_step():
            h, weight = (t.detach().requires_grad_() for t in (self.h, self.weight))
            value = crf(h, graph=graph, edge_weight=weight).log_prob(self.y)
            value.backward()
            return value.item()

        return run_step, prepare_seconds, graph.solver

    def build_precision(self, weight):
        """Return the precision matrix's values, rows and columns."""
        (i, j), node = self.links, torch.arange(self.n, device=weight.device)
        diagonal = torch.ones_like(self.h).index_add(0, i, weight).index_add(0, j, weight)
        values = 2 * torch.cat([diagonal, -weight, -weight])
        return values, torch.cat([node, i, j]), torch.cat([node, j, i])

    def prepare_superlu(self):
        values, *endpoints = (t.numpy(force=True) for t in self.build_precision(self.weight))
        matrix = csc_array((values, tuple(endpoints)))
        return lambda: splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    def run_torch_sla(self, use_cg=True):
        """Run one step. The default is one SuperLU solve per probe; `use_cg` is faster."""
        from torch_sla import SparseTensor

        h, weight = (t.detach().requires_grad_() for t in (self.h, self.weight))
        values, rows, columns = self.build_precision(weight)
        matrix = SparseTensor(values, rows, columns, (self.n, self.n))
        solve = SparseTensor.solve
        if use_cg:  # `logdet` has no option for the solves of its gradient
            solve = partialmethod(solve, method="cg", backend="pytorch")
        with patch.object(SparseTensor, "solve", solve):
            return self._compute_likelihood(matrix, h, values, rows, columns)

    def _compute_likelihood(self, matrix, h, values, rows, columns):
        error = self.y - matrix.solve(2 * h)
        quadratic_form = (values * error[rows] * error[columns]).sum()
        value = (
            matrix.logdet(method="hutchinson") - quadratic_form - self.n * math.log(2 * math.pi)
        ) / 2
        value.backward()
        return value.item()


def main():
    """Time each method on each graph."""
    settings = parse_options(__doc__, counties="the counties' edges, as a CSV of source,target")
    counties = np.loadtxt(settings.counties, int, delimiter=",", skiprows=1).T
    graphs = {
        "US counties": counties,
        "Mesh, 6 neighbours": build_mesh(100_000),
        "512 x 512 grid": build_grid(512),
        "Random": build_random_graph(200_000),
    }
    rows = []
    for name, endpoints in graphs.items():
        problem = Problem(endpoints, settings.device)
        run_step, prepare_seconds, solver = problem.prepare_crf()
        ours, cg_seconds = (
            measure_seconds(run_step, 3),
            measure_seconds(problem.run_torch_sla, warm_up=problem.n < 10_000),
        )
        lu = (
            measure_seconds(problem.prepare_superlu(), 3, warm_up=False)
            if solver.exact
            else math.nan
        )
        default = partial(problem.run_torch_sla, use_cg=False)
        default_seconds = measure_seconds(default, warm_up=False) if solver.exact else math.nan
        size = f"{problem.n:,}", f"{len(problem.weight):,}", solver.name
        times = (1e3 * t for t in (prepare_seconds, ours, lu, cg_seconds, default_seconds))
        rows.append([name, *size, *times, ours / lu, cg_seconds / ours])
    times = ["prepare, ms", "step, ms", "SuperLU, ms", "torch-sla with CG, ms", "torch-sla, ms"]
    print_table(["Graph", "nodes", "edges", "solver", *times, "ours / SuperLU", "CG / ours"], rows)

    errors = []
    for _ in range(8):
        problem = Problem(build_random_graph(4000), settings.device)
        expected = problem.prepare_crf("sparse")[0]()
        errors.append(
            [problem.prepare_crf("iterative")[0]() - expected, problem.run_torch_sla() - expected]
        )
    rms = np.sqrt(np.mean(np.square(errors), 0)).tolist()
    print_table(
        ["RMS error of the likelihood", "ours", "torch-sla"], [["4,000 random nodes", *rms]]
    )
    measurements = measure_command([sys.executable, __file__, "million"])
    print_table(
        ["", "seconds", "peak MB"],
        [["A million pixels: start, prepare and one step", *measurements]],
    )


if sys.argv[1:] == ["million"]:
    torch.set_num_threads(1)
    Problem(build_grid(1000), "cpu").prepare_crf()[0]()
elif __name__ == "__main__":
    main()
