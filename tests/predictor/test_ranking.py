import os
import subprocess

import pytest
import torch
from PIL import Image

from ccnf_torch.predictor.ranking import compute_face_weights, detect_shut_eyes

from ..helpers import CCNF, load_portrait, make_group_photo, read_column, read_csv, score_photos


@pytest.fixture
def album(tmp_path):
    directory = tmp_path / "album"
    directory.mkdir()
    for name, expressions in [
        ("a", ["serious"] * 2),
        ("b<img src=x>", ["smiling"]),
        ("c", ["smiling"] * 4),
    ]:
        make_group_photo(expressions).save(directory / f"{name}.png")
    make_group_photo(["smiling", "serious", "smiling"]).save(directory / "d.png")
    make_group_photo().crop((0, 0, 20, 20)).save(directory / "e.png")
    return directory


def test_low_variance_group_ranks_above_single_face(album, ccnf):
    status, out, _ = ccnf("rank", album)
    rows = read_csv(out)
    assert status == 0 and [os.path.basename(row["image"])[0] for row in rows] == list("cbdae")  # noqa: PTH119
    assert [row["faces"] for row in rows] == list("41320") and rows[2]["least_face"] == "1"
    assert read_column(rows[:2], "std")[0] < read_column(rows[:2], "std")[1]


def test_html_is_written_when_stdout_is_closed(album, tmp_path):
    command = [*CCNF, "rank", album, "--html", tmp_path / "album.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0 and (tmp_path / "album.html").exists()


@pytest.mark.parametrize("weighting", ["weighted", "mean"])
def test_background_faces_are_excluded(predictor, weighting):
    photo = make_group_photo(["smiling"] * 2).crop((0, 0, 460, 240))
    for top in (0, 80, 160):
        photo.paste(load_portrait("serious").resize((45, 54)), (405, top))
    baseline, crowded = score_photos(
        predictor, [make_group_photo(["smiling"] * 2), photo], weighting
    )
    assert len(crowded.result) == 5 and crowded.group.faces == 2
    assert crowded.group.score == pytest.approx(baseline.group.score, abs=0.15)


def test_small_and_outlying_faces_have_lower_weight():
    corners = torch.tensor([[0.0, 0], [120, 0], [240, 0], [120, 110], [900, 0]])
    sides = torch.tensor([100, 100, 100, 60, 100])[:, None]
    weight = compute_face_weights(torch.cat([corners, corners + sides], 1), "weighted")
    assert weight[3] < 0.7 * weight[1] and weight[4] < 0.7 * weight[1]


def test_shut_requires_both_eyes():
    points = torch.zeros(3, 68, 2)
    points[:, [39, 45], 0] = 10
    points[0, [37, 38, 43, 44], 1] = points[1, [37, 38], 1] = -3
    assert detect_shut_eyes(points).tolist() == [False, False, True]


def test_small_faces_increase_std_by_their_score_shift(predictor):
    def score_photo(expression):
        photo = Image.new("RGB", (400, 100))
        photo.paste(load_portrait("smiling").resize((80, 96)))
        for left in (100, 160, 220):
            photo.paste(load_portrait(expression).resize((40, 48)), (left, 20))
        return score_photos(predictor, [photo], "mean")[0]

    uniform = score_photo("smiling")
    mixed = score_photo("serious")
    assert uniform.group.faces == mixed.group.faces == 4
    assert uniform.group.std < 0.5
    assert mixed.group.std > mixed.result.intensity[0] - mixed.group.score > 1
