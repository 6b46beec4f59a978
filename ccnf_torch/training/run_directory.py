"""A run's output directory: locking, resuming and protection from overwriting."""

import hashlib
import json
import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from .. import __version__
from ..core.files import write_atomic
from ..errors import InputError
from ..inference.checkpoint import FILE_NAME

#: The settings that do not change a run's result.
RUNTIME_SETTINGS = {"out", "threads", "logger", "device"}
#: The file that holds the fingerprint, which is a hash of the data and of the starting model.
FINGERPRINT_FILE = "fingerprint.txt"
PRETRAINED_FILE = "pretrained.safetensors"
OUTPUT_NAMES = (
    "config.yaml",
    "run.json",
    FINGERPRINT_FILE,
    "error.txt",
    "metrics.json",
    "predictions.csv",
    "report.html",
    "folds",
    PRETRAINED_FILE,
)
PROGRESS_NAME_DIGITS = 16


class RunDirectory:
    """The directory that a run writes to, which need not exist yet.

    Attributes:
        progress: The subdirectory for the lock and unfinished work, removed on success.
        config_yaml: The text of `config.yaml`, which holds the settings that affect the result.
    """

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path = path
        self.progress = path / ".progress"
        relevant = {key: value for key, value in settings.items() if key not in RUNTIME_SETTINGS}
        self.config_yaml = OmegaConf.to_yaml(relevant)

    @property
    def is_finished(self) -> bool:
        """Whether the directory holds the final checkpoint, which a run writes last."""
        return (self.path / FILE_NAME).exists()

    @property
    def has_same_settings(self) -> bool:
        """Whether the directory holds a run with the same settings as the present run."""
        file = self.path / "config.yaml"
        return file.exists() and file.read_text("utf-8") == self.config_yaml

    def check_available(self) -> None:
        """Raise `InputError` if a run would overwrite anything other than an unfinished run."""
        if self.is_finished:
            raise InputError(f"{self.path} holds a finished run; choose another out=")
        for name in OUTPUT_NAMES:
            file = self.path / name
            # A `.progress` subdirectory marks an unfinished run, whose outputs may be overwritten.
            if file.exists() and not self.progress.exists():
                raise InputError(f"{file} would be overwritten; choose another out=")

    @contextmanager
    def acquire(self, choices: dict[str, str]) -> Iterator[None]:
        """Lock the directory for a run, and record the run's settings and command-line `choices`.

        If the run fails, its traceback is written to `error.txt` and its progress is kept.
        """
        self.check_available()
        self.progress.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.progress / "lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another run is writing to {self.path}") from None
        with lock:
            self.check_available()  # another run may have finished since the first check
            error_file = self.path / "error.txt"
            error_file.unlink(missing_ok=True)
            write_atomic(self.path / "config.yaml", self.config_yaml)
            write_atomic(self.path / "run.json", json.dumps(choices))
            try:
                yield
            except Exception as error:
                message = str(error) or repr(error)
                write_atomic(error_file, f"{message}\n\n{traceback.format_exc()}")
                raise
        shutil.rmtree(self.progress, ignore_errors=True)

    def check_same_data(self, fingerprint: str) -> None:
        """Raise `InputError` unless the finished run has this `fingerprint`."""
        file = self.path / FINGERPRINT_FILE
        if not file.exists() or file.read_text() != fingerprint:
            cause = "has changed since" if file.exists() else "it did not record"
            raise InputError(
                f"{self.path} holds a finished run on data that {cause}; choose another out="
            )

    def prepare_progress_directory(self, fingerprint: str) -> Path:
        """Record the data's fingerprint, and return the directory for unfinished work.

        Its name hashes the version, settings and fingerprint, so a run resumes only if all match.
        """
        write_atomic(self.path / FINGERPRINT_FILE, fingerprint)
        digest = hashlib.sha256(f"{__version__}{self.config_yaml}{fingerprint}".encode())
        return self.progress / digest.hexdigest()[:PROGRESS_NAME_DIGITS]
