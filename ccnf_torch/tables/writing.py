"""Writing CSV in which no text is run as a formula by a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterable
from typing import TextIO

#: The start of text that a spreadsheet would run as a formula, after any escaping apostrophes.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


def escape_cell(value: object) -> object:
    """Prepare a value for CSV: NaN becomes empty, and a formula gets a leading apostrophe."""
    if isinstance(value, float):
        return "" if math.isnan(value) else value
    if isinstance(value, str) and FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `escape_cell` puts before a formula."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_rows(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write rows as CSV, passing each value through `escape_cell`."""
    csv.writer(stream, lineterminator="\n").writerows(map(escape_cell, row) for row in rows)


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """The CSV text of `rows`.

    Examples:
        >>> print(format_csv([["name", "score"], ["=1+1", float("nan")]]), end="")
        name,score
        '=1+1,
    """
    stream = io.StringIO()
    write_rows(stream, rows)
    return stream.getvalue()
