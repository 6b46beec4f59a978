"""Measuring the blur and the brightness of a photo and of its faces."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

#: Before its blur is measured, a face is downscaled by the factor that would reduce the photo's
#: longer side to this many pixels.
PHOTO_SIDE = 2000
#: A face is also downscaled to at most this many pixels before its blur is measured.
FACE_SIDE = 320
#: A whole scene is downscaled to at most this many pixels before its blur is measured.
SCENE_SIDE = 1000
#: The unit of blur, as a fraction of a photo's longer side. If one pixel of the downscaled copy
#: is larger than this, that pixel is the unit.
BLUR_UNIT = 1 / 1000
#: The fraction of a face box's width and height that is measured. The rest may be background.
INNER_FRACTION = 0.8
#: The first smoothing. Each step averages pairs of pixels that are this far apart.
FINE_OFFSETS = (1, 1)
#: The second smoothing, which is applied on top of the first.
COARSE_OFFSETS = (2, 2, 2, 2)
#: The pixels lost on each side to the two smoothings and the gradient.
BORDER = (sum(FINE_OFFSETS) + sum(COARSE_OFFSETS)) // 2 + 1
#: Faces narrower than this many pixels are not measured.
MIN_FACE_SIDE = 20
#: The largest blur that can be measured, in measured pixels.
MAX_MEASURABLE_BLUR = 12
#: Pixels at or above this grey level are overexposed.
OVEREXPOSED_LEVEL = 250
#: The quantile of the grey levels that stands for an image's highlights.
HIGHLIGHT_QUANTILE = 0.98


def measure_face_blur(image: Image.Image, box: Sequence[float]) -> float | None:
    """Return the blur of the face in `box`, in `BLUR_UNIT`, or None if the face is too small."""
    x1, y1, x2, y2 = box
    if min(x2 - x1, y2 - y1) < MIN_FACE_SIDE:
        return None
    scale = min(1, PHOTO_SIDE / max(image.size), FACE_SIDE / max(x2 - x1, y2 - y1))
    # Crop to the inner part of the box, plus the border that `measure_edge_blur` will trim off.
    inset_x, inset_y = (
        (1 - INNER_FRACTION) / 2 * side - BORDER / scale for side in (x2 - x1, y2 - y1)
    )
    window = (
        max(0, round(x1 + inset_x)),
        max(0, round(y1 + inset_y)),
        min(image.width, round(x2 - inset_x)),
        min(image.height, round(y2 - inset_y)),
    )
    return _measure_region_blur(image.crop(window), scale, max(image.size))


def measure_scene_blur(image: Image.Image) -> float:
    """Return the blur of the sharpest parts of a whole photo, in `BLUR_UNIT`."""
    return _measure_region_blur(image, min(1, SCENE_SIDE / max(image.size)), max(image.size))


def _measure_region_blur(region: Image.Image, scale: float, photo_side: int) -> float:
    """Scale `region` by `scale`, measure its blur, and convert from pixels to `BLUR_UNIT`."""
    width, height = (max(2 * BORDER + 1, round(side * scale)) for side in region.size)
    grey = region.convert("L").resize((width, height), Image.Resampling.BICUBIC)
    return measure_edge_blur(np.asarray(grey, np.float32)) / max(1, BLUR_UNIT * photo_side * scale)


def measure_edge_blur(grey: np.ndarray) -> float:
    """Estimate the blur of an image's strong edges, as the σ of a Gaussian in pixels.

    Across an edge of blur σ that is smoothed by a further s, the fourth powers of the gradient
    sum to a constant times (σ² + s²)^(-3/2). Two values of s therefore give σ, whatever the
    contrast. The maximum over four directions is returned, because motion blur is directional.

    Examples:
        >>> from scipy.ndimage import gaussian_filter
        >>> y, x = np.mgrid[-100:100, -100:100]
        >>> disc = 200.0 * (np.hypot(x, y) < 70)
        >>> round(measure_edge_blur(gaussian_filter(disc, sigma=3)))
        3
    """
    fine = _smooth_image(grey, FINE_OFFSETS)
    coarse = _smooth_image(fine, COARSE_OFFSETS)
    trim = sum(COARSE_OFFSETS) // 2
    fine = fine[trim:-trim, trim:-trim]
    added_variance = sum(offset**2 for offset in COARSE_OFFSETS) / 4

    max_variance = 0.0
    for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1)):
        fine_energy, coarse_energy = (
            _compute_gradient_energy(image, dy, dx) for image in (fine, coarse)
        )
        # If more smoothing does not weaken the edges, there are none sharp enough to measure.
        if fine_energy <= coarse_energy:
            return MAX_MEASURABLE_BLUR
        # A central difference smooths too, as a box of its own length does.
        base_variance = sum(offset**2 for offset in FINE_OFFSETS) / 4 + (dy**2 + dx**2) / 3
        variance_ratio = (fine_energy / max(coarse_energy, 1e-12)) ** (2 / 3)
        max_variance = max(max_variance, added_variance / (variance_ratio - 1) - base_variance)
    return min(MAX_MEASURABLE_BLUR, math.sqrt(max_variance))


def _smooth_image(grey: np.ndarray, offsets: Sequence[int]) -> np.ndarray:
    """Smooth by averaging pixels that are each offset apart, in turn. The image shrinks."""
    for offset in offsets:
        grey = grey[offset:] + grey[:-offset]
        grey = (grey[:, offset:] + grey[:, :-offset]) / 4
    return grey


def _compute_gradient_energy(grey: np.ndarray, dy: int, dx: int) -> float:
    """Sum the fourth powers of the central differences in the direction (`dy`, `dx`)."""
    rows, columns = grey.shape
    forward = grey[1 + dy : rows - 1 + dy, 1 + dx : columns - 1 + dx]
    backward = grey[1 - dy : rows - 1 - dy, 1 - dx : columns - 1 - dx]
    return float(np.square(np.square(forward - backward)).sum())


def measure_brightness(image: Image.Image) -> tuple[float, float, float]:
    """Return the mean grey level, the level of the highlights, and the overexposed fraction.

    The highlights' level is the one that only the brightest 2% of the pixels exceed.

    Examples:
        >>> measure_brightness(Image.new("L", (4, 4), 100))
        (100.0, 100.0, 0.0)
    """
    counts = np.array(image.convert("L").histogram())
    fractions = counts / max(1, counts.sum())
    highlights = np.searchsorted(fractions.cumsum(), HIGHLIGHT_QUANTILE)
    return (
        float(fractions @ np.arange(256)),
        float(highlights),
        float(fractions[OVEREXPOSED_LEVEL:].sum()),
    )
