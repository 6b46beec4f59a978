import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.transform import SimilarityTransform

from ccnf_torch.faces import Faces, Frame, crop
from ccnf_torch.faces.boxes import suppress_overlaps
from ccnf_torch.faces.faces import Detections
from ccnf_torch.faces.frame import TEMPLATE
from ccnf_torch.io.images import Photo


def make_single_face(pixels, scale=1):
    return Faces.of([Photo(pixels, scale)], [Detections.from_boxes(torch.zeros(1, 4))])


@given(st.integers(0, 999))
def test_alignment_equals_least_squares_similarity(seed):
    anchors = np.array(TEMPLATE) * 30 + np.random.default_rng(seed).normal(50, 8, (3, 2))
    frame = Frame.from_anchors(torch.tensor(anchors)[None])
    template = torch.tensor(TEMPLATE).double()
    expected = SimilarityTransform.from_estimate(np.array(TEMPLATE), anchors)(TEMPLATE)
    np.testing.assert_allclose(frame.map_to_photo(template)[0], expected, atol=1e-5)


@given(st.floats(-3, 3), st.floats(-10, 70), st.sampled_from([1, 2]))
def test_crop_equals_scipy(angle, x, scale):
    pixels = torch.randint(256, (50, 60, 3), dtype=torch.uint8)
    cos, sin = math.cos(angle), math.sin(angle)
    frame = Frame(torch.tensor([[x, 25.0]]) * scale, torch.tensor([[cos, sin]]) * 20 * scale)
    row_offset, column_offset = np.mgrid[:12, :20] - np.array([5.5, 9.5])[:, None, None]
    coordinates = [
        24.5 + column_offset * sin + row_offset * cos,
        x - 0.5 + column_offset * cos - row_offset * sin,
    ]
    expected = ndimage.map_coordinates(
        pixels[..., 1].double(), coordinates, order=1, mode="nearest"
    )
    np.testing.assert_allclose(
        crop(make_single_face(pixels, scale), frame, 12, 20)[0, 1], expected, atol=0.02
    )


def test_large_face_is_antialiased():
    stripes = (torch.arange(900) % 2 * 255).byte()[None, :, None].expand(900, 900, 3)
    frame = Frame(torch.tensor([[450.3, 450]]), torch.tensor([[700.0, 0]]))
    assert crop(make_single_face(stripes), frame, 48, 48, grey=True).numpy() == pytest.approx(
        127.5, abs=3
    )


@given(st.integers(0, 999))
def test_suppression_equals_torchvision_for_equal_sizes(seed):
    from torchvision.ops import nms

    torch.manual_seed(seed)
    corners = torch.rand(60, 2) * 100
    score = torch.rand(60)
    boxes = torch.cat([corners, corners + 20], 1)
    assert (
        suppress_overlaps(boxes.numpy(), score.numpy()).tolist() == nms(boxes, score, 0.3).tolist()
    )
