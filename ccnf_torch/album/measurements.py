"""The measurements of one photo, or of one frame of a clip.

The cache stores these records. Their only pixel data is the thumbnail for `image_registration`.
"""

import numpy as np
from msgspec import Struct
from PIL import Image

from ..core.devices import run_on_device
from ..predictor.ranking import MIN_LABELLED_WIDTH, GroupScore, ScoredPhoto
from .image_registration import encode_thumbnail
from .quality import measure_brightness, measure_face_blur, measure_scene_blur

#: The maximum number of faces per frame whose blur is measured, in descending order of weight.
MAX_BLUR_FACES = 12
#: The approximate longer side, in pixels, of the copy on which brightness is measured.
DOWNSCALED_SIDE = 256
#: A frame's blur is this percentile of its faces' blur, since some may be out of focus on purpose.
BLUR_PERCENTILE = 25


class FaceMeasurements(Struct, frozen=True):
    """The measurements of one face.

    Attributes:
        box: x1, y1, x2, y2, in units of the upright frame's longer side.
        weight: The face's weight in the group score. It is 0 for a background face.
        smile: The smile intensity on the model's scale, ignoring the other faces.
        std: The standard deviation of the face's score.
        is_shut: Whether the eyes are shut. Always false for a face that is too small to tell.
        eyes_open: From 0 for shut to 1 for open. Eyes that cannot be seen count as open.
        blur: The result of `quality.measure_face_blur`, or None if it was not measured.
        highlights: The grey level of the face's highlights; see `quality.measure_brightness`.
        overexposed_fraction: The fraction of the face that is overexposed.
    """

    box: tuple[float, float, float, float]
    weight: float
    smile: float
    std: float
    is_shut: bool
    eyes_open: float
    blur: float | None
    highlights: float
    overexposed_fraction: float

    @property
    def side(self) -> float:
        """The longer side of the box."""
        x1, y1, x2, y2 = self.box
        return max(x2 - x1, y2 - y1)


class FrameMeasurements(Struct, frozen=True):
    """The measurements of one photo, or of one frame of a clip.

    Attributes:
        group: The group score.
        faces: The measurements of each face.
        size: The upright width and height, in units of the longer side.
        quarters: The number of 90° counterclockwise rotations that set the image upright.
        thumbnail: The JPEG from `image_registration.encode_thumbnail`.
        blur: The blur of the sharper main faces or, if none was measured, of the whole scene.
        level: The mean grey level, from 0 to 255.
        highlights: The grey level of the highlights; see `quality.measure_brightness`.
        overexposed_fraction: The fraction of the image that is overexposed.
        taken: The capture time in seconds, from `read_capture_time`, or None if it is unknown.
        time: The frame's time in its clip, in seconds. None for a photo.
    """

    group: GroupScore
    faces: list[FaceMeasurements]
    size: tuple[float, float]
    quarters: int
    thumbnail: bytes
    blur: float
    level: float
    highlights: float
    overexposed_fraction: float
    taken: float | None = None
    time: float | None = None

    def compute_face_positions(self) -> np.ndarray:
        """Return the centres of the faces, in the complex coordinates of `image_registration`.

        Each is x + iy, measured from the frame's centre in units of its longer side.
        """
        x1, y1, x2, y2 = np.reshape([face.box for face in self.faces], (-1, 4)).T
        return (x1 + x2 - self.size[0]) / 2 + 1j * (y1 + y2 - self.size[1]) / 2


def measure_frame(scored_photo: ScoredPhoto) -> FrameMeasurements:
    """Measure a scored photo's sharpness and exposure, and combine them with its scores."""
    pixels = scored_photo.photo.pixels
    image = Image.fromarray(run_on_device(pixels.cpu, pixels.device).numpy())
    side = max(image.size)
    downscaled = image.reduce(max(1, side // DOWNSCALED_SIDE))
    faces = _measure_faces(scored_photo, image)
    blurs = [face.blur for face in faces if face.blur is not None]
    level, highlights, overexposed_fraction = measure_brightness(downscaled)
    return FrameMeasurements(
        group=scored_photo.group,
        faces=faces,
        size=(image.width / side, image.height / side),
        quarters=scored_photo.photo.quarters,
        thumbnail=encode_thumbnail(downscaled),
        blur=float(np.percentile(blurs, BLUR_PERCENTILE)) if blurs else measure_scene_blur(image),
        level=level,
        highlights=highlights,
        overexposed_fraction=overexposed_fraction,
    )


def _measure_faces(scored_photo: ScoredPhoto, image: Image.Image) -> list[FaceMeasurements]:
    """Measure each face of a scored photo. `image` holds the upright photo's pixels."""
    result = scored_photo.result
    faces = []
    assert result.intensity_alone is not None and result.std is not None
    # The indices of the faces whose blur may be measured: those with the largest weights.
    blur_indices = scored_photo.weight.argsort(descending=True, stable=True)[
        :MAX_BLUR_FACES
    ].tolist()
    for index, (x1, y1, x2, y2) in enumerate(
        (scored_photo.boxes / scored_photo.photo.scale).tolist()
    ):
        weight = float(scored_photo.weight[index])
        is_shut = bool(scored_photo.is_shut[index]) and x2 - x1 >= MIN_LABELLED_WIDTH
        eyes_open = float(not is_shut)
        if result.eyes and result.eyes_open is not None and result.eyes[index] != "unclear":
            eyes_open = float(result.eyes_open[index])
        _, highlights, overexposed_fraction = measure_brightness(image.crop((x1, y1, x2, y2)))
        side = max(image.size)
        face = FaceMeasurements(
            box=(x1 / side, y1 / side, x2 / side, y2 / side),
            weight=weight,
            smile=float(result.intensity_alone[index]),
            std=float(result.std[index]),
            is_shut=is_shut,
            eyes_open=eyes_open,
            blur=measure_face_blur(image, (x1, y1, x2, y2))
            if weight and index in blur_indices
            else None,
            highlights=highlights,
            overexposed_fraction=overexposed_fraction,
        )
        faces.append(face)
    return faces
