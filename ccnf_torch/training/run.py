"""One training run: read the data, cross-validate, fit the final model and write the results."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import Logger
from msgspec import structs
from torch import Tensor

from ..core.console import log_message
from ..core.devices import choose_device
from ..core.files import hash_file, write_atomic
from ..core.specs import Spec, build_component
from ..datasets import Dataset, load_dataset
from ..datasets.fingerprint import hash_dataset
from ..datasets.pipelines import FeaturePipeline, build_pipeline
from ..errors import InputError
from ..fitting.config import FoldKind
from ..fitting.cross_validation import OutOfFold, cross_validate, fit_official_split
from ..fitting.fitter import FitResult, Fitter
from ..fitting.folds import FOLD_DESCRIPTIONS, assign_outer_folds, list_scorable_folds, plan_folds
from ..fitting.jobs import Job, gather_jobs, run_job
from ..fitting.optimizers import OPTIMIZERS
from ..fitting.search import flatten_spec
from ..inference.checkpoint import (
    FILE_NAME,
    Checkpoint,
    Header,
    load_checkpoint,
    resolve_checkpoint_path,
)
from ..report.run import render_run_report
from ..samples import Samples
from ..tables.writing import format_csv
from .config import Config, parse_config
from .loggers import LOGGERS
from .results import build_prediction_table, compute_pooled_metrics, compute_start_metrics
from .run_directory import PRETRAINED_FILE, RunDirectory
from .summary import describe_inputs, format_summary
from .warm_start import check_start, select_features


def run_training(
    settings: dict[str, Any], out: Path, choices: dict[str, str], sweep: bool
) -> float | None:
    """Train and score a model in `out`, and return the final search's validation error, if any.

    An unfinished run is resumed. A job of a `sweep` is skipped if `out` holds a finished run of the
    same settings and data. `choices` are the overrides by which `ccnf compare` names the run.
    """
    directory = RunDirectory(out, settings)
    if sweep and directory.is_finished and directory.has_same_settings:
        directory.check_same_data(Run(parse_config(settings), directory).fingerprint)
        log_message(f"{out} is finished already")
    elif sweep:
        # The directory is acquired first, so that an error in the settings is recorded in it.
        with directory.acquire(choices):
            Run(parse_config(settings), directory).train()
    else:
        # The directory is acquired last, so that a mistake on the command line leaves no directory.
        directory.check_available()
        job = Run(parse_config(settings), directory)
        with directory.acquire(choices):
            job.train()
    metrics = json.loads((out / "metrics.json").read_text())
    return metrics.get("validation_error")


class Run:
    """A run with validated settings and loaded data. Only `train` writes to its directory.

    Attributes:
        folds: The name of each row's outer fold, or None if there is no cross-validation.
        fingerprint: A hash of the data and of the starting model.
    """

    def __init__(self, config: Config, directory: RunDirectory) -> None:
        self.start = None if config.init is None else load_checkpoint(config.init)
        config = structs.replace(config, features=select_features(config.features, self.start))
        self.config = config
        self.directory = directory
        device = choose_device(config.device)
        if config.threads:
            torch.set_num_threads(config.threads)
        # The optimiser and a logger are built and discarded, to check their settings before the
        # slow reading of the data.
        build_component(OPTIMIZERS, config.optimizer, "optimizer")
        self._build_logger("final")

        self.pipeline = None
        if config.has_faces:
            self.pipeline = build_pipeline(structs.asdict(config), device)
        self.dataset, self.kind = _read_data(config, self.pipeline)
        self.header = Header.from_dataset(
            config.model, self.dataset, self.pipeline, config.data["type"]
        )
        if config.pretrain is not None and not self.dataset.samples.is_extra.any():
            raise InputError("pretrain needs data.extra, the faces to pretrain on")
        self.folds = None
        if config.cv.folds and self.dataset.holdout is None:
            self.folds = assign_outer_folds(self.dataset, self.kind, config.cv.folds, config.seed)

        self.fingerprint = hash_dataset(self.dataset)
        has_start_overlap = False
        if self.start is not None and config.init is not None:
            self.header.attributes |= self.start.header.attributes
            self.header.features = self.start.header.features
            has_start_overlap = check_start(self.start, self.dataset, config)
            self.fingerprint += f" {hash_file(resolve_checkpoint_path(config.init))}"
        self.fitter = Fitter(config, self.header.task, self.kind, self.start, has_start_overlap)

    def train(self) -> None:
        """Fit and score the models, and write all the run's files."""
        progress = self.directory.prepare_progress_directory(self.fingerprint)
        self.fitter.get_fit_outputs = lambda name: (progress / name, self._build_logger(name))
        log_message(describe_inputs(self.dataset, self.config.features["type"]))

        # The progress bar counts hyper-parameter searches: the final model's, and one per fold.
        search_count = 1
        if self.folds:
            search_count += len(list_scorable_folds(self.folds, self.dataset.samples))
        inputs = self.header.arrange_inputs(self.dataset.samples)
        with self.fitter.configure_execution(inputs, search_count) as samples:
            if self.config.pretrain is not None:
                self._pretrain(samples, self.config.pretrain)
            fitted, out_of_fold = self._fit(samples, progress)

        # The folds' models are copied only now, so that a run that is restarted with other
        # settings leaves no model from before the restart.
        if (progress / "folds").exists():
            shutil.copytree(progress / "folds", self.directory.path / "folds", dirs_exist_ok=True)
        self._save(fitted, out_of_fold if self.config.cv.folds else None)

    def _build_logger(self, name: str) -> Logger:
        return build_component(
            LOGGERS, self.config.logger, "logger", directory=self.directory.path, name=name
        )

    def _pretrain(self, samples: Samples, optimizer: Spec) -> None:
        pretrained = self.fitter.pretrain(samples, optimizer)
        checkpoint = self._build_checkpoint(pretrained, self.dataset.samples.is_extra, metrics={})
        checkpoint.save(self.directory.path / PRETRAINED_FILE)

    def _fit(self, samples: Samples, progress: Path) -> tuple[FitResult, OutOfFold | None]:
        """Return the final model and, if any rows are held out, the predictions for those rows."""
        if self.dataset.holdout is not None:
            return fit_official_split(self.fitter, self.dataset, samples)

        def save_fold(index: int, fitted: FitResult, training_rows: Tensor) -> None:
            checkpoint = self._build_checkpoint(fitted, training_rows, metrics={})
            checkpoint.save(progress / f"folds/{index}.safetensors")

        if self.folds is None:
            return run_job(self.fitter.tune(samples, "final")), None
        # `dataset.original` marks duplicates, so that no fold trains on its test rows.
        jobs: list[Job[Any]] = [
            cross_validate(
                self.fitter, samples, self.folds, self.dataset.original, progress, save_fold
            ),
            self.fitter.tune(samples, "final"),
        ]
        out_of_fold, fitted = run_job(gather_jobs(jobs))
        return fitted, out_of_fold

    def _save(self, fitted: FitResult, out_of_fold: OutOfFold | None) -> None:
        """Write the predictions, metrics, report and checkpoint, and print the summary."""
        dataset = self.dataset
        out = self.directory.path
        fitted.model.cpu()
        metrics = self._compute_metrics(fitted, out_of_fold)
        if out_of_fold is not None:
            table = build_prediction_table(dataset, out_of_fold, self.kind)
            write_atomic(out / "predictions.csv", format_csv(table))

        holdout = dataset.holdout
        training_rows = dataset.samples.has_any_label if holdout is None else holdout.train
        checkpoint = self._build_checkpoint(fitted, training_rows, metrics)
        # The fit statistics go into `metrics.json` only, and not into the checkpoint.
        statistics = {"fit_seconds": fitted.seconds, "evaluations": fitted.minimiser.evaluations}
        write_atomic(out / "metrics.json", json.dumps(metrics | statistics, indent=2) + "\n")
        write_atomic(out / "report.html", self._render_report(checkpoint, fitted, out_of_fold))
        checkpoint.save(out / FILE_NAME)  # last, because it marks the run as finished

        name = f"{fitted.spec['type']} on {self.config.features['type']}"
        has_edges = bool(fitted.spec.get("edges"))
        print(format_summary(name, metrics, has_edges, out / FILE_NAME))

    def _compute_metrics(self, fitted: FitResult, out_of_fold: OutOfFold | None) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        if out_of_fold is not None:
            metrics |= compute_pooled_metrics(self.dataset, out_of_fold, self.config.cv.average)
            metrics["held_out"] = self.kind
            if self.start is not None and self.kind == "groups":
                metrics |= compute_start_metrics(self.start.model, self.dataset, out_of_fold)
        if fitted.validation_error is not None:
            metrics["validation_error"] = fitted.validation_error
        return metrics

    def _render_report(
        self, checkpoint: Checkpoint, fitted: FitResult, out_of_fold: OutOfFold | None
    ) -> bytes:
        answer = out_of_fold.answer if out_of_fold else None
        fold_description = (
            FOLD_DESCRIPTIONS[self.kind] if out_of_fold and not self.dataset.classes else ""
        )
        selected = self._collect_selected_settings(fitted, out_of_fold)
        curves = fitted.minimiser.curves
        return render_run_report(
            checkpoint, self.dataset, answer, fold_description, curves, selected
        )

    def _collect_selected_settings(
        self, fitted: FitResult, out_of_fold: OutOfFold | None
    ) -> dict[str, Spec]:
        if not self.config.cv.inner:
            return {}
        fold_specs = out_of_fold.specs if out_of_fold else {}
        specs = fold_specs | {"final": fitted.spec}
        searched = self.fitter.search.candidates
        selected = {}
        for name, spec in specs.items():
            selected[name] = {key: value for key, value in flatten_spec(spec) if key in searched}
        return selected

    def _build_checkpoint(
        self, fitted: FitResult, training_rows: Tensor, metrics: dict[str, Any]
    ) -> Checkpoint:
        """Package a model with the hashes of its and the starting model's training rows.

        A later run with `init=` uses them to refuse to score those rows.
        """
        dataset = self.dataset
        header = structs.replace(self.header, model=fitted.spec, metrics=metrics)
        seen = torch.empty(0, dtype=torch.long) if self.start is None else self.start.seen
        if dataset.digest is not None:
            newly_seen = dataset.digest[training_rows & dataset.samples.has_any_label]
            seen = torch.cat([seen, newly_seen])
        return Checkpoint(header, fitted.model, seen.unique())


def _read_data(config: Config, pipeline: FeaturePipeline | None) -> tuple[Dataset, FoldKind]:
    needs = config.collect_structure_needs()
    dataset = load_dataset(config.data, pipeline, needs)
    if dataset.samples.labelled.sum() < 2:
        raise InputError("the data needs at least two labelled rows")
    return plan_folds(dataset, config.cv, needs)
