"""The interface of every model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, dataclass_transform

from torch import Tensor, nn

from ...core.features import Feature
from ...core.needs import Needs
from ...core.specs import Spec
from ...errors import InputError
from ...samples import Samples
from ..outputs import Answer
from .objective import Minimiser


@dataclass_transform(eq_default=False, kw_only_default=True)
def define_model[T](cls: type[T]) -> type[T]:
    """Make a model class a dataclass, whose keyword-only fields are the model's settings."""
    return dataclass(eq=False, repr=False, kw_only=True)(cls)


class Task(NamedTuple):
    """The sizes and names that a model takes from the data and not from its settings."""

    inputs: int  # the length of a feature vector
    outputs: Sequence[str] = ("target",)  # the name of each target
    classes: Sequence[str] = ()  # the names of the classes, for a classifier
    edge_types: Sequence[str] = ()  # the names of the link types, which `Samples.edge_type` indexes
    attributes: bool = False  # whether a face network also predicts `attributes.ATTRIBUTES`
    features: Sequence[Feature] | None = None  # for a table, the columns that a regressor encodes


@define_model
class Model(nn.Module, ABC):
    """A module that is fitted to labelled `Samples`, and then predicts an `Answer` for any rows."""

    task: Task

    #: What the data, the features and the optimiser must provide.
    needs: ClassVar[Needs] = frozenset()
    #: Whether one model predicts several targets.
    is_joint: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__init__()

    @abstractmethod
    def fit(self, samples: Samples, minimise: Minimiser) -> None:
        """Fit the whole model in place, so that it is ready to predict."""

    @abstractmethod
    def uncalibrated(self, samples: Samples, weight: Tensor | None = None) -> Answer:
        """Predict without calibration. The arguments are those of `forward`."""

    def forward(self, samples: Samples, weight: Tensor | None = None) -> Answer:
        """Predict every row, with calibration if the model has any.

        Args:
            samples: the rows to predict.
            weight: each row's weight in the mean of its group. By default all are equal.
        """
        return self.uncalibrated(samples, weight)

    @property
    def needs_calibration(self) -> bool:
        """Whether `calibrate` should be given held-out predictions after a fit."""
        return False

    def calibrate(self, answer: Answer, samples: Samples, given_labels: bool = False) -> None:
        """Calibrate the model's uncertainty to its errors. By default this does nothing.

        Args:
            answer: what `uncalibrated` predicted, ideally out of fold.
            samples: the same rows, with their labels.
            given_labels: whether `answer` was predicted from neighbours' known labels.
        """

    @property
    def uses_known_labels_only(self) -> bool:
        """Whether the model has edges that change no prediction unless some labels are known."""
        return False

    def further_needs(self) -> dict[str, Needs]:
        """List what the chosen settings require of the data, beyond the class's `needs`.

        Each key names the setting that has the requirement, such as "model.regressor=none".
        """
        return {}

    def idle_settings(self) -> list[str]:
        """List glob patterns of the settings that have no effect, given the other settings."""
        return []

    def without_edges(self) -> Spec:
        """Return the settings to change in order to fit this model again without edges.

        The result is empty if the predictions without edges need no new fit.
        """
        return {}

    def for_pretraining(self) -> Spec:
        """Return the overrides for pretraining, which fits only what `start_from` copies."""
        return self.without_edges()

    def edge_weights(self) -> dict[str, float]:
        """Return each edge's weight β, divided by the weight Σα of a row's own prediction."""
        return {}

    def start_from(self, source: "Model") -> None:
        """Warm-start the next fit from the fitted model `source`."""
        raise InputError("init= is supported only with model=ccnf or with features=cnn")
