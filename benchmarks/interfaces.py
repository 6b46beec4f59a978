"""Seconds for each subcommand, the Python API, and each model and descriptor, without start-up.

The photos are rescaled copies of the labelled ones, and the classes are three bins of intensity.
A model's time is that of one fit (`cv=none`) with its report, from cached features.
"""

import contextlib
import csv
import io
import os
import tempfile
import time
from itertools import cycle, groupby, islice
from pathlib import Path

from common import parse_options, print_table
from PIL import Image

import ccnf_torch
from ccnf_torch.cli import main
from ccnf_torch.datasets import load_dataset
from ccnf_torch.features import Pipeline
from ccnf_torch.tables.writing import format_csv
from ccnf_torch.training.overrides import compose_settings
from ccnf_torch.training.run import run_training

settings = parse_options(__doc__, labels="a CSV of image,x1,y1,x2,y2,intensity")
PHOTO_COUNTS, CORNERS = (10, 100, 1000), ("x1", "y1", "x2", "y2")
MODELS = {"photos": ("svr", "ccrf", "ccnf"), "folders": ("fisherface", "svm", "hybrid")}


def write_data(count):
    """Write `count` photos, a labels file for them, and a directory of faces for each class."""
    with settings.labels.open() as file:
        photos = [list(faces) for _, faces in groupby(csv.DictReader(file), lambda r: r["image"])]
    rows = [["image", *CORNERS, "intensity"]]
    for directory in ("album", "folders/0", "folders/1", "folders/2"):
        Path(directory).mkdir(parents=True)
    for n, faces in enumerate(islice(cycle(photos), count)):
        photo = Image.open(settings.labels.parent / faces[0]["image"]).convert("RGB")
        scale = 1.1 - 0.04 * (n // len(photos)) - count / 1e5
        photo = photo.resize([round(side * scale) for side in photo.size])
        name = f"album/{n}.jpg"
        photo.save(name, quality=90)
        for face in faces:
            box, y = [float(face[key]) * scale for key in CORNERS], float(face["intensity"])
            rows.append([name, *box, y])
            photo.crop(box).resize((64, 80)).save(f"folders/{(y > 1) + (y > 2.9)}/{len(rows)}.png")
    Path("photos").write_text(format_csv(rows))


def compose_config(*overrides):
    """Compose the config of a single fit with `overrides`."""
    return compose_settings(["cv=none", f"device={settings.device}", *overrides])


def train_model(*overrides):
    """Fit one model, and write its run's directory."""
    run_training(compose_config(*overrides), Path(tempfile.mkdtemp(dir=".")), {}, sweep=False)


def extract_features(*overrides):
    """Load a data set, which fills the cache with its faces and descriptors."""
    config = compose_config(*overrides)
    specs = (config[key] for key in ("detector", "landmarks", "features"))
    load_dataset(config["data"], Pipeline(*specs, settings.device))


def run_ccnf(command_line):
    """Run a `run_ccnf` command line in this process."""
    assert main([*command_line.split(), "--device", str(settings.device)]) == 0


def time_call(call, *arguments):
    """Return the seconds that `call` takes, with its output suppressed."""
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        call(*arguments)
    return time.perf_counter() - start


def time_jobs():
    """Yield the name and the seconds of each job, on the data in the working directory."""
    predictor = ccnf_torch.load(device=settings.device)
    yield "`predictor(paths)`", time_call(predictor, sorted(Path("album").iterdir()))
    for command_line in (
        "predict album",
        "predict album --model emotion",
        "predict album --model smile-hrff",
        "predict album --draw drawn",
        "rank album",
        "rank album --html album.html",
        "extract album",
        "evaluate photos",
    ):
        yield f"`ccnf {command_line}`", time_call(run_ccnf, command_line)
    for data, models in MODELS.items():
        for features in ("hrff", "lbp", "lpq", "phog", "hog", "pixels"):
            overrides = f"data={data}", f"data.path={data}", f"features={features}"
            yield (
                f"measuring {features}, {data}",
                time_call(extract_features, *overrides, f"model={models[0]}"),
            )
            for model in models:
                if model == "hybrid":  # its vectors start with the first stage's
                    extract_features(*overrides, "model=hybrid")
                yield f"{model} on {features}", time_call(train_model, *overrides, f"model={model}")
        overrides = f"data={data}", f"data.path={data}", "features=cnn"
        model = "softmax" if data == "folders" else "ccnf"
        yield f"measuring cnn, {data}", time_call(extract_features, *overrides, f"model={model}")
        yield f"{model} on cnn", time_call(train_model, *overrides, f"model={model}")


settings.labels, columns = settings.labels.resolve(), []
for count in (PHOTO_COUNTS[0], *PHOTO_COUNTS):  # the first round is a warm-up for the imports
    with tempfile.TemporaryDirectory() as temp_directory, contextlib.chdir(temp_directory):
        os.environ["CCNF_CACHE"] = f"{temp_directory}/cache"
        write_data(count)
        columns.append(dict(time_jobs()))
header = ["Job", *(f"{count:,} photos" for count in PHOTO_COUNTS)]
print_table(header, ([name, *(column[name] for column in columns[1:])] for name in columns[0]))
