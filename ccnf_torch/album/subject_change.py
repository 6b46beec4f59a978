"""Detecting a change of subjects between two photos with the same background.

Only colours are compared: those of the clothes or, in a portrait, those of the head.
"""

import numpy as np
from PIL import Image

from .image_registration import SimilarityTransform, decode_thumbnail
from .measurements import FrameMeasurements

#: The distance from a face's centre down to the middle of the chest, in face sizes.
CHEST_OFFSET = 1.4
#: The width of a chest, in face sizes.
CHEST_WIDTH = 1.2
#: Clothes differ if their mean colours are this far apart in RGB, with channels from 0 to 255.
CLOTHES_THRESHOLD = 70
#: A face of this fraction of the photo's longer side makes it a portrait, which shows few clothes.
PORTRAIT_FACE_SIZE = 0.3
#: The height of a head, in face sizes.
HEAD_HEIGHT = 1.2
#: The width of a head, in face sizes.
HEAD_WIDTH = 0.96
#: Heads are compared on a grid with this many cells along each side.
HEAD_CELLS = 6
#: Heads differ above this mean difference in RGB levels. It is strict, because splitting one
#: person's shots only adds a redundant pick, while merging two people loses one of them.
HEAD_THRESHOLD = 8


def has_subject_changed(
    first: FrameMeasurements, second: FrameMeasurements, transform: SimilarityTransform
) -> bool:
    """Whether two frames of one scene show different main people.

    If each frame is a portrait of one person, the colours of the heads are compared. Otherwise, at
    least half of each frame's main people must wear colours that are missing from the other.

    Args:
        first: The measurements of one frame.
        second: The measurements of the other frame.
        transform: The transform from `first` to `second`.
    """
    first_head = _extract_head_colours(first)
    second_head = _extract_head_colours(second)
    if first_head is not None and second_head is not None:
        # The gain removes half of the difference in brightness.
        gain = (1 + second_head.mean() / max(1, first_head.mean())) / 2
        return bool(np.abs(gain * first_head - second_head).mean() > HEAD_THRESHOLD)
    return _are_subjects_missing(first, second, transform) and _are_subjects_missing(
        second, first, transform.invert()
    )


def _extract_head_colours(frame: FrameMeasurements) -> np.ndarray | None:
    """Return the grid of the head's colours, or None unless the frame is one person's portrait."""
    main_faces = [face for face in frame.faces if face.weight]
    if len(main_faces) != 1 or main_faces[0].side < PORTRAIT_FACE_SIZE:
        return None
    thumbnail = Image.fromarray(decode_thumbnail(frame.thumbnail))
    x1, y1, x2, y2 = (corner * max(thumbnail.size) for corner in main_faces[0].box)
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    half_side = main_faces[0].side * max(thumbnail.size) / 2
    half_width = HEAD_WIDTH * half_side
    half_height = HEAD_HEIGHT * half_side
    head = thumbnail.crop((x - half_width, y - half_height, x + half_width, y + half_height))
    return np.asarray(head.resize((HEAD_CELLS, HEAD_CELLS), Image.Resampling.BOX), float)


def _are_subjects_missing(
    first: FrameMeasurements, second: FrameMeasurements, transform: SimilarityTransform
) -> bool:
    """Whether the clothes of at least half the main people in `first` are missing from `second`.

    A person is matched if their chest's colour is found in `second`, at the transformed position
    or on any main person's chest. Positions outside either frame are ignored.
    """
    positions, sides = _locate_chests(first)
    source_colours = _sample_mean_colours(first, positions, sides)
    aligned_colours = _sample_mean_colours(
        second, transform(positions), sides * abs(transform.factor)
    )
    candidate_colours = _sample_mean_colours(second, *_locate_chests(second))
    is_in_view = ~np.isnan(source_colours + aligned_colours).any(1)
    if not is_in_view.any() or not len(candidate_colours):
        return False
    is_matched = np.linalg.norm(source_colours - aligned_colours, axis=1) < CLOTHES_THRESHOLD
    is_matched |= (
        np.linalg.norm(source_colours[:, None] - candidate_colours, axis=2) < CLOTHES_THRESHOLD
    ).any(1)
    return bool(is_matched[is_in_view].mean() <= 0.5)


def _locate_chests(frame: FrameMeasurements) -> tuple[np.ndarray, np.ndarray]:
    """Return the chest centres (as x + iy) and widths of the people with non-zero weight."""
    is_main = [face.weight > 0 for face in frame.faces]
    sides = np.array([face.side for face in frame.faces])
    centres = frame.compute_face_positions() + 1j * CHEST_OFFSET * sides
    return centres[is_main], CHEST_WIDTH * sides[is_main]


def _sample_mean_colours(
    frame: FrameMeasurements, positions: np.ndarray, sides: np.ndarray
) -> np.ndarray:
    """Return the (n, 3) mean colours of squares around `positions`. NaN outside the frame."""
    pixels = decode_thumbnail(frame.thumbnail)
    height, width = pixels.shape[:2]
    longer_side = max(width, height)
    colours = np.full((len(positions), 3), np.nan)
    for colour, position, side in zip(
        colours, positions * longer_side, sides * longer_side, strict=True
    ):
        x, y = int(position.real + width / 2), int(position.imag + height / 2)
        half_side = int(side / 2)
        if 0 <= x < width and 0 <= y < height:
            square = pixels[
                max(0, y - half_side) : y + half_side + 1, max(0, x - half_side) : x + half_side + 1
            ]
            colour[:] = square.mean((0, 1))
    return colours
