import base64
import io
import itertools
import re
import weakref

import av
import numpy as np
import pytest
import torch
from PIL import Image

from ccnf_torch.faces.tracking import Tracker
from ccnf_torch.io.video import read_frames, write_video
from ccnf_torch.models import Answer, Estimates
from ccnf_torch.predictor import Result
from ccnf_torch.predictor.result import InVideo
from ccnf_torch.predictor.video import SMOOTHING, _smooth_window, smooth_results

from ..helpers import load_portrait, make_group_photo, read_column, read_csv

BACKGROUND = np.tile(np.linspace(0, 255, 640, dtype=np.uint8)[None, :, None], (360, 1, 3))


def collect_track_ids(paths, fps=30, background=lambda frame: BACKGROUND):
    """Return each person's track IDs. A path maps time to x, or to None when not visible."""
    tracker = Tracker()
    tracks = [set() for _ in paths]
    for frame in range(4 * fps):
        positions = [path(frame / fps) for path in paths]
        visible = sorted((x, person) for person, x in enumerate(positions) if x is not None)
        boxes = np.array([[x - 25, 100, x + 25, 160] for x, _ in visible], float).reshape(-1, 4)
        boxes += np.random.default_rng(frame).normal(0, 1, boxes.shape)
        track_ids = tracker(boxes, frame / fps, background(frame))
        for (_, person), track_id in zip(visible, track_ids, strict=True):
            tracks[person].add(track_id)
    return tracks


@pytest.mark.parametrize("fps", [8, 30])
def test_crossing_people_keep_their_tracks(fps):
    def get_occluded_position(t):
        return None if abs(t - 2) < 0.3 else 520 - 100 * t

    assert collect_track_ids([lambda t: 120 + 100 * t, get_occluded_position], fps) == [{0}, {1}]


def test_entry_at_previous_exit_starts_new_track():
    paths = [
        lambda t: 500 + 120 * t if t < 1 else None,
        lambda t: 800 - 120 * t if t > 1.5 else None,
    ]
    assert collect_track_ids(paths) == [{0}, {1}]


def test_scene_cut_ends_all_tracks():
    assert collect_track_ids(
        [lambda t: 300], background=lambda n: BACKGROUND[:, :: 1 if n < 60 else -1]
    ) == [{0, 1}]


def generate_results(values, fps=30):
    for frame, value in enumerate(values):
        score = torch.tensor([value], dtype=torch.float32)
        answer = Answer(intensity=Estimates(score, score, score, score))
        yield Result(torch.zeros(1, 4), "ok", answer, InVideo(frame, frame / fps, [0]))


def smooth_values(values, fps=30):
    return np.array(
        [
            float(result.intensity)
            for result in smooth_results(generate_results(values, fps), SMOOTHING)
        ]
    )


@pytest.mark.parametrize("fps", [12, 30, 60])
def test_step_response_settles_within_200_ms(fps):
    scores = smooth_values([0] * 200 + [3] * 200, fps)
    delay = int(0.2 * fps)
    assert scores[200 + delay] > 2.7 and scores[199 - delay] < 0.3


def test_windowed_smoothing_matches_full_smoothing():
    values = np.random.default_rng(0).uniform(0, 5, 400)
    expected = [
        float(r.intensity) for r in _smooth_window(list(generate_results(values)), SMOOTHING)
    ]
    np.testing.assert_allclose(smooth_values(values), expected, atol=2e-3)


def test_smoothing_uses_constant_memory():
    alive = weakref.WeakSet()
    results = (alive.add(result) or result for result in generate_results(itertools.repeat(1.0)))
    live_counts = [len(alive) for _ in itertools.islice(smooth_results(results, SMOOTHING), 3000)]
    assert 0 < max(live_counts) < 120


