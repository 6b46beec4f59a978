"""Comparing ids, and recognising columns of ids and row numbers, which are not features.

In a sorted table, a row number predicts the label perfectly, but it is useless on new rows.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..tables.arrays import Column, convert_to_text, match_cells, sample_cells, try_cast

#: A column is an id if its name contains one of these words.
ID_WORDS = {"id", "uid", "uuid", "guid", "idx", "rowid", "rownum", "objectid", "fid"}
#: A column is an id if its whole name matches this pattern.
ID_NAME = re.compile(r"index|row ?(number|num|no|nr|index|names?)|level 0|unnamed \d+")
#: A column of distinct integers is an id if its name has one of these suffixes.
ID_SUFFIX = re.compile(r"(id|\b(number|num|no|nr|key|code|index|row|serial))$")
#: With fewer rows, only `ID_WORDS` and `ID_NAME` apply: values can resemble indices by chance.
MIN_ROWS = 8
#: The maximum fraction of a range of row indices that filtering may have removed.
MAX_MISSING_FRACTION = 0.75

_INTEGER = r"\d{1,18}(?:[.,]0*)?"


def normalise_spelling(text: Column) -> Column:
    """Remove what a round trip through a number changes: leading zeros, and a trailing ".0"."""
    return pc.replace_substring_regex(text, r"^'?(-?)0*(\d+)(?:[.,]0*)?$", r"\1\2")


def normalise_id(text: Column) -> Column:
    """Apply `normalise_spelling`, and remove case, Unicode composition and exponents."""
    is_scientific = match_cells(text, r"\d(?:\.\d{15,})e\+\d+")  # as `numpy.savetxt` writes
    numbers = convert_to_text(pc.if_else(is_scientific, text, None).cast(pa.float64()))
    text = pc.if_else(is_scientific, numbers, text)
    return normalise_spelling(pc.utf8_lower(pc.utf8_normalize(text, "NFKD")))


def has_id_name(name: str) -> bool:
    """Whether a column is an id by its name alone."""
    words = split_words(name)
    return bool(ID_WORDS.intersection(words) or ID_NAME.fullmatch(" ".join(words)))


def is_identifier(name: str, column: Column) -> bool:
    """Whether a column of numbers is an id by its name, or a row number by its values.

    Examples:
        >>> is_identifier("customerID", pa.chunked_array([[17, 4]]))
        True
        >>> is_identifier("n", pa.chunked_array([np.arange(10)]))
        True
        >>> is_identifier("age", pa.chunked_array([[31, 58]]))
        False
    """
    if has_id_name(name):
        return True
    if len(column) < MIN_ROWS or column.null_count:
        return False
    sample = convert_to_text(sample_cells(column))
    if not match_cells(sample, _INTEGER).all() or len(pc.unique(sample)) < len(sample):
        return False
    integers = try_cast(column, pa.int64()) or try_cast(
        normalise_spelling(convert_to_text(column)), pa.int64()
    )
    if integers is None or not np.diff(np.sort(integers.to_numpy())).all():
        return False
    return _is_row_index(integers.to_numpy()) or bool(ID_SUFFIX.search(" ".join(split_words(name))))


def split_words(name: str) -> list[str]:
    """Split a column's name into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


def _is_row_index(values: np.ndarray) -> bool:
    """Whether distinct integers are consecutive in any order, or monotonic with limited gaps."""
    span = np.ptp(values) + 1
    if span == len(values):
        return True
    steps = np.diff(values)
    is_monotonic = (steps > 0).all() or (steps < 0).all()
    return bool(is_monotonic and len(values) >= (1 - MAX_MISSING_FRACTION) * span)
