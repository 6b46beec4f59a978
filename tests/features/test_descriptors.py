"""Each descriptor against an oracle that shares no code with it."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data as samples
from skimage import feature
from torch.overrides import TorchFunctionMode

from ccnf_torch.features.canny import STEPS_PER_CHECK, detect_edges
from ccnf_torch.features.hog import compute_hog
from ccnf_torch.features.hrff import compute_hrff
from ccnf_torch.features.lbp import compute_lbp
from ccnf_torch.features.lpq import compute_lpq, compute_lpq_codes
from ccnf_torch.features.phog import compute_phog

CAMERA = samples.camera()


@st.composite
def generate_images(draw, step=1):
    """Generate three 8-bit patches: a photo crop, noise, and noise with a constant half."""
    rng = np.random.default_rng(draw(st.integers(0, 2**20)))
    height, width = rng.integers(24 // step, 72 // step, 2) * step
    top, left = rng.integers(0, 400, 2)
    noise = rng.integers(0, 256, (height, width))
    flat = np.where(np.arange(width) < width // 2, rng.integers(256), noise)
    return np.stack([CAMERA[top : top + height, left : left + width], noise, flat]).astype(np.uint8)


def make_batch(images, dtype=torch.float32):
    return torch.tensor(images, dtype=dtype)[:, None]


@given(generate_images(), st.sampled_from([4, 8, 12]))
def test_hog_equals_scikit_image(images, cell):
    expected = [feature.hog(image, 9, (cell, cell), (2, 2)) for image in images]
    np.testing.assert_allclose(
        compute_hog(make_batch(images, torch.float64), cell), expected, atol=1e-6
    )
    np.testing.assert_allclose(compute_hog(make_batch(images), cell), expected, atol=1e-5)


@given(generate_images(step=4), st.sampled_from([1, 2, 4]))
def test_lbp_equals_scikit_image(images, grid):
    for actual, image in zip(compute_lbp(make_batch(images), grid), images, strict=True):
        codes = feature.local_binary_pattern(image, 8, 1, "nri_uniform").astype(int)
        cells = [cell for row in np.vsplit(codes, grid) for cell in np.hsplit(row, grid)]
        expected = np.concatenate([np.bincount(cell.ravel(), minlength=59) for cell in cells])
        np.testing.assert_array_equal(actual, expected)


def test_lpq_equals_reference_implementation():
    case = json.loads((Path(__file__).parents[1] / "reference/lpq.json").read_text())
    image = make_batch([case["image"]])
    # Where a response is exactly zero, the reference's bit is the sign of a rounding error.
    windows = np.lib.stride_tricks.sliding_window_view(case["image"], (3, 3))
    spectrum = np.fft.fft2(np.fft.ifftshift(windows, (2, 3)))[..., [0, 1, 1, 1], [1, 0, 1, 2]]
    is_zero = np.abs(np.ascontiguousarray(spectrum).view(float)) < 1e-9
    assert is_zero.sum() == 4
    differing = compute_lpq_codes(image, decorrelate=False)[0].numpy() ^ case["codes_plain"]
    assert not (differing & (~is_zero @ 2 ** np.arange(8))).any()
    # The reference's singular vectors have their own signs. This mask fixes the expected signs.
    codes = compute_lpq_codes(image)[0]
    assert (codes ^ torch.tensor(case["codes_decorrelated"])).unique().tolist() == [34]
    assert compute_lpq(image, grid=2)[0, :256].equal(
        codes[:7, :7].flatten().bincount(minlength=256).float()
    )


def compute_reference_phog(image):
    def compute_gradient(values):
        return (ndimage.sobel(values, axis, mode="nearest") for axis in (1, 0))

    height, width = image.shape
    dx, dy = compute_gradient(ndimage.gaussian_filter(image, 1, mode="nearest", truncate=2))
    magnitude = np.pad(np.hypot(dx, dy), 1)
    ridge = np.zeros_like(image)
    for row, column in np.ndindex(height, width):
        angle = round(math.atan2(dy[row, column], dx[row, column]) / (math.pi / 4)) * math.pi / 4
        down, right = round(math.sin(angle)), round(math.cos(angle))
        neighbours = (
            magnitude[row + 1 + down, column + 1 + right],
            magnitude[row + 1 - down, column + 1 - right],
        )
        ridge[row, column] = magnitude[row + 1, column + 1] * (
            magnitude[row + 1, column + 1] >= max(neighbours)
        )
    contours, _ = ndimage.label(ridge > 0.1 * magnitude.max(), np.ones((3, 3)))
    edges = np.isin(contours, contours[ridge > 0.25 * magnitude.max()])

    dx, dy = compute_gradient(image)
    pyramid = [np.zeros((2**level, 2**level, 8)) for level in range(4)]
    for row, column in np.argwhere(edges):
        direction = int(math.degrees(math.atan2(dy[row, column], dx[row, column])) % 360 // 45)
        for cells in pyramid:
            grid = len(cells)
            cells[row * grid // height, column * grid // width, direction] += math.hypot(
                dx[row, column], dy[row, column]
            )
    values = np.concatenate([cells.ravel() for cells in pyramid])
    return values / values.sum()


@pytest.mark.parametrize("corner", [100, 180, 260])
def test_phog_equals_loop_implementation(corner):
    image = CAMERA[corner:, corner:][:64, :50] + np.random.default_rng(0).random((64, 50))
    actual = compute_phog(make_batch(image[None], torch.float64))[0]
    assert actual.shape == (680,)
    np.testing.assert_allclose(actual, compute_reference_phog(image), atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_phog_assigns_boundary_angles_to_following_bin(dtype):
    rows, columns = np.mgrid[-16:16, -16:16]
    gradients = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)]
    steps = np.stack([37 * np.sign(dx * columns + dy * rows) for dx, dy in gradients])
    central_cells = compute_phog(make_batch(steps, dtype), levels=2)[:, 40:].view(8, 4, 4, 8)
    is_nonzero = central_cells[:, 1:3, 1:3].sum((1, 2)) > 0
    assert is_nonzero.equal(torch.eye(8, dtype=torch.bool))


def test_hysteresis_follows_long_weak_edge_only_from_strong_pixel():
    width = 10 * STEPS_PER_CHECK
    is_connected = torch.arange(11) % 3 == 0
    contrast = torch.full((11, 1, width), 15.0)
    contrast[is_connected, :, :20] = torch.linspace(100, 15, 20)
    images = torch.tensor([0, 0, 0, 0, 0.5, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1])[:, None] * contrast
    # A separate strong edge sets the thresholds of the images without a connected one.
    images[~is_connected, 12:] += 100
    weak_edge = detect_edges(images)[:, 4, 20:]
    assert weak_edge.equal(is_connected[:, None].expand_as(weak_edge).byte())


class MetaOnlyMode(TorchFunctionMode):
    """Reject host data, and count the convergence checks, which `meta` cannot evaluate."""

    check_count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.equal:
            self.check_count += 1
            return True
        assert function not in (torch.tensor, torch.Tensor.new_tensor)
        if function is torch.Tensor.__getitem__:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            assert not any(isinstance(index, list) for index in indices)
        result = function(*args, **(kwargs or {}))
        assert all(value.is_meta for value in (*args, result) if torch.is_tensor(value)), function
        return result


@pytest.mark.parametrize(
    "describe", [compute_hog, compute_hrff, compute_lbp, compute_lpq, compute_phog]
)
def test_descriptor_uses_only_input_device(describe):
    inputs = torch.rand((3, 68, 2) if describe is compute_hrff else (3, 1, 32, 24))
    meta_inputs = inputs.to("meta")
    # The first call may upload constants to a cache.
    if describe in (compute_lbp, compute_lpq):
        describe(meta_inputs)
    with MetaOnlyMode() as mode:
        actual = describe(meta_inputs)
    assert actual.shape == describe(inputs).shape
    assert mode.check_count == (1 if describe is compute_phog else 0)


@pytest.mark.parametrize("describe", [compute_hog, compute_lbp, compute_lpq, compute_phog])
def test_batch_equals_loop_and_constant_image_is_finite(describe):
    images = torch.randint(256, (40, 1, 64, 64)).float()
    images[0] = 7
    batched = describe(images)
    assert batched.isfinite().all()
    torch.testing.assert_close(batched, torch.cat([describe(image[None]) for image in images]))


def make_synthetic_landmarks(corner_offset):
    points = torch.zeros(68, 2, dtype=torch.float64)
    points[36:42, 0], points[42:48, 0] = -5, 5
    points[[37, 38, 43, 44], 1] = torch.tensor([-1.0, -1, -2, -2]).double()
    points[[41, 40, 47, 46], 1] = torch.tensor([1.0, 1, 2, 2]).double()
    points[49:54, 1], points[55:60, 1], points[61:64, 1], points[65:68, 1] = 10, 14, 11, 12
    points[[48, 54]] = torch.tensor([[-3, 10 + corner_offset], [3, 10 + corner_offset]]).double()
    points[[31, 33, 35]] = torch.tensor([[-2, 6], [0, 6], [2, 6]]).double()
    return points


@given(st.floats(-3, 3), st.floats(0.1, 50))
def test_hrff_is_invariant_to_similarity_transforms(angle, scale):
    cos, sin = math.cos(angle), math.sin(angle)
    rotation = scale * torch.tensor([[cos, sin], [-sin, cos]], dtype=torch.float64)
    smile, frown = compute_hrff(
        torch.stack([make_synthetic_landmarks(-3), make_synthetic_landmarks(3)]) @ rotation + 99
    ).tolist()
    assert smile == pytest.approx([0.4, 0.8, 2.0, 0.3, 1.5 * math.pi, math.pi])
    assert frown[4] == pytest.approx(0.5 * math.pi)
