"""Tracking people across the frames of a moment.

Faces are matched by position and size, after compensating for camera motion. No face
recognition is used.
"""

__lazy_modules__ = ["scipy.optimize"]

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from .image_registration import SimilarityTransform, estimate_transform, extract_patches
from .measurements import FrameMeasurements

#: One person's appearances: for each frame that shows them, frame index to face index.
Person = dict[int, int]

#: The maximum displacement of a face between two frames, in face sizes.
MAX_DISPLACEMENT = 2.5
#: The maximum change in the logarithm of a face's size between two frames.
MAX_LOG_SIZE_CHANGE = 0.6
#: Below this similarity, the estimated transform is replaced by the identity.
MIN_SIMILARITY = 0.05
#: At this similarity, the transform is not also estimated in the reverse direction.
SUFFICIENT_SIMILARITY = 4 * MIN_SIMILARITY
#: A person who is undetected for more than this many frames starts a new track.
MAX_MISSED_FRAMES = 10


def associate_faces(frames: Sequence[FrameMeasurements]) -> list[Person]:
    """Return everyone who appears in any of the frames, in the order of first appearance."""
    people: list[Person] = [{0: face} for face in range(len(frames[0].faces))]
    if len(frames) == 1:
        return people

    # The people who can still be matched, with the positions and sizes of their latest faces.
    active_people = list(people)
    positions = frames[0].compute_face_positions()
    sizes = _get_face_sizes(frames[0])
    patches = extract_patches(frames[0].thumbnail)
    for index, frame in enumerate(frames[1:], 1):
        previous_patches = patches
        patches = extract_patches(frame.thumbnail)
        transform = estimate_transform(
            previous_patches, patches, sufficient_similarity=SUFFICIENT_SIMILARITY
        )
        if transform.similarity < MIN_SIMILARITY:
            transform = SimilarityTransform(0.0)
        positions = transform(positions)
        sizes = sizes * abs(transform.factor)

        new_positions = frame.compute_face_positions()
        new_sizes = _get_face_sizes(frame)
        matches = _match_faces(positions, sizes, new_positions, new_sizes)
        detected_people = []
        for face in range(len(frame.faces)):
            if face in matches:
                person = active_people[matches[face]]
            else:
                person = {}
                people.append(person)
            person[index] = face
            detected_people.append(person)

        # Active people undetected in this frame. `max(person)` is their last frame index.
        missed_rows = [
            row
            for row, person in enumerate(active_people)
            if 0 < index - max(person) <= MAX_MISSED_FRAMES
        ]
        active_people = detected_people + [active_people[row] for row in missed_rows]
        positions = np.concatenate([new_positions, positions[missed_rows]])
        sizes = np.concatenate([new_sizes, sizes[missed_rows]])
    return people


def _match_faces(
    positions: np.ndarray, sizes: np.ndarray, new_positions: np.ndarray, new_sizes: np.ndarray
) -> dict[int, int]:
    """Return the index of the earlier face for each new face that matches one.

    `positions` (centres, as x + iy) and `sizes` describe the earlier faces. A pair's cost combines
    its displacement and its change of size, scaled so that 1 is the match threshold.
    """

    distance = np.abs(positions[:, None] - new_positions) / (MAX_DISPLACEMENT * new_sizes)
    cost = np.hypot(distance, np.log(sizes[:, None] / new_sizes) / MAX_LOG_SIZE_CHANGE)
    # The cost is capped, so that one unmatched face does not alter the other assignments.
    rows, faces = linear_sum_assignment(np.minimum(cost, 1))
    return {face: row for row, face in zip(rows, faces, strict=True) if cost[row, face] < 1}


def _get_face_sizes(frame: FrameMeasurements) -> np.ndarray:
    """Return the sizes of a frame's faces, clamped above zero to avoid division by zero."""
    return np.array([max(face.side, 1e-6) for face in frame.faces])
