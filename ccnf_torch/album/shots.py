"""The `Shot`, which is one photo or clip in an album."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from ..predictor.ranking import GroupScore
from .measurements import FrameMeasurements


@dataclass(frozen=True, eq=False)
class Shot:
    """A photo, or the best frame of a clip, with its moment and selection result.

    Attributes:
        image: The file of the photo or clip.
        twins: The RAW files of the same exposure.
        moment: The number of its moment (its burst of similar shots), counted from 1.
        pick: Whether it is the shot to keep from its moment.
        reason: A short explanation of why it is or is not the pick.
        spoiled: Whether it is blurred or badly exposed, or someone in it blinks.
        people: For each face, the number of that person within the moment.
        digest: The hash of the file's content.
        frame: The measurements of the photo, or of the clip's best frame.

    Examples:
        The directory `party` holds a sharp photo and a blurred copy.

        >>> from ccnf_torch import rank
        >>> shot = rank("party", device="cpu").picks[0]
        >>> shot.image.name, shot.moment, shot.spoiled
        ('a.jpg', 1, False)
        >>> shot.group.faces, shot.group.eyes_shut
        (1, 0)
    """

    image: Path
    twins: tuple[Path, ...]
    moment: int
    pick: bool
    reason: str
    spoiled: bool
    people: list[int] = field(repr=False)
    digest: str = field(repr=False)
    frame: FrameMeasurements = field(repr=False)

    @property
    def group(self) -> GroupScore:
        """The group's smile, with the fields `score`, `std`, `low`, `faces` and `eyes_shut`."""
        return self.frame.group

    @property
    def time(self) -> float | None:
        """The frame's time in its clip, in seconds. None for a photo."""
        return self.frame.time

    @property
    def id(self) -> str:
        """The shot's identifier in a picks file. It does not depend on the file's directory."""
        return hashlib.sha256(self.digest.encode() + os.fsencode(self.image.name)).hexdigest()[:16]
