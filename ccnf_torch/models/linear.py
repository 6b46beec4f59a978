"""A linear mean under the CRF: with `form=residual`, the conditional autoregression of maps."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..crf import GaussianCRF, GaussianField
from ..samples import Samples
from .base import create_unfitted_buffer, define_model, transpose_targets
from .scaler import Preprocess, Scaler
from .stack import StackableModel

#: Added to the diagonal of the feature covariance, whose trace is 1, to make it invertible.
RIDGE = 1e-6
#: Factor on the initial α with `form=residual` and edges, which then account for the errors.
RESIDUAL_ALPHA_FACTOR = 0.03


@define_model
class LinearModel(StackableModel):
    """A linear mean under a CRF, initialised by least squares and then fitted with the edges."""

    preprocess: Preprocess

    is_joint = True
    penalty_buffers = ("penalty_weights", "whitening")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scaler = Scaler(self.task.inputs, self.preprocess, self.prescaled_count)
        self.layer = GaussianCRF(self.active_edges, targets=self.targets, form=self.form).double()
        self.weight = nn.Parameter(torch.zeros(self.scaler.size + 1, self.targets).double())
        #: Decorrelates the features and scales them to the errors, for fast convergence.
        self.whitening = create_unfitted_buffer()

    @property
    def crf(self) -> GaussianCRF:
        return self.layer

    def initialise(self, samples: Samples) -> Samples:
        self.fit_units(samples)
        x = _append_ones(self.scaler.fit(samples.x))
        y = transpose_targets(self.scale_samples(samples).y)
        ridge = RIDGE * torch.eye(x.shape[1], dtype=x.dtype, device=x.device)

        weights = []
        errors = []
        for labels in y:
            is_known = ~labels.isnan()
            weight, error = _solve_least_squares(x[is_known], labels[is_known], ridge)
            weights.append(weight)
            errors.append(error)
        variance = self.initialise_crf(torch.stack(errors))
        if self.uses_known_labels_only:
            self.crf.log_alpha.data += math.log(RESIDUAL_ALPHA_FACTOR)

        # Convert the least-squares weights to the whitened features that the optimiser uses.
        cholesky = torch.linalg.cholesky(x.T @ x / len(x) + ridge)
        self.whitening = variance.sqrt() * torch.linalg.inv(cholesky).T
        self.weight.data = cholesky.T @ torch.stack(weights, 1) / variance.sqrt()
        return self.encode(self.scale_samples(samples))

    def encode(self, samples: Samples) -> Samples:
        features = self.scaler(samples.x)
        design = _append_ones(features) @ self.whitening  # for the mean; the edges read `x`
        return replace(samples, x=features, named={"design": design})

    def build_field(self, encoded: Samples) -> GaussianField:
        mean = self.predict_nodes(encoded).squeeze(1)
        return self.layer(mean, encoded.group, x=encoded.x, **encoded.structure())

    def predict_nodes(self, encoded: Samples) -> Tensor:
        return encoded.named["design"] @ self.weight

    def compute_theta_norm(self) -> Tensor:
        # Undo the whitening, and exclude the last row, which is the intercept.
        slopes = (self.whitening @ self.weight)[..., :-1, :]
        return slopes.square().sum((-2, -1))


def _solve_least_squares(x: Tensor, y: Tensor, ridge: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights of a ridge regression, and its mean squared error."""
    weight = torch.linalg.solve(x.T @ x + len(x) * ridge, x.T @ y)
    return weight, (x @ weight - y).square().mean()


def _append_ones(x: Tensor) -> Tensor:
    return nn.functional.pad(x, (0, 1), value=1)
