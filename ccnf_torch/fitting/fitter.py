"""Fitting one model to one training set: choose its settings, fit it, and calibrate it."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor
from tqdm import tqdm

from ..core.console import log_message
from ..core.devices import choose_device, fork_generators, get_float64_device, seed_generators
from ..core.needs import Need
from ..core.parallel import set_torch_threads
from ..core.specs import Spec, build_component
from ..errors import InputError
from ..inference.checkpoint import Checkpoint
from ..models import MODELS, Answer, Model, Task, build_model
from ..models.base import transpose_targets
from ..models.encoder import find_incomplete_rows
from ..models.outputs import merge_fold_predictions
from ..models.stack import StackableModel
from ..samples import Samples
from .candidates import build_search
from .config import FitConfig, FoldKind
from .folds import count_scorable_units
from .jobs import Job, gather_jobs, run_job
from .minimise import LightningMinimiser
from .optimizers import LBFGS, OPTIMIZERS
from .problems import Problem, minimise_problems
from .search import Trial
from .solutions import Solution, adapt_solution, get_solution

#: The number of folds that calibrate standard deviations if no search has held-out predictions.
CALIBRATION_FOLDS = 5
#: The remaining calibration folds are skipped once this many labelled rows have been predicted.
CALIBRATION_ROW_LIMIT = 1000
#: With fewer held-out rows that have all their features, the others calibrate too.
MIN_COMPLETE_ROWS = 50
#: The largest fraction of a series' labels that validation hides from one prediction.
MAX_HIDDEN_FRACTION = 0.125
#: Data with fewer input values than this (rows times features) is fitted on one CPU thread, as a
#: step is too small to parallelise. Networks that read crops of faces are exempt.
MIN_PARALLEL_VALUES = 10_000_000
#: Fits of more rows or input values run one after another, since a batch holds all its fits' data.
MAX_BATCHED_ROWS = 2**15
MAX_BATCHED_VALUES = 2**22


class Split(NamedTuple):
    """The (rows,) masks of the training rows and of the held-out rows."""

    train: Tensor
    held_out: Tensor


class FitResult(NamedTuple):
    """A fitted model in evaluation mode, with its settings and the statistics of its fit.

    `seconds` excludes the search. `validation_error` is None if there was no search.
    """

    model: Model
    spec: Spec
    seconds: float
    minimiser: LightningMinimiser
    validation_error: float | None = None


class _Validation(NamedTuple):
    """A candidate's out-of-fold predictions, and the parameters that each split's fit found."""

    answer: Answer
    solutions: list[Solution]


class Fitter:
    """Searches, fits and calibrates the models of a config.

    Run the job `tune` inside `configure_execution`. `fit` and `predict` are its steps.

    Args:
        start: A fitted model that every fit continues from.
        has_start_overlap: Whether `start` was trained on some of the rows to be fitted.
        get_fit_outputs: Maps a fit's name, such as "fold0", to its state directory and its logger.
    """

    def __init__(
        self,
        config: FitConfig,
        task: Task,
        kind: FoldKind,
        start: Checkpoint | None = None,
        has_start_overlap: bool = False,
        get_fit_outputs: Callable[[str], tuple[Path, Logger]] | None = None,
    ) -> None:
        self.config = config
        self.task = task
        self.kind = kind
        self.start = None if start is None else start.model
        self.has_start_overlap = has_start_overlap
        self.get_fit_outputs = get_fit_outputs
        start_spec = None if start is None else start.header.model
        self.search = build_search(config, task, kind, start_spec)
        self.optimizer = build_component(OPTIMIZERS, config.optimizer, "optimizer")
        self._progress_bar = tqdm(disable=True)

    @property
    def uses_known_labels(self) -> bool:
        """Whether the model is given the training rows' labels when it predicts held-out rows."""
        return self.kind != "groups"

    @contextmanager
    def configure_execution(self, samples: Samples, search_count: int = 1) -> Iterator[Samples]:
        """Select the device and the thread count, and yield `samples` on that device.

        Shows a progress bar that covers `search_count` calls of `tune`.
        """
        is_network = Need.CROPS in MODELS[self.config.model["type"]].needs
        value_count = samples.x.numel() + sum(tensor.numel() for tensor in samples.named.values())
        is_small = value_count < MIN_PARALLEL_VALUES and not is_network
        device = "cpu" if is_small and self.config.device == "auto" else self.config.device
        thread_count = 1 if is_small else torch.get_num_threads()
        self._progress_bar = tqdm(
            total=search_count, desc="training", disable=None, leave=False, delay=1
        )
        self._progress_bar.bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
        samples = samples.to(get_float64_device(choose_device(device)))
        with set_torch_threads(thread_count), fork_generators(samples.x.device), self._progress_bar:
            yield samples

    def pretrain(self, samples: Samples, optimizer: Spec) -> FitResult:
        """Fit a model to the extra rows (`data.extra`) alone, and warm-start later fits from it.

        `optimizer` overrides settings of the config's optimiser during pretraining.
        """
        pretrainer = copy.copy(self)
        pretrainer.optimizer = build_component(
            OPTIMIZERS, self.config.optimizer | optimizer, "pretrain"
        )
        spec = self.search.fill({})
        spec |= build_model(spec, self.task).for_pretraining()
        # Clearing `unit` removes the mark of extra rows, so the fit treats them as ordinary rows.
        extra_rows = replace(samples[samples.is_extra], unit=None)
        fitted = run_job(pretrainer.fit(spec, extra_rows, "pretrain"))
        self.start = fitted.model
        return fitted

    def fit(
        self,
        spec: Spec,
        samples: Samples,
        name: str | None = None,
        solution: Solution | None = None,
    ) -> Job[FitResult]:
        """Fit a `spec` that has one value per setting, without a search or held-out calibration.

        A fit with a `name` is one whose model is kept: it logs its loss and can resume after a
        kill. `solution` holds parameters, by name, that L-BFGS starts from.
        """
        for target, labels in zip(self.task.outputs, transpose_targets(samples.y), strict=True):
            if labels.isnan().all():
                raise InputError(f"a fold is left with no {target} to train on; label more rows")
        # Every fit starts from the same seed, so candidates differ by their settings alone.
        seed_generators(self.config.seed, samples.x.device)
        directory, logger = (
            self.get_fit_outputs(name) if self.get_fit_outputs and name else (None, None)
        )
        start_time = time.perf_counter()
        model = build_model(spec, self.task)
        optimizer = self.optimizer
        if name and model.is_joint and isinstance(optimizer, LBFGS):
            # In a model that fits several targets jointly, the weights between targets converge
            # slowly. The tolerance is tightened for them, but only if the model will be kept.
            tolerance = optimizer.tolerance / len(self.task.outputs) ** 2
            optimizer = replace(optimizer, tolerance=tolerance)
        device = samples.x.device
        minimiser = LightningMinimiser(optimizer, device, self.config.devices, directory, logger)
        if self.start is not None:
            model.start_from(copy.deepcopy(self.start))
        model.to(device)
        if not (isinstance(model, StackableModel) and isinstance(optimizer, LBFGS)):
            model.fit(samples, minimiser)
            return FitResult(model.eval(), spec, time.perf_counter() - start_time, minimiser)

        problem = Problem(model, model.prepare_fit(samples), optimizer, logger, bool(solution))
        if solution:
            model.load_state_dict(solution, strict=False)
        seconds = time.perf_counter() - start_time
        if len(samples) <= MAX_BATCHED_ROWS and samples.x.numel() <= MAX_BATCHED_VALUES:
            yield [problem]
        else:
            minimise_problems([problem])
        minimiser.record(problem)
        if name:
            model.calibrate_in_sample(samples)
        return FitResult(model.eval(), spec, seconds + problem.seconds, minimiser)

    @torch.no_grad()
    def predict(self, model: Callable[[Samples], Answer], samples: Samples, split: Split) -> Answer:
        """Predict the held-out rows of a split, with their labels masked.

        The model receives every group that has a held-out row. For folds of nodes or blocks, it
        also receives the labels of those groups' training rows.
        """
        train = split.train.to(samples.x.device)
        held_out = split.held_out.to(samples.x.device)
        visible = (
            samples.with_labels_of(train) if self.uses_known_labels else samples.without_labels()
        )
        in_held_groups = samples.groups_of(held_out)
        return model(visible[in_held_groups]).select_rows(held_out[in_held_groups])

    def tune(self, samples: Samples, name: str, official: Split | None = None) -> Job[FitResult]:
        """Select the settings by validation within `samples`, then fit and calibrate the best.

        With an `official` split, its validation rows select and only its training rows are fitted.
        """
        train = samples if official is None else samples[official.train]
        if not self.config.cv.inner:
            fitted = yield from self.fit(self.search.fill({}), train, name)
            yield from self._calibrate_by_refitting(fitted, train)
            self._progress_bar.update()
            return fitted

        splits = [official] if official else self._build_splits(samples, self.config.cv.inner)
        best = yield from self.search.run(partial(self._validate, samples, splits))
        fitted = yield from self.fit(best.spec, train, name)
        if self.has_start_overlap:
            # The starting model was trained on some of these rows, so the search's held-out
            # errors are too small to calibrate on.
            yield from self._calibrate_by_refitting(fitted, train)
        else:
            masks = [split.held_out for split in splits]
            self._calibrate(fitted.model, best.result.answer, samples, masks)
        self._progress_bar.update(1 / (self.search.max_trials + 1))
        return fitted._replace(validation_error=best.error)

    def _build_splits(self, samples: Samples, fold_count: int) -> list[Split]:
        seed_generators(self.config.seed, samples.x.device)
        fold_of_row = samples.split(fold_count)
        masks = [fold_of_row == fold for fold in range(fold_count)]
        return [Split(train=~held_out, held_out=held_out) for held_out in masks if held_out.any()]

    def _validate(
        self, samples: Samples, splits: list[Split], spec: Spec, best: Trial[_Validation] | None
    ) -> Job[tuple[float, _Validation]]:
        """Find a spec's cross-validation error, warm-started from `best` where that is safe."""
        starts: list[Solution] = [{}] * len(splits)
        if best is not None:
            starts = [adapt_solution(each, best.spec, spec) for each in best.result.solutions]
        results = yield from gather_jobs(
            self._fit_and_predict(spec, samples, split, start)
            for split, start in zip(splits, starts, strict=True)
        )
        answers, solutions = zip(*results, strict=True)
        masks = [split.held_out for split in splits]
        answer = merge_fold_predictions(list(zip(answers, masks, strict=True)))
        # A call of `tune` moves the bar by up to 1, in equal steps for its trials and final fit.
        self._progress_bar.update(1 / (self.search.max_trials + 1))
        return answer.compute_error(samples.y), _Validation(answer, list(solutions))

    def _fit_and_predict(
        self, spec: Spec, samples: Samples, split: Split, start: Solution | None = None
    ) -> Job[tuple[Answer, Solution]]:
        fitted = yield from self.fit(spec, samples.to_fit_on(split.train), solution=start)
        answer = self._predict_validation_rows(fitted.model, samples, split)
        return answer, get_solution(fitted.model)

    def _is_gap_filling(self, samples: Samples) -> bool:
        """Whether held-out rows lie among known labels of a series or group, and not of a graph."""
        return self.uses_known_labels and samples.edge_index is None and samples.position is None

    def _predict_validation_rows(self, model: Model, samples: Samples, split: Split) -> Answer:
        """Return the uncalibrated predictions of the rows that an inner split holds out.

        Hiding a whole fold at once would make a series' gaps much longer than those to be filled.
        So each of several rounds hides some of its units, and the model is given all other labels.
        """
        held_fraction = float(split.held_out[samples.labelled].double().mean())
        round_count = math.ceil(held_fraction / MAX_HIDDEN_FRACTION)
        if not self._is_gap_filling(samples) or samples.unit is None or round_count < 2:
            return self.predict(model.uncalibrated, samples, split)
        parts = []
        units = samples.unit[split.held_out].unique()
        for index in range(min(round_count, len(units))):
            is_hidden = split.held_out & torch.isin(samples.unit, units[index::round_count])
            answer = self.predict(model.uncalibrated, samples, Split(~is_hidden, is_hidden))
            parts.append((answer, is_hidden))
        return merge_fold_predictions(parts).select_rows(split.held_out)

    def _calibrate(
        self, model: Model, answer: Answer, samples: Samples, masks: list[Tensor]
    ) -> None:
        """Calibrate `model` on the predictions that other fits made for the held-out `masks`."""
        if self._is_gap_filling(samples):
            # A series' fitted variance depends on the spacing of its training labels, so the
            # held-out errors are compared with the variances of the model that will be used.
            splits = [Split(~mask, mask) for mask in masks]
            parts = [(self._predict_validation_rows(model, samples, s), s.held_out) for s in splits]
            final_answer = merge_fold_predictions(parts)
            answer = Answer(
                {name: replace(final_answer[name], mean=answer[name].mean) for name in final_answer}
            )
        model.calibrate(answer, self._keep_complete_rows(samples, masks), self.uses_known_labels)

    def _keep_complete_rows(self, samples: Samples, masks: list[Tensor]) -> Samples:
        """Hide the labels of rows that get an added variance, so that it is not counted twice."""
        if not self.task.features:
            return samples
        is_complete = torch.zeros_like(samples.labelled)
        for held_out in masks:
            is_training = samples.labelled & ~held_out
            is_complete |= held_out & ~find_incomplete_rows(
                self.task.features, samples.x, is_training
            )
        if (is_complete & samples.labelled).sum() < MIN_COMPLETE_ROWS:
            return samples
        return samples.with_labels_of(is_complete)

    def _calibrate_by_refitting(self, fitted: FitResult, samples: Samples) -> Job[None]:
        if not fitted.model.needs_calibration:
            if self.has_start_overlap and not self.task.classes:
                log_message(
                    "the init= network has seen some of these faces, so `std` may be too small"
                )
            return
        parts = yield from self._predict_calibration_folds(fitted.spec, samples)
        if parts:
            masks = [mask for _, mask in parts]
            self._calibrate(fitted.model, merge_fold_predictions(parts), samples, masks)
        else:
            log_message("too few labelled rows to hold any out, so `std` is likely too small")

    def _predict_calibration_folds(
        self, spec: Spec, samples: Samples
    ) -> Job[list[tuple[Answer, Tensor]]]:
        """Fit `spec` fold by fold, and return each fold's held-out predictions with its mask."""
        fitter = copy.copy(self)
        if self.has_start_overlap:
            fitter.start = None  # otherwise the held-out rows would not be new to the model
        unit_count = count_scorable_units(samples)
        fold_count = unit_count if 1 < unit_count < CALIBRATION_FOLDS else CALIBRATION_FOLDS

        def predict_split(split: Split) -> Job[tuple[Answer, Tensor] | None]:
            try:
                answer, _ = yield from fitter._fit_and_predict(spec, samples, split)
            except InputError:  # too few rows are left to fit on
                return None
            return answer, split.held_out

        splits = []
        predicted_count = 0
        for split in self._build_splits(samples, fold_count):
            labelled_count = int(samples.labelled[split.held_out].sum())
            if labelled_count and predicted_count < CALIBRATION_ROW_LIMIT:
                splits.append(split)
                predicted_count += labelled_count
        parts = yield from gather_jobs(map(predict_split, splits))
        return [part for part in parts if part is not None]
