import pytest
import torch

from ccnf_torch.faces import FaceFinder, Frame
from ccnf_torch.faces.faces import compute_anchors
from ccnf_torch.features import regions
from ccnf_torch.io.images import read_photo

from ..faces.test_finder import parse_london_points
from ..helpers import read_csv


@pytest.fixture(scope="module")
def london(data):
    """The neutral faces, and the ground-truth positions of the eyes and the mouth."""
    rows = read_csv(data / "london/points.csv")
    corners = [18, 22, 23, 27, 87, 93]  # two each of the left eye, the right eye and the mouth
    expected = torch.stack([parse_london_points(row, corners) for row in rows])
    finder = FaceFinder({"type": "yunet"}, {"type": "mesh"})
    faces = finder.find([read_photo(data / "london" / row["image"]) for row in rows])
    return finder.add_landmarks(faces), expected.unflatten(1, (3, 2)).mean(2)


@pytest.mark.parametrize(
    "locate_anchors", [lambda faces: compute_anchors(faces.points), regions.locate_cascade_anchors]
)
def test_anchors_match_ground_truth(london, locate_anchors):
    faces, expected = london
    error = (locate_anchors(faces) - expected).norm(dim=2).amax(1) / (
        expected[:, 0] - expected[:, 1]
    ).norm(dim=1)
    print(f"found {(error < 0.25).sum()} of {len(error)}")
    assert (error < 0.25).float().mean() >= 0.95


def test_harris_vote_locates_eye_band(london):
    faces, expected = london
    frame = Frame.from_boxes(faces.boxes)
    centre_y = frame.origin[:, 1]
    side = frame.axis[:, 0]
    eye_row = ((expected[:, :2, 1].mean(1) - centre_y) / side + 0.5) * regions.FACE_SIDE
    _, voted_row = regions.compute_harris_vote(regions.crop_upright_face(faces))
    is_in_band = (voted_row - eye_row).abs() < regions.BAND_HEIGHT / 2
    print(f"found {is_in_band.sum()} of {len(is_in_band)}")
    assert is_in_band.float().mean() >= 0.8
