"""Inferring the columns that order the rows of a chain, and that separate its series."""

import numpy as np

from ..core.features import FeatureKind
from ..errors import InputError
from ..tables.arrays import factorize
from ..tables.names import normalise_column_name
from ..tables.table import Table

#: A column of numbers with one of these names is the time, if the rows are not in its order.
TIME_NAMES = {
    "date",
    "datetime",
    "timestamp",
    "year",
    "month",
    "week",
    "day",
    "period",
    "step",
    "t",
}
#: A table holds several series if more than this fraction of its rows repeat a time.
MAX_REPEATED_FRACTION = 0.25


def infer_time_column(rows: Table, kinds: dict[str, FeatureKind], group: np.ndarray) -> str | None:
    """Return the one column of dates or of unsorted times, or None if the rows are in order."""
    names = [name for name, kind in kinds.items() if kind == "date"]
    if not names:
        numbers = [name for name, kind in kinds.items() if kind == "number"]
        named = [name for name in numbers if normalise_column_name(name) in TIME_NAMES]
        names = [name for name in named if _is_unsorted_key(rows.parse_numbers(name), group)]
    if len(names) > 1:
        raise InputError(
            f"{rows.name} has several columns of times ({', '.join(names)}); name the one that "
            f"orders the rows, as in data.columns.time={names[0]}, or set it to null for file order"
        )
    return names[0] if names else None


def _is_unsorted_key(values: np.ndarray, group: np.ndarray) -> bool:
    order = np.argsort(group, kind="stable")
    steps = np.diff(values[order])[np.diff(group[order]) == 0]
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    return not is_sorted and not np.isnan(values).any() and not count_repeats(values, group)


def count_repeats(time: np.ndarray, group: np.ndarray) -> int:
    """Count the rows whose time equals that of an earlier row of their group."""
    order = np.lexsort((time, group))
    return int(((np.diff(time[order]) == 0) & (np.diff(group[order]) == 0)).sum())


def infer_series_column(
    rows: Table, time: np.ndarray, candidates: list[str], hint: str
) -> str | None:
    """Return the one column that separates rows with equal times, or None if few times repeat.

    Raises `InputError` if there is not exactly one. In `hint`, {} stands for a column's name.
    """
    repeat_count = count_repeats(time, np.zeros(len(time), int))
    if repeat_count <= MAX_REPEATED_FRACTION * len(time):
        return None
    # A measurement separates the rows too, but has far more values than there are series.
    max_level_count = 2 * np.unique(time, return_counts=True)[1].max()
    names = []
    for name in candidates:
        codes, levels = factorize(rows.read_strings(name, optional=True))
        if len(levels) <= max_level_count and not count_repeats(time, codes):
            names.append(name)
    if len(names) != 1:
        raise InputError(
            f"{repeat_count:,} rows of {rows.name} repeat a time, so it may hold several series; "
            + hint.format(names[0] if names else "COLUMN")
        )
    return names[0]
