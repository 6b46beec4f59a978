"""A page that plots the smiles in videos over time, and shows the moments when they peak."""

__lazy_modules__ = ["scipy.signal"]

from array import array
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.signal import find_peaks

from ..core.console import log_message
from ..errors import describe_failure
from ..io.video import read_frames_at
from ..report.page import GREY, ORANGE, apply_style, create_figure, encode_data_uri, encode_png
from .page import encode_photo_uri, render_face_page

#: The page's title, by which `ccnf` also recognises a file as a timeline that it wrote.
TITLE = "Smiles over time"
#: Only the first frame of each interval of this many seconds is kept.
INTERVAL_SECONDS = 0.1
#: A fraction of an interval, added so that rounding cannot put a frame in the previous interval.
INTERVAL_TOLERANCE = 1e-3
#: The shortest time between two peaks, in seconds.
MIN_PEAK_GAP_SECONDS = 2.0
#: A peak's score is at least this fraction of the way from the lowest score to the highest. On a
#: scale of 0 to 5 that is 1.25, where a smile starts.
MIN_PEAK_FRACTION = 0.25
#: The maximum number of peaks that are shown.
MAX_PEAKS = 5
#: The maximum number of per-person panels. The longest tracks are selected.
MAX_PEOPLE = 12
#: A plotted line is broken where two points are more than this many median time steps apart.
LINE_BREAK_RATIO = 4
#: The longer side of a peak's image, in pixels.
THUMBNAIL_SIDE = 480


class Timeline:
    """The smile scores in one video, for each tracked person and for the group.

    A series is a flat float32 array of time, score, time, score, ..., so a point takes 8 bytes.

    Attributes:
        name: The path of the video.
        limits: The lowest and the highest score of the model's scale.
        group: The series of the mean score of each frame's faces.
        people: The series of each track, that is, of each person followed through the frames.

    Examples:
        >>> timeline = Timeline("party.mp4", limits=(0, 5))
        >>> for time, scores in enumerate([[0, 1], [3, 5], [1, 1]]):
        ...     timeline.add(time, tracks=[1, 2], scores=scores)
        >>> timeline.find_peaks()
        [(1.0, 4.0)]
    """

    def __init__(self, name: str, limits: Sequence[float]) -> None:
        self.name = name
        self.limits = limits
        self.group = array("f")
        self.people: dict[int, array] = defaultdict(lambda: array("f"))
        self._last_interval = -1

    def add(self, time: float, tracks: Sequence[int], scores: Sequence[float]) -> None:
        """Add a frame with at least one face, given its time in seconds.

        `tracks` holds the id of each face's person, and `scores` each face's smile score. A frame
        in the same interval of `INTERVAL_SECONDS` as the previous one is ignored.
        """
        interval = int(time / INTERVAL_SECONDS + INTERVAL_TOLERANCE)
        if interval == self._last_interval:
            return
        self._last_interval = interval
        self.group.extend([time, sum(scores) / len(scores)])
        for track, score in zip(tracks, scores, strict=True):
            self.people[track].extend([time, score])

    def find_peaks(self) -> list[tuple[float, float]]:
        """Return the peaks of the faces' mean score as (seconds, score), highest first.

        A peak is a local maximum at least `MIN_PEAK_FRACTION` of the way up the scale. One that is
        less than `MIN_PEAK_GAP_SECONDS` from a higher peak is skipped. Up to `MAX_PEAKS` are kept.
        """

        times, scores = _split_series(self.group)
        lowest, highest = self.limits
        min_score = lowest + MIN_PEAK_FRACTION * (highest - lowest)
        # The padding lets the first and the last point be peaks too.
        padded = np.pad(scores, 1, constant_values=-np.inf)
        maxima = find_peaks(padded, height=min_score)[0] - 1

        peaks: list[tuple[float, float]] = []
        for index in maxima[np.argsort(-scores[maxima], kind="stable")]:
            if all(abs(times[index] - peak_time) >= MIN_PEAK_GAP_SECONDS for peak_time, _ in peaks):
                peaks.append((float(times[index]), float(scores[index])))
            if len(peaks) == MAX_PEAKS:
                break
        return peaks

    def illustrate_peaks(self) -> list[tuple[float, float, str]]:
        """Return the peaks as (seconds, score, the frame as a data URI).

        The frames are read from the video again. If that fails, the missing URIs are empty.
        """
        peaks = self.find_peaks()
        uris = {}
        try:
            frames = read_frames_at(Path(self.name), [time for time, _ in peaks])
            for time, image in frames.items():
                image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
                uris[time] = encode_photo_uri(image)
        except Exception as error:
            log_message(
                f"{self.name}: no pictures of its peaks: {describe_failure(error, self.name)}"
            )
        return [(time, score, uris.get(time, "")) for time, score in peaks]

    def plot(self) -> bytes:
        """Draw a PNG with a panel for the group, which marks the peaks, and one for each person."""
        tracks_by_length = sorted(self.people, key=lambda track: -len(self.people[track]))
        lines = {"group": self.group}
        for track in sorted(tracks_by_length[:MAX_PEOPLE]):
            lines[f"#{track}"] = self.people[track]

        figure = create_figure(10, 0.6 + 1.1 * len(lines))
        panels = figure.subplots(len(lines), sharex=True, sharey=True, squeeze=False)[:, 0]
        for axes, (name, series) in zip(panels, lines.items(), strict=True):
            times, scores = _insert_line_breaks(series)
            axes.plot(times, scores, linewidth=1.2)
            axes.set_ylabel(name)
            axes.grid(axis="y", color=GREY, alpha=0.25)
        panels[-1].set_xlabel("seconds")

        group_axes = panels[0]
        for rank, (time, score) in enumerate(self.find_peaks(), 1):
            group_axes.plot(time, score, "o", color=ORANGE)
            group_axes.annotate(str(rank), (time, score), xytext=(5, 3), textcoords="offset points")
        # Show the whole scale, whatever part of it the scores cover.
        group_axes.update_datalim([(0, limit) for limit in self.limits], updatex=False)
        group_axes.autoscale_view()
        return encode_png(figure)


def render_timeline_page(timelines: Sequence[Timeline]) -> bytes:
    """Render a self-contained HTML page with each video's plot and the images of its peaks."""
    videos = []
    with apply_style():
        for timeline in timelines:
            plot_uri = encode_data_uri(timeline.plot()) if timeline.group else None
            videos.append((timeline, plot_uri))
    return render_face_page("timeline.html", title=TITLE, videos=videos)


def _split_series(series: array) -> tuple[np.ndarray, np.ndarray]:
    times, scores = np.reshape(series, (-1, 2)).T
    return times, scores


def _insert_line_breaks(series: array) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and the scores, with a NaN wherever the person was not detected."""
    times, scores = _split_series(series)
    steps = np.diff(times)
    median_step = np.median(steps) if len(steps) else 0
    gaps = np.flatnonzero(steps > LINE_BREAK_RATIO * median_step) + 1
    return np.insert(times, gaps, np.nan), np.insert(scores, gaps, np.nan)
