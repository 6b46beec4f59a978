"""The edge of an image."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..nodes import Nodes
from .base import Pairs, SparseEdge, build_unweighted_pairs, check_weights


@dataclass(frozen=True)
class GridEdge(SparseEdge):
    """An edge that links each pixel of an image to its four neighbours.

    The predictions must be (images, height, width). The weights S are 1, unless the layer is
    given a (images, 2, height, width) `grid_weight`. Channel 0 weights the link from each pixel to
    its right, and channel 1 the link downwards.

    Examples:
        A pixel with confidence 0 is filled in with the mean of its neighbours:

        >>> from ccnf_torch.crf import GaussianCRF
        >>> image = torch.tensor([[[2.0, 2.0], [2.0, torch.nan]]])
        >>> p = GaussianCRF([GridEdge()])(image, confidence=image.isfinite().float())
        >>> p.mean.detach()
        tensor([[[2., 2.],
                 [2., 2.]]])
    """

    needs = ("pixels",)

    def pairs(self, nodes: Nodes) -> Pairs:
        first, second, weight_index = nodes.remember("grid", lambda: _find_links(nodes))
        if nodes.grid_weight is None:
            return build_unweighted_pairs(first, second)
        weight = nodes.grid_weight.flatten().index_select(0, weight_index).double()
        check_weights("grid_weight", weight)
        return Pairs(first, second, weight)


def _find_links(nodes: Nodes) -> tuple[Tensor, Tensor, Tensor]:
    """Find each link's `first` and `second`, and its index in the flattened `grid_weight`."""
    assert nodes.pixels is not None
    # Both tensors have the shape of `grid_weight` and hold node indices. -1 means no node: the
    # pixel is masked, or lies outside the image.
    pixel = torch.stack([nodes.pixels, nodes.pixels], 1)
    neighbour = torch.full_like(pixel, -1)
    neighbour[:, 0, :, :-1] = nodes.pixels[:, :, 1:]  # to the right
    neighbour[:, 1, :-1] = nodes.pixels[:, 1:]  # below
    weight_index = ((pixel >= 0) & (neighbour >= 0)).flatten().nonzero()[:, 0]
    ends = torch.stack([pixel.flatten()[weight_index], neighbour.flatten()[weight_index]])
    first, second = nodes.position[ends].aminmax(dim=0)
    return first, second, weight_index
