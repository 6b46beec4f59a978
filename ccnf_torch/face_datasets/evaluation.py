"""Reading the labelled photos that a trained model is evaluated on."""

from dataclasses import replace
from pathlib import Path

import torch

from ..datasets import Dataset
from ..errors import InputError
from ..features import Pipeline
from .directories import load_class_directories
from .photos import PhotoColumns, load_photos


def read_labelled_photos(path: Path, pipeline: Pipeline, classes: list[str]) -> Dataset:
    """Read a table of labels or, for a classifier of `classes`, one directory for each class."""
    if not classes:
        return load_photos(str(path), PhotoColumns(), pipeline)
    if not path.is_dir():
        raise InputError("an emotion model is evaluated on one subdirectory for each class")
    dataset = load_class_directories(str(path), None, None, pipeline)
    unknown = sorted(set(dataset.classes) - set(classes))
    if unknown:
        raise InputError(f"the model has no {', '.join(unknown)}; it has {', '.join(classes)}")
    indices = torch.tensor([classes.index(name) for name in dataset.classes], dtype=torch.float64)
    samples = replace(dataset.samples, y=indices[dataset.samples.y.long()])
    return replace(dataset, samples=samples, classes=classes)
