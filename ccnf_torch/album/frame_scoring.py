"""Comparing the frames of one moment, and generating a short reason for each frame's result.

Frames are ordered first by their penalty (blur, bad exposure and blinks), and then by their
quality score, a weighted sum of qualities such as smiles and sharpness.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .face_association import Person, associate_faces
from .measurements import FaceMeasurements, FrameMeasurements

#: At or above this fraction of the smile scale, closed eyes count as laughter, not a blink.
LAUGH_THRESHOLD = 0.7
#: A frame is blurred if `FrameMeasurements.blur`, in units of `quality.BLUR_UNIT`, exceeds this.
MAX_BLUR = 1.4
#: A frame is also blurred if its main faces have, on average, more than this times the blur that
#: the same people have at their sharpest in the moment.
MAX_BLUR_RATIO = 1.5
#: Blur that is too slight to see. Before two blurs are compared, each becomes hypot(blur, this).
BLUR_FLOOR = 0.7
#: A frame is dark if its highlights and all its main faces' are below this grey level, out of 255.
MIN_HIGHLIGHTS = 80
#: A frame is also dark if the highlights of all its main faces are below this grey level.
MIN_FACE_HIGHLIGHTS = 35
#: A frame is also dark if its mean level is below this fraction of its moment's reference level.
MIN_LEVEL_RATIO = 0.55
#: A moment's reference level is whichever of its frames' mean grey levels is nearest to this.
MID_GREY = 118
#: A frame is too bright if more than this fraction of its main faces is overexposed.
MAX_FACE_OVEREXPOSURE = 0.4
#: A frame without main faces is too bright if more than this fraction of it is overexposed.
MAX_SCENE_OVEREXPOSURE = 0.75

#: The weight of each quality in a frame's quality score, where the full smile scale is 1.
#: "eyes" is how open the eyes are, "people" the fraction of main people detected, and "shut" the
#: fraction blinking. "people" outweighs "shut", so that an undetected blink does not score higher.
QUALITY_WEIGHTS = {
    "smiles": 1,
    "sharpness": 0.4,
    "eyes": 0.2,
    "people": 0.15,
    "shut": 0.1,
    "exposure": 0.2,
}
#: For each quality, the reason given for the higher-scoring and for the lower-scoring frame.
REASONS = {
    "smiles": ("best smiles", "smaller smiles"),
    "sharpness": ("sharpest", "less sharp"),
    "eyes": ("eyes most open", "eyes less open"),
    "people": ("most people seen", "someone not seen"),
    "shut": ("eyes most open", "eyes less open"),
    "exposure": ("best exposed", "less well exposed"),
}
#: A difference in quality score below this is reported as a tie.
MIN_SCORE_MARGIN = 0.005


class ScoreScale(NamedTuple):
    """The lowest and the highest score of a model.

    Examples:
        >>> ScoreScale(0, 5).compute_fraction(4)
        0.8
    """

    lowest: float
    highest: float

    def compute_fraction(self, score: float) -> float:
        """Return the position of a score on the scale, from 0 at the lowest to 1 at the highest."""
        return (score - self.lowest) / ((self.highest - self.lowest) or 1)


class FrameScore(NamedTuple):
    """The score of a frame, relative to the other frames of its moment.

    Attributes:
        faults: The descriptions of the frame's defects.
        penalty: A sort key, lowest best: whether the frame is blurred or badly exposed, then the
            number of people who blink. A person undetected in this frame counts as blinking if
            they blink in another.
        quality_scores: The contribution of each quality in `QUALITY_WEIGHTS` to the quality score.
    """

    faults: list[str]
    penalty: tuple[bool, int]
    quality_scores: dict[str, float]


class _Subject(NamedTuple):
    """A main person as they appear in one frame.

    If the person is undetected in the frame, `smile`, `eyes_open` and `blinks` take their worst
    values from the whole moment.

    Attributes:
        weight: The person's mean weight over the frames that show them.
        face: The person's face, or None if they are undetected.
        smile: Their smile score minus its standard deviation, as a fraction of the model's scale.
        eyes_open: From 0 for shut to 1 for open or laughing.
        blinks: Whether their eyes are shut without a laugh.
        min_blur: The blur of their sharpest face in the whole moment.
    """

    weight: float
    face: FaceMeasurements | None
    smile: float
    eyes_open: float
    blinks: bool
    min_blur: float | None


def score_frames(
    frames: Sequence[FrameMeasurements], scale: ScoreScale, people: Sequence[Person] | None = None
) -> list[FrameScore]:
    """Score each frame of a moment, on the same main people in all frames.

    Args:
        frames: The measurements of each frame.
        scale: The range of the model's scores.
        people: The result of `associate_faces(frames)`, if it was already computed.
    """
    people = associate_faces(frames) if people is None else people
    reference_level = min(
        (frame.level for frame in frames), key=lambda level: abs(level - MID_GREY)
    )
    min_blur = min(frame.blur for frame in frames)
    return [
        _score_frame(frame, subjects, reference_level, min_blur)
        for frame, subjects in zip(frames, _find_subjects(frames, people, scale), strict=True)
    ]


def select_best_frame(frame_scores: Sequence[FrameScore]) -> int:
    """Return the index of the frame with the lowest penalty, then the highest quality score."""
    keys = [
        (frame_score.penalty, -sum(frame_score.quality_scores.values()))
        for frame_score in frame_scores
    ]
    return keys.index(min(keys))


def explain_scores(frame_scores: Sequence[FrameScore]) -> list[str]:
    """Return a short reason for each frame, stating why it is or is not the pick."""
    pick_index = select_best_frame(frame_scores)
    pick = frame_scores[pick_index]
    explanations = []
    for frame_score in frame_scores:
        _, rejection_reason = _explain_margin(pick, frame_score)
        explanations.append(", ".join(frame_score.faults) or rejection_reason)
    if pick.faults:
        return explanations

    alternatives = [other for other in frame_scores if other is not pick and not other.faults]
    if alternatives:
        selection_reason, _ = _explain_margin(pick, alternatives[select_best_frame(alternatives)])
        explanations[pick_index] = selection_reason
    else:
        explanations[pick_index] = "only good frame" if len(frame_scores) > 1 else "only frame"
    return explanations


def _explain_margin(pick: FrameScore, other: FrameScore) -> tuple[str, str]:
    """Return the `REASONS` of the quality in which the pick has the largest margin over `other`.

    The first text is for the pick, such as "sharpest", and the second for `other`, such as "less
    sharp".
    """
    if other.penalty > pick.penalty:
        # A frame without faults is penalised only for an undetected person who blinks elsewhere.
        return REASONS["people"]
    margins = {
        name: pick.quality_scores[name] - other.quality_scores[name] for name in QUALITY_WEIGHTS
    }
    name = max(margins, key=margins.__getitem__)
    return (
        REASONS[name]
        if margins[name] >= MIN_SCORE_MARGIN
        else ("as good as any", "nearly the same")
    )


def _find_subjects(
    frames: Sequence[FrameMeasurements], people: Sequence[Person], scale: ScoreScale
) -> list[list[_Subject]]:
    """Return the main people in each frame.

    A main person has a non-zero weight in at least half of the frames with faces.
    """
    face_frame_count = sum(bool(frame.faces) for frame in frames)
    subjects_by_person = []
    for person in people:
        faces = {index: frames[index].faces[face] for index, face in person.items()}
        group_frame_count = sum(face.weight > 0 for face in faces.values())
        if 2 * group_frame_count >= face_frame_count:
            subjects_by_person.append(_build_subject_per_frame(faces, len(frames), scale))
    if not subjects_by_person:  # as in a clip that pans over a crowd
        return [_find_single_frame_subjects(frame, scale) for frame in frames]
    return [list(frame_subjects) for frame_subjects in zip(*subjects_by_person, strict=True)]


def _find_single_frame_subjects(frame: FrameMeasurements, scale: ScoreScale) -> list[_Subject]:
    """Treat a frame's own group as its main people, without regard to other frames."""
    return [_build_subject_per_frame({0: face}, 1, scale)[0] for face in frame.faces if face.weight]


