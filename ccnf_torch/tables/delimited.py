"""Reading delimited text, such as CSV, into Arrow string columns."""

import csv
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..errors import InputError, collapse_whitespace
from .arrays import Column, convert_to_text
from .names import normalise_column_name
from .table import Table

#: In order of preference, since a comma is the most likely to be part of a cell.
DELIMITERS = "\t;|,"
MAX_SNIFFED_CHARS = 10_000
#: The number of leading lines searched for the header, because titles and notes may precede it.
MAX_HEADER_LINES = 30
#: Arrow parses blocks of this size, so it also bounds the length of a row.
BLOCK_BYTES = 2**22
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_SPACE_PADDING = re.compile(rb"(?m)^ +| +(?=[ \r\n]|\Z)")
_TOTALS_ROW_LABEL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


class Layout(NamedTuple):
    """A file's column names and delimiter, and the number of lines before its first row."""

    header: list[str]
    delimiter: str
    skipped_line_count: int


def read_utf8(path: Path) -> bytes:
    """Return the content of a text file in UTF-8, without a byte-order mark."""
    content = path.read_bytes()
    if not content.isascii():
        # Statistical sniffers misread short tables, even valid UTF-8.
        try:
            content = content.decode(json.detect_encoding(content)).encode()
        except UnicodeDecodeError:  # Excel's default on Windows
            content = content.decode("cp1252", "replace").replace("\ufffd", "\0").encode()
    if b"\0" in content:
        raise InputError(f"{path} is not a text table; save it as CSV in UTF-8")
    return content


def list_layouts(path: Path, content: bytes) -> list[Layout]:
    """Return the layout that each leading line with any text would give as the header."""
    matches = zip(range(2 * MAX_HEADER_LINES), _LINE.finditer(content), strict=False)
    lines = [match[0].decode() for _, match in matches]
    layouts = []
    for index in range(min(MAX_HEADER_LINES, len(lines))):
        delimiter = _sniff_delimiter(lines[index:])
        reader = csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            header = [name.strip() for name in next(reader)]
            if any(header):
                layouts.append(Layout(header, delimiter, index + reader.line_num))
    if not layouts:
        raise InputError(f"{path} is empty")
    return layouts


def _sniff_delimiter(lines: list[str]) -> str:
    """Choose among the delimiters in the first line. Without any, spaces delimit."""
    candidates = "".join(mark for mark in DELIMITERS if mark in lines[0]) or " "
    if len(candidates) > 1:
        sniffer = csv.Sniffer()
        sniffer.preferred = list(DELIMITERS)
        with suppress(csv.Error):
            return sniffer.sniff("".join(lines[:10])[:MAX_SNIFFED_CHARS], candidates).delimiter
    return max(candidates, key=lines[0].count)


def find_header(path: Path, content: bytes, required: Sequence[str]) -> Layout:
    """Return the layout of the first line that names the most `required` columns."""
    keys = set(map(normalise_column_name, required))
    layouts = []
    for layout in list_layouts(path, content):
        if layout.delimiter == " ":  # or the line is one name
            layouts.append(layout._replace(header=[" ".join(layout.header).strip()], delimiter=","))
        layouts.append(layout)

    def rank_layout(layout: Layout) -> tuple[int, bool]:
        # A title such as "Scores by target" is a header only if no delimited line matches.
        match_count = len(keys.intersection(map(normalise_column_name, layout.header)))
        return match_count, layout.delimiter != " "

    return max(layouts, key=rank_layout)


