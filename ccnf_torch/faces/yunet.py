"""The default face detector: YuNet, run as a coarse scan followed by local refinement.

At about half size, a face of 20 px is too small to localise, but still gets a low score. So an
image pyramid is scanned from that size down with a low threshold, and each uncertain candidate is
cropped and detected again. The two passes process far fewer pixels than one full-size scan.
`proposals.py` defines proposals and views.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.devices import apply_in_batches, is_accelerator
from .faces import Detections, Detector
from .ncnn_runtime import NcnnNetwork, has_ncnn
from .proposals import Proposals, ViewGeometry, download_peaks
from .refinement import TIGHT_REGION, WIDE_REGION
from .tiles import Tile, build_covering_tiles, group_by_shape, resize_images, stack_tiles
from .weights import load_pretrained
from .yunet_network import STRIDES, YuNet, build_cell_grid, find_peaks

#: Scale of the largest pyramid level. At 1/2, about one in 25 faces of 20 px would be missed.
SCAN_ZOOM = 9 / 16
#: An image of up to this many pixels is scanned at full size, which is as fast as two passes.
SINGLE_PASS_MAX_PIXELS = 250_000
PYRAMID_STEP = 6
#: The network fragments a face of more pixels than this, so a smaller level must detect it.
MAX_FACE_SIDE = 256
#: The network misses a face that fills a tiny image, so those are upscaled to about this side.
MIN_IMAGE_SIDE = 128
MAX_ZOOM = 3
#: Minimum box side, in pixels of the pyramid level, that needs no refinement.
MIN_ACCURATE_SIDE = 28

#: A proposal of the scan (the first pass) is a candidate if its score exceeds this.
CANDIDATE_SCORE = 0.2
#: Most candidates below this score are false positives.
LOW_SCORE = 0.4
#: The scan reliably detects a face whose side exceeds this many photo pixels.
SMALL_FACE_SIDE = 40
#: The scan may give a face smaller than `SMALL_FACE_SIDE` a score as low as this.
MIN_SCORE = 0.05
#: Maximum box side, in photo pixels, of a candidate that scores below `CANDIDATE_SCORE`.
MAX_LOW_SCORE_SIDE = 56

#: The largest side of a tile. A larger one falls out of a CPU's cache, and a smaller one adds
#: overlap. Two rows of these cover the scan of a 12-megapixel photo.
TILE_SIDE = 448


class Batching(NamedTuple):
    """The ascending tile sides for a device type, and the approximate pixels per network call."""

    sides: Sequence[int]
    pixel_count: int


#: On a CPU, padding costs time, so a tile is as small as the network's stride allows.
CPU_BATCHING = Batching(range(STRIDES[-1], TILE_SIDE + 1, STRIDES[-1]), 2**20)
#: On a GPU, each call costs time, so all tiles have one shape and batches are large.
ACCELERATOR_BATCHING = Batching([TILE_SIDE], 2**24)


class YuNetDetector(Detector):
    """The YuNet detector of Wu, Peng and Yu (2023), run from coarse to fine (`detector=yunet`).

    Args:
        threshold: The confidence, from 0 to 1, that a face must exceed.
    """

    sure = 0.8
    #: A cell with at least this score need not be a local peak, as nearby faces merge at half size.
    peak_bypass_score = CANDIDATE_SCORE

    def __init__(self, threshold: float = 0.7) -> None:
        self.threshold = threshold

    def __call__(self, pixels: Tensor) -> Detections:
        return self.detect_all([pixels])[0]

    def detect_all(self, photos: Sequence[Tensor]) -> list[Detections]:
        proposals = self._scan_pyramid(photos)
        # Small faces score as low as false positives, so small proposals are kept.
        has_low_score = proposals.score <= min(CANDIDATE_SCORE, self.threshold)
        is_candidate = ~has_low_score | (proposals.side <= MAX_LOW_SCORE_SIDE)
        candidates = proposals.select(is_candidate).remove_duplicates()

        # A candidate needs no refinement if the scan has already localised it accurately.
        scanned_side = candidates.side / candidates.scale
        is_accurate = (scanned_side > MIN_ACCURATE_SIDE) & (candidates.score > self.sure)
        was_full_size = candidates.scale <= 1
        # A box is unreliable if a tile truncates the face, or the face is beyond YuNet's range.
        is_reliable = candidates.is_complete & (scanned_side < MAX_FACE_SIDE)
        is_final = (is_accurate | was_full_size) & is_reliable
        # `threshold`, which is lower than `sure` by default, is enough for a face to be reported.
        is_accepted = candidates.is_complete & (candidates.score > self.threshold)

        refined = self._refine_proposals(candidates.select(~is_final), photos)
        results = Proposals.join([candidates.select(is_accepted & is_final), *refined])
        # Refinement localises a face better, but may miss one that passed the scan.
        faces = results.remove_duplicates(fallback=candidates.select(is_accepted & ~is_final))
        return faces.split_by_photo(len(photos))

    @property
    def _batching(self) -> Batching:
        return ACCELERATOR_BATCHING if is_accelerator(self.device) else CPU_BATCHING

    def _scan_pyramid(self, photos: Sequence[Tensor]) -> Proposals:
        tiles: list[Tile] = []
        for index, pixels in enumerate(photos):
            for level, scale in _generate_pyramid(pixels):
                tiles.extend(build_covering_tiles(index, level, scale, self._batching.sides))
        stacks = [
            (stack_tiles(group), ViewGeometry.from_tiles(group)) for group in group_by_shape(tiles)
        ]
        return Proposals.join(self._detect_proposals(stacks, min(MIN_SCORE, self.threshold)))

    def _refine_proposals(self, candidates: Proposals, photos: Sequence[Tensor]) -> list[Proposals]:
        # A low-scoring box on a small face is often far too large. A side of 0 selects the smallest
        # crop for that candidate.
        is_oversized = (candidates.score < LOW_SCORE) & (candidates.side <= MAX_LOW_SCORE_SIDE)
        face_sides = np.where(is_oversized, 0, candidates.side)
        is_confident = candidates.is_complete & (candidates.score > self.sure)
        needs_context = (face_sides > SMALL_FACE_SIDE) & ~is_confident
        stacks = [
            region.crop(candidates.select(mask), face_sides[mask], photos)
            for region, mask in ((TIGHT_REGION, ~needs_context), (WIDE_REGION, needs_context))
            if mask.any()
        ]
        results = []
        for proposals in self._detect_proposals(stacks, self.threshold):
            # The scan would have assigned a larger crop to a real face above `SMALL_FACE_SIDE`. In
            # the smallest crop, it is a false positive, such as a fist without context.
            is_smallest_crop = proposals.scale * TIGHT_REGION.side < TIGHT_REGION.min_crop_side + 1
            is_false_positive = is_smallest_crop & (proposals.side > SMALL_FACE_SIDE)
            results.append(proposals.select(proposals.is_complete & ~is_false_positive))
        return results

    def _detect_proposals(
        self, stacks: Sequence[tuple[Tensor, ViewGeometry]], threshold: float
    ) -> list[Proposals]:
        """Return the proposals in each stack of (views, 3, height, width) RGB."""
        outputs = [
            apply_in_batches(self._predict_peaks, images, self._get_batch_size(images), pad=False)
            for images, _ in stacks
        ]
        return [
            Proposals.decode(peaks, build_cell_grid(*images.shape[2:]), views)
            for peaks, (images, views) in zip(
                download_peaks(outputs, threshold), stacks, strict=True
            )
        ]

    def _get_batch_size(self, images: Tensor) -> int:
        return max(1, self._batching.pixel_count // math.prod(images.shape[2:]))

    def _predict_peaks(self, images: Tensor) -> Tensor:
        return find_peaks(_load_network(images.device)(images), self.peak_bypass_score)


@cache
def _load_network(device: torch.device) -> Callable[[Tensor], list[Tensor]]:
    """Return a function from uint8 images on `device` to `YuNet`'s outputs."""
    network = load_pretrained(YuNet, "yunet", device)
    if has_ncnn(device):
        return NcnnNetwork(network, channel_count=3, batch_size=1)
    return lambda images: network(images.to(torch.float32, memory_format=torch.channels_last))


def compute_scan_zoom(height: int, width: int) -> int:
    """Return the factor by which an image is upscaled for detection, or 1 if it is not tiny."""
    return min(MAX_ZOOM, math.ceil(MIN_IMAGE_SIDE / max(height, width)))


def _generate_pyramid(pixels: Tensor) -> Iterator[tuple[Tensor, float]]:
    """Yield each pyramid level of a photo, with its scale in photo pixels per level pixel."""
    height, width = pixels.shape[:2]
    is_small = height * width <= SINGLE_PASS_MAX_PIXELS or min(height, width) * SCAN_ZOOM < 1
    zoom = compute_scan_zoom(height, width) if is_small else SCAN_ZOOM
    level = _resize_image(pixels, zoom)
    scale = 1 / zoom
    yield level, scale
    while min(level.shape[:2]) > MAX_FACE_SIDE:
        # The remaining levels detect only large faces, which tolerate slight aliasing.
        level = _resize_image(level, 1 / PYRAMID_STEP)
        scale *= PYRAMID_STEP
        yield level, scale


def _resize_image(pixels: Tensor, factor: float) -> Tensor:
    image = resize_images(pixels[None].permute(0, 3, 1, 2), scale_factor=factor)
    return image[0].permute(1, 2, 0)
