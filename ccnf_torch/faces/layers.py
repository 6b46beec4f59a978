"""ReLU and max pooling optimised for the CPU, for the detector and the face network."""

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d


def _view_as_comparable(x: Tensor) -> Tensor:
    """Reinterpret bfloat16 as int16, which a CPU compares without conversion.

    This preserves signs and the order of positive values. Other dtypes are returned unchanged.
    """
    return x.view(torch.int16) if x.dtype == torch.bfloat16 else x


class ReLU(nn.Module):
    """An in-place ReLU optimised for bfloat16 on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return x.relu_()
        _view_as_comparable(x).clamp_min_(0)
        return x


class PooledReLU(nn.Module):
    """2x2 max pooling of a map with even sides, and then ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return max_pool2d(x, 2).relu_()
        # `max_pool2d` would also search for the indices, which only a gradient needs.
        values = _view_as_comparable(x)
        rows = values[:, :, ::2].maximum(values[:, :, 1::2])
        pooled = rows[..., ::2].maximum(rows[..., 1::2]).clamp_min_(0)
        return pooled if values is x else pooled.view(x.dtype)
