"""Parsing dates, in the one format that fits a column, as seconds since 1970."""

__lazy_modules__ = ["pandas"]

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Column, match_cells

#: ISO 8601 with at least a month, or in the compact form with a day.
_ISO = re.compile(r"\d{4}-\d\d(-\d\d([T ].*)?)?|\d{8}(T.*)?")
_QUARTER = re.compile(r"\d{4}-?Q[1-4]")
_DAY_FORMATS = [
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y/%m", "%Y%m", "%m/%Y", "%d.%m.%Y", "%d.%m.%y"),
    *(order + year for order in ("%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-") for year in ("%Y", "%y")),
    *("%d-%b-%Y", "%d-%b-%y", "%b-%y", "%b-%Y"),
    *(
        form.format(month)
        for form in ("%d {} %Y", "{} %d, %Y", "{} %d %Y", "{} %Y")
        for month in ("%b", "%B")
    ),
]
_CLOCK_FORMATS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]
_FORMATS = [*_DAY_FORMATS, *map(" ".join, product(_DAY_FORMATS, _CLOCK_FORMATS)), *_CLOCK_FORMATS]
#: A date from 1800 to 2199 that is written as a number: 20240131, or 202401 for a month.
COMPACT_DATE = r"(?:1[89]|2[01])\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])?"
#: The number of leading cells that may propose a format, in case the first one is a stray.
_PROPOSING_CELL_COUNT = 3
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class AmbiguousDateError(ValueError):
    """Both the day and the month could come first. The argument is the index of one such cell."""


def convert_to_seconds(column: Column) -> np.ndarray:
    """Convert an Arrow date, timestamp, time or duration column to seconds, with NaN for null."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    integer_type = pa.int32() if column.type.bit_width == 32 else pa.int64()
    counts = column.cast(integer_type).cast(pa.float64(), safe=False).to_numpy()
    return counts / _UNITS_PER_SECOND[column.type.unit]


def parse_dates(text: Column) -> np.ndarray:
    """Parse strings in the format that fits most of them, with NaN for the others and for null.

    A date without an offset is in UTC. Raises `AmbiguousDateError` if two formats fit equally well.

    Examples:
        >>> parse_dates(pa.chunked_array([["02/01/1970", "13/01/1970"]])) / 86400
        array([ 1., 12.])
    """
    leading = text.drop_null()[:_PROPOSING_CELL_COUNT].to_pylist()
    formats = dict.fromkeys(form for cell in leading for form in _list_formats(cell))
    readings = [_parse_format(text, form) for form in formats]
    if not readings:
        return np.full(len(text), np.nan)
    failure_counts = [np.isnan(seconds).sum() for seconds in readings]
    best, *others = [
        r for r, n in zip(readings, failure_counts, strict=True) if n == min(failure_counts)
    ]
    for other in others:
        differences = np.flatnonzero(np.abs(other - best) > 0)
        if len(differences):
            raise AmbiguousDateError(differences[0])
    return best


def has_date_format(text: Column) -> bool:
    """Whether most cells of a sample look like dates."""
    try:
        return bool(np.isfinite(parse_dates(text)).mean() > 0.5)
    except AmbiguousDateError:
        return True


def has_compact_dates(text: Column) -> bool:
    """Whether all cells are dates such as 20240131, or all are months such as 202401."""
    is_uniform = len(pc.unique(pc.binary_length(text))) == 1
    return is_uniform and bool(match_cells(text, COMPACT_DATE).all())


def _list_formats(cell: str) -> list[str]:
    if _ISO.fullmatch(cell):
        return ["ISO8601"]
    if _QUARTER.fullmatch(cell):
        return ["mixed"]
    formats = []
    for form in _FORMATS if re.search(r"\d\d", cell) else []:
        with suppress(ValueError):
            datetime.strptime(cell, form)
            formats.append(form)
    return formats


def _parse_format(text: Column, form: str) -> np.ndarray:
    dates = pd.to_datetime(text.to_pandas(), format=form, utc=True, errors="coerce")
    return convert_to_seconds(pa.chunked_array([pa.array(dates)]))
