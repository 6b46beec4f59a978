"""Inference of a convolutional torch module on ncnn, whose fused CPU kernels take half the time.

The module remains the only definition of the network. Its calls on one example are recorded as
ncnn layers, which accept images of any size.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate, max_pool2d
from torch.overrides import TorchFunctionMode

from ..core.parallel import map_parallel
from .ncnn_graph import INPUT_BLOB, Graph

#: The side of the example image, which must be divisible by a network's total stride.
EXAMPLE_SIDE = 32
DISABLED_OPTIONS = (
    "use_fp16_packed",
    "use_fp16_storage",
    "use_fp16_arithmetic",
    "use_winograd63_convolution",  # its tiles are too large for a face's feature maps
)


@cache
def has_ncnn(device: torch.device) -> bool:
    """Whether ncnn can run on `device`. On macOS, its OpenMP runtime conflicts with torch's."""
    return device.type == "cpu" and sys.platform != "darwin" and find_spec("ncnn") is not None


class NcnnNetwork:
    """A thread-safe float32 snapshot of `module`, which maps images to one or several tensors.

    Args:
        module: The network, in eval mode and on the CPU.
        channel_count: The channels of an image, whose sides must be multiples of `EXAMPLE_SIDE`.
        batch_size: Images per call. Many suit large weights, and one suits large activations.
    """

    def __init__(self, module: nn.Module, channel_count: int, batch_size: int) -> None:
        import ncnn

        graph = _record_graph(module, channel_count)
        self._output_blobs = graph.output_blobs
        self._batch_size = batch_size
        self._create_mat = ncnn.Mat
        self._network = ncnn.Net()
        self._network.opt.num_threads = 1  # batches run in parallel instead
        for option in DISABLED_OPTIONS:
            setattr(self._network.opt, option, False)
        _check_status(self._network.load_param_mem(graph.format_layers()))
        self._network.load_model_mem(graph.pack_weights())

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Return the module's outputs for (batch, channels, height, width) `images`."""
        outputs = zip(*map_parallel(self._run_batch, images.split(self._batch_size)), strict=True)
        return [torch.from_numpy(np.concatenate(arrays)) for arrays in outputs]

    def _run_batch(self, images: Tensor) -> list[np.ndarray]:
        pixels = np.ascontiguousarray(images.numpy(force=True), np.float32)
        # Without a batch axis, ncnn copies less.
        axis = {"batch_index": 0} if len(pixels) > 1 else {}
        outputs = []
        with self._network.create_extractor() as extractor:
            image_mat = self._create_mat(pixels if axis else pixels[0], **axis)
            _check_status(extractor.input(INPUT_BLOB, image_mat))
            for blob in self._output_blobs:
                status, output = extractor.extract(blob)
                _check_status(status)
                outputs.append(np.array(output.numpy(**axis) if axis else output, ndmin=4))
        return outputs


def _check_status(status: int) -> None:
    if status:
        raise RuntimeError(f"ncnn failed with status {status}")


def _record_graph(module: nn.Module, channel_count: int) -> Graph:
    # With `requires_grad`, the layers in `layers.py` call torch's standard functions.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        shape = 1, channel_count, EXAMPLE_SIDE, EXAMPLE_SIDE
        example = torch.zeros(shape, dtype=torch.float32, device="cpu", requires_grad=True)
        with _Recorder(example) as recorder:
            outputs = module(example)
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    recorder.graph.output_blobs = [recorder.blobs[output] for output in outputs]
    return recorder.graph


class _Recorder(TorchFunctionMode):
    """Adds a layer for each call on an activation. Unlike `torch.fx`, it is thread-local."""

    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.graph = Graph()
        self.blobs = {example: INPUT_BLOB}
        self.converters: dict[Callable[..., Any], Callable[..., str]] = {
            conv2d: self.graph.add_convolution,
            Tensor.relu_: self.graph.add_relu,
            max_pool2d: self.graph.add_max_pool,
            Tensor.add: self.graph.add_sum,
            Tensor.add_: self.graph.add_sum,
            interpolate: self.graph.add_upsampling,
        }

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        inputs = [self.blobs.get(arg, arg) if isinstance(arg, Tensor) else arg for arg in args]
        if isinstance(result, Tensor) and inputs and isinstance(inputs[0], str):
            self.blobs[result] = self.converters[function](*inputs, **kwargs)
        return result
