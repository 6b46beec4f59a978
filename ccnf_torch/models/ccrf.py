"""The paper's SVR + CCRF: base regressors, then a CRF over their predictions."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from ..core.needs import Need, Needs
from ..core.specs import NonNegativeFloat, PositiveFloat
from ..crf import CCRF, GaussianCRF, GaussianField
from ..errors import InputError
from ..samples import Samples
from .base import create_unfitted_buffer, define_model
from .ridge import Ridge
from .scaler import Preprocess, Scaler
from .stack import StackableModel
from .svr import SVR

BaseRegressorName = Literal["svr", "ridge"]
CROSS_FIT_FOLD_COUNT = 3
#: The minimum that can be split between the base regressors and the CRF.
MIN_LABELLED_ROWS = 4


@define_model
class CCRFModel(StackableModel):
    """A continuous CRF over the predictions of base regressors.

    Attributes:
        preprocess: how the features are scaled and reduced.
        regressor: one base regressor or several; "none" uses the columns as base predictions.
        C, gamma, epsilon: as in `SVRModel`.
        split: how the CRF gets out-of-fold predictions. "cross" uses 3 folds. "half" fits the
            regressors on one half of the rows and the CRF on the other, as the paper does.
        affine: whether to learn a scale and an offset for each prediction.
    """

    preprocess: Preprocess
    regressor: Literal["svr", "ridge", "none"] | list[BaseRegressorName] | None
    C: PositiveFloat
    gamma: PositiveFloat
    epsilon: NonNegativeFloat
    split: Literal["cross", "half"] = "cross"
    affine: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        names = self.regressor if isinstance(self.regressor, list) else [self.regressor]
        self.regressors = nn.ModuleList(
            SVR(self.C, self.gamma, self.epsilon) if name == "svr" else Ridge()
            for name in names
            if name not in ("none", None)
        )
        self.predictor_count = len(self.regressors) or self.task.inputs - self.prescaled_count
        if not self.predictor_count:
            raise InputError("model.regressor=none needs a column of numbers, as a prediction")
        self.scaler = Scaler(self.task.inputs, self.preprocess, self.prescaled_count)
        layer = CCRF(self.predictor_count, self.active_edges, self.affine, form=self.form)
        self.layer = layer.double()
        # Mapping each base prediction to a scaled target starts the layer near its optimum.
        self.slope = create_unfitted_buffer()
        self.intercept = create_unfitted_buffer()

    @property
    def crf(self) -> GaussianCRF:
        return self.layer.crf

    def further_needs(self) -> dict[str, Needs]:
        return {} if self.regressors else {"model.regressor=none": frozenset({Need.TABLE})}

    def idle_settings(self) -> list[str]:
        has_svr = any(isinstance(regressor, SVR) for regressor in self.regressors)
        return super().idle_settings() + ([] if has_svr else ["C", "gamma", "epsilon"])

    def initialise(self, samples: Samples) -> Samples:
        self.fit_units(samples)
        features = self.scaler.fit(samples.x)
        if self.regressors:
            predictions, out_of_fold = self._fit_regressors(features, samples)
        else:  # the columns are base predictions, so the CRF can be fitted on every row
            predictions = samples.x[:, : self.predictor_count].double()
            out_of_fold = torch.ones_like(samples.labelled)
        samples = replace(samples, x=features, named={"predictions": predictions})
        samples = samples.to_fit_on(out_of_fold)
        predictions = samples.named["predictions"]

        self._fit_affine_maps(predictions[samples.labelled], samples.y[samples.labelled])
        return self._pack_inputs(self.scale_samples(samples), samples.x, predictions)

    def _fit_affine_maps(self, predictions: Tensor, y: Tensor) -> None:
        """Set `slope` and `intercept`: by least squares if `affine`, else to the label scaling."""
        if self.affine:
            centred = predictions - predictions.mean(0)
            varies = predictions.amax(0) > predictions.amin(0)
            slope = (y - y.mean()) @ centred / centred.square().sum(0)
            slope = slope.where(varies, 0)
            intercept = y.mean() - slope * predictions.mean(0)
        else:
            slope = torch.ones_like(predictions[0])
            intercept = torch.zeros_like(predictions[0])
        self.slope = slope / self.scale
        self.intercept = (intercept - self.offset) / self.scale

    def _fit_regressors(self, features: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        """Fit, and return (rows, regressors) predictions and a mask of the out-of-fold rows."""
        if samples.labelled.sum() < MIN_LABELLED_ROWS:
            raise InputError("too few labelled rows to fit base regressors and a CRF separately")

        def fit_rows(rows: Tensor) -> None:
            rows = rows & samples.labelled
            for regressor in self.regressors:
                assert isinstance(regressor, SVR | Ridge)
                regressor.fit(features[rows], samples.y[rows])

        if self.split == "half":
            held_out = samples.split(2) == 1
            fit_rows(~held_out)
            return self._predict_base(features), held_out
        folds = samples.split(CROSS_FIT_FOLD_COUNT)
        predictions = features.new_empty(len(samples), self.predictor_count)
        for fold in range(CROSS_FIT_FOLD_COUNT):
            held_out = folds == fold
            fit_rows(~held_out)
            predictions[held_out] = self._predict_base(features[held_out])
        fit_rows(samples.labelled)  # the final regressors are fitted on all labelled rows
        return predictions, folds >= 0  # extra rows, which are only trained on, have the fold -1

    def _predict_base(self, features: Tensor) -> Tensor:
        return torch.stack([regressor(features) for regressor in self.regressors], 1)

    def _pack_inputs(self, samples: Samples, features: Tensor, predictions: Tensor) -> Samples:
        scaled = predictions * self.slope + self.intercept
        return replace(samples, x=features, named={"predictions": scaled})

    def encode(self, samples: Samples) -> Samples:
        features = self.scaler(samples.x)
        predictions = (
            self._predict_base(features)
            if self.regressors
            else samples.x[:, : self.predictor_count].double()
        )
        return self._pack_inputs(samples, features, predictions)

    def build_field(self, encoded: Samples) -> GaussianField:
        predictions = encoded.named["predictions"]
        return self.layer(predictions, encoded.group, features=encoded.x, **encoded.structure())

    def predict_nodes(self, encoded: Samples) -> Tensor:
        return self.layer.apply_affine(encoded.named["predictions"])
