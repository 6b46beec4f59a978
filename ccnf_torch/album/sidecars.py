"""Rating the picks in XMP sidecars, the metadata files that editors keep beside photos."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.files import write_atomic
from ..errors import FileError, InputError
from ..io.decoding import open_file, read_header
from ..io.file_types import STILLS, get_file_type
from ..io.xmp import EMPTY_PACKET, UNRATED, read_rating, set_rating
from .analysis import Failure
from .shots import Shot

#: The highest rating.
MAX_STARS = 5


class RatingResult(NamedTuple):
    """The outcome of rating the picks.

    Attributes:
        rated: The picks that now have the stars.
        kept: The picks that kept a different rating.
        failures: The sidecars that could not be read or written, and were left unchanged.
    """

    rated: list[Path]
    kept: list[Path]
    failures: list[Failure]


class Sidecars:
    """Finds the sidecars of shots, ignoring letter case. Each directory is listed only once."""

    def __init__(self) -> None:
        self._directory_listings: dict[Path, dict[str, list[Path]]] = {}

    def find_existing(self, shot: Shot) -> list[Path]:
        """Return a shot's sidecars, in both styles of name: IMG.xmp and IMG.CR3.xmp."""
        sidecar_paths = []
        for file in (shot.image, *shot.twins):
            stems = [file.name] if self._shares_stem(file, shot) else [file.stem, file.name]
            for stem in stems:
                candidates = self._find_files_with_stem(file.parent, stem)
                sidecar_paths += [path for path in candidates if path.suffix.lower() == ".xmp"]
        return list(dict.fromkeys(sidecar_paths))

    def get_new_paths(self, shot: Shot) -> list[Path]:
        """Return the sidecars to create: one per directory of the shot's files that has none."""
        directories_with_sidecar = {path.parent for path in self.find_existing(shot)}
        new_paths = {}
        for file in (shot.image, *shot.twins):
            if file.parent not in directories_with_sidecar:
                stem = file.name if self._shares_stem(file, shot) else file.stem
                new_paths[file.parent] = file.with_name(f"{stem}.xmp")
        return list(new_paths.values())

    def _shares_stem(self, file: Path, shot: Shot) -> bool:
        """Whether another photo in the directory has `file`'s stem, making IMG.xmp ambiguous."""
        shot_file_names = {path.name for path in (shot.image, *shot.twins)}
        same_stem_files = self._find_files_with_stem(file.parent, file.stem)
        return any(
            get_file_type(path) in STILLS and path.name not in shot_file_names
            for path in same_stem_files
        )

    def _find_files_with_stem(self, directory: Path, stem: str) -> list[Path]:
        if directory not in self._directory_listings:
            by_stem: dict[str, list[Path]] = defaultdict(list)
            self._directory_listings[directory] = by_stem
            with suppress(OSError):
                for path in sorted(directory.iterdir()):
                    by_stem[path.stem.casefold()].append(path)
        return self._directory_listings[directory][stem.casefold()]


def write_ratings(picks: Iterable[Shot], stars: int, replace: bool) -> RatingResult:
    """Give each pick `stars`. A pick that has a rating keeps it, unless `replace` is set."""
    if not isinstance(stars, int) or not 1 <= stars <= MAX_STARS:
        raise InputError(f"stars must be an integer from 1 to {MAX_STARS}, not {stars!r}")
    sidecars = Sidecars()
    result = RatingResult([], [], [])
    for pick in picks:
        path = pick.image  # the loops below rebind this, so that a failure names the right file
        try:
            packets = {}
            ratings = set()
            for path in sidecars.find_existing(pick):
                packets[path] = path.read_bytes()
                ratings.add(read_rating(packets[path]))
            # If no sidecar has a rating, the one stored inside the photo counts.
            if ratings <= {UNRATED}:
                ratings.add(_read_embedded_rating(pick.image))
            # The pick already has a rating other than `stars`.
            if ratings - {UNRATED, stars} and not replace:
                result.kept.append(pick.image)
                continue
            for path in [*packets, *sidecars.get_new_paths(pick)]:
                _write_rating(path, packets.get(path), stars)
            result.rated.append(pick.image)
        except (FileError, OSError) as error:
            result.failures.append(Failure.from_error(path, error))
    return result


def _write_rating(path: Path, packet: bytes | None, stars: int) -> None:
    """Write `stars` to a sidecar. `packet` is its present content, or None for a new sidecar."""
    if packet is None:
        if os.path.lexists(path):
            raise FileError("the sidecar was created by another process during rating")
        write_atomic(path, set_rating(EMPTY_PACKET, stars))
    elif read_rating(packet) != stars:
        if not os.access(path, os.W_OK):
            raise FileError("it is read-only")
        write_atomic(path, set_rating(packet, stars))


def _read_embedded_rating(image: Path) -> float:
    """Return the rating stored inside a photo, which a sidecar's rating would override."""
    with suppress(FileError), open_file(image) as file:
        packet = read_header(file).info.get("xmp")
        if isinstance(packet, bytes):
            return read_rating(packet)
    return UNRATED
