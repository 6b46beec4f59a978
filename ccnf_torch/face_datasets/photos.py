"""`data=photos`: a CSV with each face's photo, its box, and its label, such as smile intensity."""

import os
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.needs import Need, declare_needs
from ..datasets import base
from ..datasets.base import Dataset, SplitColumns
from ..errors import ImageError, InputError
from ..features import Pipeline
from ..features.extraction import UnreadablePhotosError, extract_features
from ..io.images import read_displayed_size
from ..samples import EXTRA, Samples
from ..tables.formats import read_table
from ..tables.table import Table

#: Optional labels of a face, each from 0 to 1. A network learns none of them unless the data has
#: `eyes_open` labels.
ATTRIBUTE_LABELS = ("eyes_open", "eyes_readable", "mouth_readable", "is_face")
MIN_BOX_SIDE = 2  # pixels


class PhotoColumns(SplitColumns, kw_only=True):
    """The names of the columns of a labels file.

    The photo, the box's corners and the intensity are required. The columns from `eyes_open` on
    are optional, and only a network learns from them. `at_least` is a lower bound on the intensity
    of a face that has no intensity label.
    """

    image: str = "image"
    x1: str = "x1"
    y1: str = "y1"
    x2: str = "x2"
    y2: str = "y2"
    intensity: str = "intensity"
    eyes_open: str | None = "eyes_open"
    eyes_readable: str | None = "eyes_readable"
    mouth_readable: str | None = "mouth_readable"
    is_face: str | None = "is_face"
    at_least: str | None = "at_least"


class Labels(NamedTuple):
    """The contents of a labels file, not yet checked against its photos."""

    rows: Table  # on which problems are recorded
    names: list[str]  # each face's photo, as the file names it
    boxes: Tensor  # (faces, 4) as x1, y1, x2, y2
    y: Tensor  # (faces,) intensities, with NaN for unlabelled faces
    folds: list[str] | None
    constraints: list[list[str]]  # columns, such as subject, whose equal values stay in one fold
    named: dict[str, Tensor]  # optional labels for a network, by default column name

    def build_dataset(self, x: Tensor, group: Tensor) -> Dataset:
        unit = base.compute_split_groups(group, self.constraints)
        samples = Samples(x, group, self.y, unit, named=self.named)
        return Dataset(samples, self.names, self.folds, boxes=self.boxes)


@declare_needs(gives={Need.FACES, Need.NUMBERS, Need.GROUPS})
def load_photos(
    path: str | None, columns: PhotoColumns, pipeline: Pipeline, extra: str | None = None
) -> Dataset:
    """Read the labels file `path`, and extract the features of the faces that it lists.

    Photo paths are relative to the file's directory. `extra` is a second labels file, whose faces
    are only trained on.
    """
    file = base.require_path(path, "a CSV with the columns image,x1,y1,x2,y2,intensity")
    dataset = extract_labelled_features(read_labels(file, columns, pipeline), file.parent, pipeline)
    return append_extra_rows(dataset, extra, columns, pipeline)


def append_extra_rows(
    main: Dataset, path: str | None, columns: PhotoColumns, pipeline: Pipeline
) -> Dataset:
    """Add the faces of a second labels file, which every fit trains on and no fold scores."""
    if path is None:
        return main
    file = Path(path)
    extra = extract_labelled_features(read_labels(file, columns, pipeline), file.parent, pipeline)
    assert main.digest is not None and extra.digest is not None
    assert main.boxes is not None and extra.boxes is not None
    if torch.isin(extra.digest, main.digest).any():
        raise InputError(f"{path} shares photos with the main data, which would inflate its scores")
    return replace(
        main,
        samples=_concatenate_samples(main.samples, extra.samples),
        names=main.names + extra.names,
        folds=main.folds + [str(EXTRA)] * len(extra.samples) if main.folds else main.folds,
        digest=torch.cat([main.digest, extra.digest]),
        boxes=torch.cat([main.boxes, extra.boxes]),
    )


def _concatenate_samples(main: Samples, extra: Samples) -> Samples:
    """Append `extra` to `main` in separate groups, with the training-only unit `EXTRA`."""
    main_unit = main.group if main.unit is None else main.unit
    named = {}
    for name in {**main.named, **extra.named}:
        parts = [part.named.get(name, torch.full_like(part.y, torch.nan)) for part in (main, extra)]
        named[name] = torch.cat(parts)
    return Samples(
        x=torch.cat([main.x, extra.x]),
        group=torch.cat([main.group, len(main) + extra.group]),
        y=torch.cat([main.y, extra.y]),
        unit=torch.cat([main_unit, torch.full_like(extra.group, EXTRA)]),
        named=named,
    )


