"""Operations on Arrow columns that the parsers share."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

type Column = pa.ChunkedArray

#: What spreadsheets, R and pandas write for a missing value, in lower case.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat")
#: The number of cells from which a column's type or format is inferred.
SAMPLE_SIZE = 2000


def is_text(column: Column) -> bool:
    """Whether the column holds strings."""
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def sample_cells(column: Column) -> Column:
    """Return at most `SAMPLE_SIZE` evenly spaced cells that are not null."""
    column = column.drop_null() if column.null_count else column
    step = -(-len(column) // SAMPLE_SIZE)
    if step < 2:
        return column
    # `take` on the whole column would first copy its chunks into one.
    chunks = [chunk.take(np.arange(0, len(chunk), step)) for chunk in column.chunks]
    return pa.chunked_array(chunks, column.type)


def try_cast(column: Column, data_type: pa.DataType) -> Column | None:
    """Return the column as `data_type`, or None if a cell does not convert exactly."""
    try:
        column[:SAMPLE_SIZE].cast(data_type)  # a cast in which many cells fail is slow
        return column.cast(data_type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def convert_to_text(column: Column) -> Column:
    """Return the cells as trimmed strings, with "" for null. The float 7.0 becomes "7"."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = try_cast(column, pa.int64()) or column
    if pa.types.is_timestamp(column.type):
        column = try_cast(column, pa.timestamp("s", column.type.tz)) or column
    text = try_cast(column, pa.string())
    if text is None:  # lists, structs and bytes
        cells = [None if cell is None else str(cell) for cell in column.to_pylist()]
        text = pa.chunked_array([cells], pa.string())
    trimmed = pc.utf8_trim_whitespace(text)
    return trimmed.fill_null("") if trimmed.null_count else trimmed


def find_words(text: Column, words: tuple[str, ...]) -> np.ndarray:
    """Return a mask of the cells that equal one of the lower-case `words`, in any case."""
    return pc.is_in(pc.ascii_lower(text), pa.array(words, pa.string())).to_numpy(False)


def match_cells(text: Column, pattern: str) -> np.ndarray:
    """Return a mask of the cells that match the regular expression `pattern` as a whole."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False).to_numpy(False)


def factorize(column: Column) -> tuple[np.ndarray, Column]:
    """Return each cell's index among the distinct values, and those in order of appearance."""
    encoded = pc.dictionary_encode(column, null_encoding="encode").combine_chunks()
    return encoded.indices.to_numpy().astype(np.int64), pa.chunked_array([encoded.dictionary])
