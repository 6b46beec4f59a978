import numpy as np
import pytest

from ccnf_torch.errors import InputError
from ccnf_torch.face_datasets.ferplus import SPLIT_DIRECTORIES, VOTES

from ..helpers import make_group_photo, make_varied_portrait, read_csv, train, write_csv
from .test_photos import load_from_overrides

PORTRAITS = {"happiness": "smiling", "anger": "serious"}


def save_portrait(root, name, emotion, seed):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    make_varied_portrait(PORTRAITS[emotion], seed).save(root / name)


@pytest.fixture(scope="module")
def class_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("classes")
    for n in range(24):
        save_portrait(root, f"Happy/S{n // 2:03}_001_{n}.png", "happiness", n)
        save_portrait(root, f"angry/S{n // 2:03}_002_{n}.png", "anger", n)
    return root


@pytest.mark.parametrize(
    ("options", "figures"),
    [
        (["model=fisherface"], ["Fisherfaces", "Projections", "Confusion", "Recall"]),
        (["model=svm"], ["HOG over"]),
        ([], ["Fisherfaces", "HOG over"]),
        (["experiment=pao"], ["Harris"]),
    ],
)
def test_classifier_trains_and_predicts(class_root, tmp_path, ccnf, options, figures):
    metrics = train(
        tmp_path, "data=folders", f"data.path={class_root}", "cv.folds=2", "cv.inner=0", *options
    )
    assert metrics["accuracy"] > 0.9 and list(metrics["recall"]) == ["anger", "happiness"]
    rows = read_csv(tmp_path / "predictions.csv")
    assert len({(row["group"].split("/")[1][:4], row["fold"]) for row in rows}) == 12
    assert all(title in (tmp_path / "report.html").read_text() for title in figures)

    photo = tmp_path / "a.png"
    make_group_photo().save(photo)
    out = read_csv(ccnf("predict", photo, "--model", tmp_path)[1])
    assert [row["emotion"] for row in out] == ["happiness", "anger"]
    assert float(out[0]["happiness"]) > float(out[0]["anger"])
    assert ("stage" in out[0]) == ("early_exits" in metrics) == (not options or "pao" in options[0])
    assert '"accuracy"' in ccnf("evaluate", class_root, "--model", tmp_path)[1]


def test_hybrid_early_exit_skips_landmarks(class_root, tmp_path, monkeypatch):
    import ccnf_torch

    train(tmp_path, "data=folders", f"data.path={class_root}", "cv=none")
    predictor = ccnf_torch.load(tmp_path, "cpu")
    predictor.model.thresholds.zero_()
    monkeypatch.setattr("ccnf_torch.faces.mesh.MeshLandmarker.__call__", None)
    result = predictor(make_group_photo())
    assert result.stage == ["fisherface"] * 2 and result.emotion == ["happiness", "anger"]


def test_load_ckplus(tmp_path):
    for n, (code, emotion) in enumerate([(5, "happiness"), (1, "anger"), (None, "anger")]):
        frame = f"S00{n // 2}/00{n}/S00{n // 2}_00{n}_00000011"
        save_portrait(tmp_path, f"cohn-kanade-images/{frame}.png", emotion, n)
        label = tmp_path / f"Emotion/{frame}_emotion.txt"
        label.parent.mkdir(parents=True)
        if code:
            label.write_text(f"   {code:.7e}\n")
    dataset = load_from_overrides("data=ckplus", f"data.path={tmp_path}")
    assert [dataset.classes[int(y)] for y in dataset.samples.y] == ["happiness", "anger"]
    assert dataset.samples.unit.tolist() == [0, 0]


def test_load_jaffe_with_class_subset(tmp_path):
    for n, name in enumerate(["KA.AN1.39", "KA.HA2.30", "KA.SU1.36", "YM.HA1.52"]):
        save_portrait(tmp_path, f"{name}.tiff", "anger", n)
    dataset = load_from_overrides(
        "data=jaffe", f"data.path={tmp_path}", "data.classes=[happy,anger]"
    )
    assert dataset.classes == ["anger", "happiness"]
    assert dataset.samples.y.tolist() == [0, 1, 1] and dataset.samples.unit.tolist() == [0, 0, 1]
    with pytest.raises(InputError, match="has no fear; it has anger, happiness, surprise"):
        load_from_overrides("data=jaffe", f"data.path={tmp_path}", "data.classes=[fear,anger]")


def test_load_ferplus_in_both_layouts(tmp_path):
    votes, pixels = [["Usage", "Image name", *VOTES]], [["emotion", "pixels", "Usage"]]
    for n in range(27):
        usage, label = list(SPLIT_DIRECTORIES)[n // 9], ["happiness", "anger", "NF"][n % 3]
        face = (
            make_varied_portrait(PORTRAITS.get(label, "serious"), n).resize((48, 48)).convert("L")
        )
        directory = tmp_path / "files" / SPLIT_DIRECTORIES[usage]
        directory.mkdir(parents=True, exist_ok=True)
        face.save(directory / f"fer{n:07}.png")
        votes.append([usage, f"fer{n:07}.png" * (n != 2), *(1 + 5 * (v == label) for v in VOTES)])
        pixels.append([0, " ".join(map(str, np.ravel(face))), usage])
    for root in (tmp_path, tmp_path / "files"):
        write_csv(root / "fer2013new.csv", votes)
    write_csv(tmp_path / "fer2013.csv", pixels)
    roots = tmp_path, tmp_path / "files"
    a, b = (load_from_overrides("data=ferplus", f"data.path={root}") for root in roots)
    assert a.samples.x.equal(b.samples.x) and a.samples.votes[0].tolist() == [1, 6]

    train(tmp_path / "run", "data=ferplus", "model=svm", f"data.path={tmp_path}")
    assert [r["fold"] for r in read_csv(tmp_path / "run/predictions.csv")] == ["PrivateTest"] * 6

    write_csv(tmp_path / "fer2013new.csv", [votes[0], *sorted(votes[1:])])
    with pytest.raises(InputError, match="line 2: Usage is not PrivateTest"):
        load_from_overrides("data=ferplus", f"data.path={tmp_path}")
    write_csv(tmp_path / "files/fer2013new.csv", [*votes, ["Training", "x.png", *[0] * 10]])
    with pytest.raises(InputError, match="line 29: the votes are negative, or all 0"):
        load_from_overrides("data=ferplus", f"data.path={tmp_path}/files")


@pytest.mark.parametrize("name", ["ckplus", "jaffe", "ferplus"])
def test_missing_path_error_contains_download_url(name):
    with pytest.raises(InputError, match=r"set data\.path to .*https://"):
        load_from_overrides(f"data={name}")
