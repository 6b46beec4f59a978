"""Unusual video files decode as a player displays them, and lost frames are reported."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from ccnf_torch.io.video import ColourTags, read_frames, write_video

from ..helpers import make_group_photo, read_csv
from ..media import write_clip

REFERENCE = make_group_photo()


def compute_pixel_error(path, expected=REFERENCE):
    first = next(read_frames(path)).pixels
    assert first.shape == (expected.height, expected.width, 3)
    return np.abs(first - np.asarray(expected, float)).mean()


def predict_frames(ccnf, *arguments):
    status, out, _ = ccnf("predict", *arguments)
    rows = read_csv(out)
    frames = sorted({int(row["frame"]) for row in rows if row["status"] == "ok"})
    return status, frames, [row["status"] for row in rows if not row["frame"]]


@pytest.mark.parametrize(
    "suffix", [".m2ts", ".ts", ".3gp", ".flv", ".mkv", ".webm", ".avi", ".mov", ".wmv"]
)
def test_predict_directory_reads_all_video_formats(tmp_path, ccnf, suffix):
    write_clip(tmp_path / f"a{suffix}", REFERENCE, 6)
    assert predict_frames(ccnf, tmp_path) == (0, list(range(6)), [])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv", ".ts"])
def test_longer_audio_is_not_reported_as_truncation(tmp_path, suffix):
    assert (
        len(list(read_frames(write_clip(tmp_path / f"a{suffix}", REFERENCE, 6, audio_seconds=2))))
        == 6
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize("fps", [1, 7, 25])
def test_sampled_frames_match_full_decode(tmp_path, suffix, fps):
    path = write_clip(tmp_path / f"a{suffix}", REFERENCE, 60)
    first_frames = {}
    for frame in read_frames(path):
        first_frames.setdefault(frame.number * fps // 25, frame)
    for actual, expected in zip(read_frames(path, fps), first_frames.values(), strict=True):
        assert actual[:2] == expected[:2] and np.array_equal(actual.pixels, expected.pixels)


def test_latin_1_metadata_is_accepted(tmp_path):
    path = write_clip(
        tmp_path / "a.avi", REFERENCE, 2, lambda c, _: c.metadata.update(title="FXte")
    )
    path.write_bytes(path.read_bytes().replace(b"FXte", b"F\xeate"))
    assert compute_pixel_error(path) < 6


def test_only_corrupt_frame_is_dropped(tmp_path, ccnf):
    path = write_clip(tmp_path / "a.mp4", REFERENCE)
    with av.open(str(path)) as container:
        packet = [packet for packet in container.demux() if packet.size][8]
        lost_index = round(packet.pts * packet.time_base * 25)
        start = packet.pos
        size = packet.size
    content = path.read_bytes()
    path.write_bytes(content[:start] + b"\xff" * size + content[start + size :])
    status, frames, causes = predict_frames(ccnf, path, "--draw", tmp_path)
    assert (status, causes) == (1, ["damaged video: 1 frame could not be decoded"])
    assert frames == [index for index in range(20) if index != lost_index]
    assert len(list(read_frames(tmp_path / "a.scored.mp4"))) == 19


@pytest.mark.parametrize("suffix", [".mkv", ".avi", ".webm", ".flv", ".mp4"])
def test_truncated_video_is_reported(tmp_path, ccnf, suffix):
    options = {"movflags": "faststart"} if suffix == ".mp4" else {}
    path = write_clip(tmp_path / f"a{suffix}", REFERENCE, 30, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, frames, (cause,) = predict_frames(ccnf, path)
    assert status == 1 and "breaks off" in cause and 5 <= len(frames) <= 20


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(tmp_path, degrees, mirror):
    def configure(container, stream):
        stream.set_display_rotation(degrees, hflip=mirror)

    displayed = REFERENCE.rotate(degrees, expand=True)
    path = write_clip(tmp_path / "a.mp4", REFERENCE, 2, configure)
    assert compute_pixel_error(path, ImageOps.mirror(displayed) if mirror else displayed) < 6


@pytest.mark.parametrize("width", [200, 800])
def test_non_square_pixels_are_rescaled(tmp_path, ccnf, width):
    def configure(container, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(400, width)

    path = write_clip(tmp_path / "a.mp4", REFERENCE.resize((width, 240)), 2, configure)
    assert compute_pixel_error(path) < 7
    assert len(read_csv(ccnf("predict", path, "--draw", tmp_path)[1])) == 4
    assert compute_pixel_error(tmp_path / "a.scored.mp4") < 15


@pytest.mark.parametrize("tags", [(1, 1, 1), (2, 2, 2), (6, 6, 6), (9, 9, 18)])
def test_annotated_video_preserves_values_and_colour_tags(tmp_path, ccnf, tags):
    red = Image.new("RGB", (1280, 720), (200, 40, 40))
    write_video(tmp_path / "a.mp4", [(0, red), (0.1, red)], ColourTags(*tags))
    ccnf("predict", tmp_path / "a.mp4", "--draw", tmp_path)
    planes = []
    for name in ("a.mp4", "a.scored.mp4"):
        with av.open(str(tmp_path / name)) as container:
            frame = next(container.decode())
        assert (frame.colorspace, frame.color_primaries, frame.color_trc) == tags
        planes.append(frame.to_ndarray().astype(int))
    assert np.abs(planes[0] - planes[1]).max() <= 2
    kr, kb = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}.get(tags[0], (0.299, 0.114))
    luma = kr * 200 + kb * 40 + (1 - kr - kb) * 40
    assert planes[1][0, 0] == pytest.approx(16 + 219 / 255 * luma, abs=2)
