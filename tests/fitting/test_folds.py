"""Fold assignment, and the absence of label leakage."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ccnf_torch.datasets import Dataset
from ccnf_torch.datasets.base import TableColumns
from ccnf_torch.features.cnn import CNNCrop
from ccnf_torch.fitting.cross_validation import cross_validate
from ccnf_torch.fitting.fitter import Fitter, Split
from ccnf_torch.fitting.folds import assign_outer_folds, plan_folds
from ccnf_torch.fitting.jobs import run_job
from ccnf_torch.inference.checkpoint import Header
from ccnf_torch.models import MODELS, Classifier, Task
from ccnf_torch.samples import Samples
from ccnf_torch.training.config import parse_config

from ..helpers import compose_test_settings, find_nearest_links, make_field

ROW_COUNT = 60
EDGES = {"groups": "group", "nodes": "graph", "blocks": "chain"}
FAST_OPTIONS = "cv.folds=2", "optimizer.iterations=3"
#: Each regressor of tables, with a search of two candidates.
TABLE_MODELS = {
    "ccnf": ["model=ccnf"],
    "ccrf": ["model=ccrf"],
    "ccrf in halves": ["model=ccrf", "model.split=half"],
    "linear": ["model=linear"],
    "svr": ["model=svr"],
}
NETWORK_OPTIONS = "optimizer.epochs=1", "optimizer.steps=1", "init=null"
FACE_MODELS = {
    "deep_ccnf": ["features=cnn", *NETWORK_OPTIONS],
    "fisherface": ["data=folders", "model=fisherface"],
    "svm": ["data=folders", "model=svm"],
    "hybrid": ["data=folders", "features.first.side=2"],
    "softmax": ["data=folders", "model=softmax", *NETWORK_OPTIONS],
}


def make_table(kind, targets=1):
    x, position, y = make_field(ROW_COUNT, targets=targets)
    y[slice(-9, None) if kind == "blocks" else slice(None, None, 7)] = np.nan
    group = (
        torch.arange(ROW_COUNT) // 5
        if kind == "groups"
        else torch.zeros(ROW_COUNT, dtype=torch.long)
    )
    samples = Samples(torch.tensor(x), group, torch.tensor(y))
    if kind == "nodes":
        samples = replace(samples, edge_index=torch.tensor(find_nearest_links(position)))
    columns = TableColumns(features=["a", "b"], target=list("yz"[:targets]))
    return Dataset(samples, [""] * ROW_COUNT, columns=columns)


def make_config(kind, *overrides):
    return parse_config(compose_test_settings("data=table", f"edges={EDGES[kind]}", *overrides))


def assign_folds(dataset, config):
    """Return the kind of fold, the data set with its units, and each row's fold."""
    dataset, kind = plan_folds(dataset, config.cv, config.collect_structure_needs())
    return kind, dataset, assign_outer_folds(dataset, kind, config.cv.folds, config.seed)


def reduce_search(config):
    """The config with only the first candidates, except for the form or else for C."""
    search = Fitter(config, Task(2, classes="ab"), "nodes").search
    kept = {key: values[0] for key, values in search.candidates.items() if key not in ("form", "C")}
    config.model = search.pin(kept)
    if "C" in config.model:
        config.model["C"] = config.model["C"][:1] if "form" in config.model else [1.0, 3.0]
    return config


def predict_out_of_fold(fitter, samples, folds, directory):
    """Return everything that cross-validation predicts, with and without edges, as one matrix."""
    result = run_job(cross_validate(fitter, samples, folds, None, directory, lambda *_: None))
    columns = []
    for output in [*result.answer.values(), *result.without_edges.values()]:
        columns.extend(output.get_tensors().values())
    return torch.column_stack(columns)


def assert_no_leak(fitter, samples, folds, directory, change):
    """Assert that changing the labels of fold 0 changes only the other fold's predictions."""
    held_out = torch.tensor([fold == "0" for fold in folds])
    changed = samples.y.clone()
    changed[held_out] = change(changed[held_out])
    before = predict_out_of_fold(fitter, samples, folds, directory / "before")
    after = predict_out_of_fold(fitter, replace(samples, y=changed), folds, directory / "after")
    assert before[held_out].isfinite().all()
    assert before[held_out].equal(after[held_out])
    assert not before[~held_out].equal(after[~held_out])


def test_all_models_are_covered():
    assert set(MODELS) <= {*TABLE_MODELS, *FACE_MODELS}


@pytest.mark.parametrize("kind", EDGES)
@pytest.mark.parametrize(
    ("name", "targets"), [*((name, 1) for name in TABLE_MODELS), ("ccnf", 2), ("svr", 2)]
)
def test_held_out_table_labels_do_not_leak(name, targets, kind, tmp_path):
    config = reduce_search(make_config(kind, *TABLE_MODELS[name], *FAST_OPTIONS))
    actual_kind, dataset, folds = assign_folds(make_table(kind, targets), config)
    fitter = Fitter(config, Header.from_dataset({}, dataset, None, "").task, kind)
    assert actual_kind == kind
    assert_no_leak(fitter, dataset.samples, folds, tmp_path, lambda y: 50 - 9 * y)


