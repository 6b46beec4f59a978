"""Running Lightning's `Trainer`, with its handling of signals, files and processes corrected."""

import logging
import os
import signal
import threading
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Callback, ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException

from ..core.files import replace_atomically

SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM  # the shell's convention


class _KeepSigtermHandler(Callback):
    """Restores the SIGTERM handler that Lightning replaces.

    Lightning stops training at SIGTERM, but a launcher that handles the signal must make that
    decision: submitit ignores SIGTERM and requeues a pre-empted job at a later signal.
    """

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        is_handled = self.handler not in (None, signal.SIG_DFL)
        if is_handled and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


class _ClosingDDPStrategy(DDPStrategy):
    """DDP that closes a CPU fit's process group when the fit ends.

    Lightning leaves it open, and a gloo thread that is running at exit aborts the process.
    """

    def teardown(self) -> None:
        super().teardown()
        if torch.distributed.is_initialized() and torch.distributed.get_backend() == "gloo":
            torch.distributed.destroy_process_group()


class _AtomicCheckpointIO(TorchCheckpointIO):
    """Writes the state beside its destination, and renames it.

    Lightning moves it from the temporary directory. Across file systems that is not atomic.
    """

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with replace_atomically(Path(path)) as temporary:
            torch.save(checkpoint, temporary)


class _Trainer(Trainer):
    """A `Trainer` that only fits, and skips the sanity check of validation data.

    Around that check Lightning saves the random state of every GPU, which initialises all of them,
    even for a fit on the CPU.
    """

    def _run_stage(self) -> None:
        self.strategy.barrier("run-stage")
        self.lightning_module.zero_grad()
        self.fit_loop.run()


def run_trainer(
    module: LightningModule,
    device: torch.device,
    process_count: int = 1,
    checkpoint: ModelCheckpoint | None = None,
    resume_from: Path | None = None,
    **options: Any,
) -> None:
    """Fit `module` in `process_count` processes from `device` on. `options` go to the `Trainer`."""
    callbacks: list[Callback] = [checkpoint] if checkpoint else []
    if process_count == 1:
        callbacks.append(_KeepSigtermHandler())
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        silence_lightning()
        trainer = _Trainer(
            accelerator=device.type,
            devices=list_devices(device, process_count),
            strategy=_build_strategy(process_count),
            # Stops Lightning from treating a Slurm job as one process of a distributed fit.
            plugins=[LightningEnvironment(), _AtomicCheckpointIO()],
            use_distributed_sampler=False,
            callbacks=callbacks,
            enable_checkpointing=checkpoint is not None,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
        try:
            _fit_interruptibly(trainer, module, resume_from)
        except SIGTERMException:
            raise SystemExit(SIGTERM_EXIT_STATUS) from None  # Lightning would exit with status 0


def list_devices(first: torch.device, count: int) -> list[int] | int:
    """Return Lightning's `devices` for `count` devices from `first` on."""
    return list(range(first.index, first.index + count)) if first.index else count


def _fit_interruptibly(trainer: Trainer, module: LightningModule, resume_from: Path | None) -> None:
    """Run the fit, and pass on the signals that Lightning converts or drops."""
    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(module, ckpt_path=resume_from, weights_only=True)
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, sigint_handler)  # Lightning has set it to SIG_IGN
        raise KeyboardInterrupt from None
    if trainer.received_sigterm:  # it arrived after the last evaluation
        raise SIGTERMException


def _build_strategy(devices: int) -> DDPStrategy | str:
    if devices == 1:
        return "auto"
    # Hides the warning that `find_unused_parameters` gives in each process that finds none.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    # The processes are spawned for one fit. The usual launcher would run the whole command again.
    return _ClosingDDPStrategy(start_method="spawn", find_unused_parameters=True)


def silence_lightning() -> None:
    """Hide Lightning's notices, which each of a run's many trainers would otherwise repeat."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
