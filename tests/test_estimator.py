"""The scikit-learn interface of `CRFRegressor`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hydra import compose, initialize_config_dir
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ccnf_torch
from ccnf_torch import CRFRegressor
from ccnf_torch.errors import InputError

from .helpers import find_nearest_links, make_field, read_column, read_csv, train

X, XY, Y = make_field()
HIDDEN = np.arange(len(Y)) % 5 < 2
KNOWN = np.where(HIDDEN, np.nan, Y)
EDGE_INDEX = find_nearest_links(XY)


def make_regressor(**settings):
    return CRFRegressor(**{"model": "linear", "cv": "none"} | settings)


@pytest.mark.slow
def test_sklearn_estimator_checks():
    expected = {"check_supervised_y_no_nan": "NaN is an unknown label"}
    check_estimator(make_regressor(), expected_failed_checks=expected)


def test_known_labels_are_kept_and_improve_predictions():
    model = CRFRegressor().fit(X, KNOWN, position=XY)
    mean, std = model.predict(X, position=XY, known=KNOWN, return_std=True)
    assert model.settings_["form"] == "residual" and list(model.edge_weights_) == ["neighbours"]
    assert np.array_equal(mean[~HIDDEN], Y[~HIDDEN]) and not std[~HIDDEN].any()
    explained = 1 - np.mean((mean - Y)[HIDDEN] ** 2) / Y[HIDDEN].var()
    assert model.score(X, Y, position=XY, known=KNOWN) == pytest.approx(explained)
    assert explained > 0.9 > 0.7 > model.score(X, Y, position=XY)


def test_std_increases_without_known_labels():
    noisy = Y + np.random.default_rng(0).standard_t(3, len(Y)) / 10
    known = np.where(HIDDEN, np.nan, noisy)
    model = make_regressor().fit(X, known, position=XY)
    _, conditioned_std = model.predict(X, position=XY, known=known, return_std=True)
    _, std = model.predict(X, position=XY, return_std=True)
    assert std.mean() > 2 * conditioned_std[HIDDEN].mean()


def test_linear_mean_matches_gls_and_kriging():
    model = make_regressor(overrides=["optimizer.tolerance=0", "optimizer.least_gain=0"])
    model.fit(X, KNOWN, edge_index=EDGE_INDEX)
    adjacency = np.zeros((len(Y), len(Y)))
    adjacency[EDGE_INDEX[0], EDGE_INDEX[1]] = adjacency[EDGE_INDEX[1], EDGE_INDEX[0]] = 1
    laplacian = np.diag(adjacency.sum(1)) - adjacency
    covariance = np.linalg.inv(np.eye(len(Y)) + model.edge_weights_["graph"] * laplacian)
    design, precision = np.c_[X, np.ones(len(Y))], np.linalg.inv(covariance[~HIDDEN][:, ~HIDDEN])
    known_design = design[~HIDDEN]
    trend = design @ np.linalg.solve(
        known_design.T @ precision @ known_design, known_design.T @ precision @ Y[~HIDDEN]
    )
    kriged = trend + covariance[:, ~HIDDEN] @ precision @ (Y - trend)[~HIDDEN]
    assert model.predict(X, edge_index=EDGE_INDEX, known=KNOWN) == pytest.approx(kriged, abs=1e-5)


def test_estimator_and_saved_model_match_cli(tmp_path, ccnf):
    frame = pd.DataFrame(np.c_[X, XY, KNOWN], columns=["a", "b", "east", "north", "price"])
    path = tmp_path / "t.csv"
    frame.to_csv(path, index=False)
    position = frame[["east", "north"]]
    model = CRFRegressor(cv="none").fit(frame[["a", "b"]], frame["price"], position=position)
    model.save(tmp_path / "saved.safetensors")
    columns = "data.columns.target=price", "data.columns.position=[east,north]"
    options = "data=table", f"data.path={path}", "edges=neighbours", "cv=none", "device=cpu"
    train(tmp_path / "run", *options, *columns)

    mean, std = model.predict(frame[["a", "b"]], position=XY, known=KNOWN, return_std=True)
    for saved in (tmp_path / "saved.safetensors", tmp_path / "run"):
        rows = read_csv(ccnf("predict", path, "--model", saved, "--known", "price")[1])
        assert read_column(rows, "prediction") == pytest.approx(mean, abs=1e-6)
        shuffled = frame.sample(frac=1, random_state=0)
        actual = ccnf_torch.load(saved)(shuffled, known="price")
        assert actual[list(frame)].equals(shuffled)
        assert actual["std"].sort_index().to_numpy() == pytest.approx(std, abs=1e-6)


@pytest.mark.slow
def test_pipeline_grid_search_clone_and_pickle():
    pipeline = make_pipeline(StandardScaler(), make_regressor())
    pipeline.fit(X, KNOWN, crfregressor__position=XY)
    mean = pipeline.predict(X, position=XY, known=KNOWN)
    refitted = clone(pipeline).fit(X, KNOWN, crfregressor__position=XY)
    for other in (refitted, pickle.loads(pickle.dumps(pipeline))):
        assert np.array_equal(other.predict(X, position=XY, known=KNOWN), mean)
    search = GridSearchCV(make_regressor(), {"model": ["linear", "svr"]}, cv=2).fit(X, X[:, 0])
    assert search.best_params_ == {"model": "linear"} and search.best_score_ > 0.999


def test_fit_preserves_global_state(tmp_path):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with initialize_config_dir(str(tmp_path), version_base="1.3"), torch.no_grad():
        model = make_regressor(overrides=["seed=1"]).fit(X, KNOWN, position=XY)
        assert compose(overrides=["+own=1"]) == {"own": 1}
    assert torch.get_rng_state().equal(state) and torch.get_num_threads() == threads
    assert model.score(X, Y, position=XY, known=KNOWN) > 0.9


def test_dates_and_groups_of_any_type():
    days = pd.Series(pd.date_range("2026-01-01", periods=len(Y), tz="Europe/Paris"))
    groups = np.array(list("ab"))[np.arange(len(Y)) % 2]
    seconds = (days - days[0]).dt.total_seconds()
    by_date, by_number = (
        make_regressor()
        .fit(X, KNOWN, time=time, group=ids)
        .predict(X, time=time, group=ids, known=KNOWN)
        for time, ids in ((days, groups), (seconds, groups == "b"))
    )
    assert by_date == pytest.approx(by_number)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "ccnf"])
def test_joint_targets_reduce_error(model):
    rng = np.random.default_rng(0)
    both = np.c_[Y, 100 * Y] + rng.normal(size=(len(Y), 1)) * [1, 100]
    known = both.copy()
    known[0::4, 0] = known[1::4, 1] = np.nan  # no row lacks both

    def compute_error(y, y_true):
        mean = make_regressor(model=model).fit(X, y, position=XY).predict(X, position=XY, known=y)
        return np.mean((mean - y_true) ** 2 / y_true.var(0))

    separate = np.mean([compute_error(known[:, target], both[:, target]) for target in (0, 1)])
    assert compute_error(known, both) < 0.1 * separate


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"edges": "neighbours"}, {}, "pass position="),
        ({}, {"position": XY[:5]}, "position has 5 entries; expected 160"),
        ({}, {"edge_index": EDGE_INDEX.T}, r"shape \(2, edges\), not \(640, 2\)"),
        ({}, {"edge_index": EDGE_INDEX + 1}, "row indices from 0 to 159"),
        ({}, {"group": [None] * 160}, "group has missing values"),
        ({}, {"edge_weight": np.ones(640)}, "pass edge_index="),
        ({"overrides": ["data.columns.features=[a]"]}, {}, "only to train.py"),
        ({"model": "tree"}, {}, "model=tree is unknown.*ccnf"),
        ({"overrides": ["model.colour=1"]}, {}, "model.colour"),
    ],
)
def test_invalid_arguments_raise(settings, arguments, message):
    with pytest.raises(InputError, match=message):
        make_regressor(**settings).fit(X, KNOWN, **arguments)


@pytest.mark.parametrize(
    ("name", "structure"),
    [
        ("group", {"group": np.arange(160) // 4}),
        ("time", {"time": XY[:, 0]}),
        ("group", {"group": np.arange(160) % 2, "position": XY}),
        ("edge_weight", {"edge_index": EDGE_INDEX, "edge_weight": np.full(640, 0.001)}),
        ("edge_type", {"edge_index": EDGE_INDEX, "edge_type": np.arange(640) % 2}),
    ],
)
def test_missing_structure_raises(name, structure):
    model = make_regressor().fit(X, Y, **structure)
    with pytest.raises(InputError, match=f"pass {name}="):
        model.predict(X, **structure | {name: None})


def test_structure_absent_from_fit_raises():
    model = make_regressor().fit(X, Y, edge_index=EDGE_INDEX)
    with pytest.raises(InputError, match="fitted without edge_weight"):
        model.predict(X, edge_index=EDGE_INDEX, edge_weight=np.full(640, 1000))


@pytest.mark.parametrize("name", ["group", "position"])
def test_cross_validation_needs_and_uses_metadata_routing(name):
    group = np.arange(160) // 4
    values = {"group": group, "position": XY}[name]
    splits = list(GroupKFold(2).split(X, groups=group))
    expected = []
    for train_rows, test_rows in splits:
        model = make_regressor().fit(X[train_rows], Y[train_rows], **{name: values[train_rows]})
        expected.append(model.score(X[test_rows], Y[test_rows], **{name: values[test_rows]}))

    with config_context(enable_metadata_routing=True):
        for model in (make_regressor(), make_regressor().set_score_request(**{name: True})):
            scores = cross_val_score(model, X, Y, cv=splits, params={name: values})
            assert scores == pytest.approx(expected)
    with pytest.raises(UserWarning, match=f"pass {name}="):
        cross_val_score(make_regressor(), X, Y, cv=splits, params={name: values})
    search = GridSearchCV(make_regressor(), {"cv": ["none"]}, cv=KFold(2), scoring="r2")
    with pytest.raises(UserWarning, match=f"pass {name}="):
        search.fit(X, Y, **{name: values})


def save_and_load(model, directory):
    model.save(directory / "model.safetensors")
    return ccnf_torch.load(directory / "model.safetensors")


def test_saved_model_uses_group_column_only_if_fitted_with_groups(tmp_path):
    table = pd.DataFrame(np.c_[X, XY, KNOWN], columns=["x0", "x1", "position0", "position1", "y"])
    group = np.arange(160) % 7
    model = make_regressor().fit(X, KNOWN, position=XY)
    actual = save_and_load(model, tmp_path)(table.assign(group=group), known="y")["prediction"]
    assert actual.to_numpy() == pytest.approx(model.predict(X, position=XY, known=KNOWN))

    grouped = save_and_load(make_regressor().fit(X, KNOWN, position=XY, group=group % 2), tmp_path)
    with pytest.raises(InputError, match="group"):
        grouped(table, known="y")


def test_saved_graph_model_reads_node_ids_and_only_fitted_weights(tmp_path):
    table = pd.DataFrame({"x0": X[:, 0], "x1": X[:, 1], "y": KNOWN, "node": np.arange(160)})
    edges = pd.DataFrame({"source": EDGE_INDEX[0], "target": EDGE_INDEX[1], "weight": 1000})
    model = make_regressor().fit(X, KNOWN, edge_index=EDGE_INDEX)
    result = save_and_load(model, tmp_path)(table.sort_values("x0"), known="y", graph=edges)
    expected = model.predict(X, edge_index=EDGE_INDEX, known=KNOWN)
    assert result["prediction"].sort_index().to_numpy() == pytest.approx(expected)

    model.fit(X, KNOWN, edge_index=EDGE_INDEX, edge_weight=edges["weight"])
    with pytest.raises(InputError, match="weight"):
        save_and_load(model, tmp_path)(table, graph=edges.drop(columns="weight"))


@pytest.mark.parametrize(
    ("model_name", "series_count"),
    [("linear", 1), ("linear", 6), pytest.param("ccnf", 1, marks=pytest.mark.slow)],
)
def test_scattered_unknown_labels_are_interpolated(model_name, series_count):
    generator = np.random.default_rng(0)
    time = np.arange(900)
    x = generator.normal(size=(900, 2))
    y = x[:, 0] + 3 * np.sin(time / 8) + generator.normal(0, 0.15, 900)
    is_hidden = generator.random(900) < 0.3
    known = np.where(is_hidden, np.nan, y)
    structure = {"time": time, "group": time * series_count // 900}

    model = CRFRegressor(model=model_name).fit(x, known, **structure)
    mean, std = model.predict(x, known=known, return_std=True, **structure)

    compute_error = (mean - y)[is_hidden]
    coverage = np.mean(abs(compute_error) < 1.645 * std[is_hidden])
    assert np.sqrt(np.mean(compute_error**2)) < 0.3 and 0.83 < coverage < 0.97


def test_random_state_accepts_generator_and_none():
    def fit_and_predict(random_state):
        model = make_regressor(
            model="ccnf", random_state=random_state, overrides=["optimizer.iterations=2"]
        )
        return model.fit(X, Y).predict(X)

    expected = fit_and_predict(np.random.RandomState(1))
    np.random.seed(1)
    assert np.array_equal(fit_and_predict(None), expected)
    assert not np.array_equal(fit_and_predict(None), expected)


def test_init_override_continues_from_checkpoint(tmp_path):
    y = np.sin(2 * X[:, 0])
    start = make_regressor(model="ccnf").fit(X, y)
    start.save(tmp_path / "start.safetensors")
    overrides = ["optimizer.iterations=1", f"init={tmp_path / 'start.safetensors'}"]
    cold, warm = (
        make_regressor(model="ccnf", overrides=overrides[:count]).fit(X, y) for count in (1, 2)
    )
    assert warm.score(X, y) > start.score(X, y) - 0.02 > cold.score(X, y) + 0.2


def test_cpu_fit_does_not_touch_gpus(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for name in ("_lazy_init", "_lazy_call"):
        monkeypatch.setattr(torch.cuda.random, name, lambda *_, name=name, **__: calls.append(name))
    make_regressor(device="cpu").fit(X, KNOWN, position=XY)
    assert calls == []
