import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data as samples

from ccnf_torch.errors import InputError
from ccnf_torch.faces import FaceFinder, Frame, crop, fan
from ccnf_torch.faces.boxes import compute_iou
from ccnf_torch.faces.yunet import CPU_BATCHING, YuNetDetector
from ccnf_torch.faces.yunet_network import build_cell_grid
from ccnf_torch.io.images import read_photo

from ..helpers import CPU, load_portrait, make_group_photo, read_csv

#: The expected face boxes of `make_group_photo`.
BOXES = torch.tensor([[54.0, 53, 145, 167], [240, 60, 360, 200]])


def build_finder(detector="yunet", device=CPU, **landmarks):
    return FaceFinder({"type": detector}, landmarks or {"type": "mesh"}, device)


@pytest.mark.parametrize("detector", ["yunet", "yunet_exhaustive", "mtcnn", "viola_jones"])
def test_detector_finds_faces_without_false_positives(detector, device):
    images = make_group_photo(), samples.coffee(), np.zeros((10, 10)), samples.brick()[:128, :128]
    faces = build_finder(detector, device).find([read_photo(image) for image in images])
    assert faces.counts() == [2, 0, 0, 0]
    assert compute_iou(faces.boxes.cpu(), BOXES).diagonal().min() > 0.6


def test_20_pixel_faces_are_detected_beside_large_face(device):
    photo = Image.fromarray(samples.coffee()).resize((2016, 1512))
    photo.paste(load_portrait("serious").resize((700, 840)), (20, 600))
    small = load_portrait("smiling").resize((46, 55), Image.Resampling.LANCZOS)
    # Some lie in tile overlaps, at x = 1,365 to 1,422 and y = 1,024 to 1,081.
    corners = [(left, top) for left in range(778, 1950, 203) for top in range(21, 1450, 201)]
    for corner in corners:
        photo.paste(small, corner)
    boxes = build_finder(device=device).find([read_photo(photo)]).boxes
    assert (boxes[:, 2] - boxes[:, 0] > 350).sum() == 1

    expected_boxes = BOXES[:1] * 0.23 + torch.tensor(corners).repeat(1, 2)
    exhaustive_boxes = build_finder("yunet_exhaustive", device).find([read_photo(photo)]).boxes
    detected_count = (compute_iou(expected_boxes, boxes) > 0.4).any(1).sum()
    exhaustive_count = (compute_iou(expected_boxes, exhaustive_boxes) > 0.4).any(1).sum()
    print(f"{detected_count} of {len(corners)} detected, and {exhaustive_count} exhaustively")
    assert detected_count >= 0.95 * exhaustive_count >= 0.5 * len(corners)


