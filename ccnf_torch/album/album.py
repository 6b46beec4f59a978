"""The `Album`, which holds an event's photos as moments, and `rank`, which builds it.

In the examples, the directory `party` holds a sharp photo, `a.jpg`, and a blurred copy, `b.jpg`.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import torch

from ..core.files import expand_globs, write_atomic
from ..errors import InputError, import_extra
from ..io.inputs import find_files
from ..predictor.ranking import Weighting
from ..predictor.result import NO_FACE, OK
from .analysis import AnalysedSource, Analyser, Failure
from .copying import CopyResult, copy_picks
from .face_association import associate_faces
from .frame_scoring import ScoreScale, explain_scores, score_frames, select_best_frame
from .moments import group_into_moments
from .page import render_review_page
from .review import apply_review
from .selection import choose_top
from .shots import Shot
from .sidecars import RatingResult, write_ratings
from .sources import group_source_files

if TYPE_CHECKING:
    import pandas

AnyPath = str | os.PathLike[str]

#: The columns that come from a shot's `GroupScore`.
GROUP_COLUMNS = ["score", "std", "low", "faces", "least_face", "least_intensity", "eyes_shut"]
#: The columns of an album's table.
COLUMNS = ["image", "rank", *GROUP_COLUMNS, "status", "moment", "pick", "reason", "time"]
#: The rating that picks get by default.
DEFAULT_STARS = 4
#: The number of decimal places in the table.
DECIMALS = 4


def rank(
    paths: AnyPath | Iterable[AnyPath],
    model: AnyPath = "smile",
    device: str | torch.device = "auto",
    weighting: Weighting = "weighted",
) -> "Album":
    """Group photos and clips into moments and pick the best shot of each, as `ccnf rank` does.

    Measurements are cached, so a second run measures only new or changed files. A file that
    cannot be read does not raise, but is listed in the album's `failures`.

    Args:
        paths: A file or directory, or several of them.
        model: The name of a shipped model, a checkpoint file, or a training run's directory.
        device: Where to run, such as "cpu" or "cuda:1". "auto" uses CUDA if it is available.
        weighting: "weighted" counts each face by its size and position. "mean" counts all equally.

    Raises:
        InputError: If `weighting` is unknown, or the model does not predict smile intensity.

    Examples:
        The directory `party` holds a sharp photo and a blurred copy.

        >>> album = rank("party", device="cpu")
        >>> [(shot.image.name, shot.pick, shot.reason) for shot in album.moments[0]]
        [('a.jpg', True, 'only good frame'), ('b.jpg', False, 'blurred')]
    """
    if weighting not in get_args(Weighting):
        raise InputError(f'weighting must be "weighted" or "mean", not {weighting!r}')
    path_list = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    files = find_files(
        expand_globs([Path(path).expanduser() for path in path_list]), videos="always"
    )
    return Album.of(files, Analyser(model, device, weighting))


@dataclass(frozen=True, eq=False)
class Album:
    """The photos of an event, grouped into moments that each have a pick.

    A moment is a group of shots of the same scene and people, and its pick is the shot to keep.
    Create an album with `rank`. It is immutable, so `top` and `with_picks` return new albums.

    Attributes:
        moments: The shots of each moment. Moments and shots are in the order taken.
        failures: The files that could not be read, each with its `image` and `status`.
        scale: The lowest and the highest smile score of the model.
        is_cut: Whether the album came from `top`, and so holds only the best moments.
        kept: The numbers of the moments that were kept on the review page. `top` prefers them.

    Examples:
        >>> album = rank("party", device="cpu")
        >>> len(album.moments), len(album.shots), album.failures
        (1, 2, [])
        >>> [pick.image.name for pick in album.picks]
        ['a.jpg']
    """

    moments: list[list[Shot]] = field(repr=False)
    failures: list[Failure]
    scale: ScoreScale = field(repr=False)
    is_cut: bool = False
    kept: frozenset[int] = field(default=frozenset(), repr=False)

    @classmethod
    def of(cls, files: Sequence[Path], analyser: Analyser) -> "Album":
        """Build the album of exactly these files, without searching any directory."""
        analysed_sources, failures = analyser(group_source_files(files))
        return cls(
            group_shots_by_moment(analysed_sources, analyser.scale), failures, analyser.scale
        )

    @property
    def shots(self) -> list[Shot]:
        """All shots, sorted by descending `group.low`. Shots without faces come last.

        `group.low` is the group's smile score minus its standard deviation.
        """
        return sorted((shot for moment in self.moments for shot in moment), key=_get_ranking_key)

    @property
    def picks(self) -> list[Shot]:
        """The pick of each moment, in the order of `shots`."""
        return [shot for shot in self.shots if shot.pick]

    def top(self, count: int) -> "Album":
        """Return an album of the best `count` moments, spread over the time of the event.

        Raises:
            InputError: If `count` is less than 1.

        Examples:
            >>> best = rank("party", device="cpu").top(100)
            >>> len(best.picks), best.is_cut
            (1, True)
        """
        if count < 1:
            raise InputError(f"count must be at least 1, not {count}")
        picks = [shot for moment in self.moments for shot in moment if shot.pick]
        selected_moments = {pick.moment for pick in choose_top(picks, count, self.scale, self.kept)}
        moments = [moment for moment in self.moments if moment[0].moment in selected_moments]
        return replace(self, moments=moments, is_cut=True)

    def with_picks(self, path: AnyPath) -> "Album":
        """Return an album with the picks that were saved from the review page.

        Args:
            path: The `picks.json` that the page downloads.

        Raises:
            InputError: If the file is not a valid picks file, or matches no shot.

        Examples:
            >>> import json
            >>> album = rank("party", device="cpu")
            >>> saved = {"keep": [{"id": album.moments[0][1].id}], "drop": []}
            >>> _ = Path("picks.json").write_text(json.dumps(saved))
            >>> [(pick.image.name, pick.reason) for pick in album.with_picks("picks.json").picks]
            [('b.jpg', 'your pick')]
        """
        moments, kept = apply_review(self.moments, Path(path).expanduser())
        return replace(self, moments=moments, kept=kept)

    def rows(self) -> list[list[Any]]:
        """Return the rows that `ccnf rank` writes, in the order of `COLUMNS`.

        There is a row for each shot or, after `top`, for each pick. A row for each failure
        follows, even after `top`, because that file might have been among the best.
        """
        shots = self.picks if self.is_cut else self.shots
        records = [
            _build_shot_record(shot, rank_number) for rank_number, shot in enumerate(shots, 1)
        ]
        records += [_build_failure_record(failure) for failure in self.failures]
        return [[record.get(name) for name in COLUMNS] for record in records]

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the table that `ccnf rank` writes, as a DataFrame.

        Examples:
            >>> table = rank("party", device="cpu").top(1).to_pandas()
            >>> table[["rank", "faces", "pick", "reason"]].values.tolist()
            [[1, 1, 1, 'only good frame']]
        """
        return import_extra("pandas", "pandas").DataFrame(self.rows(), columns=COLUMNS)

    def write_html(self, path: AnyPath) -> None:
        """Write the review page, a single HTML file in which the picks can be changed and saved.

        Examples:
            >>> rank("party", device="cpu").write_html("album.html")
            >>> Path("album.html").is_file()
            True
        """
        path = Path(path).expanduser()
        write_atomic(path, self.render_html(path.parent))

    def render_html(self, output_directory: Path) -> bytes:
        """Return the review page, which links to the photos from `output_directory`."""

        def get_moment_key(moment: list[Shot]) -> tuple[bool, float]:
            """Return the ranking key of the moment's pick, or of its first shot if it has none."""
            return _get_ranking_key(max(moment, key=lambda shot: shot.pick))

        moments = sorted(self.moments, key=get_moment_key)
        return render_review_page(moments, self.failures, output_directory, self.is_cut)

    def write_xmp(self, stars: int = DEFAULT_STARS, replace: bool = False) -> RatingResult:
        """Write a star rating for each pick to its XMP sidecar files.

        Args:
            stars: The rating, from 1 to 5.
            replace: Whether to replace a rating that a pick already has.

        Returns:
            The picks that were `rated`, the picks that `kept` their rating, and the `failures`.

        Examples:
            >>> result = rank("party", device="cpu").write_xmp(stars=5)
            >>> [path.name for path in result.rated], Path("party/a.xmp").is_file()
            (['a.jpg'], True)
        """
        return write_ratings(self.picks, stars, replace)

    def copy(self, folder: AnyPath) -> CopyResult:
        """Copy the picks into a directory, with their RAW files and sidecars.

        A clip's pick is written as a JPEG still. No existing file is replaced: if another photo
        has the same name, the copy gets a numeric suffix.

        Returns:
            The `copies`, the existing sidecars that differ and were `kept`, and the `failures`.

        Examples:
            >>> result = rank("party", device="cpu").copy("keepers")
            >>> [path.as_posix() for path in result.copies]
            ['keepers/a.jpg']
        """
        picks = sorted(self.picks, key=lambda pick: pick.moment)
        return copy_picks(picks, Path(folder).expanduser())


