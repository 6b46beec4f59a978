"""Regressors and classifiers of feature vectors. `base` describes their common interface."""

from ..core.registry import Registry
from ..core.specs import Spec, build_component
from .base import Classifier, Minimiser, Model, Objective, Regressor, Task
from .ccnf import CCNFModel
from .ccrf import CCRFModel
from .linear import LinearModel
from .outputs import Answer, ClassScores, Estimates, Output
from .separate import SeparateTargets
from .svr import SVRModel

#: The class for each value of the setting `model.type`.
MODELS: Registry[type[Model]] = Registry(
    "model",
    {
        "ccnf": CCNFModel,
        "ccrf": CCRFModel,
        "linear": LinearModel,
        "svr": SVRModel,
    },
)

__all__ = [
    "MODELS",
    "Answer",
    "ClassScores",
    "Classifier",
    "Estimates",
    "Minimiser",
    "Model",
    "Objective",
    "Output",
    "Regressor",
    "Task",
    "build_model",
]


def build_model(spec: Spec, task: Task) -> Model:
    """Build an unfitted model from `spec`, whose "type" is a key of `MODELS`.

    If the task has several targets and the model predicts only one, each target gets its own copy.

    Examples:
        >>> spec = {"type": "svr", "preprocess": {}, "C": 3.0, "gamma": 0.5, "epsilon": 0.1}
        >>> type(build_model(spec, Task(inputs=4))).__name__
        'SVRModel'
        >>> type(build_model(spec, Task(inputs=4, outputs=["price", "rent"]))).__name__
        'SeparateTargets'
    """
    model_class = MODELS.get(str(spec.get("type")))
    if len(task.outputs) > 1 and model_class is not None and not model_class.is_joint:
        models = [build_model(spec, task._replace(outputs=[name])) for name in task.outputs]
        return SeparateTargets(task=task, members=models)
    return build_component(MODELS, spec, "model", task=task)
