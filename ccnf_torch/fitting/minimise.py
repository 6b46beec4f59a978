"""Minimising a model's `Objective` with PyTorch Lightning."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from torch import Tensor
from tqdm import tqdm

from ..core.devices import seed_generators
from ..errors import InputError
from ..models import Objective
from ..samples import Samples
from .optimizers import LBFGS, Adam, iterate_batches
from .problems import Problem, minimise_problems
from .trainer import run_trainer, silence_lightning

#: Adam saves its state at the end of an epoch, at most this many times in a fit.
MAX_CHECKPOINTS = 50


class _AdamModule(LightningModule):
    """Minimises one objective with Adam.

    `curve` is the (epochs,) loss per labelled row, NaN for epochs not yet run.
    """

    def __init__(self, objective: Objective, samples: Samples, optimizer: Adam) -> None:
        super().__init__()
        self.objective = objective
        self.samples = samples
        self.optimizer = optimizer
        self.epochs, self.batch_count = optimizer.count_steps(samples)
        self.labelled_count = int(samples.labelled.sum())
        self.seed = int(torch.randint(2**31, ()))
        # Buffers, so that they come back from DDP's processes and from a saved state.
        self.curve: Tensor = torch.nn.Buffer(torch.full((self.epochs,), torch.nan))
        self.evaluations: Tensor = torch.nn.Buffer(torch.tensor(0))
        self.epoch_losses: list[float] = []

    def __setstate__(self, state: dict[str, Any]) -> None:
        silence_lightning()  # this is the first of our code to run in a process that DDP spawns
        super().__setstate__(state)

    def configure_optimizers(self) -> Any:
        return self.optimizer.configure(self.objective, self.epochs * self.batch_count)

    def train_dataloader(self) -> range:
        # Only counts the batches. The hooks below build them, which requires the epoch and rank.
        return range(self.batch_count)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A new CSV logger deletes the earlier file, so the restored epochs are logged again.
        for epoch, loss in enumerate(checkpoint["state_dict"]["curve"].tolist()):
            if self.logger and not math.isnan(loss):
                self.logger.log_metrics({"loss": loss}, epoch)

    def on_train_start(self) -> None:
        self.samples = self.samples.to(self.device)
        self.progress_bar = tqdm(
            total=self.epochs,
            initial=self.current_epoch,
            desc="epochs",
            disable=None if self.trainer.is_global_zero else True,  # None: only on a terminal
            leave=False,
            delay=2,
        )

    def on_train_epoch_start(self) -> None:
        # Seeding each epoch makes a resumed fit continue exactly as an uninterrupted fit would.
        seed_generators(self.seed + self.current_epoch, self.device)
        self.epoch_batches = iterate_batches(
            self.samples, self.batch_count, self.global_rank, self.trainer.world_size
        )
        self.epoch_losses = []

    def training_step(self, batch_index: int) -> Tensor:
        # The weight scales the batch's summed loss up to an estimate for all the data.
        batch, weight = next(self.epoch_batches)
        data_loss = weight * self.objective.compute_loss(batch)
        loss = (data_loss + self.objective.compute_penalty()) / self.labelled_count
        self.epoch_losses.append(loss.item())
        if not math.isfinite(self.epoch_losses[-1]):
            raise InputError("the loss is not finite; lower optimizer.lr")
        return loss

    def on_train_epoch_end(self) -> None:
        if not self.epoch_losses:
            return
        self.evaluations += len(self.epoch_losses)
        # Each process has estimated the loss from its shard of the batches.
        mean_loss = sum(self.epoch_losses) / len(self.epoch_losses)
        estimate = torch.tensor(mean_loss, device=self.device)
        loss = float(self.trainer.strategy.reduce(estimate, reduce_op="mean"))
        self.curve[self.current_epoch] = loss
        self.progress_bar.update()
        if self.logger:
            self.logger.log_metrics({"loss": loss}, self.current_epoch)

    def on_train_end(self) -> None:
        self.progress_bar.close()


@dataclass
class LightningMinimiser:
    """A `Minimiser` that runs Lightning's `Trainer` and records the statistics of one model's fit.

    A model calls it once per objective. Each call appends its loss per epoch to `curves` and adds
    to the count of loss `evaluations`. Adam uses `devices` processes, starting at `device`, and
    saves its state in `directory` so that a killed fit can resume.
    """

    optimizer: LBFGS | Adam
    device: torch.device
    devices: int = 1
    directory: Path | None = None
    logger: Logger | None = None
    curves: list[list[float]] = field(default_factory=list)
    evaluations: int = 0

    def __call__(self, objective: Objective, samples: Samples, full_batch: bool = False) -> None:
        """Fit the objective's parameters in place. `full_batch` selects the default L-BFGS.

        L-BFGS shortens any step to a point that cannot be evaluated, and ends at its best point.

        Raises:
            InputError: If the loss is not finite under Adam, or wherever L-BFGS tries to move.
            FactorisationError: If the CRF's solver fails in the same cases.
        """
        optimizer = LBFGS() if full_batch else self.optimizer
        objective.train()
        if isinstance(optimizer, Adam):
            self._run_adam(_AdamModule(objective, samples, optimizer))
        else:
            problem = Problem(objective, samples, optimizer, self.logger)
            minimise_problems([problem])
            self.record(problem)
        objective.to(samples.x.device).eval().zero_grad()

    def record(self, problem: Problem) -> None:
        """Add the statistics of a minimised problem, or raise its error."""
        if problem.error:
            raise problem.error
        self.curves.append(problem.curve)
        self.evaluations += problem.evaluation_count

    def _run_adam(self, module: _AdamModule) -> None:
        checkpoint = None
        resume_from = None
        if self.directory:
            # Each finished call adds one curve, so every call has a state file of its own.
            state_file = self.directory / f"{len(self.curves)}.ckpt"
            resume_from = state_file if state_file.exists() else None
            checkpoint = ModelCheckpoint(
                dirpath=state_file.parent,
                filename=state_file.stem,
                every_n_epochs=math.ceil(module.epochs / MAX_CHECKPOINTS),
                enable_version_counter=False,
            )
        run_trainer(
            module,
            self.device,
            self.devices,
            checkpoint,
            resume_from,
            max_epochs=module.epochs,
            logger=self.logger or False,
            default_root_dir=self.directory,
        )
        self.curves.append(module.curve[~module.curve.isnan()].tolist())
        self.evaluations += int(module.evaluations)
