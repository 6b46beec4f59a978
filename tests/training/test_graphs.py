"""Tables on graphs and maps, from the shell: typed edges, several targets and other formats."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import ccnf_torch
from ccnf_torch.crf import GraphEdge
from ccnf_torch.errors import InputError
from ccnf_torch.inference.checkpoint import load_checkpoint
from ccnf_torch.models.context import Context
from ccnf_torch.samples import Samples

from ..helpers import find_nearest_links, make_field, read_column, read_csv, train

X, XY, Y = make_field(200, targets=2)
HIDDEN = np.random.default_rng(1).random(Y.shape) < 0.4
MAP_OPTIONS = "edges=neighbours", "data.columns.position=[east,north]"
FAST_OPTIONS = "model=linear", "cv.inner=0", "cv.folds=2"


@pytest.fixture(autouse=True)
def _write_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.c_[X, XY, np.where(HIDDEN, np.nan, Y)].round(5)
    frame = pd.DataFrame(values, columns=["a", "b", "east", "north", "target", "other"])
    frame.to_csv("map.csv", index=False)
    frame[["a", "b", "target"]].to_csv("nodes.csv", index=False)
    near = pd.DataFrame(find_nearest_links(XY).T, columns=["source", "target"])
    far = pd.DataFrame(np.random.default_rng(0).integers(200, size=(300, 2)), columns=near.columns)
    pd.concat([near.assign(type="near"), far.assign(type="far")]).to_csv("links.csv", index=False)


def train_on_table(directory, path, *overrides):
    return train(directory, "data=table", f"data.path={path}", *overrides)


@pytest.mark.slow
def test_single_graph_uses_node_folds_and_typed_edge_weights(tmp_path, ccnf):
    actual = train_on_table(
        tmp_path / "run", "nodes.csv", "edges=graph", "data.graph=links.csv", "cv.folds=2"
    )
    assert actual["held_out"] == "nodes" and actual["mse"] < 0.5 * actual["mse_without_edges"]
    assert "Single rows were held out" in (tmp_path / "run/report.html").read_text()
    rows = read_csv(tmp_path / "run/predictions.csv")
    assert read_column(rows, "row").tolist() == np.flatnonzero(~HIDDEN[:, 0]).tolist()
    weights = load_checkpoint("run").model.edge_weights()
    assert weights["graph: near"] > 20 * weights["graph: far"]

    predict = "predict", "nodes.csv", "--model", "run", "--graph", "links.csv"
    error = read_column(read_csv(ccnf(*predict, "--known", "target")[1]), "prediction") - Y[:, 0]
    assert np.mean(error[HIDDEN[:, 0]] ** 2) < 0.15 * Y[:, 0].var()
    assert "add --known target" in ccnf(*predict)[2]

    pd.read_csv("nodes.csv").assign(told=lambda t: t.target, target=Y[:, 0]).to_csv("nodes.csv")
    scores = json.loads(ccnf("evaluate", *predict[1:], "--known", "told")[1])
    assert scores["rows"] == HIDDEN[:, 0].sum()
    assert scores["mse"] == pytest.approx(np.mean(error[HIDDEN[:, 0]] ** 2))

    pd.read_csv("links.csv").replace("far", "rail").to_csv("links.csv")
    assert "type is 'rail', and the model knows only far, near" in ccnf(*predict)[2]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "ccrf"])
def test_multiple_targets(tmp_path, ccnf, model):
    options = (
        *MAP_OPTIONS,
        *FAST_OPTIONS[1:],
        f"model={model}",
        "data.columns.target=[target,other]",
    )
    actual = train_on_table(tmp_path / "run", "map.csv", *options)
    rows = pd.read_csv("run/predictions.csv")
    assert len(rows) == (~HIDDEN).any(1).sum()
    for name, metrics in actual["targets"].items():
        error = rows[f"prediction_{name}"] - rows[f"target_{name}"]
        assert metrics["mse"] == pytest.approx((error**2).mean()) and metrics["r2"] > 0.7
    assert "other: Held-out rows on the map" in (tmp_path / "run/report.html").read_text()
    assert "R², averaged over the targets" in ccnf("compare", "run")[1]

    predict = "predict", "map.csv", "--model", "run", "-o", "out.csv", "--known"
    for known, is_kept in (("other,target", [True, True]), ("other", [False, True])):
        assert ccnf(*predict, known)[0] == 0
        out = pd.read_csv("out.csv")
        assert list(out)[-4:] == [
            "prediction_target",
            "std_target",
            "prediction_other",
            "std_other",
        ]
        assert ((out[["std_target", "std_other"]] == 0) == (~HIDDEN & is_kept)).all(axis=None)
    assert "some of the model's targets (target, other)" in ccnf(*predict, "a")[2]
    assert ccnf("predict", "map.csv", "--model", "run", "-o", "run/predictions.csv")[0] != 0


@pytest.mark.slow
def test_comparison_on_single_graph_resamples_nodes(tmp_path, ccnf):
    for model in ("linear", "svr"):
        options = *MAP_OPTIONS, *FAST_OPTIONS[1:], "data.columns.features=[a,b]"
        train_on_table(tmp_path / "runs" / model, "map.csv", *options, f"model={model}")
    interval = ccnf("compare", "runs")[1].splitlines()[-1].split("[")[1].split("]")[0]
    low, high = map(float, interval.split(","))
    assert low < high


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_parquet_and_excel_match_csv(tmp_path, ccnf, suffix):
    nodes, links = pd.read_csv("nodes.csv").rename_axis("node"), pd.read_csv("links.csv")
    if suffix == "parquet":
        nodes.to_parquet("n.parquet")
        links.astype({"source": float}).to_parquet("l.parquet")
    else:
        nodes.to_excel("n.xlsx", startrow=2)
        links.to_excel("l.xlsx", index=False)
    options = "edges=graph", *FAST_OPTIONS
    plain = train_on_table(tmp_path / "plain", "nodes.csv", *options, "data.graph=links.csv")
    assert (
        train_on_table(tmp_path / "run", f"n.{suffix}", *options, f"data.graph=l.{suffix}")["mse"]
        == plain["mse"]
    )

    predict = "predict", f"n.{suffix}", "--model", "run", "--graph", f"l.{suffix}"
    expected = ccnf_torch.load("plain")(nodes, graph=links)["prediction"].to_numpy()
    assert read_column(read_csv(ccnf(*predict)[1]), "prediction") == pytest.approx(expected)
    assert "written as CSV" in ccnf(*predict, "-o", f"out.{suffix}")[2]
    (tmp_path / f"n.{suffix}").write_text("a,b")
    assert f"cannot be read as .{suffix}" in ccnf(*predict)[2]


def test_invalid_dataframe_cell_error_names_row(tmp_path):
    train_on_table(tmp_path / "run", "nodes.csv", "edges=none", "model=linear", "cv=none")
    frame = pd.DataFrame({"a": [1, "high", 3], "b": [True, False, True]})
    with pytest.raises(InputError, match="row 1: a is 'high'"):
        ccnf_torch.load("run")(frame)
    assert ccnf_torch.load("run")(frame.drop(1)).index.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["edges=neighbours"], r"needs data\.columns\.position"),
        (["edges=neighbours", "data.columns.position=[east,up]"], "no column 'up'"),
        (["edges=group"], "no column 'group'"),
        (["edges=none", "data.columns.target=[a,A]"], "different columns"),
        ([*MAP_OPTIONS, "data.columns.target=east"], "cannot be a feature or a position"),
    ],
)
def test_invalid_config_raises(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        train_on_table(tmp_path / "run", "map.csv", *overrides)


def test_context_contains_degree_and_neighbour_means():
    x, group = torch.randn(6, 4).double(), torch.tensor([1, 0, 1, 0, 1, 0])
    links = {(0, 2): 3.0, (0, 4): 1.0, (3, 1): 2.0}
    index, weight = torch.tensor(list(links)).T, torch.tensor(list(links.values()))
    samples = Samples(x, group, x[:, 0], edge_index=index, edge_weight=weight)
    actual = Context(4, [GraphEdge()])(x, samples, fit=True)

    degree = torch.tensor([2, 1, 1, 1, 1, 0]).double().log1p()
    expected_features = torch.column_stack([x, (degree - degree.mean()) / 2])
    means = [
        (3 * expected_features[2] + expected_features[4]) / 4,
        expected_features[3],
        expected_features[0],
        expected_features[1],
        expected_features[0],
        expected_features[5],
    ]
    torch.testing.assert_close(actual, torch.cat([expected_features, torch.stack(means)], 1))
