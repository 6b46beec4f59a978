"""The networks give the same outputs on ncnn as on torch."""

import copy

import pytest
import torch

from ccnf_torch.core.devices import CPU
from ccnf_torch.core.parallel import set_torch_threads
from ccnf_torch.face_models import network
from ccnf_torch.faces.ncnn_runtime import NcnnNetwork, has_ncnn
from ccnf_torch.faces.weights import load_pretrained
from ccnf_torch.faces.yunet_network import YuNet
from ccnf_torch.features.cnn import CROPS

pytestmark = pytest.mark.skipif(not has_ncnn(CPU), reason="ncnn is not installed")


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    monkeypatch.setattr(network, "get_inference_dtype", lambda _: torch.float32)


@pytest.mark.parametrize("shape", [(1, 32, 32), (3, 96, 160), (2, 352, 32)])
@pytest.mark.parametrize("thread_count", [1, 2])
def test_detector_matches_torch_in_float64(shape, thread_count):
    torch.manual_seed(0)
    module = load_pretrained(YuNet, "yunet", CPU)
    images = torch.randint(256, (*shape, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    with set_torch_threads(thread_count), torch.inference_mode():
        actual = NcnnNetwork(module, channel_count=3, batch_size=2)(images)
    expected = copy.deepcopy(module).double()(images.double())
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-4, check_dtype=False)


@pytest.mark.parametrize("crop_size", CROPS)
def test_face_network_matches_torch_after_each_change_of_weights(crop_size, monkeypatch):
    torch.manual_seed(0)
    crops = 255 * torch.rand(11, crop_size)
    model = network.FaceNetwork(crop_size).eval()
    changes = [
        lambda: None,
        lambda: model.load_state_dict(network.FaceNetwork(crop_size).state_dict()),
        lambda: model.layers[0].norm.running_mean.add_(1),
        lambda: (model.train()(crops), model.eval()),
    ]
    for change in changes:
        change()
        actual = model(crops)
        with monkeypatch.context() as patch:
            patch.setattr(network, "has_ncnn", lambda _: False)
            torch.testing.assert_close(actual, copy.deepcopy(model)(crops), rtol=0, atol=2e-5)
