"""Training the face network: eye labels, pretraining and the starting model's baseline."""

import numpy as np
import pytest
from PIL import ImageDraw

import ccnf_torch
from ccnf_torch.errors import InputError
from ccnf_torch.inference.checkpoint import load_checkpoint

from ..helpers import make_group_photo, train, write_csv

HEADER = ["image", "x1", "y1", "x2", "y2", "intensity", "lids"]
BOXES = [50, 50, 150, 170], [240, 50, 360, 200]
NETWORK_OPTIONS = "data=photos", "features=cnn"


def make_marked_photo(angle):
    """The two portraits, with a mark on the first one's cheek."""
    photo = make_group_photo()
    ImageDraw.Draw(photo).ellipse((112, 98, 132, 118), "black")
    return photo.rotate(angle)


def write_labels(directory, name, angles, scores=(90, 10)):
    """A labels file in which the marked face counts as having its eyes shut."""
    rows = [HEADER]
    for angle in angles:
        is_marked = angle % 2 == 1
        (make_marked_photo(angle) if is_marked else make_group_photo().rotate(angle)).save(
            directory / f"{angle}.jpg"
        )
        lids = int(not is_marked), 1
        rows += [
            [f"{angle}.jpg", *row[0], *row[1:]] for row in zip(BOXES, scores, lids, strict=True)
        ]
    return write_csv(directory / name, rows)


@pytest.mark.slow
def test_eye_state_is_learned_from_label_column(tmp_path):
    options = (
        f"data.path={write_labels(tmp_path, 'l.csv', range(-4, 4))}",
        "data.columns.eyes_open=lids",
    )
    fast_options = "init=smile", "optimizer.steps=60", "cv.folds=2", "model.stand_ins=start"
    metrics = train(tmp_path / "run", *NETWORK_OPTIONS, *options, *fast_options)
    assert (metrics["eyes_shut_found"], metrics["eyes_false_alarms"]) == (1, 0)
    assert ccnf_torch.load()(make_marked_photo(5)).eyes == ["open", "open"]
    assert ccnf_torch.load(tmp_path / "run")(make_marked_photo(5)).eyes == ["shut", "open"]


def test_fine_tuning_keeps_eye_output_and_reports_rescaled_baseline(tmp_path, capsys):
    options = (
        f"data.path={write_labels(tmp_path, 'l.csv', range(-4, 4, 2))}",
        "init=smile",
        "cv.folds=2",
    )
    fast_options = "optimizer.steps=2", "optimizer.epochs=1", "model.stand_ins=start"
    metrics = train(tmp_path / "run", *NETWORK_OPTIONS, *options, *fast_options)
    assert metrics["mse_of_start"] < 0.05 * np.var([90, 10]) and "mse" in metrics
    assert "init=, rescaled" in capsys.readouterr().out
    assert "rescaled to these labels" in (tmp_path / "run/report.html").read_text()
    assert ccnf_torch.load(tmp_path / "run")(make_group_photo()).eyes == ["open", "open"]


def test_pretraining_uses_only_extra_faces(tmp_path):
    main, extra = (
        write_labels(tmp_path, "main.csv", range(4)),
        write_labels(tmp_path, "extra.csv", [6, 7, 8]),
    )
    options = "data=photos", "experiment=smile_open", f"data.path={main}", "cv=none"
    fast_options = "pretrain.epochs=1", "optimizer.steps=2"
    with pytest.raises(InputError, match=r"pretrain needs data\.extra"):
        train(tmp_path / "refused", *options, *fast_options)
    run = tmp_path / "run"
    train(run, *options, *fast_options, f"data.extra={extra}")
    first, last = load_checkpoint(run / "pretrained.safetensors"), load_checkpoint(run)
    assert (len(first.seen), len(last.seen)) == (3, 7)
    assert ccnf_torch.load(run)(make_group_photo()).eyes is None


def test_out_of_range_eye_label_raises(tmp_path):
    make_group_photo().save(tmp_path / "a.jpg")
    path = write_csv(tmp_path / "l.csv", [HEADER, ["a.jpg", *BOXES[0], 3, 5]])
    with pytest.raises(InputError, match="line 2: lids is 5, and must be from 0 to 1"):
        train(
            tmp_path / "run", *NETWORK_OPTIONS, f"data.path={path}", "data.columns.eyes_open=lids"
        )
