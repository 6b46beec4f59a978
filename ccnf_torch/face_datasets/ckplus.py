"""`data=ckplus`: the Extended Cohn-Kanade set (Lucey et al., 2010), as it is distributed."""

from ..core.needs import Need, declare_needs
from ..datasets.base import Dataset, require_path
from ..errors import InputError
from ..features import Pipeline
from ..io.file_types import walk_directory
from .classes import EMOTIONS, LabelledImage, build_class_dataset, select_classes

PATH_HELP = (
    "the directory with cohn-kanade-images/ and Emotion/. CK+ needs a signed agreement with "
    "Jeffrey Cohn's group at the University of Pittsburgh: https://www.jeffcohn.net/Resources/"
)
EMOTION_BY_CODE = dict(enumerate(EMOTIONS))


@declare_needs(gives={Need.FACES, Need.CLASSES})
def load_ckplus(path: str | None, classes: list[str] | None, pipeline: Pipeline) -> Dataset:
    """Read the peak-expression frame of each labelled CK+ sequence."""
    root = require_path(path, PATH_HELP)
    label_root = require_path(str(root / "Emotion"), PATH_HELP)
    items = []
    for file in walk_directory(label_root):
        # A directory that cannot be listed is not skipped, so that reading it raises.
        if file.suffix.lower() != ".txt" and file.is_file():
            continue
        try:
            # The code is parsed as a float, and a key of 3.0 finds the entry for 3.
            label = EMOTION_BY_CODE[float(file.read_bytes())]  # type: ignore[index]
        except (ValueError, KeyError):
            raise InputError(f"{file} does not contain an emotion code from 0 to 7") from None
        frame = file.relative_to(label_root).with_name(file.name.replace("_emotion.txt", ".png"))
        image = root / "cohn-kanade-images" / frame
        items.append(LabelledImage(image, label, subject=frame.parts[0]))
    return build_class_dataset(select_classes(items, classes), root, pipeline)
