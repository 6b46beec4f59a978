"""The descriptor interface, and the helpers that the histogram descriptors share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

import msgspec
import torch
from torch import Tensor

from ..core.needs import Need
from ..faces import Faces, Frame, crop
from ..faces.faces import compute_anchors

#: The side of an aligned face, in pixels.
Side = Annotated[int, msgspec.Meta(ge=16, le=256)]
#: The number of cells along each side of an aligned face.
Grid = Annotated[int, msgspec.Meta(ge=1, le=14)]
#: The x and y of an aligned face's centre, and its width, in the units of `Frame.from_anchors`.
#: The window extends from the brows to the chin.
FACE_WINDOW = 0, 0.55, 2.2
#: Pixels per chunk of `apply_in_chunks`. On a CPU, a chunk must fit in the cache.
CPU_CHUNK_PIXELS = 2**17
ACCELERATOR_CHUNK_PIXELS = 2**24


class Descriptor(ABC):
    """The base class of descriptors, which turn each face into a vector of a fixed length.

    Attributes:
        size: The length of a face's vector.
        needs_points: Whether the descriptor reads the landmarks in `Faces.points`.
        needs: What the descriptor requires of the other parts of a training run.
        gives: What the descriptor provides to the other parts of a training run.

    Examples:
        >>> from skimage import data
        >>> from ccnf_torch.features import Pipeline
        >>> from ccnf_torch.io.images import read_photo
        >>> class Brightness(Descriptor):
        ...     size = 1
        ...
        ...     def __call__(self, faces):
        ...         return aligned_face(faces, side=32).mean((2, 3))
        >>> pipeline = Pipeline({"type": "yunet"}, {"type": "mesh"}, {"type": "lbp"})
        >>> faces = pipeline.finder.find([read_photo(data.astronaut())])
        >>> pipeline.describe(faces, Brightness()).shape
        torch.Size([1, 1])
    """

    size: int
    needs_points: bool = True
    needs = frozenset({Need.FACES})
    gives = frozenset({Need.VECTORS})

    @abstractmethod
    def __call__(self, faces: Faces) -> Tensor:
        """Describe one face or more, as (faces, size) float32. Crops are on the photos' device."""


def aligned_face(faces: Faces, side: int) -> Tensor:
    """Extract (faces, 1, side, side) grey crops from 0 to 255, aligned by the landmarks."""
    frame = Frame.from_anchors(compute_anchors(faces.points)).select_window(*FACE_WINDOW)
    return crop(faces, frame, side, side, grey=True)


def apply_in_chunks(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Apply `function` to (chunk, height, width) slices of (batch, 1, height, width) `images`."""
    chunk_pixels = CPU_CHUNK_PIXELS if images.is_cpu else ACCELERATOR_CHUNK_PIXELS
    chunk_size = max(1, chunk_pixels // (images.shape[2] * images.shape[3]))
    return torch.cat([function(chunk) for chunk in images.squeeze(1).split(chunk_size)])


def compute_cell_histograms(
    codes: Tensor, bins: int, rows: int, columns: int, weights: Tensor | None = None
) -> Tensor:
    """Return (batch, rows, columns, bins) histograms of `codes` over the cells of a grid.

    `codes` is each pixel's (batch, height, width) bin index, and is overwritten if it is int64.
    `weights` has the same shape, and defaults to 1.

    Examples:
        >>> codes = torch.tensor([[[0, 0, 1, 2]]])
        >>> compute_cell_histograms(codes, bins=3, rows=1, columns=2).tolist()
        [[[[2.0, 0.0, 0.0], [0.0, 1.0, 1.0]]]]
    """
    batch_size, height, width = codes.shape
    index = codes.long().add_(
        _compute_cell_offsets(height, width, rows, columns, bins, codes.device)
    )
    if weights is None:
        weights = torch.ones((), device=codes.device).expand(codes.shape)
    sums = weights.new_zeros(batch_size, rows * columns * bins)
    return sums.scatter_add_(1, index.flatten(1), weights.flatten(1)).view(-1, rows, columns, bins)


@lru_cache(32)
def _compute_cell_offsets(
    height: int, width: int, rows: int, columns: int, bins: int, device: torch.device
) -> Tensor:
    """Return the (height, width) offset of each pixel's cell in the concatenated histograms."""
    row = torch.arange(height, device=device) * rows // height
    column = torch.arange(width, device=device) * columns // width
    return (row[:, None] * columns + column) * bins
