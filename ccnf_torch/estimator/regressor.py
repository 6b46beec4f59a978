"""`CRFRegressor`, a scikit-learn estimator for structured regression on arrays and DataFrames."""

__lazy_modules__ = ["ccnf_torch.training.overrides"]

import numbers
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from msgspec import structs
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ..core.parallel import set_torch_threads
from ..datasets import Dataset
from ..datasets.base import TableColumns
from ..datasets.roles import add_point_columns
from ..errors import InputError
from ..fitting.fitter import FitResult, Fitter
from ..fitting.folds import plan_folds
from ..fitting.jobs import run_job
from ..inference.checkpoint import Checkpoint, Header, load_checkpoint
from ..inference.tables import predict_samples, read_model_samples
from ..models.edges import collect_edge_needs
from ..samples import Samples
from ..training.config import Config, parse_config
from ..training.defaults import load_defaults
from ..training.overrides import compose_settings
from ..training.warm_start import check_start
from .arrays import Structure, validate_labels
from .columns import (
    ColumnKey,
    assign_frame_roles,
    check_no_conflict,
    convert_inputs,
    resolve_column_names,
)
from .dataset import append_observations, build_dataset, convert_codes, read_label_argument

#: The arguments that scikit-learn's metadata routing passes on by default.
ROUTED_STRUCTURE = dict.fromkeys(vars(Structure()), True)
#: The settings of `train.py` that concern its files, and so cannot be in `overrides`.
FILE_SETTINGS = {"data", "out", "logger", "pretrain"}


class CRFRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A scikit-learn regressor for rows that are linked by a map, a graph, time or groups.

    The model is a continuous conditional random field. Each row is first predicted from its
    features, and edges then let linked rows inform each other. Labels that are known at prediction
    time inform the other rows too, and every prediction has a standard deviation.

    The models and their defaults are those of `python train.py data=table`.

    Args:
        edges: How rows are linked: "neighbours", "graph", "chain", "group", "similarity", "none",
            or a list of these names. "auto" follows the arguments of `fit`: "graph" for
            `edge_index`, "neighbours" for `position`, "chain" for `time`, and "group" if only
            `group` is given.
        model: "ccnf" (a layer of neurons under the CRF), "linear" (a linear model under the CRF),
            "ccrf" (a CRF over other regressors' predictions) or "svr" (support vector regression,
            which uses no edges).
        cv: "inner" chooses the hyper-parameters by cross-validation. "none" skips that search and
            gives each hyper-parameter the first of its candidate values. Either way, the standard
            deviations are calibrated on held-out rows.
        overrides: Further arguments of `train.py`, such as `["model.neurons=20"]`.
        random_state: The seed of the splits and of the initial parameters. With a `RandomState`,
            or None for NumPy's global one, each fit draws its seed from that generator.
        device: Where to fit. "auto" uses a CUDA GPU if there is one and `X` holds at least ten
            million values.
        position_columns: The names or indices of the columns of `X` that hold the coordinates.
            They replace the argument `position`, so that scikit-learn needs no metadata routing.
        time_column: The column of numbers or dates that replaces the argument `time`.
        group_column: The column that replaces the argument `group`.
        category_columns: Columns that are categories although they hold numbers.
        missing_values: Numbers or words that stand for a missing value in `X`, `y` and `known`. By
            default, a code such as -9999 is read as missing in a feature, and refused in `y`.

    Attributes:
        settings_: The fitted model's settings, including the chosen hyper-parameters.
        edge_weights_: The strength of each kind of edge, relative to the weight of a row's
            prediction from its features.
        column_roles_: The role of each column of `X`, or why it is unused.
        checkpoint_: The fitted model with its description, as `save` writes it.
        n_features_in_: The number of features that `fit` was given.
        feature_names_in_: The features' names, if `fit` was given a DataFrame.

    Examples:
        The labels of this series follow a feature and a slow wave. Every fourth label is hidden,
        and is predicted from the row's feature and from the labels before and after it.

        >>> time = np.arange(40)
        >>> X = np.random.default_rng(0).normal(size=(40, 1))
        >>> y = X[:, 0] + np.sin(time / 4)
        >>> known = np.where(time % 4 == 2, np.nan, y)
        >>> model = CRFRegressor(model="linear", cv="none", overrides=["optimizer.iterations=10"])
        >>> model = model.fit(X, known, time=time)
        >>> mean, std = model.predict(X, time=time, known=known, return_std=True)
        >>> mean.shape, std.shape
        ((40,), (40,))
        >>> model.score(X, y, time=time, known=known) > 0.9
        True
    """

    __metadata_request__fit = ROUTED_STRUCTURE
    __metadata_request__predict = ROUTED_STRUCTURE | {"known": True}
    __metadata_request__score = ROUTED_STRUCTURE | {"known": True}

    def __init__(
        self,
        edges: str | Sequence[str] = "auto",
        model: str = "ccnf",
        cv: str = "inner",
        overrides: Sequence[str] = (),
        random_state: int | np.random.RandomState | None = 0,
        device: str = "auto",
        *,
        position_columns: Sequence[ColumnKey] | None = None,
        time_column: ColumnKey | None = None,
        group_column: ColumnKey | None = None,
        category_columns: Sequence[ColumnKey] | None = None,
        missing_values: Sequence[float | str] | None = None,
    ) -> None:
        self.edges = edges
        self.model = model
        self.cv = cv
        self.overrides = overrides
        self.random_state = random_state
        self.device = device
        self.position_columns = position_columns
        self.time_column = time_column
        self.group_column = group_column
        self.category_columns = category_columns
        self.missing_values = missing_values

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        time: Any = None,
        position: Any = None,
        edge_index: Any = None,
        edge_weight: Any = None,
        edge_type: Any = None,
    ) -> Self:
        """Choose the hyper-parameters, fit the model and calibrate its standard deviations.

        Args:
            X: (rows, features) array of numbers, or a DataFrame that may also hold text, true or
                false, and dates. Cells may be missing.
            y: (rows,) or (rows, targets) labels. NaN marks an unknown label, whose row stays in
                the graph.
            group: (rows,) ids of any type. Edges link rows of the same group. By default, all
                rows form one group.
            time: (rows,) numbers or dates, which order the rows for "chain" edges.
            position: (rows, dimensions) coordinates, for "neighbours" edges.
            edge_index: (2, edges) row indices of the two ends of each "graph" edge.
            edge_weight: (edges,) non-negative weights of the edges in `edge_index`.
            edge_type: (edges,) names or numbers. A separate strength is learnt for each type.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a setting or an array is not valid, or if the edges need an argument
                that is missing.
        """
        structure = Structure(group, time, position, edge_index, edge_weight, edge_type)
        config = self._build_config(structure)
        needs = config.collect_structure_needs()
        structure.check_required(needs, self._list_named_roles())
        dataset = self._build_dataset(X, y, structure)
        dataset, kind = plan_folds(dataset, config.cv, needs)
        header = Header.from_dataset(config.model, dataset, None, "table")
        start = None if config.init is None else load_checkpoint(config.init)
        has_start_overlap = start is not None and check_start(start, dataset, config)
        if start is not None:
            header.features = start.header.features

        # The caller's random numbers and autograd mode are neither used nor changed.
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.enable_grad(),
            set_torch_threads(config.threads or torch.get_num_threads()),
        ):
            fitter = Fitter(config, header.task, kind, start, has_start_overlap)
            with fitter.configure_execution(dataset.samples) as samples:
                fitted = run_job(fitter.tune(samples, "final"))

        self._fit_argument_names = structure.given_names
        is_field = (
            self._list_named_roles() and not structure.given_names and not self._named_columns.group
        )
        self._observations = (
            dataset.samples[dataset.samples.labelled] if is_field and needs else None
        )
        self.column_roles_ = dataset.roles
        self.checkpoint_ = _build_checkpoint(header, fitted, dataset, start)
        self.settings_ = fitted.spec
        self.edge_weights_ = fitted.model.edge_weights()
        return self

    def predict(
        self,
        X: Any,
        *,
        known: Any = None,
        return_std: bool = False,
        group: Any = None,
        time: Any = None,
        position: Any = None,
        edge_index: Any = None,
        edge_weight: Any = None,
        edge_type: Any = None,
    ) -> Any:
        """Predict the mean of each row and, optionally, its standard deviation.

        A single map or series whose structure is named by columns predicts from its training
        labels, unless `known` is given. Otherwise, to let the training rows inform new rows, pass
        both sets of rows together, with the training labels in `known`.

        Args:
            X: (rows, features), with the same features as in `fit`.
            known: (rows,) or (rows, targets) labels, with NaN where a label is unknown. A known
                label is returned unchanged, with a standard deviation of 0.
            return_std: Whether to return the standard deviations too.
            group: (rows,) group ids, as in `fit`.
            time: (rows,) numbers or dates, as in `fit`.
            position: (rows, dimensions) coordinates, as in `fit`.
            edge_index: (2, edges) indices of rows in `X`, as in `fit`.
            edge_weight: (edges,) weights, as in `fit`.
            edge_type: (edges,) types, each of which `fit` must have seen.

        Returns:
            The means or, with `return_std`, the pair `(mean, std)`. Each is an array of shape
            (rows,) for one target, and (rows, targets) for several.

        Raises:
            NotFittedError: If `fit` has not been called.
            ValueError: If an array is not valid, or the structure arguments differ from `fit`'s.
        """
        check_is_fitted(self)
        structure = Structure(group, time, position, edge_index, edge_weight, edge_type)
        samples = self._build_samples(X, known, structure)
        row_count = len(samples)
        if known is None and group is None and self._observations is not None:
            samples = append_observations(samples, self._observations)
        outputs = (
            predict_samples(self.checkpoint_.model, samples).select_rows(slice(row_count)).values()
        )
        mean = torch.stack([output.mean for output in outputs], 1).squeeze(1).numpy()
        std = torch.stack([output.std for output in outputs], 1).squeeze(1).numpy()
        return (mean, std) if return_std else mean

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, known: Any = None, **structure: Any
    ) -> float:
        """Return the R² of the predictions, averaged over the targets if there are several.

        Args:
            X: (rows, features), with the same features as in `fit`.
            y: (rows,) or (rows, targets) true labels. A label is not scored if it is NaN or if it
                is also given in `known`.
            sample_weight: (rows,) the weight of each row in the score.
            known: The labels to give to `predict`.
            **structure: The other keywords of `predict`, such as `position`.
        """
        mean = self.predict(X, known=known, **structure).reshape(len(y), -1)
        row_count = len(mean)
        codes = [code for code in convert_codes(self.missing_values) if not isinstance(code, str)]
        y_true = validate_labels("y", y, row_count).numpy()
        is_scored = ~np.isnan(y_true) & ~np.isin(y_true, codes)
        if known is not None:
            given = validate_labels("known", known, row_count).numpy()
            is_scored &= np.isnan(given) | np.isin(given, codes)
        weight = np.ones(row_count) if sample_weight is None else np.asarray(sample_weight)
        scores = [
            r2_score(y_true[rows, target], mean[rows, target], sample_weight=weight[rows])
            for target, rows in enumerate(is_scored.T)
        ]
        return float(np.mean(scores))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as a checkpoint that `ccnf predict` and `ccnf_torch.load` read.

        The saved model finds a table's columns by the names in the DataFrames and Series that
        `fit` was given. The columns of plain arrays are named `x0`, `x1`, ..., `position0`, ...,
        `group`, `time` and `target`.

        Args:
            path: The file to write, such as "model.safetensors".

        Raises:
            NotFittedError: If `fit` has not been called.
        """
        check_is_fitted(self)
        self.checkpoint_.save(Path(path).expanduser())

    def _build_config(self, structure: Structure) -> Config:
        edges = (
            structure.infer_edges(self._list_named_roles()) if self.edges == "auto" else self.edges
        )
        choices = {
            "data": ["table"],
            "edges": re.findall(r"\w+", edges) if isinstance(edges, str) else list(edges),
            "model": [self.model],
            "cv": [self.cv],
        }
        values = {"seed": self._draw_seed(), "device": str(self.device)}
        overrides = [self.overrides] if isinstance(self.overrides, str) else self.overrides
        if overrides:
            settings = _apply_overrides(choices, values, overrides)
        else:
            settings = load_defaults(choices) | values
        settings["cv"]["folds"] = 0
        return parse_config(settings)

    def _draw_seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(np.iinfo(np.int32).max))

    def _list_named_roles(self) -> set[str]:
        keys = {
            "position": self.position_columns,
            "time": self.time_column,
            "group": self.group_column,
        }
        return {role for role, key in keys.items() if key is not None}

    def _build_dataset(self, X: Any, y: Any, structure: Structure) -> Dataset:
        rows = convert_inputs(self, X, reset=True, may_be_empty=bool(structure.given_names))
        rows.missing_values = convert_codes(self.missing_values)
        named = TableColumns(
            target=[],
            group=next(iter(resolve_column_names(rows, self.group_column)), None),
            time=next(iter(resolve_column_names(rows, self.time_column)), None),
            position=resolve_column_names(rows, self.position_columns) or None,
            categories=resolve_column_names(rows, self.category_columns) or None,
            **dict.fromkeys(("node", "fold", "subject", "source")),
        )
        check_no_conflict(named, structure)
        self._input_names = list(rows.header)
        roles = assign_frame_roles(rows, named, structure)
        self._named_columns = structs.replace(roles.columns, features=list(roles.kinds))
        return build_dataset(rows, roles, y, structure, detect_codes=self.missing_values is None)

    def _build_samples(self, X: Any, known: Any, structure: Structure) -> Samples:
        header = self.checkpoint_.header
        needs = collect_edge_needs(header.model.get("edges", {}))
        check_no_conflict(self._named_columns, structure)
        structure.check_matches_fit(self._fit_argument_names, needs)
        rows = convert_inputs(self, X, reset=False, may_be_empty=not self.n_features_in_)
        rows.set_header(self._input_names)
        add_point_columns(rows, self._named_columns.position or [])
        samples = read_model_samples(header, rows, self._named_columns)
        rows.check()
        target_count = len(header.task.outputs)
        if known is None:
            known = np.full((len(rows), target_count), np.nan)
        y = read_label_argument("known", known, rows)
        if y.shape[1] != target_count:
            raise InputError(f"known must have {target_count} column(s), not {y.shape[1]}")
        return structure.add_to_samples(replace(samples, y=y.squeeze(1)), header.edge_types)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _apply_overrides(
    choices: dict[str, list[str]], values: dict[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """Let Hydra compose the settings, since an override may select another config file."""
    for override in overrides:
        if re.split("[.=]", override.lstrip("+~"))[0] in FILE_SETTINGS:
            raise InputError(f"the override {override!r} applies only to train.py")
    arguments = [f"{key}={value}" for key, value in values.items()]
    for group, names in choices.items():
        selection = names[0] if len(names) == 1 else f"[{','.join(names)}]"
        arguments.append(f"{group}={selection}")
    return compose_settings([*arguments, *overrides])


def _build_checkpoint(
    header: Header, fitted: FitResult, dataset: Dataset, start: Checkpoint | None
) -> Checkpoint:
    metrics = {}
    if fitted.validation_error is not None:
        metrics["validation_error"] = fitted.validation_error
    header = structs.replace(header, model=fitted.spec, metrics=metrics)
    assert dataset.digest is not None
    seen = dataset.digest[dataset.samples.labelled]
    if start is not None:
        seen = torch.cat([seen, start.seen])
    return Checkpoint(header, fitted.model.cpu().requires_grad_(False), seen.unique())
