"""The photo pipeline keeps its pixels on the device, as seen by a simulated accelerator."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from ccnf_torch import load
from ccnf_torch.faces.proposals import download_peaks
from ccnf_torch.features import DESCRIPTORS, Pipeline, pipeline
from ccnf_torch.io.device_jpeg import decode_jpegs, read_encoded_jpeg
from ccnf_torch.io.images import read_photo

from .helpers import CPU, make_group_photo
from .simulated_device import DEVICE, simulate_device

PHOTO_COUNT = 32
PEAK_COLUMNS = 17
MESH_COLUMNS = 2 * 468 + 1
#: For each view of a face, the smile network's neurons, log-variance and attributes.
HEAD_COLUMNS = 10 + 1 + 5


def make_large_photo():
    """Return a photo that needs both of the detector's passes, with small and large faces."""
    group = Image.fromarray(np.asarray(make_group_photo()))
    photo = Image.new("RGB", (900, 400), "grey")
    photo.paste(group)
    photo.paste(group.reduce(4), (650, 280))
    return photo


def test_simulated_device_records_waits_and_rejects_mixed_devices():
    with simulate_device() as log:
        values = torch.arange(4.0).to(DEVICE, non_blocking=True) * 2
        assert not log.waits
        assert values[values > 2].tolist() == [4, 6]
        assert values.sum().item() == 12
        assert len(log.waits) == 3 and log.downloads == [(2,)]
        with pytest.raises(RuntimeError, match="mixes devices"):
            values + torch.ones(4)


def test_batch_waits_four_times_and_downloads_no_pixels(monkeypatch):
    photo = make_large_photo()
    expected = load(device=CPU)(photo)
    with simulate_device() as log:
        predictor = load(device=DEVICE)
        # The landmarker then verifies some faces, which is the longest path.
        scores = predictor.pipeline.finder.find([read_photo(photo)]).score
        monkeypatch.setattr(predictor.pipeline.finder.detector, "sure", float(scores.min()) + 1e-3)
        predictor(photo)  # uploads the weights
        log.clear()
        results = predictor([photo] * PHOTO_COUNT)

    assert log.waits == ["download"] * 4
    (scan_size,), (refinement_size,), mesh_shape, head_shape = log.downloads
    assert scan_size % PEAK_COLUMNS == refinement_size % PEAK_COLUMNS == 0
    assert scan_size + refinement_size < PHOTO_COUNT * 3 * photo.width * photo.height / 100
    assert mesh_shape[1] == MESH_COLUMNS
    assert head_shape == (2, PHOTO_COUNT * len(expected), HEAD_COLUMNS)
    for result in results:
        torch.testing.assert_close(result.boxes, expected.boxes, rtol=0, atol=8)


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_descriptors_download_only_landmarks(name):
    specs = {"type": "yunet"}, {"type": "mesh"}, {"type": name}
    faces = Pipeline(*specs).finder.find([read_photo(make_group_photo())])
    expected = Pipeline(*specs).describe(faces)
    with simulate_device() as log:
        vectors = Pipeline(*specs, DEVICE).compute_vectors(faces)
        assert vectors.device == DEVICE
        assert set(log.downloads) <= {(len(faces), MESH_COLUMNS)}
        assert torch.cosine_similarity(vectors.cpu(), expected).min() > 0.999


@pytest.mark.parametrize("model", ["smile-hrff", "emotion", "emotion-hybrid"])
def test_models_download_only_peaks_landmarks_and_results(model):
    with simulate_device() as log:
        predictor = load(model, DEVICE)
        log.clear()
        result = predictor(make_group_photo())
    assert len(result) == len(load(model, CPU)(make_group_photo()))
    row_sizes = {shape[1:] for shape in log.downloads if len(shape) > 1}
    assert row_sizes <= {(MESH_COLUMNS,), (len(predictor.header.classes),)}


@pytest.mark.parametrize("threshold", [0.1, 0.99, 2])
def test_download_peaks_returns_every_cell_above_threshold(threshold, device):
    stack = torch.rand(3, 500, 15, generator=torch.Generator().manual_seed(0))
    indices = (stack[..., 0] > threshold).nonzero()
    expected = torch.cat([indices, stack[stack[..., 0] > threshold]], 1)
    (actual,) = download_peaks([stack.to(device)], threshold)
    np.testing.assert_array_equal(actual, expected)


def save_jpeg(image, path, orientation=1, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(path, "JPEG", quality=95, exif=exif, **options)
    return path


@pytest.mark.parametrize(
    ("orientation", "size"), [*((i, (301, 200)) for i in range(1, 9)), (6, (2601, 2403))]
)
def test_device_decoding_matches_host_decoding(orientation, size, tmp_path, device):
    path = save_jpeg(make_large_photo().resize(size), tmp_path / "photo.jpg", orientation)
    expected = read_photo(path)
    (actual,) = decode_jpegs([read_encoded_jpeg(path)], device if device.type == "cuda" else CPU)
    assert (actual.size, actual.scale) == (expected.size, expected.scale)
    assert (actual.pixels.cpu().float() - expected.pixels).abs().mean() < 2


def test_host_decodes_other_files_and_failures(tmp_path, monkeypatch, predictor):
    photo = make_large_photo()
    content = save_jpeg(photo, tmp_path / "plain.jpg").read_bytes()
    save_jpeg(photo.convert("CMYK"), tmp_path / "cmyk.jpg")
    save_jpeg(ImageOps.grayscale(photo), tmp_path / "grey.jpg")
    save_jpeg(photo, tmp_path / "rgb.jpg", keep_rgb=True)
    save_jpeg(photo, tmp_path / "progressive.jpg", progressive=True)
    photo.save(tmp_path / "png.jpg", "PNG")
    (tmp_path / "truncated.jpg").write_bytes(content[: len(content) // 2])
    table_start = content.index(b"\xff\xc4") + 4
    broken = content[:table_start] + b"\xff" * 17 + content[table_start + 17 :]
    (tmp_path / "broken.jpg").write_bytes(broken)
    images = [*sorted(tmp_path.iterdir()), tmp_path / "missing.jpg", photo]
    accepted = {path.stem for path in images[:-1] if read_encoded_jpeg(path)}
    assert accepted == {"plain", "progressive", "broken"}

    monkeypatch.setattr(pipeline, "DECODING_DEVICE_TYPES", ())
    expected = predictor(images)
    monkeypatch.setattr(pipeline, "DECODING_DEVICE_TYPES", ("cpu", "cuda"))
    actual = predictor(images)
    assert [(result.status, len(result)) for result in actual] == [
        (result.status, len(result)) for result in expected
    ]
    assert sum(result.status != "ok" for result in actual) == 3
