"""A classifier's output: a score for each class and row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .. import metrics
from .base import Columns, Target, round_scores


@dataclass(frozen=True, eq=False)
class ClassScores(Target):
    """A score for each class and row. The predicted class has the highest score."""

    scores: Tensor  # (rows, classes) on a model-dependent scale; not always probabilities
    stage: Tensor  # (rows,) the index in `stages` of the stage that scored the row
    classes: Sequence[str]
    stages: Sequence[str] = ()  # empty unless the model is a cascade

    smoothed = ("scores",)

    @property
    def label(self) -> Tensor:
        """(rows,) the index of the predicted class."""
        return self.scores.argmax(1)

    def compute_error(self, y: Tensor) -> float:
        return float((self.label != y)[self.find_scored_rows(y)].double().mean())

    def compute_metrics(self, y: Tensor) -> dict[str, Any]:
        rows = self.find_scored_rows(y)
        result = metrics.compute_classification_metrics(
            self.label[rows], y[rows].long(), self.classes
        )
        if self.stages:  # an early exit is a row that the first stage decided on its own
            result["early_exits"] = float((self.stage[rows] == 0).double().mean())
        return result

    def describe_error(self, error: float) -> str:
        return f"accuracy {1 - error:.1%}"

    def build_table_columns(self, y: Tensor | None = None) -> Columns:
        labels = {} if y is None else {"target": _look_up_names(y, self.classes)}
        return labels | {"prediction": self.format_captions()} | self._build_stage_column()

    def get_result_attributes(self, name: str) -> dict[str, Any]:
        values = {name: self.format_captions(), "scores": self.scores, "classes": self.classes}
        return values | self._build_stage_column()

    def build_result_columns(self, name: str) -> list[tuple[str, list[Any]]]:
        scores = zip(self.classes, map(round_scores, self.scores.T), strict=True)
        return [(name, self.format_captions()), *scores, *self._build_stage_column().items()]

    def format_captions(self) -> list[str]:
        return _look_up_names(self.label, self.classes)

    def _build_stage_column(self) -> Columns:
        return {"stage": _look_up_names(self.stage, self.stages)} if self.stages else {}


def _look_up_names(indices: Tensor, names: Sequence[str]) -> list[str]:
    """Look up each index in `names`. NaN gives the first name."""
    return [names[index] for index in indices.nan_to_num().long().tolist()]
