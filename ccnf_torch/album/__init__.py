"""Culling: grouping similar photos and selecting the best of each group.

A *shot* is a photo or the best frame of a video clip. A *moment* is a group of shots of the same
scene and people, such as a burst. Its *pick* is the shot to keep. A *frame* is any single image,
whether a photo or part of a clip, and `FrameMeasurements` holds its measurements.

`rank` pairs RAW files with their JPEGs (`sources`), measures each photo once (`analysis`), groups
the photos into moments (`moments`), and picks the best shot of each (`frame_scoring`).
"""

from .album import Album, rank
from .shots import Shot

__all__ = ["Album", "Shot", "rank"]
