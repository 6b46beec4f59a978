"""The contract that every model satisfies."""

from dataclasses import replace

import pytest
import torch

from ccnf_torch.core.specs import build_component
from ccnf_torch.features.cnn import CNNCrop
from ccnf_torch.fitting.minimise import LightningMinimiser
from ccnf_torch.fitting.optimizers import OPTIMIZERS
from ccnf_torch.fitting.search import Search
from ccnf_torch.models import MODELS, Classifier, Task, build_model
from ccnf_torch.models.svr import SVR
from ccnf_torch.samples import EXTRA, Samples

from ..helpers import CPU, compose_test_settings

SHORT_TRAINING = "optimizer.epochs=1", "optimizer.steps=24", "optimizer.lr=3e-3"
CASES = {
    "ccnf": ["model=ccnf"],
    "ccnf with adam": [
        "model=ccnf",
        "optimizer=adam",
        "optimizer.batch_size=30",
        "optimizer.steps=60",
    ],
    "ccnf per node": ["model=ccnf", "model.objective=per_node"],
    "ccrf": ["model=ccrf", "model.regressor=[svr,ridge]"],
    "ccrf of the paper": ["model=ccrf", "experiment=paper"],
    "ccnf with a skip": ["model=ccnf", "model.skip=true"],
    "linear": ["model=linear", "model.form=smooth"],
    "svr": ["model=svr"],
    "deep_ccnf": ["features=cnn", *SHORT_TRAINING],
    "fisherface": ["model=fisherface"],
    "svm": ["model=svm"],
    "hybrid": ["model=hybrid", "features.first.side=2"],
    "softmax": ["model=softmax", *SHORT_TRAINING],
}


def make_samples(column_count, classes):
    """Create vectors that are also images, whose label sets the brightness of a central band."""
    y = torch.arange(48).double() % 3
    x = torch.rand(48, column_count) * 40
    x[:, column_count * 3 // 8 : column_count * 5 // 8] += 80 * y[:, None]
    x[:, 0] += 80 * (y == 1)
    if not classes:
        y[::7] = torch.nan
    return Samples(x, torch.randperm(48) // 4, y)


def fit_model(name, data=None):
    config = compose_test_settings(*CASES[name])
    spec = Search(config["model"], config["search"]).fill({})
    classes = list("abc") if issubclass(MODELS[spec["type"]], Classifier) else []
    column_count = CNNCrop.size if config["features"]["type"] == "cnn" else 12
    data = data or make_samples(column_count, classes)
    model = build_model(spec, Task(data.x.shape[1], classes=classes))
    if name == "hybrid":
        data = replace(data, x=data.x[:, 4:], named={"first": data.x[:, :4]})
    model.fit(
        data, LightningMinimiser(build_component(OPTIMIZERS, config["optimizer"], "optimizer"), CPU)
    )
    return model.eval().requires_grad_(False), data


def test_every_model_has_a_case():
    assert set(MODELS) <= set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_model_learns_and_predicts_groups_independently(name, device):
    model, data = fit_model(name)
    unlabelled = data.without_labels()
    answer = model(unlabelled).main
    if hasattr(answer, "label"):
        assert (answer.label == data.y).float().mean() > 0.6
    else:
        assert (answer.mean - data.y).square().nanmean() < 0.4
        assert (answer.variance > 0).all() and (answer.variance_of_mean > 0).all()

    rows = (data.group < 5).nonzero()[:, 0].flip(0)
    subset = model.to(device)(unlabelled[rows].to(device)).main.get_tensors()
    for actual, expected in zip(subset.values(), answer.get_tensors().values(), strict=True):
        tolerance = 1e-4 if device.type == "cpu" else 1e-2
        torch.testing.assert_close(actual.cpu(), expected[rows], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["ccnf", "ccrf", "svr", "linear"])
def test_predictions_are_equivariant_to_label_scale(name):
    data = make_samples(12, [])
    answers = []
    for scale, offset in [(1, 0), (50, -20)]:
        torch.manual_seed(0)
        model = fit_model(name, replace(data, y=data.y * scale + offset))[0]
        answer = model(data.without_labels()).main
        answers.append(torch.stack([answer.mean - offset, answer.variance.sqrt()]) / scale)
    torch.testing.assert_close(*answers, rtol=0, atol=0.02)


@pytest.mark.parametrize("name", ["ccrf", "ccrf of the paper"])
def test_crf_is_fitted_on_out_of_fold_svr_predictions(name, monkeypatch):
    training_values = []
    minimiser_inputs = []
    original_fit = SVR.fit
    original_forward = SVR.forward

    def record_fit(self, x, y):
        training_values[:] = x[:, 0].tolist()
        original_fit(self, x, y)

    def mask_leaked_rows(self, x):
        leaked = torch.tensor([value in training_values for value in x[:, 0].tolist()])
        return original_forward(self, x).masked_fill(leaked, torch.nan)

    monkeypatch.setattr(SVR, "fit", record_fit)
    monkeypatch.setattr(SVR, "forward", mask_leaked_rows)
    monkeypatch.setattr(
        LightningMinimiser, "__call__", lambda self, model, data: minimiser_inputs.append(data)
    )
    monkeypatch.setattr("ccnf_torch.models.base.Regressor.calibrate", lambda *_: None)
    fit_model(name)
    samples = minimiser_inputs[0]
    assert samples.labelled.sum() >= 20
    assert samples.named["predictions"][samples.labelled].isfinite().all()


def test_split_preserves_units_and_excludes_extra_rows():
    data = make_samples(3, ["a"])
    unit = (data.group // 2).masked_fill(data.group >= 8, EXTRA)
    folds = replace(data, unit=unit).split(2)
    assert all(len(folds[unit == unit_id].unique()) == 1 for unit_id in unit.unique())
    assert [int((folds == fold).sum()) for fold in (EXTRA, 0, 1)] == [16, 16, 16]
    assert replace(data, group=data.group * 0).split(2).tolist() == [0] * 24 + [1] * 24
