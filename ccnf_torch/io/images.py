"""Reading images as upright 8-bit RGB, at no more resolution than faces need."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import ExifTags, Image, ImageFile
from torch import Tensor

from ..core.devices import upload
from . import decoding
from .file_types import FileType, get_file_type
from .pixels import convert_array, convert_to_rgb
from .raw import RawPhoto

Picture = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor

#: A photo is halved for as long as its shorter side keeps at least this many pixels.
MIN_SIDE = 1200
#: A larger photo is halved even if its shorter side falls below `MIN_SIDE`.
MAX_AREA = 32_000_000


@dataclass(frozen=True, eq=False)
class Photo:
    """The decoded pixels of a photo, and how they relate to the photo as it is displayed.

    Boxes and landmarks are always in the displayed photo's pixels, with 0 at its edge.
    """

    pixels: Tensor  # (height, width, 3) uint8 RGB, upright, on any device
    scale: int = 1  # the factor by which `pixels` is smaller than the displayed photo
    quarters: int = 0  # the count of 90° anticlockwise rotations since the photo was read

    @property
    def size(self) -> tuple[int, int]:
        """Width and height as displayed, rounded up to a multiple of `scale`."""
        return self.pixels.shape[1] * self.scale, self.pixels.shape[0] * self.scale

    def to(self, device: torch.device) -> "Photo":
        """Return the photo with its pixels on `device`."""
        if self.pixels.device == device:
            return self
        return replace(self, pixels=upload(self.pixels, device))

    def rotate(self, quarters: int) -> "Photo":
        """Return a copy rotated anticlockwise by `quarters` * 90°."""
        pixels = self.pixels.rot90(quarters).contiguous()
        return replace(self, pixels=pixels, quarters=(self.quarters + quarters) % 4)

    def unrotate_boxes(self, boxes: Tensor) -> Tensor:
        """Map (faces, 4) boxes from this rotated photo back to the photo as it was read."""
        width, height = self.size
        for _ in range(self.quarters):
            x1, y1, x2, y2 = boxes.unbind(1)
            boxes = torch.stack([height - y2, x1, height - y1, x2], 1)
            width, height = height, width
        return boxes


def read_photo(source: Picture) -> Photo:
    """Read a path, a PIL image, or an array or tensor with its channels first or last.

    Raises `ImageError` if `source` cannot be read.

    Examples:
        >>> photo = read_photo(torch.zeros(3, 20, 30))
        >>> photo.pixels.shape, photo.size
        (torch.Size([20, 30, 3]), (30, 20))
    """
    if isinstance(source, np.ndarray) and _can_skip_conversion(source):
        return Photo(torch.from_numpy(source))
    image, scale = read_image(source)
    return Photo(torch.from_numpy(np.array(image)), scale)


def read_image(source: Picture, reduce: bool = True) -> tuple[Image.Image, int]:
    """Read `source` as a new, upright RGB image, and return it with its reduction factor."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), reduce)
    if isinstance(source, Image.Image):
        with decoding.translate_decoder_errors():
            source.load()
        image = decoding.apply_orientation(source.copy(), decoding.read_orientation(source))
    else:
        image = convert_array(source)
    scale = compute_scale(*image.size) if reduce else 1
    return _reduce_image(convert_to_rgb(image), scale), scale


def read_displayed_size(path: Path) -> tuple[int, int]:
    """The width and height of a photo as it is displayed, read from its header alone."""
    with decoding.open_file(path) as file:
        header = _open_header(path, file)
        # The size of a RAW file or a TIFF already accounts for its orientation.
        if isinstance(header, RawPhoto) or header.format == "TIFF":
            return header.size
        is_transposed = decoding.read_orientation(header) in decoding.TRANSPOSED_ORIENTATIONS
        return header.size[::-1] if is_transposed else header.size


def _open_header(path: Path, file: BinaryIO) -> ImageFile.ImageFile | RawPhoto:
    if get_file_type(path) is FileType.RAW:
        return RawPhoto(file)
    header = decoding.read_header(file)
    # If a DNG has another suffix, Pillow opens it as a TIFF and would read only its thumbnail.
    is_dng = ExifTags.Base.DNGVersion in getattr(header, "tag_v2", ())
    return RawPhoto(file) if is_dng else header


def _read_file(path: Path, reduce: bool) -> tuple[Image.Image, int]:
    with decoding.open_file(path) as file:
        header = _open_header(path, file)
        width, height = header.size
        scale = compute_scale(width, height) if reduce else 1
        if isinstance(header, RawPhoto):
            return header.read(scale), scale
        reduced_size = (max(1, width // scale), max(1, height // scale))
        image = decoding.decode_image(file, header, reduced_size)
        exif_orientation = decoding.read_orientation(image)
    # A JPEG may have been decoded at a reduced size, so only the rest of `scale` is left to apply.
    decoder_scale = round(max(width, height) / max(image.size))
    image = _reduce_image(convert_to_rgb(image), scale // decoder_scale)
    return decoding.apply_orientation(image, exif_orientation), scale


def _reduce_image(image: Image.Image, factor: int) -> Image.Image:
    return image.reduce(factor) if factor > 1 else image


def _can_skip_conversion(array: np.ndarray) -> bool:
    is_rgb = array.dtype == np.uint8 and array.flags.carray and array.shape[2:] == (3,)
    return is_rgb and array.size > 0 and compute_scale(*array.shape[:2]) == 1


def compute_scale(width: int, height: int) -> int:
    """Return the power of 2 by which an image of this size is reduced when it is read."""
    scale = 1
    while min(width, height) >= 2 * scale * MIN_SIDE or width * height > scale**2 * MAX_AREA:
        scale *= 2
    return scale
