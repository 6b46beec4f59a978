"""The manifest: a hidden JSON Lines file beside an output, with an entry per finished input.

`--resume` uses it to detect rows that are truncated, edited, stale or made with other options.
"""

import json
import operator
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from .output_guard import get_hidden_sibling
from .rows import read_stored_rows


@dataclass
class RowDigest:
    """The number of rows that one input has in the output, and the CRC-32 of their text."""

    row_count: int = 0
    checksum: int = 0

    def add_rows(self, text: str, row_count: int) -> None:
        self.row_count += row_count
        self.checksum = zlib.crc32(text.encode("utf-8", "surrogateescape"), self.checksum)


@dataclass(frozen=True)
class ManifestEntry:
    """One input's record, written after its last row. The field names are the JSON keys."""

    name: str  # the input's cell in the output's first column
    source: str  # the input's path, relative to the output's directory
    stamp: list[int] | None  # from `read_file_stamp`, or None if unknown
    recipe: str  # the config hash, of the version, the model and the options
    shard: str
    failed: bool  # whether any row reports an error
    rows: int  # with `checksum`, the `RowDigest` of the input's rows
    checksum: int

    def format_line(self) -> str:
        return json.dumps(asdict(self)) + "\n"


def read_file_stamp(file: Path) -> list[int] | None:
    """Return a file's size, mtime and ctime, or None if the file is inaccessible."""
    with suppress(OSError):
        stat = file.stat()
        return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return None


def get_manifest_path(output: Path) -> Path:
    """Return the path of an output's manifest."""
    return get_hidden_sibling(output, "ledger")


class ExistingOutput:
    """The rows in an existing output, checked against its manifest.

    Attributes:
        finished: The entries, by name, whose rows are all present and unchanged.
        unfinished: The entries, by name, that have lost rows since they were written.
        is_edited: Whether rows were changed, added or deleted. An interruption only affects the
            end of the output, so rows that are missing or unrecorded there do not count.
    """

    def __init__(self, output: Path) -> None:
        digests: dict[str, RowDigest] = defaultdict(RowDigest)
        for row in read_stored_rows(output):
            # A row without a newline may be truncated, so it is not counted.
            digests[row.cells[0]].add_rows(row.text, int(row.text.endswith("\n")))
        self.names = list(digests)
        self.finished: dict[str, ManifestEntry] = {}
        self.unfinished: dict[str, ManifestEntry] = {}
        entries = _read_entries(get_manifest_path(output))
        is_changed = False
        for name, entry in entries.items():
            if name not in digests:
                continue
            if digests[name] == RowDigest(entry.rows, entry.checksum):
                self.finished[name] = entry
            elif digests[name].row_count < entry.rows:
                self.unfinished[name] = entry
            else:
                is_changed = True
        leading_names = self.names[:-1]
        is_prefix = leading_names == list(self.finished)[: len(leading_names)]
        is_in_manifest_order = all(map(operator.eq, self.names, entries))
        self.is_edited = is_changed or not is_prefix or not is_in_manifest_order


def _read_entries(path: Path) -> dict[str, ManifestEntry]:
    if not path.exists():
        return {}
    entries = {}
    for line in path.read_bytes().splitlines():
        # Skipping a corrupt line is safe, because its input then counts as unfinished.
        with suppress(ValueError, TypeError):
            entry = ManifestEntry(**json.loads(line))
            entries[entry.name] = entry
    return entries
