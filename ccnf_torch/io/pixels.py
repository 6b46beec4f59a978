"""Converting arrays, and images of any mode and depth, to 8-bit RGB."""

__lazy_modules__ = ["PIL.ImageCms"]

import io
from contextlib import suppress
from typing import Any

import numpy as np
import PIL.ImageCms as ImageCms
from PIL import Image
from torch import Tensor

from ..errors import ImageError

#: White at 8, 10, 12, 14 and 16 bits. Scanners and cameras store all of these in 16-bit samples.
WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
#: Resampling overshoots, so values may exceed their range by this fraction of it.
OVERSHOOT = 0.25
UNIT_SCALE_LIMIT = 2.0  # floats that are all below this have a white level of 1
MAX_CHANNELS = 4  # RGBA
ICC_COLOUR_SPACE_BYTES = slice(16, 20)


def convert_array(array: Any) -> Image.Image:
    """Convert an array or a tensor, with its channels first or last, to an image."""
    if isinstance(array, Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    if not isinstance(array, np.ndarray):
        raise ImageError(f"expected a path, a PIL image, an array or a tensor, not {type(array)}")
    if array.ndim == 3 and array.shape[0] <= MAX_CHANNELS < array.shape[2]:
        array = array.transpose(1, 2, 0)
    has_channels_last = array.ndim == 3 and array.shape[2] <= MAX_CHANNELS
    if not array.size or not (array.ndim == 2 or has_channels_last):
        raise ImageError(f"an array of shape {array.shape} is not one picture")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    return Image.fromarray(convert_to_8_bits(array))


def convert_to_8_bits(array: np.ndarray) -> np.ndarray:
    """Scale pixel values to uint8, inferring the white level from the maximum.

    White is 1 for floats that are all under 2. Otherwise it is the lowest of `WHITE_LEVELS` that
    covers the values. Floats and signed integers may exceed their range by `OVERSHOOT`, and are
    then clipped. Values further outside raise an `ImageError`.

    Examples:
        >>> convert_to_8_bits(np.array([0.0, 0.2, 1.0])).tolist()
        [0, 51, 255]
        >>> convert_to_8_bits(np.array([0, 4095], np.uint16)).tolist()
        [0, 255]
    """
    if array.dtype == np.uint8:
        return array
    low = float(array.min())
    high = float(array.max())
    if array.dtype.kind == "f" and high < UNIT_SCALE_LIMIT:
        white = 1
        max_allowed = UNIT_SCALE_LIMIT
    else:
        headroom = 1 if array.dtype.kind == "u" else 1 + OVERSHOOT
        candidates = (level for level in WHITE_LEVELS if high <= headroom * level + 1)
        white = next(candidates, WHITE_LEVELS[-1])
        max_allowed = headroom * white + 1
    min_allowed = -OVERSHOOT * min(white, max(high, 1))
    if not min_allowed <= low <= high <= max_allowed:
        raise ImageError(f"pixels from {low:g} to {high:g}; expected 0 to 1, 255 or 65535")
    return (array * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert to RGB on a white background, keeping no metadata but an RGB colour profile."""
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes):
        profile = b""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(convert_to_8_bits(np.asarray(image)))
    if profile and image.mode in ("L", "CMYK"):
        image = convert_to_srgb(image, profile)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    # `convert` also copies. Except for a JPEG, an image opened from a file may still need the
    # metadata that is replaced below.
    if image.mode != "RGB" or image.format not in (None, "JPEG", "MPO"):
        image = image.convert("RGB")
    image.info = {"icc_profile": profile} if profile[ICC_COLOUR_SPACE_BYTES] == b"RGB " else {}
    return image


def convert_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Convert an image from the colour space of an ICC `profile` to sRGB."""
    # Viewers ignore a profile that is damaged, or that describes another colour space.
    with suppress(ImageCms.PyCMSError):
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
        return converted or image
    return image
