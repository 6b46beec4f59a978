"""Edges between all the nodes of a group."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..nodes import Nodes
from .base import DenseEdge, Pairs

#: Up to this many features, a loop over the features is faster than a loop over the group sizes.
MAX_LOOP_FEATURES = 16
#: The lower bound on a squared distance, which keeps the gradient of its square root finite.
MIN_SQUARED_DISTANCE = 1e-300


@dataclass(frozen=True)
class SimilarityEdge(DenseEdge):
    """An edge that links the nodes of a group with weights that decay with feature distance.

        S_ij = exp(-‖x_i - x_j‖ / δ)

    The features are the layer's argument `x`, and `delta` is δ, the distance at which the weight
    is 1/e. This is equation 5 of Yusufu et al. (2016).

    Examples:
        The first two nodes have equal features, and the third is far from both:

        >>> from ccnf_torch.crf import GaussianCRF
        >>> crf = GaussianCRF([SimilarityEdge(delta=1.0)])
        >>> x = torch.tensor([[0.0], [0.0], [50.0]])
        >>> crf(torch.tensor([0.0, 3.0, 9.0]), x=x).mean.detach()
        tensor([1., 2., 9.])
    """

    delta: float = 1.0
    needs = ("x",)

    def __post_init__(self) -> None:
        if not self.delta > 0:
            raise ValueError(f"delta must be above 0, not {self.delta}")

    def weights(self, nodes: Nodes, block: Tensor) -> Tensor:
        assert nodes.x is not None
        x = nodes.x[block].double()
        # The matrix-product method is inexact at distance zero, and its gradient diverges there.
        distance = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")
        return (distance / -self.delta).exp()

    def pairs(self, nodes: Nodes) -> Pairs:
        assert nodes.x is not None
        if nodes.x.shape[1] > MAX_LOOP_FEATURES:
            return super().pairs(nodes)
        first, second = nodes.all_pairs
        x = (nodes.x if nodes.in_order else nodes.x[nodes.order]).double()
        squared = x.new_zeros(len(first))
        for feature in x.T.contiguous():
            difference = feature.index_select(0, first) - feature.index_select(0, second)
            squared.addcmul_(difference, difference)
        distance = squared.clamp_min(MIN_SQUARED_DISTANCE).sqrt()
        return Pairs(first, second, (distance / -self.delta).exp())


@dataclass(frozen=True)
class GroupEdge(DenseEdge):
    """An edge that shrinks every node towards the mean of its group.

        S_ij = 1 / n, where n is the number of nodes in the group

    Examples:
        >>> from ccnf_torch.crf import GaussianCRF
        >>> crf = GaussianCRF([GroupEdge()])
        >>> group = torch.tensor([0, 0, 1, 1])
        >>> crf(torch.tensor([0.0, 4.0, 10.0, 18.0]), group).mean.detach()
        tensor([ 1.,  3., 12., 16.])
    """

    def weights(self, nodes: Nodes, block: Tensor) -> Tensor:
        group_count, n = block.shape
        return block.new_full((group_count, n, n), 1 / n, dtype=torch.float64)

    def pairs(self, nodes: Nodes) -> Pairs:
        first, second = nodes.all_pairs
        weight = 1 / nodes.sizes.double().index_select(0, nodes.owner)
        return Pairs(first, second, weight.index_select(0, first))
