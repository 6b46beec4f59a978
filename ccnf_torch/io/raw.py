"""Camera RAW files through LibRaw: from the embedded preview, or else from the sensor's data."""

__lazy_modules__ = ["rawpy"]

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import rawpy
from PIL import Image

from ..errors import ImageError
from . import decoding
from .pixels import convert_to_rgb

ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF orientations, by LibRaw's `flip` code
MIN_PREVIEW_SCALE = 0.9  # as a fraction of the requested width
#: The largest relative difference between the aspect ratios of a usable preview and the sensor.
ASPECT_TOLERANCE = 0.02
MAX_BYTES = 2**31  # LibRaw reads the whole file into memory, and rejects larger ones
#: The exponent and toe slope of the sRGB curve, which replaces LibRaw's default of BT.709.
SRGB_GAMMA = (2.4, 12.92)


class RawPhoto:
    """An open RAW file. `size` is the sensor's (width, height) in display orientation."""

    def __init__(self, file: BinaryIO) -> None:
        if file.seek(0, io.SEEK_END) >= MAX_BYTES:
            raise ImageError(f"larger than the limit of {MAX_BYTES // 2**30} GB for a RAW file")
        file.seek(0)
        with _translate_libraw_errors():
            self._raw: Any = rawpy.imread(file)
            sizes = self._raw.sizes
        if sizes.raw_width * sizes.raw_height > decoding.MAX_PIXELS:
            raise ImageError(decoding.TOO_LARGE_MESSAGE)
        self._sensor_size = round(sizes.width * sizes.pixel_aspect), sizes.height
        self._orientation = ORIENTATIONS[sizes.flip % len(ORIENTATIONS)]
        is_transposed = self._orientation in decoding.TRANSPOSED_ORIENTATIONS
        self.size = self._sensor_size[::-1] if is_transposed else self._sensor_size

    def read(self, scale: int) -> Image.Image:
        """The upright RGB image, with `size` divided by `scale`."""
        width, height = (math.ceil(side / scale) for side in self._sensor_size)
        image = self._read_preview(width, height) or self._demosaic(half_size=scale > 1)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        return decoding.apply_orientation(image, self._orientation)

    def _read_preview(self, width: int, height: int) -> Image.Image | None:
        """Return the embedded preview, or None if it is corrupt, too small or stretched."""
        with suppress(ImageError):
            with _translate_libraw_errors():
                data = self._raw.extract_thumb().data
            if not isinstance(data, bytes):
                image = Image.fromarray(data.squeeze())
                return convert_to_rgb(image) if _is_usable_preview(image, width, height) else None
            file = io.BytesIO(data)
            header = decoding.read_header(file)
            if _is_usable_preview(header, width, height):
                min_size = int(MIN_PREVIEW_SCALE * width), int(MIN_PREVIEW_SCALE * height)
                return convert_to_rgb(decoding.decode_image(file, header, min_size))
        return None

    def _demosaic(self, half_size: bool) -> Image.Image:
        with _translate_libraw_errors():
            pixels = self._raw.postprocess(
                half_size=half_size, use_camera_wb=True, user_flip=0, gamma=SRGB_GAMMA
            )
        return convert_to_rgb(Image.fromarray(pixels.squeeze()))


def read_raw_time(path: Path) -> datetime:
    """Read the capture time from a RAW file's header."""
    with _translate_libraw_errors(), rawpy.imread(str(path)) as raw:
        return raw.other.timestamp


def _is_usable_preview(preview: Image.Image, width: int, height: int) -> bool:
    ratio = (preview.width / preview.height) / (width / height)
    return preview.width >= MIN_PREVIEW_SCALE * width and abs(ratio - 1) < ASPECT_TOLERANCE


@contextmanager
def _translate_libraw_errors() -> Iterator[None]:
    try:
        yield
    except rawpy.LibRawFileUnsupportedError:
        raise ImageError("not a RAW file of a camera that can be read") from None
    except (rawpy.LibRawError, rawpy.NotSupportedError, OSError) as error:
        cause = error.args[-1] if error.args else type(error).__name__
        cause = cause.decode() if isinstance(cause, bytes) else str(cause)
        raise ImageError(f"damaged RAW file: {cause.lower()}") from error
