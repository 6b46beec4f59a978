"""Tracking of faces through a video by position and motion, without face recognition."""

__lazy_modules__ = ["scipy.optimize"]

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

#: Seconds without a detection after which a track expires.
TRACK_TIMEOUT = 2.5
EDGE_TRACK_TIMEOUT = 0.3
#: Maximum distance from a track's predicted position, in face sizes.
GATE_RADIUS = 0.6
GATE_GROWTH_PER_SECOND = 0.5
#: Maximum change in the natural logarithm of a face's size between detections.
LOG_SIZE_TOLERANCE = 0.5
#: The seconds over which a track's velocity is averaged.
VELOCITY_SMOOTHING = 0.25
#: Maximum seconds for which the motion of an undetected face is extrapolated.
MAX_EXTRAPOLATION = 1.0
#: Minimum seconds between two detections, which keeps a velocity finite.
MIN_INTERVAL = 1e-3

MIN_SCENE_CORRELATION = 0.6
THUMBNAIL_SIDE = 8
#: Each pixel of a thumbnail is the mean of a square of samples with this side.
THUMBNAIL_SAMPLES = 6


@dataclass
class _Track:
    """A track's ID, and the centre, size and time of its latest detection."""

    track_id: int
    centre: np.ndarray
    size: float
    time: float
    velocity: np.ndarray | None = None

    def predict_centre(self, time: float) -> np.ndarray:
        if self.velocity is None:
            return self.centre
        return self.centre + self.velocity * min(time - self.time, MAX_EXTRAPOLATION)

    def compute_cost(self, centres: np.ndarray, sizes: np.ndarray, time: float) -> np.ndarray:
        """Return the (faces,) assignment costs. Only a cost below 1 can be a match."""
        distance = np.linalg.norm(centres - self.predict_centre(time), axis=1) / self.size
        radius = GATE_RADIUS + GATE_GROWTH_PER_SECOND * min(time - self.time, MAX_EXTRAPOLATION)
        return np.hypot(distance / radius, np.log(sizes / self.size) / LOG_SIZE_TOLERANCE)

    def update(self, centre: np.ndarray, size: float, time: float) -> None:
        interval = max(time - self.time, MIN_INTERVAL)
        observed = (centre - self.centre) / interval
        if self.velocity is None:
            self.velocity = observed
        else:
            weight = interval / (interval + VELOCITY_SMOOTHING)
            self.velocity = (1 - weight) * self.velocity + weight * observed
        self.centre = centre
        self.size = size
        self.time = time


class Tracker:
    """A tracker that assigns an ID to each person in a video, one frame at a time.

    An unmatched face starts a new track, to avoid identity switches. A scene cut ends all tracks.

    Examples:
        >>> tracker = Tracker()
        >>> pixels = np.zeros((200, 300, 3), np.uint8)
        >>> tracker(np.array([[50.0, 50, 90, 90]]), 0.0, pixels)
        [0]
        >>> tracker(np.array([[200.0, 50, 240, 90], [53, 50, 93, 90]]), 0.1, pixels)
        [1, 0]
    """

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._id_counter = itertools.count()
        self._previous_thumbnail: np.ndarray | None = None
        self._previous_time = 0.0

    def __call__(self, boxes: np.ndarray, time: float, pixels: np.ndarray) -> list[int]:
        """Return the track ID of each of the (faces, 4) `boxes` in the next frame.

        `time` is in seconds, and `pixels` is the (height, width, 3) frame.
        """
        thumbnail = _compute_thumbnail(pixels)
        if self._previous_thumbnail is not None and _is_scene_cut(
            self._previous_thumbnail, thumbnail
        ):
            self._tracks = []
        height, width = pixels.shape[:2]
        self._tracks = [
            track for track in self._tracks if self._is_active(track, time, width, height)
        ]

        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        sizes = np.maximum((boxes[:, 2:] - boxes[:, :2]).max(1), 1)
        track_by_face = self._assign_tracks(centres, sizes, time)
        track_ids = []
        for face, (centre, size) in enumerate(zip(centres, sizes, strict=True)):
            if face in track_by_face:
                track = track_by_face[face]
                track.update(centre, size, time)
            else:
                track = _Track(next(self._id_counter), centre, size, time)
                self._tracks.append(track)
            track_ids.append(track.track_id)
        self._previous_thumbnail = thumbnail
        self._previous_time = time
        return track_ids

    def _assign_tracks(
        self, centres: np.ndarray, sizes: np.ndarray, time: float
    ) -> dict[int, _Track]:
        """Match faces to tracks at minimum total cost, omitting unmatched faces."""
        cost = np.empty((len(self._tracks), len(centres)))
        for row, track in enumerate(self._tracks):
            cost[row] = track.compute_cost(centres, sizes, time)
        # A cost of 1 or more is no match. Clipping stops such pairs from affecting other matches.
        rows, faces = linear_sum_assignment(np.minimum(cost, 1))
        pairs = zip(rows, faces, strict=True)
        return {face: self._tracks[row] for row, face in pairs if cost[row, face] < 1}

    def _is_active(self, track: _Track, time: float, width: int, height: int) -> bool:
        """Whether `track` has not expired.

        The timeout is shorter at the image's edge, where a new face is probably another person.
        """
        x, y = track.predict_centre(time)
        is_at_edge = min(x, y, width - x, height - y) < track.size / 2
        elapsed = self._previous_time - track.time
        return elapsed <= (EDGE_TRACK_TIMEOUT if is_at_edge else TRACK_TIMEOUT)


def _compute_thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return a downsampled, flattened, zero-mean copy of a frame."""
    sample_count = THUMBNAIL_SIDE * THUMBNAIL_SAMPLES
    rows = np.linspace(0, pixels.shape[0] - 1, sample_count).astype(int)
    columns = np.linspace(0, pixels.shape[1] - 1, sample_count).astype(int)
    squares = pixels[rows[:, None], columns].reshape(
        THUMBNAIL_SIDE, THUMBNAIL_SAMPLES, THUMBNAIL_SIDE, THUMBNAIL_SAMPLES, 3
    )
    thumbnail = squares.mean((1, 3)).ravel()
    return thumbnail - thumbnail.mean()


def _is_scene_cut(before: np.ndarray, after: np.ndarray) -> bool:
    # The thumbnails have zero mean, so their cosine similarity is their correlation.
    norms = np.linalg.norm(before) * np.linalg.norm(after)
    return bool(before @ after < MIN_SCENE_CORRELATION * norms)
