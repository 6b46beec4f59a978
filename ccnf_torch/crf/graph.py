"""A prepared graph: all the work that does not depend on the predictions or on α and β."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .autograd_cache import call_untracked, is_in_func_transform
from .edges import BUILT_IN, DenseEdge, Edge, GroupEdge, Pairs
from .errors import MAX_ENTRIES, build_too_large_error
from .layout import STRUCTURE, VALUES, Arguments, Layout
from .pattern import Pattern
from .precision import Laplacians
from .solvers import EigenbasisSolver, Solver, SolverChoice, choose_solver
from .solvers.pruned import PrunedSolver

#: Above this group size, one eigendecomposition costs more than a short fit by Cholesky.
MAX_EIGENBASIS_SIZE = 1024
#: Above this ratio of a node's edge precision to its vertex precision, Cholesky is less accurate
#: than the eigenbasis solver. "auto" then uses the eigenbasis from the first call on a batch, not
#: the second, so that the first result equals the later ones.
MAX_STIFFNESS = 1e5
#: How error messages name the fields of `Nodes` that users pass under another name.
ARGUMENT_DESCRIPTIONS = {
    "coordinates": "the argument position",
    "pixels": "(images, height, width) predictions",
}


@dataclass(frozen=True)
class WeightedGraph:
    """The Laplacians of a graph's edges, its planned solver, and an optional faster solver."""

    laplacians: Laplacians
    solver: Solver
    eigenbasis: Solver | None = None
    #: The last mask that `prune_if_repeated` was given, and its solver once it has been repeated.
    _last_pruning: list[tuple[Tensor, Solver | None]] = field(default_factory=list, compare=False)

    def prune_if_repeated(self, free: Tensor) -> "WeightedGraph":
        """Return the graph, with a solver for the `free` variables if the last call had them too.

        A fit marginalises the same unknown labels at every step, which amortises the planning.
        """
        if self.solver.name != "sparse" or is_in_func_transform():
            return self
        last = self._last_pruning[:]  # read once, since other threads may be calling the layer too
        if not last or not last[0][0].equal(free):
            self._last_pruning[:] = [(free, None)]
            return self
        solver = last[0][1] or call_untracked(lambda: PrunedSolver(self.solver.pattern, free))
        self._last_pruning[:] = [(free, solver)]
        return WeightedGraph(self.laplacians, solver)


class _SolverPlan(NamedTuple):
    ends: list[Tensor]  # `first` and `second` of each distinct `Pairs`, to detect changes
    links: tuple[Tensor, Tensor]  # all `first` concatenated, and all `second` concatenated
    solver: Solver


