"""Detecting and correcting photos that are rotated without an orientation tag, such as scans.

The other three rotations are tried only if the model finds non-upright faces, or no face is found.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..faces import FaceFinder, Faces
from ..faces.faces import Detections
from ..models import Answer

#: A face with a larger roll does not count as upright.
MAX_ROLL_DEGREES = 45
#: A photo is not rotated if more than this fraction of its faces are upright.
MIN_UPRIGHT_FRACTION = 0.7
#: A photo with one face also needs a detector score above this. In a rotated photo, the detector
#: may mistake one face for an upright one, but with a lower score.
MIN_SINGLE_FACE_SCORE = 0.85
#: A rotation is accepted if its expected upright face count > factor * the original's + margin.
ACCEPTANCE_FACTOR = 1.2
ACCEPTANCE_MARGIN = 0.7
#: Candidate rotations, in multiples of 90 degrees.
ROTATIONS = (1, 2, 3)


def correct_orientation(
    finder: FaceFinder, faces: Faces, score: Callable[[Faces], Answer]
) -> tuple[Faces, Answer]:
    """Rotate each photo by the multiple of 90 degrees that gives the most upright faces.

    Returns the faces of the upright photos, and their outputs from `score`, which runs the model.
    If those have no "upright" output, no photo is rotated.
    """
    answer = score(faces)
    if "upright" not in answer:
        return faces, answer
    upright_counts = _count_upright_faces(faces, answer)
    uncertain = _find_uncertain_photos(faces, upright_counts)
    if not uncertain:
        return faces, answer

    trials = [(index, rotation) for index in uncertain for rotation in ROTATIONS]
    candidates = finder.find([faces.photos[index].rotate(rotation) for index, rotation in trials])
    counts = _count_upright_faces(candidates, score(candidates)).view(
        len(uncertain), len(ROTATIONS)
    )
    # For each photo to replace: the batch with its best rotation, and its index in that batch.
    rotated = {}
    for row, index in enumerate(uncertain):
        max_count, best = counts[row].max(0)
        if max_count > ACCEPTANCE_FACTOR * upright_counts[index] + ACCEPTANCE_MARGIN:
            rotated[index] = candidates, row * len(ROTATIONS) + int(best)
    if not rotated:
        return faces, answer

    sources = [rotated.get(index, (faces, index)) for index in range(len(faces.photos))]
    photos = [source.photos[index] for source, index in sources]
    faces = Faces.of(photos, [_select_detections(source, index) for source, index in sources])
    return faces, score(faces)


def _find_uncertain_photos(faces: Faces, upright_counts: Tensor) -> list[int]:
    """Return the indices of photos that may not be upright, including those without faces."""
    counts = torch.tensor(faces.counts())
    is_mostly_upright = upright_counts > MIN_UPRIGHT_FRACTION * counts
    # In a photo with one face, the sum of the detector's scores is that face's score.
    has_evidence = (counts > 1) | (_sum_by_photo(faces, faces.score) > MIN_SINGLE_FACE_SCORE)
    return torch.nonzero(~(is_mostly_upright & has_evidence)).flatten().tolist()


def _count_upright_faces(faces: Faces, answer: Answer) -> Tensor:
    """Return the sum of P(upright) in each photo, over faces below `MAX_ROLL_DEGREES`."""
    eye_midpoint = faces.anchors[:, :2].mean(1)
    right, down = (faces.anchors[:, 2] - eye_midpoint).unbind(1)
    is_level = right.atan2(down).abs() < math.radians(MAX_ROLL_DEGREES)
    return _sum_by_photo(faces, answer["upright"].value * is_level)


def _sum_by_photo(faces: Faces, values: Tensor) -> Tensor:
    return values.new_zeros(len(faces.photos)).index_add(0, faces.photo, values)


def _select_detections(faces: Faces, photo: int) -> Detections:
    return Detections(faces.boxes, faces.anchors, faces.score).select(faces.photo == photo)
