"""The pyramid of histograms of oriented gradients (PHOG)."""

import math
from typing import Annotated

import msgspec
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..faces import Faces
from .base import Descriptor, Side, aligned_face, apply_in_chunks, compute_cell_histograms
from .canny import detect_edges
from .gradients import apply_sobel

#: The number of directions between 0° and 360°.
BIN_COUNT = 8


def compute_phog(images: Tensor, levels: int = 3) -> Tensor:
    """Compute edge direction histograms of (batch, 1, height, width) images, on a grid pyramid.

    Each Canny edge pixel adds its gradient's magnitude to one of 8 directions over 360°. The grids
    have 1 to 2^levels cells per side.

    Returns:
        (batch, 8 · Σ 4^level), coarsest grid first. A row sums to 1, unless its image has no edges.
    """

    def compute_pyramid(chunk: Tensor) -> Tensor:
        pyramid = [_compute_edge_histograms(chunk, grid=2**levels)]
        for level in reversed(range(levels)):
            # Each cell is the sum of 2x2 cells of the next finer grid.
            grid = 2**level
            pyramid.append(pyramid[-1].view(-1, grid, 2, grid, 2, BIN_COUNT).sum((2, 4)))
        coarsest_first = [histograms.flatten(1) for histograms in reversed(pyramid)]
        return normalize(torch.cat(coarsest_first, 1), p=1)

    return apply_in_chunks(compute_pyramid, images)


def _compute_edge_histograms(images: Tensor, grid: int) -> Tensor:
    """Return (batch, grid, grid, 8) edge direction histograms of (batch, height, width) images."""
    dx, dy = apply_sobel(images)
    directions = _quantise_directions(dx, dy)
    magnitude = dx.square_().add_(dy.square_()).sqrt_().mul_(detect_edges(images))
    return compute_cell_histograms(directions, BIN_COUNT, grid, grid, magnitude)


def _quantise_directions(dx: Tensor, dy: Tensor) -> Tensor:
    """Return floor(angle / 45°) of each gradient, as a float, for angles in [0°, 360°).

    Many gradients of an 8-bit image lie exactly on a boundary between bins, where the rounding of
    `atan2` depends on the device. Comparisons are exact.
    """
    # The bins from 180° have dy < 0, or dy = 0 and dx < 0.
    bins = dx.sign().add_(dy.sign(), alpha=2).lt_(0).mul_(BIN_COUNT // 2)
    cotangent = (dx / dy).nan_to_num_(math.inf, math.inf, math.inf)
    has_passed = torch.empty_like(dx)
    for boundary in (1, 0, -1):
        bins += torch.le(cotangent, boundary, out=has_passed)
    return bins


class PHOG(Descriptor):
    """A pyramid of histograms of the edge directions in the aligned face (`features=phog`).

    The descriptor is from Bosch, Zisserman and Munoz (2007). The output is (faces, 8 · Σ 4^level),
    with the sum over level = 0, ..., `levels`. Each level halves the side of the cells.

    Examples:
        >>> PHOG().size
        680
    """

    def __init__(
        self, side: Side = 64, levels: Annotated[int, msgspec.Meta(ge=0, le=4)] = 3
    ) -> None:
        self.side = side
        self.levels = levels
        self.size = BIN_COUNT * sum(4**level for level in range(levels + 1))

    def __call__(self, faces: Faces) -> Tensor:
        return compute_phog(aligned_face(faces, self.side), self.levels)
