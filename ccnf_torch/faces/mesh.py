"""The default landmarker, which takes 68 points from MediaPipe's Face Mesh."""

import torch
from torch import Tensor

from .cropping import crop
from .faces import Faces, Landmarker
from .frame import Frame
from .mesh_network import INPUT_SIZE, FaceMesh
from .weights import load_pretrained

#: The side of the network's crop, as a multiple of the longer side of the face's box.
CROP_SCALE = 1.5
#: The mesh vertex for each of the 68 points. Those of the jaw and the brows are approximate.
LANDMARK_VERTICES = [
    *(127, 234, 93, 58, 172, 136, 149, 148, 152, 377, 378, 365, 397, 288, 323, 454, 356),  # jaw
    *(70, 63, 105, 66, 107, 336, 296, 334, 293, 300),  # brows
    *(168, 197, 5, 4, 75, 97, 2, 326, 305),  # nose
    *(33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380),  # eyes
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181),  # outer lips
    *(78, 82, 13, 312, 308, 317, 14, 87),  # inner lips
]
OUTER_EYE_CORNERS = 33, 263
CPU_BATCH_SIZE = 4


class MeshLandmarker(Landmarker):
    """MediaPipe's Face Mesh with attention, by Grishchenko et al. (2020) (`landmarks=mesh`).

    The network runs twice: on the detector's box, and then on a crop around the first mesh. The
    output is (faces, 68, 2): the vertices, of 468, that correspond to the standard 68 landmarks.
    """

    def __call__(self, faces: Faces) -> Tensor:
        coarse, _ = self._predict_coarse_mesh(faces, CPU_BATCH_SIZE)
        left, right = OUTER_EYE_CORNERS
        boxes = torch.cat(coarse.aminmax(dim=1), 1)
        frame = Frame.from_boxes(boxes, direction=coarse[:, right] - coarse[:, left])
        mesh, _ = self._predict_mesh(faces, frame, CPU_BATCH_SIZE, refine=True)
        return mesh[:, LANDMARK_VERTICES]

    def sees_face(self, faces: Faces) -> Tensor:
        _, logit = self._predict_coarse_mesh(faces, cpu_batch_size=1)  # few faces need verification
        return logit > 0

    def _predict_coarse_mesh(self, faces: Faces, cpu_batch_size: int) -> tuple[Tensor, Tensor]:
        """Return a coarse mesh and the face logit, from each box rotated to level the eyes."""
        direction = faces.anchors[:, 1] - faces.anchors[:, 0]
        frame = Frame.from_boxes(faces.boxes, direction)
        return self._predict_mesh(faces, frame, cpu_batch_size, refine=False)

    def _predict_mesh(
        self, faces: Faces, frame: Frame, cpu_batch_size: int, refine: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the (faces, 468, 2) mesh in the photo, and the (faces,) face logit."""
        window = frame.select_window(0, 0, CROP_SCALE)

        def run_network(indices: Tensor) -> Tensor:
            crops = crop(faces[indices], window.select(indices), INPUT_SIZE, INPUT_SIZE)
            mesh, logit = load_pretrained(FaceMesh, "mesh", crops.device)(crops / 255, refine)
            # `apply_to_faces` requires one output tensor, so the logit is the last column.
            return torch.cat([mesh.flatten(1), logit[:, None]], 1)

        output = self.apply_to_faces(run_network, faces, cpu_batch_size)
        mesh = output[:, :-1].unflatten(1, (-1, 2))
        logit = output[:, -1]
        return window.map_to_photo(mesh / INPUT_SIZE - 0.5), logit
