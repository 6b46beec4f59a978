"""The names of the annotated copies that `ccnf predict --draw` writes."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path, PurePath

from ..core.files import count_common_parts, replace_atomically
from ..errors import FileError
from ..io.decoding import open_file, read_header
from ..io.inputs import ANNOTATED_SUFFIX, get_canonical_path, is_video
from ..io.video import read_tags
from .output_guard import CHECKSUM_PLACEHOLDER, embed_checksum, has_valid_checksum, lock_path

COMMENT_PREFIX = "ccnf "


class AnnotatedCopies:
    """A directory of annotated copies, whose subdirectories mirror those of the input `paths`.

    A comment in each copy identifies its original. If a copy's name is taken by another file, such
    as the copy of another IMG_0001.jpg or an edited copy, a number is appended. See `_is_writable`.
    """

    def __init__(self, directory: Path, paths: Sequence[Path], overwrite: bool) -> None:
        self.directory = directory
        self.overwrite = overwrite
        input_directories = [path if os.path.isdir(path) else path.parent for path in paths]
        self.depth = count_common_parts([_make_absolute(path) for path in input_directories])
        directory.mkdir(parents=True, exist_ok=True)

    @staticmethod
    def compute_source_id(file: Path) -> str:
        """Return the ID of `file` for its copy's comment. It is a hash, to reveal no path."""
        digest = hashlib.sha256(os.fsencode(get_canonical_path(file)))
        return f"{COMMENT_PREFIX}{digest.hexdigest()[:16]}"

    @contextmanager
    def claim(self, file: Path) -> Iterator[tuple[Path, str]]:
        """Lock the name of `file`'s copy, and yield a temporary path and the comment to store."""
        with (
            lock_path(self._build_candidate_path(file, 1), wait=True),
            replace_atomically(self._find_copy_path(file)) as temporary,
        ):
            yield temporary, f"{self.compute_source_id(file)} {CHECKSUM_PLACEHOLDER}"
            embed_checksum(temporary)

    def is_missing(self, file: Path) -> bool:
        """Whether `file` exists and has no copy yet."""
        if not os.path.exists(file):
            return False
        return not _read_comment(self._find_copy_path(file)).startswith(
            self.compute_source_id(file)
        )

    def _find_copy_path(self, file: Path) -> Path:
        paths = (self._build_candidate_path(file, index) for index in count(1))
        return next(path for path in paths if self._is_writable(path, file))

    def _is_writable(self, path: Path, file: Path) -> bool:
        if not os.path.lexists(path):
            return True
        comment = _read_comment(path)
        if comment.startswith(self.compute_source_id(file)):
            return self.overwrite or has_valid_checksum(path)  # an edited copy is kept
        # The copy of another original is never replaced.
        return self.overwrite and not comment.startswith(COMMENT_PREFIX)

    def _build_candidate_path(self, file: Path, index: int) -> Path:
        """Return the candidate path at the 1-based `index`. Index 1 is omitted from the name."""
        suffix = ".mp4" if is_video(file) else ".jpg"
        stem = file.name.removesuffix(suffix) + (f".{index}" if index > 1 else "")
        subdirectory = strip_leading_parts(_make_absolute(file.parent), self.depth)
        return self.directory / subdirectory / f"{stem}{ANNOTATED_SUFFIX}{suffix}"


def strip_leading_parts(directory: PurePath, depth: int) -> Path:
    """Return `directory` without its first `depth` parts. At depth 0, a drive becomes a part."""
    parts = directory.parts[depth:]
    if depth == 0:
        parts = ("".join(filter(str.isalnum, directory.drive)), *parts[1:])
    return Path(*parts)


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # unlike Path.absolute, it removes ".."


def _read_comment(path: Path) -> str:
    """Return the comment in a photo or a video, or "" if it has none or cannot be read."""
    with suppress(FileError):
        if is_video(path):
            return read_tags(path).get("comment", "")
        with open_file(path) as file:
            return read_header(file).info.get("comment", b"").decode(errors="replace")
    return ""
