"""Copying the picks into one directory, without ever replacing a file."""

import filecmp
import os
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..core.files import replace_atomically, write_atomic
from ..errors import FileError
from ..predictor.drawing import encode_jpeg
from .analysis import Failure
from .previews import read_shot_image
from .shots import Shot
from .sidecars import Sidecars

#: The JPEG quality of a still from a clip.
STILL_QUALITY = 95


class CopyResult(NamedTuple):
    """The outcome of copying the picks.

    Attributes:
        copies: The copy of each pick, whether it is new or existed already.
        kept: The sidecars that existed already and differ from the originals' sidecars.
        failures: The picks that could not be copied.
    """

    copies: list[Path]
    kept: list[Path]
    failures: list[Failure]


def copy_picks(picks: Iterable[Shot], output_directory: Path) -> CopyResult:
    """Copy each picked photo, with its XMP sidecars and the RAW files of the same shot.

    If a pick is a frame of a video clip, that frame is saved as an image instead.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    sidecars = Sidecars()
    result = CopyResult(copies=[], kept=[], failures=[])
    allocator = _StemAllocator(output_directory)
    for pick in picks:
        try:
            if pick.time is None:  # only a clip's frame has a time within its file
                _copy_photo(pick, sidecars.find_existing(pick), allocator, result)
            else:
                _write_still(pick, allocator, result)
        except (FileError, OSError) as error:
            result.failures.append(Failure.from_error(pick.image, error))
    return result


class _StemAllocator:
    """Assigns file stems in a directory, so that an editor never pairs files of two photos."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self._used_stems = {path.stem.casefold() for path in output_directory.iterdir()}

    def reserve_stem(self, stem: str, files: dict[str, Path | bytes]) -> str:
        """Reserve and return `stem`, with a numeric suffix if another photo already has it.

        Args:
            stem: The preferred stem.
            files: The photo's files or their contents, by suffix.
        """
        for number in count(1):
            candidate = stem if number == 1 else f"{stem}-{number}"
            if self._is_available(candidate, files):
                break
        self._used_stems.add(candidate.casefold())
        return candidate

    def _is_available(self, stem: str, files: dict[str, Path | bytes]) -> bool:
        """Whether a stem is unused, or is used by earlier copies of these same files."""
        matches = []
        for suffix, content in files.items():
            path = self.output_directory / (stem + suffix)
            if path.exists():
                matches.append(_has_content(path, content))
        if matches:
            return all(matches)
        return stem.casefold() not in self._used_stems


def _has_content(path: Path, content: Path | bytes) -> bool:
    """Whether the file at `path` has the given bytes, or the same bytes as another file."""
    if isinstance(content, Path):
        return filecmp.cmp(path, content, shallow=False)
    return path.is_file() and path.read_bytes() == content


def _copy_photo(
    pick: Shot, sidecars: list[Path], allocator: _StemAllocator, result: CopyResult
) -> None:
    """Copy a photo, its RAW files and its sidecars into the directory, all under one stem.

    Files that already exist are skipped. The outcome is appended to `result`.
    """
    files = [pick.image, *pick.twins]
    stem = allocator.reserve_stem(pick.image.stem, {file.suffix: file for file in files})
    for file in [*files, *sidecars]:
        destination = allocator.output_directory / (stem + file.name[len(pick.image.stem) :])
        if not os.path.lexists(destination):
            with replace_atomically(destination) as temporary_path:
                shutil.copy2(file, temporary_path)
        elif file in sidecars and not _has_content(destination, file):
            result.kept.append(destination)
    result.copies.append(allocator.output_directory / (stem + pick.image.suffix))


def _write_still(pick: Shot, allocator: _StemAllocator, result: CopyResult) -> None:
    """Write a clip's best frame as a JPEG named after its time, and add it to `result`."""
    content = encode_jpeg(read_shot_image(pick), STILL_QUALITY)
    milliseconds = round(1000 * (pick.time or 0))
    stem = allocator.reserve_stem(f"{pick.image.stem}-{milliseconds}ms", {".jpg": content})
    path = allocator.output_directory / f"{stem}.jpg"
    if not os.path.lexists(path):
        write_atomic(path, content)
    result.copies.append(path)
