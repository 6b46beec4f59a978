"""Frames a second on a 1080p copy of a clip, and peak memory after 200 and 2,000 photos."""

import itertools
import tempfile
from pathlib import Path

from common import CCNF, measure_command, parse_options, print_table
from PIL import Image

from ccnf_torch.io.video import read_frames, write_video

FRAME_COUNT = 1000

settings = parse_options(__doc__, clip="a short video", photos="a directory of JPEG photos")


def measure_throughput(path, count):
    """Return the items per second, including start-up, and the peak MB."""
    elapsed, peak = measure_command([*CCNF, "predict", path, "--device", settings.device])
    return [count / elapsed, peak]


rows = []
with tempfile.TemporaryDirectory() as temp_directory:
    frames = [
        Image.fromarray(f.pixels).resize((1920, 1080))
        for f in itertools.islice(read_frames(settings.clip), 40)
    ]
    looped = itertools.islice(itertools.cycle(frames + frames[::-1]), FRAME_COUNT)
    path = Path(temp_directory, "clip.mp4")
    write_video(path, ((n / 30, frame) for n, frame in enumerate(looped)))
    rows.append([f"{FRAME_COUNT:,} frames of 1080p", *measure_throughput(path, FRAME_COUNT)])
    for count in (200, 2000):
        directory = Path(temp_directory, str(count))
        directory.mkdir()
        for n, file in zip(
            range(count), itertools.cycle(sorted(settings.photos.glob("*.jpg"))), strict=False
        ):
            size = 800 + n * 37 % 500, 560 + n * 41 % 397  # distinct sizes
            Image.open(file).convert("RGB").resize(size).save(directory / f"{n}.jpg", quality=90)
        rows.append([f"{count:,} photos of different sizes", *measure_throughput(directory, count)])
print_table(["Input", "a second", "peak MB"], rows)