def read_labels(path: Path, columns: PhotoColumns, pipeline: Pipeline | None = None) -> Labels:
    """Read the boxes and intensities, and the optional labels if `pipeline` feeds a network."""
    corners = [columns.x1, columns.y1, columns.x2, columns.y2]
    rows = read_table(path, [columns.image, *corners, columns.intensity])
    # Drop the rows of photos without faces: `ccnf extract` writes no box and a non-"ok" status.
    if "status" in rows:
        statuses = rows.read_text("status", optional=True)
        left_edges = rows.read_text(columns.x1, optional=True)
        states = zip(statuses, left_edges, strict=True)
        rows.keep_rows(np.array([bool(x1) or status in ("", "ok") for status, x1 in states]))
    boxes = torch.from_numpy(np.stack([rows.read_numbers(name) for name in corners], 1))
    y = torch.from_numpy(rows.read_numbers(columns.intensity, optional=True))
    is_network = pipeline is not None and Need.CROPS in pipeline.descriptor.gives
    named = _read_attribute_labels(rows, columns) if is_network else {}
    names = rows.read_text(columns.image)
    folds, constraints = base.read_split(rows, columns)
    return Labels(rows, names, boxes, y, folds, constraints, named)


def _read_attribute_labels(rows: Table, columns: PhotoColumns) -> dict[str, Tensor]:
    """Read the optional labels for a network, by default column name. Omit empty columns."""
    named = {}
    for role in (*ATTRIBUTE_LABELS, "at_least"):
        name = getattr(columns, role)
        # A column may be absent under its default name, but not under one that the user chose.
        if name is None or (name == role and name not in rows):
            continue
        values = rows.read_numbers(name, optional=True)
        if role in ATTRIBUTE_LABELS:
            for row in np.flatnonzero((values < 0) | (values > 1)).tolist():
                rows.record_problem(row, f"{name} is {values[row]:g}, and must be from 0 to 1")
        if not np.isnan(values).all():
            named[role] = torch.from_numpy(values)
    return named


def extract_labelled_features(labels: Labels, directory: Path, pipeline: Pipeline) -> Dataset:
    """Check the labels against the photos below `directory`, and extract the features."""
    path_by_name = {name: _resolve_photo_path(directory, name) for name in set(labels.names)}
    images = [path_by_name[name] for name in labels.names]
    _check_boxes(labels, images)
    try:
        features = extract_features(pipeline, images, labels.boxes.float())
    except UnreadablePhotosError as error:
        for row, image in enumerate(images):
            if image in error.causes:
                labels.rows.record_problem(row, f"{labels.names[row]}: {error.causes[image]}")
        labels.rows.check()
        raise
    dataset = labels.build_dataset(features.x, base.encode_labels(images))
    dataset.images = images
    dataset.digest = features.digest
    return dataset


def _resolve_photo_path(directory: Path, name: str) -> Path:
    """Find a photo, even if its name has Windows's backslashes or macOS's decomposed accents."""
    with_slashes = name.replace("\\", "/")
    composed = unicodedata.normalize("NFC", with_slashes)
    decomposed = unicodedata.normalize("NFD", with_slashes)
    for variant in (name, composed, decomposed):
        path = os.path.abspath(directory / variant)
        if os.path.exists(path):
            return Path(path)
    return Path(os.path.abspath(directory / composed))


def _check_boxes(labels: Labels, images: list[Path]) -> None:
    """Report all rows whose photo cannot be opened, or whose box is empty or outside the photo."""
    sizes = {}
    errors = {}
    for image in set(images):
        try:
            sizes[image] = read_displayed_size(image)
        except ImageError as error:
            errors[image] = str(error)

    for row, (x1, y1, x2, y2) in enumerate(labels.boxes.tolist()):
        image = images[row]
        if image in errors:
            if labels.names[row]:  # an empty name is already recorded as a problem
                labels.rows.record_problem(row, f"{labels.names[row]}: {errors[image]}")
            continue
        width, height = sizes[image]
        box = f"the box {x1:g},{y1:g},{x2:g},{y2:g}"
        if x2 - x1 < MIN_BOX_SIDE or y2 - y1 < MIN_BOX_SIDE:
            problem = f"{box} is empty; it takes two corners in pixels, not a size"
            labels.rows.record_problem(row, problem)
        # A box may extend past the photo's edge, so it is rejected only if its centre is outside.
        # x1 + x2 and y1 + y2 are twice the centre's coordinates.
        elif min(x1 + x2, y1 + y2) < 0 or x1 + x2 > 2 * width or y1 + y2 > 2 * height:
            labels.rows.record_problem(row, f"{box} is outside the {width}x{height} photo")
    labels.rows.check()
