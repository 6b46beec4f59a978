"""Figures of out-of-fold predictions against their labels."""

import math
from collections.abc import Iterator

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ..datasets import Dataset
from ..models import Answer, Estimates, metrics
from ..models.base import sum_by_group
from .maps import plot_maps
from .page import GREY, create_figure

MAX_POINTS = 5000
#: Labels are binned by integers if their range is within these limits.
INTEGER_BIN_SPANS = (3, 8)
#: The approximate number of bins otherwise.
LABEL_BIN_COUNT = 5


def plot_regression(dataset: Dataset, answer: Answer[Estimates]) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with its title. With several targets, a title starts with the target."""
    for name, output, labels in answer.zip_labels(dataset.samples.y):
        prefix = f"{name}: " if len(answer.targets) > 1 else ""
        for title, figure in _plot_target(dataset, output, labels):
            yield prefix + title, figure


def _plot_target(
    dataset: Dataset, output: Estimates, labels: Tensor
) -> Iterator[tuple[str, Figure]]:
    samples = dataset.samples
    coordinates = dataset.columns.position if dataset.columns else None
    if samples.position is not None and coordinates and len(coordinates) > 1:
        yield "Held-out rows on the map", plot_maps(output, labels, samples.position, coordinates)

    rows = output.find_scored_rows(labels)
    y = labels[rows]
    mean = output.mean[rows]
    squared_error = (mean - y).square()
    yield "Predicted against true", _plot_scatter(y, mean)

    bins, names = _bin_labels(y)
    yield "Error by level", _plot_error_by_bin(squared_error, bins, names, "label, rounded")

    group_size = sum_by_group(torch.ones_like(labels), samples.group)[rows]
    bins, names = _bin_sizes(group_size)
    if len(names) > 1:
        yield (
            "Error by group size",
            _plot_error_by_bin(squared_error, bins, names, "rows in the group"),
        )

    yield "Interval coverage", _plot_coverage(y, mean, output.std[rows])


def _plot_scatter(y: Tensor, mean: Tensor) -> Figure:
    figure = create_figure()
    axes = figure.add_subplot(xlabel="label", ylabel="prediction")
    stride = math.ceil(len(y) / MAX_POINTS)
    axes.scatter(y[::stride], mean[::stride], s=8, alpha=0.35, linewidths=0)
    limits = [y.min(), y.max()]
    axes.plot(limits, limits, "--", color=GREY, linewidth=1)
    return figure


def _bin_labels(y: Tensor) -> tuple[Tensor, dict[float, str]]:
    """Round labels to multiples of a convenient width. Returns each row's bin, and the bins' names.

    Examples:
        >>> _bin_labels(torch.tensor([0.0, 18.0, 23.0, 100.0]))
        (tensor([0., 1., 1., 5.]), {0.0: '0', 1.0: '20', 5.0: '100'})
    """
    span = float(y.max() - y.min())
    min_span, max_span = INTEGER_BIN_SPANS
    width = float(f"{span / LABEL_BIN_COUNT:.1g}")  # one significant digit
    if width == 0 or min_span <= span <= max_span:
        width = 1.0
    bins = (y / width + 0.5).floor()
    # Adding 0 turns -0.0 into 0.0.
    return bins, {key: f"{key * width + 0:g}" for key in bins.unique().tolist()}


def _bin_sizes(size: Tensor) -> tuple[Tensor, dict[float, str]]:
    """Bin sizes by powers of two. Returns each row's bin, and the bins' names.

    Examples:
        >>> _bin_sizes(torch.tensor([1.0, 3.0, 9.0]))
        (tensor([0., 1., 3.]), {0.0: '1', 1.0: '2–3', 3.0: '8–15'})
    """
    bins = size.log2().floor()
    names = {}
    for power in bins.unique().tolist():
        names[power] = f"{2**power:.0f}–{2 ** (power + 1) - 1:.0f}" if power else "1"
    return bins, names


def _plot_error_by_bin(
    squared_error: Tensor, bins: Tensor, names: dict[float, str], xlabel: str
) -> Figure:
    figure = create_figure()
    axes = figure.add_subplot(xlabel=xlabel, ylabel="MSE")
    errors_by_bin = [squared_error[bins == key] for key in names]
    heights = [float(errors.mean()) for errors in errors_by_bin]
    bars = axes.bar(list(names.values()), heights, width=0.7)
    axes.bar_label(bars, [f"n={len(errors):,}" for errors in errors_by_bin], fontsize=7)
    return figure


def _plot_coverage(y: Tensor, mean: Tensor, std: Tensor) -> Figure:
    nominal = torch.linspace(0.02, 0.98, 25)
    # The half-width of each interval, in standard deviations of a Gaussian.
    z_scores = (math.sqrt(2) * nominal.erfinv()).tolist()
    figure = create_figure()
    axes = figure.add_subplot(xlabel="stated interval", ylabel="share of labels in it")
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    axes.plot(nominal, [metrics.compute_coverage(mean, std, y, z) for z in z_scores], ".-")
    return figure
