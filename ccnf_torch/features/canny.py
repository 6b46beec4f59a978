"""Canny's edge detector (1986) for a batch of small images, on any device.

Masks are floats of 0 and 1, written by in-place comparisons, because torch does not vectorise
comparisons that write booleans on a CPU.
"""

import math
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import pad

from .gradients import apply_sobel

#: A Gaussian of σ = 1 at 1 and 2 pixels from its centre, relative to its value at the centre.
GAUSSIAN = (math.exp(-1 / 2), math.exp(-2))
#: The hysteresis thresholds, as fractions of the image's maximum gradient magnitude.
HIGH_THRESHOLD = 0.25
LOW_THRESHOLD = 0.1
#: A gradient within 22.5° of an axis counts as lying along that axis.
AXIS_SLOPE = math.tan(math.pi / 8)
#: Hysteresis steps between convergence checks. Each check synchronises with the device.
STEPS_PER_CHECK = 16
BITS_PER_BYTE = 8


def detect_edges(images: Tensor) -> Tensor:
    """Return a uint8 mask of the edges in (batch, height, width) float images.

    Examples:
        >>> detect_edges(torch.tensor([[[0.0, 0, 0, 1, 2, 2, 2]]])).tolist()
        [[[0, 0, 0, 1, 0, 0, 0]]]
    """
    padded = pad(images, (len(GAUSSIAN),) * 4, mode="replicate")
    dx, dy = apply_sobel(_blur_axis(_blur_axis(padded, 1), 2))
    squared = (dx * dx).add_(dy * dy)
    max_squared = squared.amax((1, 2), keepdim=True)
    ridges = _suppress_non_maxima(squared, dx, dy)
    weak = ridges.clone().gt_(LOW_THRESHOLD**2 * max_squared)
    strong = ridges.gt_(HIGH_THRESHOLD**2 * max_squared)
    edges = _apply_hysteresis(_pack_masks(strong), _pack_masks(weak))
    return _unpack_masks(edges)[: len(images)]


def _blur_axis(padded: Tensor, dim: int) -> Tensor:
    """Apply a Gaussian blur along `dim`, and remove the padding of that dimension.

    Rounding decides ties between neighbouring gradients, so trained models depend on the order of
    these operations, which differs from that of `gradients.blur`.
    """
    radius = len(GAUSSIAN)
    length = padded.shape[dim] - 2 * radius
    result = padded.narrow(dim, radius, length)
    for distance, weight in enumerate(GAUSSIAN, 1):
        forward = padded.narrow(dim, radius + distance, length)
        backward = padded.narrow(dim, radius - distance, length)
        result = (forward + backward).mul_(weight).add_(result)
    return result


def _suppress_non_maxima(magnitude: Tensor, dx: Tensor, dy: Tensor) -> Tensor:
    """Return `magnitude` where it is a local maximum along the gradient (dx, dy), else 0."""
    padded = pad(magnitude, (1, 1, 1, 1))
    horizontal = padded[:, 1:-1, :-2].maximum(padded[:, 1:-1, 2:])
    vertical = padded[:, :-2, 1:-1].maximum(padded[:, 2:, 1:-1])
    main_diagonal = padded[:, :-2, :-2].maximum(padded[:, 2:, 2:])
    anti_diagonal = padded[:, :-2, 2:].maximum(padded[:, 2:, :-2])
    # With weights of 0 and 1, `lerp_` is an exact, vectorised `where`.
    neighbour = anti_diagonal.lerp_(main_diagonal, (dx * dy).gt_(0))
    abs_dx, abs_dy = dx.abs(), dy.abs()
    neighbour.lerp_(horizontal, (AXIS_SLOPE * abs_dx).ge_(abs_dy))
    neighbour.lerp_(vertical, (AXIS_SLOPE * abs_dy).gt_(abs_dx))
    return neighbour.le_(magnitude).mul_(magnitude)


def _apply_hysteresis(strong: Tensor, weak: Tensor) -> Tensor:
    """Return the bits of `weak` that are 8-connected to a bit of `strong`, in packed masks."""
    padded = pad(strong, (1, 1, 1, 1))
    edges = padded[:, 1:-1, 1:-1]
    # The views are created once, since on a CPU they take as long as the arithmetic.
    left, centre, right = padded.unfold(2, 3, 1).unbind(3)
    rows = torch.empty_like(centre)
    above, middle, below = rows.unfold(1, 3, 1).unbind(3)
    for step in count(1):
        torch.bitwise_or(left, right, out=rows).bitwise_or_(centre)
        dilated = (above | below).bitwise_or_(middle).bitwise_and_(weak)
        if step % STEPS_PER_CHECK == 0 and dilated.equal(edges):
            break
        edges.copy_(dilated)
    return edges


def _pack_masks(masks: Tensor) -> Tensor:
    """Pack every 8 masks of a batch into the bits of one uint8 mask."""
    padded = pad(masks.to(torch.uint8), (0, 0, 0, 0, 0, -len(masks) % BITS_PER_BYTE))
    bits = padded.unflatten(0, (-1, BITS_PER_BYTE)) * _build_bit_values(masks.device)
    return bits.sum(1, dtype=torch.uint8)


def _unpack_masks(packed: Tensor) -> Tensor:
    return (packed[:, None] & _build_bit_values(packed.device)).clamp_max_(1).flatten(0, 1)


def _build_bit_values(device: torch.device) -> Tensor:
    return 2 ** torch.arange(BITS_PER_BYTE, dtype=torch.uint8, device=device).view(-1, 1, 1)
