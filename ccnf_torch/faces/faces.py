"""A batch of faces from any number of photos, and the detector and landmarker interfaces.

A face's anchors are three points that every detector gives: the left eye, the right eye and the
middle of the mouth. Its points are the landmarks of the usual 68-point scheme. Left and right are
as the viewer sees them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..core.devices import CPU, apply_in_batches, is_accelerator
from ..io.images import Photo

LANDMARK_COUNT = 68
# Landmark indices.
LEFT_EYE = slice(36, 42)
RIGHT_EYE = slice(42, 48)
MOUTH_CORNERS = [48, 54]
#: The anchors of an upright, frontal face, as fractions of its box's width and height.
FRONTAL_ANCHORS = ((0.28, 0.39), (0.72, 0.39), (0.5, 0.74))
ACCELERATOR_BATCH_SIZE = 256


class Detections(NamedTuple):
    """The faces that a detector found in one photo. The fields are as in `Faces`."""

    boxes: Tensor
    anchors: Tensor
    score: Tensor

    @classmethod
    def from_boxes(cls, boxes: Tensor) -> "Detections":
        """Make detections from (faces, 4) boxes, with a frontal face's anchors and a score of 0."""
        fractions = boxes.new_tensor(FRONTAL_ANCHORS)
        anchors = torch.lerp(boxes[:, None, :2], boxes[:, None, 2:], fractions)
        return cls(boxes, anchors, boxes.new_zeros(len(boxes)))

    @classmethod
    def from_five_points(cls, boxes: Tensor, points: Tensor, score: Tensor) -> "Detections":
        """Make detections from (faces, 5, 2) points: the eyes, the nose and the mouth corners."""
        eyes = points[:, :2]
        mouth = points[:, 3:].mean(1, keepdim=True)
        return cls(boxes, torch.cat([eyes, mouth], 1), score)

    @classmethod
    def join(cls, parts: Sequence["Detections"]) -> "Detections":
        """Concatenate one or more sets of detections."""
        return cls(
            boxes=torch.cat([part.boxes for part in parts]),
            anchors=torch.cat([part.anchors for part in parts]),
            score=torch.cat([part.score for part in parts]),
        )

    def select(self, index: Tensor) -> "Detections":
        """Return the detections that a mask or an index selects."""
        return Detections(*(field[index] for field in self))

    def scale(self, factor: float) -> "Detections":
        """Return the detections with their coordinates multiplied by `factor`."""
        return Detections(self.boxes * factor, self.anchors * factor, self.score)


