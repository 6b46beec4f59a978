"""The loggers that record loss curves while a run trains."""

from collections.abc import Callable
from pathlib import Path

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

from ..errors import import_extra

EPOCHS_PER_FLUSH = 10


def _build_csv_logger(directory: Path, name: str) -> Logger:
    return CSVLogger(directory, "logs", version=name, flush_logs_every_n_steps=EPOCHS_PER_FLUSH)


def _build_tensorboard_logger(directory: Path, name: str) -> Logger:
    import_extra("tensorboard", "tensorboard")
    return TensorBoardLogger(directory, "logs", version=name, default_hp_metric=False)


#: The loggers, by the name that `logger.type` gives. Each writes to `directory/logs/name`.
LOGGERS: dict[str, Callable[..., Logger]] = {
    "csv": _build_csv_logger,
    "tensorboard": _build_tensorboard_logger,
}
