"""YuNet's network (Wu, Peng and Yu, 2023), which has 55,000 weights.

The layers' attribute names are the keys in `yunet.safetensors`, and `scripts/convert_weights.py`
relies on the order in which they are declared.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

from .layers import PooledReLU, ReLU

#: The input's pixels per cell, at each level of the feature pyramid.
STRIDES = (8, 16, 32)
#: The channels of each head: the class score, the objectness, the box and the five key points.
OUTPUTS = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}


def _build_unit(in_channels: int, out_channels: int, activate: bool = True) -> nn.Sequential:
    pointwise = nn.Conv2d(in_channels, out_channels, 1)
    depthwise = nn.Conv2d(out_channels, out_channels, 3, padding=1, groups=out_channels)
    return nn.Sequential(pointwise, depthwise, ReLU() if activate else nn.Identity())


def _build_stage(
    in_channels: int, mid_channels: int, out_channels: int, activate: bool = True
) -> nn.Sequential:
    return nn.Sequential(
        _build_unit(in_channels, mid_channels), _build_unit(mid_channels, out_channels, activate)
    )


class YuNet(nn.Module):
    """The YuNet-s network, with batch normalisation folded in and the heads of a level joined."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, stride=2, padding=1), ReLU(), _build_unit(16, 16, activate=False)
        )
        self.halve = PooledReLU()
        self.fine = nn.Sequential(
            _build_stage(16, 16, 32), _build_stage(32, 32, 64, activate=False)
        )
        self.stages = nn.ModuleList(_build_stage(64, 64, 64) for _ in STRIDES)
        self.laterals = nn.ModuleList(_build_unit(64, 64) for _ in STRIDES)
        self.heads = nn.ModuleList(
            _build_unit(64, sum(OUTPUTS.values()), activate=False) for _ in STRIDES
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return a raw (batch, 16, height / stride, width / stride) output for each of `STRIDES`.

        `images` is (batch, 3, height, width) RGB from 0 to 255, with sides divisible by 32.
        """
        x = self.fine(self.halve(self.stem(images)))
        maps = []
        for stage in self.stages:
            x = stage(self.halve(x))
            maps.append(x)
        # From the coarsest level down, each map is upsampled and added to the next finer map.
        maps[2] = self.laterals[2](maps[2])
        for level in (1, 0):
            coarser = maps[level + 1]
            maps[level] = self.laterals[level](maps[level] + interpolate(coarser, scale_factor=2))
        return [head(x) for head, x in zip(self.heads, maps, strict=True)]


def find_peaks(outputs: list[Tensor], peak_bypass_score: float) -> Tensor:
    """Score each cell of `YuNet`'s `outputs`, zeroing non-peaks below `peak_bypass_score`.

    Returns (batch, cells, 15) in the order of `build_cell_grid`: the score and then, in units
    of cells, the box's offset, the logarithm of its size, and five points.
    """
    levels = []
    for output in outputs:
        output = output.float()
        score = output[:, :2].sigmoid().prod(1, keepdim=True).sqrt()
        min_score = max_pool2d(score, 3, stride=1, padding=1).clamp_max(peak_bypass_score)
        score = score * (score >= min_score)
        levels.append(torch.cat([score, output[:, 2:]], 1).flatten(2))
    return torch.cat(levels, 2).mT


@lru_cache(64)
def build_cell_grid(height: int, width: int) -> np.ndarray:
    """Return the (cells, 3) column, row and stride of each output cell for an image's size."""
    levels = []
    for stride in STRIDES:
        row, column = np.indices((height // stride, width // stride)).reshape(2, -1)
        levels.append(np.stack([column, row, np.full_like(row, stride)], 1))
    return np.concatenate(levels).astype(np.float32)
