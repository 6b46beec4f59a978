"""Evaluation of a trained model on labelled data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..datasets.fingerprint import find_seen_rows
from ..errors import InputError
from ..models import Regressor
from ..models.outputs import merge_target_metrics
from .predictor import TablePredictor
from .tables import predict_samples

#: A label is an outlier if it lies beyond the model's range by more than this fraction of it.
OUTLIER_MARGIN = 0.15
#: Labels seem to be on another scale if more than this fraction of them are outliers.
MAX_OUTLIER_FRACTION = 0.05
#: The same holds if they span less than this fraction of the model's range.
MIN_LABEL_SPREAD = 0.25


@torch.no_grad()
def evaluate(
    predictor: TablePredictor, path: Path, graph: Path | None = None, known: str | None = None
) -> dict[str, Any]:
    """Return a model's metrics on `path`, a file of labels or a directory of class directories.

    `graph` is a table's edge list. The labels in the `known` columns are given, and not scored.
    If the model was trained on some of the rows, `trained_on` counts them and `unseen` holds the
    metrics of the rest. If the scales seem to differ, `label_range` and `model_range` give both.
    """
    dataset, known_labels = predictor.read_labelled_data(path, graph, known)
    # `known_labels` is NaN where no label is given to the model. Only those labels are scored.
    y = dataset.samples.y.where(known_labels.isnan(), torch.nan)
    samples = replace(dataset.samples, y=y)
    if not samples.labelled.any():
        raise InputError(f"{path} has no labels" + (" besides the known ones" if known else ""))
    inputs = predictor.header.arrange_inputs(replace(samples, y=known_labels))
    answer = predict_samples(predictor.model, inputs)

    def compute_masked_metrics(mask: Tensor) -> dict[str, Any]:
        outputs = answer.zip_labels(samples.with_labels_of(mask).y)
        by_output = {}
        for name, output, labels in outputs:
            if output.find_scored_rows(labels).any():
                by_output[name] = output.compute_metrics(labels)
        auxiliary = {name: labels.where(mask, torch.nan) for name, labels in samples.named.items()}
        merged = merge_target_metrics(by_output, len(answer.targets))
        return {"rows": int(mask.sum()), **merged, **answer.compute_auxiliary_metrics(auxiliary)}

    metrics = compute_masked_metrics(samples.labelled)
    seen = samples.labelled & find_seen_rows(dataset, predictor.checkpoint.seen)
    if seen.any():
        unseen = samples.labelled & ~seen
        metrics["trained_on"] = int(seen.sum())
        metrics["unseen"] = compute_masked_metrics(unseen) if unseen.any() else None
    if isinstance(predictor.model, Regressor) and len(answer.targets) == 1:
        labels = y[samples.labelled]
        limits = predictor.model.limits.tolist()
        if _is_scale_mismatch(labels, *limits):
            metrics["label_range"] = [float(end) for end in labels.aminmax()]
            metrics["model_range"] = limits
    return metrics


def _is_scale_mismatch(labels: Tensor, low: float, high: float) -> bool:
    """Whether many labels lie well outside the model's range, or all span very little of it."""
    margin = OUTLIER_MARGIN * (high - low)
    outside = (labels < low - margin) | (labels > high + margin)
    spread = labels.max() - labels.min()
    has_many_outliers = outside.double().mean() > MAX_OUTLIER_FRACTION
    is_narrow = 0 < spread < MIN_LABEL_SPREAD * (high - low)
    return bool(has_many_outliers or is_narrow)
