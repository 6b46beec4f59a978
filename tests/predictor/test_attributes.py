"""The network's auxiliary outputs: eye state, mouth occlusion and orientation."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import ccnf_torch
from ccnf_torch.face_models.attributes import Eyes, build_attribute_targets
from ccnf_torch.faces.boxes import compute_iou
from ccnf_torch.io.images import Photo
from ccnf_torch.models import Answer, Estimates
from ccnf_torch.predictor import Result
from ccnf_torch.predictor.drawing import BOX_COLOUR, SHUT_EYES_COLOUR

from ..helpers import load_portrait, make_group_photo, read_csv, score_photos

ROTATIONS = [Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270]


@pytest.fixture(scope="module", params=["smile", "smile-open"])
def model(request, device):
    return ccnf_torch.load(request.param, device)


def test_two_upright_faces_with_open_eyes(model):
    result = model(make_group_photo())
    assert result.eyes == ["open", "open"] and result.eyes_open.min() > 0.8
    assert result.mouth_readable.min() > 0.9 and result.upright.min() > 0.9
    assert result.intensity[0] > 2.5 and result.intensity[1] < 1


@pytest.mark.parametrize("rotation", ROTATIONS)
def test_rotated_photo_has_upright_scores_and_rotated_boxes(model, rotation):
    upright, rotated = model([make_group_photo(), make_group_photo().transpose(rotation)])
    torch.testing.assert_close(rotated.intensity, upright.intensity, rtol=0, atol=1e-3)
    for before, after in zip(upright.boxes.round().tolist(), rotated.boxes, strict=True):
        mask = Image.new("1", make_group_photo().size)
        mask.paste(1, tuple(map(int, before)))
        assert after.tolist() == pytest.approx(mask.transpose(rotation).getbbox(), abs=0.51)
    ranked, ranked_rotated = score_photos(
        model, [make_group_photo(), make_group_photo().transpose(rotation)]
    )
    assert ranked_rotated.group.score == pytest.approx(ranked.group.score, abs=1e-3)


def test_rotations_compose():
    photo = Photo(torch.zeros(30, 50, 3), scale=2)
    box = torch.tensor([[1.0, 2, 7, 11]])
    assert photo.rotate(3).rotate(1).unrotate_boxes(box).equal(box)
    assert photo.rotate(1).rotate(1).unrotate_boxes(box).tolist() == [[93, 49, 99, 58]]


def test_upright_photo_is_detected_once_and_ranked_without_landmarks(predictor, monkeypatch):
    finder = predictor.pipeline.finder
    detector_calls = []
    detect = type(finder.detector).detect_all
    monkeypatch.setattr(
        type(finder.detector), "detect_all", lambda *args: detector_calls.append(1) or detect(*args)
    )
    monkeypatch.setattr(type(finder.landmarker), "__call__", lambda *_: 1 / 0)
    ranked = score_photos(predictor, [make_group_photo()])[0].group
    assert (len(detector_calls), ranked.faces, ranked.eyes_shut) == (1, 2, 0)


def make_photo_with_masked_face(expression):
    """Return four faces with `expression`, followed by a serious face with a mask."""
    photo = make_group_photo([expression] * 4 + ["serious"])
    ImageDraw.Draw(photo).rounded_rectangle((845, 135, 965, 205), 18, "lightblue")
    return photo


def test_occluded_mouth_follows_group_without_affecting_it(model):
    smiling, serious = model(
        [make_photo_with_masked_face("smiling"), make_photo_with_masked_face("serious")]
    )
    assert smiling.mouth_readable[4] < 0.5 and smiling.std[4] > 2 * smiling.std[:4].max()
    assert smiling.intensity[4] > serious.intensity[4] + 1

    faces = model.pipeline.finder.find([Photo(torch.tensor(np.array(smiling.picture)))])
    expected = model.answer(faces[:4]).main.mean.float()
    torch.testing.assert_close(smiling.intensity[:4], expected, rtol=0, atol=1e-4)


def test_occluded_mouth_alone_has_large_std(model):
    result = model(make_photo_with_masked_face("serious").crop((800, 0, 1000, 240)))
    assert 0.6 < float(result.std) < 2


def test_shut_eyes_are_written_and_drawn():
    score = torch.ones(3).double()
    eyes = Eyes(openness=torch.tensor([0.95, 0.1, 0.1]), readable=torch.tensor([1, 1, 0.05]))
    boxes = torch.tensor([[10.0, 10, 50, 50]]) + torch.tensor([[0], [60], [120]])
    result = Result.from_answer(boxes, Answer(intensity=Estimates(*[score] * 4), eyes=eyes))
    assert result.to_pandas()["eyes"].tolist() == result.eyes == ["open", "shut", "unclear"]
    drawn = result.draw(picture=load_portrait("serious"))
    assert [drawn.getpixel((x, x)) for x in (10, 70, 130)] == [
        BOX_COLOUR,
        SHUT_EYES_COLOUR,
        BOX_COLOUR,
    ]


def test_attribute_targets_infer_visibility_from_labels():
    nan = torch.nan
    labels = {
        "eyes_open": torch.tensor([1, 0.5, 0.25, nan]),
        "eyes_readable": torch.tensor([nan, nan, 0.5, 0]),
    }
    actual = build_attribute_targets(labels, torch.tensor([True, True, False, False]))
    expected = [[0, 0, 1, 1, 1], [1, 0, 1, 1, 1], [1, 0.5, 0.5, nan, 1], [nan, nan, 0, nan, 1]]
    torch.testing.assert_close(actual, torch.tensor(expected), equal_nan=True)


def compute_shut_fraction(data, predictor, labels):
    """Return the fraction predicted shut of FairFace's test faces with `eyes_open` in `labels`."""
    rows = read_csv(data / "fairface/faces.csv")
    rows = [row for row in rows if row["split"] == "test" and row["eyes_open"] in labels]
    results = predictor(data / "fairface" / row["image"] for row in rows)
    is_shut = []
    for row, result in zip(rows, results, strict=True):
        box = torch.tensor([[float(row[key]) for key in ("x1", "y1", "x2", "y2")]])
        is_shut.append(
            len(result) and result.eyes[compute_iou(box, result.boxes).argmax()] == "shut"
        )
    return np.mean(is_shut)


@pytest.mark.slow
def test_shut_eye_false_positive_rate(data, predictor):
    assert compute_shut_fraction(data, predictor, ["1"]) <= 0.03


def test_shut_eye_recall_matches_model_card(data, predictor):
    # On another processor, one face of the 27 may fall on the other side of the threshold.
    assert compute_shut_fraction(data, predictor, ["0", "0.25"]) >= 0.85
