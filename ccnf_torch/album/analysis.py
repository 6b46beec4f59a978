"""Measuring photos and clips. Measurements are cached, so each file is measured only once."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import torch
from msgspec.structs import replace

from ..core.console import track_progress
from ..core.devices import get_inference_dtype
from ..core.files import hash_file
from ..core.parallel import map_parallel
from ..errors import FileError, InputError, describe_failure
from ..faces import Faces
from ..features import cache
from ..inference.checkpoint import resolve_checkpoint_path
from ..io.capture import read_capture_time
from ..io.images import Picture
from ..io.inputs import is_video
from ..models import Regressor
from ..predictor import load
from ..predictor.ranking import Weighting, score_groups
from ..predictor.video import score_video_frames
from .frame_scoring import ScoreScale, score_frames, select_best_frame
from .measurements import FrameMeasurements, measure_frame
from .sources import Source

#: The number of frames in each second of a clip that are candidates for its pick.
CLIP_FPS = 3
#: A clip's frames are scored in batches of this size, then the batches' best frames are compared.
CLIP_BATCH_SIZE = 90


class AnalysedSource(NamedTuple):
    """A photo or clip that has been measured.

    Attributes:
        source: Its files.
        digest: The hash of the file that was read.
        frame: The measurements of the photo, or of the clip's best frame.
    """

    source: Source
    digest: str
    frame: FrameMeasurements


class Failure(NamedTuple):
    """A file that could not be read or written in full, with the cause as its `status`."""

    image: Path
    status: str

    @classmethod
    def from_error(cls, path: Path, error: FileError | OSError) -> "Failure":
        """Describe an error without repeating the path, as an `OSError`'s message would."""
        return cls(path, str(error.strerror).lower() if isinstance(error, OSError) else str(error))


class Analyser:
    """Measures photos and clips with one model.

    Args:
        model: The name or path of a model of smile intensity.
        device: Where to run the model.
        weighting: How faces are weighted in a photo's group score.

    Attributes:
        scale: The range of the model's scores.
    """

    def __init__(
        self, model: str | os.PathLike[str], device: str | torch.device, weighting: Weighting
    ) -> None:
        self.predictor = load(model, device)
        self.weighting = weighting
        if not isinstance(self.predictor.model, Regressor):
            raise InputError("ranking needs a model of smile intensity, not of emotions")
        self.pipeline = self.predictor.pipeline
        self.scale = ScoreScale(*self.predictor.model.limits.tolist())
        device = self.predictor.device
        precision = str(get_inference_dtype(device))
        #: The part of the cache key that does not depend on the file's content.
        self._cache_key = (
            hash_file(resolve_checkpoint_path(model)),
            weighting,
            device.type,
            precision,
        )

    def __call__(self, sources: Sequence[Source]) -> tuple[list[AnalysedSource], list[Failure]]:
        """Return the sources that were measured, in the order given, and the failures."""
        photos = [source for source in sources if not is_video(source.path)]
        batches = map_parallel(self._analyse_photos, batched(photos, self.pipeline.batch_size))
        outcomes = list(track_progress(chain.from_iterable(batches), len(photos)))
        clips = [source for source in sources if is_video(source.path)]
        for clip in track_progress(clips, len(clips), "clip"):
            outcomes += self._analyse_clip(clip)

        # If a JPEG is damaged, fall back to the RAW file of the same exposure.
        failed_paths = {outcome.image for outcome in outcomes if isinstance(outcome, Failure)}
        for path, twins in photos:
            if twins and path in failed_paths:
                outcomes += self._analyse_photos([Source(twins[0], twins[1:])])

        index_by_path = {}
        for index, (path, twins) in enumerate(sources):
            for file in (path, *twins):
                index_by_path[file] = index
        analysed_sources = [outcome for outcome in outcomes if isinstance(outcome, AnalysedSource)]
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        return sorted(analysed_sources, key=lambda item: index_by_path[item.source.path]), failures

    def _get_cache_path(self, digest: str) -> Path:
        return cache.get_entry_path("frame", digest, self._cache_key, suffix=".record")

    def _read_cache(self, path: Path) -> tuple[str, FrameMeasurements | None]:
        """Return a file's hash ("" if it is unreadable), and its cached measurements, if any."""
        try:
            digest = hash_file(path) if path.is_file() else ""
        except OSError:  # the decoder will report the error
            digest = ""
        if not digest:
            return digest, None
        return digest, cache.read_record(self._get_cache_path(digest), FrameMeasurements)

    def _write_cache(self, source: Source, digest: str, frame: FrameMeasurements) -> AnalysedSource:
        cache.write_record(self._get_cache_path(digest), frame)
        return AnalysedSource(source, digest, frame)

    def _measure_images(self, images: Iterable[Picture]) -> Iterator[FrameMeasurements | Exception]:
        def measure_batch(faces: Faces) -> list[FrameMeasurements]:
            return [
                measure_frame(photo)
                for photo in score_groups(self.predictor, faces, self.weighting)
            ]

        return (outcome for _, outcome in self.pipeline.map_images(images, measure_batch))

    def _analyse_photos(self, sources: Sequence[Source]) -> list[AnalysedSource | Failure]:
        """Return each photo's measurements or failure. Only uncached photos are measured."""
        cache_lookups = [(source, *self._read_cache(source.path)) for source in sources]
        uncached_paths = (source.path for source, _, frame in cache_lookups if frame is None)
        measurements = self._measure_images(uncached_paths)
        outcomes: list[AnalysedSource | Failure] = []
        for source, digest, frame in cache_lookups:
            if frame is not None:
                outcomes.append(AnalysedSource(source, digest, frame))
                continue
            outcome = next(measurements)
            if isinstance(outcome, Exception):
                outcomes.append(Failure(source.path, describe_failure(outcome, source.path)))
            else:
                outcome = replace(outcome, taken=read_capture_time(source.path))
                outcomes.append(self._write_cache(source, digest, outcome))
        return outcomes

    def _analyse_clip(self, source: Source) -> list[AnalysedSource | Failure]:
        """Find a clip's best frame. A corrupt clip gives its best decoded frame and a failure."""
        digest, frame = self._read_cache(source.path)
        if frame is not None:
            return [AnalysedSource(source, digest, frame)]
        errors: list[Exception] = []

        def iter_frames() -> Iterator[FrameMeasurements]:
            try:
                for decoded, outcome in score_video_frames(
                    self._measure_images, source.path, CLIP_FPS
                ):
                    if isinstance(outcome, Exception):
                        errors.append(outcome)
                    else:
                        yield replace(outcome, time=decoded.time)
            except Exception as error:
                errors.append(error)

        batch_best_frames = [
            self._select_best_frame(batch) for batch in batched(iter_frames(), CLIP_BATCH_SIZE)
        ]
        failures = (
            [Failure(source.path, describe_failure(errors[0], source.path))] if errors else []
        )
        if not batch_best_frames:
            return [*failures]
        frame = replace(
            self._select_best_frame(batch_best_frames), taken=read_capture_time(source.path)
        )
        if failures:
            # Not cached, so that the next run reads the clip again and reports the failure.
            return [AnalysedSource(source, digest, frame), *failures]
        return [self._write_cache(source, digest, frame)]

    def _select_best_frame(self, frames: Sequence[FrameMeasurements]) -> FrameMeasurements:
        return frames[select_best_frame(score_frames(frames, self.scale))]
