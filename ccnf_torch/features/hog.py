"""Histograms of oriented gradients (HOG) of the eyes and the mouth."""

import math
from typing import Annotated, Literal

import msgspec
import torch
from torch import Tensor
from torch.linalg import vector_norm

from ..faces import Faces, crop
from ..faces.faces import compute_anchors
from .base import Descriptor, apply_in_chunks, compute_cell_histograms
from .regions import REGION_SHAPES, compute_region_frames, locate_cascade_anchors

#: The number of orientations between 0° and 180°.
BINS = 9
CELLS_PER_BLOCK = 4
#: L2-Hys normalisation clips a block's values here, and then normalises the block again.
CLIP_VALUE = 0.2
#: Added to a block's squared norm, so that a constant block stays finite.
EPSILON = 1e-10


def compute_hog_cells(images: Tensor, cell: int) -> Tensor:
    """Return (batch, rows, columns, 9) orientation histograms of (batch, height, width) images.

    A bin is a sum of gradient magnitudes, divided by the area of a cell of `cell` x `cell` pixels.
    Pixels beyond the last whole cell are ignored.
    """
    dx, dy = torch.zeros(2, *images.shape, dtype=images.dtype, device=images.device)
    torch.sub(images[..., 2:], images[..., :-2], out=dx[..., 1:-1])
    torch.sub(images[:, 2:], images[:, :-2], out=dy[:, 1:-1])
    rows = images.shape[1] // cell
    columns = images.shape[2] // cell
    dx = dx[:, : rows * cell, : columns * cell]
    dy = dy[:, : rows * cell, : columns * cell]

    # A pixel's bin is the number of boundaries between bins that its angle has passed. The
    # cotangent falls from 0° to 180°, and comparing it is several times faster than an arctangent.
    cotangent = (dx / dy).nan_to_num_(math.inf, math.inf, math.inf)
    bins = torch.zeros_like(dx)
    has_passed = torch.empty_like(dx)
    for boundary in range(1, BINS):
        bins += torch.le(cotangent, 1 / math.tan(boundary * math.pi / BINS), out=has_passed)
    return compute_cell_histograms(bins, BINS, rows, columns, dx.hypot(dy)) / cell**2


def compute_hog(images: Tensor, cell: int = 8) -> Tensor:
    """Compute HOG as scikit-image does, with 9 bins, blocks of 2x2 cells and L2-Hys.

    (batch, 1, height, width) images give (batch, 36 · (height // cell - 1) · (width // cell - 1)).
    """
    grid = apply_in_chunks(lambda chunk: compute_hog_cells(chunk, cell), images)
    blocks = torch.cat([grid[:, :-1, :-1], grid[:, :-1, 1:], grid[:, 1:, :-1], grid[:, 1:, 1:]], 3)
    clipped = _normalise_in_place(blocks).clamp_max_(CLIP_VALUE)
    return _normalise_in_place(clipped).flatten(1)


def _normalise_in_place(blocks: Tensor) -> Tensor:
    squared_norm = vector_norm(blocks, dim=3, keepdim=True).square_()
    return blocks.mul_(squared_norm.add_(EPSILON).rsqrt_())


class HOG(Descriptor):
    """Histograms of oriented gradients of the eye region and the mouth region (`features=hog`).

    The descriptor is Dalal and Triggs's (2005), and the choice of regions is Pao's. The output is
    (faces, size): `compute_hog` of a 48x80 crop of the eyes, then of a 48x56 crop of the mouth.

    Args:
        cell: The side of a cell, in pixels of the crops.
        regions: Whether the landmarks or Pao's cascades locate the eyes and the mouth.

    Examples:
        >>> HOG().size
        2700
    """

    def __init__(
        self,
        cell: Annotated[int, msgspec.Meta(ge=4, le=20)] = 8,
        regions: Literal["landmarks", "cascades"] = "landmarks",
    ) -> None:
        self.cell = cell
        self.needs_points = regions == "landmarks"
        block_count = sum(
            (height // cell - 1) * (width // cell - 1) for height, width in REGION_SHAPES
        )
        self.size = block_count * CELLS_PER_BLOCK * BINS

    def crop_patches(self, faces: Faces) -> list[Tensor]:
        """Extract the eyes and the mouth, as two (faces, 1, height, width) grey crops."""
        anchors = (
            compute_anchors(faces.points) if self.needs_points else locate_cascade_anchors(faces)
        )
        return [
            crop(faces, frame, height, width, grey=True)
            for frame, (height, width) in zip(
                compute_region_frames(anchors), REGION_SHAPES, strict=True
            )
        ]

    def __call__(self, faces: Faces) -> Tensor:
        return torch.cat([compute_hog(patch, self.cell) for patch in self.crop_patches(faces)], 1)
