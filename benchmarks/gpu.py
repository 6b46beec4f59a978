"""Every GPU goal in one table: `python benchmarks/gpu.py PHOTOS --device cuda --threads 8`."""

import tempfile
from itertools import cycle, islice
from pathlib import Path

import torch
from camera_files import write_camera_jpegs
from common import CCNF, TRAIN, measure_command, measure_seconds, parse_options, print_table
from fits import measure_fits, measure_grid_step

from ccnf_torch import load
from ccnf_torch.core.devices import CPU
from ccnf_torch.core.parallel import set_torch_threads
from ccnf_torch.faces.boxes import compute_iou, match_boxes
from ccnf_torch.features import Pipeline
from ccnf_torch.io.images import read_photo

CAMERA_FILE_COUNT = 8
#: The photos or fits in each timed run on a GPU. A trial run on a CPU divides them.
WEB_PHOTO_COUNT, CAMERA_PHOTO_COUNT, FIT_COUNT = 1024, 256, 4000
CPU_DIVISOR = 64

settings = parse_options(__doc__, photos="a directory of JPEG photos")
device = settings.device
divisor = CPU_DIVISOR if device == CPU else 1
web_files = sorted(settings.photos.glob("*.jpg"))
predictor = load(device=device)


def measure_photo_rate(files, photo_count):
    """Return the photos a second, from files to results, with `files` repeated."""
    batch = list(islice(cycle(files), photo_count // divisor))
    return len(batch) / measure_seconds(lambda: predictor(batch))


def measure_face_rate():
    """Return the faces a second through landmarks and HOG, with the photos on the device."""
    pipeline = Pipeline({"type": "yunet"}, {"type": "mesh"}, {"type": "hog"}, device)
    files = islice(cycle(web_files), CAMERA_PHOTO_COUNT // divisor)
    faces = pipeline.finder.find([read_photo(file) for file in files])
    return len(faces) / measure_seconds(lambda: pipeline.describe(faces))


def compute_score_difference():
    """Return the mean absolute difference from the CPU's smile scores, over matching faces."""
    differences = []
    for actual, expected in zip(predictor(web_files), load(device=CPU)(web_files), strict=True):
        matches = match_boxes(compute_iou(actual.boxes, expected.boxes), threshold=0.5)
        is_matched = matches >= 0
        differences.append(actual.intensity[is_matched] - expected.intensity[matches[is_matched]])
    return f"{torch.cat(differences).abs().mean():.4f}"


def compare_auto_with_cpu(build_command):
    """Return the time of a command with `device=auto`, relative to that with `device=cpu`."""
    auto_seconds, cpu_seconds = (
        measure_command(build_command(name))[0] for name in ("auto", "cpu")
    )
    return auto_seconds / cpu_seconds


def generate_rows(directory):
    """Yield each goal's name, its limit and its measured value."""
    yield "Web photos a second", "at least 1,000", measure_photo_rate(web_files, WEB_PHOTO_COUNT)
    camera_files = write_camera_jpegs(web_files[:CAMERA_FILE_COUNT], directory, "12 MP")
    camera_rate = measure_photo_rate(camera_files, CAMERA_PHOTO_COUNT)
    yield "12 MP photos a second", "at least 200", camera_rate
    yield "Faces a second, landmarks and HOG", "at least 10,000", measure_face_rate()
    yield "Mean difference from the CPU's scores", "at most 0.02", compute_score_difference()
    fit_count = FIT_COUNT // divisor
    yield f"Seconds for {fit_count:,} fits", "at most 10", measure_fits(device, fit_count)
    with set_torch_threads(1):
        cpu_seconds = measure_grid_step(CPU)
    speedup = cpu_seconds / measure_grid_step(device)
    yield "512 x 512 grid step, one CPU thread / device", "at least 20", speedup
    commands = {
        "one photo": lambda name: [*CCNF, "predict", web_files[0], "--device", name],
        "all photos": lambda name: [*CCNF, "predict", settings.photos, "--device", name],
        "train.py": lambda name: [*TRAIN, f"device={name}", f"out={directory / name}"],
    }
    for label, build_command in commands.items():
        yield f"auto / cpu, {label}", "at most 1", compare_auto_with_cpu(build_command)


with tempfile.TemporaryDirectory() as temporary_directory:
    print_table(["", "Goal", "Measured"], generate_rows(Path(temporary_directory)))