def parse_rows(path: Path, content: bytes, layout: Layout) -> Table:
    """Parse the rows under a header, without the empty rows and the repetitions of the header."""
    header, delimiter, skipped_line_count = layout
    if delimiter == " ":
        content = _SPACE_PADDING.sub(b"", content)
    start = 0
    for _, match in zip(range(skipped_line_count), _LINE.finditer(content), strict=False):
        start = match.end()
    columns, cell_counts = _parse_records(path, pa.py_buffer(content)[start:], layout)
    line_numbers = skipped_line_count + 1 + np.arange(len(columns[0]))
    table = Table(path, header, columns, line_numbers, delimiter)
    if b'"' in content and len(table):
        _finish_quoted_cells(table, content)
    for row, count in cell_counts.items():
        table.record_problem(row, f"{count} cells under a header of {len(header)}")

    is_empty = _find_rows(table, [""] * len(header))
    if len(header) == 1:  # an empty line between values is a missing value
        is_empty &= np.cumsum(~is_empty[::-1])[::-1] == 0
    table.keep_rows(~is_empty & ~_find_rows(table, header))
    if not len(table):
        raise InputError(f"{path} has a header but no rows")
    _check_totals_row(table)
    return table


def _parse_records(
    path: Path, body: pa.Buffer, layout: Layout
) -> tuple[list[Column], dict[int, int]]:
    """Return the columns, with short rows padded, and the cell count of each overlong row."""
    width = len(layout.header)
    if not len(body):
        return [pa.chunked_array([], pa.string())] * width, {}
    names = [str(index) for index in range(width)]
    ragged_rows: dict[int, str] = {}

    def collect_row(row: pa.csv.InvalidRow) -> str:
        ragged_rows[row.number - 1] = row.text
        return "skip"

    try:
        table = pa.csv.read_csv(
            body,
            # Only a single thread can number the ragged rows.
            pa.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names),
            pa.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=collect_row,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        options = {"delimiter": layout.delimiter, "skipinitialspace": True}
        records = [next(csv.reader([text], **options), []) for text in ragged_rows.values()]  # type: ignore[arg-type]
    except (pa.ArrowInvalid, csv.Error) as error:
        cause = collapse_whitespace(error)
        raise InputError(f"{path} is not valid CSV; is a quote left open? ({cause})") from None
    if not records:
        return table.columns, {}

    padded = [(record + [""] * width)[:width] for record in records]
    extra = pa.table(
        [[cell or None for cell in cells] for cells in zip(*padded, strict=True)], table.schema
    )
    is_ragged = np.zeros(len(table) + len(extra), bool)
    is_ragged[list(ragged_rows)] = True
    order = np.argsort(np.argsort(is_ragged, kind="stable"))
    pairs = zip(ragged_rows, records, strict=True)
    cell_counts = {row: len(cells) for row, cells in pairs if "".join(cells[width:]).strip()}
    return pa.concat_tables([table, extra]).take(order).columns, cell_counts


def _finish_quoted_cells(table: Table, content: bytes) -> None:
    """Count the lines inside quoted cells, and remove the quotes that follow a space."""
    counts = np.zeros(len(table), int)
    for column in table.columns:
        counts += pc.count_substring(column, "\n").fill_null(0).to_numpy()
    if counts[-1] and content.count(b'"') % 2:
        line = table.line_numbers[-1] + counts[:-1].sum()
        raise InputError(f"{table.path} is not valid CSV; is a quote left open on line {line}?")
    table.line_numbers += np.cumsum(counts)
    if f'{table.delimiter} "'.encode() in content:
        pattern = r'^ +"(.*)"$'
        table.columns = [pc.replace_substring_regex(c, pattern, r"\1") for c in table.columns]


def _find_rows(table: Table, cells: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows whose trimmed cells equal `cells`."""
    mask = np.ones(len(table), bool)
    for column, cell in zip(table.columns, cells, strict=True):
        if not mask.any():
            break
        candidates = column if mask.all() else column.filter(mask)
        mask[mask] = pc.equal(convert_to_text(candidates), cell).to_numpy(False)
    return mask


def _check_totals_row(table: Table) -> None:
    first_column = table.columns[0]
    label = convert_to_text(first_column[-1:])[0].as_py()
    if (
        _TOTALS_ROW_LABEL.fullmatch(label)
        and pc.sum(pc.equal(convert_to_text(first_column), label)).as_py() == 1
    ):
        table.record_problem(-1, f"{label!r} looks like a row of totals; delete or rename it")
