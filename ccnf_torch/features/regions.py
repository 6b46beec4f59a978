"""The regions of the eyes and the mouth, and Pao's method of locating them without landmarks.

Pao searches a face with Haar cascades. If they miss an eye, Harris corners vote for the eyes' row.
Positions here are in the pixels of `crop_upright_face`, unless stated otherwise.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ..faces import Faces, Frame, crop
from ..faces.viola_jones import run_cascade
from .gradients import apply_sobel, blur

#: The height and width in pixels of the eye region, brows included, and of the mouth's.
REGION_SHAPES = (48, 80), (48, 56)
#: The eye region's x, y and width. The x and y are its centre's offset from the point between the
#: eyes. The unit is the distance between the eyes.
EYE_WINDOW = 0, -0.05, 2.0
#: The mouth region's x, y and width in the same unit, with the offset taken from the mouth.
MOUTH_WINDOW = 0, 0.05, 1.4

#: The side of the upright face that the cascades and the vote search.
FACE_SIDE = 100
DEFAULT_EYE_DISTANCE = 36.0
DEFAULT_MOUTH = (50.0, 75.0)

#: The range of rows whose corners vote. Hair, nostrils and teeth have corners too.
VOTING_ROWS = (24, 58)
#: The columns at each side that are excluded from the vote, to omit the ears.
VOTING_MARGIN = FACE_SIDE // 5
CORNER_COUNT = 12
#: The height of the band of rows that a corner votes for.
BAND_HEIGHT = 10
#: The k in Harris's corner response, det(M) - k · trace(M)².
HARRIS_K = 0.04


class _FacePart(NamedTuple):
    """A facial part's cascade name, x1, y1, x2, y2 search area, and minimum side."""

    cascade: str
    area: tuple[int, int, int, int]
    min_side: int


_LEFT_EYE = _FacePart("eye", area=(8, 18, 56, 62), min_side=20)
_RIGHT_EYE = _FacePart("eye", area=(44, 18, 92, 62), min_side=20)
# OpenCV ships no mouth cascade, but with a low `minNeighbors` its smile cascade finds any mouth.
_MOUTH = _FacePart("smile", area=(18, 58, 82, 100), min_side=14)


def compute_region_frames(anchors: Tensor) -> tuple[Frame, Frame]:
    """Return the frames of the eye region and the mouth region, from (faces, 3, 2) anchors."""
    axis = Frame.from_anchors(anchors).axis
    eyes = Frame(anchors[:, :2].mean(1), axis)
    mouth = Frame(anchors[:, 2], axis)
    return eyes.select_window(*EYE_WINDOW), mouth.select_window(*MOUTH_WINDOW)


def crop_upright_face(faces: Faces) -> Tensor:
    """Extract the square around each face's box, unrotated, as (faces, 100, 100) grey."""
    return crop(faces, Frame.from_boxes(faces.boxes), FACE_SIDE, FACE_SIDE, grey=True)[:, 0]


def locate_cascade_anchors(faces: Faces) -> Tensor:
    """Locate the (faces, 3, 2) anchors in photo pixels with Haar cascades.

    If either eye is missed, both use the row from `compute_harris_vote`. A missed mouth uses
    `DEFAULT_MOUTH`.
    """
    images = crop_upright_face(faces)
    _, voted_rows = compute_harris_vote(images)
    anchors = []
    for image, voted_row in zip(images.cpu(), voted_rows.tolist(), strict=True):
        left = _locate_part(_LEFT_EYE, image)
        right = _locate_part(_RIGHT_EYE, image)
        if left is None or right is None:
            left = ((FACE_SIDE - DEFAULT_EYE_DISTANCE) / 2, voted_row)
            right = ((FACE_SIDE + DEFAULT_EYE_DISTANCE) / 2, voted_row)
        mouth = _locate_part(_MOUTH, image) or DEFAULT_MOUTH
        anchors.append([left, right, mouth])
    return Frame.from_boxes(faces.boxes).map_to_photo(
        faces.boxes.new_tensor(anchors) / FACE_SIDE - 0.5
    )


def _locate_part(part: _FacePart, image: Tensor) -> tuple[float, float] | None:
    """Return the centre of the detection with the most votes, or None if there is none."""
    left, top, right, bottom = part.area
    patch = image[top:bottom, left:right]
    boxes, votes = run_cascade(part.cascade, patch, min_neighbours=1, min_side=part.min_side)
    if not len(boxes):
        return None
    x1, y1, x2, y2 = boxes[votes.argmax()].tolist()
    return left + (x1 + x2) / 2, top + (y1 + y2) / 2


def compute_harris_vote(images: Tensor) -> tuple[Tensor, Tensor]:
    """Find the eye row in `crop_upright_face` images, as the band with most strong corners.

    Returns the (faces, 12, 2) Harris corners, and the (faces,) mean row of those in that band.
    """
    corners = _find_strongest_corners(images)
    rows = corners[..., 1]
    # Each corner proposes the band that is centred on it.
    in_band = (rows[:, :, None] - rows[:, None]).abs() <= BAND_HEIGHT / 2
    in_best_band = in_band[torch.arange(len(rows)), in_band.sum(2).argmax(1)]
    return corners, (rows * in_best_band).sum(1) / in_best_band.sum(1)


def _find_strongest_corners(images: Tensor) -> Tensor:
    """Return the (faces, 12, 2) x and y of the strongest Harris corners in the voting area."""
    dx, dy = apply_sobel(images)
    xx, xy, yy = (blur(product, sigma=1) for product in (dx * dx, dx * dy, dy * dy))
    response = xx * yy - xy**2 - HARRIS_K * (xx + yy) ** 2
    is_peak = response == max_pool2d(response, 3, stride=1, padding=1)

    top, bottom = VOTING_ROWS
    voting = (response * is_peak)[:, top:bottom, VOTING_MARGIN:-VOTING_MARGIN]
    strongest = voting.flatten(1).topk(CORNER_COUNT).indices
    width = voting.shape[2]
    return torch.stack([strongest % width + VOTING_MARGIN, strongest // width + top], 2) + 0.5
