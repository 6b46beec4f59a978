"""Building the training data set, and the rows to predict, from the estimator's arguments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from ..datasets import Dataset
from ..datasets.base import MAX_TARGETS, FittedStructure, TableColumns
from ..datasets.edge_list import list_edge_types
from ..datasets.features import fit_features, infer_kind
from ..datasets.fingerprint import hash_rows
from ..datasets.roles import Roles
from ..datasets.table import (
    FEATURE_HINT,
    check_missing_codes,
    describe_roles,
    has_invalid_numbers,
    read_samples,
)
from ..errors import InputError
from ..samples import Samples
from ..tables.table import Table
from .arrays import Structure, get_column_names, has_dates, validate_labels


def read_label_argument(name: str, values: Any, rows: Table) -> Tensor:
    """Return the argument `name` as (rows, targets) labels, with NaN for missing-value codes."""
    labels = validate_labels(name, values, len(rows))
    return labels.masked_fill(torch.from_numpy(rows.find_codes(labels.numpy())), torch.nan)


def build_dataset(
    rows: Table, roles: Roles, y: Any, structure: Structure, detect_codes: bool
) -> Dataset:
    """Validate and combine the arguments of `fit`. `roles` names only columns of `rows`."""
    if y is None:
        raise InputError("CRFRegressor requires y to be passed, but the target y is None")
    labels = read_label_argument("y", y, rows)
    target_count = labels.shape[1]
    if target_count > MAX_TARGETS or (~labels.isnan()).sum(0).min() < 2:
        raise InputError(f"y needs 1 to {MAX_TARGETS} targets, each with two labels or more")

    time_column = roles.columns.time
    is_dated = infer_kind(rows, time_column) == "date" if time_column else has_dates(structure.time)
    x, features = fit_features(rows, roles.kinds, detect_codes)
    samples = replace(read_samples(rows, roles.columns, x, is_dated), y=labels.squeeze(1))
    rows.check(FEATURE_HINT.format("", "category_columns") if has_invalid_numbers(rows) else "")
    types = list_edge_types(structure.list_type_names())
    samples = structure.add_to_samples(samples, types)
    columns = _name_columns(roles, get_column_names(y, target_count, "target"), structure, samples)
    if detect_codes:
        check_missing_codes(rows, columns, samples, "missing_values")
    return Dataset(
        samples,
        [],
        digest=hash_rows(x),
        columns=columns,
        edge_types=types,
        structure=FittedStructure(
            has_groups=structure.group is not None or roles.columns.group is not None,
            has_edge_weights=structure.edge_weight is not None,
            has_dates=is_dated,
            missing_values=list(rows.missing_values),
        ),
        features=features,
        roles=describe_roles(rows, roles, features, x),
    )


def _name_columns(
    roles: Roles, targets: list[str], structure: Structure, samples: Samples
) -> TableColumns:
    """Return the columns by which a saved model reads a table."""
    columns = structs.replace(roles.columns, features=list(roles.kinds), target=targets)
    columns.group = columns.group or get_column_names(structure.group, 1, "group")[0]
    if structure.time is not None:
        columns.time = get_column_names(structure.time, 1, "time")[0]
    if structure.position is not None and samples.position is not None:
        columns.position = get_column_names(
            structure.position, samples.position.shape[1], "position"
        )
    return columns


def convert_codes(codes: Any) -> Sequence[float | str]:
    """Return the parameter `missing_values` as a list of floats and strings."""
    listed = [] if codes is None else np.atleast_1d(np.array(codes, object)).tolist()
    return [code if isinstance(code, str) else float(code) for code in listed if code == code]


def append_observations(samples: Samples, observations: Samples) -> Samples:
    """Append the training rows of a single map or series to the rows to predict."""
    tensors: dict[str, Any] = {
        name: torch.cat([tensor, getattr(observations, name)])
        for name, tensor in samples.tensors().items()
    }
    return replace(samples, **tensors)
