"""Reading a table from a file of any supported format, or from a DataFrame."""

__lazy_modules__ = ["pandas", "pyarrow.parquet", "ccnf_torch.tables.geometry"]

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Union

import pandas as pd
from pyarrow.parquet import ParquetFile

from ..errors import InputError, collapse_whitespace
from .delimited import find_header, parse_rows, read_utf8
from .frames import convert_arrow_table, convert_frame
from .geometry import parse_geojson
from .names import describe_missing_columns, normalise_column_name
from .suffixes import EXCEL, GEOJSON, PARQUET
from .table import Table

Source = Union[Path, "pd.DataFrame"]

MAX_BYTES = 8_000_000_000


def read_table(source: Source, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read a CSV, Excel, Parquet or GeoJSON file, or a DataFrame.

    In CSV and Excel files, the header is the first line that names the most `required` and
    `optional` columns. Raises `InputError` if the table is unreadable, has no rows, or lacks a
    required column.
    """
    if not isinstance(source, Path):
        table = convert_frame(source)
    elif source.suffix.lower() in PARQUET:
        with _translate_errors(check_file(source)), ParquetFile(source) as file:
            table = convert_arrow_table(source, file.read())
    elif source.suffix.lower() in GEOJSON:
        table = parse_geojson(source, read_utf8(check_file(source)))
    else:
        content = read_delimited_text(source)
        layout = find_header(source, content, [*required, *optional])
        require_columns(source, layout.header, required)
        return parse_rows(source, content, layout)
    require_columns(table.path, table.header, required)
    if not len(table):
        raise InputError(f"{table.path} has no rows")
    return table


def read_delimited_text(path: Path) -> bytes:
    """Return a text file in UTF-8, or a workbook's first sheet as CSV with its rows as lines."""
    check_file(path)
    if path.suffix.lower() not in EXCEL:
        return read_utf8(path)
    with _translate_errors(path):
        sheet = pd.read_excel(path, engine="calamine", header=None, dtype=object, na_filter=False)
    return sheet.to_csv(header=False, index=False).encode()


def check_file(path: Path) -> Path:
    """Return `path`, or raise `InputError` if it is not a file, is empty or is too large."""
    if not path.is_file():
        problem = "a directory, not a table" if path.is_dir() else "not found"
        raise InputError(f"{path} is {problem}")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**9} GB for a table")
    return path


def require_columns(path: Path, header: Sequence[str], required: Sequence[str]) -> None:
    """Raise `InputError` unless `header` has all the `required` columns."""
    present = set(map(normalise_column_name, header))
    missing = [name for name in required if normalise_column_name(name) not in present]
    if missing:
        raise InputError(describe_missing_columns(path, list(dict.fromkeys(missing)), header))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each engine has errors of its own
        cause = collapse_whitespace(error)
        raise InputError(f"{path} cannot be read as {path.suffix} ({cause})") from None
