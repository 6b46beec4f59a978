"""Scoring video frames, tracking each person's face across them, and smoothing the scores."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..crf import ChainEdge, GaussianCRF
from ..faces.tracking import Tracker
from ..io.images import Picture
from ..io.video import VideoFrame, read_frames
from ..models import Answer
from .result import InVideo, Result

#: The time constant, in seconds. docs/albums-and-video.md explains the value.
SMOOTHING = 0.1
WINDOW_FRAMES = 64
#: A window is smoothed with extra frames on either side, which span this many time constants.
CONTEXT_TIME_CONSTANTS = 8


def score_video_frames[T](
    score: Callable[[Iterable[Picture]], Iterator[T]], path: Path, fps: float | None
) -> Iterator[tuple[VideoFrame, T]]:
    """Yield each frame of a video with its outcome from `score`, at most `fps` a second if given.

    `score` yields one outcome for each image, in order, and may read ahead. A decoding error is
    raised after all preceding frames have been yielded.
    """
    frames: deque[VideoFrame] = deque()
    errors: list[Exception] = []

    def iterate_pixels() -> Iterator[np.ndarray]:
        try:
            for frame in read_frames(path, fps):
                frames.append(frame)
                yield frame.pixels
        except Exception as error:
            errors.append(error)

    for outcome in score(iterate_pixels()):
        yield frames.popleft(), outcome
    if errors:
        raise errors[0]


def track_frames(
    score: Callable[[Iterable[Picture]], Iterator[Result]], path: Path, fps: float | None
) -> Iterator[Result]:
    """Yield the results of `score_video_frames`, each with its frame index, time and track IDs."""
    tracker = Tracker()
    for frame, result in score_video_frames(score, path, fps):
        track = tracker(result.boxes.numpy(), frame.time, frame.pixels)
        yield replace(result, picture=path, in_video=InVideo(frame.number, frame.time, track))


def smooth_results(results: Iterable[Result], time_constant: float) -> Iterator[Result]:
    """Smooth each track's scores with a chain CRF, in overlapping windows of frames."""
    context = CONTEXT_TIME_CONSTANTS * time_constant
    buffer: list[Result] = []
    start = 0  # the frames before `held[start]` were already yielded, and are kept as context
    try:
        for result in results:
            buffer.append(result)
            end = start + WINDOW_FRAMES
            if len(buffer) > end and _get_time(result) - _get_time(buffer[end - 1]) >= context:
                yield from _smooth_window(buffer, time_constant)[start:end]
                cutoff = _get_time(buffer[end]) - context
                expired = next(
                    index for index, item in enumerate(buffer) if _get_time(item) > cutoff
                )
                buffer = buffer[expired:]
                start = end - expired
    except Exception:  # the frames before the error are still yielded
        yield from _smooth_window(buffer, time_constant)[start:]
        raise
    yield from _smooth_window(buffer, time_constant)[start:]


def _get_time(result: Result) -> float:
    return result.time or 0.0


@torch.no_grad()
def _smooth_window(results: list[Result], time_constant: float) -> list[Result]:
    counts = [len(result) for result in results]
    times = torch.tensor([_get_time(result) for result in results], dtype=torch.float64)
    gaps = times.diff()
    if not sum(counts) or not (gaps > 0).any():
        return results
    # β/α weighs the coupling of adjacent frames against each frame's own score. With β/α =
    # (time_constant/step)², a jump decays with `time_constant` at any frame rate.
    step = float(gaps[gaps > 0].median())
    crf = GaussianCRF([ChainEdge(step=step)], solver="banded")
    crf.log_beta.fill_(2 * math.log(time_constant / step))
    track = torch.tensor([track_id for result in results for track_id in result.track or []])
    time = times.repeat_interleave(torch.tensor(counts))

    def smooth_tracks(values: Tensor) -> Tensor:
        columns = [crf(column, track, time=time).mean for column in values.view(len(track), -1).T]
        return torch.stack(columns, 1).view_as(values)

    answers: list[Answer] = [Answer(result.answer) for result in results]
    for name, output in results[0].answer.items():
        # `smoothed` lists the fields to smooth, such as the mean.
        for key in output.smoothed:
            values = torch.cat([getattr(answer[name], key) for answer in answers])
            by_frame = smooth_tracks(values).split(counts)
            for answer, frame_values in zip(answers, by_frame, strict=True):
                answer[name] = answer[name].replace_tensors({key: frame_values})
    return [replace(result, answer=answer) for result, answer in zip(results, answers, strict=True)]
