"""Reading the features of `X`, and the structure that its columns hold."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from ..datasets.base import TableColumns
from ..datasets.features import infer_kind
from ..datasets.roles import Roles, add_point_columns, read_times, select_features
from ..datasets.series import infer_series_column
from ..errors import InputError
from ..tables.frames import build_table, convert_frame
from ..tables.table import Table
from .arrays import Structure, get_column_names

#: A column's name or its index.
ColumnKey = str | int
GROUP_HINT = "set group_column={!r}, or pass time= to keep one series"


def convert_inputs(estimator: BaseEstimator, X: Any, reset: bool, may_be_empty: bool) -> Table:
    """Validate `X` as scikit-learn does, and convert it. `may_be_empty` allows no columns."""
    options = {
        "ensure_min_samples": 2 if reset else 1,
        "ensure_min_features": int(not may_be_empty),
    }
    if not hasattr(X, "columns") or not len(X.columns):
        values = np.empty((len(X), 0)) if hasattr(X, "columns") else X
        x = validate_data(
            estimator,
            values,
            reset=reset,
            dtype=np.float64,
            ensure_all_finite="allow-nan",
            **options,
        )
        columns = [pa.chunked_array([pa.array(column)]) for column in x.T]
        return build_table(Path("X"), get_column_names(x, x.shape[1], "x"), columns, len(x))

    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if len(X) < options["ensure_min_samples"]:
        raise InputError(f"X has {len(X)} sample(s), and needs {options['ensure_min_samples']}")
    names = get_column_names(X, len(X.columns), "x")
    if isinstance(X, pd.DataFrame):
        X = X.set_axis(names, axis=1).reset_index(drop=True)
    return replace(convert_frame(X), path=Path("X"))


def resolve_column_names(rows: Table, keys: ColumnKey | Sequence[ColumnKey] | None) -> list[str]:
    """Return the name of each column in `keys`, which are names or indices."""
    if keys is None:
        return []
    names = []
    for key in np.atleast_1d(np.array(keys, object)):
        if isinstance(key, Integral) and not -len(rows.header) <= int(key) < len(rows.header):
            raise InputError(f"X has {len(rows.header)} columns, so none has the index {key}")
        names.append(rows.header[int(key)] if isinstance(key, Integral) else str(key).strip())
    return names


def assign_frame_roles(rows: Table, columns: TableColumns, structure: Structure) -> Roles:
    """Make the columns without a role in `columns` features, and infer the column of a panel."""
    roles = Roles(columns)
    add_point_columns(rows, columns.position or [])
    is_single_series = not columns.group and not columns.position and not structure.given_names
    if columns.time and is_single_series:
        time = read_times(rows, columns.time, infer_kind(rows, columns.time) == "date")
        rows.check()
        names = [name for name in roles.list_unassigned(rows) if infer_kind(rows, name)]
        roles.infer_role("group", infer_series_column(rows, time, names, GROUP_HINT))
    select_features(rows, roles, roles.list_unassigned(rows), node=None, keep_numbers=True)
    return roles


def check_no_conflict(columns: TableColumns, structure: Structure) -> None:
    """Raise `InputError` if a role is given both as a column and as an argument."""
    for role in ("group", "time", "position"):
        if getattr(columns, role) and role in structure.given_names:
            raise InputError(f"{role} is read from the columns of X, so omit {role}=")
