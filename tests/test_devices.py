"""Tests of device placement that need no GPU.

The default device is set to `meta` while the inputs stay on the CPU. A tensor that is made without
regard to its inputs' device is then allocated on `meta`, and any operation that mixes them fails.
"""

from threading import get_ident

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from ccnf_torch import load
from ccnf_torch.core import devices
from ccnf_torch.core.parallel import set_torch_threads
from ccnf_torch.crf import ChainEdge, GaussianCRF, GraphEdge, GroupEdge, SimilarityEdge
from ccnf_torch.face_models import network
from ccnf_torch.face_models.deep import FaceRegressor
from ccnf_torch.faces import faces, yunet
from ccnf_torch.features import DESCRIPTORS, Pipeline, pipeline
from ccnf_torch.io.images import read_photo
from ccnf_torch.samples import Samples

from .helpers import CPU, make_group_photo

GRAPHS = [
    [],
    [SimilarityEdge(), GroupEdge()],
    [ChainEdge(2)],
    [GraphEdge(), ChainEdge(), GroupEdge()],
]


def compute_crf_values(edges, solver, device, default):
    torch.manual_seed(0)
    crf, (h, y, x) = GaussianCRF(edges, solver=solver).to(device), torch.randn(3, 60).to(device)
    y[::9] = torch.nan
    group, links = (torch.arange(60) % 2).to(device), torch.tensor([[0, 1], [4, 9]]).to(device)
    with torch.device(default):
        p = crf(h, group, x=x[:, None], time=x, edge_index=links)
        assert p.rsample((2,)).device.type == device.type
        value = p.log_prob(y).sum() + p.log_prob(h).sum()
        value.backward()
        return [
            t.cpu() for t in (value, p.mean, p.variance, p.condition(y).mean, crf.log_alpha.grad)
        ]


@pytest.mark.parametrize("solver", ["auto", "sparse", "iterative"])
@pytest.mark.parametrize("edges", GRAPHS)
def test_crf_uses_input_device(edges, solver, device):
    # Each device type draws different probe vectors.
    expected = compute_crf_values(edges, solver, device if solver == "iterative" else CPU, CPU)
    actual = compute_crf_values(edges, solver, device, "meta")
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.fixture
def accelerator(monkeypatch):
    """Treat the CPU as an accelerator, and yield the IDs of the threads that run convolutions."""
    for module in (devices, yunet, faces, network, pipeline):
        monkeypatch.setattr(module, "is_accelerator", lambda device: True)
    for module in (yunet, network):
        monkeypatch.setattr(module, "has_ncnn", lambda device: False)
    monkeypatch.setattr(yunet, "_load_network", yunet._load_network.__wrapped__)
    threads = set()
    hook = register_module_forward_pre_hook(
        lambda module, _: threads.add(get_ident()) if isinstance(module, nn.Conv2d) else None
    )
    yield threads
    hook.remove()


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_faces_and_descriptors_use_input_device(name, device):
    specs, photo = (
        ({"type": "yunet"}, {"type": "mesh"}, {"type": name}),
        read_photo(make_group_photo()),
    )
    cpu_pipeline, device_pipeline = Pipeline(*specs), Pipeline(*specs, device)
    expected_faces = cpu_pipeline.finder.add_landmarks(cpu_pipeline.finder.find([photo]))
    device_pipeline.describe(device_pipeline.finder.find([photo]))  # loads the constants
    with torch.device("meta"):
        actual_faces = device_pipeline.finder.add_landmarks(device_pipeline.finder.find([photo]))
        actual = device_pipeline.describe(expected_faces)
    # The detector's precision differs between devices, so the descriptors get identical faces.
    torch.testing.assert_close(actual_faces.boxes, expected_faces.boxes, rtol=0, atol=2)
    torch.testing.assert_close(actual_faces.points, expected_faces.points, rtol=0, atol=1)
    torch.testing.assert_close(actual, cpu_pipeline.describe(expected_faces), rtol=1e-4, atol=1e-4)


def test_network_uses_input_device(predictor, device):
    detected = predictor.pipeline.finder.find([read_photo(make_group_photo())])
    batch = Samples(predictor.pipeline.describe(detected), detected.photo, detected.score.double())
    regressor, expected = (
        FaceRegressor(batch.x.shape[1], 3, grouped=True).to(device),
        predictor.answer(detected),
    )
    with torch.device("meta"):
        assert regressor.compute_loss(batch.to(device)).isfinite()
        torch.testing.assert_close(
            predictor.answer(detected).main.get_tensors(), expected.main.get_tensors()
        )


@pytest.mark.parametrize("model", ["smile", "smile-hrff", "emotion-hybrid"])
def test_accelerator_runs_on_single_thread(model, request, monkeypatch):
    expected = load(model, CPU)(make_group_photo())
    threads = request.getfixturevalue("accelerator")
    monkeypatch.setattr(pipeline, "ACCELERATOR_BATCH_LIMITS", (2, 2**30))
    with set_torch_threads(2):
        results = load(model, CPU)([make_group_photo()] * 6)
    assert len(threads) == 1 and get_ident() not in threads
    for result in results:
        torch.testing.assert_close(result.boxes, expected.boxes, rtol=0, atol=8)


def test_out_of_memory_halves_batch_size_for_one_call():
    batch_sizes = []

    def double_rows(rows):
        batch_sizes.append(len(rows))
        if len(rows) > 2 or rows.isnan().any():
            raise torch.OutOfMemoryError("CUDA out of memory")
        return 2 * rows

    actual = devices.apply_in_batches(double_rows, torch.arange(6.0), 8, pad=False)
    assert actual.tolist() == [0, 2, 4, 6, 8, 10]
    assert batch_sizes == [6, 3, 1, 1, 1, 1, 1, 1]
    assert (
        devices.apply_in_batches(lambda rows: rows * len(rows), torch.ones(8), 8, pad=False)[0] == 8
    )
    with pytest.raises(torch.OutOfMemoryError):
        devices.apply_in_batches(double_rows, torch.tensor([torch.nan]), 8, pad=False)


def test_auto_device_falls_back_to_cpu_without_gpu_kernels(monkeypatch, caplog):
    def raise_kernel_error(*_, **__):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    assert devices._choose_default_device.__wrapped__() == CPU and "no kernel image" in caplog.text


def test_batch_pixel_bytes_are_bounded(predictor, monkeypatch):
    frame, batch_sizes = np.zeros((1000, 1000, 3), np.uint8), []
    monkeypatch.setattr(predictor.pipeline, "batch_size", 32)
    monkeypatch.setattr(predictor.pipeline, "batch_bytes", 2 * frame.nbytes)

    def record_batch_size(detected):
        batch_sizes.append(len(detected.photos))
        return list(detected.photos)

    assert len(list(predictor.pipeline.map_images([frame] * 5, record_batch_size))) == 5
    assert sorted(batch_sizes) == [1, 2, 2]
