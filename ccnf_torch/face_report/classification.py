"""The figures in a classifier's report, which include Figures 2, 3, 5 and 6 of Pao's paper.

A *Fisherface* is the linear discriminant that separates one class from the others. HOG is the
histogram of oriented gradients. `docs/papers.md` describes the paper.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from ..datasets import Dataset
from ..face_models.fisherface import ABSENT_CLASS_SCORE
from ..faces import Faces
from ..features import Pipeline
from ..features.hog import BINS, HOG, compute_hog_cells
from ..features.pixels import Pixels
from ..features.regions import compute_harris_vote, crop_upright_face
from ..inference.checkpoint import Checkpoint
from ..io.images import read_photo
from ..models import ClassScores, metrics
from ..report.page import BLUE, GREY, ORANGE, create_figure
from ..samples import Samples

#: Only this many classes get a panel of their own, or counts written in the confusion matrix.
MAX_CLASSES = 16
#: The maximum number of panels in a row of images.
IMAGE_COLUMNS = 8
#: The maximum number of panels in a row of histograms.
HISTOGRAM_COLUMNS = 4
#: The number of bins in a histogram of projections.
HISTOGRAM_BINS = 30
#: The half-length of the longest segment in a HOG plot, in cells.
MAX_SEGMENT_HALF_LENGTH = 0.7
#: The gap between the patches of a HOG drawing, in pixels.
PATCH_GAP = 3


def plot_classification(
    checkpoint: Checkpoint, dataset: Dataset, output: ClassScores | None
) -> Iterator[tuple[str, Figure]]:
    """Yield each figure that applies to the model and its features, with its title.

    Args:
        checkpoint: The final model and its feature pipeline.
        dataset: The data that the run used.
        output: The out-of-fold predictions, or None if the run had no cross-validation.
    """
    classes = dataset.classes
    if output is not None:
        rows = output.find_scored_rows(dataset.samples.y)
        counts = metrics.compute_confusion(
            output.label[rows], dataset.samples.y[rows].long(), len(classes)
        )
        fractions = counts / counts.sum(1, keepdim=True).clamp_min(1)
        yield "Confusion matrix", _plot_confusion_matrix(counts, fractions, classes)
        yield "Recall per class", _plot_recall(fractions.diagonal(), classes)

    specs = checkpoint.header.pipeline
    assert specs is not None
    pipeline = Pipeline(specs["detector"], specs["landmarks"], specs["features"])
    # A descriptor turns a face into features. The hybrid model's has two parts: "first" for its
    # Fisherfaces and "second" for its SVM. For other models, both names mean the one descriptor.
    first_descriptor = getattr(pipeline.descriptor, "first", pipeline.descriptor)
    last_descriptor = getattr(pipeline.descriptor, "second", pipeline.descriptor)

    model: Any = checkpoint.model
    if hasattr(model, "fisherfaces"):
        samples = checkpoint.header.arrange_inputs(dataset.samples)
        if isinstance(first_descriptor, Pixels):
            weight = model.fisherfaces.weight
            yield "Fisherfaces", _plot_fisherfaces(weight, first_descriptor.side, classes)
        yield "Projections onto each Fisherface", _plot_projections(model, samples, classes)

    if isinstance(last_descriptor, HOG) and dataset.images:
        faces = _locate_example_faces(pipeline, dataset)
        if last_descriptor.needs_points:
            faces = pipeline.finder.add_landmarks(faces)
        else:  # without landmarks, the descriptor finds the eyes from Harris corners
            yield "The Harris vote for the eyes", _plot_harris_corners(faces, classes)
        yield "HOG over the eyes and the mouth", _plot_hog(last_descriptor, faces, classes)


def _create_class_panels(
    classes: list[str], row_height: float, max_columns: int
) -> tuple[Figure, list[Axes]]:
    """Make a figure with a titled panel for each of the first `MAX_CLASSES` classes.

    Each row of panels is `row_height` inches high, and holds at most `max_columns` of them.
    """
    names = classes[:MAX_CLASSES]
    columns = min(len(names), max_columns)
    rows = math.ceil(len(names) / columns)
    figure = create_figure(10, row_height * rows)
    panels = [
        figure.add_subplot(rows, columns, index, title=name) for index, name in enumerate(names, 1)
    ]
    return figure, panels


def _create_image_panels(classes: list[str], row_height: float) -> tuple[Figure, list[Axes]]:
    figure, panels = _create_class_panels(classes, row_height, IMAGE_COLUMNS)
    for axes in panels:
        axes.set_axis_off()
    return figure, panels


def _plot_confusion_matrix(counts: Tensor, fractions: Tensor, classes: list[str]) -> Figure:
    """Draw a confusion matrix, with a row for each true class and a column for each predicted one.

    A cell shows its entry of `counts`, and is shaded by `fractions`, the row-normalised counts.
    """
    figure = create_figure(4.2, 3.8)
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right")
    axes.set_yticks(range(len(classes)), classes)
    annotated_count = min(len(classes), MAX_CLASSES)
    for row, column in np.ndindex(annotated_count, annotated_count):
        text = str(int(counts[row, column]))
        colour = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=7)
    return figure


def _plot_recall(recall: Tensor, classes: list[str]) -> Figure:
    figure = create_figure(4.2, 3.8)
    axes = figure.add_subplot(xlabel="recall", xlim=(0, 1.12))  # with room for the bars' labels
    bars = axes.barh(classes, recall)
    axes.bar_label(bars, fmt="{:.0%}", padding=2)
    axes.invert_yaxis()
    return figure


def _plot_fisherfaces(weight: Tensor, side: int, classes: list[str]) -> Figure:
    """Show each row of the (classes, pixels) discriminants `weight` as an image, `side` high."""
    figure, panels = _create_image_panels(classes, row_height=1.6)
    for axes, direction in zip(panels, weight, strict=False):
        axes.imshow(direction.view(side, -1), cmap="gray")
    return figure


def _plot_projections(model: Any, samples: Samples, classes: list[str]) -> Figure:
    """Draw histograms of the scores along each Fisherface, for its class and for the others.

    `model` is a `FisherfaceModel`, or a `HybridModel`, which tries Fisherfaces first and leaves the
    faces that they do not decide to an SVM.
    """
    # A hybrid model's samples hold the Fisherfaces' input under the name "first", for its first
    # stage, and the SVM's input in `x`. A plain Fisherface model has only `x`.
    scores = model.fisherfaces(samples.named.get("first", samples.x))  # (rows, classes)
    # A hybrid model has a score for each class above which the SVM may be skipped. For a plain
    # model the line is drawn at 0, where the class and the others are equally likely.
    thresholds = getattr(model, "thresholds", torch.zeros(scores.shape[1])).tolist()
    figure, panels = _create_class_panels(classes, row_height=1.9, max_columns=HISTOGRAM_COLUMNS)
    for label, axes in enumerate(panels):
        is_member = samples.y == label
        bins = np.histogram_bin_edges(scores[:, label].double(), HISTOGRAM_BINS).tolist()
        for rows, colour, name in ((~is_member, BLUE, "others"), (is_member, ORANGE, "this class")):
            values = scores[rows, label].numpy()
            axes.hist(values, bins, density=True, color=colour, alpha=0.6, label=name)
        # A class that must always go to the SVM has a threshold of at least the highest possible
        # score, `abs(ABSENT_CLASS_SCORE)`. It gets no line, and its title says so.
        is_reachable = thresholds[label] < abs(ABSENT_CLASS_SCORE)
        if is_reachable:
            axes.axvline(thresholds[label], color=GREY, linestyle="--", label="threshold")
        else:
            axes.set_title(f"{classes[label]} (never early)")
        axes.set_yticks([])
    # The legend goes on a panel that has a threshold line, if there is one.
    legend_axes = max(panels, key=lambda axes: len(axes.lines))
    legend_axes.legend(fontsize=7)
    return figure


def _locate_example_faces(pipeline: Pipeline, dataset: Dataset) -> Faces:
    """Find the face in the first image of each class."""
    assert dataset.images is not None
    labels = dataset.samples.y.tolist()
    count = min(len(dataset.classes), MAX_CLASSES)
    photos = [read_photo(dataset.images[labels.index(label)]) for label in range(count)]
    unknown_box = torch.full((1, 4), torch.nan)  # a box of NaN asks for the photo's main face
    return pipeline.finder.locate(photos, [unknown_box] * count)


def _plot_harris_corners(faces: Faces, classes: list[str]) -> Figure:
    """Mark each face's strongest Harris corners, and the row that they give for the eyes."""
    figure, panels = _create_image_panels(classes, row_height=1.6)
    images = crop_upright_face(faces)
    all_corners, eye_rows = compute_harris_vote(images)
    for axes, image, corners, eye_row in zip(panels, images, all_corners, eye_rows, strict=True):
        axes.imshow(image, cmap="gray", extent=(0, len(image), len(image), 0))
        x, y = corners.T
        axes.scatter(x, y, s=14, c="lime", marker="+", linewidths=0.8)
        axes.axhline(float(eye_row), color=ORANGE, linewidth=1)
    return figure


