"""`data=folders`: one directory of images for each class."""

import re
from pathlib import Path

from ..core.needs import Need, declare_needs
from ..datasets.base import Dataset, require_path
from ..errors import InputError
from ..features import Pipeline
from .classes import (
    LabelledImage,
    build_class_dataset,
    find_images,
    normalise_class_name,
    select_classes,
)

#: The subject in the file names of CK+ (S005_001_00000011) and JAFFE (KA.AN1.39).
DEFAULT_SUBJECT_PATTERN = r"^(S\d{3})_\d{3}_|^([A-Z]{2})\.[A-Z]{2}\d\."


@declare_needs(gives={Need.FACES, Need.CLASSES})
def load_class_directories(
    path: str | None, classes: list[str] | None, subject: str | None, pipeline: Pipeline
) -> Dataset:
    """Read one subdirectory of images for each of `classes`, or for all classes if it is None.

    The regular expression `subject` extracts the person from an image's path below its class
    directory. A subject's images stay in one fold. By default, the subject comes from a CK+ or
    JAFFE file name, or else from a nested directory, such as `ann` in `happy/ann/1.jpg`.
    """
    root = require_path(path, "a directory with one subdirectory of images for each class")
    try:
        pattern = re.compile(subject or DEFAULT_SUBJECT_PATTERN)
    except re.error as error:
        raise InputError(f"data.subject is not a regular expression: {error}") from None

    def label_image(file: Path) -> LabelledImage:
        class_directory, *subpath = file.relative_to(root).parts
        label = normalise_class_name(class_directory)
        match = pattern.search("/".join(subpath) if subject else file.name)
        if match:
            # The subject is the last capture group that matched, or else the whole match.
            return LabelledImage(file, label, match[match.lastindex or 0])
        if subject:
            raise InputError(f"data.subject={subject} finds nothing in {'/'.join(subpath)}")
        return LabelledImage(file, label, subpath[0] if len(subpath) > 1 else None)

    items = [label_image(file) for file in find_images(root) if file.parent != root]
    splits = {"train", "test"} & {item.label.lower() for item in items}
    if splits:
        hint = f"set data.path to its {max(splits)} directory"
        raise InputError(f"{root} contains a split, not classes; {hint}")
    return build_class_dataset(select_classes(items, classes), root, pipeline)
