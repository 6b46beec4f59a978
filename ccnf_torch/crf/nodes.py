"""The nodes of many groups in one flat batch, and the orders in which solvers visit them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .autograd_cache import call_untracked, lazy


def check_shape(name: str, tensor: Tensor | None, *shape: int | str) -> None:
    """Raise a `ValueError` unless `tensor` is None or has `shape`. A string matches any size."""
    if tensor is None:
        return
    is_match = tensor.ndim == len(shape) and all(
        not isinstance(size, int) or size == actual
        for size, actual in zip(shape, tensor.shape, strict=True)
    )
    if not is_match:
        expected = ", ".join(map(str, shape))
        raise ValueError(f"{name} must have shape ({expected}), not {tuple(tensor.shape)}")


def check_features(x: Tensor, feature_count: int) -> None:
    """Raise a `ValueError` unless `x` is (nodes, features) or (batch, ..., features)."""
    node_dims = ["nodes"] * max(1, x.ndim - 1)
    check_shape("x", x, *node_dims, feature_count)


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes given to a CRF layer, flattened, with all inputs of the edge weights.

    A *node index* refers to the tensors below. A node's *position* is its index once the nodes
    are sorted by group and then by time. `order` and `position` convert between the two.

    Attributes:
        group: (nodes,) the id of each node's group, in any order.
        x: (nodes, features) the nodes' features.
        time: (nodes,) the nodes' times. Without times, a group's nodes keep the order given.
        edge_index: (2, edges) the node indices of the edges that the user listed.
        edge_weight: (edges,) the weight of each listed edge.
        edge_type: (edges,) the integer type of each listed edge.
        coordinates: (nodes, dimensions) the layer's argument `position`.
        pixels: (images, height, width) each pixel's node index, or -1 where it is masked.
        grid_weight: (images, 2, height, width) each pixel's link weights: rightwards, downwards.
        memo: the results that `remember` has cached.

    Examples:
        >>> nodes = Nodes(group=torch.tensor([7, 2, 7]))
        >>> nodes.sizes, nodes.order
        (tensor([1, 2]), tensor([1, 0, 2]))
        >>> nodes.all_pairs
        (tensor([1]), tensor([2]))
    """

    group: Tensor
    x: Tensor | None = None
    time: Tensor | None = None
    edge_index: Tensor | None = None
    edge_weight: Tensor | None = None
    edge_type: Tensor | None = None
    coordinates: Tensor | None = None
    pixels: Tensor | None = None
    grid_weight: Tensor | None = None
    memo: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.group)

    def remember[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Call `compute` once for each key, and cache the result for the lifetime of the graph.

        The result must not depend on `x` or on any weight, which may differ from call to call.
        """
        if key not in self.memo:
            self.memo[key] = call_untracked(compute)
        return self.memo[key]

    @lazy
    def _unique(self) -> tuple[Tensor, Tensor, Tensor]:
        """The distinct group ids, each node's index among them, and each group's size."""
        unique = torch.unique_consecutive if _is_ascending(self.group) else torch.unique
        return unique(self.group, return_inverse=True, return_counts=True)

    @property
    def index(self) -> Tensor:
        """The (nodes,) group of each node, numbered from 0 by ascending id."""
        return self._unique[1]

    @property
    def sizes(self) -> Tensor:
        """The (groups,) number of nodes in each group."""
        return self._unique[2]

    @lazy
    def in_order(self) -> bool:
        """Whether the nodes are already sorted by group and then by time."""
        if not _is_ascending(self.group):
            return False
        if self.time is None:
            return True
        starts_group = self.index.diff() > 0
        return bool(((self.time.diff() >= 0) | starts_group).all())

    @lazy
    def order(self) -> Tensor:
        """The (nodes,) index of the node at each position."""
        if self.in_order:
            return torch.arange(len(self), device=self.group.device)
        if self.time is None:
            return self.index.argsort(stable=True)
        by_time = self.time.argsort(stable=True)
        return by_time[self.index[by_time].argsort(stable=True)]

    @lazy
    def position(self) -> Tensor:
        """The (nodes,) position of each node, which is the inverse of `order`."""
        return self.order if self.in_order else self.order.argsort()

    @lazy
    def blocks(self) -> list[Tensor]:
        """The groups stacked by size: one (groups, n) tensor of node indices for each size n."""
        starts = self.sizes.cumsum(0) - self.sizes
        blocks = []
        for size in self.sizes.unique().tolist():
            positions = starts[self.sizes == size, None] + torch.arange(size, device=starts.device)
            blocks.append(self.order[positions])
        return blocks

    @lazy
    def owner(self) -> Tensor:
        """The (nodes,) group of each node, numbered from 0, with the nodes in sorted order."""
        return self.index if self.in_order else self.index[self.order]

    @lazy
    def all_pairs(self) -> tuple[Tensor, Tensor]:
        """The (pairs,) positions `first < second` within each group, in lexicographic order."""
        first = torch.repeat_interleave(self._successor_counts)
        # Position i has the partners i + 1, i + 2, ..., in the pairs from `first_pair[i]` on.
        shift = self.first_pair - torch.arange(1, len(self) + 1, device=first.device)
        second = torch.arange(len(first), device=first.device) - shift.index_select(0, first)
        return first, second

    @lazy
    def first_pair(self) -> Tensor:
        """The (nodes,) index in `all_pairs` at which each position's pairs start."""
        return self._successor_counts.cumsum(0) - self._successor_counts

    @lazy
    def _successor_counts(self) -> Tensor:
        """The (nodes,) count of nodes that follow each position in the same group."""
        ends = self.sizes.cumsum(0).index_select(0, self.owner)
        return ends - torch.arange(1, len(self) + 1, device=ends.device)


def _is_ascending(values: Tensor) -> bool:
    return bool((values[1:] >= values[:-1]).all())
