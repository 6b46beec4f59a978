"""Sample images and data, and wrappers of the two commands."""

import csv
import io
import json
import os
import struct
import subprocess
import sys
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from matplotlib import cbook
from PIL import Image
from skimage import data

from ccnf_torch.io.images import read_photo
from ccnf_torch.predictor.ranking import score_groups
from ccnf_torch.training.overrides import compose_settings
from ccnf_torch.training.run import run_training

ROOT = Path(__file__).parents[1]
CPU = torch.device("cpu")
CCNF = [sys.executable, "-c", "import sys, ccnf_torch.cli as c; sys.exit(c.main())"]


@cache
def _load_portraits():
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        hopper = Image.open(file).convert("RGB").crop((110, 40, 410, 400))
    collins = Image.fromarray(data.astronaut()).crop((125, 10, 325, 250))
    return {"smiling": collins, "serious": hopper.resize(collins.size)}


def load_portrait(kind):
    """Eileen Collins smiling, or Grace Hopper serious: 200x240, both in the public domain."""
    return _load_portraits()[kind].copy()


def make_group_photo(kinds=("smiling", "serious")):
    photo = Image.new("RGB", (200 * len(kinds), 240))
    for index, kind in enumerate(kinds):
        photo.paste(load_portrait(kind), (200 * index, 0))
    return photo


def score_photos(predictor, images, weighting="weighted"):
    """Return the group score of each image."""
    faces = predictor.pipeline.finder.find([read_photo(p) for p in images])
    with torch.no_grad():
        return score_groups(predictor, faces, weighting)


def make_varied_portrait(kind, seed):
    """The portrait with a small random rotation, gain and scale."""
    rng = np.random.default_rng(seed)
    image = load_portrait(kind).rotate(rng.uniform(-8, 8), Image.Resampling.BILINEAR)
    side = int(rng.integers(100, 128))
    gain = rng.uniform(0.7, 1)
    return image.resize((side * 5 // 6, side)).point(lambda value: value * gain)


def write_huge_png(path, side):
    """Write a one-pixel PNG whose header declares `side` by `side` pixels."""
    Image.new("L", (1, 1)).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    return path


def make_grouped_rows(groups=40, seed=0):
    """A header and rows whose targets share a group effect that is absent from the features."""
    rng = np.random.default_rng(seed)
    rows = [["group", "target", "a", "b"]]
    for group in range(groups):
        group_effect = rng.normal(0, 0.8)
        for _ in range(rng.integers(1, 8)):
            y = group_effect + rng.normal(0, 0.4)
            values = y, y + rng.normal(0, 0.7), rng.normal()
            rows.append([f"g{group}", *(round(float(v), 4) for v in values)])
    return rows


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return path


def read_csv(source):
    text = source if isinstance(source, str) else source.read_text("utf-8")
    return list(csv.DictReader(io.StringIO(text)))


def read_column(rows, name):
    return np.array([float(row[name]) for row in rows])


def compose_test_settings(*overrides):
    return compose_settings(overrides)


def train(out, *overrides):
    """`python train.py`, in this process. Returns its metrics."""
    config = compose_test_settings(f"device={os.environ['CCNF_TEST_DEVICE']}", *overrides)
    choices = {key: config[key]["type"] for key in ("model", "features")}
    run_training(config, out, choices, sweep=False)
    return json.loads((out / "metrics.json").read_text())


def build_train_command(*overrides):
    return [sys.executable, str(ROOT / "train.py"), *map(str, overrides)]


def run_process(command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def make_field(rows=160, seed=0, targets=1):
    """Features, positions and labels that share a smooth field, which the features do not show."""
    rng = np.random.default_rng(seed)
    x, position = rng.normal(size=(rows, 2)), rng.uniform(0, 5, size=(rows, 2))
    y = (x[:, 0] + np.sin(position).sum(1))[:, None] + rng.normal(0, 0.15, (rows, targets))
    return x, position, y.squeeze()


def find_nearest_links(position, k=4):
    """(2, edges) from each row to its `k` nearest."""
    nearest = np.linalg.norm(position[:, None] - position, axis=2).argsort(1)[:, 1 : k + 1]
    return np.stack([np.arange(len(position)).repeat(k), nearest.flatten()])