@pytest.mark.parametrize("width", [70, 130, 200, 330])
def test_face_on_tile_corner_is_detected_once(width):
    face = load_portrait("smiling").resize((width, width * 6 // 5))
    centre = (BOXES[0, :2] + BOXES[0, 2:]) / 2 * width / 200
    photo = Image.new("RGB", (2016, 1512), "grey")
    photo.paste(face, (1394 - int(centre[0]), 1052 - int(centre[1])))
    boxes = build_finder().find([read_photo(photo)]).boxes
    assert len(boxes) == 1
    assert boxes[0, 2] - boxes[0, 0] == pytest.approx(91 * width / 200, rel=0.15)


def test_network_input_shape_count_is_bounded(monkeypatch):
    shapes = set()
    rng = np.random.default_rng(0)

    def predict_no_faces(_, images):
        shapes.add(images.shape[2:])
        return torch.zeros(len(images), len(build_cell_grid(*images.shape[2:])), 15)

    monkeypatch.setattr(YuNetDetector, "_predict_peaks", predict_no_faces)
    for height, width in [(1, 900), (5000, 9), *rng.integers(1, 1500, (60, 2))]:
        assert not len(YuNetDetector()(torch.zeros(height, width, 3, dtype=torch.uint8)).boxes)
    assert len(shapes) <= len(CPU_BATCHING.sides) ** 2


def test_locate_replaces_loose_and_tight_boxes_with_detections():
    photo = read_photo(make_group_photo())
    labelled = torch.stack(
        [BOXES[1] + torch.tensor([12, 20, -12, -10]), torch.tensor([20, 10, 180, 200])]
    )
    assert (
        build_finder()
        .locate([photo], [labelled])
        .boxes.equal(build_finder().find([photo]).boxes.flip(0))
    )


def test_locate_keeps_unmatched_box_and_adds_landmarks():
    photo = read_photo(make_group_photo())
    rejecting_finder = FaceFinder({"type": "yunet", "threshold": 1}, {"type": "mesh"})
    located = rejecting_finder.add_landmarks(rejecting_finder.locate([photo], [BOXES]))
    detected = build_finder().add_landmarks(build_finder().find([photo]))
    assert located.boxes.equal(BOXES)
    assert (located.points - detected.points).norm(dim=2).mean() < 1


@pytest.mark.parametrize("side", [48, 64, 128, 300])
def test_tight_crop_is_detected_as_face(side):
    image = load_portrait("smiling").crop((48, 60, 152, 164)).resize((side, side)).convert("L")
    assert len(build_finder().find([read_photo(image)])) == 1


def parse_london_points(row, indices):
    """Return the (points, 2) landmarks at `indices` in a row of London's points.csv."""
    return torch.tensor([[float(row[f"x{index}"]), float(row[f"y{index}"])] for index in indices])


def test_london_landmark_error_is_below_two_percent(data, device):
    # The same twelve landmarks, in the 68-point scheme and in the data set's scheme.
    landmark_indices = [36, 39, 42, 45, 33, 48, 54, 51, 62, 66, 57, 8]
    london_indices = [18, 22, 23, 27, 55, 87, 93, 90, 96, 101, 106, 129]
    rows = read_csv(data / "london/points.csv")
    expected = torch.stack([parse_london_points(row, london_indices) for row in rows])
    faces = build_finder().find([read_photo(data / "london" / row["image"]) for row in rows])
    points = build_finder(device=device).add_landmarks(faces).points[:, landmark_indices]
    error = (points - expected).norm(dim=2).mean(1) / (expected[:, 0] - expected[:, 3]).norm(dim=1)
    print(f"mean error {error.mean():.2%}")
    assert error.mean() < 0.02


class TestFAN:
    @pytest.fixture(scope="class")
    @staticmethod
    def weights(tmp_path_factory):
        from face_alignment.models import FAN

        torch.manual_seed(0)
        path = tmp_path_factory.mktemp("fan") / "fan.pth"
        torch.save(FAN(4).state_dict(), path)
        return str(path)

    @pytest.mark.slow
    def test_landmarks_match_face_alignment(self, weights):
        from face_alignment import utils

        image = make_group_photo()
        finder = build_finder(type="fan", weights=weights)
        faces = finder.find([read_photo(image)])
        crops = crop(faces, fan.compute_crop_frame(faces.boxes), 256, 256, padding="zeros")
        heatmaps = fan._load_network(weights, crops.device)(crops / 255)[-1]
        points = finder.add_landmarks(faces).points
        assert len(faces) == 2
        for index, (x1, y1, x2, y2) in enumerate(faces.boxes.tolist()):
            centre = np.array([(x1 + x2) / 2, (y1 + y2) / 2 - 0.12 * (y2 - y1)])
            scale = (x2 - x1 + y2 - y1) / 195
            # The library truncates its window and its points to integers.
            low, high = (
                utils.transform([position, position], centre, scale, 256, True)
                for position in (1, 256)
            )
            frame = fan.compute_crop_frame(faces.boxes)
            origin = frame.origin[index]
            side = frame.axis[index, 0]
            np.testing.assert_allclose([origin - side / 2, origin + side / 2], [low, high], atol=2)
            in_map, in_photo, _ = utils.get_preds_fromhm(
                heatmaps[index : index + 1].numpy(), centre, scale
            )
            np.testing.assert_array_equal(fan.locate_peaks(heatmaps)[index], in_map[0])
            np.testing.assert_allclose(points[index], in_photo[0], atol=1.001)

    def test_crop_matches_face_alignment(self):
        from face_alignment import utils

        faces = build_finder().find([read_photo(make_group_photo())])[:1]
        centre = np.array([120.5, 120.5])
        scale = 1.1
        low, high = (
            utils.transform([position, position], centre, scale, 256, True) for position in (1, 256)
        )
        frame = Frame((low + high)[None] / 2, (high - low)[None] * torch.tensor([1.0, 0]))
        actual = crop(faces, frame, 256, 256, padding="zeros")[0].permute(1, 2, 0).numpy()
        assert np.abs(actual - utils.crop(np.asarray(make_group_photo()), centre, scale)).mean() < 1

    def test_missing_weights_error_names_path_and_setting(self):
        finder = build_finder(type="fan", weights="nowhere.pth")
        with pytest.raises(InputError, match=r"nowhere\.pth.*landmarks\.weights="):
            finder.add_landmarks(finder.find([read_photo(make_group_photo())]))
