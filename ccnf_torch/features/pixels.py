"""The grey pixels of an aligned face, as a descriptor."""

from typing import Literal

from torch import Tensor

from ..faces import Faces, Frame, crop
from ..faces.faces import compute_anchors
from .base import FACE_WINDOW, Descriptor, Side

#: Grey levels added to a face's standard deviation, so that a constant crop stays finite.
CONTRAST_OFFSET = 1


class Pixels(Descriptor):
    """The grey pixels of the aligned face (`features=pixels`), from which Pao fits Fisherfaces.

    The output is (faces, side²).

    Args:
        align: Whether to align by the landmarks, or by the detector's eyes and mouth, which saves
            running the landmarker.
        normalise: Whether to give all faces the same brightness and contrast. Otherwise the values
            are from 0 to 255.

    Examples:
        >>> Pixels(side=32).size
        1024
    """

    def __init__(
        self,
        side: Side = 100,
        align: Literal["landmarks", "detector"] = "landmarks",
        normalise: bool = True,
    ) -> None:
        self.side = side
        self.size = side**2
        self.normalise = normalise
        self.needs_points = align == "landmarks"

    def __call__(self, faces: Faces) -> Tensor:
        anchors = compute_anchors(faces.points) if self.needs_points else faces.anchors
        frame = Frame.from_anchors(anchors).select_window(*FACE_WINDOW)
        pixels = crop(faces, frame, self.side, self.side, grey=True).flatten(1)
        if not self.normalise:
            return pixels
        centred = pixels - pixels.mean(1, keepdim=True)
        return centred / (pixels.std(1, keepdim=True) + CONTRAST_OFFSET)