def test_smoothing_halves_jitter_of_static_face(predictor, tmp_path):
    rng = np.random.default_rng(0)
    still = np.asarray(load_portrait("smiling").resize((100, 120)))
    noisy = (
        (still + rng.normal(0, 8, still.shape)).clip(0, 255).astype(np.uint8) for _ in range(45)
    )
    path = tmp_path / "a.mp4"
    write_video(path, ((n / 30, Image.fromarray(pixels)) for n, pixels in enumerate(noisy)))
    raw, smoothed = (
        np.diff([float(result.intensity) for result in predictor.video(path, smoothing=s)]).std()
        for s in (0, SMOOTHING)
    )
    print(f"jitter {raw:.4f} to {smoothed:.4f}")
    assert smoothed < raw / 2


def test_variable_timestamps_and_empty_frames_in_outputs(ccnf, tmp_path):
    times = [0, 0.04, 0.5, 0.54, 1.3, 1.35]
    blank = Image.new("RGB", (400, 240))
    path = tmp_path / "<b>.mp4"
    write_video(path, ((t, blank if t > 1 else make_group_photo()) for t in times))
    status, out, _ = ccnf("predict", path, "--draw", tmp_path, "--timeline", tmp_path / "t.html")
    rows = read_csv(out)
    assert status == 0 and sorted(set(read_column(rows, "time"))) == times
    assert [row["track"] for row in rows] == ["0", "1"] * 4 + ["", ""]
    assert [row["status"] for row in rows[-2:]] == ["no_face"] * 2
    drawn = list(read_frames(tmp_path / "<b>.scored.mp4"))
    assert [frame.time for frame in drawn] == pytest.approx(times)
    assert (np.abs(drawn[0].pixels - np.array([255, 214, 10])).max(2) < 40).sum() > 500
    assert "&lt;b&gt;.mp4" in (tmp_path / "t.html").read_text()
    assert set(read_column(read_csv(ccnf("predict", path, "--fps", 2)[1]), "frame")) == {0, 2, 4}


def test_timeline_shows_thumbnails_of_smile_peaks_only(tmp_path, ccnf):
    expressions = ["serious"] * 6 + ["smiling"] * 2 + ["serious"] * 6
    write_video(
        tmp_path / "a.mp4",
        [(n / 2, make_group_photo([expression])) for n, expression in enumerate(expressions)],
    )
    ccnf("predict", tmp_path / "a.mp4", "--timeline", tmp_path / "t.html")
    (thumbnail,) = re.findall('jpeg;base64,([^"]*)', (tmp_path / "t.html").read_text())
    peak = np.asarray(Image.open(io.BytesIO(base64.b64decode(thumbnail))), float)
    assert np.abs(peak - make_group_photo(["smiling"])).mean() < 8


def test_rotation_metadata_is_applied(predictor, tmp_path):
    rotated = make_group_photo().transpose(Image.Transpose.ROTATE_90)
    path = tmp_path / "a.mp4"
    write_video(path, [(0, rotated), (0.1, rotated)])
    # The track header's matrix, as a phone that is held upright writes it.
    content = path.read_bytes()
    one = 1 << 16
    offset = content.index(b"tkhd") + 44
    matrix = np.array([0, one, 0, -one, 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    path.write_bytes(content[:offset] + matrix + content[offset + 36 :])
    result = next(predictor.video(path))
    torch.testing.assert_close(result.boxes, predictor(make_group_photo()).boxes, rtol=0, atol=8)


def test_corrupt_video_gets_error_row(ccnf, tmp_path):
    path = tmp_path / "a.mp4"
    path.write_text("not a video")
    status, out, _ = ccnf("predict", path, "--draw", tmp_path)
    assert status == 1 and "unreadable video" in read_csv(out)[0]["status"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "person_count"), [("two-heads", 2), ("walking", 3), ("classroom", 4)]
)
def test_one_track_per_person(predictor, data, name, person_count):
    path = data / f"video/{name}.mp4"
    results = list(predictor.video(path))
    with av.open(str(path)) as container:
        assert len(results) == container.streams.video[0].frames
    assert len({track_id for result in results for track_id in result.track}) == person_count
