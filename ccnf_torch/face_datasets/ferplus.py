"""`data=ferplus`: FER2013's images (Goodfellow et al., 2013) with the FER+ labels.

FER+ (Barsoum et al., 2016) gives each image the votes of ten crowd workers.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ..core.needs import Need, declare_needs
from ..datasets.base import Dataset, Holdout, require_path
from ..errors import InputError
from ..features import Pipeline
from ..tables.formats import read_table
from ..tables.table import Table
from .classes import LabelledImage, build_class_dataset, select_classes

PATH_HELP = (
    "the directory with fer2013new.csv, from https://github.com/microsoft/FERPlus, and either "
    "fer2013.csv, from Kaggle's 2013 facial expression challenge, or FER2013{Train,Valid,Test}/"
)
#: The directory of images for each value of the `Usage` column, in the order of `Holdout`.
SPLIT_DIRECTORIES = {
    "Training": "FER2013Train",
    "PublicTest": "FER2013Valid",
    "PrivateTest": "FER2013Test",
}
#: The emotions in the order of the file's columns. The earlier emotion wins a tied vote.
EMOTIONS = ["neutral", "happiness", "surprise", "sadness", "anger", "disgust", "fear", "contempt"]
VOTES = [*EMOTIONS, "unknown", "NF"]  # NF means "not a face"
IMAGE_SIDE = 48


@declare_needs(gives={Need.FACES, Need.CLASSES})
def load_ferplus(path: str | None, classes: list[str] | None, pipeline: Pipeline) -> Dataset:
    """Read FER+ with its official training, validation and test split.

    The option with the most votes is the label. "unknown" and "not a face" images are dropped.
    """
    root = require_path(path, PATH_HELP)
    rows = read_table(require_path(str(root / "fer2013new.csv"), PATH_HELP), ["Usage", *VOTES])
    if (root / SPLIT_DIRECTORIES["Training"]).is_dir():
        return _build_dataset(rows, root, classes, pipeline)
    with tempfile.TemporaryDirectory() as temporary:
        _unpack_images(require_path(str(root / "fer2013.csv"), PATH_HELP), rows, Path(temporary))
        return replace(_build_dataset(rows, Path(temporary), classes, pipeline), images=None)


def _read_image_paths(rows: Table, root: Path) -> list[Path | None]:
    """The path of each row's image, or None where FER+ gives no file name."""
    usages = rows.read_text("Usage")
    names = rows.read_text("Image name", optional=True)
    for row, usage in enumerate(usages):
        if usage not in SPLIT_DIRECTORIES:
            expected = ", ".join(SPLIT_DIRECTORIES)
            rows.record_problem(row, f"Usage is {usage!r}, not one of {expected}")
    rows.check()
    pairs = zip(usages, names, strict=True)
    return [
        root / SPLIT_DIRECTORIES[usage] / Path(name).name if name else None for usage, name in pairs
    ]


def _build_dataset(
    rows: Table, root: Path, classes: list[str] | None, pipeline: Pipeline
) -> Dataset:
    votes = np.stack([rows.read_numbers(name) for name in VOTES], 1)
    for row in np.flatnonzero((votes.min(1) < 0) | (votes.sum(1) == 0)).tolist():
        rows.record_problem(row, "the votes are negative, or all 0")
    files = _read_image_paths(rows, root)
    usages = rows.read_text("Usage")
    items = []
    for file, top_index in zip(files, votes.argmax(1), strict=True):
        if file and VOTES[top_index] in EMOTIONS:
            items.append(LabelledImage(file, VOTES[top_index]))
    items = select_classes(items, classes)
    dataset = build_class_dataset(items, root, pipeline)

    # Look up the votes and the official split of the selected images.
    row_by_file = {file: row for row, file in enumerate(files)}
    selected_rows = [row_by_file[item.path] for item in items]
    counts = votes[selected_rows][:, [VOTES.index(name) for name in dataset.classes]]
    dataset.samples = replace(dataset.samples, votes=torch.from_numpy(counts).float())
    dataset.folds = [usages[row] for row in selected_rows]
    dataset.holdout = _build_holdout(dataset.folds, rows.path)
    return dataset


def _build_holdout(usages: list[str], source: Path) -> Holdout:
    missing = [usage for usage in SPLIT_DIRECTORIES if usage not in usages]
    if missing:
        raise InputError(f"{source} has no usable row for {' or '.join(missing)}")
    masks = [torch.from_numpy(np.array(usages) == usage) for usage in SPLIT_DIRECTORIES]
    return Holdout(*masks)


def _unpack_images(path: Path, rows: Table, root: Path) -> None:
    """Write the images in fer2013.csv as PNG files below `root`, with their FER+ names."""
    images = read_table(path, ["pixels"])
    if len(images) != len(rows):
        raise InputError(f"{path} has {len(images):,} rows, and {rows.path.name} {len(rows):,}")
    files = _read_image_paths(rows, root)
    usages = rows.read_text("Usage")
    for row, usage in enumerate(images.read_text("Usage") if "Usage" in images else []):
        if usage != usages[row]:
            problem = f"Usage is not {usages[row]}, as in {rows.path.name}; is one sorted?"
            images.record_problem(row, problem)
    for row, (file, text) in enumerate(zip(files, images.read_text("pixels"), strict=True)):
        try:
            pixels = np.array(text.split(), dtype=np.uint8).reshape(IMAGE_SIDE, IMAGE_SIDE)
        except (ValueError, OverflowError):
            problem = f"pixels is not {IMAGE_SIDE}x{IMAGE_SIDE} numbers from 0 to 255"
            images.record_problem(row, problem)
        else:
            if file:
                file.parent.mkdir(exist_ok=True)
                Image.fromarray(pixels).save(file, "PNG")
    images.check()
