"""Prediction on photos of various formats, orientations and sizes."""

import sys

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from ccnf_torch.errors import ImageError
from ccnf_torch.faces.boxes import compute_iou
from ccnf_torch.io.images import read_displayed_size

from ..helpers import ROOT, load_portrait, make_group_photo, read_csv, run_process, write_huge_png

T = Image.Transpose
#: How a camera stores an upright image under each EXIF orientation.
EXIF_TRANSPOSES = [
    None,
    T.FLIP_LEFT_RIGHT,
    T.ROTATE_180,
    T.FLIP_TOP_BOTTOM,
    T.TRANSPOSE,
    T.ROTATE_90,
    T.TRANSVERSE,
    T.ROTATE_270,
]


@pytest.fixture(scope="module")
def baseline(predictor):
    return predictor(make_group_photo())


def assert_results_close(result, expected, box_tolerance=5, score_tolerance=0.25):
    torch.testing.assert_close(result.boxes, expected.boxes, rtol=0, atol=box_tolerance)
    torch.testing.assert_close(result.intensity, expected.intensity, rtol=0, atol=score_tolerance)


def test_smiling_and_serious_face_scores(baseline):
    assert baseline.intensity[0] > 2.5 and baseline.intensity[1] < 1 and (baseline.std > 0).all()


