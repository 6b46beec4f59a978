"""Input discovery, and the isolation of errors to one input file."""

import os
from pathlib import Path, PureWindowsPath

import pytest

from ccnf_torch.cli.annotated_copies import strip_leading_parts
from ccnf_torch.core.files import count_common_parts
from ccnf_torch.faces.finder import FaceFinder
from ccnf_torch.io import images
from ccnf_torch.io.file_types import STILLS, select_files, walk_directory

from ..helpers import load_portrait, make_group_photo, read_csv
from ..media import write_clip

SUBCOMMANDS = ["predict", "rank", "extract"]


def write_photos(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        make_group_photo().save(directory / name, "JPEG")


def read_statuses(out):
    return {Path(row["image"]).name: row["status"] for row in read_csv(out)}


def test_walk_selects_only_originals(tmp_path):
    library = "Photos Library.photoslibrary"
    originals = ["a.jpg", "b.JPG", f"{library}/originals/A/c.jpeg", "x/d.cr3"]
    copies = [".git", "@eaDir", "#recycle", "x/@Recycle", "$Recycle.Bin", "My Previews.lrdata"]
    copies += [f"{library}/resources/derivatives/masters", f"{library}/private"]
    write_photos(tmp_path, *originals, *(f"{directory}/e.jpg" for directory in copies))
    write_photos(tmp_path, "._a.jpg", "a.xmp", "Thumbs.db")
    (tmp_path / "x/loop").symlink_to(tmp_path)
    assert select_files(walk_directory(tmp_path), STILLS) == (
        [tmp_path / name for name in originals],
        [],
    )
    assert list(walk_directory(tmp_path / library)) == [tmp_path / originals[2]]


@pytest.mark.parametrize("verb", SUBCOMMANDS)
def test_skipped_files_are_counted_in_one_message(tmp_path, ccnf, verb):
    write_photos(tmp_path, "1/a.jpg", "1/a.xmp", "1/b.jxl", "2/c.JXL", "2/d.psd", "2/scan")
    status, out, error = ccnf(verb, tmp_path / "1", tmp_path / "2")
    assert (status, read_statuses(out)) == (0, {"a.jpg": "ok"})
    assert error == "passed over 2 .jxl, 1 .psd, 1 without a suffix\n"
    assert "1 .jxl" in ccnf(verb, tmp_path / "2")[2]


def test_glob_is_expanded_and_unsupported_files_are_skipped(tmp_path, ccnf):
    album = tmp_path / "album [1]"
    write_photos(album, "0.csv", "a.jpg", "a.xmp", "b.jpg")
    assert read_statuses(ccnf("predict", album / "*.jpg")[1]) == {"a.jpg": "ok", "b.jpg": "ok"}
    status, out, error = ccnf("predict", album / "*", album / "../album [1]/a.jpg")
    assert (status, len(read_csv(out)), error) == (0, 4, "passed over 1 .csv, 1 .xmp\n")
    assert "no such file" in read_statuses(ccnf("predict", album / "*.png")[1])["*.png"]


def test_copies_from_different_drives_have_distinct_paths():
    directories = [PureWindowsPath(path) for path in ("C:/DCIM", "D:/DCIM", "//nas/photos/DCIM")]
    relative_paths = [
        strip_leading_parts(directory, count_common_parts(directories)).as_posix()
        for directory in directories
    ]
    assert relative_paths == ["C/DCIM", "D/DCIM", "nasphotos/DCIM"]


@pytest.mark.parametrize("verb", SUBCOMMANDS)
def test_unreadable_directory_gets_error_row(tmp_path, ccnf, monkeypatch, verb):
    write_photos(tmp_path, "a.jpg", "lost+found/b.jpg", "z/c.jpg")
    scandir = os.scandir

    def scan_or_deny(path):  # root bypasses file permissions
        if Path(path).name == "lost+found":
            raise PermissionError(13, "Permission denied", os.fspath(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_or_deny)
    status, out, _ = ccnf(verb, tmp_path)
    assert status == 1
    assert read_statuses(out) == {"a.jpg": "ok", "c.jpg": "ok", "lost+found": "permission denied"}


@pytest.mark.parametrize("verb", SUBCOMMANDS)
@pytest.mark.parametrize("step", ["reading", "detection"])
def test_internal_error_is_reported_and_affects_one_file(
    tmp_path, ccnf, monkeypatch, caplog, predictor, verb, step
):
    write_photos(tmp_path, "a.jpg", "c.jpg")
    load_portrait("smiling").save(tmp_path / "b.jpg")
    to_rgb = images.convert_to_rgb
    detect = FaceFinder._detect

    def raise_for_portrait(size):
        if size == (200, 240):
            raise ValueError("a bug")

    def convert_with_fault(image):
        raise_for_portrait(image.size)
        return to_rgb(image)

    def detect_with_fault(finder, photos):
        for photo in photos:
            raise_for_portrait(photo.size)
        return detect(finder, photos)

    if step == "reading":
        monkeypatch.setattr(images, "convert_to_rgb", convert_with_fault)
    else:
        monkeypatch.setattr(FaceFinder, "_detect", detect_with_fault)
    status, out, _ = ccnf(verb, tmp_path)
    assert status == 1 and "Traceback" in caplog.text
    expected = {"a.jpg": "ok", "b.jpg": "internal error: ValueError: a bug", "c.jpg": "ok"}
    assert read_statuses(out) == expected
    with pytest.raises(ValueError, match=r"^a bug$"):
        predictor(tmp_path / "b.jpg")


@pytest.mark.parametrize("name", ["a.jpg", "a.mp4"])
def test_copy_write_failure_keeps_rows(tmp_path, ccnf, name):
    write_photos(tmp_path, "in/x/a.jpg", "in/b.jpg", "out/x")
    write_clip(tmp_path / "in/x/a.mp4", make_group_photo(), 3)
    files = tmp_path / "in/x" / name, tmp_path / "in/b.jpg"
    status, out, error = ccnf("predict", *files, "--draw", tmp_path / "out")
    assert status == 1 and "no copy was drawn" in error and out == ccnf("predict", *files)[1]
    assert (tmp_path / "out/b.scored.jpg").exists()
