"""No run reports metrics that are stale or inflated by data leakage."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest

from ccnf_torch.datasets import load_dataset
from ccnf_torch.datasets.fingerprint import find_duplicate_groups
from ccnf_torch.datasets.identifiers import is_identifier
from ccnf_torch.errors import InputError
from ccnf_torch.inference.checkpoint import load_checkpoint
from ccnf_torch.training.run import run_training

from ..helpers import (
    build_train_command,
    compose_test_settings,
    make_group_photo,
    make_grouped_rows,
    read_column,
    read_csv,
    run_process,
    train,
    write_csv,
)
from ..released.test_format1 import extract_checkpoint

FAST_OPTIONS = "cv.inner=0", "optimizer.iterations=20"


def write_table(path, rows):
    return "data=table", f"data.path={write_csv(path, rows)}"


def make_wide_rows(row_count, seed, features=30):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, features))
    y = x[:, 0] + rng.normal(size=row_count)
    header = ["group", "target", *(f"x{n}" for n in range(features))]
    return [header, *([n // 3, y[n], *x[n]] for n in range(row_count))]


def test_scoring_init_training_rows_raises(tmp_path, ccnf):
    header, *rows = make_wide_rows(60, 0)
    first = tmp_path / "first"
    train(first, *write_table(tmp_path / "a.csv", [header, *rows]), "cv=none")
    # In another order, with other groups and labels, as a spreadsheet saves them, among new rows.
    old = [[f"g{g}", 2 * y, *(f"{v:.15g}" for v in x)] for g, y, *x in rows[:20][::-1]]
    mixed = write_table(tmp_path / "b.csv", make_wide_rows(60, 1) + old)
    with pytest.raises(InputError, match="trained on 20 of these rows"):
        train(tmp_path / "second", *mixed, f"init={first}")
    assert json.loads(ccnf("evaluate", tmp_path / "b.csv", "--model", first)[1])["trained_on"] == 20
    fresh = write_table(tmp_path / "c.csv", make_wide_rows(60, 1))
    assert "mse" in train(tmp_path / "third", *fresh, f"init={first}", *FAST_OPTIONS, "cv.folds=2")


def test_init_without_row_fingerprints_logs_warning(tmp_path, capsys):
    # Version 0.1 stored no row fingerprints.
    checkpoint_path = extract_checkpoint("ccnf", tmp_path)
    data_options = write_table(tmp_path / "t.csv", make_grouped_rows(20))
    metrics = train(tmp_path / "run", *data_options, f"init={checkpoint_path}", *FAST_OPTIONS)
    assert f"init={checkpoint_path} does not record its rows" in capsys.readouterr().err
    assert "mse" in metrics


def test_coincidentally_equal_rows_are_not_duplicates(tmp_path):
    def write_discrete_table(seed):
        cells = np.random.default_rng(seed).integers(3, size=(90, 3))
        rows = [["group", "target", "a", "b"], *([n, *row] for n, row in enumerate(cells))]
        return write_table(tmp_path / f"{seed}.csv", rows)

    assert (
        find_duplicate_groups(
            load_dataset(compose_test_settings(*write_discrete_table(0))["data"], None)
        )
        is None
    )
    train(tmp_path / "first", *write_discrete_table(0), "cv=none", *FAST_OPTIONS)
    options = f"init={tmp_path / 'first'}", "cv.folds=2", *FAST_OPTIONS
    assert "mse" in train(tmp_path / "second", *write_discrete_table(1), *options)


def test_duplicate_photos_share_fold(tmp_path):
    rows = [["image", "x1", "y1", "x2", "y2", "intensity"]]
    for n in range(6):
        make_group_photo().rotate(n).save(tmp_path / f"{n}.jpg")
        shutil.copy(tmp_path / f"{n}.jpg", tmp_path / f"{n} copy.jpg")
        rows += [[f"{n}.jpg", 50, 50, 150, 170, 3], [f"{n} copy.jpg", 240, 50, 360, 200, 0]]
    labels = write_csv(tmp_path / "labels.csv", rows)
    train(tmp_path / "run", "data=photos", f"data.path={labels}", "model=svr", "cv.inner=0")
    predictions = read_csv(tmp_path / "run/predictions.csv")
    assert len({(row["group"][0], row["fold"]) for row in predictions}) == 6


@pytest.mark.parametrize("folds", ["drawn", "given"])
def test_folds_do_not_train_on_duplicates_of_test_rows(tmp_path, folds):
    header, *rows = make_wide_rows(120, 0)
    rows = [[g, y - x[0], *x] for g, y, *x in rows]  # pure noise
    rows = [[*header, "part"], *([f"{g}{c}", *r, (g + c) % 4] for g, *r in rows for c in (0, 1))]
    features = f"data.columns.features=[{','.join(header[2:])}]"
    given = ["data.columns.fold=part"] if folds == "given" else []
    options = "model=svr", "model.gamma=3", "cv.inner=0", features, *given
    assert (
        train(tmp_path / "run", *write_table(tmp_path / "t.csv", rows), *options)["correlation"]
        < 0.3
    )


def test_sweep_with_changed_data_raises(tmp_path, capsys):
    rows = make_grouped_rows(12)
    config = compose_test_settings(*write_table(tmp_path / "t.csv", rows), "model=svr", "cv=none")
    for _ in range(2):
        run_training(config, tmp_path / "job", {}, sweep=True)
    assert "finished already" in capsys.readouterr().err
    rows[3][1] += 1
    write_csv(tmp_path / "t.csv", rows)
    with pytest.raises(InputError, match="data that has changed since"):
        run_training(config, tmp_path / "job", {}, sweep=True)


def test_id_column_is_excluded_and_features_are_logged(tmp_path, capsys):
    header, *rows = make_grouped_rows(12)
    rows = [[n, *row] for n, row in enumerate(sorted(rows, key=lambda row: row[1]))]
    options = *write_table(tmp_path / "t.csv", [["id", *header], *rows]), "model=svr", "cv=none"
    train(tmp_path / "run", *options)
    error = capsys.readouterr().err
    assert "a, b -> feature: number\n" in error and "id -> unused: an id or a row number" in error
    assert load_checkpoint(tmp_path / "run").header.columns.features == ["a", "b"]
    assert "Features: a, b" in (tmp_path / "run/report.html").read_text()
    train(tmp_path / "asked", *options, "data.columns.features=[id,a]")
    assert load_checkpoint(tmp_path / "asked").header.columns.features == ["id", "a"]


SCATTERED = [907, 13, 5520, 71, 300, 8, 1999, 42]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        *((name, [7, 7, 3], True) for name in ("ID", "photo_id", "userId", "Row No.", "index")),
        ("n", [3, 1, 2, 8, 7, 6, 5, 4], True),
        ("#", ["1.0", "2.0", "4.0", "5.0", "9.0", "10.0", "11.0", "15.0"], True),
        ("sample_no", SCATTERED, True),
        ("userid", SCATTERED, True),
        ("population", SCATTERED, False),
        ("population", sorted(SCATTERED), False),
        ("price_index", [1.5, 2.5, 3.5] * 3, False),
        ("valid", [0, 1] * 4, False),
        ("width", [1, 2, 3], False),
    ],
)
def test_is_identifier(name, values, expected):
    assert is_identifier(name, pa.chunked_array([list(map(str, values))])) == expected


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ccnf", "svr"])
def test_interval_coverage_without_cross_validation(tmp_path, ccnf, model):
    new, coverages = write_csv(tmp_path / "new.csv", make_wide_rows(2000, 99)), []
    for seed in range(3):
        data = write_table(tmp_path / "t.csv", make_wide_rows(120, seed))
        out = tmp_path / str(seed)
        train(out, *data, f"model={model}", "cv=none")
        coverages.append(json.loads(ccnf("evaluate", new, "--model", out)[1])["coverage90"])
    print(coverages)
    assert 0.86 <= np.mean(coverages) <= 0.94


@pytest.mark.parametrize(("max_label", "is_hinted"), [(100, True), (1, True), (3, False)])
def test_evaluate_warns_on_label_scale_mismatch(tmp_path, ccnf, max_label, is_hinted):
    make_group_photo().save(tmp_path / "a.jpg")
    rows = [["a.jpg", 50, 50, 150, 170, max_label], ["a.jpg", 240, 50, 360, 200, 0]]
    write_csv(tmp_path / "l.csv", [["image", "x1", "y1", "x2", "y2", "intensity"], *rows])
    error = ccnf("evaluate", tmp_path / "l.csv")[2]
    assert (f"labels run from 0 to {max_label}, and the model's from 0 to" in error) == is_hinted


@pytest.mark.slow
def test_two_devices_log_same_loss_without_warnings(tmp_path):
    rows = make_grouped_rows(9)
    options = (
        *write_table(tmp_path / "t.csv", rows),
        "cv=none",
        "optimizer=adam",
        "optimizer.steps=10",
    )
    losses = []
    for devices in (1, 2):
        command = build_train_command(
            *options, f"devices={devices}", "device=cpu", f"out={devices}"
        )
        result = run_process(command, cwd=tmp_path)
        roles = "columns:\n  group -> group\n  target -> target\n  a, b -> feature: number\n"
        assert result.stderr == roles and result.stdout.count("\n") == 1
        losses.append(read_column(read_csv(tmp_path / f"{devices}/logs/final/metrics.csv"), "loss"))
    assert losses[1] == pytest.approx(losses[0], abs=1e-6)
