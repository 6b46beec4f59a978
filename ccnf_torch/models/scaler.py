"""Scaling and PCA. They belong to the model, so they are always fitted inside the fold."""

from typing import NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from ..core.specs import Count
from .base import create_unfitted_buffer

#: Exact PCA is cubic. With more rows and columns than this, subspace iteration is faster.
MAX_EXACT_PCA_SIZE = 2048
#: Subspace iteration computes `max(MIN_OVERSAMPLING, count // 4)` additional axes.
MIN_OVERSAMPLING = 64
#: Enough to capture over 99% of the exact axes' variance, on pixel and LPQ features.
SUBSPACE_ITERATIONS = 3
#: An eigenvalue below `NOISE_EPSILONS · machine epsilon · the largest` counts as rounding error.
NOISE_EPSILONS = 10
#: The standard deviation that prescaled inputs are taken to have: that of a balanced indicator.
INDICATOR_STD = 0.5


class Preprocess(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The settings of a `Scaler`."""

    root: bool = False  # take square roots first, which stabilises the variance of histogram bins
    standardise: bool = True  # give each column the same variance
    components: Count | None = None  # the maximum number of principal components


def compute_principal_axes(centred: Tensor, count: int) -> Tensor:
    """Compute the (columns, count) unit principal axes of centred (rows, columns) data.

    The axes are in order of decreasing variance. Those beyond the data's rank are zero.

    Examples:
        >>> compute_principal_axes(torch.tensor([[0.0, 2.0], [0.0, -2.0]]), 2).abs()
        tensor([[0., 0.],
                [1., 0.]])
    """
    row_count, column_count = centred.shape
    subspace_size = count + max(MIN_OVERSAMPLING, count // 4)
    if min(row_count, column_count) > max(MAX_EXACT_PCA_SIZE, 2 * subspace_size):
        subspace = centred.new_empty(column_count, subspace_size).normal_()
        for _ in range(SUBSPACE_ITERATIONS):
            subspace = torch.linalg.qr(centred.T @ (centred @ subspace)).Q
        return subspace @ _compute_exact_axes(centred @ subspace, count)
    return _compute_exact_axes(centred, count)


def _compute_exact_axes(centred: Tensor, count: int) -> Tensor:
    """Compute the axes from the eigenvectors of the smaller of the two Gram matrices."""
    row_count, column_count = centred.shape
    gram = centred @ centred.T if row_count < column_count else centred.T @ centred
    values, vectors = torch.linalg.eigh(gram.double())
    values = values.flip(0)[:count]
    vectors = vectors.flip(1)[:, :count]
    is_signal = values > values[0] * NOISE_EPSILONS * torch.finfo(centred.dtype).eps
    if row_count < column_count:  # the eigenvectors have an entry per row; convert to unit axes
        vectors = centred.T @ (vectors / values.where(is_signal, 1).sqrt()).to(centred)
    return nn.functional.pad(vectors.to(centred) * is_signal, (0, count - len(values)))


class Components(NamedTuple):
    """The principal components of (rows, columns) features."""

    mean: Tensor  # (columns,)
    axes: Tensor  # (columns, count)
    values: Tensor  # (rows, count) the centred features, projected onto `axes`

    @classmethod
    def from_features(cls, x: Tensor, count: int) -> "Components":
        mean = x.mean(0)
        centred = x - mean
        axes = compute_principal_axes(centred, min(count, *x.shape))
        return cls(mean, axes, centred @ axes)


class Scaler(nn.Module):
    """Maps vectors to `size` centred float64 columns with a mean squared norm of 1.

    Settings such as a kernel's width or a penalty then mean the same for every kind of features.
    The last `prescaled_count` inputs are not standardised, which would inflate a rare indicator.

    Examples:
        >>> Scaler(1, Preprocess()).fit(torch.tensor([[10.0], [14.0]])).tolist()
        [[-1.0], [1.0]]
    """

    def __init__(self, inputs: int, preprocess: Preprocess, prescaled_count: int = 0) -> None:
        super().__init__()
        self.first_prescaled = inputs - prescaled_count
        self.preprocess = preprocess
        self.size = min(inputs, preprocess.components or inputs)
        self.mean = create_unfitted_buffer()
        self.scale = create_unfitted_buffer()
        self.axes = create_unfitted_buffer(torch.float32) if self.size < inputs else None

    def fit(self, x: Tensor) -> Tensor:
        """Fit to `x`, and return it scaled."""
        x = self._apply_root(x)
        self.mean = x.mean(0).double()
        std = x.std(0, correction=0).double()
        std[self.first_prescaled :] = INDICATOR_STD
        scale = 1 / std if self.preprocess.standardise else torch.ones_like(std)
        varies = x.amax(0) > x.amin(0)
        self.scale = scale.where(varies, 0)
        x = self._centre_and_scale(x)
        if self.axes is not None:
            self.axes = compute_principal_axes(x, self.size).float()
        x = self._project(x)
        rms_norm = x.square().sum(1).mean().sqrt()
        rms_norm = rms_norm.where(rms_norm > 0, 1)
        self.scale /= rms_norm
        return x / rms_norm

    def forward(self, x: Tensor) -> Tensor:
        return self._project(self._centre_and_scale(self._apply_root(x)))

    def _apply_root(self, x: Tensor) -> Tensor:
        return x.sign() * x.abs().sqrt() if self.preprocess.root else x

    def _centre_and_scale(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x)).mul_(self.scale.to(x))

    def _project(self, x: Tensor) -> Tensor:
        return (x if self.axes is None else x @ self.axes.to(x)).double()
