"""Blur and derivatives of (batch, height, width) images, with replicate padding."""

import math

from torch import Tensor
from torch.nn.functional import pad


def _correlate_axis(images: Tensor, dim: int, taps: list[float]) -> Tensor:
    """Correlate the images with a 1D filter, down the rows (`dim=1`) or across them (`dim=2`)."""
    radius = len(taps) // 2
    length = images.shape[dim]
    padding = (radius, radius, 0, 0) if dim == 2 else (0, 0, radius, radius)
    padded = pad(images, padding, mode="replicate")
    result = padded.narrow(dim, 0, length) * taps[0]
    for start, tap in enumerate(taps[1:], 1):
        result.add_(padded.narrow(dim, start, length), alpha=tap)
    return result


def blur(images: Tensor, sigma: float) -> Tensor:
    """Blur with a Gaussian of `sigma` pixels, cut off at two standard deviations."""
    radius = math.ceil(2 * sigma)
    taps = [math.exp(-((k / sigma) ** 2) / 2) for k in range(-radius, radius + 1)]
    taps = [tap / sum(taps) for tap in taps]
    return _correlate_axis(_correlate_axis(images, 1, taps), 2, taps)


def apply_sobel(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Sobel derivatives to the right and downwards, each shaped like `images`."""
    padded = pad(images, (1, 1, 1, 1), mode="replicate")
    dx = padded[..., 2:] - padded[..., :-2]
    dy = padded[:, 2:] - padded[:, :-2]
    # Two sums of adjacent pairs give Sobel's 1, 2, 1 smoothing.
    for _ in range(2):
        dx = dx[:, 1:] + dx[:, :-1]
        dy = dy[..., 1:] + dy[..., :-1]
    return dx, dy
