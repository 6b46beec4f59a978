"""Local binary patterns (LBP), equal to scikit-image's `nri_uniform` with 8 neighbours.

A pixel's code has a bit for each neighbour at a distance of one pixel, which is set if the
neighbour is at least as bright. A code is uniform if its ones form at most one run around the
circle.
"""

from functools import cache, lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..faces import Faces
from .base import (
    Descriptor,
    Grid,
    Side,
    aligned_face,
    apply_in_chunks,
    compute_cell_histograms,
)

#: The number of neighbours. They are numbered anticlockwise from the right, as are a code's bits.
NEIGHBOUR_COUNT = 8
CODE_COUNT = 2**NEIGHBOUR_COUNT
#: Each of the 58 uniform codes has a bin, and all other codes share the last bin.
BIN_COUNT = 59
#: The bit of each diagonal neighbour, as ((north-west, south-west), (north-east, south-east)).
DIAGONAL_BITS = ((3, 5), (1, 7))
#: A diagonal neighbour's offset along each axis, rounded as in scikit-image.
DIAGONAL_OFFSET = 0.70711


def compute_lbp(images: Tensor, grid: int = 4) -> Tensor:
    """Return (batch, grid² · 59) uniform LBP counts of (batch, 1, height, width) images."""

    def compute_histograms(chunk: Tensor) -> Tensor:
        # Counting all 256 codes and then merging bins is cheaper than a look-up for each pixel.
        counts = compute_cell_histograms(_compute_codes(chunk), CODE_COUNT, grid, grid)
        uniform = counts.gather(3, _build_uniform_codes(chunk.device).expand(*counts.shape[:3], -1))
        non_uniform = counts.sum(3, keepdim=True) - uniform.sum(3, keepdim=True)
        return torch.cat([uniform, non_uniform], 3).flatten(1)

    return apply_in_chunks(compute_histograms, images)


def _compute_codes(images: Tensor) -> Tensor:
    """Return the code of each pixel of (batch, height, width) images, as a float."""
    batch_size, height, width = images.shape
    # With each padded image as one long row, a neighbour is a contiguous slice, which vectorises.
    flat = pad(images, (1, 1, 1, 2)).flatten(1)
    row_step = width + 2
    centre = _get_neighbours(flat, 0, height, row_step)

    # Comparisons that write floats are vectorised; those that write booleans are not.
    codes = torch.zeros_like(centre)
    is_set = torch.empty_like(centre)
    # The neighbours to the right, above, to the left and below.
    for bit, offset in ((0, 1), (2, -row_step), (4, -1), (6, row_step)):
        torch.ge(_get_neighbours(flat, offset, height, row_step), centre, out=is_set)
        codes.add_(is_set, alpha=2**bit)
    _add_diagonal_bits(codes, flat, height, row_step, is_set)
    return codes.view(batch_size, height, row_step)[..., :width]


def _get_neighbours(flat: Tensor, offset: int, height: int, row_step: int) -> Tensor:
    """Return the values at `offset` from each pixel of padded, flattened images.

    `row_step` is the padded row length, so an offset of `-row_step` gives the neighbour above.
    """
    first_pixel = row_step + 1
    return flat.narrow(1, first_pixel + offset, height * row_step)


def _add_diagonal_bits(
    codes: Tensor, flat: Tensor, height: int, row_step: int, is_set: Tensor
) -> None:
    """Add the bits of the four diagonal neighbours to `codes`, with `is_set` as a buffer.

    These neighbours are interpolated in float64 with scikit-image's order of operations, since
    rounding decides the many ties of an 8-bit image.
    """
    precise = flat if flat.is_mps else flat.double()
    x_weights, y_weights = _compute_bilinear_weights(
        height, row_step, precise.dtype, precise.device
    )
    centre = _get_neighbours(precise, 0, height, row_step)
    # Three buffers serve all four diagonals, and so stay in the cache.
    horizontal, diagonal, scratch = precise.new_empty(3, len(flat), (height + 2) * row_step)
    diagonal = diagonal[:, : height * row_step]
    # `east` is 0 for the western neighbours and 1 for the eastern, and `south` works likewise.
    for east, bits in enumerate(DIAGONAL_BITS):
        _interpolate(precise[:, east:], 1, x_weights[east], horizontal, scratch)
        for south, bit in enumerate(bits):
            _interpolate(
                horizontal[:, south * row_step :], row_step, y_weights[south], diagonal, scratch
            )
            is_set.copy_(diagonal.ge_(centre))
            codes.add_(is_set, alpha=2**bit)


def _interpolate(values: Tensor, step: int, weights: Tensor, out: Tensor, scratch: Tensor) -> None:
    """Write to `out` the weighted sum of each value and the value `step` later."""
    length = out.shape[1]
    torch.mul(values[:, :length], weights[0], out=out)
    # `addcmul` rounds only once, so it would decide ties differently from scikit-image.
    out += torch.mul(values[:, step : step + length], weights[1], out=scratch[:, :length])


@lru_cache(32)
def _compute_bilinear_weights(
    height: int, row_step: int, dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    """Return the horizontal and the vertical bilinear weights of the diagonal neighbours.

    Each is (2, 2, pixels). Axis 0 selects the preceding (west or north) or following neighbour, and
    axis 1 holds the weights of the two pixels that it lies between.
    """
    pixel = torch.arange((height + 2) * row_step, device=device)
    column = pixel % row_step
    row = pixel[: height * row_step] // row_step
    weights = []
    for position in (column.to(dtype), row.to(dtype)):
        before = (position - DIAGONAL_OFFSET) % 1
        after = (position + DIAGONAL_OFFSET) % 1
        weights.append(torch.stack([1 - before, before, 1 - after, after]).view(2, 2, -1))
    return weights


@cache
def _build_uniform_codes(device: torch.device) -> Tensor:
    """Return the 58 uniform codes, ordered by the length and then the start of their run."""
    codes = [0]
    for length in range(1, NEIGHBOUR_COUNT):
        for start in range(NEIGHBOUR_COUNT):
            bits = [(step - start) % NEIGHBOUR_COUNT for step in range(length)]
            codes.append(sum(2**bit for bit in bits))
    codes.append(CODE_COUNT - 1)
    return torch.tensor(codes, device=device)


class LBP(Descriptor):
    """Histograms of local binary patterns on a grid over the aligned face (`features=lbp`).

    The descriptor is from Ahonen, Hadid and Pietikäinen (2006). The output is (faces, grid² · 59)
    counts.

    Examples:
        >>> LBP().size
        944
    """

    def __init__(self, side: Side = 64, grid: Grid = 4) -> None:
        self.side = side
        self.grid = grid
        self.size = grid**2 * BIN_COUNT

    def __call__(self, faces: Faces) -> Tensor:
        return compute_lbp(aligned_face(faces, self.side), self.grid)
