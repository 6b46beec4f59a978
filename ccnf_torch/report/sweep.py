"""A plot of the scores of several runs against the settings in which they differ."""

from collections.abc import Sequence
from typing import Any

from ..errors import InputError
from .comparison import METRIC_TITLES, Run, find_swept_settings
from .page import apply_style, create_figure, encode_png

#: An axis is logarithmic if its values are positive and max / min exceeds this ratio.
LOG_SCALE_RATIO = 20


def plot_sweep(runs: Sequence[Run]) -> bytes:
    """Draw a PNG with a panel for each setting that differs, and a point for each run."""
    settings = find_swept_settings(runs)
    metric = _find_shared_metric(runs)
    if not settings or metric is None:
        raise InputError("--plot needs runs that share a score and differ in a setting")
    scores = [run.metrics[metric] for run in runs]
    with apply_style():
        figure = create_figure(3.6 * len(settings), 3.2)
        for index, setting in enumerate(settings, 1):
            axes = figure.add_subplot(
                1, len(settings), index, xlabel=setting, ylabel=METRIC_TITLES[metric]
            )
            values: list[Any] = [run.choices.get(setting, "default") for run in runs]
            try:
                values = [float(value) for value in values]
            except ValueError:  # the values are categories
                axes.margins(x=0.2)
            else:
                if min(values) > 0 and max(values) > LOG_SCALE_RATIO * min(values):
                    axes.set_xscale("log")
                    axes.xaxis.set_major_formatter("{x:g}")
            axes.scatter(values, scores)
        return encode_png(figure)


def _find_shared_metric(runs: Sequence[Run]) -> str | None:
    for metric in METRIC_TITLES:
        if all(run.metrics.get(metric) is not None for run in runs):
            return metric
    return None
