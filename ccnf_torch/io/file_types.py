"""Classifying files by name, and walking a directory without its trash and thumbnails."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from pathlib import Path


class FileType(Enum):
    """`IGNORED` is known not to be an image. `OTHER` may be an image in an unsupported format."""

    PHOTO = "photo"
    RAW = "raw"
    VIDEO = "video"
    IGNORED = "ignored"
    OTHER = "other"


STILLS = frozenset({FileType.PHOTO, FileType.RAW})

SUFFIXES = {
    FileType.PHOTO: """
        jpg jpeg jpe jfif jif mpo png apng webp tif tiff heic heif hif avif bmp gif pbm pgm ppm pnm
    """,
    FileType.RAW: """
        3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq k25 kdc mef mos mrw nef nrw orf ori pef raf raw
        rw2 rwl sr2 srf srw x3f
    """,
    FileType.VIDEO: """
        mp4 m4v mov qt 3gp 3g2 mkv webm avi mpg mpeg vob mod tod mts m2ts m2t ts wmv asf flv f4v ogv
        mxf
    """,
    # Sidecars and catalogues, camera metadata, documents, audio and checkpoints.
    FileType.IGNORED: """
        xmp aae pp3 dop on1 cos cof cop cot acr lrcat db sqlite plist ini lnk url
        thm lrv ctg cpi bdm mpl modd moff gpx
        txt md csv tsv json xml yaml yml html htm log doc docx xls xlsx parquet py ipynb srt
        wav mp3 m4a aac safetensors
    """,
}
_FILE_TYPE_BY_SUFFIX = {
    f".{suffix}": type_ for type_, suffixes in SUFFIXES.items() for suffix in suffixes.split()
}

#: Lower-case names of trash, snapshot and thumbnail directories.
IGNORED_DIRECTORIES = {
    "#recycle",
    "#snapshot",
    "$recycle.bin",
    "@eadir",
    "@recently-snapshot",
    "@recycle",
    "@__thumb",
    "__macosx",
    "network trash folder",
    "recycler",
    "system volume information",
    "thmbnl",
}
LIGHTROOM_SUFFIX = ".lrdata"  # of its preview directories
#: Suffixes of photo applications' library directories.
LIBRARIES = {".photoslibrary", ".photolibrary", ".migratedphotolibrary", ".aplibrary", ".cocatalog"}
#: Lower-case names of the only subdirectories of a library that contain the user's photos.
LIBRARY_ORIGINALS = {"originals", "masters"}


def get_file_type(path: Path) -> FileType:
    """Classify a file by its name alone.

    Examples:
        >>> get_file_type(Path("IMG_0001.CR3"))
        <FileType.RAW: 'raw'>
    """
    if path.name.startswith("._"):  # a macOS AppleDouble metadata file
        return FileType.IGNORED
    return _FILE_TYPE_BY_SUFFIX.get(path.suffix.lower(), FileType.OTHER)


def walk_directory(directory: Path) -> Iterator[Path]:
    """Yield the files below `directory` by name, without hidden files, trash and thumbnails.

    A directory that cannot be listed is yielded too, so that reading it reports the cause.
    """
    errors: list[OSError] = []
    visited = set()
    for root, subdirs, files in os.walk(directory, onerror=errors.append, followlinks=True):
        real_path = os.path.realpath(root)
        if real_path in visited:
            subdirs.clear()
            continue
        visited.add(real_path)
        if Path(real_path).suffix.lower() in LIBRARIES:
            subdirs[:] = sorted(name for name in subdirs if name.lower() in LIBRARY_ORIGINALS)
            continue
        subdirs[:] = sorted(name for name in subdirs if not _is_ignored_directory(name))
        yield from (Path(root, name) for name in sorted(files) if not name.startswith("."))
    yield from (Path(error.filename) for error in errors)


def _is_ignored_directory(name: str) -> bool:
    name = name.lower()
    return name.startswith(".") or name in IGNORED_DIRECTORIES or name.endswith(LIGHTROOM_SUFFIX)


def select_files(
    files: Iterable[Path], file_types: Collection[FileType]
) -> tuple[list[Path], list[Path]]:
    """Partition `walk_directory`'s output into selected files and skipped potential images."""
    selected, skipped = [], []
    for file in files:
        file_type = get_file_type(file)
        if file_type in file_types or os.path.isdir(file):
            selected.append(file)
        elif file_type is not FileType.IGNORED:
            skipped.append(file)
    return selected, skipped


def count_by_suffix(files: Iterable[Path]) -> str:
    """Count files by suffix, for a message.

    Examples:
        >>> count_by_suffix([Path("a.psd"), Path("b.jxl"), Path("c.JXL")])
        '2 .jxl, 1 .psd'
    """
    counts = Counter(file.suffix.lower() or "without a suffix" for file in files)
    return ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common())
