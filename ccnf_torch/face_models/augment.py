"""The face network's input images: random views for training, and two fixed views otherwise.

The augmentations simulate group photos, whose faces are small, blurred, dark, rotated and partly
occluded. A crop is the flat vector that `features/cnn.py` stores; a view is resampled from it.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from ..faces.cropping import LUMA
from ..features.cnn import CROPS, EXTENT, reshape_to_images

#: Widths of the fixed views, relative to a standard view. They differ to decorrelate their errors.
NEAR_WIDTH = 0.94
FAR_WIDTH = 1.06
ROLL_STD = 0.14  # radians
ZOOM_RANGE = (0.82, 1.12)  # a view's side, relative to a standard view's
STRETCH_RANGE = (0.92, 1.1)  # a further factor on the width, since yaw narrows a face
SHIFT_RANGE = (-0.1, 0.1)  # along each axis, in half sides
DOWNSAMPLED_SIDE_RANGE = (16, 40)  # pixels
LOG_GAMMA_RANGE = (-0.4, 0.4)
MIN_BRIGHTNESS = 1e-4  # applied before gamma, on a scale of 0 to 1
MAX_TINT = 0.12  # the deviation of a colour channel's gain from 1, as under coloured light
SATURATION_RANGE = (0.5, 1.4)
GREYSCALE_PROBABILITY = 0.1
DARK_PROBABILITY = 0.05
DARK_GAIN_RANGE = (0.2, 0.6)
DARK_NOISE_STD_RANGE = (0, 2.5)  # grey levels
PATCH_HALF_SIDE_RANGE = (3, 10)  # pixels
STD_OFFSET = 4  # grey levels added to an image's standard deviation, to avoid division by zero


class Augmentation(NamedTuple):
    """The task-dependent settings of the augmentation."""

    downsample_fraction: float
    erase_probability: float


DEFAULT_AUGMENTATION = Augmentation(downsample_fraction=1 / 8, erase_probability=0.35)
#: More faces are downsampled, since faces in groups are small. Fewer get an erased patch, since a
#: patch over the mouth does not label the mouth as occluded.
GROUP_PHOTO_AUGMENTATION = Augmentation(downsample_fraction=1 / 3, erase_probability=0.1)


def sample_test_views(crops: Tensor) -> Tensor:
    """Sample two fixed, normalised views of each crop: all near, then all mirrored far views.

    Examples:
        >>> sample_test_views(torch.zeros(3, 72 * 72)).shape
        torch.Size([6, 1, 48, 48])
    """
    images = reshape_to_images(crops)
    side = CROPS[crops.shape[1]].input_side
    near = _build_resampler(side, images.shape[-1], NEAR_WIDTH, crops.device)
    far = _build_resampler(side, images.shape[-1], FAR_WIDTH, crops.device)
    return _normalise(torch.cat([near @ images @ near.T, far @ images @ far.flip(0).T]))


@cache
def _build_resampler(outputs: int, inputs: int, width: float, device: torch.device) -> Tensor:
    """Build the (outputs, inputs) bilinear matrix for the central `width / EXTENT` of an axis."""
    centres = (torch.arange(outputs, device=device) + 0.5) / outputs - 0.5
    coordinates = (centres * width / EXTENT + 0.5) * inputs - 0.5
    return (1 - (coordinates[:, None] - torch.arange(inputs, device=device)).abs()).clamp_min(0)


def augment_crops(crops: Tensor, augmentation: Augmentation) -> Tensor:
    """Sample one random, normalised view of each crop, as (faces, channels, side, side) images."""
    images = _sample_random_views(crops)
    _downsample_randomly(images, augmentation.downsample_fraction)
    gamma = _sample_uniform(images, *LOG_GAMMA_RANGE).exp()
    images = 255 * (images / 255).clamp_min(MIN_BRIGHTNESS) ** gamma[:, None]
    if images.shape[1] > 1:
        images = _jitter_colours(images)
    images = _normalise(_darken_randomly(images))
    return _erase_random_patches(images, augmentation.erase_probability)


def _sample_uniform(batch: Tensor, low: float, high: float) -> Tensor:
    """Sample (faces, 1, 1) uniform numbers, with the dtype and device of `batch`."""
    return batch.new_empty(len(batch), 1, 1).uniform_(low, high)


def _sample_bernoulli(batch: Tensor, probability: float) -> Tensor:
    return _sample_uniform(batch, 0, 1) < probability


def _sample_random_views(crops: Tensor) -> Tensor:
    roll = torch.randn_like(_sample_uniform(crops, 0, 1)) * ROLL_STD
    zoom = _sample_uniform(crops, *ZOOM_RANGE)
    # A cylindrical warp simulates more yaw than stretching does, but is less accurate.
    stretch = _sample_uniform(crops, *STRETCH_RANGE)
    mirror = 1 - 2 * _sample_bernoulli(crops, 0.5)  # -1 for a mirrored view, otherwise 1
    x_scale = zoom * stretch * mirror
    x_row = [roll.cos() * x_scale, -roll.sin() * zoom, _sample_uniform(crops, *SHIFT_RANGE)]
    y_row = [roll.sin() * x_scale, roll.cos() * zoom, _sample_uniform(crops, *SHIFT_RANGE)]
    transform = torch.cat(x_row + y_row, 1).view(len(crops), 2, 3)

    side = CROPS[crops.shape[1]].input_side
    grid = affine_grid(transform / EXTENT, [len(crops), 1, side, side], align_corners=False)
    return grid_sample(reshape_to_images(crops), grid, padding_mode="border", align_corners=False)


def _downsample_randomly(images: Tensor, fraction: float) -> None:
    """Downsample a random `fraction` of `images` and upsample them again, in place."""
    indices = torch.randperm(len(images), device=images.device)[: int(len(images) * fraction)]
    if len(indices):
        side = int(torch.randint(*DOWNSAMPLED_SIDE_RANGE, (), device="cpu"))
        downsampled = interpolate(images[indices], side, mode="bilinear", antialias=True)
        images[indices] = interpolate(downsampled, images.shape[-1], mode="bilinear")


def _jitter_colours(images: Tensor) -> Tensor:
    images = images * images.new_empty(len(images), 3, 1, 1).uniform_(1 - MAX_TINT, 1 + MAX_TINT)
    grey = (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    saturation = _sample_uniform(images, *SATURATION_RANGE)
    saturation = saturation * ~_sample_bernoulli(images, GREYSCALE_PROBABILITY)
    return grey + (images - grey) * saturation[:, None]


def _darken_randomly(images: Tensor) -> Tensor:
    gain = _sample_uniform(images, *DARK_GAIN_RANGE)
    noise = _sample_uniform(images, *DARK_NOISE_STD_RANGE) * torch.randn_like(images[:, 0])
    dark = images * gain[:, None] + noise[:, None]
    return dark.where(_sample_bernoulli(images, DARK_PROBABILITY)[:, None], images)


def _erase_random_patches(images: Tensor, probability: float) -> Tensor:
    side = images.shape[-1]
    pixel = torch.arange(side, device=images.device)

    def sample_band_mask(coordinate: Tensor) -> Tensor:
        centre = _sample_uniform(images, 0, side)
        return (coordinate - centre).abs() < _sample_uniform(images, *PATCH_HALF_SIDE_RANGE)

    in_rows = sample_band_mask(pixel[:, None])
    in_columns = sample_band_mask(pixel)
    in_patch = in_rows & in_columns & _sample_bernoulli(images, probability)
    return images.masked_fill(in_patch[:, None], 0)


def _normalise(images: Tensor) -> Tensor:
    """Subtract each channel's mean, and divide by the whole image's standard deviation."""
    means = images.mean((2, 3), keepdim=True)
    centred = images - means
    count = images[0].numel()
    # The squares within and between the channels give `images.std`, but much faster.
    within = centred.flatten(1).norm(dim=1).square()
    between = count * means.flatten(1).var(1, correction=0)
    std = ((within + between) / (count - 1)).sqrt()
    return centred / (std + STD_OFFSET).view(-1, 1, 1, 1)
