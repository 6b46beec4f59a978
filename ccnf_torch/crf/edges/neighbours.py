"""The edge of a map or a point cloud."""

__lazy_modules__ = ["scipy.spatial"]

from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..nodes import Nodes
from .base import Pairs, SparseEdge, build_unweighted_pairs, find_distinct_pairs


@dataclass(frozen=True)
class NeighbourEdge(SparseEdge):
    """An edge that links each node to the `k` nearest nodes of its group.

    Distances are Euclidean, between the rows of the layer's argument `position`. Two nodes are
    linked once if either is among the other's nearest, with the weight

        S_ij = 1,    or with a scale,    S_ij = exp(-‖position_i - position_j‖ / scale)

    Args:
        k: the number of neighbours of each node.
        scale: the distance at which the weight has fallen to 1/e, or None for equal weights.

    Examples:
        >>> from ccnf_torch.crf import GaussianCRF
        >>> crf = GaussianCRF([NeighbourEdge(k=1)])
        >>> position = torch.tensor([[0.0, 0.0], [0.0, 1.0], [9.0, 0.0], [9.0, 1.0]])
        >>> crf(torch.tensor([0.0, 3.0, 6.0, 9.0]), position=position).mean.detach()
        tensor([1., 2., 7., 8.])
    """

    k: int = 8
    scale: float | None = None
    needs = ("coordinates",)

    def __post_init__(self) -> None:
        if self.k < 1 or not (self.scale is None or self.scale > 0):
            raise ValueError(f"k and scale must be above 0, not {self.k} and {self.scale}")

    def pairs(self, nodes: Nodes) -> Pairs:
        assert nodes.coordinates is not None
        first, second = nodes.remember(("neighbours", self.k), lambda: self._find_links(nodes))
        if self.scale is None:
            return build_unweighted_pairs(first, second)
        points = nodes.coordinates.double()[nodes.order]
        distance = torch.linalg.vector_norm(points[first] - points[second], dim=1)
        return Pairs(first, second, (distance / -self.scale).exp())

    def _find_links(self, nodes: Nodes) -> tuple[Tensor, Tensor]:
        """Find the `first` and `second` of `Pairs`, with one k-d tree for all groups."""
        assert nodes.coordinates is not None
        points = nodes.coordinates.double()
        group = nodes.index
        if len(nodes) < 2:
            return group[:0], group[:0]
        if not points.isfinite().all():
            raise ValueError("position must be finite")
        # An extra axis separates the groups by more than any distance within a group.
        gap = 2 * (points.amax(0) - points.amin(0)).norm() + 1
        augmented = torch.column_stack([points, gap * group]).numpy(force=True)
        _, indices = KDTree(augmented).query(augmented, min(self.k + 1, len(nodes)))
        nearest = torch.from_numpy(indices).to(group)

        node = torch.arange(len(nodes), device=group.device)[:, None].expand_as(nearest)
        is_other = nearest != node  # among equal points, a node need not find itself
        # In a group of at most k nodes, the query also returns nodes of other groups.
        is_selected = is_other & (is_other.cumsum(1) <= self.k) & (group[nearest] == group[node])
        ends = torch.stack([node[is_selected], nearest[is_selected]])
        first, second, _, _ = find_distinct_pairs(nodes, ends)
        return first, second
