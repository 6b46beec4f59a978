import numpy as np
import pytest
import torch

from ccnf_torch.datasets import load_dataset
from ccnf_torch.errors import InputError
from ccnf_torch.features import Pipeline

from ..helpers import (
    compose_test_settings,
    make_group_photo,
    read_column,
    read_csv,
    train,
    write_csv,
)

HEADER = ["image", "x1", "y1", "x2", "y2", "intensity"]


def load_from_overrides(*overrides):
    config = compose_test_settings(*overrides)
    specs = (config[key] for key in ("detector", "landmarks", "features"))
    return load_dataset(config["data"], Pipeline(*specs))


@pytest.mark.slow
def test_extract_label_train_evaluate(tmp_path, ccnf):
    photos = tmp_path / "=my photos, é"
    photos.mkdir()
    for n in range(6):
        make_group_photo().rotate(2 * n).save(photos / f"{n}.jpg")
    make_group_photo().crop((0, 0, 30, 30)).save(photos / "nobody.jpg")
    labels = tmp_path / "labels.csv"
    assert ccnf("extract", photos, "-o", labels)[0] == 0
    rows = read_csv(labels)
    assert len(rows) == 13 and float(rows[0]["hrff4"]) > float(rows[1]["hrff4"])
    for row in rows[:-2]:
        row["intensity"] = 3 if row["face"] == "0" else 0
    write_csv(labels, [list(rows[0]), *(row.values() for row in rows)])
    for options in ([], ["--resume"]):
        assert "may hold your labels" in ccnf("extract", photos, "-o", labels, *options)[2]

    run = tmp_path / "run"
    metrics = train(run, "data=photos", f"data.path={labels}", "cv.inner=0")
    assert metrics["mse"] < 0.3 and len(read_csv(run / "predictions.csv")) == 11
    assert (run / "report.html").read_text().count("data:image/jpeg") == 11
    status, out, error = ccnf("evaluate", labels, "--model", run)
    assert status == 0 and '"unseen": null' in out and "trained on 11" in error
    scores = read_column(
        read_csv(ccnf("predict", photos / "0.jpg", "--model", run)[1]), "intensity"
    )
    assert scores == pytest.approx([3, 0], abs=0.4)

    with pytest.raises(InputError, match="trained on the photos of 12 of these faces"):
        train(tmp_path / "again", "data=photos", f"data.path={labels}", f"init={run}")


def test_backslash_and_nfd_paths_resolve_to_same_photo(tmp_path):
    (tmp_path / "a").mkdir()
    make_group_photo().save(tmp_path / "a/é.png")
    rows = [HEADER, ["a\\é.png", 50, 50, 150, 170, 3], ["./a/e\u0301.png", 240, 60, 360, 200, ""]]
    samples = load_from_overrides(
        "data=photos", f"data.path={write_csv(tmp_path / 'l.csv', rows)}"
    ).samples
    assert samples.group.tolist() == [0, 0] and samples.labelled.tolist() == [True, False]


def test_all_label_errors_are_reported(tmp_path):
    make_group_photo().save(tmp_path / "a.png")
    rows = [
        HEADER,
        ["gone.png", 1, 1, 50, 50, 1],
        ["a.png", 500, 1, 600, 50, 1],
        ["a.png", 50, 50, 40, 40, 1],
        ["a.png", 50, 50, 150, "?", "lots"],
    ]
    with pytest.raises(InputError) as exc_info:
        load_from_overrides("data=photos", f"data.path={write_csv(tmp_path / 'l.csv', rows)}")
    causes = [
        "2: gone.png: no such file",
        "3: the box 500,1,600,50 is outside the 400x240 photo",
        "4: the box 50,50,40,40 is empty",
        "5: intensity is 'lots'",
        "5: y2 is '?'",
    ]
    assert all(f"line {cause}" in str(exc_info.value) for cause in causes)


def test_truncated_photo_is_reported_by_line(tmp_path):
    path = tmp_path / "a.jpg"
    make_group_photo().save(path)
    path.write_bytes(path.read_bytes()[:3000])
    labels = write_csv(tmp_path / "l.csv", [HEADER, ["a.jpg", 50, 50, 150, 170, 3]])
    with pytest.raises(InputError, match=r"line 2: a\.jpg: damaged image"):
        load_from_overrides("data=photos", f"data.path={labels}")


@pytest.mark.parametrize("features", ["hrff", "lbp", "lpq", "phog", "hog"])
def test_bundled_dataset_contains_descriptor(features):
    dataset = load_from_overrides(f"features={features}")
    assert len(dataset.samples) == 1307 and len(dataset.samples.group.unique()) == 228
    assert len(set(zip(dataset.samples.unit.tolist(), dataset.folds, strict=True))) == 21


def test_non_default_descriptor_requires_photos():
    with pytest.raises(InputError, match=r"needs the photos.*data\.path=DIR"):
        load_from_overrides("features=lbp", "features.grid=2")


@pytest.mark.slow
@pytest.mark.parametrize("features", ["hrff", "hog"])
def test_bundled_features_match_extracted_features(data, features):
    stored = load_from_overrides(f"features={features}")
    photos = f"data.path={data / 'open-groups'}"
    extracted = load_from_overrides(f"features={features}", "detector=yunet_exhaustive", photos)
    error = (stored.samples.x - extracted.samples.x).norm(dim=1) / extracted.samples.x.norm(dim=1)
    assert torch.equal(stored.digest, extracted.digest) and np.median(error) < 0.1


@pytest.mark.slow
def test_fine_tuning_fits_pretrained_network_to_labels(tmp_path, ccnf):
    rows = [HEADER]
    for n in range(8):
        make_group_photo().rotate(n - 4).save(tmp_path / f"{n}.jpg")
        rows += [[f"{n}.jpg", 50, 50, 150, 170, 4], [f"{n}.jpg", 240, 50, 360, 200, 1.5]]
    options = "data=photos", f"data.path={write_csv(tmp_path / 'l.csv', rows)}", "cv=none"
    run = tmp_path / "run"
    train(run, *options, "features=cnn", "init=smile", "optimizer.steps=50")
    scores = read_column(
        read_csv(ccnf("predict", tmp_path / "0.jpg", "--model", run)[1]), "intensity"
    )
    assert scores == pytest.approx([4, 1.5], abs=0.4)
