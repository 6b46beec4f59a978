"""Helpers for paths, file hashes and atomic writes."""

import glob
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath


def get_relative_path(path: str | Path, start: str | Path) -> str:
    """`path` relative to `start`, or unchanged if they are on different Windows drives."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return str(path)


def count_common_parts(directories: Sequence[PurePath]) -> int:
    """The number of leading path components that all `directories` share.

    Examples:
        >>> count_common_parts([PurePath("card/2026/may"), PurePath("card/2026/june")])
        2
    """
    depth = 0
    for names in zip(*(directory.parts for directory in directories), strict=False):
        if len(set(names)) > 1:
            break
        depth += 1
    return depth


def hash_file(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which can be written to but not replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` on success."""
    if is_stream(path):
        yield path
        return
    path = path.resolve()  # preserves a symbolic link
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}{path.suffix}")
    try:
        yield temporary
        if path.is_file():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomic(path: Path, content: str | bytes) -> None:
    """Write text (as UTF-8) or bytes, so that no reader ever sees a partial file."""
    with replace_atomically(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def expand_globs(paths: Sequence[Path]) -> list[Path]:
    """Expand `*` and `?`, which Windows's shells leave to the program."""
    expanded = []
    for path in paths:
        matches = []
        if not os.path.lexists(path):
            pattern = str(path).replace("[", "[[]")  # a bracket in a name is not a wildcard
            matches = sorted(map(Path, glob.glob(pattern, recursive=True)))
        expanded += matches or [path]
    return expanded