@dataclass(frozen=True, eq=False)
class Faces:
    """A batch of faces from any number of photos. A mask, an index or a slice selects faces.

    Coordinates are in the pixels of each photo as it is displayed. The photos' pixels may be on any
    device. The other tensors are on the CPU, where they are read without waiting for the device.

    Attributes:
        photos: The photos, including any without faces.
        photo: (faces,) the index in `photos` of each face's photo, ascending.
        boxes: (faces, 4) x1, y1, x2, y2.
        anchors: (faces, 3, 2) the left eye, the right eye and the mouth, from the detector.
        score: (faces,) the detector's confidence, from 0 to 1.
        points: (faces, 68, 2) landmarks, NaN until they are measured.

    Examples:
        >>> photo = Photo(torch.zeros(100, 100, 3, dtype=torch.uint8))
        >>> boxes = torch.tensor([[-5.0, 10, 30, 50], [50, 10, 80, 50]])
        >>> faces = Faces.of([photo], [Detections.from_boxes(boxes)])
        >>> faces.counts()
        [2]
        >>> faces[:1].visible_boxes().tolist()
        [[0.0, 10.0, 30.0, 50.0]]
    """

    photos: Sequence[Photo]
    photo: Tensor
    boxes: Tensor
    anchors: Tensor
    score: Tensor
    points: Tensor

    @classmethod
    def of(cls, photos: Sequence[Photo], found: Sequence[Detections]) -> "Faces":
        """Make a batch from each photo's detections, which are in its displayed pixels."""
        joined = Detections.join(found)
        counts = [len(detections.score) for detections in found]
        photo = torch.repeat_interleave(joined.score.new_tensor(counts, dtype=torch.long))
        points = joined.boxes.new_full((len(photo), LANDMARK_COUNT, 2), torch.nan)
        return cls(photos, photo, joined.boxes, joined.anchors, joined.score, points)

    def __len__(self) -> int:
        return len(self.photo)

    def __getitem__(self, index: Tensor | slice) -> "Faces":
        tensors = self.photo, self.boxes, self.anchors, self.score, self.points
        return Faces(self.photos, *(tensor[index] for tensor in tensors))

    def move_photos(self, device: torch.device) -> "Faces":
        """Return the faces with their photos' pixels on `device`."""
        return replace(self, photos=[photo.to(device) for photo in self.photos])

    def counts(self) -> list[int]:
        """Return the number of faces in each photo."""
        return self.photo.bincount(minlength=len(self.photos)).tolist()

    def visible_boxes(self) -> Tensor:
        """Return the (faces, 4) boxes, clipped to the edges of their photos."""
        # Each size is a tuple, so the sum is (width, height, width, height).
        limits = self.boxes.new_tensor([photo.size + photo.size for photo in self.photos])
        return self.boxes.clamp_min(0).minimum(limits[self.photo])

    def batches(self, size: int) -> Iterator["Faces"]:
        """Iterate over the faces, at most `size` at a time."""
        return (self[start : start + size] for start in range(0, len(self), size))


def compute_anchors(points: Tensor) -> Tensor:
    """Compute the (faces, 3, 2) centres of both eyes and the mouth from the 68 landmarks."""
    parts = LEFT_EYE, RIGHT_EYE, MOUTH_CORNERS
    return torch.stack([points[:, part].mean(1) for part in parts], 1)


class Detector(ABC):
    """The base class of face detectors. A detector loads its weights at the first call."""

    #: Where the network runs. `FaceFinder` sets it.
    device: torch.device = CPU

    #: A detection with a confidence (0 to 1) below this is kept only if the landmarker confirms it.
    sure: ClassVar[float]

    @abstractmethod
    def __call__(self, pixels: Tensor) -> Detections:
        """Find the faces in (height, width, 3) uint8 RGB, with coordinates in those pixels."""

    def detect_all(self, photos: Sequence[Tensor]) -> list[Detections]:
        """Find the faces in each of several photos on `device`. The results are on the CPU."""
        return [Detections(*(field.cpu() for field in self(pixels))) for pixels in photos]


class Landmarker(ABC):
    """The base class of landmarkers, which locate 68 points on each detected face.

    The photos are on `device`, and the results on the CPU. Weights load at the first call.
    """

    #: Where the network runs. `FaceFinder` sets it.
    device: torch.device = CPU

    def batch_size(self, on_cpu: int) -> int:
        """Return the number of faces in one call of the network.

        Args:
            on_cpu: The number on a CPU, where a small batch fits in the CPU cache.
        """
        return ACCELERATOR_BATCH_SIZE if is_accelerator(self.device) else on_cpu

    def apply_to_faces(
        self, function: Callable[[Tensor], Tensor], faces: Faces, cpu_batch_size: int
    ) -> Tensor:
        """Map batches of indices of `faces` to outputs on the device, and return all on the CPU."""
        indices = torch.arange(len(faces), device=CPU)
        batch_size = self.batch_size(cpu_batch_size)
        return apply_in_batches(
            function, indices, batch_size, pad=not is_accelerator(self.device)
        ).cpu()

    @abstractmethod
    def __call__(self, faces: Faces) -> Tensor:
        """Measure the (faces, 68, 2) landmarks of one face or more, in the photos' pixels."""

    @abstractmethod
    def sees_face(self, faces: Faces) -> Tensor:
        """Return a (faces,) mask of the detections that the landmarker classifies as faces."""
