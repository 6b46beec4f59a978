"""Face alignment, as a rotated and scaled coordinate frame for each face."""

from typing import NamedTuple

import torch
from torch import Tensor

#: The left eye, the right eye and the mouth of a frontal face, in `Frame.from_anchors` units.
TEMPLATE = ((-0.5, 0.0), (0.5, 0.0), (0.0, 1.1))


class Frame(NamedTuple):
    """A coordinate frame for each face: a translation, a rotation and a scale within its photo.

    `origin` and `axis`, the unit x vector, are (faces, 2) in photo pixels.

    Examples:
        >>> frame = Frame.from_boxes(torch.tensor([[10.0, 20, 50, 60]]))
        >>> frame.map_to_photo(torch.tensor([[0.0, 0], [0.5, 0.5]])).tolist()
        [[[30.0, 40.0], [50.0, 60.0]]]
    """

    origin: Tensor
    axis: Tensor

    @classmethod
    def from_boxes(cls, boxes: Tensor, direction: Tensor | None = None) -> "Frame":
        """Create a frame at the centre of each (faces, 4) box, with its longer side as the unit.

        `direction` is the (faces, 2) direction of the x axis. By default the frame is upright.
        """
        centre = (boxes[:, :2] + boxes[:, 2:]) / 2
        side = (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True)
        if direction is None:
            angle = torch.zeros_like(side)
        else:
            angle = direction[:, 1:].atan2(direction[:, :1])
        return cls(centre, side * torch.cat([angle.cos(), angle.sin()], 1))

    @classmethod
    def from_anchors(cls, anchors: Tensor) -> "Frame":
        """Fit the frames that map `TEMPLATE` to (faces, 3, 2) anchors, by least squares.

        The origin is between the eyes, and the unit is about the distance between them. Unlike a
        fit to the eyes alone, this fit is also stable for a profile.
        """
        template = anchors.new_tensor(TEMPLATE)
        centred = template - template.mean(0)
        # The best rotation and scale have a closed form in the sums of products of coordinates:
        # `xy` sums the template's x times the anchors' y, and so on.
        (xx, xy), (yx, yy) = (centred.T @ anchors).permute(1, 2, 0)
        axis = torch.stack([xx + yy, xy - yx], 1) / centred.square().sum()
        at_centroid = cls(anchors.mean(1), axis)
        # Move the origin up from the anchors' centroid to between the eyes.
        _, mouth_y = TEMPLATE[2]
        centroid_y = mouth_y / len(TEMPLATE)
        return at_centroid.select_window(0, -centroid_y, 1)

    def select(self, index: Tensor) -> "Frame":
        """Return the frames that a mask or an index selects."""
        return Frame(self.origin[index], self.axis[index])

    def map_to_photo(self, points: Tensor) -> Tensor:
        """Convert (faces, points, 2) or (points, 2) in the frames to (faces, points, 2) pixels."""
        x, y = self.axis.unbind(1)
        matrix = torch.stack([x, y, -y, x], 1).view(-1, 2, 2)
        return points @ matrix + self.origin[:, None]

    def select_window(self, x: float, y: float, width: float) -> "Frame":
        """Return frames centred on (x, y) and `width` wide, all in the units of these frames."""
        origin = self.map_to_photo(self.origin.new_tensor([[x, y]]))[:, 0]
        return Frame(origin, self.axis * width)
