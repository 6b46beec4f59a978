"""The sparse and iterative solvers on graphs that are large enough to have many fronts."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import MultivariateNormal

from ccnf_torch.crf import (
    ChainEdge,
    ConvergenceError,
    FactorisationError,
    GaussianCRF,
    GraphEdge,
    GridEdge,
    IterativeSolver,
    NeighbourEdge,
)
from ccnf_torch.crf.solvers import Cost, choice, cholesky

from . import oracle
from .test_solvers import assert_values_and_grads_close


def build_grid(height, width):
    node = torch.arange(height * width).view(height, width)
    ends = [(node[:, 1:], node[:, :-1]), (node[1:], node[:-1])]
    return torch.cat([torch.stack([a.flatten(), b.flatten()]) for a, b in ends], 1)


def build_tree(n):
    return torch.stack([torch.arange(1, n), (torch.rand(n - 1) * torch.arange(1, n)).long()])


def build_star(n):
    return torch.stack([torch.arange(n), torch.zeros(n).long()])


SHAPES = {
    "grid": lambda n: build_grid(12, n // 12),
    "path": lambda n: build_grid(1, n),
    "strip": lambda n: build_grid(3, n // 3),
    "tree": build_tree,
    "star": build_star,
    "grid with a hub": lambda n: torch.cat([build_grid(12, n // 12), build_star(n)], 1),
    "grid with a tail": lambda n: torch.cat([build_grid(12, n // 24), build_grid(1, n)], 1),
    "mostly isolated": lambda n: torch.randint(n, (2, n // 4)),
    "random": lambda n: torch.randint(n, (2, 3 * n)),
}


def build_shuffled_links(shape, n):
    """Build the distinct links of `shape`, with randomly permuted node indices."""
    links = torch.randperm(n)[SHAPES[shape](n)].sort(0).values.unique(dim=1)
    return links[:, links[0] < links[1]]


def compute_dense_moments(crf, h, confidence, links, weight):
    """Compute the mean and covariance from the incidence matrix."""
    identity = torch.eye(len(h), dtype=torch.float64)
    incidence = identity[links[0]] - identity[links[1]]
    laplacian = incidence.T @ (weight[:, None] * incidence)
    vertices = torch.kron(torch.diag(2 * crf.alpha * confidence), crf.coupling[0])
    covariance = torch.linalg.inv(vertices + 2 * crf.beta * torch.kron(laplacian, crf.coupling[1]))
    mean = h.flatten() if crf.form == "residual" else covariance @ vertices @ h.flatten()
    return mean, (covariance + covariance.T) / 2


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=4)
@given(st.integers(0, 2**20), st.integers(1, 2), st.sampled_from(["smooth", "residual"]))
def test_sparse_solver_matches_dense_gaussian(shape, seed, targets, form):
    torch.manual_seed(seed)
    n = 240 // targets
    crf = GaussianCRF([GraphEdge()], solver="sparse", targets=targets, form=form).double()
    for parameter in crf.parameters():
        parameter.data.normal_(0, 0.5)
    links = build_shuffled_links(shape, n)
    h, y = torch.randn(2, n, targets).double().squeeze(2)
    y[torch.rand(y.shape) < 0.3] = torch.nan
    confidence = torch.rand(n).double() + 0.01
    weight = torch.randn(links.shape[1]).double().exp()
    inputs = [t.requires_grad_() for t in (h.clone(), confidence, weight, *crf.parameters())]

    p = crf(inputs[0], confidence=confidence, edge_index=links, edge_weight=weight)
    mean, covariance = compute_dense_moments(crf, inputs[0], confidence, links, weight)
    flat = y.flatten()
    one_group = torch.zeros(y.numel())
    assert_values_and_grads_close(
        p.log_prob(y), oracle.compute_log_prob(mean, covariance, flat, one_group)[0], inputs
    )
    assert_values_and_grads_close(p.variance.flatten(), covariance.diagonal(), inputs)
    assert_values_and_grads_close(p.mean.flatten(), mean, inputs)
    mean, covariance = oracle.condition_moments(mean, covariance, flat)
    assert_values_and_grads_close(p.condition(y).mean.flatten(), mean, inputs)
    assert_values_and_grads_close(p.condition(y).variance.flatten(), covariance.diagonal(), inputs)


@pytest.mark.parametrize("shape", [name for name in SHAPES if name != "random"])
def test_plan_depth_and_size_are_bounded(shape):
    n = 24_000
    links = build_shuffled_links(shape, n)
    h = torch.randn(n).double()
    p = GaussianCRF([GraphEdge()])(h, edge_index=links)
    assert p.solver.name == "sparse" and len(p.solver.plan.buckets) < 150
    assert p.solver.cost.entries < 400 * n
    # With α = β = 1 the mean solves (I + L) μ = h.
    flow = p.mean[links[0]] - p.mean[links[1]]
    torch.testing.assert_close(p.mean.index_add(0, links[0], flow).index_add(0, links[1], -flow), h)


@pytest.mark.parametrize("solver", ["sparse", "iterative"])
def test_sample_covariance_and_gradient_match_exact_values(solver):
    edges = [GraphEdge(normalised=True), ChainEdge(sparsity=True)]
    crf = GaussianCRF(edges, solver=solver, targets=2).double()
    links = build_shuffled_links("grid", 36)
    crf.raw_coupling.data.normal_(0, 0.3)
    h = torch.randn(36, 2).double()
    known = torch.full((36, 2), torch.nan)
    known[::5, 0] = 1
    p = crf(h, edge_index=links).condition(known)
    samples = p.rsample((6000,)).flatten(1)
    covariance = p.covariance_matrix
    torch.testing.assert_close(samples.T.cov(), covariance, rtol=0.1, atol=0.02)
    actual, expected = (
        torch.autograd.grad(total_variance, crf.log_beta, retain_graph=True)
        for total_variance in (samples.var(0).sum(), covariance.trace())
    )
    torch.testing.assert_close(actual, expected, rtol=0.03, atol=0)


@pytest.mark.parametrize("solver", ["auto", "banded", "sparse", "iterative"])
def test_zero_confidence_interpolates_and_requires_anchor(solver):
    crf = GaussianCRF([ChainEdge()], solver=solver).double()
    h = torch.tensor([0, torch.nan, torch.nan, 3]).double()
    p = crf(h, confidence=torch.tensor([1e9, 0, 0, 1e9]))
    torch.testing.assert_close(p.mean, torch.arange(4).double(), rtol=0, atol=1e-4)
    unanchored = crf(h, torch.tensor([0, 1, 1, 0]), confidence=torch.tensor([1.0, 0, 0, 1]))
    with pytest.raises(FactorisationError, match="2 nodes have confidence 0"):
        unanchored.mean  # noqa: B018
    known = torch.tensor([torch.nan, 7, torch.nan, torch.nan])
    assert unanchored.condition(known).mean[2].item() == pytest.approx(7)


class TestIterative:
    @staticmethod
    def build_problem(solver, n=900):
        torch.manual_seed(0)
        links = torch.cat(
            [build_shuffled_links("random", n // 3) + k * n // 3 for k in range(3)], 1
        )
        crf = GaussianCRF([GraphEdge()], solver=solver).double()
        h, y = torch.randn(n).double(), torch.randn(n).double()
        weight = torch.rand(links.shape[1]).double().requires_grad_()
        p = crf(h, torch.arange(n) // (n // 3), edge_index=links, edge_weight=weight)
        return p, y, [crf.log_alpha, crf.log_beta, weight]

    @pytest.mark.parametrize("unknown_count", [0, 300])
    def test_estimates_are_within_standard_errors(self, unknown_count):
        p, y, iterative_inputs = self.build_problem("iterative")
        exact, _, exact_inputs = self.build_problem("sparse")
        y[torch.randperm(900)[:unknown_count]] = torch.nan
        assert not p.solver.exact and exact.log_prob_error(y) == 0
        torch.testing.assert_close(p.condition(y).mean, exact.condition(y).mean, rtol=0, atol=1e-8)
        error = p.log_prob_error(y)
        assert 0 < error < 0.5
        assert (p.group_log_prob(y) - exact.group_log_prob(y)).abs().max() < 3 * error
        deviation = (p.variance - exact.variance) / p.variance_error.clamp_min(1e-12)
        assert 0.8 < deviation.square().mean().sqrt() < 1.3
        for compute_value in (lambda q: q.log_prob(y), lambda q: q.variance.sum()):
            for a, b in zip(
                torch.autograd.grad(compute_value(p), iterative_inputs, retain_graph=True),
                torch.autograd.grad(compute_value(exact), exact_inputs, retain_graph=True),
                strict=True,
            ):
                assert (a - b).norm() < (0.02 if a.numel() == 1 else 0.25) * b.norm()

    def test_is_deterministic_and_preserves_rng_state(self):
        p, y, _ = self.build_problem("iterative")
        repeated, _, _ = self.build_problem("iterative")
        state = torch.get_rng_state()
        assert p.log_prob(y) == repeated.log_prob(y) and p.variance.equal(repeated.variance)
        assert torch.get_rng_state().equal(state)

    def test_non_convergence_raises(self):
        with pytest.raises(ConvergenceError, match="after 3 iterations"):
            self.build_problem(partial(IterativeSolver, max_iterations=3))[0].mean  # noqa: B018

    def test_is_selected_when_factor_exceeds_limits(self, monkeypatch):
        assert self.build_problem("auto")[0].solver.name == "sparse"
        monkeypatch.setattr(choice, "AUTO_LIMIT", Cost(50_000, 1e12))
        assert self.build_problem("auto")[0].solver.name == "cholesky"
        monkeypatch.setattr(cholesky, "MAX_ENTRIES", 50_000)
        assert self.build_problem("auto")[0].solver.name == "iterative"


def assert_same_distribution(p, q):
    torch.testing.assert_close(p.mean.flatten(), q.mean.flatten())
    torch.testing.assert_close(p.precision_matrix.squeeze(0), q.precision_matrix)


def test_grid_edge_matches_graph_edge():
    h = torch.randn(1, 5, 7).double()
    weight = torch.rand(1, 2, 5, 7).double()
    listed = torch.cat([weight[0, 0, :, :-1].flatten(), weight[0, 1, :-1].flatten()])
    q = GaussianCRF([GraphEdge()])(h.flatten(), edge_index=build_grid(5, 7), edge_weight=listed)
    assert_same_distribution(GaussianCRF([GridEdge()])(h, grid_weight=weight), q)


def test_neighbour_edge_links_nearest_nodes_within_group():
    position = torch.rand(40, 2).double()
    group = torch.randperm(40) // 19
    distance = torch.cdist(position, position)
    h = torch.randn(40).double()
    distance[(group[:, None] != group) | torch.eye(40).bool()] = torch.inf
    nearest, other = distance.topk(3, largest=False)
    links = torch.stack([torch.arange(40).repeat_interleave(3), other.flatten()])
    is_valid = nearest.flatten().isfinite()
    listed = {
        "edge_index": links[:, is_valid],
        "edge_weight": (nearest.flatten()[is_valid] / -0.5).exp(),
    }
    p = GaussianCRF([NeighbourEdge(3, 0.5)])(h, group, position=position)
    assert_same_distribution(p, GaussianCRF([GraphEdge()])(h, group, **listed))


def test_each_edge_type_has_separate_beta():
    links = build_shuffled_links("random", 20)
    h = torch.randn(20).double()
    edge_type = torch.randint(2, links.shape[1:])
    typed = GaussianCRF([GraphEdge(0), GraphEdge(1)])
    typed.log_beta.data = torch.tensor([-1.0, 2.0])
    q = GaussianCRF([GraphEdge()])(h, edge_index=links, edge_weight=typed.beta[edge_type])
    p = typed(h, edge_index=links, edge_type=edge_type)
    assert_same_distribution(p, q)
    assert MultivariateNormal(p.mean, p.covariance_matrix).log_prob(h).isclose(q.log_prob(h))
