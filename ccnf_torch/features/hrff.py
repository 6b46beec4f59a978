"""The Happiness Related Facial Feature: Table I of Yusufu et al. (2016)."""

import math

import torch
from torch import Tensor

from ..faces import Faces
from ..faces.faces import LEFT_EYE, RIGHT_EYE
from .base import Descriptor

#: Features f1 to f4: the upper and the lower landmarks, whose distances are summed pair by pair.
#: Table I says "lips" for the eyelids.
GAPS = (
    ([37, 38], [41, 40]),  # left eyelids
    ([43, 44], [47, 46]),  # right eyelids
    ([49, 50, 51, 52, 53], [59, 58, 57, 56, 55]),  # outer lips
    ([61, 62, 63], [67, 66, 65]),  # inner lips
)
#: Features f5 and f6: three landmarks, with the angle at the middle landmark.
ANGLES = (
    (48, 51, 54),  # mouth corners
    (31, 33, 35),  # nose wings
)
MIN_EYE_DISTANCE = 1e-6


def compute_hrff(points: Tensor) -> Tensor:
    """Compute the (faces, 6) HRFF features f1 to f6 from (faces, 68, 2) landmarks.

    They are invariant to translation, rotation and scale. The four gaps are in units of the
    inter-eye distance. The two angles are in [0, 2π), and above π if the outer points are raised,
    since an unsigned angle could not distinguish a smile from a frown.
    """
    left_eye, right_eye = points[:, LEFT_EYE].mean(1), points[:, RIGHT_EYE].mean(1)
    eye_distance = (right_eye - left_eye).norm(dim=1).clamp_min(MIN_EYE_DISTANCE)
    values = []
    for upper, lower in GAPS:
        # `upper` ascends and `lower` descends. An index list would be uploaded on every call.
        upper_points = points.narrow(1, upper[0], len(upper))
        lower_points = points.narrow(1, lower[-1], len(lower)).flip(1)
        gaps = (upper_points - lower_points).norm(dim=2)
        values.append(gaps.sum(1) / eye_distance)
    for first, middle, last in ANGLES:
        to_first = _compute_angle(points[:, first] - points[:, middle])
        to_last = _compute_angle(points[:, last] - points[:, middle])
        values.append((to_first - to_last) % math.tau)
    return torch.stack(values, 1)


def _compute_angle(vectors: Tensor) -> Tensor:
    return vectors[:, 1].atan2(vectors[:, 0])


class HRFF(Descriptor):
    """The Happiness Related Facial Feature of Yusufu et al. (2016) (`features=hrff`).

    The output is (faces, 6): the openings of the left eye, the right eye, the outer lips and the
    inner lips, and then the angles of the mouth's corners and of the nose's wings.
    """

    size = len(GAPS) + len(ANGLES)

    def __call__(self, faces: Faces) -> Tensor:
        return compute_hrff(faces.points)
