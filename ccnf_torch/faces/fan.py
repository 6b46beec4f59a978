"""The 2D Face Alignment Network (Bulat and Tzimiropoulos, 2017), from face-alignment."""

import pickle
from functools import cache

import torch
from torch import Tensor, nn

from ..errors import InputError, import_extra
from .cropping import crop
from .faces import Faces, Landmarker
from .frame import Frame
from .weights import load_library_weights

INPUT_SIZE = 256
HOURGLASS_COUNT = 4
#: face-alignment's upward shift of the crop's centre, as a fraction of the box's height.
CENTRE_SHIFT = 0.12
#: The side of face-alignment's crop, as a multiple of the box's width plus its height.
CROP_SCALE = 200 / 195
#: The mean heatmap peak that a face must exceed.
PEAK_THRESHOLD = 0.4


class FANLandmarker(Landmarker):
    """The 2D Face Alignment Network of Bulat and Tzimiropoulos (2017) (`landmarks=fan`).

    The network predicts a heatmap for each landmark. The output is their (faces, 68, 2) peaks.
    It needs the `fan` extra.

    Args:
        weights: The path of a 2DFAN4 state dict. By default, face-alignment downloads it.
    """

    def __init__(self, weights: str | None = None) -> None:
        self.weights = weights

    def __call__(self, faces: Faces) -> Tensor:
        return self._predict_landmarks(faces)[0]

    def sees_face(self, faces: Faces) -> Tensor:
        return self._predict_landmarks(faces)[1] > PEAK_THRESHOLD

    def _predict_landmarks(self, faces: Faces) -> tuple[Tensor, Tensor]:
        """Return the (faces, 68, 2) landmarks in the photo, and the (faces,) mean peak value."""
        frame = compute_crop_frame(faces.boxes)

        def run_network(indices: Tensor) -> Tensor:
            window = frame.select(indices)
            crops = crop(faces[indices], window, INPUT_SIZE, INPUT_SIZE, padding="zeros")
            heatmaps = _load_network(self.weights, crops.device)(crops / 255)[-1]
            positions = locate_peaks(heatmaps) / heatmaps.shape[-1]
            peak_values = heatmaps.amax((2, 3))
            # `apply_to_faces` requires one output tensor, so each landmark is (x, y, peak).
            return torch.cat([positions, peak_values[..., None]], 2)

        output = self.apply_to_faces(run_network, faces, cpu_batch_size=1)
        return frame.map_to_photo(output[..., :2] - 0.5), output[..., 2].mean(1)


def compute_crop_frame(boxes: Tensor) -> Frame:
    """Return the crop frames of (faces, 4) boxes, matching the network's training crops."""
    x1, y1, x2, y2 = boxes.unbind(1)
    origin = torch.stack([(x1 + x2) / 2, (y1 + y2) / 2 - CENTRE_SHIFT * (y2 - y1)], 1)
    side = (x2 - x1 + y2 - y1) * CROP_SCALE
    return Frame(origin, torch.stack([side, torch.zeros_like(side)], 1))


def locate_peaks(heatmaps: Tensor) -> Tensor:
    """Return the (faces, 68, 2) peak x and y of (faces, 68, side, side) heatmaps.

    A peak is shifted a quarter pixel towards its higher neighbours. The map's edge is at 0.
    """
    side = heatmaps.shape[-1]
    flat = heatmaps.flatten(2)
    peak_index = flat.argmax(2, keepdim=True)
    cell = torch.cat([peak_index % side, peak_index // side], 2)
    steps = peak_index.new_tensor([1, side])  # to the next column, and to the next row
    after = flat.gather(2, (peak_index + steps) % side**2)
    before = flat.gather(2, (peak_index - steps) % side**2)
    is_inside = ((cell > 0) & (cell < side - 1)).all(2, keepdim=True)
    return cell + 0.5 + 0.25 * (after - before).sign() * is_inside


@cache
def _load_network(weights: str | None, device: torch.device) -> nn.Module:
    api = import_extra("face_alignment.api", "fan")
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        network = api.FAN(HOURGLASS_COUNT).eval().requires_grad_(False)
        source = weights or api.models_urls["2DFAN-4"]
        try:
            if weights:
                state = torch.load(weights, map_location="cpu", weights_only=True)
            else:
                state = load_library_weights(api.load_file_from_url(source))
            network.load_state_dict(state)
        except (OSError, RuntimeError, TypeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(
                f"FAN's weights could not be read from {source} ({type(error).__name__}). "
                "Set landmarks.weights=FILE to its state dict, in the zip format of torch.save"
            ) from error
        return network.to(device, memory_format=torch.channels_last)
