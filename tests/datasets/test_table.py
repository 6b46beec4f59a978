import numpy as np
import pytest

from ccnf_torch.core.needs import Need
from ccnf_torch.crf import GraphTooLargeError
from ccnf_torch.datasets import load_dataset
from ccnf_torch.errors import InputError

from ..helpers import (
    compose_test_settings,
    make_grouped_rows,
    read_column,
    read_csv,
    train,
    write_csv,
)


def train_on_rows(tmp_path, rows, *overrides):
    path = write_csv(tmp_path / "t.csv", rows)
    options = "data=table", f"data.path={path}", "cv.inner=0", "cv.folds=2"
    return train(tmp_path / "run", *options, *overrides)


def test_shuffled_groups_text_ids_and_missing_labels(tmp_path):
    header, *rows = make_grouped_rows(60)
    np.random.default_rng(0).shuffle(rows)
    for row in rows:
        row[0] = {"g1": "007", "g2": "7"}.get(row[0], row[0])
    for row in rows[::9]:
        row[1] = ""
    metrics = train_on_rows(tmp_path, [header, *rows])
    out = read_csv(tmp_path / "run/predictions.csv")
    assert [(r["group"], float(r["target"])) for r in out] == [
        tuple(r[:2]) for r in rows if r[1] != ""
    ]
    assert len({(r["group"], r["fold"]) for r in out}) == len({r["group"] for r in out})
    error = read_column(out, "prediction") - read_column(out, "target")
    assert metrics["mse"] == pytest.approx(np.mean(error**2))
    assert metrics["coverage90"] == pytest.approx(
        np.mean(abs(error) < 1.64485 * read_column(out, "std"))
    )
    assert metrics["mse"] < 0.9 * metrics["mse_without_edges"]


def test_folds_do_not_split_subjects(tmp_path):
    header, *rows = make_grouped_rows(24)
    train_on_rows(
        tmp_path, [[*header, "subject"], *([*r, int(r[0][1:]) // 4] for r in rows)], "model=svr"
    )
    out = read_csv(tmp_path / "run/predictions.csv")
    assert len({(int(r["group"][1:]) // 4, r["fold"]) for r in out}) == 6


def test_fold_predictions_are_independent_of_its_labels(tmp_path):
    header, *rows = make_grouped_rows(16)
    predictions = []
    for shift in (0, 50):
        directory = tmp_path / str(shift)
        directory.mkdir()
        folded = [[*r, int(r[0][1:]) % 2] for r in rows]
        changed = [[g, y + shift * (fold == 0), a, b, fold] for g, y, a, b, fold in folded]
        train_on_rows(directory, [[*header, "fold"], *changed], "model=svr", "cv.inner=2")
        out = read_csv(directory / "run/predictions.csv")
        predictions.append([(r["prediction"], r["std"]) for r in out if r["fold"] == "0"])
    assert predictions[0] == predictions[1]


EDGE_CASES = {
    "groups of one": lambda n, g, y, a, b: [n, y, a, b],
    "duplicate rows": lambda n, g, y, a, b: [g, len(g), len(g), 1 / len(g)],
    "a constant column": lambda n, g, y, a, b: [g, y, a, 0.1],
    "constant labels": lambda n, g, y, a, b: [g, 3, a, b],
    "huge values": lambda n, g, y, a, b: [g, y * 1e12, a * 1e-12, b * 1e15],
}


@pytest.mark.parametrize(
    ("case", "model"), [(case, "ccnf") for case in EDGE_CASES] + [("constant labels", "ccrf")]
)
def test_degenerate_tables_give_finite_results(tmp_path, case, model):
    header, *rows = make_grouped_rows(14)
    rows = [EDGE_CASES[case](n, *row) for n, row in enumerate(rows)]
    train_on_rows(tmp_path, [header, *rows], f"model={model}", "optimizer.iterations=40")
    out = read_csv(tmp_path / "run/predictions.csv")
    assert np.isfinite([read_column(out, "prediction"), read_column(out, "std")]).all()


def test_invalid_rows_are_reported_before_training(tmp_path):
    rows = make_grouped_rows()
    rows[2][2], rows[5][3], rows[9][1] = "inf", "high", "two"
    with pytest.raises(
        InputError, match=r"(?s)line 3: a is 'inf'.*line 6: b is 'high'.*line 10: target"
    ):
        train_on_rows(tmp_path, rows)
    assert not (tmp_path / "run").exists()


def test_fewer_groups_than_folds_raises(tmp_path):
    with pytest.raises(
        InputError, match="4 folds need at least 4 labelled groups, and the data has 3"
    ):
        train_on_rows(tmp_path, make_grouped_rows(3), "cv.folds=4", "cv.hold_out=groups")


def test_oversized_group_raises(tmp_path):
    with pytest.raises(GraphTooLargeError, match="sparse edges"):
        train_on_rows(
            tmp_path,
            [["group", "target", "a"], *([0, n % 5, n / 3] for n in range(20_000))],
            "cv.folds=0",
        )


class TestGraph:
    @staticmethod
    def train_on_ring(tmp_path, extra=()):
        y = np.sin(np.arange(200) / 200 * 4 * np.pi)
        noisy_y = y + np.random.default_rng(0).normal(0, 0.7, 200)
        order = np.random.default_rng(1).permutation(200)
        rows = [["node", "target", "guess"], *([f"n{n}", y[n], noisy_y[n]] for n in order)]
        edges = [
            ["source", "target"],
            *([f"n{n}", f"n{(n + 1) % 200}"] for n in range(200)),
            *extra,
        ]
        graph = f"data.graph={write_csv(tmp_path / 'links.csv', edges)}"
        model = "model=ccrf", "model.regressor=none", "model.objective=per_node", "edges=graph"
        train_on_rows(tmp_path, rows, *model, graph, "data.columns.group=null", "cv.folds=0")

    def test_train_and_predict(self, tmp_path, ccnf):
        self.train_on_ring(tmp_path)
        predict = "predict", tmp_path / "t.csv", "--model", tmp_path / "run"
        out = read_csv(ccnf(*predict, "--graph", tmp_path / "links.csv")[1])
        assert np.mean((read_column(out, "prediction") - read_column(out, "target")) ** 2) < 0.08
        assert "--graph" in ccnf(*predict)[2]

    def test_float_row_indices_are_accepted(self, tmp_path):
        rows = write_csv(tmp_path / "t.csv", [["target", "a"], *np.eye(9)[:, :2]])
        np.savetxt(tmp_path / "e.csv", [[0, 8]], delimiter=",", header="source,target", comments="")
        config = compose_test_settings("data=table", f"data.path={rows}", "edges=graph")["data"]
        dataset = load_dataset(config | {"graph": str(tmp_path / "e.csv")}, None, {Need.EDGE_LIST})
        assert dataset.samples.edge_index.tolist() == [[0], [8]]

    def test_unknown_node_raises(self, tmp_path):
        with pytest.raises(InputError, match=r"line 202: t\.csv has no node 'x'"):
            self.train_on_ring(tmp_path, [["n1", "x"]])