def group_shots_by_moment(
    analysed_sources: Sequence[AnalysedSource], scale: ScoreScale
) -> list[list[Shot]]:
    """Group measured photos and clips into moments, and choose the pick of each."""
    moments = []
    groups = group_into_moments([item.frame for item in analysed_sources])
    for moment_number, indices in enumerate(groups, 1):
        members = [analysed_sources[index] for index in indices]
        moments.append(_build_moment_shots(members, moment_number, scale))
    return moments


def _build_moment_shots(
    members: list[AnalysedSource], moment_number: int, scale: ScoreScale
) -> list[Shot]:
    """Score the `members` of one moment relative to each other, and return them as shots."""
    frames = [member.frame for member in members]
    people = associate_faces(frames)
    frame_scores = score_frames(frames, scale, people)
    pick = select_best_frame(frame_scores)
    explanations = explain_scores(frame_scores)

    # Maps (frame index, face index) to the person's index.
    person_by_face = {}
    for person, appearances in enumerate(people):
        for index, face in appearances.items():
            person_by_face[index, face] = person

    shots = []
    for index, (source, digest, frame) in enumerate(members):
        spoiled = bool(frame_scores[index].faults)
        # Only a clip's frame has a `time`.
        is_good_clip = frame.time is not None and not spoiled
        shot = Shot(
            image=source.path,
            twins=source.twins,
            moment=moment_number,
            pick=index == pick,
            reason="best of the clip" if is_good_clip else explanations[index],
            spoiled=spoiled,
            people=[person_by_face[index, face] for face in range(len(frame.faces))],
            digest=digest,
            frame=frame,
        )
        shots.append(shot)
    return shots


def _build_shot_record(shot: Shot, rank_number: int) -> dict[str, Any]:
    """Return a shot's row by column name. `rank_number` is 1-based."""
    has_faces = shot.group.score is not None
    return {
        "image": str(shot.image),
        "rank": rank_number if has_faces else None,
        **{name: _round_float(getattr(shot.group, name)) for name in GROUP_COLUMNS},
        "status": OK if has_faces else NO_FACE,
        "moment": shot.moment,
        "pick": int(shot.pick),
        "reason": shot.reason,
        "time": _round_float(shot.time),
    }


def _build_failure_record(failure: Failure) -> dict[str, Any]:
    image, status = failure
    return {"image": str(image), "faces": 0, "eyes_shut": 0, "status": status, "pick": 0}


def _get_ranking_key(shot: Shot) -> tuple[bool, float]:
    """Return a sort key for descending `group.low`, with shots that have no faces last."""
    return shot.group.low is None, -(shot.group.low or 0)


def _round_float(value: Any) -> Any:
    return round(value, DECIMALS) if isinstance(value, float) else value
