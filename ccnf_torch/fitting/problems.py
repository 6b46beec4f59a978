"""Minimising independent problems with one batched L-BFGS, under one Lightning `Trainer`.

Problems whose models share a `ModelStack` are evaluated together, and any other on its own.
"""

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor, nn

from ..core.devices import is_accelerator
from ..core.parallel import batch_by_bytes
from ..crf import FactorisationError
from ..errors import InputError
from ..models import Objective
from ..models.stack import ModelStack, StackableModel
from ..samples import Samples
from .lbfgs import LBFGSState
from .optimizers import LBFGS
from .trainer import run_trainer

#: The maximum rows in a stack. On a CPU, a larger stack no longer fits in the cache.
CPU_STACK_ROWS = 2**15
ACCELERATOR_STACK_ROWS = 2**22
#: Rebuilding a stack without its finished problems costs about this many evaluations of its rows,
#: and those of `REBUILD_OVERHEAD_ROWS` more.
REBUILD_EVALUATIONS = 8
REBUILD_OVERHEAD_ROWS = 4000


@dataclass(eq=False)
class Problem:
    """An objective whose parameters L-BFGS fits in place, and the statistics of that fit.

    Attributes:
        is_warm: Whether the parameters start at a similar problem's solution.
        curve: The loss per labelled row after each epoch.
        seconds: The problem's part of its batch's time.
        error: Why the loss could not be evaluated wherever L-BFGS tried to move, if so.
    """

    objective: Objective
    samples: Samples
    settings: LBFGS
    logger: Logger | None = None
    is_warm: bool = False
    curve: list[float] = field(default_factory=list)
    evaluation_count: int = 0
    seconds: float = 0.0
    error: Exception | None = None

    def __post_init__(self) -> None:
        self.parameters: list[nn.Parameter] = [
            parameter for parameter in self.objective.parameters() if parameter.requires_grad
        ]
        self.labelled_count = int(self.samples.labelled.sum())

    def get_point(self) -> Tensor:
        """Return the parameters as one float64 vector."""
        return torch.cat([parameter.detach().double().flatten() for parameter in self.parameters])

    def set_point(self, point: Tensor) -> None:
        """Copy a result of `get_point` into the parameters."""
        parts = point.split([parameter.numel() for parameter in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.data.copy_(part.view_as(parameter))

    def evaluate(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the loss and its gradient. Where that fails, set `error` and return NaN."""
        self.set_point(point)
        try:
            loss = self.objective.compute_loss(self.samples) + self.objective.compute_penalty()
            loss = loss / self.labelled_count
            parts = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        except FactorisationError as error:
            self.error = error.with_traceback(None)
            return point.new_tensor(torch.nan), torch.zeros_like(point)
        gradient = torch.cat([part.double().flatten() for part in parts])
        if not math.isfinite(loss.detach() + gradient.sum()):
            self.error = InputError("the loss is not finite; look for extreme values in the data")
        return loss.detach().double(), gradient


def minimise_problems(problems: Sequence[Problem]) -> None:
    """Fit problems on one device. One that fails records its `error`, and stops no other."""
    run_trainer(_LBFGSModule(problems), problems[0].samples.x.device, max_epochs=1, logger=False)


class _Batch:
    """The problems of one L-BFGS: those of one stack, or a single problem."""

    def __init__(self, problems: list[Problem], is_stacked: bool) -> None:
        self.problems = problems
        self.settings = problems[0].settings
        self.stack = self._build_stack() if is_stacked else None
        self.wasted_rows = 0

    def minimise(self) -> Iterator[None]:
        """Run L-BFGS, and yield after each evaluation."""
        start_time = time.perf_counter()
        all_problems = self.problems
        points = torch.stack([problem.get_point() for problem in all_problems])
        is_warm = points.new_tensor([problem.is_warm for problem in all_problems], dtype=torch.bool)
        state = LBFGSState.from_point(points, is_warm, self._evaluate, self.settings)
        initial_losses = dict(zip(all_problems, state.loss.tolist(), strict=True))
        while True:
            yield
            is_running = state.is_running.tolist()
            if self._should_shrink(is_running):
                self._store_results(state.select(~state.is_running), is_running, initial_losses)
                self.problems = list(compress(self.problems, is_running))
                if not self.problems:
                    break
                state = state.select(state.is_running)
                self.stack = self._build_stack()
                self.wasted_rows = 0
            state.step(self._evaluate, self.settings)
        for problem in all_problems:
            problem.seconds = (time.perf_counter() - start_time) / len(all_problems)

    def _build_stack(self) -> ModelStack:
        models = [cast(StackableModel, problem.objective) for problem in self.problems]
        counts = [problem.labelled_count for problem in self.problems]
        self.labelled_counts = self.problems[0].samples.y.new_tensor(counts)
        return ModelStack(models, [problem.samples for problem in self.problems])

    def _evaluate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        losses = points.new_full((len(points),), torch.nan)
        gradients = torch.zeros_like(points)
        if self.stack is not None:
            with suppress(FactorisationError):
                leaf = points.detach().requires_grad_()
                stacked_losses = self.stack.compute_losses(leaf) / self.labelled_counts
                (gradients,) = torch.autograd.grad(stacked_losses.sum(), leaf)
                losses = stacked_losses.detach()
        # A failure can spread through a shared solver, so each affected problem is evaluated alone.
        is_failed = ~(losses + gradients.sum(1)).isfinite()
        for index in is_failed.nonzero().flatten().tolist():
            losses[index], gradients[index] = self.problems[index].evaluate(points[index])
        return losses, gradients

    def _should_shrink(self, is_running: list[bool]) -> bool:
        """Whether the finished problems have wasted as much work as it costs to remove them."""
        if all(is_running):
            return False
        row_count = len(self.problems[0].samples)
        running_count = sum(is_running)
        self.wasted_rows += (len(is_running) - running_count) * row_count
        cost = REBUILD_EVALUATIONS * (running_count * row_count + REBUILD_OVERHEAD_ROWS)
        return not running_count or self.wasted_rows > cost

    def _store_results(
        self, state: LBFGSState, is_running: list[bool], initial_losses: dict[Problem, float]
    ) -> None:
        """Copy the `state` of the finished problems into them."""
        finished = [
            problem for problem, runs in zip(self.problems, is_running, strict=True) if not runs
        ]
        curves = state.curve[:, 1:].tolist()
        counts = state.evaluation_count.tolist()
        for problem, point, curve, count in zip(finished, state.point, curves, counts, strict=True):
            problem.set_point(point)
            problem.evaluation_count = count
            problem.curve = [loss for loss in curve if math.isfinite(loss)]
            if problem.curve and problem.curve[-1] < initial_losses[problem]:
                problem.error = None  # it backtracked from any failure
            if problem.logger:
                for epoch, loss in enumerate(problem.curve):
                    problem.logger.log_metrics({"loss": loss}, epoch)
                problem.logger.finalize("success")


def _build_batches(problems: Sequence[Problem]) -> Iterator[_Batch]:
    by_key: dict[Hashable, list[Problem]] = defaultdict(list)
    for problem in problems:
        model = problem.objective
        key = model.get_stack_key(problem.samples) if isinstance(model, StackableModel) else None
        if key is None:
            yield _Batch([problem], is_stacked=False)
        else:
            by_key[key, problem.settings].append(problem)
    is_cpu = not is_accelerator(problems[0].samples.x.device)
    max_rows = CPU_STACK_ROWS if is_cpu else ACCELERATOR_STACK_ROWS
    for similar in by_key.values():
        for stack in batch_by_bytes(
            similar, len(similar), max_rows, lambda item: len(item.samples)
        ):
            yield _Batch(stack, is_stacked=True)


class _LBFGSModule(LightningModule):
    """Minimises one batch of problems in each training step."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.problems = problems

    def configure_optimizers(self) -> Any:
        return None  # each batch holds its own L-BFGS

    def train_dataloader(self) -> Iterator[_Batch]:
        return _build_batches(self.problems)

    def transfer_batch_to_device(self, batch: _Batch, device: torch.device, index: int) -> _Batch:
        return batch

    def training_step(self, batch: _Batch) -> None:
        for _ in batch.minimise():
            if self.trainer.received_sigterm:  # Lightning would check only after the whole step
                raise SIGTERMException