@pytest.mark.parametrize("suffix", ["jpg", "tiff", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientations(predictor, baseline, tmp_path, orientation, suffix):
    exif = Image.Exif()
    transpose = EXIF_TRANSPOSES[orientation - 1]
    exif[ExifTags.Base.Orientation] = orientation
    stored = make_group_photo() if transpose is None else make_group_photo().transpose(transpose)
    path = tmp_path / f"a.{suffix}"
    options = {"quality": 97} if suffix == "jpg" else {}
    stored.save(path, exif=exif, **options)
    assert_results_close(predictor(path), baseline)
    assert read_displayed_size(path) == (400, 240)


def convert_to_16_bit(image):
    return Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)


@pytest.mark.parametrize(
    ("name", "convert", "options"),
    [
        *(
            (f"{mode}.png", lambda image, m=mode: image.convert(m), {})
            for mode in ("L", "LA", "RGBA")
        ),
        ("palette.png", lambda image: image.quantize(256), {}),
        ("cmyk.jpg", lambda image: image.convert("CMYK"), {"quality": 95}),
        ("16.png", convert_to_16_bit, {}),
        ("16.tiff", convert_to_16_bit, {}),
        ("progressive.JPG", Image.Image.copy, {"progressive": True, "quality": 95}),
        ("a.webp", Image.Image.copy, {"quality": 95}),
        ("png.jpg", Image.Image.copy, {"format": "PNG"}),
    ],
)
def test_modes_and_formats(predictor, baseline, tmp_path, name, convert, options):
    convert(make_group_photo()).save(tmp_path / name, **options)
    assert_results_close(predictor(tmp_path / name), baseline, box_tolerance=8)


def test_heic(predictor, baseline):
    assert_results_close(predictor(ROOT / "tests/predictor/portraits.heic"), baseline)


def test_arrays_tensors_and_iterables(predictor, baseline):
    array = np.array(make_group_photo())
    tensor = torch.tensor(array).permute(2, 0, 1)
    inputs = [
        array,
        array / 255,
        array.astype(float),
        tensor,
        tensor / 255,
        np.array(make_group_photo().convert("RGBA")),
    ]
    results = predictor(iter(inputs)) + predictor(torch.stack([tensor, tensor]))
    assert len(results) == 8
    for result in results:
        assert_results_close(result, baseline, 1e-3, 1e-3)
    with pytest.raises(ImageError, match=r"pixels from -2\.5"):
        predictor(tensor / 51 - 2.5)


def test_result_converts_to_dataframe_and_image(predictor, baseline):
    table = baseline.to_pandas()
    assert table["intensity"].tolist() == pytest.approx(baseline.intensity.tolist(), abs=1e-4)
    assert predictor(np.zeros((10, 10))).to_pandas().shape == (0, table.shape[1])
    assert baseline._repr_jpeg_().startswith(b"\xff\xd8")
    assert baseline.draw() != make_group_photo() == baseline.picture


def test_result_is_independent_of_batch_and_order(predictor, baseline):
    others = [load_portrait("smiling"), make_group_photo(["serious"] * 5), np.zeros((10, 10))] * 3
    for index in (0, 5, 9):
        results = predictor([*others[:index], make_group_photo(), *others[index:]])
        assert_results_close(results[index], baseline, 1e-3, 1e-3)


def test_detects_500_faces_of_20_pixels(predictor):
    crowd = Image.new("RGB", (40 * 25, 48 * 20))
    tile = load_portrait("smiling").resize((44, 53))
    for n in range(500):
        crowd.paste(tile, (n % 25 * 40, n // 25 * 48))
    boxes = predictor(crowd).boxes
    assert len(boxes) == 500 and 18 < (boxes[:, 2] - boxes[:, 0]).median() < 22


def test_detects_face_filling_12_megapixels(predictor, tmp_path):
    load_portrait("smiling").crop((40, 30, 160, 190)).resize((3000, 4000)).save(tmp_path / "a.jpg")
    result = predictor(tmp_path / "a.jpg")
    assert len(result) == 1 and result.intensity > 2.5
    assert compute_iou(result.boxes, torch.tensor([[350, 575, 2625, 3425]])) > 0.7


def test_detects_faces_of_all_sizes_in_panorama(predictor):
    panorama = Image.new("RGB", (9000, 900), "grey")
    left = 0
    for width in (50, 200, 330, 400, 460, 520, 750):
        left += 1100
        panorama.paste(load_portrait("smiling").resize((width, width * 6 // 5)), (left, 0))
    assert len(predictor(panorama)) == 7


@pytest.mark.parametrize("side", [16_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_pixel_limit_is_checked_from_header(predictor, tmp_path, side):
    path = write_huge_png(tmp_path / "a.png", side)
    with pytest.raises(ImageError, match="limit of 250 megapixels"):
        predictor(path)


def test_neutral_face_in_smiling_group_scores_low(predictor):
    result = predictor(make_group_photo(["smiling"] * 9 + ["serious"]))
    assert result.intensity[:9].min() > 2.5 and result.intensity[9] < 1


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_predicting_imports_no_training_library(tmp_path):
    make_group_photo().save(tmp_path / "a.jpg")
    code = "import sys, ccnf_torch.cli as c; c.main(['predict', 'a.jpg']); print(*sys.modules)"
    out = run_process([sys.executable, "-c", code], cwd=tmp_path).stdout
    heavy_modules = {
        "lightning",
        "hydra",
        "torchvision",
        "sklearn",
        "matplotlib",
        "scipy",
        "pandas",
        "av",
        "cv2",
        "rawpy",
        "pillow_heif",
    }
    assert "a.jpg,1," in out and not heavy_modules & set(out.split())


@pytest.mark.slow
def test_detection_recall_is_at_least_98_percent(data, ccnf):
    def select_boxes(rows, name):
        matching = [r for r in rows if r["image"].endswith(name) and r["x1"]]
        return torch.tensor(
            [[float(r[k]) for k in ("x1", "y1", "x2", "y2")] for r in matching]
        ).view(-1, 4)

    labels = read_csv(data / "open-groups/faces.csv")
    detections = read_csv(ccnf("predict", data / "open-groups/photos")[1])
    names = {row["image"] for row in labels}
    match_count = sum(
        (compute_iou(select_boxes(labels, name), select_boxes(detections, name)) > 0.5).any(1).sum()
        for name in names
    )
    print(f"found {match_count} of {len(labels)}")
    assert match_count >= 0.98 * len(labels)
