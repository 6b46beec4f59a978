"""The text that a run prints: its features at the start, and its metrics at the end."""

from pathlib import Path
from typing import Any

from ..datasets import Dataset
from ..fitting.folds import FOLD_DESCRIPTIONS
from .results import COMPARED_METRICS

LABEL_WIDTH = 24  # characters
CELL_WIDTH = 13  # characters
HEADINGS = {"mse": "MSE", "correlation": "correlation", "r2": "R²", "coverage90": "coverage90"}
EYE_LABELS = {"eyes_shut_found": "shut eyes found", "eyes_false_alarms": "open eyes called shut"}


def describe_inputs(dataset: Dataset, descriptor: str) -> str:
    """List the role of each column of a table or, for faces, name the descriptor and its length."""
    if dataset.columns is None:
        return f"features: {descriptor} ({dataset.samples.x.shape[1]:,} values a face)"
    names_by_role: dict[str, list[str]] = {}
    for name, role in dataset.roles.items():
        names_by_role.setdefault(role, []).append(name or '""')
    lines = [f"  {', '.join(names)} -> {role}" for role, names in names_by_role.items()]
    if any(role.startswith("unused") for role in names_by_role):
        lines.append("To use an unused column, list it in data.columns.features or .categories.")
    return "\n".join(["columns:", *lines])


def format_summary(name: str, metrics: dict[str, Any], has_edges: bool, checkpoint: Path) -> str:
    """Return the final table for the model `name`. `has_edges` adds the metrics without edges."""
    if "coverage90" in metrics:  # only a scored regression has this metric
        lines = _format_regression(name, metrics, has_edges)
    elif "accuracy" in metrics:
        lines = _format_classification(name, metrics)
    elif "validation_error" in metrics:
        lines = [_format_line("validation error", metrics["validation_error"])]
    else:
        lines = []
    lines.append(f"checkpoint: {checkpoint}")
    return "\n".join(lines)


def _format_regression(name: str, metrics: dict[str, Any], has_edges: bool) -> list[str]:
    lines = [_format_line("out of fold", *HEADINGS.values())]
    # Several targets get a line each. A single target's line has the model's name.
    by_target = metrics.get("targets", {name: metrics})
    for label, values in by_target.items():
        lines.append(_format_line(label, *(values[key] for key in HEADINGS)))
        if has_edges:
            lines.append(_format_comparison_line("  without edges", values, "without_edges"))
        if "mse_of_start" in values:
            lines.append(_format_comparison_line("  init=, rescaled", values, "of_start"))
        if "mse_mean_of_folds" in values:
            lines.append(_format_comparison_line("  mean of the folds", values, "mean_of_folds"))
    for key, label in EYE_LABELS.items():
        if key in metrics:
            lines.append(_format_line(label, f"{metrics[key]:.1%}"))
    if metrics["held_out"] != "groups":
        lines.append(FOLD_DESCRIPTIONS[metrics["held_out"]])
    return lines


def _format_classification(name: str, metrics: dict[str, Any]) -> list[str]:
    lines = [_format_line(f"{name}: accuracy", f"{metrics['accuracy']:.1%}")]
    for class_name, recall in metrics["recall"].items():
        lines.append(_format_line(f"  recall, {class_name}", f"{recall:.1%}"))
    if "early_exits" in metrics:
        lines.append(_format_line("  early exits", f"{metrics['early_exits']:.1%}"))
    return lines


def _format_comparison_line(label: str, values: dict[str, Any], suffix: str) -> str:
    return _format_line(label, *(values[f"{key}_{suffix}"] for key in COMPARED_METRICS))


def _format_line(label: str, *values: object) -> str:
    return label.ljust(LABEL_WIDTH) + "".join(
        _format_cell(value).rjust(CELL_WIDTH) for value in values
    )


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
