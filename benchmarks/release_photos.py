"""CPU ms per photo in this tree and in a checkout of a release, in alternating rounds."""

import os
import subprocess
import sys
import tempfile
from itertools import batched
from pathlib import Path
from statistics import mean, median

import torch
from camera_files import write_camera_jpegs
from common import parse_options, print_table

WEB_PHOTO_COUNT, CAMERA_PHOTO_COUNT, ROUND_COUNT = 48, 16, 3
#: The trees alternate after this many photos, since a machine's speed drifts within seconds.
BATCH_SIZE = 8
#: Reads tab-separated paths from each line of its input, and prints their CPU ms per photo.
WORKER = """
import sys, time, torch
torch.cpu._is_avx512_bf16_supported = lambda: sys.argv[1] == "bfloat16"
from ccnf_torch import load
predictor = load(device="cpu")
for line in sys.stdin:
    start = time.process_time()
    results = predictor(line.strip().split("\\t"))
    assert all(result.status in ("ok", "no_face") for result in results)
    print(1e3 * (time.process_time() - start) / len(results), flush=True)
"""

settings = parse_options(__doc__, release="a checkout", photos="a directory of JPEG photos")


def start_worker(tree, dtype):
    """Start a `WORKER` process that imports the package from `tree`."""
    return subprocess.Popen(
        [sys.executable, "-c", WORKER, dtype],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=tree,
        env=os.environ | {"OMP_NUM_THREADS": str(settings.threads)},
    )


def measure_milliseconds(worker, files):
    """Return the CPU ms per photo that `worker` takes for `files`."""
    print(*(file.resolve() for file in files), sep="\t", file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def generate_rows(file_sets):
    """Yield the mean times and the median of the batches' ratios, after one round of warm-up."""
    for dtype in ["float32", "bfloat16"] if torch.cpu._is_avx512_bf16_supported() else ["float32"]:
        with (
            start_worker(settings.release, dtype) as release,
            start_worker(Path(__file__).parents[1], dtype) as current,
        ):
            for name, files in file_sets.items():
                batches = list(batched(files, BATCH_SIZE))
                pairs = [
                    [measure_milliseconds(worker, batch) for worker in (release, current)]
                    for batch in batches * (1 + ROUND_COUNT)
                ][len(batches) :]
                ratio = median(after / before for before, after in pairs)
                yield name, dtype, *map(mean, zip(*pairs, strict=True)), ratio


all_files = sorted(settings.photos.glob("*.jpg"))
with tempfile.TemporaryDirectory() as directory:
    camera_files = write_camera_jpegs(all_files[-CAMERA_PHOTO_COUNT:], Path(directory), "12 MP")
    rows = generate_rows({"Web": all_files[:WEB_PHOTO_COUNT], "12 MP": camera_files})
    print_table(["Photos", "Precision", "Release, ms", "This tree, ms", "Ratio"], rows)
