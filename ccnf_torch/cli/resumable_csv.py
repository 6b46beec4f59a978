"""A resumable CSV writer, which records each finished input file in a manifest."""

import hashlib
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from .. import __version__
from ..core.console import log_message
from ..core.files import get_relative_path, is_stream, replace_atomically, write_atomic
from ..errors import InputError
from ..io.inputs import get_canonical_path, is_video
from ..predictor.result import NO_FACE, OK
from ..tables.writing import escape_cell, format_csv, unescape_cell
from .manifest import ExistingOutput, ManifestEntry, RowDigest, get_manifest_path, read_file_stamp
from .output_guard import OutputGuard, get_checksum_path
from .rows import StoredRow, open_output, read_stored_header, read_stored_rows

ALL_FILES_SHARD = "0/1"


class ResumableCsvWriter:
    """Writes the rows of a job over many files, and its manifest.

    Call `start` once. For each file that it returns, call `write` at least once and then `finish`.

    Args:
        files: The inputs of all shards.
        configs: The settings that determine a photo's rows, and those for a video's. Rows that
            were made with another config or version are not resumed.
        base_directory: The base of the paths in the first column. None leaves them as given.

    Attributes:
        path: The output file, or None if the rows go to a stream.
        failed: Whether any row of this run, or of the resumed run, reports an error.
    """

    def __init__(
        self,
        guard: OutputGuard,
        options: Namespace,
        files: list[Path],
        header: list[str],
        configs: tuple[object, object],
        base_directory: Path | None = None,
    ) -> None:
        self.guard = guard
        self.options = options
        self.files = files
        self.header = header
        self.base_directory = base_directory
        self.failed = False
        self._photo_config_hash = _hash_config(__version__, configs[0])
        self._video_config_hash = _hash_config(__version__, configs[1])
        self._shard = f"{options.shard.start or 0}/{options.shard.step or 1}"
        self._start_time_ns = time.time_ns()
        self._digest = RowDigest()
        self._file_failed = False
        self._manifest: TextIO | None = None
        self._output_hash = hashlib.sha256()
        #: The `_get_source_path` of each name whose rows are kept from an earlier run.
        self._kept_sources: dict[str, str] = {}

        self.path = None if options.output is None or is_stream(options.output) else options.output
        if options.resume and self.path is None:
            raise InputError("--resume needs -o, the output file to resume")
        self._output_directory = self.path.resolve().parent if self.path else Path.cwd()
        guard.claim(self.path, options.verb, self._is_resumable)

    def start(self, is_copy_missing: Callable[[Path], bool] = lambda _: False) -> list[Path]:
        """Open the output, and return the files that are unfinished or lack their copy."""
        files_by_source = {self._get_source_path(f): f for f in self.files[self.options.shard]}
        if self.path:
            entries = self._select_kept_rows(files_by_source, is_copy_missing)
            self._rewrite_output(self.path, entries)
            self._track_checksum(self.path)
            manifest_path = get_manifest_path(self.path)
            self._manifest = self.guard.enter_context(open_output(manifest_path, "a"))
        self._stream = self.guard.enter_context(open_output(self.options.output, "a"))
        if not self.path:
            self._stream.write(format_csv([self.header]))
        kept_sources = set(self._kept_sources.values())
        return [file for source, file in files_by_source.items() if source not in kept_sources]

    def get_row_name(self, file: Path) -> str:
        """Return the name of `file` in the output's first column."""
        name = str(file)
        if self.base_directory is not None:
            name = get_relative_path(get_canonical_path(file), self.base_directory)
        # An earlier run, in another working directory, may have used this name for another file.
        return str(get_canonical_path(file)) if escape_cell(name) in self._kept_sources else name

    def write(self, file: Path, rows: list[list[Any]]) -> None:
        """Write some or all of a file's rows, replacing their first cells with `get_row_name`."""
        name = self.get_row_name(file)
        text = format_csv([name, *row[1:]] for row in rows)
        self._stream.write(text)
        self._stream.flush()
        self._output_hash.update(text.encode("utf-8", "surrogateescape"))
        self._digest.add_rows(text, len(rows))
        if (status := rows[0][self.header.index("status")]) not in (OK, NO_FACE):
            log_message(f"{name}: {status}")
            self._file_failed = True

    def finish(self, file: Path) -> None:
        if self._manifest is not None:
            stamp = read_file_stamp(file)
            # The stamp ends with the file's ctime. A stamp of None makes `--resume` redo the file.
            if stamp and stamp[-1] > self._start_time_ns:  # it may have changed since it was read
                stamp = None
            entry = ManifestEntry(
                name=str(escape_cell(self.get_row_name(file))),  # as escaped in the CSV
                source=self._get_source_path(file),
                stamp=stamp,
                recipe=self._get_config_hash(file),
                shard=self._shard,
                failed=self._file_failed,
                rows=self._digest.row_count,
                checksum=self._digest.checksum,
            )
            self._manifest.write(entry.format_line())
            self._manifest.flush()
        self.failed |= self._file_failed
        self._digest = RowDigest()
        self._file_failed = False

    def iterate_kept_rows(self) -> Iterator[dict[str, str]]:
        for row in self._read_kept_rows():
            yield dict(zip(self.header, row.cells, strict=False))

    def _is_resumable(self) -> bool:
        assert self.path is not None
        is_finished = get_checksum_path(self.path).exists()
        if not get_manifest_path(self.path).exists() or (is_finished and not self.options.resume):
            return False
        header = format_csv([self.header]).encode()
        with self.path.open("rb") as file:
            has_same_header = header.startswith(file.read(len(header)))
        return has_same_header and not ExistingOutput(self.path).is_edited

    def _track_checksum(self, path: Path) -> None:
        """Hash the output as it is written, and record the checksum when the job ends."""
        with path.open("rb") as file:
            self._output_hash = hashlib.file_digest(file, "sha256")
        self.guard.callback(lambda: self.guard.record_checksum(path, self._output_hash.hexdigest()))

    def _rewrite_output(self, path: Path, entries: list[ManifestEntry]) -> None:
        """Reduce the output and its manifest to the header and the rows kept from earlier runs."""
        get_checksum_path(path).unlink(missing_ok=True)
        # Write the manifest first, so that a killed job leaves no entries for deleted rows.
        write_atomic(get_manifest_path(path), "".join(entry.format_line() for entry in entries))
        with replace_atomically(path) as temporary, open_output(temporary) as stream:
            stream.write(format_csv([self.header]))
            for row in self._read_kept_rows():
                stream.write(row.text.removesuffix("\n") + "\n")

    def _read_kept_rows(self) -> Iterator[StoredRow]:
        if self.path and self._kept_sources:
            rows = read_stored_rows(self.path)
            yield from (row for row in rows if row.cells[0] in self._kept_sources)

    def _get_source_path(self, file: Path) -> str:
        """Return the path of `file` relative to the output, which identifies it across runs."""
        return get_relative_path(get_canonical_path(file), self._output_directory)

    def _get_config_hash(self, file: Path) -> str:
        return self._video_config_hash if is_video(file) else self._photo_config_hash

    def _select_kept_rows(
        self, files_by_source: dict[str, Path], is_copy_missing: Callable[[Path], bool]
    ) -> list[ManifestEntry]:
        """Choose the rows of the existing output to keep, and return their manifest entries.

        Rows are kept only with `--resume`. A file of this job keeps its rows if they are complete
        and current, and `is_copy_missing` is false. Any other file keeps its rows, unless they
        report a failure at a path that this job has searched again.
        """
        assert self.path is not None
        if not self.path.exists() or (self.guard.overwrite and not self.options.resume):
            return []
        existing = ExistingOutput(self.path)
        if not self.options.resume:
            self._check_shard(existing)
            return []

        entries = []
        maybe_unfinished = []
        for name in existing.names:
            entry = existing.finished.get(name) or existing.unfinished.get(name)
            path = Path(self.base_directory or "", unescape_cell(name))
            source = entry.source if entry else self._get_source_path(path)
            if file := files_by_source.get(source):
                is_current = self._is_current(existing.finished.get(name), file)
                is_kept = is_current and not is_copy_missing(file)
            else:
                is_kept = not (entry and entry.failed and self._is_retried(entry))
            if not is_kept:
                continue
            self._kept_sources[name] = source
            if entry:
                entries.append(entry)
            if name not in existing.finished:
                maybe_unfinished.append(name)

        self._check_compatible(entries)
        self.failed = any(entry.failed for entry in entries)
        if maybe_unfinished:
            log_message(
                f"kept the rows of {len(maybe_unfinished):,} file(s) that may be unfinished, "
                f"such as {maybe_unfinished[0]}; pass them as inputs to reprocess them"
            )
        return entries

    def _is_current(self, entry: ManifestEntry | None, file: Path) -> bool:
        """Whether `entry` is valid for this config and `file`, which may be inaccessible."""
        if entry is None or entry.failed or entry.recipe != self._get_config_hash(file):
            return False
        return read_file_stamp(file) in (entry.stamp, None)

    def _is_retried(self, entry: ManifestEntry) -> bool:
        """Whether this job searched the path of `entry` again, making its failure row stale."""
        source = (self._output_directory / entry.source).resolve()
        was_searched = any(source.is_relative_to(path.resolve()) for path in self.options.paths)
        return was_searched and entry.shard == self._shard

    def _check_shard(self, existing: ExistingOutput) -> None:
        shards = {entry.shard for entry in existing.finished.values()}
        other_shards = shards - {self._shard, ALL_FILES_SHARD}
        if other_shards and self._shard != ALL_FILES_SHARD:
            shard = min(other_shards)
            self.guard.require_overwrite(f"{self.path} holds shard {shard}; --resume appends to it")

    def _check_compatible(self, entries: list[ManifestEntry]) -> None:
        assert self.path is not None
        if self._kept_sources and read_stored_header(self.path) != self.header:
            raise InputError(f"{self.path} has other columns, so this run cannot resume it")
        for entry in entries:
            if not entry.failed and entry.recipe != self._get_config_hash(Path(entry.source)):
                raise InputError(
                    f"{self.path} has rows for {entry.name} from another model, version or "
                    "options; pass all its inputs to reprocess them, or choose another -o"
                )


def _hash_config(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
