"""The base class of regressors."""

from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor, nn

from ...core.needs import Need
from ...samples import Samples
from ..calibration import Calibration
from ..encoder import Encoder
from ..outputs import Answer, Estimates
from ..tensors import sum_by_group, transpose_targets
from .model import Model, define_model
from .objective import Minimiser

#: A warm start keeps the source's label range if the new labels lie inside it and span more than
#: this fraction of it.
MIN_SPAN_FRACTION = 0.4


@define_model
class Regressor(Model):
    """A model that predicts a mean and a variance for each row.

    Subclasses implement `fit_parameters` and `estimate`. With several targets, labels and
    predictions have a last dimension for the targets. The features of a table reach subclasses
    encoded, as `task.inputs` finite columns.

    Attributes:
        clip: whether to keep predictions within the range of the training labels.

    Examples:
        >>> from ccnf_torch.models import Task, build_model
        >>> x = torch.linspace(0, 1, 20)[:, None]
        >>> samples = Samples(x, group=torch.arange(20), y=5 * x[:, 0].double())
        >>> spec = {"type": "linear", "preprocess": {}, "edges": {}}
        >>> model = build_model(spec, Task(inputs=1))
        >>> model.fit(samples, minimise=lambda *_: None)  # it starts at least squares
        >>> round(model(samples.without_labels()).main.mean[-1].item(), 2)
        5.0
    """

    clip: bool = True

    needs = frozenset({Need.NUMBERS, Need.VECTORS})

    def __post_init__(self) -> None:
        super().__post_init__()
        self.targets = len(self.task.outputs)
        self.encoder = None
        #: The number of last input columns, such as indicators, that must not be standardised.
        self.prescaled_count = 0
        if self.task.features is not None:
            self.encoder = Encoder(self.task.features, self.targets)
            self.task = self.task._replace(inputs=self.encoder.size)
            self.prescaled_count = self.encoder.prescaled_count
        #: The shape of one value for each target.
        self.per_target = (self.targets,) if self.targets > 1 else ()
        #: The minimum and the maximum training label.
        self.limits: Tensor = nn.Buffer(torch.zeros(2, *self.per_target, dtype=torch.float64))
        #: Calibrates the variance of each row.
        self.rows = Calibration(self.per_target)
        #: Calibrates the variance of each group's mean.
        self.groups = Calibration(self.per_target)

    @property
    def needs_calibration(self) -> bool:
        return True

    @abstractmethod
    def fit_parameters(
        self, samples: Samples, minimise: Minimiser
    ) -> tuple[Estimates, Samples] | None:
        """Fit what `estimate` uses. This is the step of `fit` that each subclass supplies.

        Returns:
            Out-of-fold estimates and the rows that they are for, if the fit made any. Otherwise
            None, and `fit` calibrates on the training rows.
        """

    @abstractmethod
    def estimate(self, samples: Samples, weight: Tensor) -> Estimates:
        """Predict all targets, with neither clipping nor calibration.

        Args:
            samples: the rows to predict. Any labels in them count as known.
            weight: each row's weight in its group's mean. It has the shape of the labels, and
                sums to 1 in each group.
        """

    def fit(self, samples: Samples, minimise: Minimiser) -> None:
        """Run `fit_encoding` and `fit_parameters`, and calibrate the variances."""
        held_out = self.fit_parameters(self.fit_encoding(samples), minimise)
        if held_out is None:
            self.calibrate_in_sample(samples)
        else:
            estimates, samples = held_out
            with torch.no_grad():
                self.calibrate(self._build_answer(estimates), samples)

    @torch.no_grad()
    def calibrate_in_sample(self, samples: Samples) -> None:
        """Calibrate the variances on the model's errors for its own training rows."""
        self.calibrate(self.uncalibrated(samples.without_labels()), samples)

    def fit_encoding(self, samples: Samples) -> Samples:
        """Record the labels' range, fit the encoder, and return the encoded samples."""
        self._fit_limits(samples.y)
        return samples if self.encoder is None else replace(samples, x=self.encoder.fit(samples))

    def _fit_limits(self, y: Tensor) -> None:
        is_known = ~y.isnan()
        low = y.where(is_known, torch.inf).amin(0)
        high = y.where(is_known, -torch.inf).amax(0)
        # `start_from` may have copied the source model's limits. A new model's are 0.
        source_low, source_high = self.limits
        is_inside = (source_low <= low) & (high <= source_high)
        is_wide = high - low > MIN_SPAN_FRACTION * (source_high - source_low)
        self.limits = self.limits.where(is_inside & is_wide, torch.stack([low, high]))

    def uncalibrated(self, samples: Samples, weight: Tensor | None = None) -> Answer[Estimates]:
        """Run `estimate`, clip the means, and give each target its own output."""
        return self._build_answer(self._estimate_and_clip(samples, weight))

    def calibrate(
        self, answer: Answer[Estimates], samples: Samples, given_labels: bool = False
    ) -> None:
        for target, (_, output, labels) in enumerate(answer.zip_labels(samples.y)):
            error = output.mean - labels
            if error.isnan().all():
                continue
            # No floor with `given_labels`: rows with labelled neighbours have similar, small
            # variances, so a constant would fit them and then keep `std` small with few labels.
            self.rows.fit(output.variance, error, target=target, has_floor=not given_labels)
            self._calibrate_groups(output.variance_of_mean, error, samples.group, target)

    def _calibrate_groups(
        self, variance_of_mean: Tensor, error: Tensor, group: Tensor, target: int
    ) -> None:
        """Calibrate group means on the mean (rows,) `error`, which is NaN for unlabelled rows."""
        is_known = ~error.isnan()
        labelled_count = sum_by_group(is_known.double(), group)
        mean_error = sum_by_group(error.nan_to_num(), group) / labelled_count
        mean_error = mean_error.where(is_known, torch.nan)
        labelled_fraction = labelled_count / sum_by_group(torch.ones_like(labelled_count), group)
        # A mean over part of a group varies more, hence the division by `labelled_fraction`.
        weight = 1 / labelled_count  # each group counts once
        self.groups.fit(variance_of_mean / labelled_fraction, mean_error, weight, target)

    def forward(self, samples: Samples, weight: Tensor | None = None) -> Answer[Estimates]:
        """Predict every row, with calibrated variances.

        Labels in `samples` count as known. They inform the other rows, and are returned as their
        own rows' means, with a variance of zero.
        """
        uncalibrated = self._estimate_and_clip(samples, weight)
        is_known = ~samples.y.isnan()
        variance = self.rows(uncalibrated.variance)
        if self.encoder is not None:
            variance = variance + self.encoder.compute_added_variance(samples.x).squeeze(1)
        calibrated = replace(
            uncalibrated,
            mean=samples.y.where(is_known, uncalibrated.mean),
            variance=variance.where(~is_known, 0),
            variance_of_mean=self.groups(uncalibrated.variance_of_mean),
        )
        return self._build_answer(calibrated)

    def _estimate_and_clip(self, samples: Samples, weight: Tensor | None = None) -> Estimates:
        """Run `estimate` with `weight` normalised in each group, and clip if `clip` is set."""
        weight = torch.ones_like(samples.y) if weight is None else weight.to(samples.y)
        if self.encoder is not None:
            samples = replace(samples, x=self.encoder(samples.x))
        estimates = self.estimate(samples, weight / sum_by_group(weight, samples.group))
        if not self.clip:
            return estimates
        low, high = self.limits
        return replace(
            estimates, mean=estimates.mean.clamp(low, high), alone=estimates.alone.clamp(low, high)
        )

    def _build_answer(self, estimates: Estimates) -> Answer[Estimates]:
        tensors = [transpose_targets(tensor) for tensor in estimates.get_tensors().values()]
        answer: Answer[Estimates] = Answer()
        for name, *columns in zip(self.task.outputs, *tensors, strict=True):
            answer[name] = Estimates(*columns)
        return answer
