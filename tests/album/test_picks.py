"""Selecting a moment's pick and an album's top moments, from synthetic measurements."""

from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, uniform_filter1d

from ccnf_torch.album import Shot
from ccnf_torch.album.face_association import associate_faces
from ccnf_torch.album.frame_scoring import (
    ScoreScale,
    explain_scores,
    score_frames,
    select_best_frame,
)
from ccnf_torch.album.image_registration import encode_thumbnail
from ccnf_torch.album.measurements import FaceMeasurements, FrameMeasurements
from ccnf_torch.album.quality import measure_edge_blur
from ccnf_torch.album.selection import choose_top
from ccnf_torch.predictor.ranking import GroupScore

from .scenes import make_scene, reframe_image

SCALE = ScoreScale(0, 5)


def make_face(x, smile=3.0, shut=False, blur=0.5, std=0.3):
    return FaceMeasurements(
        (x, 0.2, x + 0.06, 0.26), 1.0, smile, std, shut, 1.0 - shut, blur, 200, 0
    )


def make_frame(*faces, shift=0, taken=None, score=None):
    thumbnail = encode_thumbnail(reframe_image(make_scene("coffee", []), shift))
    blur = min((item.blur for item in faces), default=0.5)
    group = GroupScore(score, 0.1)
    return FrameMeasurements(group, list(faces), (1, 2 / 3), 0, thumbnail, blur, 110, 240, 0, taken)


def select_and_explain(*frames):
    frame_scores = score_frames(frames, SCALE)
    return select_best_frame(frame_scores), explain_scores(frame_scores)


def test_undetected_low_scoring_face_does_not_raise_frame_score():
    undetected = make_frame(make_face(0.2))
    assert (
        select_and_explain(undetected, make_frame(make_face(0.2), make_face(0.7, smile=0)))[0] == 1
    )
    assert (
        select_and_explain(undetected, make_frame(make_face(0.2), make_face(0.7, shut=True)))[0]
        == 1
    )


def test_face_in_a_minority_of_frames_is_ignored():
    with_transient_face = make_frame(make_face(0.2, smile=3.4), make_face(0.8, smile=0, shut=True))
    assert (
        select_and_explain(
            make_frame(make_face(0.2)), with_transient_face, make_frame(make_face(0.2))
        )[0]
        == 1
    )


def test_closed_eyes_are_penalised_unless_laughing():
    neutral = make_frame(make_face(0.2, smile=1), make_face(0.5, smile=1))
    blink = make_frame(make_face(0.2, shut=True), make_face(0.5, shut=True))
    laugh = make_frame(make_face(0.2, smile=4, shut=True), make_face(0.5))
    assert select_and_explain(blink, neutral) == (1, ["2 with eyes shut", "only good frame"])
    assert select_and_explain(laugh, neutral) == (0, ["best smiles", "smaller smiles"])


def test_lower_std_and_lower_blur_are_preferred():
    assert (
        select_and_explain(
            make_frame(make_face(0.2, smile=3.2, std=1)), make_frame(make_face(0.2))
        )[0]
        == 1
    )
    assert select_and_explain(make_frame(make_face(0.2, blur=0.8)), make_frame(make_face(0.2)))[
        1
    ] == ["less sharp", "sharpest"]
    assert select_and_explain(
        make_frame(make_face(0.2, blur=3)), make_frame(make_face(0.2, blur=2))
    ) == (1, ["blurred"] * 2)


def test_face_association_compensates_for_camera_motion():
    # The camera moves by the distance between two people, so each stands where the next one did.
    before = make_frame(make_face(0.3), make_face(0.45), make_face(0.6), shift=-45)
    after = make_frame(make_face(0.15), make_face(0.3), make_face(0.45), shift=45)
    assert associate_faces([before, after]) == [{0: n, 1: n} for n in range(3)]


@pytest.mark.parametrize("sigma", [1, 2, 4])
@pytest.mark.parametrize("contrast", [30, 200])
def test_the_blur_of_an_edge_is_recovered(sigma, contrast):
    y, x = np.mgrid[-150:150, -150:150]
    disc = contrast * (np.hypot(x, y) < 110).astype(np.float32)
    assert measure_edge_blur(gaussian_filter(disc, sigma)) == pytest.approx(sigma, rel=0.15)


def test_directional_motion_blur_is_detected():
    y, x = np.mgrid[-150:150, -150:150]
    square = 200 * (np.maximum(abs(x), abs(y)) < 110).astype(np.float32)
    assert measure_edge_blur(square) < 0.5 and measure_edge_blur(uniform_filter1d(square, 9, 0)) > 2


def make_picks(scores, spoiled=(), minutes=1):
    frames = [
        make_frame(score=s, taken=minutes and 60.0 * minutes * n) for n, s in enumerate(scores)
    ]
    return [
        Shot(Path(), (), n, True, "", n in spoiled, [], "", item) for n, item in enumerate(frames)
    ]


def get_top_moments(shots, count, **options):
    return sorted(shot.moment for shot in choose_top(shots, count, SCALE, **options))


def test_choose_top_selects_spoiled_frames_last():
    shots = make_picks([5, 0, None, 4], spoiled=[0, 3])
    assert (get_top_moments(shots, 1), get_top_moments(shots, 2), get_top_moments(shots, 3)) == (
        [1],
        [1, 2],
        [0, 1, 2],
    )
    assert get_top_moments(shots, 9) == [0, 1, 2, 3] and get_top_moments(
        shots, 1, preferred=[3]
    ) == [3]


def test_choose_top_distributes_picks_over_time():
    scores = [3.5] * 10 + [3.0] * 30
    assert {moment // 10 for moment in get_top_moments(make_picks(scores), 8)} == {0, 1, 2, 3}
    assert get_top_moments(make_picks(scores, minutes=None), 8) == list(range(8))
