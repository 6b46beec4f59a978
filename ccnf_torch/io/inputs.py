"""Finding the files to read from the paths on a command line."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from ..core.console import log_message
from ..errors import InputError
from . import file_types
from .file_types import STILLS, FileType, get_file_type, select_files, walk_directory

ANNOTATED_SUFFIX = ".scored"  # ends the stem of each file that `--draw` writes

#: When to include a directory's videos. "without photos" means only if it contains no photos.
VideoPolicy = Literal["never", "without photos", "always"]


def is_video(path: Path) -> bool:
    """Whether the file's name is that of a video."""
    return get_file_type(path) is FileType.VIDEO


def get_canonical_path(file: Path) -> Path:
    """Resolve symlinks in the parent directories. A symlink to a file counts as a distinct file."""
    return _resolve_directory(file.parent.absolute()) / file.name


@lru_cache(1024)
def _resolve_directory(directory: Path) -> Path:
    return Path(os.path.realpath(directory))


def find_files(paths: Sequence[Path], videos: VideoPolicy = "never") -> list[Path]:
    """List the files in `paths` and the photos below its directories, without duplicates.

    Logs the count of skipped potential images. Raises `InputError` if no file is found.
    """
    allow_videos = videos != "never"
    files = []
    excluded = []
    for path in paths:
        if os.path.isdir(path):
            found, skipped_below = _find_files_below(path, videos)
            files += found
            excluded += skipped_below
        elif _is_excluded(path, allow_videos):
            excluded.append(path)
        else:
            files.append(path)

    unique = _deduplicate(files)
    skipped = [file for key, file in _deduplicate(excluded).items() if key not in unique]
    counts = f"passed over {file_types.count_by_suffix(skipped)}"
    if not unique:
        missing = "no photos or videos" if allow_videos else "no photos"
        subject = f"{paths[0]} holds" if len(paths) == 1 and paths[0].is_dir() else "the paths hold"
        raise InputError(f"{subject} {missing}; {counts}" if skipped else f"{subject} {missing}")
    if skipped:
        has_videos = allow_videos and any(map(is_video, skipped))
        hint = "; name a video to score it" if has_videos else ""
        log_message(counts + hint)
    return list(unique.values())


def _find_files_below(directory: Path, videos: VideoPolicy) -> tuple[list[Path], list[Path]]:
    """Return the files to read below `directory`, and the skipped potential images."""
    originals = [
        file for file in walk_directory(directory) if not file.stem.endswith(ANNOTATED_SUFFIX)
    ]
    has_photos = any(get_file_type(file) in STILLS for file in originals)
    if videos == "always" or (videos == "without photos" and not has_photos):
        return select_files(originals, {*STILLS, FileType.VIDEO})
    return select_files(originals, STILLS)


def _is_excluded(file: Path, allow_videos: bool) -> bool:
    # A file of unknown type is tried as a photo. A missing file is kept, so that it is reported.
    file_type = get_file_type(file)
    is_excluded_video = file_type is FileType.VIDEO and not allow_videos
    return (file_type is FileType.IGNORED or is_excluded_video) and os.path.exists(file)


def _deduplicate(files: Iterable[Path]) -> dict[Path, Path]:
    unique: dict[Path, Path] = {}
    for file in files:
        unique.setdefault(get_canonical_path(file), file)
    return unique
