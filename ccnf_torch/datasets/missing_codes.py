"""Recognising numbers such as -9999 that stand for a missing value."""

import numpy as np

from ..tables.table import Table

#: Runs of nines, and the limits of the integer and float types that rasters use.
_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 0.1, 0.01)]
USUAL_CODES = np.array(
    [*_NINES, 32767, 32768, 65535, 2**31 - 1, 2**31, 1e20, 1e30, 3.4028235e38, 9.96921e36]
)
RELATIVE_TOLERANCE = 1e-7
#: A code lies further from the other values than this multiple of their range.
MIN_GAP_RATIO = 3


def find_missing_code(values: np.ndarray) -> float | None:
    """Return the smallest or largest value if it is a usual code, and is apart from all others.

    Examples:
        >>> find_missing_code(np.array([1.5, -9999, 2.5]))
        -9999.0
        >>> find_missing_code(np.array([1, 999, 500]))
    """
    for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
        if not (np.abs(abs(extreme) / USUAL_CODES - 1) < RELATIVE_TOLERANCE).any():
            continue
        others = values[(values != extreme) & ~np.isnan(values)]
        if not len(others) or others.min() == others.max():
            continue
        is_far = np.abs(others - extreme).min() > MIN_GAP_RATIO * np.ptp(others)
        if is_far or extreme < 0 <= others.min():
            return float(extreme)
    return None


def record_missing_code(rows: Table, name: str, values: np.ndarray, setting: str) -> None:
    """Record the cells that hold an undeclared code. `setting` is what would declare it."""
    code = find_missing_code(values)
    if code is not None:
        problem = f"{name} is {code:.15g}, far from its other values; if that means missing, set"
        hint = f"{setting}=[{code:.15g}], and otherwise {setting}=[]"
        rows.record_problems(values == code, lambda _: f"{problem} {hint}")
