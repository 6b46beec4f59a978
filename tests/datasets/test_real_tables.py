"""Tables as users have them, through the commands and the estimator."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ccnf_torch
from ccnf_torch import CRFRegressor
from ccnf_torch.errors import InputError

from ..helpers import find_nearest_links, make_field, read_column, read_csv, train

X, XY, Y = make_field(200)
MAP = pd.DataFrame({"east": XY[:, 0], "north": XY[:, 1], "size": X[:, 0], "target": Y}).round(4)
POSITION = ["east", "north"]
ON_MAP = "edges=neighbours", "data.columns.position=[east,north]"
NODES = MAP[["size", "target"]]
EDGES = pd.DataFrame(find_nearest_links(XY).T, columns=["source", "target"])
DAYS = pd.date_range("1990-01-01", periods=200)
SERIES = NODES.assign(target=X[:, 0] + 3 * np.sin(np.arange(200) / 15)).round(4)
SERIES.loc[2::4, "target"] = np.nan
KIND = np.random.default_rng(1).choice(["flat", "house", "barn"], 200)
KIND_EFFECT = pd.Series(KIND).map({"flat": 0, "house": 7, "barn": -4})
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


class Runner:
    """Trains a linear model on a DataFrame or a file, each time in a new directory."""

    def __init__(self, directory):
        self.directory, self.count = directory, 0

    def save(self, content, suffix="csv"):
        self.count += 1
        path = self.directory / f"{self.count}.{suffix}"
        if isinstance(content, str):
            path.write_text(content)
        else:
            WRITERS[suffix](content, path)
        return path

    def __call__(self, table, *overrides, suffix="csv", edges=None, edge_suffix="csv"):
        self.path = self.save(table, suffix)
        self.out = self.path.with_suffix("")
        if edges is not None:
            overrides += "edges=graph", f"data.graph={self.save(edges, edge_suffix)}"
        options = "data=table", "model=linear", "cv.inner=0", "cv.folds=2"
        return train(self.out, *options, f"data.path={self.path}", *overrides)["r2"]


@pytest.fixture
def run(tmp_path):
    return Runner(tmp_path)


@pytest.fixture(scope="module")
def clean_r2(tmp_path_factory):
    run = Runner(tmp_path_factory.mktemp("clean"))
    scores = {
        "map": run(MAP, *ON_MAP),
        "graph": run(NODES, edges=EDGES),
    }
    assert min(scores.values()) > 0.8
    return scores


def make_regressor(**settings):
    return CRFRegressor(
        **{"model": "linear", "cv": "none", "position_columns": POSITION} | settings
    )


def predict_second_half(table, **settings):
    features = table.drop(columns="target")
    model = make_regressor(**settings).fit(features[:100], table["target"][:100])
    return model.predict(features[100:], return_std=True)


def test_all_formats_and_the_estimator_agree_on_mixed_columns(run, ccnf, capsys):
    has_garage = X[:, 1] > 0
    table = MAP.assign(kind=KIND, garage=has_garage, built=DAYS, note=[f"n{i}" for i in range(200)])
    table["target"] += KIND_EFFECT + 6 * has_garage
    table.loc[::17, "size"] = table.loc[::5, "target"] = np.nan
    features = table.drop(columns="target")
    model = make_regressor().fit(features, table["target"])
    expected = model.predict(features, known=table["target"])
    assert np.mean((expected - Y - KIND_EFFECT - 6 * has_garage)[::5] ** 2) < 0.3

    for suffix in WRITERS:
        assert run(table, *ON_MAP, "device=cpu", suffix=suffix) > 0.98
        printed = capsys.readouterr().err
        for line in (
            "kind -> feature: category of 3 levels",
            "garage -> feature: true or false",
            "built -> feature: date",
            "size -> feature: number, 12 missing and imputed",
            "note -> unused: nearly all its values differ",
            "east, north -> position",
        ):
            assert line in printed
        rows = read_csv(ccnf("predict", run.path, "--model", run.out, "--known", "target")[1])
        assert read_column(rows, "prediction") == pytest.approx(expected, abs=1e-6)
        frame = ccnf_torch.load(run.out)(table, known="target")
        assert frame["prediction"].to_numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("model", ["linear", "ccnf", "ccrf", "svr"])
def test_unseen_category_and_missing_number_widen_std(model):
    table = MAP.assign(kind=KIND, target=Y + KIND_EFFECT)
    table.loc[100, "kind"], table.loc[101, "size"] = "castle", np.nan
    mean, std = predict_second_half(table, model=model)
    assert std[0] > 4 and std[1] > 0.7 and std[1] > np.median(std)
    assert np.mean((mean - table["target"][100:])[2:] ** 2) < 0.1 * table["target"].var()


def test_thousands_of_levels_are_learned_without_leakage():
    generator = np.random.default_rng(0)
    shop, noise = generator.integers(2000, size=(2, 20_000))
    y = generator.normal(size=2000)[shop] + generator.normal(0, 0.5, 20_000)
    table = pd.DataFrame({"shop": shop, "noise": noise.astype(str) + "x"})
    model = make_regressor(position_columns=None, category_columns=["shop"])
    mean, std = model.fit(table[:15_000], y[:15_000]).predict(table[15_000:], return_std=True)
    errors = mean - y[15_000:]
    assert np.mean(errors**2) < 0.32  # the noise is 0.25, and 7.5 rows a level add about 0.04
    assert 0.87 < np.mean(abs(errors) < 1.645 * std) < 0.93


def test_time_is_a_feature_where_no_edge_reads_it(run, clean_r2):
    assert run(NODES.rename(columns={"size": "time"}), edges=EDGES) == pytest.approx(
        clean_r2["graph"]
    )


def test_missing_value_code_in_target_is_named_or_declared(run):
    coded, empty = MAP.copy(), MAP.copy()
    coded.loc[[3, 9, 50], "target"], empty.loc[[3, 9, 50], "target"] = -9999, np.nan
    message = r"(?s)line 5: target is -9999.*data.missing_values=\[-9999\].*line 11.*line 52"
    with pytest.raises(InputError, match=message):
        run(coded, *ON_MAP)
    assert run(coded, *ON_MAP, "data.missing_values=[-9999]") == run(empty, *ON_MAP)
    with pytest.raises(InputError, match=r"row 3: target is -9999.* missing_values="):
        predict_second_half(coded)
    np.testing.assert_allclose(
        predict_second_half(coded, missing_values=[-9999]), predict_second_half(empty)
    )


@pytest.mark.parametrize("value", [9999, -731.5])
@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize("model", ["linear", "ccnf"])
def test_outlying_cell_barely_changes_other_predictions(value, is_labelled, model):
    clean = MAP.copy()
    clean.loc[7, "target"] = clean.loc[7, "target"] if is_labelled else np.nan
    spoiled = clean.copy()
    spoiled.loc[7, "size"] = value
    expected, actual = (predict_second_half(table, model=model)[0] for table in (clean, spoiled))
    assert np.abs(actual - expected).mean() < 0.06 * Y.std()


def test_extreme_cell_with_extreme_label_is_kept():
    x = np.r_[np.linspace(0, 1, 50), 400][:, None]
    model = make_regressor(position_columns=None).fit(x, 2 * x[:, 0])
    assert model.predict([[300.0]]) == pytest.approx(600, rel=1e-3)


def test_semicolon_file_whose_positions_are_its_features(run, ccnf):
    table = MAP.drop(columns="size").round(3)
    expected = run(table, *ON_MAP)
    assert run(table.to_csv(sep=";", decimal=",", index=False), *ON_MAP) == expected
    rows = read_csv(ccnf("predict", run.path, "--model", run.out)[1])
    assert read_column(rows, "east") == pytest.approx(table["east"])


@pytest.mark.parametrize("options", [ON_MAP, ON_MAP[:1]])
@pytest.mark.parametrize("suffix", ["parquet", "geojson", "csv"])
def test_points_give_the_position(run, clean_r2, ccnf, suffix, options):
    points = shapely.points(MAP[POSITION])
    features = [
        {"type": "Feature", "geometry": point.__geo_interface__, "properties": properties}
        for point, properties in zip(points, NODES.to_dict("records"), strict=True)
    ]
    table = {
        "parquet": MAP.assign(geometry=shapely.to_wkb(points)),
        "geojson": json.dumps({"type": "FeatureCollection", "features": features}),
        "csv": NODES.assign(geometry=shapely.to_wkt(points)),
    }[suffix]
    assert run(table, *options, suffix=suffix) == pytest.approx(clean_r2["map"])
    rows = read_csv(ccnf("predict", run.path, "--model", run.out)[1])
    assert shapely.from_wkt(rows[0]["geometry"]) == points[0]


def test_ids_that_could_be_row_numbers_need_a_setting(run, clean_r2):
    table = NODES.assign(id=np.arange(200))
    assert run(table, edges=EDGES) == clean_r2["graph"]
    shuffled = table.sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"data\.columns\.node=id"):
        run(shuffled, edges=EDGES)
    assert run(shuffled, "data.columns.node=id", edges=EDGES) > 0.8


@pytest.mark.parametrize(
    ("column", "format_id", "format_end"),
    [
        ("node", str, float),
        ("node", "{:05}".format, str),
        ("node", str, "{:.18e}".format),
        ("node", "N{}".format, "n{}".format),
        ("name", "town {}".format, "town {}".format),
        ("fips", lambda row: 1000 + 7 * row, lambda row: f"0{1000 + 7 * row}"),
        (None, None, lambda row: row + 1),
    ],
)
def test_ids_match_across_spellings(run, clean_r2, column, format_id, format_end):
    table = NODES.assign(**{column: list(map(format_id, range(200)))}) if column else NODES
    assert run(table, edges=EDGES.map(format_end)) == clean_r2["graph"]


def format_gal():
    neighbours = EDGES.groupby("source")["target"].agg(list)
    records = (
        f"{node} {len(ends)}\n{' '.join(map(str, ends))}\n" for node, ends in neighbours.items()
    )
    return "0 200 nodes node\n" + "".join(records)


PAIRS = EDGES.to_csv(sep=" ", index=False, header=False)
EDGE_FILES = {
    "spaces.txt": "source target\n" + PAIRS,
    "snap.txt": "# Nodes: 200 Edges: 800\n# FromNodeId\tToNodeId\n" + PAIRS.replace(" ", "\t"),
    "konect.txt": "% sym unweighted\n" + PAIRS + "% end\n",
    "networkx.txt": PAIRS.replace("\n", " {}\n"),
    "weights.txt": PAIRS.replace("\n", " {'weight': 1.0}\n"),
    "savetxt.csv": "# source,target\n" + PAIRS.replace(" ", ","),
    "igraph.csv": '"from","to"\n' + PAIRS.replace(" ", ","),
    "geoda.gal": format_gal(),
}


@pytest.mark.parametrize("name", EDGE_FILES)
def test_edge_files_give_the_clean_result(run, clean_r2, name):
    assert run(NODES, edges=EDGE_FILES[name], edge_suffix=name.split(".")[1]) == clean_r2["graph"]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y"])
def test_only_date_column_is_the_time(run, form):
    table = SERIES.assign(date=DAYS.strftime(form)).sample(frac=1, random_state=0)
    clean = SERIES.assign(time=DAYS).loc[table.index]
    assert run(table, "edges=chain") == run(clean, "edges=chain") > 0.95
    with pytest.raises(InputError, match=r"data\.columns\.time=date"):
        run(table.assign(sent=DAYS), "edges=chain")


@pytest.mark.parametrize("form", ["%Y-%m", "%Y%m", "%b %Y"])
def test_months_are_dates(run, form):
    months = pd.date_range("1990-01-01", periods=200, freq="MS")
    expected = run(SERIES.assign(time=months), "edges=chain")
    assert run(SERIES.assign(time=months.strftime(form)), "edges=chain") == expected


def test_panel_is_split_into_series_or_needs_a_setting(run):
    stations = [
        SERIES.assign(time=DAYS, station=name, target=SERIES["target"] + offset)
        for name, offset in {"A": 0, "B": 15, "C": -12}.items()
    ]
    table = pd.concat(stations).sort_values("time", kind="stable")
    assert (
        run(table, "edges=chain") == run(table, "edges=chain", "data.columns.group=station") > 0.95
    )
    with pytest.raises(InputError, match=r"data\.columns\.group=station"):
        run(table.assign(town=table["station"] + "ville"), "edges=chain")
    model = make_regressor(position_columns=None, time_column="time")
    assert (
        model.fit(table.drop(columns="target"), table["target"]).column_roles_["station"]
        == "group (inferred)"
    )


@pytest.mark.parametrize("model", ["linear", "ccnf", "ccrf"])
def test_series_without_features_has_a_constant_mean(run, ccnf, model):
    y = np.sin(np.arange(200) / 15)
    known = np.where(np.arange(200) % 4 == 2, np.nan, y)
    assert run(pd.DataFrame({"time": DAYS, "target": known}), "edges=chain", f"model={model}") > 0.9
    rows = read_csv(ccnf("predict", run.path, "--model", run.out, "--known", "target")[1])
    assert read_column(rows, "prediction") == pytest.approx(y, abs=0.1)
    empty = np.empty((200, 0))
    estimator = CRFRegressor(model=model, cv="none").fit(empty, known, time=DAYS)
    assert estimator.predict(empty, known=known, time=DAYS) == pytest.approx(y, abs=0.1)


def test_named_structure_needs_no_routing():
    features, folds = MAP.drop(columns="target"), KFold(2)
    assert cross_val_score(make_regressor(), features, Y, cv=folds).min() > 0.8
    search = GridSearchCV(make_regressor(), {"edges": ["none", "auto"]}, cv=folds, scoring="r2")
    assert search.fit(features, Y).best_params_ == {"edges": "auto"}
    pipeline = make_pipeline(StandardScaler(), make_regressor(position_columns=[0, 1]))
    assert cross_val_score(pipeline, features, Y, cv=folds).min() > 0.8


def test_california_trains_as_it_is(data, tmp_path):
    options = "data=table", "model=linear", "cv.inner=0", "cv.folds=2", "edges=neighbours"
    columns = "data.columns.target=log_value", "data.columns.position=[longitude,latitude]"
    metrics = train(tmp_path, *options, *columns, f"data.path={data / 'regression/california.csv'}")
    assert metrics["r2"] > 0.8 and 0.87 < metrics["coverage90"] < 0.93
