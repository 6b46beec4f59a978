"""Reading a graph's edges as a table with the columns `source` and `target`."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..core.console import log_message
from ..errors import InputError
from .delimited import Layout, list_layouts, parse_rows, read_utf8
from .formats import Source, check_file, read_delimited_text, read_table, require_columns
from .names import normalise_column_name
from .suffixes import PARQUET
from .table import Table

ENDPOINT_COLUMNS = ("source", "target")
#: The names that common tools give to the two ends, as normalised names.
ENDPOINT_SPELLINGS = [
    ENDPOINT_COLUMNS,
    ("from", "to"),
    ("src", "dst"),
    ("node1", "node2"),
    ("id1", "id2"),
    ("fromnodeid", "tonodeid"),
    ("origin", "destination"),
    ("focal", "neighbor"),
    ("u", "v"),
    ("i", "j"),
]
_COMMENT = re.compile(rb"(?m)^[#%][^\r\n]*")
#: NetworkX appends each edge's attributes as a dictionary.
_ATTRIBUTES = re.compile(
    rb"(?m)[ \t,]\{(?:[^\r\n]*'weight': (?:np\.\w+\()?([^,})]+))?[^\r\n]*\}(?=\r?$)"
)


def read_edge_table(source: Source) -> Table:
    """Read a table of edges, a GAL file, or a list of pairs with or without a header."""
    if not isinstance(source, Path) or source.suffix.lower() in PARQUET:
        table = read_table(source, [])
    elif source.suffix.lower() == ".gal":
        table = _parse_gal(source, read_utf8(check_file(source)).decode())
    else:
        table = _parse_edge_list(source, read_delimited_text(source))
    table.set_header(_rename_endpoints(table.header) or table.header)
    require_columns(table.path, table.header, ENDPOINT_COLUMNS)
    return table


def _rename_endpoints(header: list[str]) -> list[str] | None:
    """Return `header` with the standard names of the ends, or None if it names no ends."""
    keys = [normalise_column_name(name.lstrip("#%")) for name in header]
    for spelling in ENDPOINT_SPELLINGS:
        if set(spelling) <= set(keys):
            renamed = dict(zip(spelling, ENDPOINT_COLUMNS, strict=True))
            return [renamed.get(key, name) for key, name in zip(keys, header, strict=True)]
    return None


def _parse_edge_list(path: Path, content: bytes) -> Table:
    layouts = list_layouts(path, content)
    named = [layout for layout in layouts if _is_header(layout, is_first=layout is layouts[0])]
    if named:
        layout = min(named, key=lambda layout: layout.delimiter == " ")
        header = [
            name for name in layout.header if name not in ("#", "%") or layout.delimiter != " "
        ]
        # A line such as "#a,b" is an edge of the node "#a", unless it lacks the header's cells.
        if b"\n#" in content or b"\n%" in content:
            content = _COMMENT.sub(lambda match: _keep_row(match[0], layout), content)
        return parse_rows(path, content, layout._replace(header=header))

    content = _COMMENT.sub(b"", content) if b"#" in content or b"%" in content else content
    first = list_layouts(path, content)[0]
    if b"{" in content:
        delimiter = first.delimiter.encode() if "{" not in "".join(first.header[:2]) else b" "
        content = _ATTRIBUTES.sub(lambda match: delimiter + match[1] if match[1] else b"", content)
        first = list_layouts(path, content)[0]
    width = len([cell for cell in first.header if cell])
    if width not in (2, 3):
        require_columns(path, first.header, ENDPOINT_COLUMNS)
    header = [*ENDPOINT_COLUMNS, "weight"][:width]
    log_message(f"{path.name} has no header, so its columns are read as {', '.join(header)}")
    return parse_rows(path, content, Layout(header, first.delimiter, first.skipped_line_count - 1))


def _is_header(layout: Layout, is_first: bool) -> bool:
    """Whether a line names the ends. Other spellings may be node ids, except on the first line."""
    header = layout.header[1:] if layout.header[0] in ("#", "%") else layout.header
    if layout.delimiter == " " and header is not layout.header:
        return False  # a comment, which is a sentence as often as a header
    keys = {normalise_column_name(name.lstrip("#%")) for name in header}
    return set(ENDPOINT_COLUMNS) <= keys or (is_first and _rename_endpoints(header) is not None)


def _keep_row(line: bytes, layout: Layout) -> bytes:
    has_cells = line.count(layout.delimiter.encode()) == len(layout.header) - 1
    return line if has_cells and line[1:2] not in b" \t#%" else b""


def _parse_gal(path: Path, text: str) -> Table:
    """Parse GeoDa's format: a header line, and for each node `ID COUNT` and then its neighbours."""
    lines = ((number, line.split()) for number, line in enumerate(text.splitlines(), 1))
    records = ((number, cells) for number, cells in lines if cells)
    next(records, None)
    sources, targets, line_numbers = [], [], []
    for number, cells in records:
        if len(cells) != 2 or not cells[1].isdecimal():
            raise InputError(f"{path} line {number}: expected a node's id and its neighbour count")
        node, count = cells[0], int(cells[1])
        number, neighbours = next(records, (number, [])) if count else (number, [])
        if len(neighbours) != count:
            raise InputError(f"{path} line {number}: expected {count} neighbours of {node}")
        sources += [node] * count
        targets += neighbours
        line_numbers += [number] * count
    if not sources:
        raise InputError(f"{path} has no edges")
    columns = [pa.chunked_array([sources]), pa.chunked_array([targets])]
    return Table(path, list(ENDPOINT_COLUMNS), columns, np.array(line_numbers))
