"""MTCNN (Zhang et al., 2016), from facenet-pytorch."""

__lazy_modules__ = ["facenet_pytorch.models.mtcnn", "facenet_pytorch.models.utils.detect_face"]

from functools import cache
from importlib.resources import files

import numpy as np
import torch
from facenet_pytorch.models.mtcnn import ONet, PNet, RNet
from facenet_pytorch.models.utils.detect_face import detect_face
from torch import Tensor, nn

from .boxes import suppress_overlaps
from .faces import Detections, Detector
from .weights import load_library_weights

MIN_FACE_PIXELS = 20
#: facenet-pytorch's default score threshold of each stage, and scale between pyramid levels.
THRESHOLDS = (0.6, 0.7, 0.7)
PYRAMID_FACTOR = 0.709


@cache
def _load_networks(device: torch.device) -> list[nn.Module]:
    """Build the three stages. `facenet_pytorch.MTCNN` cannot load its weights on torch 2.16."""
    networks = []
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        for name, network_class in {"pnet": PNet, "rnet": RNet, "onet": ONet}.items():
            network = network_class(pretrained=False)
            path = files("facenet_pytorch") / "data" / f"{name}.pt"
            network.load_state_dict(load_library_weights(str(path)))
            networks.append(network.to(device).eval().requires_grad_(False))
    return networks


class MTCNNDetector(Detector):
    """The multi-task cascaded networks of Zhang et al. (2016) (`detector=mtcnn`).

    Three networks in sequence propose faces, filter them, and regress a box and five points.
    """

    sure = 0.97

    def __call__(self, pixels: Tensor) -> Detections:
        no_faces = Detections.from_boxes(torch.empty(0, 4, device=pixels.device))
        if min(pixels.shape[:2]) <= MIN_FACE_PIXELS:
            return no_faces
        networks = _load_networks(pixels.device)
        (rows,), (points,) = detect_face(
            pixels, MIN_FACE_PIXELS, *networks, THRESHOLDS, PYRAMID_FACTOR, pixels.device
        )
        if not len(rows):
            return no_faces
        rows = np.asarray(rows, np.float32)
        points = np.asarray(points, np.float32)
        boxes, score = rows[:, :4], rows[:, 4]
        kept = suppress_overlaps(boxes, score)
        tensors = (torch.from_numpy(array[kept]) for array in (boxes, points, score))
        return Detections.from_five_points(*tensors)
