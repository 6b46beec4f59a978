"""Tables that compare runs, as in Tables III and IV of Yusufu et al., with a paired bootstrap."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..datasets.base import encode_labels
from ..errors import InputError
from ..inference.checkpoint import FILE_NAME
from ..tables.formats import read_table

RUN_FILES = (FILE_NAME, "metrics.json", "predictions.csv", "run.json")
METRIC_TITLES = {
    "mse": "Mean squared error",
    "correlation": "Correlation",
    "mse_mean_of_folds": "Mean squared error, averaged over folds",
    "correlation_mean_of_folds": "Correlation, averaged over folds",
    "r2": "R², averaged over the targets",
    "accuracy": "Accuracy",
    "validation_error": "Inner validation error",
}
DIFFERENCES_TITLE = "Differences, with 95% intervals from resampling whole groups"
DIFFERENCE_HEADINGS = {"mse": ["MSE", "Correlation"], "accuracy": ["Accuracy"]}
#: In a row or column with more runs than this, each is compared only with the best one.
MAX_RUNS_FOR_ALL_PAIRS = 3
RESAMPLE_COUNT = 2000
INTERVAL_QUANTILES = (0.025, 0.975)
MIN_COLUMN_WIDTH = 3  # characters

#: The labels of a run's row and column in a table.
Cell = tuple[str, str]


@dataclass(eq=False)
class Run:
    """A finished run: its directory, its command-line choices and its `metrics.json`."""

    folder: Path
    choices: dict[str, str]
    metrics: dict[str, Any]

    @cached_property
    def group_sums(self) -> "GroupSums":
        """The run's out-of-fold predictions, reduced to the sums that the bootstrap needs."""
        table = read_table(self.folder / "predictions.csv", ["group", "target", "prediction"])
        groups = table.read_text("group", optional=True)
        targets = table.read_text("target")
        if "accuracy" in self.metrics:  # a classifier: count the correct rows
            terms = [np.array(targets) == np.array(table.read_text("prediction"))]
        else:
            # Labels y and predictions p are both shifted by the labels' mean. That changes neither
            # the MSE nor the correlation, and avoids rounding errors in the sums of squares.
            labels = table.read_numbers("target")
            y = labels - labels.mean()
            p = table.read_numbers("prediction") - labels.mean()
            terms = [y, p, y * y, p * p, y * p]
        # If the folds were made of a graph's nodes or of blocks of rows, the column "unit" names
        # each row's node or block. The bootstrap then resamples these in place of the groups.
        units = table.read_text("unit") if "unit" in table else groups
        index = encode_labels(units).numpy()
        counts = np.bincount(index)
        sums = [np.bincount(index, weights=term) for term in terms]
        return GroupSums(groups + targets, np.stack([counts, *sums], 1))


class GroupSums(NamedTuple):
    """Sums over each group's rows, from which a metric follows for any resample of the groups.

    Attributes:
        fingerprint: The groups and labels of the rows. Two runs are paired only if these are equal.
        sums: (groups, sums) First the number of rows. Then, for a classifier, the number of correct
            rows; for a regressor with label y and prediction p, the sums of y, p, y², p² and y p.
    """

    fingerprint: list[str]
    sums: np.ndarray


