"""Grouping files into sources, and photos into moments."""

import cmath
import math

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image, ImageDraw

from ccnf_torch import rank
from ccnf_torch.album import moments as grouping
from ccnf_torch.album.analysis import Analyser
from ccnf_torch.album.image_registration import (
    encode_thumbnail,
    estimate_transform,
    extract_patches,
)
from ccnf_torch.io.capture import read_capture_time
from ccnf_torch.io.video import write_video

from ..helpers import make_group_photo, read_csv
from ..media import write_dng
from .scenes import (
    defocus_image,
    get_moment_stems,
    get_stems,
    make_scene,
    reframe_image,
    save_photo,
)


def test_bursts_are_grouped_and_their_good_frames_picked(photo_directory, ccnf):
    status, stdout, _ = ccnf("rank", photo_directory)
    rows = sorted(read_csv(stdout), key=lambda row: row["image"])
    assert status == 0
    assert [row["moment"] for row in rows] == list("111223")
    assert [row["pick"] for row in rows] == list("010011")
    expected_reasons = [
        "blurred",
        "only good frame",
        "dark",
        "blurred",
        "only good frame",
        "only frame",
    ]
    assert [row["reason"] for row in rows] == expected_reasons
    top = read_csv(ccnf("rank", photo_directory, "--top", 2)[1])
    assert [(row["image"][-5], row["rank"]) for row in top] == [("b", "1"), ("f", "2")]


def test_grouping_requires_similar_content_and_close_capture_times(tmp_path):
    shots = [("coffee", 0), ("chelsea", 0), ("coffee", 20), ("coffee", 600)]
    for name, (background, seconds) in zip("abcd", shots, strict=True):
        save_photo(
            reframe_image(make_scene(background, []), seconds % 45),
            tmp_path / f"{name}.jpg",
            seconds,
        )
    assert get_moment_stems(rank(tmp_path)) == ["ac", "b", "d"]


def test_photos_without_capture_times_are_grouped_by_similarity(tmp_path):
    for index, background in enumerate(["coffee", "rocket", "chelsea"] * 2):
        save_photo(reframe_image(make_scene(background, []), 8 * index), tmp_path / f"{index}.jpg")
    assert get_moment_stems(rank(tmp_path)) == ["03", "14", "25"]


def test_subject_change_with_same_background_starts_new_moment(tmp_path):
    for index, clothes in enumerate(["navy", "navy", "yellow"]):
        image = make_scene("coffee")
        for left in (120, 340):
            ImageDraw.Draw(image).rectangle((left, 320, left + 180, 480), clothes)
        save_photo(reframe_image(image, 10 * index), tmp_path / f"{index}.jpg", 10 * index)
    assert get_moment_stems(rank(tmp_path)) == ["01", "2"]


def test_portraits_of_different_people_are_separate_moments(data, tmp_path):
    people = sorted(path.name for path in (data / "london/neutral").iterdir())[-20:]
    for index, name in enumerate(people):
        for frame, pose in enumerate(["neutral", "smiling"]):
            photo = Image.open(data / "london" / pose / name)
            save_photo(photo, tmp_path / f"{index}-{frame}.jpg", 20 * index + frame)
    assert [len(moment) for moment in rank(tmp_path).moments] == [2] * 20


