"""`ccnf predict` on photos and videos."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path

from ..core.console import log_message, track_progress
from ..core.files import hash_file
from ..core.parallel import map_parallel
from ..errors import InputError, describe_failure
from ..face_report import timeline
from ..inference.checkpoint import resolve_checkpoint_path
from ..io.inputs import find_files, is_video
from ..io.video import read_frames, write_video
from ..models import Regressor
from ..predictor import Predictor, Result
from ..predictor.drawing import encode_jpeg
from ..predictor.result import OK, VIDEO_COLUMNS
from ..predictor.video import SMOOTHING
from ..tables.writing import unescape_cell
from .annotated_copies import AnnotatedCopies
from .output_guard import OutputGuard
from .resumable_csv import ResumableCsvWriter
from .rows import read_stored_header


def predict_media(predictor: Predictor, paths: list[Path], options: Namespace) -> int:
    """Score the photos and videos under `paths`, and return the exit status."""
    if options.known or options.graph:
        raise InputError("--known and --graph require a table and a model trained on one")

    files = find_files(paths, videos="without photos")
    if options.timeline and (not any(map(is_video, files)) or predictor.header.classes):
        raise InputError("--timeline needs a video, and a model of smile intensity")
    inputs = [*files, resolve_checkpoint_path(options.model)]
    with OutputGuard(inputs, options.overwrite) as guard:
        guard.claim(options.timeline, "predict --timeline")
        copies = AnnotatedCopies(options.draw, paths, options.overwrite) if options.draw else None
        return _MediaJob(predictor, options, files, guard, copies).run()


class _MediaJob:
    """Scores photos and videos, and writes their rows, annotated copies and timelines."""

    def __init__(
        self,
        predictor: Predictor,
        options: Namespace,
        files: list[Path],
        guard: OutputGuard,
        copies: AnnotatedCopies | None,
    ) -> None:
        self.predictor = predictor
        self.options = options
        self.copies = copies
        self.smoothing = SMOOTHING if options.smoothing is None else options.smoothing
        self.timelines: dict[str, timeline.Timeline] = {}
        self.copy_failed = False

        self.has_video = any(map(is_video, files))
        if options.resume and options.output and options.output.is_file():
            self.has_video |= VIDEO_COLUMNS[0] in read_stored_header(options.output)
        model_hash = hash_file(resolve_checkpoint_path(options.model)) if options.output else None
        video_config = (model_hash, options.fps, self.smoothing)
        header = predictor.blank().header(self.has_video)
        # For `--resume`: a photo's rows depend on the model, and a video's on `video_config`.
        self.writer = ResumableCsvWriter(guard, options, files, header, (model_hash, video_config))

    def run(self) -> int:
        remaining = self.writer.start(self.copies.is_missing if self.copies else lambda _: False)
        if self.options.timeline:
            self._restore_timelines()
        for are_videos, files in groupby(remaining, is_video):
            if are_videos:
                for file in files:
                    self._score_video(file)
            else:
                self._score_photos(list(files))
        if self.options.timeline:
            page = timeline.render_timeline_page(list(self.timelines.values()))
            self.writer.guard.write(self.options.timeline, page)
        return int(self.writer.failed or self.copy_failed)

    def _score_photos(self, files: list[Path]) -> None:
        results = self.predictor.stream(files)
        if self.copies:
            results = map_parallel(self._draw_photo, results)
        for file, result in zip(files, track_progress(results, len(files)), strict=True):
            self.writer.write(file, result.rows(self.has_video))
            self.writer.finish(file)

    def _score_video(self, file: Path) -> None:
        results = self._write_frames(file)
        if self.copies:
            self._draw_video(file, results)
        for _ in results:  # writes the rows of all frames that drawing has not consumed
            pass
        self.writer.finish(file)

    def _write_frames(self, file: Path) -> Iterator[Result]:
        """Score a video, writing each frame's rows before yielding its result."""
        results = self.predictor.video(file, self.options.fps, self.smoothing)
        video_timeline = self._get_or_create_timeline(self.writer.get_row_name(file))
        for result in track_progress(results, None, "frame"):
            self.writer.write(file, result.rows(video=True))
            if result.time is None:  # not a frame, but the report of a damaged video
                continue
            if self.options.timeline and result.track and result.intensity is not None:
                video_timeline.add(result.time, result.track, result.intensity.tolist())
            yield result

    def _get_or_create_timeline(self, name: str) -> timeline.Timeline:
        model = self.predictor.model
        limits = model.limits.tolist() if isinstance(model, Regressor) else []
        return self.timelines.setdefault(name, timeline.Timeline(name, limits))

    def _restore_timelines(self) -> None:
        rows = (row for row in self.writer.iterate_kept_rows() if row.get("time"))
        for (name, time), frame in groupby(rows, lambda row: (row["image"], row["time"])):
            video_timeline = self._get_or_create_timeline(unescape_cell(name))
            faces = [row for row in frame if row["status"] == OK]
            if faces:
                scores = [float(face["intensity"]) for face in faces]
                video_timeline.add(float(time), [int(face["track"]) for face in faces], scores)

    def _draw_photo(self, result: Result) -> Result:
        assert self.copies is not None
        file = Path(result.image)
        if not result.failed:
            with self._report_copy_failure(file), self.copies.claim(file) as (path, comment):
                path.write_bytes(encode_jpeg(result.draw(), comment=comment))
        return result

    def _draw_video(self, file: Path, results: Iterator[Result]) -> None:
        """Write a video's annotated copy, while `results` scores frames and writes their rows."""
        assert self.copies is not None
        row_errors = []

        def iterate_results() -> Iterator[Result]:
            try:
                # Not `yield from`, which would close `results` if the copy fails.
                for result in results:  # noqa: UP028
                    yield result
            except Exception as error:  # raised below, because it is not a copy failure
                row_errors.append(error)

        # Decoding again is cheaper than holding every frame until its scores are smoothed.
        pairs = zip(iterate_results(), read_frames(file, self.options.fps), strict=False)
        with self._report_copy_failure(file):
            if (first := next(pairs, None)) is not None:
                _, first_frame = first
                annotated_frames = (
                    (frame.time, result.draw(picture=frame.pixels))
                    for result, frame in chain([first], pairs)
                )
                with self.copies.claim(file) as (path, comment):
                    write_video(path, annotated_frames, first_frame.colours, comment)
        if row_errors:
            raise row_errors[0]

    @contextmanager
    def _report_copy_failure(self, file: Path) -> Iterator[None]:
        """Report an error in drawing a copy without raising it, so that no rows are lost."""
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, OSError) else describe_failure(error, file)
            log_message(f"{file}: no copy was drawn: {cause}")
            self.copy_failed = True