def _plot_hog(descriptor: HOG, faces: Faces, classes: list[str]) -> Figure:
    """Draw each face's eye patch above its mouth patch, overlaid with histograms of gradients."""
    figure, panels = _create_image_panels(classes, row_height=1.8)
    # One (faces, 1, height, width) tensor for the eyes, and one for the mouth.
    regions = descriptor.crop_patches(faces)
    for face, axes in enumerate(panels):
        top = 0
        for region in regions:
            patch = region[face]
            height, width = patch.shape[1:]
            axes.imshow(patch[0], cmap="gray", extent=(-width / 2, width / 2, top + height, top))
            segments = _compute_hog_segments(patch, descriptor.cell, top)
            axes.add_collection(LineCollection(segments.tolist(), colors="yellow", linewidths=0.5))
            top += height + PATCH_GAP
        axes.autoscale(tight=True)
        axes.set_ylim(top, 0)
    return figure


def _compute_hog_segments(patch: Tensor, cell: int, top: int) -> Tensor:
    """Return a line segment for each cell and orientation, whose length shows the magnitude.

    Args:
        patch: (1, height, width) A grey image, which is drawn centred on x = 0.
        cell: The side of a cell, in pixels.
        top: The y at which the patch's upper edge is drawn.

    Returns:
        (segments, 2, 2) The x and y of both ends of each segment.
    """
    # A segment runs along the edge, at a right angle to its gradient.
    angle = (torch.arange(BINS) + 0.5) * math.pi / BINS
    direction = torch.stack([-angle.sin(), angle.cos()], 1)  # (BINS, 2)

    histograms = compute_hog_cells(patch, cell)[0]  # (rows, columns, BINS)
    rows, columns, _ = histograms.shape
    corner = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) * cell
    offset = torch.tensor([(cell - patch.shape[2]) / 2, cell / 2 + top])
    centre = corner[:, None] + offset  # (cells, 1, 2)

    magnitude = histograms.flatten(0, 1)[..., None] / histograms.max().clamp_min(1e-6)
    half_segment = magnitude * direction * cell * MAX_SEGMENT_HALF_LENGTH  # (cells, BINS, 2)
    return torch.stack([centre - half_segment, centre + half_segment], 2).flatten(0, 1)
