"""Writing and reading back the CSV output of a command, whose first column names a file."""

import csv
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from ..errors import InputError

#: Options of `open` for outputs. A file name that is not valid Unicode must still round-trip.
TEXT_OPTIONS: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
#: Maximum header length, in characters. No command writes a longer header.
MAX_HEADER_LENGTH = 2**22


class StoredRow(NamedTuple):
    """A row of an existing output, both as parsed cells and as its exact text."""

    cells: list[str]
    text: str


@contextmanager
def open_output(path: Path | None, mode: str = "w") -> Iterator[Any]:
    """Open the file at `path` for writing, or yield standard output if `path` is None."""
    if path is None:
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(**TEXT_OPTIONS)
        yield sys.stdout
        return
    with path.open(mode, **TEXT_OPTIONS) as stream:
        yield stream


def read_stored_header(path: Path) -> list[str]:
    """Return the cells of a file's first line, or an empty list if the line is not CSV."""
    with path.open(**TEXT_OPTIONS) as file:
        try:
            return next(csv.reader([file.readline(MAX_HEADER_LENGTH)]), [])
        except csv.Error:
            return []


def read_stored_rows(path: Path) -> Iterator[StoredRow]:
    """Yield the rows below the header, except for a last row that is truncated and lacks cells."""
    lines: list[str] = []

    def record_lines(file: TextIO) -> Iterator[str]:
        for line in file:
            lines.append(line)
            yield line

    with path.open(**TEXT_OPTIONS) as file:
        header: Sequence[str] = ()
        try:
            for cells in csv.reader(record_lines(file)):
                text = "".join(lines)
                lines.clear()
                if not header:
                    header = cells
                elif cells and (text.endswith("\n") or len(cells) >= len(header)):
                    yield StoredRow(cells, text)
        except csv.Error as error:
            raise InputError(f"{path} is not valid CSV ({error}); choose another name") from None
