"""Applying command-line overrides to `conf/` from Python, through Hydra."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..core.resources import CONFIGS
from ..errors import InputError, collapse_whitespace
from .defaults import load_combinations

_HYDRA_LOCK = threading.Lock()


def register_combinations() -> None:
    """Make the entries of `conf/combinations.yaml` options of Hydra's config groups."""
    for group, options in load_combinations().items():
        for name, settings in options.items():
            ConfigStore.instance().store(name, settings, group, package="_global_")


def compose_settings(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the settings that `python train.py` would run with, given the same arguments.

    Examples:
        >>> compose_settings(["model=svr", "cv.folds=10"])["cv"]["folds"]
        10
    """
    register_combinations()
    try:
        with _suspend_global_hydra(), hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            config = hydra.compose("train", ["out=unused", *overrides])
        settings: Any = OmegaConf.to_container(config, resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        # Omit the list of searched directories that Hydra appends to its message.
        message, _, _ = str(error).partition("Config search path")
        raise InputError(collapse_whitespace(message)) from None
    return settings


@contextmanager
def _suspend_global_hydra() -> Iterator[None]:
    """Detach the caller's own Hydra application, inside which Hydra refuses to initialise."""
    with _HYDRA_LOCK:
        application = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            yield
        finally:
            if application is not None:
                GlobalHydra.instance().initialize(application)
