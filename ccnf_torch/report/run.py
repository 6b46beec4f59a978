"""The `report.html` of a training run: its metrics, its figures and its worst predictions."""

from collections.abc import Callable, Iterator
from typing import Any

from matplotlib.figure import Figure

from ..core.registry import Registry
from ..datasets import Dataset
from ..inference.checkpoint import Checkpoint
from ..models import Answer
from . import regression
from .page import apply_style, create_figure, encode_data_uri, encode_png, render_page

#: A figure that is wider than this many inches takes a whole row of the page.
WIDE_FIGURE_INCHES = 6
#: For each kind of label other than numbers, the function that yields its titled figures.
FIGURES: Registry[Callable[..., Iterator[tuple[str, Figure]]]] = Registry("figures")
#: For each kind of input, the function that describes the rows with the largest errors.
EXAMPLES: Registry[Callable[..., list[dict[str, Any]]]] = Registry("examples")


def render_run_report(
    checkpoint: Checkpoint,
    dataset: Dataset,
    answer: Answer | None,
    fold_description: str,
    curves: list[list[float]],
    selected_settings: dict[str, dict[str, Any]],
) -> bytes:
    """Render the report of a training run as a self-contained HTML page.

    `answer` has the out-of-fold predictions, if any. `curves` has the loss per epoch of each stage
    of the final fit. `selected_settings` has the values that each fit's search selected.
    """
    figures = []
    with apply_style():
        for title, figure in _plot_figures(checkpoint, dataset, answer, curves):
            is_wide = figure.get_figwidth() > WIDE_FIGURE_INCHES
            figures.append((title, encode_data_uri(encode_png(figure)), is_wide))
    worst = []
    if answer and dataset.images is not None:
        worst = EXAMPLES["photos"](dataset, answer)

    header = checkpoint.header
    features = header.pipeline["features"]["type"] if header.pipeline else "columns"
    metrics_by_target = header.metrics.get("targets", {})
    return render_page(
        "run.html",
        title=f"{header.model['type']} on {features}, data {header.data}",
        metrics=_select_floats(header.metrics),
        targets={name: _select_floats(metrics) for name, metrics in metrics_by_target.items()},
        meaning=fold_description,
        columns=header.columns.features if header.columns else [],
        figures=figures,
        worst=worst,
        chosen=selected_settings if any(selected_settings.values()) else {},
    )


def _select_floats(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


def _plot_figures(
    checkpoint: Checkpoint, dataset: Dataset, answer: Answer | None, curves: list[list[float]]
) -> Iterator[tuple[str, Figure]]:
    if dataset.classes:
        yield from FIGURES["classes"](checkpoint, dataset, answer.main if answer else None)
    elif answer:
        yield from regression.plot_regression(dataset, answer)
    if any(curves):
        yield "Loss of the final fit", _plot_loss(curves)
    weights = checkpoint.model.edge_weights()
    if weights:
        yield "Learned edge weights", _plot_edge_weights(weights)


def _plot_loss(curves: list[list[float]]) -> Figure:
    figure = create_figure()
    axes = figure.add_subplot(xlabel="epoch (for L-BFGS, 20 iterations)", ylabel="loss a row")
    for stage, curve in enumerate(curves, 1):
        axes.plot(range(1, len(curve) + 1), curve, ".-", label=f"stage {stage}")
    if len(curves) > 1:
        axes.legend()
    return figure


def _plot_edge_weights(weights: dict[str, float]) -> Figure:
    figure = create_figure()
    axes = figure.add_subplot(ylabel="β / Σα (a row's own prediction pulls with 1)")
    bars = axes.bar(list(weights), list(weights.values()), width=0.5)
    axes.bar_label(bars, fmt="%.3g")
    return figure
