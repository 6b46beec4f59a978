"""A face detector that runs YuNet on every pixel of a photo."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate, pad

from .faces import Detections
from .proposals import Proposals, ViewGeometry
from .yunet import MAX_FACE_SIDE, YuNetDetector, compute_scan_zoom
from .yunet_network import STRIDES

PYRAMID_STEP = 4
#: A face below this side, in pixels of one level, is better resolved in the previous level.
MIN_LEVEL_FACE_SIDE = 0.75 * MAX_FACE_SIDE / PYRAMID_STEP
#: The `ViewGeometry.crop_edges` of a view that contains the whole photo.
NO_CROP_EDGES = np.array([[-np.inf, -np.inf, np.inf, np.inf]])


class ExhaustiveYuNetDetector(YuNetDetector):
    """YuNet (Wu, Peng and Yu, 2023) on a whole image pyramid (`detector=yunet_exhaustive`).

    It searches one photo at a time, at full size, 1/4, 1/16 and so on. It is slower than
    `YuNetDetector`, and is the search that checkpoints of format 1 were trained with. Like that
    detector, it takes a `threshold` and returns `Detections`.
    """

    #: At the maximum score of 1, only local peaks become proposals.
    peak_bypass_score = 1.0

    def detect_all(self, photos: Sequence[Tensor]) -> list[Detections]:
        return [self._detect_faces(pixels) for pixels in photos]

    def _detect_faces(self, pixels: Tensor) -> Detections:
        image = pixels[None].permute(0, 3, 1, 2).float()
        zoom = compute_scan_zoom(*image.shape[2:])
        if zoom > 1:
            image = interpolate(image, scale_factor=zoom, mode="bilinear")
        results = []
        scale = 1 / zoom
        while True:
            proposals = self._detect_in_level(image, scale)
            side = proposals.side / scale
            is_last = min(image.shape[2:]) <= MAX_FACE_SIDE
            # Very large faces belong to the next level, and small ones to the previous level.
            is_in_range = (side < MAX_FACE_SIDE) | is_last
            is_new = (side >= MIN_LEVEL_FACE_SIDE) | (scale <= 1)
            results.append(proposals.select(is_in_range & is_new))
            if is_last:
                return Proposals.join(results).remove_duplicates().split_by_photo(photo_count=1)[0]
            # The remaining levels detect only large faces, which tolerate slight aliasing.
            image = interpolate(image, scale_factor=1 / PYRAMID_STEP, mode="bilinear")
            scale *= PYRAMID_STEP

    def _detect_in_level(self, image: Tensor, scale: float) -> Proposals:
        """Return the proposals in a (1, 3, height, width) level, padded to whole cells."""
        height, width = image.shape[2:]
        padded = pad(image, (0, -width % STRIDES[-1], 0, -height % STRIDES[-1]))
        views = ViewGeometry(np.zeros(1, int), np.zeros((1, 2)), np.array([scale]), NO_CROP_EDGES)
        return self._detect_proposals([(padded, views)], self.threshold)[0]
