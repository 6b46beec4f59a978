"""Deciding which files belong to the same photo.

A RAW file is paired with the JPEG of the same exposure. The clip of a Live Photo is skipped.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.console import log_message
from ..errors import FileError
from ..io.capture import read_capture_time
from ..io.file_types import FileType, get_file_type
from ..io.inputs import get_canonical_path
from ..io.video import read_duration

#: A clip with a photo's name is the video component of a Live Photo if it is no longer than this.
MAX_LIVE_PHOTO_SECONDS = 6


class Source(NamedTuple):
    """The files of one photo or clip.

    Attributes:
        path: The file that is read.
        twins: The RAW files of the same exposure.
    """

    path: Path
    twins: tuple[Path, ...] = ()


def group_source_files(files: Sequence[Path]) -> list[Source]:
    """Return one source for each photo and clip, in the order of `files`."""
    by_stem = defaultdict(list)
    for file in files:
        by_stem[file.stem.casefold()].append(file)

    # Each file that will be read, with the RAW files of the same exposure.
    twins: dict[Path, list[Path]] = {}
    live_clip_count = 0
    for same_stem_files in by_stem.values():
        stills: list[Path] = []
        # Photos such as JPEGs come before RAW files, since they are quicker to read.
        for file in sorted(same_stem_files, key=_get_read_priority):
            file_type = get_file_type(file)
            if file_type is FileType.VIDEO and _is_live_clip(file, stills):
                live_clip_count += 1
                continue
            paired_image = _find_same_exposure(file, stills) if file_type is FileType.RAW else None
            if paired_image:
                twins[paired_image].append(file)
                continue
            twins[file] = []
            if file_type is not FileType.VIDEO:
                stills.append(file)
    if live_clip_count:
        log_message(f"passed over {live_clip_count:,} clip(s) of Live Photos")
    return [Source(file, tuple(twins[file])) for file in files if file in twins]


def _get_read_priority(file: Path) -> int:
    """Return a sort key that puts developed photos first, then RAW files, then videos."""
    return {FileType.RAW: 1, FileType.VIDEO: 2}.get(get_file_type(file), 0)


def _filter_same_directory(file: Path, others: Sequence[Path]) -> list[Path]:
    return [
        other
        for other in others
        if get_canonical_path(other).parent == get_canonical_path(file).parent
    ]


def _find_same_exposure(raw: Path, same_stem_files: Sequence[Path]) -> Path | None:
    """Return the file in `same_stem_files` with the same exposure as `raw`, or None.

    Cameras reuse names, so the capture times must agree. If either time is unknown, being in the
    same directory is enough.
    """
    if not same_stem_files:
        return None
    time = read_capture_time(raw)
    sibling_files = _filter_same_directory(raw, same_stem_files)
    for other in [*sibling_files, *same_stem_files]:
        other_time = read_capture_time(other)
        if time is None or other_time is None:
            if other in sibling_files:
                return other
        elif abs(other_time - time) < 1:  # a RAW's time has no fractions of a second
            return other
    return None


def _is_live_clip(clip: Path, same_stem_files: Sequence[Path]) -> bool:
    """Whether a clip is short and in the same directory as one of `same_stem_files`."""
    with suppress(FileError):
        return (
            bool(_filter_same_directory(clip, same_stem_files))
            and read_duration(clip) <= MAX_LIVE_PHOTO_SECONDS
        )
    return False
