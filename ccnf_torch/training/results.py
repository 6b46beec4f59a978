"""The contents of a run's `metrics.json` and `predictions.csv`."""

from itertools import compress
from statistics import mean
from typing import Any

import torch
from torch import Tensor

from ..datasets import Dataset
from ..datasets.base import encode_labels
from ..fitting.config import FoldKind
from ..fitting.cross_validation import OutOfFold
from ..fitting.folds import build_fold_mask
from ..inference.tables import predict_samples
from ..models import Model, Output, Regressor, metrics
from ..models.outputs import merge_target_metrics

#: The regression metrics that are also reported without edges, for the starting model, and as a
#: mean over the folds.
COMPARED_METRICS = ("mse", "correlation", "r2")


def compute_pooled_metrics(
    dataset: Dataset, out_of_fold: OutOfFold, average: bool
) -> dict[str, Any]:
    """Compute metrics over all held-out rows. `average` adds means over folds of some of them."""
    by_target = {}
    for name, output, y in out_of_fold.answer.zip_labels(dataset.samples.y):
        values = output.compute_metrics(y)
        compared = [key for key in COMPARED_METRICS if key in values]
        without_edges = out_of_fold.without_edges[name].compute_metrics(y)
        values |= {f"{key}_without_edges": without_edges[key] for key in compared}
        if average and compared:
            by_fold = _compute_fold_metrics(output, y, out_of_fold)
            for key in compared:
                fold_values = [fold[key] for fold in by_fold]
                values[f"{key}_mean_of_folds"] = None if None in fold_values else mean(fold_values)
        by_target[name] = values
    target_metrics = merge_target_metrics(by_target, len(by_target))
    return target_metrics | out_of_fold.answer.compute_auxiliary_metrics(dataset.samples.named)


def _compute_fold_metrics(
    output: Output, y: Tensor, out_of_fold: OutOfFold
) -> list[dict[str, Any]]:
    by_fold = []
    for name in out_of_fold.specs:  # the names of the folds that were predicted
        fold_labels = y.where(build_fold_mask(out_of_fold.folds, name), torch.nan)
        if output.find_scored_rows(fold_labels).any():
            by_fold.append(output.compute_metrics(fold_labels))
    return by_fold


def compute_start_metrics(start: Model, dataset: Dataset, out_of_fold: OutOfFold) -> dict[str, Any]:
    """Compute the starting model's metrics on the scored rows, as a baseline for fine-tuning.

    Its scale may differ from the labels', so each fold's predictions are rescaled by a linear fit
    to the other folds. The result is empty unless the data has one target and `start` is a
    regressor of the same inputs.
    """
    samples = dataset.samples
    has_same_inputs = len(start.task.features or range(start.task.inputs)) == samples.x.shape[1]
    if samples.y.ndim > 1 or not isinstance(start, Regressor) or not has_same_inputs:
        return {}
    scored = out_of_fold.answer.find_scored_rows(samples.y)
    y = samples.y[scored]
    fold_of_row = encode_labels(out_of_fold.folds)[scored]
    predicted = predict_samples(start, samples.without_labels()[scored]).main.mean

    # Least squares for label = slope * prediction + offset, fitted without the fold that it maps.
    design = torch.stack([predicted, torch.ones_like(predicted)], 1)
    rescaled = torch.empty_like(y)
    for fold in fold_of_row.unique():
        is_held_out = fold_of_row == fold
        rescaled[is_held_out] = (
            design[is_held_out] @ design[~is_held_out].pinverse() @ y[~is_held_out]
        )
    # The ones are a placeholder for `std`, which `COMPARED_METRICS` do not depend on.
    values = metrics.compute_regression_metrics(rescaled, torch.ones_like(y), y)
    return {f"{key}_of_start": values[key] for key in COMPARED_METRICS}


def build_prediction_table(
    dataset: Dataset, out_of_fold: OutOfFold, kind: FoldKind
) -> list[list[Any]]:
    """Return the lines of `predictions.csv`: the header, then the scored rows in input order."""
    samples = dataset.samples
    columns: dict[str, Any] = {"group": dataset.names, "fold": out_of_fold.folds}
    columns |= out_of_fold.answer.build_table_columns(samples.y)
    # Where folds divide groups, add each row's index and its unit.
    if kind != "groups" and samples.unit is not None:
        columns |= {"row": list(range(len(samples))), "unit": samples.unit.tolist()}
    rows = zip(*columns.values(), strict=True)
    is_scored = out_of_fold.answer.find_scored_rows(samples.y).tolist()
    header = list(columns)
    return [header] + [list(row) for row in compress(rows, is_scored)]
