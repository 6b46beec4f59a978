"""Truncated and randomly corrupted files yield result rows or a specific error status."""

import numpy as np
import pillow_heif
import pytest

from ..helpers import make_group_photo, read_csv
from ..media import write_clip, write_dng


def write_originals(directory):
    photo = make_group_photo()
    for suffix in ("jpg", "png", "webp", "tif", "avif", "gif", "bmp"):
        photo.save(directory / f"a.{suffix}")
    photo.save(directory / "progressive.jpg", progressive=True)
    photo.save(directory / "lzw.tif", compression="tiff_lzw")
    pillow_heif.from_pillow(photo).save(directory / "a.heic")
    write_dng(directory / "sensor.dng", photo, photo.reduce(4))
    write_dng(directory / "preview.dng", photo, photo)
    for suffix in ("mp4", "mkv", "avi", "webm", "ts", "flv"):
        write_clip(directory / f"a.{suffix}", photo, 10)
    return sorted(directory.iterdir())


def corrupt_bytes(content, mode, rng):
    offset = int(rng.integers(len(content)))
    if mode == "truncated":
        return content[:offset]
    if mode == "zeroed":
        return (
            content[:offset] + bytes(len(content[offset : offset + 512])) + content[offset + 512 :]
        )
    corrupted = np.frombuffer(content, np.uint8).copy()
    max_offset = 400 if mode == "header" else len(content)
    corrupted[rng.integers(max_offset, size=4)] = rng.integers(256, size=4)
    return corrupted.tobytes()


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_corrupt_files_get_rows_and_do_not_abort_batch(tmp_path, ccnf, seed):
    rng = np.random.default_rng(seed)
    originals = write_originals(tmp_path)
    copies = {}
    for original in originals:
        for mode in ("truncated", "zeroed", "header", "anywhere"):
            copy = original.with_name(f"{mode}-{original.name}")
            copy.write_bytes(corrupt_bytes(original.read_bytes(), mode, rng))
            copies[copy] = original

    rows = {}
    for row in read_csv(ccnf("predict", *copies, *originals, "--smoothing", 0)[1]):
        rows.setdefault(row.pop("image"), []).append(row)
    assert list(rows) == [str(path) for path in [*copies, *originals]]
    assert all(row["status"] == "ok" for path in originals for row in rows[str(path)])
    for copy, original in copies.items():
        statuses = {row["status"] for row in rows[str(copy)]}
        assert not any(status.startswith("internal") for status in statuses), copy
        if copy.name.startswith("truncated") and statuses <= {"ok", "no_face"}:
            # A transport stream states no length, and any video may lose its last two frames.
            min_row_count = 1 if copy.suffix == ".ts" else len(rows[str(original)]) - 4
            assert len(rows[str(copy)]) >= min_row_count, copy
            assert rows[str(copy)][:2] == rows[str(original)][:2], copy
