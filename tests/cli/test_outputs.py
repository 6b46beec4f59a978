"""Overwrite protection, and equivalence of resumed and uninterrupted runs."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from ccnf_torch.cli.output_guard import lock_path
from ccnf_torch.face_report.timeline import Timeline
from ccnf_torch.features import pipeline

from ..helpers import load_portrait, make_group_photo, make_grouped_rows, read_csv, train, write_csv
from ..media import write_clip

LABELS = "image,x1,y1,x2,y2,intensity\nday1/0.jpg,50,50,150,170,3\n"
OUTPUT = Path("out.csv")


@pytest.fixture(autouse=True)
def photo_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in (1, 2):
        Path(f"day{day}").mkdir()
        for n in range(3):
            make_group_photo().rotate(3 * day + n).save(f"day{day}/{n}.jpg")


@pytest.fixture
def decoded_paths(monkeypatch):
    """The paths of the photos that are decoded during the test."""
    paths = []
    read_photo = pipeline.read_photo
    monkeypatch.setattr(pipeline, "read_photo", lambda p: paths.append(str(p)) or read_photo(p))
    return paths


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    table = write_csv(tmp_path_factory.mktemp("run") / "t.csv", make_grouped_rows(12))
    for seed in (0, 1):
        options = "data=table", f"data.path={table}", "model=svr", "cv.inner=0", "cv.folds=2"
        train(table.parent / str(seed), *options, f"seed={seed}")
        (table.parent / f"{seed}/run.json").write_text(
            f'{{"model": "svr", "features": "columns", "seed": "{seed}"}}'
        )
    return table.parent


def get_sorted_lines(text=None):
    return sorted((OUTPUT.read_text() if text is None else text).splitlines())


@pytest.mark.parametrize(
    "command",
    [
        "predict day1 -o",
        "predict day1 --resume -o",
        "predict clip.mp4 --timeline",
        "predict {run}/t.csv --model {run}/0 -o",
        "rank day1 -o",
        "rank day1 --html",
        "extract day1 -o",
        "compare {run} -o",
        "compare {run} --plot",
    ],
)
def test_only_own_unedited_output_is_replaced(ccnf, runs_directory, command):
    write_clip(Path("clip.mp4"), make_group_photo(), 2)
    arguments = [*command.format(run=runs_directory).split(), OUTPUT]
    OUTPUT.write_text(LABELS)
    status, _, error = ccnf(*arguments)
    assert status == 1 and "--overwrite" in error and OUTPUT.read_text() == LABELS
    if "--resume" in arguments:
        arguments.remove("--resume")
    assert ccnf(*arguments, "--overwrite")[0] == 0 and OUTPUT.read_bytes() != LABELS.encode()
    assert ccnf(*arguments)[0] == 0
    edited = OUTPUT.read_bytes().replace(b"0", b"1")
    OUTPUT.write_bytes(edited)
    assert "was edited" in ccnf(*arguments)[2] and OUTPUT.read_bytes() == edited
    with lock_path(OUTPUT):
        assert "another job is writing" in ccnf(*arguments, "--overwrite")[2]
    assert not list(Path().glob(".*.lock"))


def test_inputs_are_never_overwritten(ccnf, runs_directory):
    model = runs_directory / "0/model.safetensors"
    before = model.read_bytes()
    for arguments in (
        ["compare", runs_directory],
        ["predict", runs_directory / "t.csv", "--model", runs_directory / "0"],
    ):
        assert "is an original" in ccnf(*arguments, "-o", model, "--overwrite")[2]
    assert "--overwrite" in ccnf("predict", "day1", "-o", model)[2]
    assert "two outputs" in ccnf("rank", "day1", "-o", OUTPUT, "--html", OUTPUT)[2]
    assert model.read_bytes() == before


@pytest.mark.parametrize("options", [[], ["--resume"]])
def test_manually_edited_scores_are_kept(ccnf, options):
    ccnf("predict", "day1", "-o", OUTPUT)
    corrected = OUTPUT.read_text().replace(read_csv(OUTPUT)[0]["intensity"], "5")
    OUTPUT.write_text(corrected)
    assert "was edited" in ccnf("predict", "day1", "-o", OUTPUT, *options)[2]
    assert OUTPUT.read_text() == corrected


def test_device_file_is_written_not_replaced(ccnf):
    assert ccnf("rank", "day1", "-o", os.devnull, "--html", os.devnull)[0] == 0
    assert ccnf("predict", "day1", "-o", os.devnull)[0] == 0 and not Path(os.devnull).is_file()


@pytest.mark.parametrize("verb", ["predict", "extract"])
def test_resume_with_another_directory_appends_rows(ccnf, verb):
    ccnf(verb, "day1", "day2", "-o", "expected.csv")
    ccnf(verb, "day1", "-o", OUTPUT)
    assert ccnf(verb, "day2", "-o", OUTPUT, "--resume")[0] == 0
    keys = [[(r["image"], r["x1"]) for r in read_csv(p)] for p in (OUTPUT, Path("expected.csv"))]
    assert keys[0] == keys[1]


def test_resume_reads_only_changed_files(ccnf, decoded_paths):
    ccnf("predict", "day1", "-o", OUTPUT)
    before = OUTPUT.read_text()
    decoded_paths.clear()
    assert ccnf("predict", Path("day1").absolute(), "-o", OUTPUT, "--resume")[0] == 0
    assert not decoded_paths and OUTPUT.read_text() == before

    stat = Path("day1/1.jpg").stat()
    load_portrait("serious").save("day1/1.jpg")
    os.truncate("day1/1.jpg", stat.st_size)
    os.utime("day1/1.jpg", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    ccnf("predict", "day1", "-o", OUTPUT, "--resume")
    assert decoded_paths == ["day1/1.jpg"] and get_sorted_lines() == get_sorted_lines(
        ccnf("predict", "day1")[1]
    )


def test_resume_with_another_model_never_mixes_rows(ccnf):
    ccnf("predict", "day1", "-o", OUTPUT)
    before = OUTPUT.read_text()
    other = ["--model", "smile-open"]
    assert "another model" in ccnf("predict", "day2", "-o", OUTPUT, "--resume", *other)[2]
    assert OUTPUT.read_text() == before
    ccnf("predict", "day1", "-o", OUTPUT, "--resume", *other)
    assert (
        get_sorted_lines(before)
        != get_sorted_lines()
        == get_sorted_lines(ccnf("predict", "day1", *other)[1])
    )


def test_same_name_in_two_working_directories_is_two_files(ccnf, monkeypatch, tmp_path):
    for day in ("day1", "day2", "day2"):
        monkeypatch.chdir(tmp_path / day)
        assert ccnf("predict", ".", "-o", tmp_path / OUTPUT, "--resume")[0] == 0
    rows = read_csv(tmp_path / OUTPUT)
    assert len(rows) == 12 and len({row["image"] for row in rows}) == 6


@pytest.mark.parametrize("paths", [["day1", "day2"], ["day1/0.jpg", "day2/0.jpg"]])
def test_resume_retries_unmounted_drive_and_keeps_rows(ccnf, paths):
    expected = ccnf("predict", *paths)[1]
    shutil.move("day2", "unmounted")
    assert ccnf("predict", *paths, "-o", OUTPUT)[0] == 1
    shutil.move("unmounted", "day2")
    assert ccnf("predict", *paths, "-o", OUTPUT, "--resume")[
        0
    ] == 0 and get_sorted_lines() == get_sorted_lines(expected)
    shutil.move("day2", "unmounted")
    ccnf("predict", *paths, "-o", OUTPUT, "--resume")
    assert set(get_sorted_lines(expected)) <= set(get_sorted_lines())


def test_rows_without_manifest_are_reprocessed_or_kept(ccnf):
    OUTPUT.write_text(ccnf("predict", "day1", "day2", "--model", "smile-open")[1])
    kept = [line for line in get_sorted_lines() if line.startswith("day1")]
    assert "--overwrite" in ccnf("predict", "day2", "-o", OUTPUT, "--resume")[2]
    status, _, error = ccnf("predict", "day2", "-o", OUTPUT, "--resume", "--overwrite")
    assert status == 0 and "kept the rows of 3 file(s)" in error
    assert get_sorted_lines() == sorted(kept + get_sorted_lines(ccnf("predict", "day2")[1]))


def test_resumed_timeline_includes_finished_videos(ccnf, monkeypatch):
    write_clip(Path("a.mp4"), make_group_photo(), 8)
    write_clip(Path("b.mp4"), load_portrait("smiling"), 8)
    plotted = []
    monkeypatch.setattr(Timeline, "plot", lambda line: plotted.append(line) or b"")
    ccnf("predict", "a.mp4", "-o", OUTPUT, "--timeline", "t.html")
    ccnf("predict", "a.mp4", "b.mp4", "-o", OUTPUT, "--timeline", "t.html", "--resume")
    first, restored, new = plotted
    assert (restored.name, new.name, len(restored.people)) == ("a.mp4", "b.mp4", 2)
    assert list(restored.group) == pytest.approx(list(first.group), abs=1e-3)
    ccnf("predict", "a.mp4", "b.mp4", "-o", OUTPUT, "--resume", "--fps", 1)
    assert len(read_csv(OUTPUT)) == 3


def test_resume_draws_missing_copies(ccnf, decoded_paths):
    ccnf("predict", "day1", "-o", OUTPUT, "--draw", "drawn")
    Path("drawn/1.scored.jpg").unlink()
    decoded_paths.clear()
    ccnf("predict", "day1", "-o", OUTPUT, "--draw", "drawn", "--resume")
    assert decoded_paths == ["day1/1.jpg"] and len(list(Path("drawn").iterdir())) == 3


def test_shard_does_not_overwrite_another_shard(ccnf):
    ccnf("predict", "day1", "-o", OUTPUT, "--shard", "0/2")
    assert "holds shard 0/2" in ccnf("predict", "day1", "-o", OUTPUT, "--shard", "1/2")[2]
    ccnf("predict", "day1", "-o", OUTPUT, "--shard", "1/2", "--resume")
    assert get_sorted_lines() == get_sorted_lines(ccnf("predict", "day1")[1])


def test_same_file_names_get_separate_copies(ccnf):
    load_portrait("smiling").save("day2/0.jpg")
    for day in ("day1", "day2", "day1", "day2"):
        write_clip(Path(day, "a.mp4"), make_group_photo(), 2)
        ccnf("predict", f"{day}/0.jpg", f"{day}/a.mp4", "--draw", "drawn")
    names = sorted(path.name for path in Path("drawn").iterdir())
    assert names == ["0.2.scored.jpg", "0.scored.jpg", "a.2.scored.mp4", "a.scored.mp4"]
    assert [Image.open(f"drawn/{name}").width for name in names[:2]] == [200, 400]


@pytest.mark.parametrize("options", [[], ["--resume"]])
@pytest.mark.parametrize("deleted", [slice(1, 2), slice(3, 5)], ids=["face", "photo"])
def test_deleted_rows_count_as_edit(ccnf, options, deleted):
    ccnf("predict", "day1", "-o", OUTPUT)
    rows = OUTPUT.read_text().splitlines(keepends=True)
    del rows[deleted]
    OUTPUT.write_text("".join(rows))
    assert "was edited" in ccnf("predict", "day1", "-o", OUTPUT, *options)[2]
    assert OUTPUT.read_text() == "".join(rows)


def test_output_of_another_command_is_kept(ccnf):
    ccnf("rank", "day1", "-o", OUTPUT)
    assert "--overwrite" in ccnf("predict", "day1", "-o", OUTPUT)[2]


def test_edited_annotated_copy_is_kept(ccnf):
    path = Path("drawn/0.scored.jpg")
    ccnf("predict", "day1/0.jpg", "--draw", "drawn")
    with Image.open(path) as image:
        image.convert("L").save(path, comment=image.info["comment"])
    edited = path.read_bytes()
    for _ in range(2):
        ccnf("predict", "day1/0.jpg", "--draw", "drawn")
    assert path.read_bytes() == edited
    assert sorted(path.name for path in Path("drawn").iterdir()) == [
        "0.2.scored.jpg",
        "0.scored.jpg",
    ]
