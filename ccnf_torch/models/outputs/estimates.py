"""A regressor's output: a Gaussian estimate for each row."""

from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor

from .. import metrics
from .base import Columns, Target, round_scores


@dataclass(frozen=True, eq=False)
class Estimates(Target):
    """A Gaussian prediction of each row, in float64 and in the labels' units.

    Examples:
        >>> import torch
        >>> mean = torch.tensor([1.0, 3.0])
        >>> variance = torch.tensor([0.25, 1.0])
        >>> Estimates(mean, variance, alone=mean, variance_of_mean=variance).build_table_columns()
        {'prediction': [1.0, 3.0], 'std': [0.5, 1.0]}
    """

    mean: Tensor  # (rows,) the prediction
    variance: Tensor  # (rows,) of the prediction's error
    alone: Tensor  # (rows,) the prediction that ignores the other rows
    variance_of_mean: Tensor  # (rows,) of the error in the weighted mean of the row's group

    smoothed = ("mean", "alone")

    @property
    def std(self) -> Tensor:
        return self.variance.sqrt()

    def compute_error(self, y: Tensor) -> float:
        rows = self.find_scored_rows(y)
        return metrics.compute_mse(self.mean[rows], y[rows])

    def compute_metrics(self, y: Tensor) -> dict[str, Any]:
        rows = self.find_scored_rows(y)
        return metrics.compute_regression_metrics(self.mean[rows], self.std[rows], y[rows])

    def remove_edges(self) -> Self:
        return replace(self, mean=self.alone)

    def describe_error(self, error: float) -> str:
        return f"MSE {error:.4g}"

    def build_table_columns(self, y: Tensor | None = None) -> Columns:
        labels = {} if y is None else {"target": y.tolist()}
        return labels | {"prediction": self.mean.tolist(), "std": self.std.tolist()}

    def get_result_attributes(self, name: str) -> dict[str, Any]:
        values = {name: self.mean, "std": self.std, f"{name}_alone": self.alone}
        return {key: tensor.float() for key, tensor in values.items()}

    def build_result_columns(self, name: str) -> list[tuple[str, list[Any]]]:
        return [
            (key, round_scores(tensor)) for key, tensor in self.get_result_attributes(name).items()
        ]

    def format_captions(self) -> list[str]:
        return [f"{value:.1f}" for value in self.mean.tolist()]
