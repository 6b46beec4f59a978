"""Inferring the kind of a table's feature columns, and reading them as one matrix."""

import hashlib
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.features import MAX_INDICATOR_LEVELS, Feature, FeatureKind
from ..tables.arrays import Column, convert_to_text, factorize, find_words, is_text, sample_cells
from ..tables.dates import has_compact_dates, has_date_format
from ..tables.numbers import FALSE_WORDS, TRUE_WORDS, is_number_like
from ..tables.table import Table
from .identifiers import normalise_spelling, split_words
from .missing_codes import find_missing_code

SECONDS_PER_DAY = 86_400
#: A category gets indicators if it has at most this many levels, or this many rows for each level.
MIN_INDICATOR_LEVELS = 8
MIN_ROWS_PER_INDICATOR = 20
#: The size of a level's hash, which must be exact in float64.
HASH_BYTES = 6
#: A number such as 202401 is a month only in a column with one of these words in its name.
DATE_WORDS = {"date", "datetime", "time", "day", "month", "period", "yyyymm", "yyyymmdd"}
#: The length of a date such as 20240131.
COMPACT_DAY_LENGTH = 8


def infer_kind(rows: Table, name: str) -> FeatureKind | None:
    """Infer a column's kind from its type or most of its cells. None if no cell is usable."""
    column = rows[name]
    if column.null_count == len(column) or pa.types.is_nested(column.type):
        return None
    if pa.types.is_dictionary(column.type):
        return "category"
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return "date"
    if not (
        is_text(column) or pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)
    ):
        return None
    cells = _sample_present_cells(rows, column)
    if not len(cells):
        return None
    if _are_compact_dates(rows, name, cells):
        return "date"
    if not is_text(column) or find_words(cells, TRUE_WORDS + FALSE_WORDS).all():
        return "number"
    is_number = is_number_like(cells)
    has_two_points = pc.count_substring(cells, ".").to_numpy() == 2  # as in 31.01.2024
    if (~is_number | has_two_points).mean() >= 0.5 and has_date_format(cells):
        return "date"
    return "number" if is_number.mean() >= 0.5 else "category"


def _sample_present_cells(rows: Table, column: Column) -> Column:
    cells = convert_to_text(sample_cells(column))
    is_missing = rows.find_missing(cells)
    if is_missing.all():  # the few values may lie outside the sample
        cells = convert_to_text(column)
        is_missing = rows.find_missing(cells)
    return sample_cells(cells.filter(~is_missing))


def _are_compact_dates(rows: Table, name: str, sample: Column) -> bool:
    if not has_compact_dates(sample):
        return False
    has_days = len(sample[0].as_py()) == COMPACT_DAY_LENGTH
    if not (has_days or DATE_WORDS.intersection(split_words(name))):
        return False
    cells = convert_to_text(rows[name])
    return has_compact_dates(cells.filter(~rows.find_missing(cells)))


def read_feature(rows: Table, name: str, feature: Feature, optional: bool = True) -> np.ndarray:
    """Read one column of `Samples.x`. Unless `optional`, missing numbers are problems."""
    if feature.kind == "category":
        codes, levels = factorize(rows.read_strings(name, optional=True))
        hashes = np.array(list(map(_hash_level, normalise_spelling(levels).to_pylist())), float)
        return np.where(rows.find_missing(levels), np.nan, hashes)[codes]
    if feature.kind == "date":
        return rows.read_dates(name, optional) / SECONDS_PER_DAY
    values = rows.read_numbers(name, optional)
    return (
        values
        if feature.missing_code is None
        else np.where(values == feature.missing_code, np.nan, values)
    )


def _hash_level(level: str) -> int:
    """Hash a level, so that its value is the same in every table without a vocabulary."""
    content = unicodedata.normalize("NFC", level).encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=HASH_BYTES).digest())


def read_features(
    rows: Table, names: Sequence[str], features: Sequence[Feature] | None
) -> np.ndarray:
    """Read the (rows, features) matrix of a model. Without `features`, no cell may be missing."""
    x = np.empty((len(rows), len(names)))
    for index, name in enumerate(names):
        feature = Feature() if features is None else features[index]
        x[:, index] = read_feature(rows, name, feature, optional=features is not None)
    return x


def fit_features(
    rows: Table, kinds: dict[str, FeatureKind], detect_codes: bool
) -> tuple[np.ndarray, list[Feature]]:
    """Read the columns of the given kinds, and choose the encoding of each. It uses no label."""
    x = np.empty((len(rows), len(kinds)))
    features = []
    for index, (name, kind) in enumerate(kinds.items()):
        values = read_feature(rows, name, Feature(kind))
        code = find_missing_code(values) if detect_codes and kind == "number" else None
        x[:, index] = values = values if code is None else np.where(values == code, np.nan, values)
        features.append(Feature(kind, _count_indicators(kind, values), code))
    return x, features


def _count_indicators(kind: FeatureKind, values: np.ndarray) -> int:
    if kind != "category":
        return int(np.isnan(values).any())
    level_count = len(pc.unique(values))
    limit = np.clip(
        len(values) // MIN_ROWS_PER_INDICATOR, MIN_INDICATOR_LEVELS, MAX_INDICATOR_LEVELS
    )
    return level_count if level_count <= limit else 0


def describe_feature(feature: Feature, values: np.ndarray) -> str:
    """Describe a feature's kind and its missing values.

    Examples:
        >>> describe_feature(Feature(indicator_count=1), np.array([0.5, np.nan]))
        'feature: number, 1 missing and imputed'
    """
    is_missing = np.isnan(values)
    parts = [str(feature.kind)]
    if feature.kind == "category":
        parts = [f"category of {len(pc.unique(values[~is_missing])):,} levels"]
    elif ((values == 0) | (values == 1) | is_missing).all():
        parts = ["true or false"]
    if is_missing.any():
        treatment = "as a level of their own" if feature.kind == "category" else "and imputed"
        parts.append(f"{is_missing.sum():,} missing {treatment}")
    if feature.missing_code is not None:
        parts.append(f"with {feature.missing_code:.15g} read as missing")
    return f"feature: {', '.join(parts)}"
