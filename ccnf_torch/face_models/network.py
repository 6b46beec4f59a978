"""A small residual network from a face's crop to 160 features: 1.2 million weights."""

from collections.abc import Callable
from functools import partial
from typing import Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..core.devices import (
    apply_in_batches,
    get_inference_dtype,
    has_bfloat16,
    is_accelerator,
    pad_batch,
    upload,
)
from ..faces.cropping import LUMA
from ..faces.layers import PooledReLU, ReLU
from ..faces.ncnn_runtime import NcnnNetwork, has_ncnn
from ..features.cnn import CROPS, CNNCrop
from .augment import DEFAULT_AUGMENTATION, Augmentation, augment_crops, sample_test_views

FEATURE_COUNT = 160
#: Inference batch sizes, in faces.
CPU_BATCH_SIZE = 8
ACCELERATOR_BATCH_SIZE = 512
#: Views per call of ncnn. Calls run in parallel.
NCNN_BATCH_SIZE = 16
#: Training batches are padded to a multiple of this, since each new size costs time and memory.
BATCH_MULTIPLE = 16
#: The initial gain of a residual branch, so that each block starts near the identity.
INITIAL_BRANCH_GAIN = 0.3
DROPOUT_PROBABILITY = 0.1

#: The ncnn snapshot of each network, with its state key. As an attribute, it would prevent copying.
_SNAPSHOTS: WeakKeyDictionary[nn.Module, tuple[object, NcnnNetwork]] = WeakKeyDictionary()


def _get_state_key(module: nn.Module) -> object:
    """Return a key that changes when a tensor of `module` is replaced or modified in place."""
    tensors = [*module.parameters(), *module.buffers()]
    if any(tensor.is_inference() for tensor in tensors):
        return object()  # these have no version, so nothing derived from them is reused
    return [(tensor.data_ptr(), tensor._version) for tensor in tensors]


class Convolution(nn.Module):
    """A convolution with batch normalisation, which is folded into the weights outside training."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        #: A key for the state of the tensors, and the weight and bias folded from them.
        self._fused_cache: tuple[object, list[Tensor]] = None, []

    def train(self, mode: bool = True) -> Self:
        self._fused_cache = None, []
        return super().train(mode)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self.norm(self.conv(x))
        weight, bias = self._get_fused_weights(x)
        return conv2d(x, weight, bias, self.conv.stride, self.conv.padding)

    def _get_fused_weights(self, x: Tensor) -> list[Tensor]:
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        key = x.device, x.dtype, _get_state_key(self)
        cached_key, folded = self._fused_cache
        if key != cached_key:
            with torch.inference_mode(False), torch.no_grad():
                fused = fuse_conv_bn_weights(
                    conv_w=self.conv.weight,
                    conv_b=None,
                    bn_rm=norm.running_mean,
                    bn_rv=norm.running_var,
                    bn_eps=norm.eps,
                    bn_w=norm.weight,
                    bn_b=norm.bias,
                )
                folded = [tensor.detach().to(x) for tensor in fused]
            self._fused_cache = key, folded
        return folded


class Residual(nn.Module):
    """A residual block of two convolutions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = Convolution(channels, channels)
        self.second = Convolution(channels, channels)
        nn.init.constant_(self.second.norm.weight, INITIAL_BRANCH_GAIN)
        self.relu = ReLU()

    def forward(self, x: Tensor) -> Tensor:
        residual = self.second(self.relu(self.first(x)))
        return self.relu(residual.add_(x))


def _build_stage(inputs: int, outputs: int) -> list[nn.Module]:
    # The identity is a placeholder. Checkpoints name layers by position, so it cannot be removed.
    return [Convolution(inputs, outputs), PooledReLU(), nn.Identity(), Residual(outputs)]


class FaceNetwork(nn.Module):
    """The convolutional network on flat crops, whose length `inputs` determines the channels.

    Examples:
        >>> FaceNetwork().eval()(torch.zeros(1, CNNCrop.size)).shape
        torch.Size([2, 1, 160])
    """

    def __init__(self, inputs: int = CNNCrop.size) -> None:
        super().__init__()
        self.channel_count = CROPS.get(inputs, CNNCrop).channels
        self.layers = nn.Sequential(
            Convolution(self.channel_count, 32, size=5, stride=2),
            ReLU(),
            *_build_stage(32, 64),
            *_build_stage(64, 128),
            *_build_stage(128, FEATURE_COUNT),
        )
        self.layers.to(memory_format=torch.channels_last)
        self.dropout = nn.Dropout(DROPOUT_PROBABILITY)

    def train(self, mode: bool = True) -> Self:
        _SNAPSHOTS.pop(self, None)
        return super().train(mode)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def start_from(self, source: "FaceNetwork") -> None:
        """Copy the weights of `source`, weighting greyscale filters by `LUMA` for colour input."""
        weights = source.state_dict()
        stem_key = "layers.0.conv.weight"
        if weights[stem_key].shape != self.state_dict()[stem_key].shape:
            weights[stem_key] = weights[stem_key] * weights[stem_key].new_tensor(LUMA).view(3, 1, 1)
        self.load_state_dict(weights)

    def forward(self, x: Tensor, augmentation: Augmentation = DEFAULT_AUGMENTATION) -> Tensor:
        """Compute (views, faces, `FEATURE_COUNT`) features from flat crops.

        In training each face has one random view, controlled by `augmentation`. In eval mode it has
        two fixed views, and `x` may be on the CPU while the weights and the result are on a device.
        """
        if self.training:
            with torch.no_grad():
                images = augment_crops(pad_batch(x, BATCH_MULTIPLE), augmentation)
            with torch.autocast(x.device.type, torch.bfloat16, has_bfloat16(x.device)):
                features = _average_pixels(self._run_layers(images))
            return self.dropout(features[None, : len(x)])
        dtype = get_inference_dtype(self.device)
        use_ncnn = has_ncnn(self.device) and dtype == torch.float32
        run_layers = self._get_ncnn_layers() if use_ncnn else self._run_layers
        is_cpu = not is_accelerator(self.device)
        batch_size = CPU_BATCH_SIZE if is_cpu else ACCELERATOR_BATCH_SIZE
        embed = partial(self._embed_two_views, run_layers, dtype)
        return apply_in_batches(embed, x, batch_size, pad=is_cpu and not use_ncnn).movedim(1, 0)

    def _embed_two_views(
        self, run_layers: Callable[[Tensor], Tensor], dtype: torch.dtype, crops: Tensor
    ) -> Tensor:
        """Compute the (faces, 2, `FEATURE_COUNT`) features of the two fixed views."""
        views = sample_test_views(upload(crops, self.device)).to(dtype)
        return _average_pixels(run_layers(views)).unflatten(0, (2, -1)).movedim(0, 1)

    def _run_layers(self, images: Tensor) -> Tensor:
        return self.layers(images.to(memory_format=torch.channels_last))

    def _get_ncnn_layers(self) -> Callable[[Tensor], Tensor]:
        key = _get_state_key(self)
        snapshot = _SNAPSHOTS.get(self)
        if snapshot is None or snapshot[0] != key:
            network = NcnnNetwork(self.layers, self.channel_count, NCNN_BATCH_SIZE)
            snapshot = _SNAPSHOTS[self] = key, network
        return lambda images: snapshot[1](images)[0]


def _average_pixels(maps: Tensor) -> Tensor:
    return maps.float().mean((2, 3))
