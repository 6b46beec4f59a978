"""The faces with the largest errors, for a run's report."""

from typing import Any

from PIL import Image

from ..datasets import Dataset
from ..io.images import read_image
from ..models import Answer
from .page import encode_photo_uri

#: The maximum number of faces that are shown.
MAX_WORST_FACES = 12
#: The side of a face's thumbnail, in pixels.
THUMBNAIL_SIDE = 128
#: A thumbnail covers this multiple of the longer side of the face's box.
CROP_SCALE = 1.2
#: A smaller box is treated as having this side, in pixels, so that its crop is not empty.
MIN_BOX_SIDE = 2


def describe_worst_faces(dataset: Dataset, answer: Answer) -> list[dict[str, Any]]:
    """Describe the faces with the largest errors for the template, worst first."""
    if dataset.images is None or dataset.boxes is None or "intensity" not in answer:
        return []
    output = answer["intensity"]
    y = dataset.samples.y
    error = (output.mean - y).abs().nan_to_num(-1)  # -1 if the label or prediction is missing
    face_count = min(MAX_WORST_FACES, int((error >= 0).sum()))
    faces = []
    for row in error.topk(face_count).indices.tolist():
        image, scale = read_image(dataset.images[row])
        # A large photo is read at 1 / `scale` of its size, and the boxes refer to the full size.
        thumbnail = _crop_thumbnail(image, (dataset.boxes[row] / scale).tolist())
        faces.append(
            {
                "uri": encode_photo_uri(thumbnail),
                "name": dataset.names[row],
                "label": float(y[row]),
                "prediction": float(output.mean[row]),
            }
        )
    return faces


def _crop_thumbnail(image: Image.Image, box: list[float]) -> Image.Image:
    """Crop a square around a face's box."""
    left, top, right, bottom = box
    x = (left + right) / 2
    y = (top + bottom) / 2
    half_side = CROP_SCALE / 2 * max(right - left, bottom - top, MIN_BOX_SIDE)
    square = image.crop((x - half_side, y - half_side, x + half_side, y + half_side))
    return square.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
