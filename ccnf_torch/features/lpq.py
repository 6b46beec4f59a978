"""Local phase quantisation (LPQ), with a uniform 3x3 window.

The window around a pixel has a Fourier coefficient at each of four low frequencies. The signs of
their real and imaginary parts are the eight bits of the pixel's code.
"""

import math
from functools import cache

import torch
from torch import Tensor

from ..faces import Faces
from .base import (
    Descriptor,
    Grid,
    Side,
    aligned_face,
    apply_in_chunks,
    compute_cell_histograms,
)

WINDOW_SIDE = 3
BIT_COUNT = 8
BIN_COUNT = 2**BIT_COUNT
#: The correlation between neighbouring pixels that decorrelation assumes.
RHO = 0.9
#: Responses within this of zero, for pixels from 0 to 255, are rounding errors.
ZERO_TOLERANCE = 1e-3
#: LPQ's authors scale each response by 1 plus a multiple of this, to separate equal eigenvalues.
TIE_BREAK = 1e-6


def compute_lpq_codes(images: Tensor, decorrelate: bool = True) -> Tensor:
    """Return (batch, height - 2, width - 2) 8-bit codes of (batch, 1, height, width) images.

    Pixels are from 0 to 255. `decorrelate` applies to the eight responses, before quantisation.
    """
    windows = (
        images[:, 0].unfold(1, WINDOW_SIDE, 1).unfold(2, WINDOW_SIDE, 1).permute(3, 4, 0, 1, 2)
    )
    filters = _build_filters(decorrelate, images.dtype, images.device)
    responses = filters @ windows.reshape(WINDOW_SIDE**2, -1)
    bit_values = 2.0 ** torch.arange(BIT_COUNT, dtype=images.dtype, device=images.device)
    codes = bit_values @ responses.gt_(ZERO_TOLERANCE)
    return codes.long().view(windows.shape[2:])


def compute_lpq(images: Tensor, grid: int = 4) -> Tensor:
    """Return (batch, grid² · 256) LPQ counts of (batch, 1, height, width) images from 0 to 255."""

    def compute_histograms(chunk: Tensor) -> Tensor:
        codes = compute_lpq_codes(chunk[:, None])
        return compute_cell_histograms(codes, BIN_COUNT, grid, grid).flatten(1)

    return apply_in_chunks(compute_histograms, images)


@cache
def _build_filters(decorrelate: bool, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return (8, 9) filters for the real and imaginary parts of the four lowest frequencies."""
    steps = torch.tensor([-1, 0, 1], dtype=torch.float64)
    offsets = torch.cartesian_prod(steps, steps)
    frequencies = offsets.new_tensor([[0, 1], [1, 0], [1, 1], [1, -1]])
    phase = math.tau / WINDOW_SIDE * frequencies @ offsets.T
    filters = torch.stack([phase.cos(), phase.sin()], 1).flatten(0, 1)
    if decorrelate:
        filters = _decorrelate_filters(filters, offsets)
    return filters.to(device, dtype)


def _decorrelate_filters(filters: Tensor, offsets: Tensor) -> Tensor:
    """Rotate the filters, so that their responses to pixels at (9, 2) offsets are uncorrelated."""
    pixel_covariance = RHO ** torch.cdist(offsets, offsets)
    covariance = filters @ pixel_covariance @ filters.T
    scale = 1 + TIE_BREAK * torch.arange(BIT_COUNT - 1, -1, -1, dtype=torch.float64)
    vectors = torch.linalg.eigh(scale[:, None] * covariance * scale).eigenvectors.flip(1)
    # An eigenvector's sign is arbitrary. Make its product with a fixed vector positive, so that a
    # checkpoint is portable between machines.
    reference = 3 ** torch.arange(BIT_COUNT, dtype=torch.float64)
    vectors *= (reference @ vectors).sign()
    return vectors.T @ filters


class LPQ(Descriptor):
    """Histograms of local phase quantisation on a grid over the aligned face (`features=lpq`).

    The descriptor is from Ojansivu and Heikkilä (2008). The output is (faces, grid² · 256) counts.

    Examples:
        >>> LPQ().size
        4096
    """

    def __init__(self, side: Side = 64, grid: Grid = 4) -> None:
        self.side = side
        self.grid = grid
        self.size = grid**2 * BIN_COUNT

    def __call__(self, faces: Faces) -> Tensor:
        return compute_lpq(aligned_face(faces, self.side), self.grid)
