"""Applying the picks file that the review page saves."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from ..core.console import log_message
from ..errors import InputError
from .shots import Shot


class _ShotReference(msgspec.Struct):
    id: str
    image: str = ""


class _PicksFile(msgspec.Struct):
    """The contents of a picks file.

    Attributes:
        keep: The shots to keep.
        drop: One shot from each moment that is to have no pick.
    """

    keep: list[_ShotReference]
    drop: list[_ShotReference]


def apply_review(
    moments: Sequence[Sequence[Shot]], path: Path
) -> tuple[list[list[Shot]], frozenset[int]]:
    """Apply the picks file at `path`. Moments that it does not mention are unchanged.

    Returns:
        The moments with their new picks, and the numbers of the moments that the file keeps.

    Raises:
        InputError: If the file is not a valid picks file, or references none of these shots.
    """
    try:
        picks = msgspec.json.decode(path.read_text("utf-8-sig"), type=_PicksFile)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not a file of picks from the review page: {error}") from None

    known_ids = {shot.id for shots in moments for shot in shots}
    references = picks.keep + picks.drop
    missing_images = [shot.image for shot in references if shot.id not in known_ids]
    if missing_images and len(missing_images) == len(references):
        raise InputError(f"{path} names none of these photos; it was saved for others")
    if missing_images:
        log_message(
            f"{len(missing_images):,} photo(s) of {path} are gone or changed, "
            f"such as {missing_images[0]}"
        )

    keep_ids = {shot.id for shot in picks.keep}
    drop_ids = {shot.id for shot in picks.drop}
    updated_moments = []
    kept_moments = set()
    for shots in moments:
        selected_shot = next((shot for shot in shots if shot.id in keep_ids), None)
        if selected_shot:
            kept_moments.add(selected_shot.moment)
        if selected_shot or any(shot.id in drop_ids for shot in shots):
            shots = [_replace_pick(shot, shot is selected_shot) for shot in shots]
        updated_moments.append(list(shots))
    return updated_moments, frozenset(kept_moments)


def _replace_pick(shot: Shot, pick: bool) -> Shot:
    if pick == shot.pick:
        return shot
    return replace(shot, pick=pick, reason="your pick" if pick else "not your pick")
