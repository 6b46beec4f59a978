"""Decoding JPEG files on a device, with torchvision, which uses nvJPEG on CUDA.

Only plain, complete files are decoded here. `read_photo` reads the others, and names their errors.
"""

__lazy_modules__ = ["torchvision.io"]

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from PIL.JpegImagePlugin import JpegImageFile
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torchvision.io import ImageReadMode, decode_jpeg

from ..errors import ImageError
from . import decoding
from .file_types import FileType, get_file_type
from .images import Photo, Picture, compute_scale

#: The device types on which torchvision is faster than Pillow, which can decode at a reduced size.
DECODING_DEVICE_TYPES = ("cuda",)
#: A larger file is decoded on the host, at a reduced size, to bound the memory on the device.
MAX_DEVICE_PIXELS = 64_000_000
#: The identifiers of a JPEG's components, and Adobe's colour transform, that mean YCbCr.
YCBCR_COMPONENTS = [1, 2, 3]
YCBCR_TRANSFORM = 1
#: The dimensions of (height, width, 3) to flip for each EXIF orientation, after any transposition.
FLIPPED_DIMENSIONS = {2: [1], 3: [0, 1], 4: [0], 6: [1], 7: [0, 1], 8: [0]}


class EncodedJpeg(NamedTuple):
    """The bytes of a JPEG file, its EXIF orientation, and the size of its pixels in bytes."""

    content: Tensor
    orientation: int
    nbytes: int


def read_encoded_jpeg(source: Picture) -> EncodedJpeg | None:
    """Read `source` without decoding it. Returns None unless it is a complete YCbCr JPEG file."""
    if not isinstance(source, str | os.PathLike) or get_file_type(Path(source)) is FileType.RAW:
        return None
    try:
        with decoding.open_file(Path(source)) as file:
            header = decoding.read_header(file)
            pixel_count = header.width * header.height
            if not _is_ycbcr_jpeg(header) or pixel_count > MAX_DEVICE_PIXELS:
                return None
            file.seek(0)
            content = bytearray(file.read())
    except (ImageError, OSError):
        return None
    if not content.endswith(decoding.JPEG_END_MARKER):  # nvJPEG would fill a missing part with grey
        return None
    encoded = torch.frombuffer(content, dtype=torch.uint8)
    return EncodedJpeg(encoded, decoding.read_orientation(header), 3 * pixel_count)


def decode_jpegs(files: Sequence[EncodedJpeg], device: torch.device) -> list[Photo]:
    """Decode, reduce and orient `files` on `device`. Raises `RuntimeError` if any of them fails."""
    if device.type == "cuda":
        # The decoder writes on its own stream, to memory that queued kernels may still be using.
        torch.cuda.synchronize(device)
    images = decode_jpeg([file.content for file in files], ImageReadMode.RGB, device)
    return [
        _build_photo(image, file.orientation) for image, file in zip(images, files, strict=True)
    ]


def _is_ycbcr_jpeg(header: object) -> bool:
    return (
        isinstance(header, JpegImageFile)
        and [layer[0] for layer in header.layer] == YCBCR_COMPONENTS
        and header.info.get("adobe_transform", YCBCR_TRANSFORM) == YCBCR_TRANSFORM
    )


def _build_photo(image: Tensor, orientation: int) -> Photo:
    """Convert a (3, height, width) image as `read_photo` would."""
    scale = compute_scale(*image.shape[1:])
    if scale > 1:
        image = avg_pool2d(image.float(), scale, ceil_mode=True).round_().byte()
    pixels = image.permute(1, 2, 0)
    if orientation in decoding.TRANSPOSED_ORIENTATIONS:
        pixels = pixels.transpose(0, 1)
    if orientation in FLIPPED_DIMENSIONS:
        pixels = pixels.flip(FLIPPED_DIMENSIONS[orientation])
    return Photo(pixels.contiguous(), scale)
