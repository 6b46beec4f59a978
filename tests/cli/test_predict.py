import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from ccnf_torch.features import pipeline

from ..helpers import (
    CCNF,
    make_group_photo,
    make_grouped_rows,
    read_column,
    read_csv,
    run_process,
    train,
    write_csv,
)


def test_every_input_has_a_row(tmp_path, ccnf, monkeypatch):
    monkeypatch.chdir(tmp_path)
    valid_names = ["=cmd.jpg", 'Zoë, "王" <script>.JPG', "sub/a.png"]
    (tmp_path / "sub").mkdir()
    for name in valid_names:
        make_group_photo().save(name)
    Image.new("RGB", (10, 10)).save("tiny.png")
    status, out, _ = ccnf("predict", ".")
    assert out.startswith(
        "image,face,x1,y1,x2,y2,intensity,std,intensity_alone,eyes,eyes_open,status\n"
    )
    assert status == 0 and "\ntiny.png,,,,,,,,,,,no_face\n" in out
    assert {row["image"] for row in read_csv(out)} == {"'=cmd.jpg", *valid_names[1:], "tiny.png"}

    (tmp_path / "cut.jpg").write_bytes((tmp_path / "=cmd.jpg").read_bytes()[:4000])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("hello")
    status, out, error = ccnf("predict", ".", "gone.jpg")
    statuses = {row["image"]: row["status"] for row in read_csv(out)}
    causes = {
        "cut": "truncated",
        "empty": "empty file",
        "text": "not an image",
        "gone": "no such file",
    }
    assert status == 1 and statuses["sub/a.png"] == "ok" and "cut.jpg" in error
    assert all(cause in statuses[f"{name}.jpg"] for name, cause in causes.items())


def test_originals_are_never_modified(tmp_path, ccnf):
    for name in ("a.jpg", "a.png", "x/a.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        make_group_photo().save(tmp_path / name)
    before = {path: path.read_bytes() for path in tmp_path.rglob("a.*")}
    outputs = [ccnf("predict", tmp_path, "--draw", tmp_path)[1] for _ in range(2)]
    assert outputs[0] == outputs[1] and len(list(tmp_path.rglob("*.scored.jpg"))) == 3
    assert "is an original" in ccnf("predict", tmp_path, "-o", tmp_path / "a.jpg")[2]
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.fixture
def album(tmp_path):
    directory = tmp_path / "album"
    directory.mkdir()
    for n in range(9):
        make_group_photo().rotate(n).resize((200, 120)).save(directory / f"{n},é.png")
    return directory


@pytest.mark.parametrize("verb", ["predict", "extract"])
def test_shards_together_equal_unsharded_output(album, ccnf, verb):
    def read_faces(*options):
        rows = read_csv(ccnf(verb, album, *options)[1])
        return [(row["image"], row["x1"], float(row["intensity"] or row["hrff3"])) for row in rows]

    shards = sorted(face for n in range(3) for face in read_faces("--shard", f"{n}/3"))
    assert shards == [
        (*key, pytest.approx(value, abs=2e-4)) for *key, value in sorted(read_faces())
    ]


@pytest.mark.parametrize("offset", [0, 10, 61, 500, 777, 10**6])
def test_resume_after_truncation_at_any_byte(album, ccnf, tmp_path, offset):
    out = tmp_path / "out.csv"
    ccnf("predict", album, "-o", out)
    expected = read_csv(out)
    out.write_bytes(out.read_bytes()[:offset])
    assert ccnf("predict", album, "-o", out, "--resume")[0] == 0
    assert [(r["image"], r["face"]) for r in read_csv(out)] == [
        (r["image"], r["face"]) for r in expected
    ]


def test_killed_run_keeps_its_rows(album, tmp_path, ccnf, monkeypatch):
    for n in range(150):
        (album / f"z{n}.png").write_bytes((album / "0,é.png").read_bytes())
    out = tmp_path / "out.csv"
    process = subprocess.Popen([*CCNF, "predict", album, "-o", out])
    while process.poll() is None and (not out.exists() or out.stat().st_size < 2000):
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL and 10 < len(read_csv(out)) < 318
    decoded_paths = []
    read_photo = pipeline.read_photo
    monkeypatch.setattr(
        pipeline, "read_photo", lambda path: decoded_paths.append(path) or read_photo(path)
    )
    assert ccnf("predict", album, "-o", out, "--resume")[0] == 0 and len(read_csv(out)) == 318
    assert decoded_paths and album / "0,é.png" not in decoded_paths


def test_table_labels_are_read_only_with_known(tmp_path, ccnf):
    rows = make_grouped_rows(60)
    path = write_csv(tmp_path / "t.csv", rows)
    run = tmp_path / "run"
    train(run, "data=table", f"data.path={path}", "cv=none")
    y = np.array([row[1] for row in rows[1:]])
    hidden = np.arange(len(rows) - 1) % 2 == 0
    half_labelled = [rows[0]]
    for is_hidden, (group, target, a, b) in zip(hidden, rows[1:], strict=True):
        half_labelled.append([group, "" if is_hidden else target, a, b])
    half = write_csv(tmp_path / "half.csv", half_labelled)

    def predict(*arguments):
        out = read_csv(ccnf("predict", *arguments, "--model", run)[1])
        assert list(out[0]) == ["group", "target", "a", "b", "prediction", "std"]
        return read_column(out, "prediction"), read_column(out, "std")

    prior = predict(path)[0]
    (conditional, std) = predict(half, "--known", "target")
    assert (predict(half)[0] == prior).all()
    assert (conditional[~hidden] == y[~hidden]).all() and not std[~hidden].any()
    assert np.mean((conditional - y)[hidden] ** 2) < 0.9 * np.mean((prior - y)[hidden] ** 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "a.jpg", "--model", "nope"], "nope is not a file"),
        (["predict", "t.csv"], "needs one trained with data=table"),
        (["predict", "."], "holds no photos"),
        (["predict", "a.jpg", "--resume"], "--resume needs -o"),
        (["rank", "a.jpg", "--model", "emotion"], "needs a model of smile intensity"),
        (["extract", "a.jpg", "--features", "sift"], "choose from hrff, lbp"),
        (["compare", "."], "holds no run"),
    ],
)
def test_usage_error_prints_one_line(ccnf, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, out, error = ccnf(*arguments)
    assert (status, out, error.count("\n")) == (1, "", 1) and message in error


def test_missing_extra_prints_install_command(ccnf, tmp_path, monkeypatch):
    make_group_photo().save(tmp_path / "a.png")
    monkeypatch.setitem(sys.modules, "face_alignment.api", None)
    assert 'pip install ".[fan]"' in ccnf("extract", tmp_path, "--landmarks", "fan")[2]


def test_help_does_not_import_torch():
    result = run_process([CCNF[0], "-X", "importtime", *CCNF[1:], "--help"])
    assert "predict" in result.stdout and " torch" not in result.stderr
