"""The Hydra entry point of `python train.py` and `ccnf-train`.

Modules that import torch are imported lazily, so that `--help` starts quickly.
"""

__lazy_modules__ = [
    "ccnf_torch.inference.checkpoint",
    "ccnf_torch.crf",
    "ccnf_torch.datasets",
    "ccnf_torch.datasets.pipelines",
    "ccnf_torch.models",
    "ccnf_torch.training.run_directory",
    "ccnf_torch.training.run",
]

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..core.needs import Need, get_capabilities
from ..core.resources import CONFIGS
from ..crf import FactorisationError, GraphTooLargeError
from ..datasets import DATASETS
from ..datasets.pipelines import DESCRIPTORS
from ..errors import InputError
from ..inference.checkpoint import load_checkpoint
from ..models import MODELS
from .overrides import register_combinations
from .run import run_training
from .run_directory import RUNTIME_SETTINGS


def run_job(config: DictConfig) -> float | None:
    """Run one job, and return the validation error of its final search, or None without one.

    A Hydra sweeper minimises this value, so it has no access to the outer folds' scores.
    """
    context = HydraConfig.get()
    is_sweep = context.mode == RunMode.MULTIRUN
    try:
        settings: Any = OmegaConf.to_container(config, resolve=True)
        out = Path(context.runtime.output_dir if is_sweep else str(config.out)).expanduser()
        with _import_outside_gc(f"{__package__}.run"):
            return run_training(settings, out, _collect_choices(), is_sweep)
    except (
        InputError,
        FactorisationError,
        GraphTooLargeError,
        OmegaConfBaseException,
        OSError,
    ) as error:
        if is_sweep:
            raise
        sys.exit(f"error: {error}")


@contextmanager
def _import_outside_gc(module_name: str) -> Iterator[None]:
    """Import a module, and hide its objects from the garbage collector for the duration of a block.

    torch and Lightning create a million permanent objects, which each full collection would scan.
    """
    if module_name in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        import_module(module_name)
        gc.freeze()
    finally:
        gc.enable()
    try:
        yield
    finally:
        gc.unfreeze()  # at exit, nanobind would report the frozen objects as leaks


def _collect_choices() -> dict[str, str]:
    """Return `model`, `features` and the overrides that affect the result, for `ccnf compare`."""
    context = HydraConfig.get()
    choices = {group: context.runtime.choices[group] for group in ("model", "features")}
    for override in context.overrides.task:
        key, _, value = override.lstrip("+").partition("=")
        if key not in RUNTIME_SETTINGS:
            choices[key] = value
    return choices


def infer_choices(arguments: list[str]) -> dict[str, str]:
    """Return the config groups' options that follow from the values of other arguments.

    `init=` implies the `features` of the model that it names. Crops of faces, on data whose labels
    are classes, imply the `model` that reads them.

    Examples:
        >>> infer_choices(["features=cnn", "data=folders"])
        {'model': 'softmax'}
    """
    overrides = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    choices = {}
    features = overrides.get("features") or _get_init_features(overrides.get("init", "null"))
    if features and "features" not in overrides:
        choices["features"] = features
    if features and "data" in overrides:
        capabilities = get_capabilities(DESCRIPTORS.get(features))
        capabilities |= get_capabilities(DATASETS.get(overrides["data"]))
        if {Need.CROPS, Need.CLASSES} <= capabilities:
            choices["model"] = next(
                name for name, model in MODELS.items() if {Need.CROPS, Need.CLASSES} <= model.needs
            )
    return choices


def _get_init_features(init: str) -> str | None:
    """Return the feature type of `init=`. None if it is unset, a sweep, or a model of a table."""
    is_sweep = "," in init
    if init == "null" or is_sweep:
        return None

    # Loading checks the type against the table of descriptors, so a checkpoint cannot pass
    # arbitrary text to Hydra.
    pipeline = load_checkpoint(init.strip("'\"")).header.pipeline
    return pipeline["features"]["type"] if pipeline else None


def main() -> None:
    """Declare the defaults that `conf/` has no files for, and start Hydra."""
    try:
        choices = infer_choices(sys.argv[1:])
    except InputError as error:
        sys.exit(f"error: {error}")
    # These have lower precedence than the command line, so they never replace the user's choice.
    defaults = [{f"override /{group}": name} for group, name in choices.items()]
    ConfigStore.instance().store("choices", {"defaults": defaults}, "inferred", package="_global_")
    register_combinations()
    # Not a decorator, so that launchers pickle `run_job` by name and not with its lazy imports.
    hydra.main(str(CONFIGS), "train", version_base="1.3")(run_job)()
