"""Calibration of a model's variance to its errors, as `scale · variance + floor`.

A CRF's variance is correct only if the model is well specified and has not overfitted. The floor
accounts for unmodelled error, such as an error common to all faces of a photo.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .metrics import Z90

#: Grid steps, from 0 to 1, of the search for the floor's fraction of the mean variance.
FLOOR_STEPS = 20
#: The fraction of the errors that lie within `Z90` calibrated standard deviations.
COVERAGE = 0.9
#: Keeps the logarithm of the mean calibrated variance finite when all errors are zero.
MIN_MAGNITUDE = 1e-200
#: Lower bound on magnitude / its maximum-likelihood value, which is 0 if 90% of errors are 0.
MIN_MAGNITUDE_RATIO = 0.25


class _Candidate(NamedTuple):
    """A candidate calibration, which gives the rows the variances `magnitude · shape`."""

    negative_log_likelihood: float
    floor: float  # the constant fraction of `magnitude`; the rest is proportional to the variance
    magnitude: Tensor  # the mean variance
    shape: Tensor  # (rows,) with a mean of 1


class Calibration(nn.Module):
    """A scale and a floor for each target's variance. `per_target` is () or (targets,)."""

    def __init__(self, per_target: tuple[int, ...] = ()) -> None:
        super().__init__()
        scale = torch.ones(per_target, dtype=torch.float64)
        self.terms: Tensor = nn.Buffer(torch.stack([scale, torch.zeros_like(scale)]))

    def forward(self, variance: Tensor) -> Tensor:
        scale, floor = self.terms
        return scale * variance + floor

    def fit(
        self,
        variance: Tensor,
        error: Tensor,
        weight: Tensor | None = None,
        target: int = 0,
        has_floor: bool = True,
    ) -> None:
        """Fit the scale and the floor of the target with the index `target`.

        The floor's fraction of the variance is chosen by maximum likelihood, or is 0 without
        `has_floor`. The magnitude is then set so that the 90% interval covers 90% of the errors.
        Errors have heavy tails, so matching their variance would make that interval too wide.

        `variance` (uncalibrated), `error` and `weight` (uniform by default) have the shape (rows,).
        Rows whose `error` is NaN are ignored.
        """
        is_known = ~error.isnan()
        variance = variance[is_known]
        squared_error = error[is_known].square()
        weight = torch.ones_like(squared_error) if weight is None else weight[is_known]
        weight = weight / weight.sum()
        mean_variance = weight @ variance

        floors = [step / FLOOR_STEPS for step in range(FLOOR_STEPS + 1)] if has_floor else [0.0]
        candidates = []
        for floor in floors:
            shape = (1 - floor) * variance / mean_variance + floor
            magnitude = (weight @ (squared_error / shape)).clamp_min(MIN_MAGNITUDE)
            loss = float(magnitude.log() + weight @ shape.log())
            candidates.append(_Candidate(loss, floor, magnitude, shape))
        best = min(candidates, key=lambda candidate: candidate.negative_log_likelihood)

        ratios, order = (squared_error / best.shape).sort()
        quantile = ratios[(weight[order].cumsum(0) < COVERAGE).sum()]
        magnitude = (quantile / Z90**2).maximum(MIN_MAGNITUDE_RATIO * best.magnitude)
        # Write `magnitude · shape` as `scale · variance + floor`.
        fractions = [(1 - best.floor) / mean_variance, mean_variance.new_tensor(best.floor)]
        self.terms.view(2, -1)[:, target] = magnitude * torch.stack(fractions)
