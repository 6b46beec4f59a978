"""The base classes of edges, which give symmetric, non-negative weights S within each group."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..nodes import Nodes


class Pairs(NamedTuple):
    """The pairs of nodes that an edge links, each pair listed once.

    Nodes are given by *position*: their index once sorted by group and then by time.
    `Nodes.position` converts node indices to positions. `SparseEdge` has an example.

    Attributes:
        first: (pairs,) the lower position of each pair.
        second: (pairs,) the higher position, which must be in the same group.
        weight: (pairs,) the non-negative weight S of each pair.
    """

    first: Tensor
    second: Tensor
    weight: Tensor


@dataclass(frozen=True, eq=False)
class Edge(ABC):
    """A type of link between the nodes of a group.

    An edge gives symmetric, non-negative weights S, and the layer learns one strength β for it. The
    edge adds `-β/2 Σ_ij S_ij (y_i - y_j)²` to the log-density.

    To write an edge, subclass `DenseEdge` or `SparseEdge`. If an edge is also an `nn.Module`, or
    has a parameter or a module as an attribute, it is trained and saved with the layer.

    Args:
        sparsity: whether to penalise `(y_i + y_j)²` in place of the difference, as Baltrušaitis et
            al. (2014) do. That shrinks the values towards 0.
        normalised: whether to use the Laplacian `D^-½ L D^-½`, where the diagonal D holds each
            node's total weight. A node's influence then does not grow with its degree.

    Examples:
        >>> from ccnf_torch.crf import ChainEdge, GaussianCRF
        >>> crf = GaussianCRF([ChainEdge(sparsity=True)])
        >>> crf(torch.tensor([3.0, 3.0])).mean.detach()
        tensor([1., 1.])
    """

    sparsity: bool = field(default=False, kw_only=True)
    normalised: bool = field(default=False, kw_only=True)

    #: The fields of `Nodes` that the weights require.
    needs: ClassVar[tuple[str, ...]] = ()
    #: The optional fields of `Nodes` that the weights depend on.
    may_use: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__init__()  # for a subclass that is also an nn.Module

    @property
    def sign(self) -> float:
        """The sign of S in the Laplacian `diag(S 1) ± S`: +1 with `sparsity`, otherwise -1."""
        return 1.0 if self.sparsity else -1.0

    @abstractmethod
    def pairs(self, nodes: Nodes) -> Pairs:
        """List the pairs of nodes that the edge links, with their weights."""


class DenseEdge(Edge):
    """The base class of edges that link every two nodes of a group.

    A subclass implements `weights`, and lists in `needs` the fields of `Nodes` that it reads.

    Examples:
        >>> class SameClassEdge(DenseEdge):
        ...     needs = ("x",)
        ...
        ...     def weights(self, nodes, block):
        ...         label = nodes.x[block]
        ...         return (label == label.mT).double()
        >>> from ccnf_torch.crf import GaussianCRF
        >>> crf = GaussianCRF([SameClassEdge()])
        >>> crf(torch.tensor([0.0, 3.0, 9.0]), x=torch.tensor([[0], [0], [1]])).mean.detach()
        tensor([1., 2., 9.])
    """

    @abstractmethod
    def weights(self, nodes: Nodes, block: Tensor) -> Tensor:
        """Compute the weight S_ij between every two nodes of each group in `block`.

        `pairs` calls this method once for each group size n, with all groups of that size.
        `block` holds (groups, n) node indices, so `nodes.x[block]` is (groups, n, features).
        Return (groups, n, n) non-negative weights. Only the part above the diagonal is read.
        """

    def pairs(self, nodes: Nodes) -> Pairs:
        first, second = nodes.all_pairs
        weight = torch.zeros_like(first, dtype=torch.float64)
        for block in nodes.blocks:
            size = block.shape[1]
            row, column = torch.triu_indices(size, size, 1, device=block.device)
            # A group's pairs are consecutive in `all_pairs`, in the order of `triu_indices`.
            start = nodes.first_pair[nodes.position[block[:, :1]]]
            pair_index = start + torch.arange(len(row), device=block.device)
            weight[pair_index] = self.weights(nodes, block)[:, row, column].double()
        return Pairs(first, second, weight)


class SparseEdge(Edge):
    """The base class of edges that link only some pairs of nodes.

    A subclass implements `pairs`, and lists in `needs` the fields of `Nodes` that it reads.

    Examples:
        >>> class EndsEdge(SparseEdge):
        ...     "Links the first node of each group to the last."
        ...
        ...     def pairs(self, nodes):
        ...         last = nodes.sizes.cumsum(0) - 1
        ...         first = last - nodes.sizes + 1
        ...         is_pair = first < last
        ...         return Pairs(first[is_pair], last[is_pair], torch.ones(len(last))[is_pair])
        >>> from ccnf_torch.crf import GaussianCRF
        >>> GaussianCRF([EndsEdge()])(torch.tensor([0.0, 9.0, 3.0])).mean.detach()
        tensor([1., 9., 2.])
    """


def build_unweighted_pairs(first: Tensor, second: Tensor) -> Pairs:
    """Give each pair of positions the weight 1."""
    return Pairs(first, second, torch.ones_like(first, dtype=torch.float64))


def check_weights(name: str, weight: Tensor) -> None:
    """Raise a `ValueError` unless all weights are finite and not negative."""
    if weight.numel():
        low, high = weight.detach().aminmax()
        if not ((low >= 0) & high.isfinite()):
            raise ValueError(f"{name} must be finite and not negative")


def find_distinct_pairs(nodes: Nodes, ends: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Merge the (2, links) node indices `ends` that join the same two nodes, in either direction.

    Returns the (pairs,) `first` and `second` as in `Pairs`, the (links,) pair index of each link,
    and the (pairs,) link count of each pair.
    """
    low, high = nodes.position[ends].aminmax(dim=0)
    # Pack the two ends into one integer for `unique`. The last line unpacks them.
    key, pair, count = (low * len(nodes) + high).unique(return_inverse=True, return_counts=True)
    return key // len(nodes), key % len(nodes), pair, count
