import os
import signal
from pathlib import Path

import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from ccnf_torch.crf import ConvergenceError
from ccnf_torch.errors import InputError
from ccnf_torch.fitting import minimise
from ccnf_torch.fitting.minimise import LightningMinimiser
from ccnf_torch.fitting.optimizers import LBFGS, Adam, iterate_batches
from ccnf_torch.fitting.trainer import _build_strategy, list_devices
from ccnf_torch.models import Objective, Task, build_model
from ccnf_torch.samples import Samples
from ccnf_torch.training.loggers import LOGGERS

from ..helpers import CPU, read_csv


def make_samples():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(60, 2, generator=generator).double()
    return Samples(x, torch.randint(7, (60,), generator=generator), x.sum(1))


def fit_model(minimiser):
    torch.manual_seed(0)
    spec = {"type": "ccnf", "neurons": 3, "preprocess": {}, "edges": {"g": {"type": "group"}}}
    model = build_model(spec | {"penalties": {"theta": 0.1}}, Task(2))
    model.fit(make_samples(), minimiser)
    return model.state_dict()


class NanAboveThree(Objective):
    """A loss that decreases up to 3, and is NaN above 3."""

    def __init__(self):
        super().__init__()
        self.value = nn.Parameter(torch.zeros(()))

    def compute_loss(self, batch):
        return len(batch) * (-self.value + 0 * (3 - self.value).sqrt())


def test_nan_loss_keeps_best_point_or_raises():
    objective = NanAboveThree()
    LightningMinimiser(LBFGS(), CPU)(objective, make_samples())
    assert 0 < objective.value < 3
    with pytest.raises(InputError, match=r"not finite; lower optimizer\.lr"):
        LightningMinimiser(Adam(1.0, 99, 1, 50), CPU)(NanAboveThree(), make_samples())


@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_batches_contain_each_group_once(world_size):
    counted = []
    for rank in range(world_size):
        torch.manual_seed(0)
        batches = list(iterate_batches(make_samples(), 4, rank, world_size))
        assert len(batches) == 4
        counted += [batch.group.bincount(minlength=7) for batch, weight in batches if weight]
    counts = torch.stack(counted)
    assert counts.sum(0).equal(make_samples().group.bincount()) and (counts > 0).sum() == 7


def test_existing_sigterm_handler_is_kept():
    received = []

    class SignallingObjective(NanAboveThree):
        def compute_loss(self, batch):
            signal.raise_signal(signal.SIGTERM)
            return (self.value - 1) ** 2

    previous_handler = signal.signal(signal.SIGTERM, lambda *_: received.append(1))
    try:
        LightningMinimiser(Adam(0.1, 99, 1, 5), CPU)(SignallingObjective(), make_samples())
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert len(received) == 5


def test_device_list_starts_at_given_index():
    assert list_devices(torch.device("cuda:1"), 2) == [1, 2]


@pytest.mark.slow
def test_two_processes_match_one():
    adam = Adam(0.05, batch_size=15, epochs=3, steps=1)
    expected, actual = (fit_model(LightningMinimiser(adam, CPU, devices)) for devices in (1, 2))
    torch.testing.assert_close(expected, actual, rtol=1e-9, atol=1e-9)


def test_adam_resumes_from_checkpoint(tmp_path, monkeypatch):
    adam, steps = Adam(0.05, batch_size=15, epochs=6, steps=1), []
    expected, step = (
        fit_model(LightningMinimiser(adam, CPU)),
        minimise._AdamModule.training_step,
    )

    def run_failing_step(self, batch):
        steps.append(batch)
        if len(steps) == 14:
            raise RuntimeError("killed")
        return step(self, batch)

    monkeypatch.setattr(minimise._AdamModule, "training_step", run_failing_step)
    with pytest.raises(RuntimeError, match="killed"):
        fit_model(LightningMinimiser(adam, CPU, directory=tmp_path))
    torch.testing.assert_close(
        fit_model(LightningMinimiser(adam, CPU, directory=tmp_path)), expected, rtol=0, atol=0
    )
    assert len(steps) == 14 + 12


def test_teardown_destroys_cpu_process_group(monkeypatch):
    monkeypatch.setattr(DDPStrategy, "teardown", lambda self: None)
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    _build_strategy(devices=2).teardown()
    assert not torch.distributed.is_initialized()


class Quadratic(Objective):
    """Has its minimum at 0.2, and calls `hook` with the parameter at each evaluation."""

    def __init__(self, hook):
        super().__init__()
        self.value = nn.Parameter(torch.zeros((), dtype=torch.float64))
        self.hook = hook

    def compute_loss(self, batch):
        self.hook(self.value.item())
        return len(batch) * 100 * (self.value - 0.2) ** 2


def build_failing_solver(limit):
    def solve(value):
        if value > limit:
            raise ConvergenceError("no convergence")

    return solve


def test_lbfgs_backtracks_from_solver_failure():
    objective = Quadratic(build_failing_solver(limit=0.3))
    LightningMinimiser(LBFGS(), CPU)(objective, make_samples())
    assert objective.value.item() == pytest.approx(0.2, abs=1e-5)


@pytest.mark.parametrize("limit", [-1, 0])
def test_solver_failure_without_progress_raises(limit):
    with pytest.raises(ConvergenceError):
        LightningMinimiser(LBFGS(), CPU)(Quadratic(build_failing_solver(limit)), make_samples())


@pytest.mark.parametrize(
    ("signal_number", "expected"),
    [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)],
)
def test_signal_stops_fit_within_one_evaluation(signal_number, expected):
    evaluations = []

    def send_signal(value):
        evaluations.append(value)
        signal.raise_signal(signal_number)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(expected):
            LightningMinimiser(LBFGS(), CPU)(Quadratic(send_signal), make_samples())
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(evaluations) == 1


def test_adam_state_is_renamed_within_its_directory(tmp_path, monkeypatch):
    renamed, replace = [], os.replace

    def record_replace(source, target):
        renamed.append((Path(source).parent, Path(target)))
        replace(source, target)

    monkeypatch.setattr(os, "replace", record_replace)
    fit_model(LightningMinimiser(Adam(0.05, 99, 2, 1), CPU, directory=tmp_path))
    assert renamed == [(tmp_path, tmp_path / "0.ckpt")] * 2


def test_resumed_fit_keeps_earlier_loss_curve(tmp_path):
    evaluations = []

    def fail_once(value):
        evaluations.append(value)
        if len(evaluations) == 15:
            raise RuntimeError("killed")

    def fit():
        logger = LOGGERS["csv"](tmp_path, "final")
        minimiser = LightningMinimiser(Adam(0.01, 99, 20, 1), CPU, 1, tmp_path, logger)
        minimiser(Quadratic(fail_once), make_samples())
        return minimiser.curves[0]

    with pytest.raises(RuntimeError, match="killed"):
        fit()
    curve = fit()

    rows = read_csv(tmp_path / "logs/final/metrics.csv")
    assert [int(row["step"]) for row in rows] == list(range(20))
    assert [float(row["loss"]) for row in rows] == pytest.approx(curve)
