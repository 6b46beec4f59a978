"""Crops for YuNet's second pass: a square around each candidate, resized to a fixed size."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .proposals import Proposals, ViewGeometry
from .tiles import build_square_tile, group_by_shape, resize_images, stack_tiles

#: The ratio between crop sizes. Sizes are quantised so that crops can be resized in batches.
SIZE_STEP = 1.25


class RefinementRegion(NamedTuple):
    """The crop geometry of a candidate face in the second pass.

    Attributes:
        side: The side of the network's input.
        min_crop_side: The minimum side of the crop, in photo pixels.
        crop_scale: The crop's approximate side, as a multiple of the face's side.
    """

    side: int
    min_crop_side: int
    crop_scale: float

    def crop(
        self, candidates: Proposals, face_sides: np.ndarray, photos: Sequence[Tensor]
    ) -> tuple[Tensor, ViewGeometry]:
        """Crop around one or more candidates, whose assumed `face_sides` are in photo pixels.

        Returns (candidates, 3, side, side) RGB images, grouped by crop size, and their geometry.
        """
        target_sides = (self.crop_scale * face_sides).clip(min=self.min_crop_side)
        steps = np.round(np.log(target_sides / self.min_crop_side) / math.log(SIZE_STEP))
        sizes = np.round(self.min_crop_side * SIZE_STEP**steps).astype(int).tolist()
        centres = ((candidates.boxes[:, :2] + candidates.boxes[:, 2:]) / 2).tolist()
        by_size = group_by_shape(
            build_square_tile(index, photos[index], centre, size)
            for index, centre, size in zip(candidates.photo_index, centres, sizes, strict=True)
        )
        images = [
            resize_images(stack_tiles(squares), size=self.side, antialias=True)
            for squares in by_size
        ]
        tiles = list(chain.from_iterable(by_size))
        return torch.cat(images), ViewGeometry.from_tiles(tiles, width=self.side)


#: An inexpensive crop, which upscales the smallest faces.
TIGHT_REGION = RefinementRegion(side=96, min_crop_side=64, crop_scale=2)
#: A crop with the neck and shoulders, which help to detect a profile or an occluded face.
WIDE_REGION = RefinementRegion(side=192, min_crop_side=192, crop_scale=1.6)
