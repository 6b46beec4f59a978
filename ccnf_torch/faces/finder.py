"""`FaceFinder`, which combines a detector and a landmarker, and the registries of both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..core.devices import CPU, run_on_device
from ..core.specs import Spec, build_component
from ..io.images import Photo
from .boxes import compute_area, compute_intersection, compute_iou, match_boxes
from .faces import Detections, Detector, Faces, Landmarker
from .fan import FANLandmarker
from .mesh import MeshLandmarker
from .mtcnn import MTCNNDetector
from .viola_jones import ViolaJonesDetector
from .yunet import YuNetDetector
from .yunet_exhaustive import ExhaustiveYuNetDetector

DETECTORS: dict[str, Callable[..., Detector]] = {
    "yunet": YuNetDetector,
    "yunet_exhaustive": ExhaustiveYuNetDetector,
    "mtcnn": MTCNNDetector,
    "viola_jones": ViolaJonesDetector,
}
LANDMARKERS: dict[str, Callable[..., Landmarker]] = {"mesh": MeshLandmarker, "fan": FANLandmarker}

#: A labelled box may match a detection if their IoU exceeds this.
MATCH_IOU = 0.4
#: It may also match if it contains more than this fraction of the detection.
MATCH_CONTAINMENT = 0.85
MIN_MATCH_IOU = 0.15

#: Limits, in pixels and as a ratio, on the shape of an image that may be a tight face crop.
CROP_MIN_SIDE = 48
CROP_MAX_SIDE = 256
CROP_MAX_ASPECT = 1.4
#: The left and right edges of the face in a tight crop, as fractions of the crop's width.
CROP_FACE_EDGES = (0.08, 0.92)


class FaceFinder:
    """A detector and a landmarker, built from specs of `DETECTORS` and `LANDMARKERS`.

    Its methods move the photos to `device`, where they stay in the resulting `Faces`.
    """

    def __init__(self, detector: Spec, landmarks: Spec, device: torch.device = CPU) -> None:
        self.detector = build_component(DETECTORS, detector, "detector")
        self.landmarker = build_component(LANDMARKERS, landmarks, "landmarks")
        self.device = device
        self.detector.device = device
        self.landmarker.device = device

    def find(self, photos: Sequence[Photo]) -> Faces:
        """Find all faces in one or more photos, ordered by photo and then from left to right.

        The landmarker verifies only detections with a confidence below `Detector.sure`, because the
        default landmarker alone would reject one real face in eight, mostly profiles. A small,
        nearly square image without detections is tested as a tight face crop.
        """
        photos, all_detections = self._detect(photos)
        detected = []
        for photo, detections in zip(photos, all_detections, strict=True):
            if not len(detections.boxes) and _can_be_face_crop(photo):
                detected.append(detect_whole_image(photo))
            else:
                detected.append(detections)
        faces = Faces.of(photos, detected)
        faces = faces[faces.boxes[:, 0].argsort(stable=True)]
        faces = faces[faces.photo.argsort(stable=True)]
        is_kept = faces.score >= self.detector.sure
        if not is_kept.all():
            verify = partial(self.landmarker.sees_face, faces[~is_kept])
            is_kept[~is_kept] = run_on_device(verify, self.device)
        return faces[is_kept]

    def locate(self, photos: Sequence[Photo], boxes: Sequence[Tensor]) -> Faces:
        """Return one face for each labelled box, given as each photo's (faces, 4) `boxes`.

        A box that matches a detection is replaced by it, so training and prediction use the same
        crops. NaN selects the largest detection or, if there is none, the whole image.
        """
        photos, all_detections = self._detect(photos)
        located = []
        for photo, detections, labelled in zip(photos, all_detections, boxes, strict=True):
            if labelled.isnan().any():
                located.append(_select_main_face(photo, detections, copy_count=len(labelled)))
            else:
                located.append(_match_detections(labelled.to(detections.boxes), detections))
        return Faces.of(photos, located)

    def add_landmarks(self, faces: Faces) -> Faces:
        """Return the faces with landmarks, measuring only the faces that have none yet."""
        is_missing = faces.points[:, 0, 0].isnan()
        if not is_missing.any():
            return faces
        faces = run_on_device(partial(faces.move_photos, self.device), self.device)
        points = faces.points.clone()
        points[is_missing] = run_on_device(partial(self.landmarker, faces[is_missing]), self.device)
        return replace(faces, points=points)

    def _detect(self, photos: Sequence[Photo]) -> tuple[list[Photo], list[Detections]]:
        """Return the photos on the device, and each one's detections in its displayed pixels."""
        moved = run_on_device(lambda: [photo.to(self.device) for photo in photos], self.device)
        pixels = [photo.pixels for photo in moved]
        detected = run_on_device(partial(self.detector.detect_all, pixels), self.device)
        pairs = zip(detected, photos, strict=True)
        return moved, [detections.scale(photo.scale) for detections, photo in pairs]


def _select_main_face(photo: Photo, detected: Detections, copy_count: int) -> Detections:
    if not len(detected.boxes):
        detected = detect_whole_image(photo)
    return detected.select(compute_area(detected.boxes).argmax().expand(copy_count))


def _match_detections(labelled: Tensor, detected: Detections) -> Detections:
    """Return the matching detection for each labelled box, or the box itself if there is none."""
    # A loose box around the head has little IoU with the face, but contains nearly all of it.
    containment = compute_intersection(labelled, detected.boxes) / compute_area(detected.boxes)
    iou = compute_iou(labelled, detected.boxes)
    can_match = (iou > MATCH_IOU) | (containment > MATCH_CONTAINMENT)
    matches = match_boxes(iou * can_match, threshold=MIN_MATCH_IOU)

    # The labelled boxes follow the detections, so an unmatched box (-1) can select itself.
    candidates = Detections.join([detected, Detections.from_boxes(labelled)])
    labelled_indices = len(detected.boxes) + torch.arange(len(labelled), device=labelled.device)
    return candidates.select(matches.where(matches >= 0, labelled_indices))


def _can_be_face_crop(photo: Photo) -> bool:
    shorter, longer = sorted(photo.pixels.shape[:2])
    return shorter >= CROP_MIN_SIDE and longer <= min(CROP_MAX_SIDE, CROP_MAX_ASPECT * shorter)


def detect_whole_image(photo: Photo) -> Detections:
    """Return one detection that treats the whole image as a tight crop of a face."""
    height, width = photo.pixels.shape[:2]
    left, right = CROP_FACE_EDGES
    box = torch.tensor([[left * width, 0, right * width, height]], device=CPU)
    return Detections.from_boxes(box * photo.scale)
