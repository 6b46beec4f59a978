"""The group score of a photo: the weighted mean smile of its faces, without background faces."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ..faces import Faces
from ..faces.faces import LEFT_EYE, RIGHT_EYE
from ..io.images import Photo
from ..models import Answer
from .orientation import correct_orientation
from .predictor import Predictor
from .result import Result

Weighting = Literal["weighted", "mean"]

#: A face below this fraction of the main faces' side is a background face, and has weight 0.
MIN_FOREGROUND_FRACTION = 0.4
#: An eye is shut if its height over its width is below this. Used if the model has no eye output.
SHUT_EYE_RATIO = 0.07
#: The width in pixels of the narrowest labelled faces. Scores of narrower faces are untested.
MIN_LABELLED_WIDTH = 28
#: Indices of opposite eyelid landmarks, among the six of one eye.
UPPER_EYELID = [1, 2]
LOWER_EYELID = [5, 4]


class GroupScore(NamedTuple):
    """The smile of a photo's group as a whole. Background faces are excluded.

    Attributes:
        score: The weighted mean smile, on the model's scale of intensity. None without faces.
        std: The standard deviation of `score`. None without faces.
        faces: The number of faces in the group.
        least_face: The index of the face with the lowest `intensity_alone`.
        least_intensity: That face's `intensity_alone`.
        eyes_shut: The number of faces whose eyes are shut.

    Examples:
        >>> GroupScore(score=3.0, std=0.5, faces=2).low
        2.5
    """

    score: float | None = None
    std: float | None = None
    faces: int = 0
    least_face: int | None = None
    least_intensity: float | None = None
    eyes_shut: int = 0

    @property
    def low(self) -> float | None:
        """The score minus one `std`. Ranking by it penalises an uncertain score."""
        return None if self.score is None or self.std is None else self.score - self.std


class ScoredPhoto(NamedTuple):
    """A photo's group score, with everything that it was computed from."""

    group: GroupScore
    result: Result
    photo: Photo  # rotated upright
    boxes: Tensor  # (faces, 4), in the upright photo
    weight: Tensor  # (faces,) each face's weight in the mean
    is_shut: Tensor  # (faces,) whether the eyes are shut


def compute_face_weights(boxes: Tensor, weighting: Weighting) -> Tensor:
    """Return the weight of each of one photo's (faces, 4) `boxes`. A background face gets 0.

    "weighted" weights a face by its size and its distance from the group's centre, after Dhall,
    Goecke and Gedeon (2015). "mean" weights all faces equally.

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 100, 100], [120, 0, 220, 100], [300, 0, 320, 20]])
        >>> compute_face_weights(boxes, "mean").tolist()
        [1.0, 1.0, 0.0]
    """
    side = (boxes[:, 2:] - boxes[:, :2]).amax(1)
    if not len(side):
        return side
    # The main faces' size is a median weighted by size: going from the largest face down, it is the
    # side at which the cumulative sum reaches half the sum of all sides.
    descending = side.sort(descending=True).values
    main_side = descending[(descending.cumsum(0) < descending.sum() / 2).sum()]
    in_group = side >= MIN_FOREGROUND_FRACTION * main_side
    if weighting == "mean":
        return in_group.to(side)
    size = (side / main_side).clamp_max(1) * in_group
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    group_centre = size @ centres / size.sum()
    distance = (centres - group_centre).norm(dim=1)
    # The weight halves at twice `spread`, the faces' mean distance from the group's centre.
    # `spread` is at least the side of one main face.
    spread = (size @ distance / size.sum()).maximum(main_side)
    return size / (1 + (distance / (2 * spread)).square())


def detect_shut_eyes(points: Tensor) -> Tensor:
    """Return whether both eyes of each face are shut, from (faces, 68, 2) landmarks."""
    eyes = torch.stack([points[:, LEFT_EYE], points[:, RIGHT_EYE]], 1)
    height = (eyes[:, :, UPPER_EYELID] - eyes[:, :, LOWER_EYELID]).norm(dim=3).mean(2)
    width = (eyes[:, :, 0] - eyes[:, :, 3]).norm(dim=2)
    return (height < SHUT_EYE_RATIO * width).all(1)


def score_groups(predictor: Predictor, faces: Faces, weighting: Weighting) -> list[ScoredPhoto]:
    """Compute the group score of each photo in a batch, after correcting its orientation."""
    finder = predictor.pipeline.finder

    def compute_weights(faces: Faces) -> Tensor:
        by_photo = faces.boxes.split(faces.counts())
        return torch.cat([compute_face_weights(boxes, weighting) for boxes in by_photo])

    def predict_weighted(faces: Faces) -> Answer:
        return predictor.answer(faces, compute_weights(faces))

    if predictor.pipeline.descriptor.needs_points:
        faces = finder.add_landmarks(faces)
    # Rotation changes which faces are found, so the weights are recomputed for each set of faces.
    faces, answer = correct_orientation(finder, faces, predict_weighted)
    weight = compute_weights(faces)
    in_group = weight > 0
    # Use the model's eye output if it has one, and otherwise the gap between the eyelids.
    if "eyes" in answer:
        is_shut = in_group & answer["eyes"].is_shut
    else:
        is_shut = torch.zeros_like(in_group)
        is_shut[in_group] = detect_shut_eyes(finder.add_landmarks(faces[in_group]).points)

    counts = faces.counts()
    by_photo = zip(
        predictor.results(faces, answer),
        faces.photos,
        faces.visible_boxes().split(counts),
        weight.split(counts),
        is_shut.split(counts),
        # At each face of a photo's group: the variance of that group's weighted mean smile.
        answer["intensity"].variance_of_mean.split(counts),
        strict=True,
    )
    scored = []
    for result, photo, boxes, photo_weight, photo_is_shut, variance in by_photo:
        group = _compute_group_score(result, photo_weight, photo_is_shut, variance)
        scored.append(ScoredPhoto(group, result, photo, boxes, photo_weight, photo_is_shut))
    return scored


def _compute_group_score(
    result: Result, weight: Tensor, is_shut: Tensor, variance: Tensor
) -> GroupScore:
    """Compute one photo's group score. `weight`, `is_shut` and `variance` are (faces,)."""
    if not len(result):
        return GroupScore()
    assert result.intensity is not None and result.intensity_alone is not None
    in_group = weight > 0
    min_intensity, min_index = result.intensity_alone.where(in_group, torch.inf).min(0)
    score = float(weight @ result.intensity / weight.sum())

    # The model is untested on faces narrower than `MIN_LABELLED_WIDTH`. `shift` is how far the
    # score would move without them, and its square is added to the variance.
    width = result.boxes[:, 2] - result.boxes[:, 0]
    tested_weight = weight * (width >= MIN_LABELLED_WIDTH)
    shift = 0.0
    if tested_weight.any():
        shift = float(tested_weight @ result.intensity / tested_weight.sum()) - score
    return GroupScore(
        score=score,
        # Any index in the group gives the same variance, and `min_index` is in it.
        std=float((variance[min_index] + shift**2).sqrt()),
        faces=int(in_group.sum()),
        least_face=int(min_index),
        least_intensity=float(min_intensity),
        eyes_shut=int(is_shut.sum()),
    )