def _build_subject_per_frame(
    faces: dict[int, FaceMeasurements], frame_count: int, scale: ScoreScale
) -> list[_Subject]:
    """Describe one person in each of `frame_count` frames, given their faces by frame index."""
    weight = float(np.mean([face.weight for face in faces.values()]))
    blurs = [face.blur for face in faces.values() if face.blur is not None]
    min_blur = min(blurs, default=None)
    subject_by_frame = {}
    for frame_index, face in faces.items():
        laughs = scale.compute_fraction(face.smile) >= LAUGH_THRESHOLD
        smile = scale.compute_fraction(face.smile - face.std)
        eyes_open = 1.0 if laughs else face.eyes_open
        blinks = face.is_shut and not laughs
        subject_by_frame[frame_index] = _Subject(weight, face, smile, eyes_open, blinks, min_blur)
    undetected_subject = _Subject(
        weight,
        face=None,
        smile=min(subject.smile for subject in subject_by_frame.values()),
        eyes_open=min(subject.eyes_open for subject in subject_by_frame.values()),
        blinks=any(subject.blinks for subject in subject_by_frame.values()),
        min_blur=min_blur,
    )
    return [
        subject_by_frame.get(frame_index, undetected_subject) for frame_index in range(frame_count)
    ]


def _score_frame(
    frame: FrameMeasurements, subjects: list[_Subject], reference_level: float, min_blur: float
) -> FrameScore:
    """Score one frame, whose main people are `subjects`.

    `reference_level` is the mean grey level of the moment's frame that is nearest to mid grey, and
    `min_blur` is the blur of its sharpest frame.
    """
    faces = [subject.face for subject in subjects if subject.face]
    log_blur_ratio = _compute_log_blur_ratio(frame, subjects, min_blur)
    overexposed_fraction = (
        float(np.mean([face.overexposed_fraction for face in faces]))
        if faces
        else frame.overexposed_fraction
    )

    faults = []
    if _is_dark(frame, faces, reference_level):
        faults.append("dark")
    elif overexposed_fraction > (MAX_FACE_OVEREXPOSURE if faces else MAX_SCENE_OVEREXPOSURE):
        faults.append("too bright")
    if frame.blur > MAX_BLUR or log_blur_ratio > math.log(MAX_BLUR_RATIO):
        faults.append("blurred")
    # So far `faults` holds only blur and exposure. Blinks are counted separately and rank second.
    penalty = bool(faults), sum(subject.blinks for subject in subjects)
    is_shut = [subject.blinks and subject.face is not None for subject in subjects]
    if any(is_shut):
        faults.append(f"{sum(is_shut)} with eyes shut")

    def compute_weighted_mean(values: Sequence[float]) -> float:
        weights = [subject.weight for subject in subjects]
        return float(np.average(values, weights=weights)) if subjects else 0

    # Higher is better for every quality, so defect measurements are negated.
    qualities = {
        "smiles": compute_weighted_mean([subject.smile for subject in subjects]),
        "sharpness": -log_blur_ratio,
        "eyes": compute_weighted_mean([subject.eyes_open for subject in subjects]),
        "people": compute_weighted_mean([subject.face is not None for subject in subjects]),
        "shut": -compute_weighted_mean(is_shut),
        "exposure": -abs(math.log((frame.level + 1) / (reference_level + 1)))
        - overexposed_fraction,
    }
    return FrameScore(
        faults, penalty, {name: QUALITY_WEIGHTS[name] * qualities[name] for name in QUALITY_WEIGHTS}
    )