def find_runs(directories: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """Return the finished runs in or below `directories`, and a message for each other run."""
    runs = []
    problems = []
    for root in directories:
        # Shorter paths come first, so that run 2 comes before run 10.
        files = sorted(root.rglob("run.json"), key=lambda path: (len(str(path)), path))
        if not files:
            raise InputError(f"{root} holds no run")
        for file in files:
            directory = file.parent
            try:
                choices = json.loads(file.read_bytes())
                settings = " ".join(f"{key}={value}" for key, value in choices.items())
                error_file = directory / "error.txt"
                if (directory / FILE_NAME).exists():
                    metrics = json.loads((directory / "metrics.json").read_bytes())
                    runs.append(Run(directory, choices, metrics))
                elif error_file.exists():
                    reason = error_file.read_text("utf-8").splitlines()[0]
                    problems.append(f"failed: {directory} ({settings}): {reason}")
                else:
                    problems.append(f"unfinished: {directory} ({settings})")
            except (ValueError, AttributeError, IndexError):
                problems.append(f"damaged: {directory}")
    return runs, problems


def find_swept_settings(runs: Sequence[Run]) -> list[str]:
    """Return the names of the settings in which the runs differ, in order of first appearance."""
    names = _deduplicate(name for run in runs for name in run.choices)
    return [name for name in names if len({run.choices.get(name) for run in runs}) > 1]


def format_comparison(runs: Sequence[Run]) -> str:
    """Tabulate the runs' metrics and their differences in Markdown, aligned for a terminal too.

    Each metric gets a table, with a row for each model and a column for each kind of features.

    Examples:
        >>> run = Run(Path("a"), {"model": "ccnf", "features": "hrff"}, {"correlation": 0.8})
        >>> print(format_comparison([run]))
        Correlation
        <BLANKLINE>
        |      | hrff  |
        | ---- | ----- |
        | ccnf | 0.800 |
    """
    grid = _build_grid(runs)
    rows = _deduplicate(row for row, _ in grid)
    columns = _deduplicate(column for _, column in grid)

    sections = []
    for metric in _select_metrics(runs):
        values = {cell: run.metrics.get(metric) for cell, run in grid.items()}
        if any(value is not None for value in values.values()):
            sections.append(
                f"{METRIC_TITLES[metric]}\n\n{_format_metric_table(values, rows, columns)}"
            )
    if not sections:
        raise InputError("these runs have no scores, since they were made with cv=none")

    for metric, headings in DIFFERENCE_HEADINGS.items():
        scored = {cell: run for cell, run in grid.items() if metric in run.metrics}
        body = []
        for line in _iterate_columns_and_rows(scored, rows, columns):
            for first, second in _select_pairs(line, metric):
                differences = _format_differences(line[first], line[second], len(headings))
                body.append([", ".join(first), ", ".join(second), *differences])
        if body:
            table = _format_markdown_table(["Run", "minus", *headings], body)
            sections.append(f"{DIFFERENCES_TITLE}\n\n{table}")
    return "\n\n".join(sections)


def bootstrap_differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the differences between two runs' metrics, with 95% percentile intervals.

    `first` and `second` are the `GroupSums.sums` of two runs on the same rows. Whole groups are
    resampled, and both runs get the same resamples. The seed is fixed.

    Returns:
        (metrics, 3) The first run's metric minus the second's, and the interval's two ends. The
        metrics are MSE and correlation for regressors, and accuracy for classifiers.

    Examples:
        In each of two groups of four rows, the first classifier gets one more row right:

        >>> bootstrap_differences(np.array([[4, 4], [4, 3]]), np.array([[4, 3], [4, 2]])).tolist()
        [[0.25, 0.25, 0.25]]
    """
    generator = np.random.default_rng(0)
    group_count = len(first)
    both = np.stack([first, second])  # (2, groups, sums)
    totals = [both.sum(1)]  # the actual sample, followed by the resamples
    for _ in range(RESAMPLE_COUNT):
        indices = generator.integers(group_count, size=group_count)
        draw_counts = np.bincount(indices, minlength=group_count)
        totals.append(draw_counts.astype(float) @ both)
    metrics = _compute_metrics(np.stack(totals).T)  # (metrics, 2, 1 + RESAMPLES)
    differences = metrics[:, 0] - metrics[:, 1]
    low, high = np.quantile(differences[:, 1:], INTERVAL_QUANTILES, axis=1)
    return np.column_stack([differences[:, 0], low, high])


def _compute_metrics(sums: np.ndarray) -> np.ndarray:
    """Map (sums, ...), as in `GroupSums`, to (metrics, ...): accuracy, or MSE and correlation."""
    means = sums[1:] / sums[0]
    if len(means) == 1:  # a classifier, whose one mean is its accuracy
        return means
    y, p, yy, pp, yp = means
    with np.errstate(all="ignore"):  # a constant has no correlation
        mse = yy + pp - 2 * yp
        correlation = (yp - y * p) / np.sqrt((yy - y * y) * (pp - p * p))
    return np.stack([mse, correlation])


def _build_grid(runs: Sequence[Run]) -> dict[Cell, Run]:
    """Index the runs by (model and swept settings, features). A collision appends the directory."""
    swept_names = [name for name in find_swept_settings(runs) if name not in ("model", "features")]
    grid: dict[Cell, Run] = {}
    for run in runs:
        settings = [f"{name}={run.choices[name]}" for name in swept_names if name in run.choices]
        row = " ".join([run.choices["model"], *settings])
        column = run.choices["features"]
        if (row, column) in grid:
            row = f"{row} ({run.folder})"
        grid[row, column] = run
    return grid


def _select_metrics(runs: Sequence[Run]) -> list[str]:
    redundant = set()
    if any({"mse", "r2", "accuracy"} & run.metrics.keys() for run in runs):
        redundant.add("validation_error")
    if not any("targets" in run.metrics for run in runs):
        redundant.add("r2")
    return [metric for metric in METRIC_TITLES if metric not in redundant]


def _format_metric_table(values: dict[Cell, Any], rows: list[str], columns: list[str]) -> str:
    body = []
    for row in rows:
        scores = [values.get((row, column)) for column in columns]
        texts = ["" if score is None else f"{score:#.3g}" for score in scores]
        body.append([row, *texts])
    return _format_markdown_table(["", *columns], body)


def _iterate_columns_and_rows(
    grid: dict[Cell, Run], rows: list[str], columns: list[str]
) -> Iterator[dict[Cell, Run]]:
    for column in columns:
        yield {cell: run for cell, run in grid.items() if cell[1] == column}
    for row in rows:
        yield {cell: run for cell, run in grid.items() if cell[0] == row}


def _select_pairs(line: dict[Cell, Run], metric: str) -> list[tuple[Cell, Cell]]:
    if len(line) <= MAX_RUNS_FOR_ALL_PAIRS:
        return [(later, earlier) for earlier, later in combinations(line, 2)]
    choose_best = min if metric == "mse" else max
    best = choose_best(line, key=lambda cell: line[cell].metrics[metric])
    return [(cell, best) for cell in line if cell != best]


def _format_differences(first: Run, second: Run, metric_count: int) -> list[str]:
    if first.group_sums.fingerprint != second.group_sums.fingerprint:
        return ["not the same rows"] * metric_count
    intervals = bootstrap_differences(first.group_sums.sums, second.group_sums.sums)
    return [f"{difference:+.3f} [{low:+.3f}, {high:+.3f}]" for difference, low, high in intervals]


def _format_markdown_table(header: list[str], body: list[list[str]]) -> str:
    rows = []
    widths = [MIN_COLUMN_WIDTH] * len(header)
    for row in [header, *body]:
        escaped = [text.replace("|", "\\|") for text in row]
        widths = [max(width, len(text)) for width, text in zip(widths, escaped, strict=True)]
        rows.append(escaped)
    rows.insert(1, ["-" * width for width in widths])

    lines = []
    for row in rows:
        padded = [text.ljust(width) for text, width in zip(row, widths, strict=True)]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def _deduplicate(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