class Graph:
    """The ordered nodes of a CRF, their links, and a solver planned for them.

    Get one from `GaussianCRF.prepare`, and pass it to calls as `graph=`; the constructor is
    internal. It copies the structure tensors, so later changes to the originals do not affect it.

    Examples:
        >>> from ccnf_torch.crf import GaussianCRF, GraphEdge
        >>> crf = GaussianCRF([GraphEdge()])
        >>> prediction = torch.tensor([0.0, 4.0, 0.0])
        >>> graph = crf.prepare(prediction, edge_index=torch.tensor([[0, 1], [1, 2]]))
        >>> graph.solver.name
        'cholesky'
        >>> crf(prediction, graph=graph).mean.detach()
        tensor([1., 2., 1.])
    """

    def __init__(
        self,
        edges: Sequence[Edge],
        targets: int,
        choice: SolverChoice,
        prediction: Tensor,
        shape: torch.Size,
        arguments: Arguments,
    ) -> None:
        self.edges = tuple(edges)
        self.targets = targets
        self.choice = choice
        self.device = prediction.device
        self.structure = _clone_tensors(_select_structure(arguments))
        self.layout = call_untracked(lambda: Layout(shape, self.device, self.structure))
        #: The `x` and the weights to use when a call does not give them.
        self.defaults: Arguments = {}
        self._has_custom_edge = any(type(edge) not in BUILT_IN for edge in self.edges)
        self._has_dense_edge = any(isinstance(edge, DenseEdge) for edge in self.edges)
        self._plan: _SolverPlan | None = None
        #: The inputs and the result of the last `weigh` whose weights needed no gradient.
        self._cached: tuple[Arguments, WeightedGraph] | None = None
        if self._has_dense_edge:
            self._check_dense_size()

    def _check_dense_size(self) -> None:
        sizes = self.layout.nodes.sizes
        entry_count = len(self.edges) * self.targets**2 * int(sizes.square().sum())
        if entry_count > MAX_ENTRIES:
            subject = f"these groups, the largest of {int(sizes.max()):,} nodes,"
            raise build_too_large_error(subject, entry_count)

    @property
    def solver(self) -> Solver:
        """The planned solver, whose `cost` estimates the work of a training step."""
        assert self._plan is not None
        return self._plan.solver

    def __repr__(self) -> str:
        nodes = self.layout.nodes
        counts = f"{len(nodes):,} nodes in {len(nodes.sizes):,} group(s)"
        return f"<graph of {counts}, {len(self.solver.pattern.rows):,} links: {self.solver}>"

    def matches(self, prediction: Tensor, shape: torch.Size, arguments: Arguments) -> bool:
        """Return whether `shape`, the device and the structure `arguments` equal the graph's."""
        if shape != self.layout.shape or prediction.device != self.device:
            return False
        return _is_dict_equal(_select_structure(arguments), self.structure)

    def set_defaults(self, arguments: Arguments) -> None:
        """Keep copies of `x` and of the weights, for calls that do not give them."""
        values = {name: tensor for name, tensor in arguments.items() if name not in STRUCTURE}
        self.defaults = _clone_tensors(values)

    def weigh(
        self, edges: Sequence[Edge], arguments: Arguments, relative_beta: Tensor
    ) -> WeightedGraph:
        """Compute the weights of `edges` from the layer's `arguments`, or reuse unchanged ones.

        `relative_beta` is the (edges,) β / Σα. It affects only the solver (see `MAX_STIFFNESS`).
        """
        values = dict(self.defaults)
        for name, tensor in arguments.items():
            # Times and positions come from the graph's copies, unless gradients must reach them.
            if name in VALUES and (name not in STRUCTURE or _is_differentiated(tensor)):
                values[name] = tensor
        if is_in_func_transform():
            return self._compute_weights(edges, values)
        if self._has_custom_edge or any(map(_is_differentiated, values.values())):
            weighted = self._compute_weights(edges, values)
            return self._add_eigenbasis(weighted) if self.choice == "eigenbasis" else weighted
        return self._get_cached_weights(edges, values, relative_beta)

    def _get_cached_weights(
        self, edges: Sequence[Edge], values: Arguments, relative_beta: Tensor
    ) -> WeightedGraph:
        """Compute or reuse the weights of built-in edges whose inputs need no gradient."""
        cached = self._cached  # read once, since other threads may be calling the layer too
        if cached is not None and _is_dict_equal(values, cached[0]):
            values, weighted = cached
            # A repeated batch amortises the cost of an eigendecomposition.
            use_eigenbasis = self.choice == "auto"
        else:
            values = _clone_tensors(values)
            weighted = call_untracked(lambda: self._compute_weights(edges, values))
            use_eigenbasis = self.choice == "eigenbasis" or (
                self.choice == "auto" and _is_stiff(weighted.laplacians, relative_beta)
            )
        if use_eigenbasis and weighted.eigenbasis is None:
            weighted = self._add_eigenbasis(weighted)
        self._cached = (values, weighted)
        return weighted

    def _compute_weights(self, edges: Sequence[Edge], values: Arguments) -> WeightedGraph:
        nodes = replace(self.layout.nodes, **self.layout.build_node_fields(values))
        for edge in edges:
            for name in edge.needs:
                if getattr(nodes, name) is None:
                    description = ARGUMENT_DESCRIPTIONS.get(name, f"the argument {name}")
                    raise ValueError(f"{type(edge).__name__} needs {description}")
        pairs = [edge.pairs(nodes) for edge in edges]
        ends, starts = _deduplicate_links(pairs)
        plan = self._get_plan(ends)
        laplacians = Laplacians(edges, pairs, starts, plan.links, plan.solver.pattern)
        return WeightedGraph(laplacians, plan.solver)

    def _get_plan(self, ends: list[Tensor]) -> _SolverPlan:
        """Reuse the plan if `ends` is unchanged. A custom edge may change links on each call."""
        plan = self._plan
        if plan is None or len(ends) != len(plan.ends) or not all(map(_is_equal, ends, plan.ends)):
            plan = self._plan = call_untracked(self._build_plan, *ends)
        return plan

    def _build_plan(self, *ends: Tensor) -> _SolverPlan:
        nodes = self.layout.nodes
        empty = nodes.owner[:0]  # `torch.cat` needs at least one tensor, even with no edges
        first = torch.cat([empty, *ends[0::2]])
        second = torch.cat([empty, *ends[1::2]])
        stored_ends = list(ends)
        if self._has_custom_edge:
            is_valid = (first < second) & (nodes.owner[first] == nodes.owner[second])
            if not is_valid.all():
                raise ValueError("an edge's pairs must have first < second, within one group")
            stored_ends = [end.clone() for end in ends]
        pattern = Pattern.from_nodes(
            nodes.owner, nodes.sizes, first, second, self._has_dense_edge, self.targets
        )
        return _SolverPlan(stored_ends, (first, second), choose_solver(pattern, self.choice))

    def _add_eigenbasis(self, weighted: WeightedGraph) -> WeightedGraph:
        """Add the eigenbasis solver, if one basis diagonalises the Laplacians of all edges."""
        laplacians, solver = weighted.laplacians, weighted.solver
        if not self.edges or not solver.pattern.size:
            return weighted

        other_edges = [index for index, edge in enumerate(self.edges) if edge != GroupEdge()]
        has_group_edge = len(other_edges) < len(self.edges)
        # The group edge's Laplacian is I - 11ᵀ/n, so it commutes with any L for which L 1 = 0.
        rows_sum_to_zero = not any(edge.sparsity or edge.normalised for edge in self.edges)
        has_common_basis = (
            self.targets == 1 and len(other_edges) <= 1 and (rows_sum_to_zero or not has_group_edge)
        )
        if self.choice == "eigenbasis":
            if not has_common_basis or laplacians.off.requires_grad:
                raise ValueError(
                    "the eigenbasis solver takes fixed weights only, from one edge and the group "
                    "edge, and one target"
                )
        elif (
            not has_common_basis
            or solver.name != "cholesky"
            or solver.pattern.sizes.max() > MAX_EIGENBASIS_SIZE
        ):
            return weighted
        # The eigenvectors come from the edge that is not a group edge, if there is one.
        basis_edge = other_edges[0] if other_edges else 0
        basis = call_untracked(
            lambda: EigenbasisSolver(solver, laplacians, basis_edge, has_group_edge)
        )
        return replace(weighted, eigenbasis=basis)


