"""Checking that a run may continue from its starting model, which `init=` names."""

from typing import Any

import torch
from torch import Tensor

from ..core.console import log_message
from ..core.features import Feature
from ..core.specs import Spec
from ..datasets import Dataset
from ..datasets.fingerprint import find_seen_rows
from ..datasets.pipelines import DESCRIPTORS
from ..errors import InputError
from ..inference.checkpoint import Checkpoint
from .config import Config


def select_features(features: Spec, start: Checkpoint | None) -> Spec:
    """Return `features` or, if the starting model's features extend them, the starting model's."""
    pipeline = start and start.header.pipeline
    if pipeline and _is_extension(pipeline["features"], features):
        return pipeline["features"]
    return features


def _is_extension(features: Any, base: Any) -> bool:
    """Whether a model of the descriptor `base` can be widened to the descriptor `features`."""
    if not isinstance(features, dict):
        return False
    return base == {"type": getattr(DESCRIPTORS.get(features["type"]), "extends", None)}


def check_start(start: Checkpoint, dataset: Dataset, config: Config) -> bool:
    """Check that the run can continue from `start` without data leakage.

    Returns whether `start` was trained on any row other than those of `data.extra`, which are never
    scored. Raises `InputError` if it reads other features, or was trained on scored rows.
    """
    _check_same_features(start, dataset, config)
    seen = find_seen_rows(dataset, start.seen) & ~dataset.samples.is_extra
    if dataset.columns and not len(start.seen) and config.cv.folds:
        log_message(
            f"init={config.init} does not record its rows; the scores hold only if these are new"
        )
    if config.cv.folds:
        _check_none_scored(seen, dataset, config)
    return bool(seen.any())


def _check_same_features(start: Checkpoint, dataset: Dataset, config: Config) -> None:
    header = start.header
    actual = dataset.columns.features if dataset.columns else config.features
    expected = header.columns.features if header.columns else (header.pipeline or {})["features"]
    if actual != expected and not _is_extension(actual, expected):
        raise InputError(f"init={config.init} was trained on other features: {expected}")
    if dataset.features is None:
        return
    start_features = header.features or [Feature()] * len(dataset.features)
    for name, old, new in zip(expected or [], start_features, dataset.features, strict=True):
        if old.kind != new.kind:
            raise InputError(f"init={config.init} reads {name} as a {old.kind}, not a {new.kind}")
        if header.features is None and new.indicator_count:
            raise InputError(
                f"init={config.init} predates imputation, and {name} has missing cells"
            )


def _check_none_scored(seen: Tensor, dataset: Dataset, config: Config) -> None:
    """Raise if the run would score any row in `seen`, the mask of rows that `init=` trained on."""
    leaked = seen
    if dataset.holdout is not None and dataset.digest is not None:
        # A test row that duplicates a training row is a flaw of the split, not of the model.
        in_training = torch.isin(dataset.digest, dataset.digest[dataset.holdout.train])
        leaked = seen & dataset.holdout.test & ~in_training
    leaked_count = int(leaked.sum())
    if not leaked_count:
        return
    if dataset.columns:
        rows = f"{leaked_count:,} of these rows"
    else:
        rows = f"the photos of {leaked_count:,} of these faces"
    raise InputError(
        f"init={config.init} was trained on {rows}, so their scores "
        "would be optimistic; start from another model, or use cv=none"
    )
