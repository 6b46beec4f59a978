"""A fit in a batch equals the same fit alone, and L-BFGS agrees with SciPy's."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize
import torch

from ccnf_torch.crf import FactorisationError
from ccnf_torch.errors import InputError
from ccnf_torch.fitting import trainer
from ccnf_torch.fitting.lbfgs import LBFGSState
from ccnf_torch.fitting.optimizers import LBFGS
from ccnf_torch.fitting.problems import Problem, minimise_problems
from ccnf_torch.models import Task, build_model
from ccnf_torch.models.stack import ModelStack
from ccnf_torch.samples import Samples

from ..helpers import find_nearest_links, make_field, train

MODELS = {
    "ccnf": {"type": "ccnf", "neurons": 3},
    "ccnf with skip": {"type": "ccnf", "neurons": 3, "skip": True, "context": True},
    "ccrf": {"type": "ccrf", "regressor": "none", "C": 1.0, "gamma": 1.0, "epsilon": 0.1},
    "linear": {"type": "linear"},
}
EDGES = {
    "none": {},
    "groups": {"similarity": {"type": "similarity"}, "group": {"type": "group"}},
    "chain": {"chain": {"type": "chain", "lag": 2}},
    "graph": {"graph": {"type": "graph"}},
}


def make_problem(model_name, edge_name, seed, device, has_unknown=False, **settings):
    """Build a problem whose size, data and penalties depend on `seed`."""
    torch.manual_seed(seed)
    row_count = 110 + 45 * seed
    x, position, y = make_field(row_count, seed)
    if has_unknown:
        y[seed::4] = np.nan
    group = torch.randint(25 if edge_name == "groups" else 1, (row_count,))
    samples = Samples(torch.tensor(x), group, torch.tensor(y))
    if edge_name == "chain":
        samples = replace(samples, time=torch.tensor(position[:, 0]))
    if edge_name == "graph":
        edge_index = torch.tensor(find_nearest_links(position))
        weight = torch.rand(edge_index.shape[1]).double()
        samples = replace(samples, edge_index=edge_index, edge_weight=weight)
    penalties = {"alpha": 1e-4 * seed, "beta": 1e-3, "theta": 0.5 + seed}
    spec = MODELS[model_name] | {
        "preprocess": {},
        "edges": EDGES[edge_name],
        "penalties": penalties,
    }
    model = build_model(spec | settings, Task(2)).to(device)
    return Problem(model, model.prepare_fit(samples.to(device)), LBFGS(tolerance=1e-7))


@pytest.mark.parametrize("has_unknown", [False, True])
@pytest.mark.parametrize("settings", [{}, {"objective": "per_node"}, {"form": "residual"}], ids=str)
@pytest.mark.parametrize("edge_name", EDGES)
@pytest.mark.parametrize("model_name", MODELS)
def test_stacked_losses_and_gradients_match_single_models(
    model_name, edge_name, settings, has_unknown, device
):
    problems = [
        make_problem(model_name, edge_name, seed, device, has_unknown, **settings)
        for seed in range(3)
    ]
    points = torch.stack([problem.get_point() for problem in problems])
    points = (points + 0.3 * torch.randn_like(points)).requires_grad_()
    stack = ModelStack([each.objective for each in problems], [each.samples for each in problems])

    for _ in range(2):  # the second call prunes the links of known labels
        losses = stack.compute_losses(points)
        (gradients,) = torch.autograd.grad(losses.sum(), points)
        for problem, point, *actual in zip(
            problems, points.detach(), losses, gradients, strict=True
        ):
            expected = [value * problem.labelled_count for value in problem.evaluate(point)]
            torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("edge_name", EDGES)
@pytest.mark.parametrize("model_name", ["ccnf", "ccrf", "linear"])
def test_batch_reaches_the_loss_of_each_fit_alone(model_name, edge_name, device):
    batch = [make_problem(model_name, edge_name, seed, device) for seed in range(3)]
    minimise_problems(batch)
    for seed, problem in enumerate(batch):
        alone = make_problem(model_name, edge_name, seed, device)
        minimise_problems([alone])
        assert problem.curve[-1] == pytest.approx(alone.curve[-1], abs=1e-5)
        assert problem.curve[-1] == pytest.approx(problem.evaluate(problem.get_point())[0].item())


@pytest.mark.parametrize("edge_name", EDGES)
def test_diverging_problem_leaves_others_unchanged(edge_name, device):
    healthy, diverging, expected = (
        make_problem("linear", edge_name, seed, device) for seed in (0, 1, 0)
    )
    diverging.objective.weight.data.fill_(torch.nan)
    minimise_problems([diverging, healthy])
    minimise_problems([expected])
    assert isinstance(diverging.error, InputError | FactorisationError) and healthy.error is None
    assert healthy.curve[-1] == pytest.approx(expected.curve[-1], abs=1e-6)


def test_lbfgs_matches_scipy_on_rosenbrock():
    def evaluate(points):
        rows = points.numpy()
        losses = [scipy.optimize.rosen(row) for row in rows]
        gradients = np.stack([scipy.optimize.rosen_der(row) for row in rows])
        return torch.tensor(losses), torch.tensor(gradients)

    points = torch.rand(6, 8).double() * 2
    settings = LBFGS(tolerance=1e-14, least_gain=0)
    state = LBFGSState.from_point(points, torch.zeros(6).bool(), evaluate, settings)
    while state.is_running.any():
        state.step(evaluate, settings)

    for start, actual in zip(points.numpy(), state.point.numpy(), strict=True):
        expected = scipy.optimize.minimize(
            scipy.optimize.rosen, start, jac=scipy.optimize.rosen_der
        )
        assert actual == pytest.approx(expected.x, abs=1e-4)


def test_folds_and_candidates_share_trainers(tmp_path, monkeypatch):
    trainers = []
    fit = trainer._Trainer.fit
    monkeypatch.setattr(trainer._Trainer, "fit", lambda *a, **k: trainers.append(1) or fit(*a, **k))
    train(tmp_path, "optimizer.iterations=2")
    assert len(trainers) <= 10  # for 139 fits
