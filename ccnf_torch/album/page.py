"""The review page, a single HTML file in which picks can be checked, changed and saved."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from ..core.console import log_message, track_progress
from ..core.files import count_common_parts, get_relative_path
from ..core.parallel import map_parallel
from ..errors import describe_failure
from ..face_report.page import render_face_page
from ..report.page import encode_data_uri
from .analysis import Failure
from .previews import FULL_SIZE_BYTES, Previews, load_previews
from .shots import Shot

#: The page's title, by which `ccnf rank` also recognises a page that it may replace.
TITLE = "Happiest first"
#: The approximate limit on all of a page's images, before base64 adds a third.
MAX_PAGE_BYTES = 40_000_000
#: The bytes allowed for one shot's previews are a multiple of this, so that cached previews stay
#: valid if a few photos are added.
BYTES_STEP = 4000
#: The maximum number of people with close-ups in one moment.
MAX_PEOPLE = 12


def render_review_page(
    moments: Sequence[Sequence[Shot]],
    failures: Sequence[Failure],
    output_directory: Path,
    is_cut: bool,
) -> bytes:
    """Render the review page.

    Args:
        moments: The shots of each moment, in the order to show.
        failures: The files that could not be read.
        output_directory: The page's directory. Links to the originals are relative to it.
        is_cut: Whether `--top` has left out other moments.
    """
    shots = [shot for moment in moments for shot in moment]
    files = [shot.image for shot in shots] + [failure.image for failure in failures]
    common_depth = count_common_parts([Path(os.path.abspath(file)).parent for file in files])
    max_bytes = _compute_preview_budget(len(shots))
    people_by_moment = {moment[0].moment: _select_close_up_people(moment) for moment in moments}

    def get_display_name(file: Path) -> str:
        """Return the path of `file` relative to the common parent directory of all files."""
        return PurePath(*Path(os.path.abspath(file)).parts[common_depth:]).as_posix()

    def build_shot_card(shot: Shot) -> dict[str, Any]:
        people = people_by_moment[shot.moment]
        return _build_card(
            shot,
            get_display_name(shot.image),
            _build_link(shot, output_directory),
            people,
            max_bytes,
        )

    cards = iter(track_progress(map_parallel(build_shot_card, shots), len(shots), "thumbnail"))
    moment_data = []
    for moment in moments:
        moment_data.append({"number": moment[0].moment, "shots": [next(cards) for _ in moment]})
    failed = [(get_display_name(failure.image), failure.status) for failure in failures]
    album = {"moments": moment_data, "isCut": is_cut}
    return render_face_page("album.html", title=TITLE, album=album, failed=failed)


def _compute_preview_budget(shot_count: int) -> int:
    """Return the budget for the previews of one shot."""
    bytes_per_shot = MAX_PAGE_BYTES // max(1, shot_count)
    rounded = bytes_per_shot // BYTES_STEP * BYTES_STEP
    return min(FULL_SIZE_BYTES, max(BYTES_STEP, rounded))


def _build_card(
    shot: Shot, name: str, link: str, people: list[int], max_bytes: int
) -> dict[str, Any]:
    """Return the data from which `album.js` renders a shot, with close-ups of `people`."""
    faces = [face for face, person in enumerate(shot.people) if person in people]
    try:
        previews = load_previews(shot, faces, max_bytes)
    except Exception as error:  # the file may have been removed since it was scored
        log_message(f"{shot.image}: no thumbnail: {describe_failure(error, shot.image)}")
        previews = Previews(b"", b"")
    return {
        "id": shot.id,
        "name": name,
        "link": link,
        "time": shot.time,
        "pick": shot.pick,
        "reason": shot.reason,
        "spoiled": shot.spoiled,
        "group": shot.group._asdict(),
        "thumbnail": encode_data_uri(previews.thumbnail, "webp"),
        "closeUps": encode_data_uri(previews.close_ups, "webp"),
        "faces": [
            {
                "person": people.index(shot.people[face]),
                "smile": round(shot.frame.faces[face].smile, 1),
                "shut": shot.frame.faces[face].is_shut,
            }
            for face in faces
        ],
    }


def _select_close_up_people(moment: Sequence[Shot]) -> list[int]:
    """Return the sorted indices of the people whose faces are shown in close-up.

    People with zero weight are excluded. Beyond `MAX_PEOPLE`, those who blink in some frame are
    preferred, and then those whose faces weigh most in the frames' group scores.
    """
    weight: Counter[int] = Counter()
    blinking_people = set()
    for shot in moment:
        for person, face in zip(shot.people, shot.frame.faces, strict=True):
            weight.update({person: face.weight})
            if face.is_shut:
                blinking_people.add(person)
    main_people = [person for person, total in weight.most_common() if total > 0]
    # False sorts first, and the sort is stable, so each part stays in order of weight.
    blinking_first = sorted(main_people, key=lambda person: person not in blinking_people)
    return sorted(blinking_first[:MAX_PEOPLE])


def _build_link(shot: Shot, output_directory: Path) -> str:
    """Return the URL of a shot's original, relative to `output_directory` where possible."""
    path = Path(get_relative_path(os.path.abspath(shot.image), os.path.abspath(output_directory)))
    link = path.as_uri() if path.is_absolute() else "./" + quote(os.fsencode(path.as_posix()))
    return link if shot.time is None else f"{link}#t={shot.time:.3f}"
