"""Grouping photos into moments, which are shots of the same scene and people.

Each photo is compared with only a few others, so the time grows linearly with the number of photos.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from .image_registration import (
    Patches,
    compute_colour_histogram,
    estimate_transform,
    extract_patches,
)
from .measurements import FrameMeasurements
from .subject_change import has_subject_changed

#: Photos further apart in time than this are grouped only transitively.
MAX_GAP_SECONDS = 30
#: The number of immediately preceding photos with which a photo is compared.
RECENT_PHOTOS = 6
#: The minimum `SimilarityTransform.similarity`, from 0 to 1, to group photos close in time.
MIN_SIMILARITY = 0.1
#: The minimum similarity that groups two photos if either has no capture time.
MIN_SIMILARITY_WITHOUT_TIME = 0.2
#: A photo without a time is compared with the previous photo and this many nearest neighbours.
SIMILAR_PHOTOS = 5
#: Nearest neighbours by colour histogram are searched for within this many photos on either side.
HISTOGRAM_SEARCH_RADIUS = 5000
#: The number of photos whose histogram similarities are computed in one batch.
HISTOGRAM_BATCH_SIZE = 500
#: Photos less than this far apart are taken to show the same people, since others would need this
#: long to step in front of the same background.
MIN_SUBJECT_CHANGE_SECONDS = 3


def group_into_moments(frames: Sequence[FrameMeasurements]) -> list[list[int]]:
    """Return the indices of the frames in each moment. A clip is always a moment by itself.

    Moments and their frames are in the order taken. Those without a capture time follow, in the
    order given.
    """
    times = [np.inf if frame.taken is None else frame.taken for frame in frames]
    order = np.argsort(times, kind="stable").tolist()
    # `taken` is the capture time. `time` is a position within a clip, so photos have none.
    photo_indices = [index for index in order if frames[index].time is None]
    parent = list(range(len(frames)))  # a union-find forest, with one tree for each moment

    def find_root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    @lru_cache(4 * RECENT_PHOTOS)
    def get_patches(index: int) -> Patches:
        return extract_patches(frames[index].thumbnail)

    for pairs in (
        _iter_timed_pairs(frames, photo_indices),
        _iter_untimed_pairs(frames, photo_indices),
    ):
        for first, second in pairs:
            if find_root(first) != find_root(second) and _is_same_moment(
                frames, first, second, get_patches
            ):
                parent[find_root(second)] = find_root(first)

    moments: dict[int, list[int]] = {}
    for index in order:
        moments.setdefault(find_root(index), []).append(index)
    return list(moments.values())


def _compute_time_gap(first: FrameMeasurements, second: FrameMeasurements) -> float | None:
    """Return the seconds between two photos, or None if either has no capture time."""
    return None if first.taken is None or second.taken is None else abs(second.taken - first.taken)


def _iter_timed_pairs(
    frames: Sequence[FrameMeasurements], photo_indices: list[int]
) -> Iterator[tuple[int, int]]:
    """Yield the candidate pairs with capture times. `photo_indices` is sorted by capture time."""
    for position, index in enumerate(photo_indices):
        for earlier in reversed(photo_indices[max(0, position - RECENT_PHOTOS) : position]):
            gap = _compute_time_gap(frames[earlier], frames[index])
            if gap is not None and gap <= MAX_GAP_SECONDS:
                yield earlier, index


def _iter_untimed_pairs(
    frames: Sequence[FrameMeasurements], photo_indices: list[int]
) -> Iterator[tuple[int, int]]:
    """Yield the candidate pairs for photos without a time, which are last in `photo_indices`.

    Each is paired with the photo before it, and with the `SIMILAR_PHOTOS` photos whose colour
    histograms are most similar to its own. All values yielded are indices into `frames`.
    """
    timed_count = sum(frames[index].taken is not None for index in photo_indices)
    if timed_count == len(photo_indices):
        return
    histograms = np.stack(
        [compute_colour_histogram(frames[index].thumbnail) for index in photo_indices]
    )
    for start in range(timed_count, len(photo_indices), HISTOGRAM_BATCH_SIZE):
        window_start = max(0, start - HISTOGRAM_SEARCH_RADIUS)
        similarity = (
            histograms[start : start + HISTOGRAM_BATCH_SIZE]
            @ histograms[window_start : start + HISTOGRAM_BATCH_SIZE + HISTOGRAM_SEARCH_RADIUS].T
        )
        for position, row in enumerate(similarity, start):
            neighbour_count = min(SIMILAR_PHOTOS + 1, len(row))  # one of them is the photo itself
            nearest = window_start + np.argpartition(-row, neighbour_count - 1)[:neighbour_count]
            previous = max(0, position - 1)
            for candidate in dict.fromkeys([previous, *nearest.tolist()]):
                yield photo_indices[candidate], photo_indices[position]


def _is_same_moment(
    frames: Sequence[FrameMeasurements],
    first_index: int,
    second_index: int,
    get_patches: Callable[[int], Patches],
) -> bool:
    """Whether the frames at two indices show the same scene with the same people.

    `get_patches` returns the patches of the frame at an index, from a cache. Frames less than
    `MIN_SUBJECT_CHANGE_SECONDS` apart are compared by scene only.
    """
    first = frames[first_index]
    second = frames[second_index]
    gap = _compute_time_gap(first, second)
    min_similarity = MIN_SIMILARITY_WITHOUT_TIME if gap is None else MIN_SIMILARITY
    transform = estimate_transform(
        get_patches(first_index), get_patches(second_index), sufficient_similarity=min_similarity
    )
    if transform.similarity < min_similarity:
        return False
    if gap is not None and gap < MIN_SUBJECT_CHANGE_SECONDS:
        return True
    return not has_subject_changed(first, second, transform)
