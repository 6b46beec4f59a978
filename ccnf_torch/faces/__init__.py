"""Face detectors, landmarkers, alignment and cropping."""

from .cropping import crop
from .faces import Faces
from .finder import DETECTORS, LANDMARKERS, FaceFinder
from .frame import Frame

__all__ = ["DETECTORS", "LANDMARKERS", "FaceFinder", "Faces", "Frame", "crop"]
