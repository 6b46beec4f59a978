"""The `ccnf rank` command, which groups photos into moments and picks the best of each."""

import os
from argparse import Namespace
from pathlib import Path

from ..album.album import COLUMNS, DEFAULT_STARS, Album
from ..album.analysis import Analyser, Failure
from ..core.console import log_message
from ..core.files import expand_globs
from ..errors import InputError
from ..inference.checkpoint import resolve_checkpoint_path
from ..io.inputs import find_files, get_canonical_path
from .output_guard import OutputGuard


def run(options: Namespace) -> int:
    """Rank the photos, write every requested output, and return 1 if any file failed."""
    _validate_options(options)
    analyser = Analyser(options.model, options.device, options.weighting)
    files = _find_originals(expand_globs(options.paths), options.copy)
    inputs = [*files, resolve_checkpoint_path(options.model)]
    if options.picks:
        inputs.append(options.picks)
    with OutputGuard(inputs, options.overwrite) as guard:
        guard.claim(options.output, "rank")
        guard.claim(options.html, "rank --html")
        album = Album.of(files, analyser)
        for image, status in album.failures:
            log_message(f"{image}: {status}")
        if options.picks:
            album = album.with_picks(options.picks)
        if options.top:
            album = album.top(options.top)

        failures = list(album.failures)
        if options.xmp:
            failures += _rate_picks(album, options.stars or DEFAULT_STARS, options.replace_ratings)
        if options.copy:
            failures += _copy_picks(album, options.copy)
        if options.html:
            guard.write(options.html, album.render_html(options.html.parent))
        # The rows come last, because a reader such as `head` may close the pipe early.
        guard.write_table(options.output, [COLUMNS, *album.rows()])
    return int(bool(failures))


def _validate_options(options: Namespace) -> None:
    """Reject invalid options before any photo is read."""
    if (options.stars or options.replace_ratings) and not options.xmp:
        raise InputError("--stars and --replace-ratings go with --xmp")
    if options.picks and not options.picks.is_file():
        raise InputError(f"{options.picks} is not a file; save the picks from the review page")
    if options.copy and os.path.lexists(options.copy) and not options.copy.is_dir():
        raise InputError(f"{options.copy} is a file; --copy needs a directory")


def _find_originals(paths: list[Path], copy_directory: Path | None) -> list[Path]:
    """Find photos and clips, excluding `copy_directory` unless one of `paths` is within it."""
    files = find_files(paths, videos="always")
    excluded = copy_directory.resolve() if copy_directory else None
    if excluded is None or any(path.resolve().is_relative_to(excluded) for path in paths):
        return files
    originals = [file for file in files if not get_canonical_path(file).is_relative_to(excluded)]
    if len(originals) < len(files):
        log_message(f"passed over {len(files) - len(originals):,} file(s) in {copy_directory}")
    return originals


def _rate_picks(album: Album, stars: int, replace: bool) -> list[Failure]:
    rated, kept, failures = album.write_xmp(stars, replace)
    for sidecar, cause in failures:
        log_message(f"{sidecar}: left as it is: {cause}")
    hint = "; --replace-ratings changes those too" if kept else ""
    log_message(
        f"gave {len(rated):,} pick(s) {stars} star(s), and kept {len(kept):,} rating(s){hint}"
    )
    return failures


def _copy_picks(album: Album, directory: Path) -> list[Failure]:
    copies, kept, failures = album.copy(directory)
    for image, cause in failures:
        log_message(f"{image}: not copied: {cause}")
    if kept:
        log_message(
            f"kept {len(kept):,} sidecar(s) that differ from the originals', such as {kept[0]}"
        )
    log_message(f"{len(copies):,} pick(s) are in {directory}")
    return failures
