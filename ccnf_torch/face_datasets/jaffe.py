"""`data=jaffe`: the Japanese Female Facial Expression set (Lyons et al., 1998)."""

import re

from ..core.needs import Need, declare_needs
from ..datasets.base import Dataset, require_path
from ..errors import InputError
from ..features import Pipeline
from .classes import EMOTIONS, LabelledImage, build_class_dataset, find_images, select_classes

PATH_HELP = (
    "the directory of files like KA.AN1.39.tiff. JAFFE's authors grant access for research at "
    "https://zenodo.org/records/3451524"
)
#: The emotion of each code in JAFFE's file names. A code is the emotion's first two letters.
CODES = {name[:2].upper(): name for name in EMOTIONS if name != "contempt"}
FILE_NAME_PATTERN = re.compile(rf"(?P<subject>[A-Z]{{2}})\.(?P<code>{'|'.join(CODES)})\d")


@declare_needs(gives={Need.FACES, Need.CLASSES})
def load_jaffe(path: str | None, classes: list[str] | None, pipeline: Pipeline) -> Dataset:
    """Read JAFFE, parsing the subject and emotion from file names such as KA.AN1.39.tiff."""
    root = require_path(path, PATH_HELP)
    items = []
    for file in find_images(root):
        match = FILE_NAME_PATTERN.match(file.name.upper())
        if match:
            items.append(LabelledImage(file, CODES[match["code"]], match["subject"]))
    if not items:
        raise InputError(f"{root} contains no JAFFE images; data.path should be {PATH_HELP}")
    return build_class_dataset(select_classes(items, classes), root, pipeline)
