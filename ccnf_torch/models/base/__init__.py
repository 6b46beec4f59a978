"""The interface of every model, and the base classes of regressors and classifiers.

A model is a dataclass, whose fields are the settings that `conf/model` lists and a checkpoint
records. Everything that it fits is in its state dict.

A classifier implements `fit` and `uncalibrated`. A regressor implements `fit_parameters` and
`estimate`, from which `Regressor` derives the other methods:

- `fit` records the labels' range, runs `fit_parameters`, and then calibrates the variances.
- `uncalibrated` runs `estimate`, clips the means to the labels' range, and names the targets.
- `forward` is `uncalibrated` with calibrated variances, and with known labels kept as they are.
"""

from ..tensors import create_unfitted_buffer, sum_by_group, transpose_targets
from .classifier import Classifier
from .model import Model, Task, define_model
from .objective import Minimiser, Objective
from .regressor import Regressor

__all__ = [
    "Classifier",
    "Minimiser",
    "Model",
    "Objective",
    "Regressor",
    "Task",
    "create_unfitted_buffer",
    "define_model",
    "sum_by_group",
    "transpose_targets",
]
