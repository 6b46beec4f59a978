"""Batched extraction of rotated and scaled face crops."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from ..core.devices import is_accelerator, upload
from ..io.images import Photo
from .faces import Faces
from .frame import Frame

Padding = Literal["border", "zeros"]

#: The luma weights of red, green and blue.
LUMA = (0.299, 0.587, 0.114)
#: Maximum sampling step in photo pixels. Larger steps would alias, so the patch is downscaled.
MAX_STEP = 1.4
#: Pixels by which a patch may exceed its crop, due to rounding and margins.
PATCH_MARGIN = 10
#: Approximate size of the patches sampled in one call.
CPU_BATCH_BYTES = 2**23
ACCELERATOR_BATCH_BYTES = 2**28


def crop(
    faces: Faces,
    frame: Frame,
    height: int,
    width: int,
    grey: bool = False,
    padding: Padding = "border",
) -> Tensor:
    """Extract (faces, 3 or 1 if `grey`, height, width) crops with values from 0 to 255.

    Each crop is centred on its frame's origin and is one frame unit wide. It is sampled from an
    axis-aligned patch of its photo, downscaled with antialiasing if necessary. Outside the photo,
    `padding` gives the nearest pixel ("border") or black ("zeros"). The crops are on the photos'
    device, and `frame` is on the CPU.
    """
    channel_count = 1 if grey else 3
    side = math.ceil(MAX_STEP * math.hypot(height, width)) + PATCH_MARGIN
    device = faces.photos[0].pixels.device
    batch_bytes = ACCELERATOR_BATCH_BYTES if is_accelerator(device) else CPU_BATCH_BYTES
    batch_size = max(1, batch_bytes // (torch.float32.itemsize * channel_count * side**2))
    photos = [faces.photos[index] for index in faces.photo.tolist()]
    all_layouts = _compute_layout(photos, frame, height, width)

    crops = torch.empty(
        len(photos), channel_count, height, width, dtype=torch.float32, device=device
    )
    for start in range(0, len(photos), batch_size):
        batch = slice(start, start + batch_size)
        layout = _Layout(*(field[batch] for field in all_layouts))
        patches = _stack_patches(photos[batch], layout, side, grey)
        positions = _compute_sample_positions(layout, height, width, device)
        if padding == "border":
            last_centre = _upload_floats(layout.size[:, :, None, None] - 0.5, device)
            positions.clamp_min_(0.5).clamp_max_(last_centre)
        grid = positions.mul_(2 / side).sub_(1).permute(0, 2, 3, 1)
        crops[batch] = grid_sample(patches, grid, align_corners=False)
    return crops


class _Layout(NamedTuple):
    """The geometry of patches in photos and of crops in patches. Each field is (crops, 2) x, y.

    `start` and `end` are the patch's corners in the photo's stored pixels. Its `size`, and the
    crop's `centre` and steps, are in pixels of the downscaled patch.
    """

    start: np.ndarray
    end: np.ndarray
    size: np.ndarray
    centre: np.ndarray
    column_step: np.ndarray
    row_step: np.ndarray


def _compute_layout(photos: Sequence[Photo], frame: Frame, height: int, width: int) -> _Layout:
    # A frame is in displayed pixels, and a photo may be stored at a smaller size.
    scale = np.array([photo.scale for photo in photos], float)[:, None]
    origin = frame.origin.numpy() / scale
    column_step = frame.axis.numpy() / scale / width
    row_step = column_step[:, ::-1] * [-1, 1]  # (x, y) rotated by 90° is (-y, x)
    spacing = np.linalg.norm(column_step, axis=1, keepdims=True)

    # Half the width and height of the rotated crop's bounding box, plus a margin.
    half_extent = (abs(column_step) * width + abs(row_step) * height) / 2 + spacing + 1
    photo_sizes = np.array([photo.pixels.shape[1::-1] for photo in photos]).reshape(-1, 2)
    start = np.floor(origin - half_extent).clip(0, photo_sizes - 1).astype(int)
    end = np.ceil(origin + half_extent).clip(start + 1, photo_sizes).astype(int)

    downscale_factor = MAX_STEP / spacing.clip(min=MAX_STEP)
    size = np.ceil((end - start) * downscale_factor).astype(int)
    zoom = size / (end - start)
    return _Layout(start, end, size, (origin - start) * zoom, column_step * zoom, row_step * zoom)


def _stack_patches(photos: Sequence[Photo], layout: _Layout, side: int, grey: bool) -> Tensor:
    """Return (patches, channels, side, side) downscaled patches, zero-padded right and below."""
    shape = len(photos), side, side, 1 if grey else 3
    stack = photos[0].pixels.new_zeros(shape, dtype=torch.float32)
    luma = _upload_floats(np.array(LUMA)[:, None], stack.device)
    rectangles = np.hstack([layout.start, layout.end, layout.size]).tolist()
    for canvas, photo, rectangle in zip(stack, photos, rectangles, strict=True):
        left, top, right, bottom, width, height = rectangle
        patch = photo.pixels[top:bottom, left:right]
        if grey:
            patch = patch.float() @ luma
        if patch.shape[:2] != (height, width):
            patch = _downscale_patch(patch, height, width)
        canvas[:height, :width] = patch
    return stack.permute(0, 3, 1, 2)


def _downscale_patch(patch: Tensor, height: int, width: int) -> Tensor:
    image = patch.float()[None].permute(0, 3, 1, 2)
    downscaled = interpolate(image, (height, width), mode="bilinear", antialias=True)
    return downscaled[0].permute(1, 2, 0)


def _compute_sample_positions(
    layout: _Layout, height: int, width: int, device: torch.device
) -> Tensor:
    """Return the (crops, 2, height, width) patch coordinates of each crop pixel."""
    column = np.arange(width) - (width - 1) / 2
    row = np.arange(height) - (height - 1) / 2
    middle_row = layout.centre[..., None] + layout.column_step[..., None] * column
    row_offset = layout.row_step[..., None] * row
    return _upload_floats(middle_row[:, :, None], device) + _upload_floats(
        row_offset[..., None], device
    )


def _upload_floats(array: np.ndarray, device: torch.device) -> Tensor:
    return upload(torch.from_numpy(array.astype(np.float32)), device)
