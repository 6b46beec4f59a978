"""A Gaussian CRF over any network's per-node predictions."""

import copy
from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from .autograd_cache import is_all_finite
from .edges import Edge, GroupEdge, SimilarityEdge
from .field import GaussianField
from .gaussian import Gaussian
from .graph import Graph
from .layout import STRUCTURE, VALUES, Arguments, Layout
from .nodes import check_shape
from .precision import Precision
from .solvers import SolverChoice, SolverName
from .vertices import combine_predictions

Form = Literal["smooth", "residual"]

#: The similarity edge of Yusufu et al. (2016), and the edge that shrinks to the group mean.
DEFAULT_EDGES = (SimilarityEdge(), GroupEdge())
#: log α and log β are clamped to ± this value, so that a large line-search step cannot overflow.
LOG_LIMIT = 30.0


class GaussianCRF(nn.Module):
    """A layer that turns per-node predictions h into a joint Gaussian over the nodes' values.

    The values y stay close to the predictions, and linked nodes stay close to each other:

        p(y | h) ∝ exp(- Σ_i Σ_k α_k (y_i - h_ik)² - ½ Σ_m β_m Σ_ij S_mij (y_i - y_j)²)

    Here h_ik is prediction k for node i, and S_m holds the weights of edge m. The layer learns the
    positive weights α and β. The density is a Gaussian with precision P and mean μ:

        P = 2 (Σ_k α_k I + Σ_m β_m L_m),    L_m = diag(S_m 1) - S_m,    μ = P⁻¹ · 2 Σ_k α_k h_k

    With several targets, each term of P also has a learned matrix, given by `coupling`.

    References:
        Equations 1, 9 and 10 of Yusufu, Zhuang, Li and Hua (2016), "Relational Learning based
        Happiness Intensity Analysis in a Group".

    Args:
        edges: the types of link between nodes. Each edge gets a learned weight β.
        predictors: the number of predictions for each value. Each gets a learned weight α.
        solver: "auto" to choose from the structure; "eigenbasis", "cholesky", "banded", "sparse"
            or "iterative"; or a callable that makes a `Solver`.
        targets: the number of values that each node has.
        form: "smooth" has the mean μ above, so edges smooth the predictions. "residual" has the
            α-weighted predictions as its mean, so edges only correlate the errors, and known nodes
            correct their neighbours.

    Attributes:
        log_alpha: (predictors,) the log of `alpha`.
        log_beta: (edges,) the log of `beta`.
        raw_coupling: the Cholesky factors of `coupling`, with log diagonals. None for one target.

    Examples:
        Smooth a sequence of three predictions:

        >>> from ccnf_torch.crf import ChainEdge
        >>> crf = GaussianCRF([ChainEdge()])
        >>> p = crf(torch.tensor([0.0, 4.0, 0.0]))
        >>> p.mean.detach()
        tensor([1., 2., 1.])

        Train a network and the layer together, on a batch of 8 sequences of 20 steps:

        >>> network = nn.Linear(5, 1)
        >>> x, y = torch.randn(8, 20, 5), torch.randn(8, 20)
        >>> log_prob = crf(network(x).squeeze(-1)).log_prob(y)
        >>> log_prob.shape
        torch.Size([8])
        >>> (-log_prob.mean()).backward()
    """

    def __init__(
        self,
        edges: Sequence[Edge],
        predictors: int = 1,
        solver: SolverChoice = "auto",
        *,
        targets: int = 1,
        form: Form = "smooth",
    ) -> None:
        super().__init__()
        if not all(isinstance(edge, Edge) for edge in edges):
            raise TypeError(f"edges must be Edge objects such as GroupEdge(), not {edges!r}")
        if not callable(solver) and solver not in get_args(SolverName):
            raise ValueError(f"solver must be one of {get_args(SolverName)}, not {solver!r}")
        if form not in get_args(Form):
            raise ValueError(f"form must be one of {get_args(Form)}, not {form!r}")
        if min(predictors, targets) < 1:
            raise ValueError(f"predictors and targets must be >= 1, not {predictors}, {targets}")
        self.edges = tuple(edges)
        self.solver = solver
        self.targets = targets
        self.form = form
        self.log_alpha = nn.Parameter(torch.full((predictors,), 1 / predictors).log())
        self.log_beta = nn.Parameter(torch.zeros(len(self.edges)))
        self.raw_coupling = None
        if targets > 1:
            self.raw_coupling = nn.Parameter(torch.zeros(1 + len(self.edges), targets, targets))
        #: (edge index, attribute) for each parameter or module of an edge that is not a module.
        self._learned_attributes: list[tuple[int, str]] = []
        for index, edge in enumerate(self.edges):
            self._register_edge(index, edge)
        self._last_graph: Graph | None = None

    def _register_edge(self, index: int, edge: Edge) -> None:
        """Register an edge's parameters and modules, so that they are trained and saved."""
        if isinstance(edge, nn.Module):
            self.add_module(f"edge{index}", edge)
            return
        for attribute, value in vars(edge).items():
            if isinstance(value, nn.Parameter | nn.Module):
                setattr(self, f"edge{index}_{attribute}", value)
                self._learned_attributes.append((index, attribute))

    def _get_current_edges(self) -> list[Edge]:
        """Return the edges, with the layer's current parameters.

        `torch.func.functional_call` replaces the layer's parameters, but not those of an edge that
        is not a module. Such an edge is therefore copied, and the copy gets the layer's.
        """
        edges = list(self.edges)
        for index, attribute in self._learned_attributes:
            edges[index] = copy.copy(edges[index])
            vars(edges[index])[attribute] = getattr(self, f"edge{index}_{attribute}")
        return edges

    @property
    def predictors(self) -> int:
        """The number of predictions for each value."""
        return self.log_alpha.shape[-1]

    @property
    def alpha(self) -> Tensor:
        """The (predictors,) weights α of the predictions."""
        return _compute_clamped_exp(self.log_alpha)

    @property
    def beta(self) -> Tensor:
        """The (edges,) weights β of the edges' smoothness penalties."""
        return _compute_clamped_exp(self.log_beta)

    @property
    def coupling(self) -> Tensor:
        """The (1 + edges, targets, targets) positive-definite matrices that couple the targets.

        The first matrix multiplies Σα in the precision, and the others multiply each edge's β.
        """
        roots = self._compute_coupling_roots()
        if roots is None:
            return self.beta.new_ones(1 + len(self.edges), 1, 1)
        return roots @ roots.mT

    def _compute_coupling_roots(self) -> Tensor | None:
        """Compute the lower Cholesky factors of `coupling`, or None for one target."""
        if self.raw_coupling is None:
            return None
        diagonal = _compute_clamped_exp(self.raw_coupling.diagonal(dim1=1, dim2=2))
        return self.raw_coupling.double().tril(-1) + diagonal.diag_embed()

    def prepare(
        self, prediction: Tensor, group: Tensor | None = None, **structure: Tensor | None
    ) -> Graph:
        """Order the nodes and plan the solver once, for many calls on the same graph.

        The arguments are as for `forward`, but only the shape and device of `prediction` are read.
        Pass the result to calls as `graph=`. It keeps copies of the `structure` tensors, and each
        call may still give a new `x`, `edge_weight` or `grid_weight`.

        Examples:
            >>> from ccnf_torch.crf import GridEdge
            >>> crf = GaussianCRF([GridEdge()])
            >>> image = torch.rand(1, 30, 40)
            >>> graph = crf.prepare(image)
            >>> graph.solver.name, crf(image, graph=graph).mean.shape
            ('sparse', torch.Size([1, 30, 40]))
        """
        arguments = self._collect_arguments(group, structure)
        shape = self._infer_node_shape(prediction, _is_flat_batch(arguments))
        graph = Graph(self.edges, self.targets, self.solver, prediction, shape, arguments)
        graph.set_defaults(arguments)
        # Computing the weights also finds the links and plans the solver, which the graph caches.
        graph.weigh(self._get_current_edges(), {}, self.beta / self.alpha.sum())
        return graph

    def forward(
        self,
        prediction: Tensor,
        group: Tensor | None = None,
        *,
        confidence: Tensor | None = None,
        graph: Graph | None = None,
        **structure: Tensor | None,
    ) -> GaussianField:
        """Compute the joint Gaussian over the nodes' values.

        Below, `*nodes` is (nodes,) for a flat batch. It may also be (batch, time) or
        (batch, height, width), and each row of the batch is then one group.

        Args:
            prediction: (*nodes, targets, predictors), omitting targets or predictors of size 1.
            group: (nodes,) the group ids of a flat batch, in any order. The default is one group.
            confidence: (*nodes) or (*nodes, predictors) non-negative factors on α. Where it is 0,
                the prediction is not read, and the node follows its neighbours.
            graph: the result of `prepare`, in place of the arguments that `prepare` was given.
            **structure: the padding mask, and the tensors that the edges read:

                - `mask`: (*nodes), true at real nodes and false at padding.
                - `x`: (*nodes, features), for `SimilarityEdge`.
                - `time`: (*nodes), for `ChainEdge`.
                - `position`: (*nodes, dimensions), for `NeighbourEdge`.
                - `edge_index`: (2, edges), for `GraphEdge`. All rows of a batch share it.
                - `edge_weight`: (edges,) or (batch, edges), for `GraphEdge`.
                - `edge_type`: (edges,), for `GraphEdge`.
                - `grid_weight`: (batch, 2, height, width), for `GridEdge`.

        Raises:
            ValueError: if a tensor has the wrong shape, or an edge lacks a tensor that it needs.
            GraphTooLargeError: if the solver's matrices would not fit into memory.
        """
        arguments = self._collect_arguments(group, structure)
        if graph is None:
            graph = self._get_graph(prediction, arguments)
        else:
            self._check_prepared_graph(graph, prediction, arguments)
        alpha, beta = self.alpha, self.beta
        relative_beta = beta.detach() / alpha.detach().sum()
        weighted = graph.weigh(self._get_current_edges(), arguments, relative_beta)

        h, confidence = self._flatten_inputs(graph.layout, prediction, confidence)
        # `vertex` is each node's precision from its predictions; `alone` is its mean without edges.
        vertex, alone = combine_predictions(alpha, h, confidence, self.targets)

        # A NaN must not reach a solver or α's gradient, where it would spread to other groups.
        finite_alone = alone
        nan_groups = None
        if not is_all_finite(alone):
            is_non_finite = ~alone.isfinite()
            nan_groups = weighted.solver.pattern.sum_per_group(is_non_finite.long())[:, 0] > 0
            finite_h = h.where(h.isfinite(), 0)
            _, finite_alone = combine_predictions(alpha, finite_h, confidence, self.targets)

        precision = Precision(weighted.laplacians, vertex, 2 * beta, self._compute_coupling_roots())
        if self.form == "smooth":
            gaussian = Gaussian(weighted, precision, precision.multiply_vertex(finite_alone))
            offset = None
        else:
            # The residual form: a Gaussian of the errors, with mean 0, added to the predictions.
            gaussian = Gaussian(weighted, precision, information=None)
            offset = finite_alone
        dtype = prediction.dtype if prediction.is_floating_point() else self.log_alpha.dtype
        return GaussianField(gaussian, graph.layout, dtype, alone, offset, nan_groups)

    def _flatten_inputs(
        self, layout: Layout, prediction: Tensor, confidence: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        predictors = self.predictors
        if confidence is not None:
            if confidence.ndim > len(layout.shape):
                check_shape("confidence", confidence, *layout.shape, predictors)
            else:
                check_shape("confidence", confidence, *layout.shape)
                confidence = confidence[..., None]
            confidence = layout.gather(confidence)
        h = layout.gather(prediction).double()
        if h.shape != (len(h) * self.targets, predictors):
            h = h.reshape(-1, predictors)
        return h, confidence

    def _collect_arguments(
        self, group: Tensor | None, structure: dict[str, Tensor | None]
    ) -> Arguments:
        """Collect the tensors that are not None. `x` is omitted unless an edge needs it."""
        unknown = structure.keys() - {*STRUCTURE, *VALUES}
        if unknown:
            raise TypeError(f"a CRF takes no argument {min(unknown)!r}")
        arguments = structure | {"group": group}
        if not any("x" in edge.needs for edge in self.edges):
            arguments["x"] = None
        return {name: tensor for name, tensor in arguments.items() if tensor is not None}

    def _infer_node_shape(self, prediction: Tensor, is_flat: bool) -> torch.Size:
        """Return the shape of `prediction` without its dimensions for targets and predictors."""
        # The sizes that `prediction` must end in. A dimension of size 1 is left out.
        per_node = [size for size in (self.targets, self.predictors) if size > 1]
        # A flat batch may give its single predictor as a last dimension of size 1. With one
        # target, (n, 1) is also a batch of n sequences, so other arguments must show it to be flat.
        is_column = prediction.shape[1:] == (*per_node, 1) and self.predictors == 1
        if is_column and (is_flat or self.targets > 1):
            per_node.append(1)
        node_dims = max(1, prediction.ndim - len(per_node))
        if list(prediction.shape[node_dims:]) != per_node or not prediction.ndim:
            check_shape("prediction", prediction, "nodes", *per_node)
        return prediction.shape[:node_dims]

    def _get_graph(self, prediction: Tensor, arguments: Arguments) -> Graph:
        shape = self._infer_node_shape(prediction, _is_flat_batch(arguments))
        last = self._last_graph
        if (
            last is not None
            and last.edges is self.edges
            and last.choice == self.solver
            and last.matches(prediction, shape, arguments)
        ):
            return last
        graph = Graph(self.edges, self.targets, self.solver, prediction, shape, arguments)
        self._last_graph = graph
        return graph

    def _check_prepared_graph(self, graph: Graph, prediction: Tensor, arguments: Arguments) -> None:
        fixed = arguments.keys() & STRUCTURE
        if fixed:
            raise ValueError(f"{min(fixed)} belongs to the prepared graph; give it to prepare()")
        if graph.edges != self.edges or graph.targets != self.targets:
            raise ValueError("graph was prepared by a layer with other edges or targets")
        shape = self._infer_node_shape(prediction, is_flat=len(graph.layout.shape) == 1)
        if shape != graph.layout.shape or prediction.device != graph.device:
            raise ValueError(
                f"graph was prepared for nodes of shape {tuple(graph.layout.shape)} on "
                f"{graph.device}, not {tuple(shape)} on {prediction.device}"
            )

    def extra_repr(self) -> str:
        sizes = f"predictors={self.predictors}, targets={self.targets}"
        return f"edges={list(self.edges)}, {sizes}, form={self.form!r}"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last_graph": None}


def _is_flat_batch(arguments: Arguments) -> bool:
    if "mask" in arguments:
        return arguments["mask"].ndim == 1
    if "edge_index" in arguments and arguments["edge_index"].numel():
        return True
    flat_ranks = {"group": 1, "time": 1, "position": 2, "x": 2}
    return any(arguments[name].ndim == flat_ranks[name] for name in flat_ranks.keys() & arguments)


def _compute_clamped_exp(raw: Tensor) -> Tensor:
    return raw.double().clamp(-LOG_LIMIT, LOG_LIMIT).exp()
