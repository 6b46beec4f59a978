"""Protection against overwriting inputs, a user's own files or edits, or another job's output.

An existing file is replaced only if its checksum shows that the same command wrote it and that it
is unchanged. The checksum is in a hidden file beside the output, or inside an annotated copy.
"""

__lazy_modules__ = ["filelock"]

import hashlib
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..core.files import hash_file, is_stream, write_atomic
from ..errors import InputError
from ..tables.writing import format_csv, write_rows
from .rows import open_output

#: Written into a file's metadata, and then replaced by `embed_checksum`.
CHECKSUM_PLACEHOLDER = "ccnf-sha256:" + "0" * 64
_CHECKSUM_PREFIX = CHECKSUM_PLACEHOLDER.rstrip("0").encode()


class OutputGuard(ExitStack):
    """Locks one job's outputs until the `with` block exits. `inputs` are never replaced."""

    def __init__(self, inputs: Sequence[Path], overwrite: bool) -> None:
        super().__init__()
        self.inputs = inputs
        self.overwrite = overwrite
        self._claimed: dict[Path, str] = {}

    def claim(
        self, path: Path | None, command: str, is_resumable: Callable[[], bool] | None = None
    ) -> None:
        """Lock the output of `command`, such as "rank --html", or raise if it must not be written.

        `is_resumable` returns whether the file is the unedited output of an interrupted job.
        """
        if path is None or is_stream(path):
            return
        if path.is_dir():
            raise InputError(f"{path} is a directory; specify a file")
        if path.resolve() in self._claimed:
            raise InputError(f"{path} is named for two outputs; choose another name for one")
        self._claimed[path.resolve()] = command
        self.enter_context(lock_path(path))
        if not path.exists():
            return
        if any(os.path.exists(file) and path.samefile(file) for file in self.inputs):
            raise InputError(f"{path} is an original that this job reads; choose another name")
        if self.overwrite or not path.stat().st_size:
            return
        checksum_path = get_checksum_path(path)
        if checksum_path.exists() and checksum_path.read_bytes() == _format_record(
            command, hash_file(path)
        ):
            return
        if not (is_resumable and is_resumable()):
            self.require_overwrite(
                f"{path} was edited or was not written by this command, and may hold your labels "
                "or work"
            )

    def write(self, path: Path, content: str | bytes) -> None:
        """Replace a claimed output, and record its checksum."""
        if isinstance(content, str):
            content = content.encode("utf-8", "surrogateescape")
        write_atomic(path, content)
        if not is_stream(path):
            self.record_checksum(path, hashlib.sha256(content).hexdigest())

    def write_table(self, path: Path | None, rows: Iterable[Sequence[Any]]) -> None:
        """Write CSV rows to a claimed output or, if `path` is None, to standard output."""
        if path is not None:
            self.write(path, format_csv(rows))
            return
        with open_output(None) as stream:
            write_rows(stream, rows)
            stream.flush()

    def record_checksum(self, path: Path, checksum: str) -> None:
        record = _format_record(self._claimed[path.resolve()], checksum)
        write_atomic(get_checksum_path(path), record)

    def require_overwrite(self, reason: str) -> None:
        if not self.overwrite:
            raise InputError(f"{reason}; choose another name, or replace it with --overwrite")


@contextmanager
def lock_path(path: Path, wait: bool = False) -> Iterator[None]:
    """Lock `path` until exit or process death. If it is locked, `wait` or raise `InputError`."""
    lock_file = get_hidden_sibling(path, "lock")
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_file).acquire(blocking=wait)
    except Timeout:
        raise InputError(f"another job is writing {path}; give each job its own output") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file
                lock_file.unlink()


def get_hidden_sibling(path: Path, suffix: str) -> Path:
    """Return the path `.NAME.suffix` beside `path`, after following symbolic links."""
    path = path.resolve()
    return path.with_name(f".{path.name}.{suffix}")


def get_checksum_path(output: Path) -> Path:
    """Return the hidden file that records which command wrote `output`, and its SHA-256."""
    return get_hidden_sibling(output, "checksum")


def _format_record(command: str, checksum: str) -> bytes:
    return f"{checksum} ccnf {command}\n".encode()


def embed_checksum(path: Path) -> None:
    """Replace the `CHECKSUM_PLACEHOLDER` in a file with the checksum of all its other bytes."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        field, checksum = _compute_embedded_checksum(content)
        content[field] = checksum


def has_valid_checksum(path: Path) -> bool:
    """Whether a non-empty file is unchanged since `embed_checksum`."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        field, checksum = _compute_embedded_checksum(content)
        return content[field] == checksum


def _compute_embedded_checksum(content: mmap.mmap) -> tuple[slice, bytes]:
    """Return the position of the checksum's digits, and the SHA-256 of the bytes around them."""
    start = content.find(_CHECKSUM_PREFIX)
    field = slice(start + len(_CHECKSUM_PREFIX), start + len(CHECKSUM_PLACEHOLDER))
    with memoryview(content) as view:
        digest = hashlib.sha256(view[: field.start])
        digest.update(view[field.stop :])
    return field, digest.hexdigest().encode()
