"""The steps shared by the data sets in which each image shows one face of one class."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from ..core.console import log_message
from ..datasets.base import Dataset, encode_labels
from ..errors import MAX_REPORTED_PROBLEMS, InputError
from ..features import Pipeline
from ..features.extraction import UnreadablePhotosError, extract_features
from ..io.file_types import STILLS, count_by_suffix, select_files, walk_directory
from ..samples import Samples

#: The standard name of each emotion, which checkpoints use, and its synonyms in data sets.
EMOTIONS = {
    "neutral": ("neutrality",),
    "anger": ("angry",),
    "contempt": ("contemptuous",),
    "disgust": ("disgusted",),
    "fear": ("fearful", "afraid", "scared"),
    "happiness": ("happy",),
    "sadness": ("sad",),
    "surprise": ("surprised",),
}
_STANDARD_NAMES = {word: name for name, synonyms in EMOTIONS.items() for word in (name, *synonyms)}


class LabelledImage(NamedTuple):
    """An image of one face, with its class and, if known, the person that it shows."""

    path: Path
    label: str
    subject: str | None = None


def normalise_class_name(word: str) -> str:
    """The standard name of an emotion. Any other word is returned unchanged.

    Examples:
        >>> normalise_class_name("Happy"), normalise_class_name("Bored")
        ('happiness', 'Bored')
    """
    return _STANDARD_NAMES.get(word.strip().lower(), word)


def find_images(directory: Path) -> list[Path]:
    """List the photos and RAW files below `directory`, and log the skipped potential images."""
    images, skipped = select_files(walk_directory(directory), STILLS)
    if skipped:
        log_message(f"passed over {count_by_suffix(skipped)}")
    return images


def select_classes(
    items: Sequence[LabelledImage], classes: list[str] | None
) -> list[LabelledImage]:
    """Keep the images of `classes`, or all if it is None. At least two classes must remain."""
    present = sorted({item.label for item in items})
    selected = present if classes is None else list(map(normalise_class_name, classes))
    unknown = [name for name in selected if name not in present]
    if unknown:
        raise InputError(f"the data has no {', '.join(unknown)}; it has {', '.join(present)}")
    if len(set(selected)) < 2:
        names = ", ".join(selected) or "none"
        raise InputError(f"a classifier needs two classes or more, not: {names}")
    return [item for item in items if item.label in selected]


def build_class_dataset(items: Sequence[LabelledImage], root: Path, pipeline: Pipeline) -> Dataset:
    """Build a data set from each image's main face. A tightly cropped image is itself the face."""
    images = [item.path for item in items]
    classes = sorted({item.label for item in items})
    unknown_boxes = torch.full((len(items), 4), torch.nan)  # NaN selects the main face
    try:
        x, _, digest = extract_features(pipeline, images, unknown_boxes)
    except UnreadablePhotosError as error:
        lines = str(error).splitlines()
        summary = f"{len(lines):,} of the images cannot be read:"
        raise InputError("\n  ".join([summary, *lines[:MAX_REPORTED_PROBLEMS]])) from None
    y = torch.tensor([classes.index(item.label) for item in items], dtype=torch.float64)
    # Images of one person stay in one fold. If the person is unknown, files that differ only in
    # their suffix do, such as a RAW file and its JPEG.
    unit = encode_labels([item.subject or item.path.with_suffix("") for item in items])
    names = [path.relative_to(root).as_posix() for path in images]
    samples = Samples(x, torch.arange(len(items)), y, unit)
    return Dataset(samples, names, classes=classes, images=images, digest=digest)
