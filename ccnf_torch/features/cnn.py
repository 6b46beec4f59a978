"""The input crops of the convolutional network: upright, with the mouth at a fixed position.

In a profile, the mouth is at the edge of the detector's box. So the box sets only the crop's size,
and the detector's eyes and mouth set its position and angle. No landmarker runs. The network, in
`face_models/network.py`, receives only the view: the crop's centre, from the brows to the chin.
"""

import torch
from torch import Tensor

from ..core.needs import Need
from ..faces import Faces, Frame, crop
from .base import Descriptor

#: The crop's side, as a multiple of the view's side. The rest is a margin for augmentation.
EXTENT = 1.25
#: The view's side, as a multiple of the longer side of the detector's box.
VIEW_SCALE = 0.78
#: The position of the view's centre, from 0 at the eyes to 1 at the mouth.
VIEW_CENTRE = 0.55


class CNNCrop(Descriptor):
    """A grey 72x72 crop of each face, for the convolutional network (`features=cnn`).

    The output is (faces, 5184) values from 0 to 255. `reshape_to_images` restores the crops' shape.
    The network resizes the view to `input_side` pixels.
    """

    channels = 1
    side = 72
    input_side = 48
    size = channels * side**2
    needs_points = False
    gives = frozenset({Need.CROPS})

    def __call__(self, faces: Faces) -> Tensor:
        eyes = faces.anchors[:, :2].mean(1)
        mouth = faces.anchors[:, 2]
        # Unlike the line between the eyes, the line from eyes to mouth is reliable in a profile.
        down_x, down_y = (mouth - eyes).unbind(1)
        x_direction = torch.stack([down_y, -down_x], 1)  # at a right angle to that line
        axis = Frame.from_boxes(faces.boxes, x_direction).axis
        frame = Frame(eyes.lerp(mouth, VIEW_CENTRE), axis * VIEW_SCALE * EXTENT)
        return crop(faces, frame, self.side, self.side, grey=self.channels == 1).flatten(1)


class ColourCrop(CNNCrop):
    """An RGB 80x80 crop of each face, for the convolutional network (`features=cnn_colour`).

    The output is (faces, 19200) values from 0 to 255. A network on these crops is more accurate
    than a network on `CNNCrop`, and slower.
    """

    extends = "cnn"  # a grey network can be widened to colour
    channels = 3
    side = 80
    input_side = 64
    size = channels * side**2


CROPS = {crop_class.size: crop_class for crop_class in (CNNCrop, ColourCrop)}


def reshape_to_images(crops: Tensor) -> Tensor:
    """Reshape (faces, size) flattened crops to (faces, channels, side, side)."""
    crop_class = CROPS[crops.shape[1]]
    return crops.view(-1, crop_class.channels, crop_class.side, crop_class.side)
