"""Matching the ends of edges to rows, by node ids in any usual spelling or by row numbers."""

import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..tables.arrays import Column, convert_to_text, factorize, is_text, sample_cells, try_cast
from ..tables.edge_files import ENDPOINT_COLUMNS
from ..tables.table import Table
from .identifiers import normalise_id

NOT_FOUND = -1
#: A column can hold the node ids if it has this fraction of a sample of the edges' ends.
MIN_MATCH_FRACTION = 0.9
#: Integer ids are looked up in an array if their range is below this multiple of their count.
MAX_RANGE_RATIO = 8


def join_ends(edges: Table) -> Column:
    """Return all sources and then all targets, as integers or strings."""
    ends = [edges[name] for name in ENDPOINT_COLUMNS]
    if ends[0].type != ends[1].type or not pa.types.is_integer(ends[0].type):
        ends = [edges.read_strings(name, optional=True) for name in ENDPOINT_COLUMNS]
    return pa.chunked_array([*ends[0].chunks, *ends[1].chunks], ends[0].type)


def match_ids(values: Column, ids: Column) -> np.ndarray:
    """Return the first index in `ids` of each value, or `NOT_FOUND`.

    A value without an exact match may match one id that differs in case, in leading zeros or in a
    trailing ".0".

    Examples:
        >>> ids = pa.chunked_array([["007", "7", "0159", "Rome"]])
        >>> match_ids(pa.chunked_array([["7", "159.0", "ROME", "07"]]), ids).tolist()
        [1, 2, 3, -1]
    """
    indices = _match_integers(*_remove_common_prefix(values, ids))
    if indices is not None:
        return indices
    values, ids = convert_to_text(values), convert_to_text(ids)
    indices = _find_indices(values, ids)
    is_unmatched = indices == NOT_FOUND
    if is_unmatched.any():
        distinct = pa.chunked_array([pc.unique(ids)])
        codes, keys = factorize(normalise_id(distinct))
        is_unambiguous = np.bincount(codes)[codes] == 1
        index_by_key = np.full(len(keys) + 1, NOT_FOUND)  # the last entry serves `NOT_FOUND`
        index_by_key[codes[is_unambiguous]] = _find_indices(distinct, ids)[is_unambiguous]
        key_indices = _find_indices(normalise_id(values.filter(is_unmatched)), keys)
        indices[is_unmatched] = index_by_key[key_indices]
    return indices


def match_ids_with_duplicates(values: Column, ids: Column) -> tuple[np.ndarray, np.ndarray]:
    """Return `match_ids` of the ids themselves and of `values`, and hash the ids only once."""
    if values.type != ids.type:
        values, ids = convert_to_text(values), convert_to_text(ids)
    indices = match_ids(pa.chunked_array([*ids.chunks, *values.chunks], ids.type), ids)
    return indices[: len(ids)], indices[len(ids) :]


def _remove_common_prefix(values: Column, ids: Column) -> tuple[Column, Column]:
    """Reduce ids such as N17 to their numbers, which match several times faster than text."""
    if not (is_text(values) and is_text(ids)):
        return values, ids
    prefix = (ids[0].as_py() or "").rstrip(string.digits)
    if not prefix or not all(
        pc.all(pc.starts_with(text, prefix)).as_py() for text in (ids, values)
    ):
        return values, ids
    length = len(prefix.encode())
    return pc.binary_replace_slice(values, 0, length, ""), pc.binary_replace_slice(
        ids, 0, length, ""
    )


def _match_integers(values: Column, ids: Column) -> np.ndarray | None:
    """Match without hashing, if all are integers and the ids are distinct and dense."""
    integer_ids = None if ids.null_count else try_cast(ids, pa.int64())
    if integer_ids is None or values.null_count:
        return None
    id_array = integer_ids.to_numpy()
    low, high = int(id_array.min()), int(id_array.max())
    integers = try_cast(values, pa.int64()) if high - low < MAX_RANGE_RATIO * len(ids) else None
    if integers is None:
        return None
    index_by_id = np.full(high - low + 2, NOT_FOUND)
    index_by_id[id_array - low] = np.arange(len(ids))
    if np.count_nonzero(index_by_id != NOT_FOUND) < len(ids):
        return None
    return index_by_id[integers.to_numpy().clip(low - 1, high + 1) - low]


def _find_indices(values: Column, ids: Column) -> np.ndarray:
    return pc.index_in(values, ids).fill_null(NOT_FOUND).to_numpy().astype(np.int64)


def match_row_numbers(ends: Column, row_count: int) -> tuple[np.ndarray, int]:
    """Return the row of each end, and the first row's number, which is 1 only if 0 cannot be."""
    indices = match_ids(ends, pa.chunked_array([np.arange(row_count + 1)]))
    first_number = int(indices.min() >= 1 and indices.max() == row_count)
    indices -= first_number
    indices[indices == row_count] = NOT_FOUND
    return indices, first_number


def infer_node_column(rows: Table, edges: Table, candidates: list[str], hint: str) -> str | None:
    """Return the one column whose values the edges name, or None if they are row numbers.

    Raises `InputError` if there are two readings. In `hint`, {} stands for a column's name.
    """
    ends = join_ends(edges)
    sample = sample_cells(ends)
    matches = {}
    for name in candidates:
        if _has_distinct_ids(rows[name]):
            indices = match_ids(sample, rows[name])
            if (indices != NOT_FOUND).mean() >= MIN_MATCH_FRACTION:
                matches[name] = indices
    if not matches:
        return None
    indices, first_number = match_row_numbers(ends, len(rows))
    readings = list(matches.values())
    if (indices != NOT_FOUND).all() and first_number == 0:
        readings.insert(0, match_row_numbers(sample, len(rows) + 1)[0])
    if any((reading != readings[0]).any() for reading in readings):
        options = [f"values of {name!r}" for name in matches]
        options += ["row numbers"] * (len(readings) - len(matches))
        raise InputError(
            f"the ends in {edges.name} may be {' or '.join(options)} in {rows.name}; "
            + hint.format(next(iter(matches)))
        )
    return None if len(readings) > len(matches) else next(iter(matches))


def _has_distinct_ids(column: Column) -> bool:
    """Whether a sample of the column has distinct values, and no fractions."""
    if column.null_count or pa.types.is_nested(column.type):
        return False
    sample = convert_to_text(sample_cells(column))
    has_fraction = pc.any(pc.match_substring_regex(sample, r"^-?\d*[.,]\d*[1-9]\d*$")).as_py()
    return not has_fraction and len(pc.unique(sample)) == len(sample)
