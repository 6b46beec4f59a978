"""Regression and classification metrics."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

#: The half-width of a Gaussian's central 90% interval, in standard deviations.
Z90 = 1.6448536269514722


def compute_mse(prediction: Tensor, target: Tensor) -> float:
    """Compute the mean squared error."""
    return float((prediction - target).square().mean())


def compute_correlation(prediction: Tensor, target: Tensor) -> float | None:
    """Compute Pearson's r, or None where either side is constant."""
    if len(target) < 2:
        return None
    r = float(torch.stack([prediction, target]).corrcoef()[0, 1])
    return r if math.isfinite(r) else None


def compute_r_squared(prediction: Tensor, target: Tensor) -> float | None:
    """Compute the explained fraction of `target`'s variance, or None if `target` is constant."""
    if not len(target) or target.min() == target.max():
        return None
    return 1 - compute_mse(prediction, target) / float(target.var(correction=0))


def compute_coverage(prediction: Tensor, std: Tensor, target: Tensor, z: float = Z90) -> float:
    """Compute the fraction of targets within `z` standard deviations of the prediction."""
    return float(((prediction - target).abs() <= z * std).double().mean())


def compute_regression_metrics(
    prediction: Tensor, std: Tensor, target: Tensor
) -> dict[str, float | None]:
    """Compute the MSE, the correlation, R² and the coverage of the 90% intervals, by name."""
    return {
        "mse": compute_mse(prediction, target),
        "correlation": compute_correlation(prediction, target),
        "r2": compute_r_squared(prediction, target),
        "coverage90": compute_coverage(prediction, std, target),
    }


def compute_confusion(prediction: Tensor, target: Tensor, classes: int) -> Tensor:
    """Compute the (classes, classes) confusion matrix, with a row for each true class.

    Examples:
        >>> compute_confusion(torch.tensor([0, 1, 1]), torch.tensor([0, 0, 1]), classes=2).tolist()
        [[1, 1], [0, 1]]
    """
    return (target * classes + prediction).bincount(minlength=classes**2).view(classes, classes)


def compute_classification_metrics(
    prediction: Tensor, target: Tensor, classes: Sequence[str]
) -> dict[str, Any]:
    """Compute the accuracy, and the recall of each class that occurs in `target`."""
    counts = compute_confusion(prediction, target, len(classes)).double()
    recall = zip(classes, (counts.diagonal() / counts.sum(1)).tolist(), strict=True)
    return {
        "accuracy": float(counts.trace() / counts.sum()),
        "recall": {name: value for name, value in recall if math.isfinite(value)},
    }
