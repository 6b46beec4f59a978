"""Viola and Jones's (2001) Haar cascades, from OpenCV."""

import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import import_extra
from .boxes import suppress_overlaps
from .cropping import LUMA
from .faces import Detections, Detector

#: OpenCV's `scaleFactor` between window sizes.
SCALE_STEP = 1.1
#: OpenCV's `minNeighbors`: the overlapping windows that a face requires.
MIN_NEIGHBOURS = 3
MIN_FACE_PIXELS = 24
#: Offsets of x1, y1, x2 and y2, as fractions of the box's side. The cascade's square boxes are
#: wider than a face, whereas the other detectors' boxes fit the cheeks.
BOX_CORRECTION = (0.11, 0, -0.11, 0.02)

# A cascade stores its input image, so each thread needs its own cascades.
_cascades = threading.local()


def _load_cascade(name: str) -> Any:
    if not hasattr(_cascades, name):
        cv2 = import_extra("cv2", "opencv")
        path = f"{cv2.data.haarcascades}haarcascade_{name}.xml"
        setattr(_cascades, name, cv2.CascadeClassifier(path))
    return getattr(_cascades, name)


def run_cascade(
    name: str, grey: Tensor, min_neighbours: int, min_side: int
) -> tuple[Tensor, Tensor]:
    """Run `haarcascade_{name}.xml` on a (height, width) grey image from 0 to 255.

    Returns the (detections, 4) boxes, and the (detections,) number of windows that voted for each.
    """
    image = grey.round().byte().numpy(force=True)
    rectangles, votes = _load_cascade(name).detectMultiScale2(
        image, SCALE_STEP, min_neighbours, minSize=(min_side, min_side)
    )
    # OpenCV's threads return the boxes in any order.
    rows = sorted(np.column_stack([np.reshape(rectangles, (-1, 4)), np.ravel(votes)]).tolist())
    corner, size, count = grey.new_tensor(rows).view(-1, 5).split([2, 2, 1], 1)
    return torch.cat([corner, corner + size], 1), count[:, 0]


class ViolaJonesDetector(Detector):
    """The frontal face cascade of Viola and Jones (2001) (`detector=viola_jones`).

    Yusufu et al. and Pao both use this detector. It needs the `opencv` extra, and runs on the CPU.
    A call returns the `Detections` of one photo, with a frontal face's anchors and scores of 0.
    """

    # A cascade gives no probability, so the landmarker verifies every face, as in Yusufu et al.
    sure = 1.0

    def __call__(self, pixels: Tensor) -> Detections:
        grey = pixels.float() @ torch.tensor(LUMA, device=pixels.device)
        boxes, votes = run_cascade("frontalface_default", grey, MIN_NEIGHBOURS, MIN_FACE_PIXELS)
        side = boxes[:, 2:3] - boxes[:, :1]
        corrected = boxes + side * boxes.new_tensor(BOX_CORRECTION)
        kept = suppress_overlaps(boxes.numpy(force=True), votes.numpy(force=True))
        return Detections.from_boxes(corrected[kept.tolist()])