def _deduplicate_links(pairs: Sequence[Pairs]) -> tuple[list[Tensor], list[int]]:
    """Return `[first, second, ...]` of the distinct `Pairs`, and each edge's first link index.

    Edges that return the same index tensor objects share their links.
    """
    ends: list[Tensor] = []
    starts = []
    start_by_key: dict[tuple[int, int], int] = {}
    link_count = 0
    for first, second, _ in pairs:
        key = (id(first), id(second))
        if key not in start_by_key:
            start_by_key[key] = link_count
            link_count += len(first)
            ends += [first, second]
        starts.append(start_by_key[key])
    return ends, starts


def _select_structure(arguments: Arguments) -> Arguments:
    return {name: tensor for name, tensor in arguments.items() if name in STRUCTURE}


def _is_stiff(laplacians: Laplacians, relative_beta: Tensor) -> bool:
    stiffness = relative_beta.detach() @ laplacians.diagonal
    return bool((stiffness > MAX_STIFFNESS).any())


def _is_differentiated(tensor: Tensor) -> bool:
    """Return whether derivatives pass through `tensor`, in reverse or in forward mode."""
    return tensor.requires_grad or unpack_dual(tensor).tangent is not None


def _clone_tensors(tensors: Arguments) -> Arguments:
    """Clone `tensors`, independently of the caller's autograd mode."""
    clones = call_untracked(lambda *inputs: [item.clone() for item in inputs], *tensors.values())
    return dict(zip(tensors, clones, strict=True))


def _is_equal(a: Tensor, b: Tensor) -> bool:
    return a is b or (a.device == b.device and a.dtype == b.dtype and torch.equal(a, b))


def _is_dict_equal(a: Arguments, b: Arguments) -> bool:
    return a.keys() == b.keys() and all(_is_equal(a[name], b[name]) for name in a)
