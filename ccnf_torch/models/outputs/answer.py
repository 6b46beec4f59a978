"""A model's named outputs, and how those of several folds or targets are merged."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor

from .base import Columns, Target


class Answer[TargetT: Target](dict[str, Any]):
    """A model's outputs by name. The targets come first, in the order of `Samples.y`.

    Examples:
        >>> from ccnf_torch.models import ClassScores
        >>> scores = ClassScores(torch.eye(2), torch.zeros(2), classes=["happy", "sad"])
        >>> answer = Answer({"emotion": scores})
        >>> answer.select_rows(slice(1, None)).main.format_captions()
        ['sad']
        >>> answer.describe_error(torch.tensor([0.0, 0.0]))
        'accuracy 50.0%'
    """

    @property
    def targets(self) -> dict[str, TargetT]:
        """The outputs that predict a column of `Samples.y`."""
        return {name: self[name] for name, output in self.items() if isinstance(output, Target)}

    @property
    def main(self) -> TargetT:
        """The first output, which is the only one of most models."""
        return next(iter(self.values()))

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)({name: output.map(function) for name, output in self.items()})

    def select_rows(self, rows: Tensor | slice) -> Self:
        return self.map(lambda tensor: tensor[rows])

    def cpu(self) -> Self:
        return self.map(Tensor.cpu)

    def zip_labels(self, y: Tensor) -> Iterator[tuple[str, TargetT, Tensor]]:
        """Iterate over each target's name, output and column of `y`."""
        targets = self.targets
        return zip(targets, targets.values(), y.view(len(y), -1).T, strict=True)

    def remove_edges(self) -> Self:
        return type(self)({name: output.remove_edges() for name, output in self.items()})

    def compute_auxiliary_metrics(self, labels: Mapping[str, Tensor]) -> dict[str, Any]:
        """Compute the metrics of the non-target outputs whose `label_name` is in `labels`."""
        metrics = {}
        for name, output in self.items():
            if output.label_name in labels:
                for key, value in output.compute_metrics(labels[output.label_name]).items():
                    metrics[f"{name}_{key}"] = value
        return metrics

    def find_scored_rows(self, y: Tensor) -> Tensor:
        """Find the rows that have a prediction and a label for some target, as a mask."""
        masks = [output.find_scored_rows(labels) for _, output, labels in self.zip_labels(y)]
        return torch.stack(masks).any(0)

    def compute_error(self, y: Tensor) -> float:
        """Compute the hyperparameter search's loss; with several targets, mean error / variance."""
        if len(self.targets) == 1:
            return self.main.compute_error(y)
        relative_errors = []
        for _, output, labels in self.zip_labels(y):
            scored = labels[output.find_scored_rows(labels)]
            if len(scored):
                variance = float(scored.var(correction=0)) or 1
                relative_errors.append(output.compute_error(labels) / variance)
        return fmean(relative_errors)

    def describe_error(self, y: Tensor) -> str:
        if len(self.targets) == 1:
            return self.main.describe_error(self.compute_error(y))
        # With several targets, the error is the mean of MSE / variance, which is 1 - R².
        return f"mean R² {1 - self.compute_error(y):.3f}"

    def build_table_columns(self, y: Tensor | None = None) -> Columns:
        """Build all targets' columns. With several targets, the target's name is the suffix."""
        labels = {} if y is None else {name: column for name, _, column in self.zip_labels(y)}
        columns = {}
        for name, output in self.targets.items():
            suffix = f"_{name}" if len(self.targets) > 1 else ""
            for key, values in output.build_table_columns(labels.get(name)).items():
                columns[key + suffix] = values
        return columns


def merge_fold_predictions[TargetT: Target](
    parts: Sequence[tuple[Answer[TargetT], Tensor]],
) -> Answer[TargetT]:
    """Merge (answer, row mask) pairs into one float64 answer. Rows in no mask become NaN."""
    first, mask = parts[0]

    def create_nan_tensor(tensor: Tensor) -> Tensor:
        return tensor.new_full((len(mask), *tensor.shape[1:]), torch.nan, dtype=torch.float64)

    merged = first.map(create_nan_tensor)
    for answer, rows in parts:
        for name, output in answer.items():
            for key, tensor in merged[name].get_tensors().items():
                tensor[rows] = getattr(output, key).double()
    return merged


def merge_target_metrics(by_output: Mapping[str, dict[str, Any]], outputs: int) -> dict[str, Any]:
    """Merge the metrics `by_output` of the scored targets, for a model with `outputs` targets.

    One target's metrics are returned unchanged. Several go under "targets", next to the means of
    the unitless "r2" and "coverage90" (the fraction of labels inside their 90% interval).
    """
    if outputs == 1:
        return next(iter(by_output.values()))
    means = {}
    for key in ("r2", "coverage90"):
        values = [metrics[key] for metrics in by_output.values() if metrics[key] is not None]
        means[key] = fmean(values) if values else None
    return means | {"targets": dict(by_output)}
