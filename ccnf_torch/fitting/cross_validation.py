"""Scoring a config on held-out rows, by outer folds or by an official split."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core.console import log_message
from ..core.files import write_atomic
from ..core.specs import Spec
from ..datasets import Dataset
from ..models import Answer, Output
from ..models.outputs import merge_fold_predictions
from ..samples import Samples
from .fitter import FitResult, Fitter, Split
from .folds import build_fold_mask, list_scorable_folds
from .jobs import Job, gather_jobs, run_job


class OutOfFold(NamedTuple):
    """The out-of-fold predictions for all rows, with NaN where no fold predicted a row.

    `folds` has each row's fold name, and `specs` has the selected settings by fold name.
    """

    answer: Answer
    without_edges: Answer
    folds: list[str]
    specs: dict[str, Spec]


class _FoldResult(NamedTuple):
    """One fold's part of `OutOfFold`, which is saved so that a killed run can resume."""

    answer: Answer
    without_edges: Answer
    spec: Spec

    def save(self, path: Path) -> None:
        buffer = io.BytesIO()
        torch.save([dict(self.answer.cpu()), dict(self.without_edges.cpu()), self.spec], buffer)
        write_atomic(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> "_FoldResult":
        with torch.serialization.safe_globals(_list_subclasses(Output)):
            answer, without_edges, spec = torch.load(path, weights_only=True)
        return cls(Answer(answer), Answer(without_edges), spec)


def _list_subclasses(base: Any) -> list[Any]:
    return [base, *(item for child in base.__subclasses__() for item in _list_subclasses(child))]


def cross_validate(
    fitter: Fitter,
    samples: Samples,
    folds: list[str],
    duplicate_ids: Tensor | None,
    progress_directory: Path,
    on_fit: Callable[[int, FitResult, Tensor], None],
) -> Job[OutOfFold]:
    """Predict each outer fold with a model that is tuned and fitted on the other folds.

    Args:
        folds: The name of each row's fold.
        duplicate_ids: (rows,) ids shared by duplicates. No model trains on a test row's duplicate.
        progress_directory: Stores each finished fold, which is then not fitted again.
        on_fit: Called after each fit with the fold's index, its model and its training mask.
    """
    names = list_scorable_folds(folds, samples)
    may_hold_out = ~samples.is_extra.cpu()  # extra rows are trained on in every fold

    def run_fold(index: int, test: Tensor) -> Job[_FoldResult]:
        train = ~test if duplicate_ids is None else ~torch.isin(duplicate_ids, duplicate_ids[test])
        path = progress_directory / f"fold{index}.pt"
        if not path.exists():
            fitted = yield from fitter.tune(samples.to_fit_on(train), f"fold{index}")
            on_fit(index, fitted, train)
            result = yield from _predict_fold(fitter, fitted, samples, Split(train, test))
            result.save(path)
        result = _FoldResult.load(path)
        error = result.answer.describe_error(samples.y.cpu()[test])
        log_message(f"fold {index + 1} of {len(names)}: {error}")
        return result

    masks = [build_fold_mask(folds, name) & may_hold_out for name in names]
    results = yield from gather_jobs(run_fold(index, mask) for index, mask in enumerate(masks))
    answers, answers_without_edges, specs = zip(*results, strict=True)
    return OutOfFold(
        merge_fold_predictions(list(zip(answers, masks, strict=True))),
        merge_fold_predictions(list(zip(answers_without_edges, masks, strict=True))),
        folds,
        dict(zip(names, specs, strict=True)),
    )


def _predict_fold(
    fitter: Fitter, fitted: FitResult, samples: Samples, split: Split
) -> Job[_FoldResult]:
    answer = fitter.predict(fitted.model, samples, split)
    # The settings that disable the edges. Empty if `Answer.remove_edges` suffices without a refit.
    edges_off = fitted.model.without_edges()
    if edges_off:
        spec = fitted.spec | edges_off
        refitted = yield from fitter.fit(spec, samples.to_fit_on(split.train))
        without_edges = fitter.predict(refitted.model, samples, split)
    else:
        without_edges = answer.remove_edges()
    return _FoldResult(answer, without_edges, fitted.spec)


def fit_official_split(
    fitter: Fitter, dataset: Dataset, samples: Samples
) -> tuple[FitResult, OutOfFold]:
    """Fit a data set's official training rows, and predict its official test rows.

    The official validation rows only select the settings. The model is also the run's final model.
    """
    assert dataset.holdout is not None and dataset.folds is not None
    train, validation, test = dataset.holdout
    device = samples.x.device
    # `tune` does not receive the test rows, so its masks cover only the other rows.
    official = Split(train=train[~test].to(device), held_out=validation[~test].to(device))
    fitted = run_job(fitter.tune(samples[~test], "final", official))
    test_answer = fitter.predict(fitted.model, samples, Split(train, test)).cpu()
    answer = merge_fold_predictions([(test_answer, test)])
    return fitted, OutOfFold(answer, without_edges=answer, folds=dataset.folds, specs={})
