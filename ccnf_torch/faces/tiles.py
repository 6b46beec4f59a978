"""Overlapping tiles of a limited set of shapes, which let photos of any size share a batch."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import interpolate

#: Overlap of adjacent tiles in pixels, so that a small face is nearly complete in one of them.
OVERLAP = 32


class Tile(NamedTuple):
    """A rectangle in a pyramid level of a photo. It may extend past the right and bottom edges.

    `pixels` is the whole level, as (height, width, 3) RGB, and `scale` is photo pixels per level
    pixel. The rectangle is in level pixels.
    """

    photo_index: int
    pixels: Tensor
    scale: float
    left: int
    top: int
    width: int
    height: int

    def get_crop_edges(self) -> list[float]:
        """Return x1, y1, x2, y2 in photo pixels, with infinity for edges that crop nothing."""
        right = self.left + self.width
        bottom = self.top + self.height
        row_count, column_count = self.pixels.shape[:2]
        sides = [
            self.left if self.left > 0 else -math.inf,
            self.top if self.top > 0 else -math.inf,
            right if right < column_count else math.inf,
            bottom if bottom < row_count else math.inf,
        ]
        return [side * self.scale for side in sides]


def build_covering_tiles(
    photo_index: int, pixels: Tensor, scale: float, sides: Sequence[int]
) -> Iterator[Tile]:
    """Yield overlapping tiles that cover `pixels`, from the ascending `sides`.

    Examples:
        >>> import torch
        >>> tiles = build_covering_tiles(0, torch.zeros(90, 250, 3), 1, [100, 200])
        >>> [(tile.left, tile.width) for tile in tiles]
        [(0, 200), (168, 100)]
    """
    for top, height in _generate_spans(pixels.shape[0], sides):
        for left, width in _generate_spans(pixels.shape[1], sides):
            yield Tile(photo_index, pixels, scale, left, top, width, height)


def _generate_spans(length: int, sides: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield the start and side of each tile along one axis. The last is as short as possible."""
    start = 0
    max_side = sides[-1]
    while start + max_side < length:
        yield start, max_side
        start += max_side - OVERLAP
    yield start, min(side for side in sides if start + side >= length)


def build_square_tile(photo_index: int, pixels: Tensor, centre: Sequence[float], side: int) -> Tile:
    """Return the square around `centre` in an unscaled photo, shifted inside it if possible."""
    row_count, column_count = pixels.shape[:2]
    x, y = centre
    left = max(0, min(round(x - side / 2), column_count - side))
    top = max(0, min(round(y - side / 2), row_count - side))
    return Tile(photo_index, pixels, 1, left, top, side, side)


def group_by_shape(tiles: Iterable[Tile]) -> list[list[Tile]]:
    """Group tiles into one list for each shape."""
    groups = defaultdict(list)
    for tile in tiles:
        groups[tile.height, tile.width].append(tile)
    return list(groups.values())


def stack_tiles(tiles: Sequence[Tile]) -> Tensor:
    """Stack tiles of one shape as (tiles, 3, height, width) uint8, black outside the photo."""
    first = tiles[0]
    canvases = first.pixels.new_zeros(len(tiles), first.height, first.width, 3)
    for canvas, (_, pixels, _, left, top, width, height) in zip(canvases, tiles, strict=True):
        inside = pixels[top : top + height, left : left + width]
        canvas[: inside.shape[0], : inside.shape[1]] = inside
    return canvases.permute(0, 3, 1, 2)


def resize_images(images: Tensor, **options: Any) -> Tensor:
    """Resize (images, 3, height, width) uint8 bilinearly, with the `options` of `interpolate`."""
    if images.is_cpu:  # the only device with a uint8 kernel
        return interpolate(images, mode="bilinear", **options)
    return interpolate(images.float(), mode="bilinear", **options).round_().byte()