def _is_dark(
    frame: FrameMeasurements, faces: list[FaceMeasurements], reference_level: float
) -> bool:
    """Whether a frame is too dark, in absolute terms or relative to `reference_level`."""
    face_highlights = [face.highlights for face in faces]
    if faces and max(face_highlights) < MIN_FACE_HIGHLIGHTS:
        return True
    # One well-exposed face is sufficient to pass this check, as on a dark stage.
    if max([frame.highlights, *face_highlights]) < MIN_HIGHLIGHTS:
        return True
    return frame.level < MIN_LEVEL_RATIO * reference_level


def _compute_log_blur_ratio(
    frame: FrameMeasurements, subjects: list[_Subject], min_blur: float
) -> float:
    """Return the mean log ratio of each main person's blur here to their least blur.

    0 means that everyone is at their sharpest in the moment. If no face's blur was measured, the
    frame's blur is compared with `min_blur`, that of the moment's sharpest frame.
    """

    def compute_log_ratio(blur: float, baseline: float) -> float:
        return math.log(math.hypot(blur, BLUR_FLOOR) / math.hypot(baseline, BLUR_FLOOR))

    ratios = []
    weights = []
    for subject in subjects:
        if subject.face and subject.face.blur is not None and subject.min_blur is not None:
            ratios.append(compute_log_ratio(subject.face.blur, subject.min_blur))
            weights.append(subject.weight)
    if not ratios:
        return compute_log_ratio(frame.blur, min_blur)
    return float(np.average(ratios, weights=weights))
