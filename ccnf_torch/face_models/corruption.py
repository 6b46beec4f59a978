"""Corrupted crops, which train the network to detect occluded mouths and negative examples.

A negative is a crop that shows no upright face. Crops are flat vectors. Coordinates are relative to
a crop's centre, with y downwards and a side of `CROP_UNITS` at any resolution. The ranges describe
the occluder, a random shape that is drawn over a mouth.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..features.cnn import reshape_to_images

CROP_UNITS = 72  # the mouth is at y = 12
OCCLUSION_PROBABILITY = 0.06
NEGATIVE_PROBABILITY = 0.05
TOP_Y_RANGE = (-7, 4)
CENTRE_X_RANGE = (-4, 4)
HALF_WIDTH_RANGE = (17, 36)
HALF_HEIGHT_RANGE = (10, 24)
SLOPE_RANGE = (-0.2, 0.2)
LOG2_EXPONENT_RANGE = (1.2, 4)  # of the outline: from nearly an ellipse to a rectangle
EDGE_WIDTH_RANGE = (0.3, 2)  # the width over which the opacity fades
SKIN_COLOUR_PROBABILITY = 0.5
SKIN_OFFSET_RANGE = (-35, 35)  # difference from the skin colour, in grey levels (0 to 255)
GREY_LEVEL_RANGE = (-20, 275)  # unless skin-coloured; clamped to 0 to 255 afterwards
TINT_STD_RANGE = (-20, 50)  # a negative sample means no tint
TEXTURE_STD_RANGE = (-15, 30)  # a negative sample means no texture
TEXTURE_CELL_COUNT_RANGE = (2, 14)  # per axis, of the noise that simulates folds or fingers
ROTATIONS = (0, 1, 2, 2, 3)  # multiples of 90° for a negative; 0 scrambles it instead
MAX_SHIFT = 7  # pixels; simulates a detector's localisation error on a rotated face


class CorruptedCrops(NamedTuple):
    """A batch of (faces, size) crops, with a (faces,) mask for each type of corruption."""

    crops: Tensor
    is_occluded: Tensor
    is_negative: Tensor


def corrupt_crops(crops: Tensor) -> CorruptedCrops:
    """Copy `crops`, occlude the mouths of a random subset, and make another subset negatives."""
    uniform = torch.rand(len(crops), device=crops.device)
    is_occluded = uniform < OCCLUSION_PROBABILITY
    is_negative = uniform > 1 - NEGATIVE_PROBABILITY
    corrupted = crops.clone()
    corrupted[is_occluded] = occlude_mouths(crops[is_occluded])
    for row in is_negative.nonzero()[:, 0].tolist():
        corrupted[row] = _create_negative(crops[row])
    return CorruptedCrops(corrupted, is_occluded, is_negative)


def occlude_mouths(crops: Tensor) -> Tensor:
    """Draw a random shape over each crop's mouth, like a mask, a hand, a cup or a black bar."""
    if not len(crops):
        return crops
    images = reshape_to_images(crops)
    opacity = _sample_occluder_opacity(images)
    return images.lerp(_sample_occluder_colours(images), opacity).flatten(1)


def _sample_uniform(images: Tensor, low: float, high: float) -> Tensor:
    """Sample (faces, 1, 1, 1) uniform numbers, with the dtype and device of `images`."""
    return images.new_empty(len(images), 1, 1, 1).uniform_(low, high)


def _sample_occluder_opacity(images: Tensor) -> Tensor:
    """Sample each occluder's shape, a rotated superellipse, as (faces, 1, side, side) opacities."""
    side = images.shape[-1]
    half_width = _sample_uniform(images, *HALF_WIDTH_RANGE)
    half_height = _sample_uniform(images, *HALF_HEIGHT_RANGE)
    slope = _sample_uniform(images, *SLOPE_RANGE)
    pixel = (torch.arange(side, device=images.device) - (side - 1) / 2) * CROP_UNITS / side
    x = pixel - _sample_uniform(images, *CENTRE_X_RANGE)
    y = pixel[:, None] - _sample_uniform(images, *TOP_Y_RANGE) - half_height
    relative_x = (x + slope * y) / half_width
    relative_y = (y - slope * x) / half_height
    exponent = 2 ** _sample_uniform(images, *LOG2_EXPONENT_RANGE)
    radius = (relative_x.abs() ** exponent + relative_y.abs() ** exponent) ** (1 / exponent)
    # `radius` is 1 on the outline. The opacity is 0.5 there, and fades from 1 inside to 0 outside.
    edge_width = _sample_uniform(images, *EDGE_WIDTH_RANGE)
    return ((1 - radius) * half_height / edge_width + 0.5).clamp(0, 1)


def _sample_occluder_colours(images: Tensor) -> Tensor:
    count, channels, _, side = images.shape
    above_mouth = images[..., side // 3 : side // 2, side // 3 : -side // 3]
    skin = above_mouth.mean((2, 3), keepdim=True)

    tint = images.new_empty(count, channels, 1, 1).normal_()
    tint = tint * _sample_uniform(images, *TINT_STD_RANGE).clamp_min(0)
    skin_colour = skin + _sample_uniform(images, *SKIN_OFFSET_RANGE)
    is_skin = _sample_uniform(images, 0, 1) < SKIN_COLOUR_PROBABILITY
    colour = skin_colour.where(is_skin, _sample_uniform(images, *GREY_LEVEL_RANGE) + tint)

    cells = torch.randint(*TEXTURE_CELL_COUNT_RANGE, (2,), device="cpu").tolist()
    texture = interpolate(images.new_empty(count, 1, *cells).normal_(), side, mode="bicubic")
    texture = texture * _sample_uniform(images, *TEXTURE_STD_RANGE).clamp_min(0)
    return (colour + texture).clamp(0, 255)


def _create_negative(crop: Tensor) -> Tensor:
    """Rotate `crop` by 90°, 180° or 270°, or scramble it so that it shows no face."""
    image = reshape_to_images(crop[None])[0]
    rotation = ROTATIONS[int(torch.randint(len(ROTATIONS), (), device="cpu"))]
    shift = torch.randint(-MAX_SHIFT, MAX_SHIFT + 1, (2,), device="cpu")
    if not rotation:  # rolling by about half a side cuts the face into four
        image = image.mT
        shift = 2 * shift + image.shape[-1] // 2
    return image.rot90(rotation, (1, 2)).roll(shift.tolist(), (1, 2)).flatten()
