"""The `Result`, which holds the predictions for one image."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image
from torch import Tensor

from ..errors import import_extra
from ..io.images import Picture, read_image
from ..models import Answer
from .drawing import draw_faces, encode_jpeg

if TYPE_CHECKING:
    import pandas

OK = "ok"
#: The status of an image that was read but has no face. Any other status describes a failure.
NO_FACE = "no_face"
CORNERS = ("x1", "y1", "x2", "y2")
VIDEO_COLUMNS = ["frame", "time", "track"]
NOTEBOOK_MAX_SIDE = 1000  # pixels


def get_image_name(image: Picture | None) -> str:
    """Return an image's path, or "" if the image is not a file."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else ""


class InVideo(NamedTuple):
    """A frame's zero-based index, its time in seconds, and the track ID of each of its faces."""

    frame: int
    time: float
    track: list[int]


@dataclass(frozen=True, eq=False)
class Result:
    """The predictions for the faces of one image, from left to right.

    `len(result)` is the number of faces. A property is None if the model does not predict it, or
    if it applies only to a video. A notebook shows a result as the image with its boxes.

    Attributes:
        boxes: (faces, 4) x1, y1, x2, y2, in pixels of the image as it is displayed.
        status: "ok", "no_face", or the reason why the file could not be read.
        answer: The model's outputs, which the properties read.
        in_video: The frame's position and tracks, or None for a photo.
        picture: The image as it was given to the predictor.

    Examples:
        >>> from skimage import data
        >>> from ccnf_torch import load
        >>> result = load(device="cpu")(data.astronaut())
        >>> result.boxes.shape, result.intensity.shape
        (torch.Size([1, 4]), torch.Size([1]))
        >>> result.eyes
        ['open']
        >>> result.emotion is None  # a smile model predicts no emotions
        True
    """

    boxes: Tensor
    status: str
    answer: Answer
    in_video: InVideo | None = None
    picture: Picture | None = field(default=None, repr=False)

    @classmethod
    def from_answer(cls, boxes: Tensor, answer: Answer) -> "Result":
        """Build the result of an image that was read, from its boxes and the model's outputs."""
        return cls(boxes, OK if len(boxes) else NO_FACE, answer)

    @cached_property
    def _values(self) -> dict[str, Any]:
        values = self.in_video._asdict() if self.in_video else {}
        for name, output in self.answer.items():
            values |= output.get_result_attributes(name)
        return values

    @property
    def intensity(self) -> Tensor | None:
        """(faces,) the smile intensity of each face, informed by the other faces."""
        return self._values.get("intensity")

    @property
    def std(self) -> Tensor | None:
        """(faces,) the standard deviation of `intensity`."""
        return self._values.get("std")

    @property
    def intensity_alone(self) -> Tensor | None:
        """(faces,) the smile intensity of each face, ignoring the other faces."""
        return self._values.get("intensity_alone")

    @property
    def eyes(self) -> list[str] | None:
        """The state of each face's eyes: "open", "shut" or "unclear"."""
        return self._values.get("eyes")

    @property
    def eyes_open(self) -> Tensor | None:
        """(faces,) how open the eyes are, from 0 for shut to 1 for open."""
        return self._values.get("eyes_open")

    @property
    def mouth_readable(self) -> Tensor | None:
        """(faces,) the probability that the mouth is visible."""
        return self._values.get("mouth_readable")

    @property
    def upright(self) -> Tensor | None:
        """(faces,) the probability that each detection is an upright human face."""
        return self._values.get("upright")

    @property
    def emotion(self) -> list[str] | None:
        """Each face's best-scoring class."""
        return self._values.get("emotion")

    @property
    def classes(self) -> Sequence[str]:
        """An emotion model's classes; empty for a smile model."""
        return self._values.get("classes", ())

    @property
    def scores(self) -> Tensor | None:
        """(faces, classes) an emotion model's class scores, in the order of `classes`."""
        return self._values.get("scores")

    @property
    def stage(self) -> list[str] | None:
        """For each face, the stage of a hybrid model that classified it."""
        return self._values.get("stage")

    @property
    def frame(self) -> int | None:
        """The zero-based index of the frame in its video."""
        return self._values.get("frame")

    @property
    def time(self) -> float | None:
        """The time of the frame in its video, in seconds."""
        return self._values.get("time")

    @property
    def track(self) -> list[int] | None:
        """For each face in a video, the ID of its track, which follows one person."""
        return self._values.get("track")

    def with_picture(self, picture: Picture) -> "Result":
        """Return a copy that refers to `picture`."""
        return replace(self, picture=picture)

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def image(self) -> str:
        """The image's path, or "" if the image is not a file."""
        return get_image_name(self.picture)

    @property
    def failed(self) -> bool:
        """Whether the image could not be scored. An image without faces has not failed."""
        return self.status not in (OK, NO_FACE)

    def _build_columns(self) -> list[tuple[str, Sequence[Any]]]:
        columns: list[tuple[str, Sequence[Any]]] = [("face", range(len(self)))]
        columns += zip(CORNERS, self.boxes.round().long().T.tolist(), strict=True)
        for name, output in self.answer.items():
            columns += output.build_result_columns(name)
        return columns

    def header(self, video: bool = False) -> list[str]:
        """Return the names of the columns of `rows`, with the frame's columns if `video` is set."""
        names = ["image", *(name for name, _ in self._build_columns()), "status"]
        return [*names, *VIDEO_COLUMNS] if video else names

    def rows(self, video: bool = False) -> list[list[Any]]:
        """Return the rows that `ccnf predict` writes, one for each face.

        An image without faces has one row, whose cells for the face are None. `video` adds the
        frame's index, its time and the face's track.
        """
        values = [column or [None] for _, column in self._build_columns()]
        rows = [[self.image, *row, self.status] for row in zip(*values, strict=True)]
        if not video:
            return rows
        time = None if self.time is None else round(self.time, 4)
        tracks: Sequence[int | None] = self.track or [None] * len(rows)
        return [[*row, self.frame, time, track] for row, track in zip(rows, tracks, strict=True)]

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a DataFrame with a row for each face and the columns of `ccnf predict`.

        Examples:
            >>> from skimage import data
            >>> from ccnf_torch import load
            >>> table = load(device="cpu")(data.astronaut()).to_pandas()
            >>> table[["face", "eyes", "status"]].values.tolist()
            [[0, 'open', 'ok']]
        """
        video = self.frame is not None
        # The slice drops the placeholder row of an image without faces.
        rows = self.rows(video)[: len(self)]
        return import_extra("pandas", "pandas").DataFrame(rows, columns=self.header(video))

    def captions(self) -> list[str]:
        """Return the text that `draw` writes below each face."""
        texts = self.answer.main.format_captions()
        if not self.track:
            return texts
        return [f"{text} (#{track_id})" for track_id, text in zip(self.track, texts, strict=True)]

    def draw(self, side: int | None = None, picture: Picture | None = None) -> Image.Image:
        """Return a copy of the image with a box and a score for each face.

        Args:
            side: The maximum length of the longer side, in pixels. None keeps the full size.
            picture: The image to draw on instead of `self.picture`, such as a video frame's pixels.

        Examples:
            >>> from skimage import data
            >>> from ccnf_torch import load
            >>> load(device="cpu")(data.astronaut()).draw(side=256).size
            (256, 256)
        """
        source = self.picture if picture is None else picture
        assert source is not None
        # The image may be read at a reduced size, but `boxes` are in the original's pixels.
        image, scale = read_image(source, reduce=side is not None)
        original_width = image.width * scale
        if side is not None:
            image.thumbnail((side, side))
        boxes = self.boxes * (image.width / original_width)
        return draw_faces(image, boxes.tolist(), self.captions(), self.eyes)

    def _repr_jpeg_(self) -> bytes | None:
        if self.failed or self.frame is not None:
            return None
        return encode_jpeg(self.draw(NOTEBOOK_MAX_SIDE))