@pytest.mark.parametrize(("zoom", "degrees"), [(1, 0), (1.3, 6), (1.6, -4)])
def test_estimate_transform_recovers_known_transform(zoom, degrees):
    image = make_scene("coffee")
    factor = zoom * cmath.exp(1j * math.radians(degrees))
    shift = 0.08j
    centre = complex(360, 240)
    inverse_factor = 1 / factor
    start = centre - (centre + 720 * shift) * inverse_factor
    matrix = (
        inverse_factor.real,
        -inverse_factor.imag,
        start.real,
        inverse_factor.imag,
        inverse_factor.real,
        start.imag,
    )
    transformed = image.transform(
        image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    transform = estimate_transform(
        *(extract_patches(encode_thumbnail(photo)) for photo in (image, transformed))
    )
    positions = np.array([0, 0.2, -0.1j])
    assert np.abs(transform(positions) - (positions * factor + shift)).max() < 0.02


def test_comparison_count_is_linear_in_photo_count(photo_directory, monkeypatch):
    frame = rank(photo_directory).picks[0].frame
    comparisons = []
    monkeypatch.setattr(grouping, "_is_same_moment", lambda *_: comparisons.append(1))
    for taken, max_per_photo in (
        (0.0, grouping.RECENT_PHOTOS),
        (None, grouping.SIMILAR_PHOTOS + 2),
    ):
        comparisons.clear()
        assert len(grouping.group_into_moments([replace(frame, taken=taken)] * 700)) == 700
        assert 700 <= len(comparisons) <= 700 * max_per_photo


def test_raw_and_jpeg_are_one_photo_unless_the_jpeg_is_damaged(tmp_path):
    photo = save_photo(make_group_photo(), tmp_path / "IMG_1.JPG")
    raw = write_dng(tmp_path / "img_1.dng", make_group_photo(), make_group_photo())
    (shot,) = rank(tmp_path).shots
    assert (shot.image, shot.twins) == (photo, (raw,))
    photo.write_bytes(photo.read_bytes()[:2000])
    album = rank(tmp_path)
    assert ([shot.image for shot in album.shots], album.failures[0].image) == ([raw], photo)


def test_raw_file_in_another_directory_is_paired_only_if_capture_times_match(tmp_path):
    for name, seconds in (("a", 0), ("b", 90)):
        save_photo(make_group_photo(), tmp_path / f"jpeg/{name}.jpg", seconds)
        write_dng(
            tmp_path / f"{name}.dng",
            make_group_photo(),
            make_group_photo(),
            time="2026:06:20 14:00:00",
        )
    twins = {shot.image.name: len(shot.twins) for shot in rank(tmp_path).shots}
    assert twins == {"a.jpg": 1, "b.jpg": 0, "b.dng": 0}


@pytest.mark.parametrize(
    ("text", "fraction", "seconds"),
    [
        ("1971:01:01 00:00:01", "25", 365 * 86400 + 1.25),
        ("1971-01-01T00:00:01\0", "  ", 365 * 86400 + 1),
        ("0000:00:00 00:00:00", "", None),
        ("    :  :     :  :  ", "", None),
    ],
)
def test_read_capture_time_parses_exif(tmp_path, text, fraction, seconds):
    exif = Image.Exif()
    exif.get_ifd(0x8769).update({0x9003: text, 0x9291: fraction})
    for name in ("a.jpg", "a.png", "a.webp"):
        Image.new("RGB", (8, 8)).save(tmp_path / name, exif=exif.tobytes())
        assert read_capture_time(tmp_path / name) == seconds


def test_best_clip_frame_is_selected_and_live_photo_clip_is_skipped(tmp_path, ccnf):
    sharp = reframe_image(make_scene("coffee"))
    frames = [(n / 2, sharp if n == 3 else defocus_image(sharp)) for n in range(5)]
    save_photo(sharp, tmp_path / "card/live.jpg")
    for name in ("live.MOV", "clip.mp4"):
        write_video(tmp_path / "card" / name, frames)
    status, stdout, stderr = ccnf("rank", tmp_path / "card", "--copy", tmp_path / "out")
    rows = {row["image"][-8:]: (row["pick"], row["time"]) for row in read_csv(stdout)}
    assert status == 0 and rows == {"clip.mp4": ("1", "1.5"), "live.jpg": ("1", "")}
    assert "1 clip(s) of Live Photos" in stderr
    still = np.asarray(Image.open(tmp_path / "out/clip-1500ms.jpg"), float)
    assert np.abs(still - sharp).mean() < np.abs(still - defocus_image(sharp)).mean()


def test_second_run_measures_only_modified_files(photo_directory, monkeypatch):
    first = rank(photo_directory).rows()
    measured_paths = []
    original_measure = Analyser._measure_images

    def record_and_measure(analyser, images):
        images = list(images)
        measured_paths.extend(images)
        return original_measure(analyser, images)

    monkeypatch.setattr(Analyser, "_measure_images", record_and_measure)
    assert rank(photo_directory).rows() == first and not measured_paths
    save_photo(
        reframe_image(make_scene("coffee", ["smiling"] * 2), 7), photo_directory / "a.jpg", 0
    )
    save_photo(Image.open(photo_directory / "c.jpg"), photo_directory / "b.jpg", 2)
    assert "a" in get_stems(rank(photo_directory).picks)
    assert sorted(path.stem for path in measured_paths) == ["a", "b"]
    rank(photo_directory, weighting="mean")
    assert len(measured_paths) == 8