@pytest.mark.parametrize("name", FACE_MODELS)
def test_held_out_face_labels_do_not_leak(name, tmp_path):
    config = parse_config(compose_test_settings(*FACE_MODELS[name], "cv.folds=2"))
    size = CNNCrop.size if name in ("deep_ccnf", "softmax") else 6
    rows = torch.arange(32)
    classes = "ab" if issubclass(MODELS[name], Classifier) else ()
    x = 255 * torch.rand(32, size)
    y = (rows // 2 % 2).double()
    samples = Samples(x, rows, y, named={"first": torch.rand(32, 4)})
    fitter = Fitter(config, Task(size, classes=classes), "groups")
    assert_no_leak(fitter, samples, [str(n % 2) for n in range(32)], tmp_path, lambda y: 1 - y)


def test_node_folds_keep_edges_and_training_labels():
    samples = make_table("nodes").samples
    held_out = torch.arange(ROW_COUNT) % 3 == 0
    fitter = Fitter(make_config("nodes", "model=linear"), Task(2), "nodes")
    train = samples.to_fit_on(~held_out)
    model = run_job(fitter.fit(fitter.search.fill({}), train)).model
    model_inputs = [train]

    def record_and_predict(inputs):
        model_inputs.append(inputs)
        return model(inputs)

    fitter.predict(record_and_predict, samples, Split(~held_out, held_out))
    for model_input in model_inputs:
        assert model_input.edge_index.equal(samples.edge_index)
        assert model_input.labelled.equal(samples.labelled & ~held_out)


def test_series_folds_are_time_blocks():
    dataset = make_table("blocks")
    time = torch.randperm(ROW_COUNT)
    dataset.samples = replace(dataset.samples, y=torch.rand(ROW_COUNT).double(), time=time.double())
    _, _, folds = assign_folds(dataset, make_config("blocks"))
    folds_by_time = torch.tensor([int(fold) for fold in folds])[time.argsort()]
    lengths = folds_by_time.unique_consecutive(return_counts=True)[1]
    assert len(set(folds)) == 4
    assert lengths.min() >= 4


@pytest.mark.parametrize(
    ("folds", "kind"), [(lambda n: n // 5 % 2, "groups"), (lambda n: n % 2, "nodes")]
)
def test_fold_kind_is_inferred_from_given_folds(folds, kind):
    dataset = replace(make_table("groups"), folds=[str(folds(n)) for n in range(ROW_COUNT)])
    assert assign_folds(dataset, make_config("groups"))[0] == kind


def test_node_folds_do_not_split_subjects_or_duplicates():
    subjects = [str(n % 10) for n in range(ROW_COUNT)]
    _, _, folds = assign_folds(replace(make_table("nodes"), whole=[subjects]), make_config("nodes"))
    assert len(set(zip(subjects, folds, strict=True))) == 10

    x, position, y = (
        torch.tensor(values).repeat_interleave(2, 0) for values in make_field(ROW_COUNT)
    )
    one_group = torch.zeros(len(y), dtype=torch.long)
    duplicated = replace(make_table("nodes"), samples=Samples(x, one_group, y, position=position))
    config = parse_config(compose_test_settings("data=table", "edges=neighbours"))
    _, _, folds = assign_folds(duplicated, config)
    assert folds[::2] == folds[1::2]


@pytest.mark.parametrize(("kind", "forms"), [("groups", None), ("nodes", ["residual", "smooth"])])
def test_residual_form_requires_known_labels(kind, forms):
    search = Fitter(make_config("nodes"), Task(2), kind).search
    assert search.candidates.get("form") == forms
    assert search.fill({})["form"] == (forms or ["smooth"])[0]


@pytest.mark.parametrize("edges", ["chain", "neighbours", "graph"])
@pytest.mark.parametrize(("pattern", "expected"), [("scattered", "nodes"), ("gap", "blocks")])
def test_held_out_rows_resemble_unknown_rows(edges, pattern, expected):
    x, position, y = make_field(2000)
    time = position[:, 0]
    y[np.arange(2000) % 3 == 0 if pattern == "scattered" else abs(time - 2) < 0.5] = np.nan
    structure = {
        "chain": {"time": torch.tensor(time)},
        "neighbours": {"position": torch.tensor(position)},
        "graph": {"edge_index": torch.tensor(find_nearest_links(position))},
    }
    group = torch.zeros(2000, dtype=torch.long)
    samples = Samples(torch.tensor(x), group, torch.tensor(y), **structure[edges])
    config = parse_config(compose_test_settings("data=table", f"edges={edges}"))

    kind, dataset, _ = assign_folds(replace(make_table("nodes"), samples=samples), config)

    unit_count = len(dataset.samples.unit[samples.labelled].unique())
    assert kind == expected
    assert unit_count == samples.labelled.sum() if pattern == "scattered" else unit_count < 100


@pytest.mark.parametrize(
    ("is_unknown", "expected"),
    [(lambda row: row % 3 == 0, "nodes"), (lambda row: row < 20, "groups")],
    ids=["partly labelled groups", "unlabelled groups"],
)
def test_groups_are_split_only_if_partly_labelled(is_unknown, expected):
    dataset = make_table("groups")
    y = torch.rand(ROW_COUNT).double().where(~is_unknown(torch.arange(ROW_COUNT)), torch.nan)
    dataset.samples = replace(dataset.samples, y=y)
    assert assign_folds(dataset, make_config("groups"))[0] == expected
