"""Photo files, decoded by Pillow."""

__lazy_modules__ = ["pillow_heif"]

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from pillow_heif import register_heif_opener

from ..errors import ImageError, collapse_whitespace
from .pixels import convert_to_8_bits

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "BMP", "GIF", "PPM")  # HEIF needs a plugin
MAX_PIXELS = 250_000_000
TOO_LARGE_MESSAGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
#: Photoshop writes a document's whole edit history into a PNG's XMP text.
MAX_PNG_TEXT_BYTES = 256 * 2**20
JPEG_END_MARKER = b"\xff\xd9"
#: Arbitrary bytes appended to a JPEG to test whether the decoder reads past its data.
JPEG_PADDING = b"\x25\x9a\x6c" * 100
#: If a high byte of 16-bit samples reaches this value, the image uses more than 14 bits.
FULL_RANGE_HIGH_BYTE = 64

#: The operation that makes an image upright, for each EXIF orientation except 1 (upright).
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # width and height are swapped


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert any exception to `ImageError`. Wrap only decoder calls, or bugs would be masked."""
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(TOO_LARGE_MESSAGE) from None
    except MemoryError:
        raise ImageError("too large for the memory that is free") from None
    except UnidentifiedImageError:
        raise ImageError("not an image in a format that can be read") from None
    except Exception as error:
        cause = getattr(error, "strerror", None) or f"damaged image: {error}"
        raise ImageError(collapse_whitespace(cause).lower()) from error


def open_file(path: Path) -> BinaryIO:
    """Open an image file, or raise `ImageError` with the cause."""
    with translate_decoder_errors():
        if path.is_dir():
            os.scandir(path).close()  # report a listing error instead, if there is one
            raise ImageError("a folder, not a picture")
        if not path.stat().st_size:
            raise ImageError("empty file")
        # Given a path, Pillow would map the file, and then misread a rotated TIFF.
        return path.open("rb")


def read_header(file: BinaryIO) -> ImageFile:
    """Open the image in `file` and check its size, without decoding its pixels."""
    _raise_pillow_limits()
    with translate_decoder_errors():
        try:
            image = Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            _register_heif()
            image = Image.open(file, formats=["HEIF"])
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(TOO_LARGE_MESSAGE)
    return image


def decode_image(file: BinaryIO, image: ImageFile, min_size: tuple[int, int]) -> Image.Image:
    """Load `image`, from `read_header(file)`. A JPEG may be reduced to `min_size` (w, h)."""
    if image.format in ("JPEG", "MPO"):
        with translate_decoder_errors():
            has_end_marker = file.read().rfind(JPEG_END_MARKER) >= 0
        if not has_end_marker:
            return _decode_unterminated_jpeg(file)
    is_16_bit_rgb = image.mode == "RGB" and any(";16" in str(tile.args) for tile in image.tile)
    with translate_decoder_errors():
        if min_size != image.size:
            image.draft(None, min_size)
        image.load()
    if is_16_bit_rgb and image.format in ("TIFF", "PNG"):
        return _restore_low_bytes(file, image)
    return image


def read_orientation(image: Image.Image) -> int:
    """The EXIF orientation. As in image viewers, an unreadable tag means 1 (upright)."""
    with suppress(Exception):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Rotate or flip `image` according to the EXIF `orientation`."""
    # `ImageOps.exif_transpose` would also rewrite the EXIF, which fails on unusual tags.
    return image.transpose(TRANSPOSES[orientation]) if orientation in TRANSPOSES else image


def _decode_unterminated_jpeg(file: BinaryIO) -> Image.Image:
    """Decode a JPEG that lacks its end marker, unless pixel data is missing too.

    It is decoded twice, with and without padding bytes after its data. If the two images differ,
    the decoder has read the padding as pixels, so the file is truncated.
    """
    with translate_decoder_errors():
        file.seek(0)
        content = file.read()
    # Drop the zeros that an interrupted copy can end in, but keep one, which may be real data.
    content = content[: len(content.rstrip(b"\0")) + 1]
    images = []
    for padding in (b"", JPEG_PADDING):
        image = read_header(io.BytesIO(content + padding + JPEG_END_MARKER))
        with translate_decoder_errors():
            image.load()
        images.append(image)
    if images[0].tobytes() != images[1].tobytes():
        raise ImageError("damaged image: the file is truncated")
    return images[0]


def _restore_low_bytes(file: BinaryIO, image: Image.Image) -> Image.Image:
    """Rescale partial-range 16-bit RGB. Pillow keeps the high bytes, so 12 bits look black."""
    high_bytes = np.asarray(image)
    if high_bytes.max() >= FULL_RANGE_HIGH_BYTE:
        return image
    # Decoding with the opposite byte order gives the low bytes.
    low_image = read_header(file)
    for index, tile in enumerate(low_image.tile):
        layout, *other_args = tile.args if isinstance(tile.args, tuple) else [tile.args]
        swapped_layout = str(layout)[:-1] + ("L" if str(layout).endswith("B") else "B")
        low_image.tile[index] = tile._replace(args=(swapped_layout, *other_args))
    with translate_decoder_errors():
        low_image.load()
    samples = high_bytes.astype(np.uint16) * 256 + np.asarray(low_image)
    image.paste(Image.fromarray(convert_to_8_bits(samples)))
    return image


@cache
def _raise_pillow_limits() -> None:
    # Pillow's limits are global, and the defaults are below what phones and editors write.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MAX_PNG_TEXT_BYTES)
    PngImagePlugin.MAX_TEXT_MEMORY = max(PngImagePlugin.MAX_TEXT_MEMORY, MAX_PNG_TEXT_BYTES)


@cache
def _register_heif() -> None:
    register_heif_opener(thumbnails=False)
