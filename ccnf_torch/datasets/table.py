"""`data=table`: any table of features, and a second one for a graph's edges."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.console import log_message
from ..core.features import Feature
from ..core.needs import Need, Needs, declare_needs
from ..errors import InputError
from ..samples import Samples
from ..tables.edge_files import read_edge_table
from ..tables.formats import read_table
from ..tables.names import normalise_column_name
from ..tables.table import Table
from . import base
from .base import MAX_TARGETS, Dataset, FittedStructure, TableColumns
from .edge_list import attach_edges, list_edge_types
from .features import describe_feature, fit_features, infer_kind
from .fingerprint import hash_rows
from .missing_codes import record_missing_code
from .roles import Roles, assign_roles, read_times

FEATURE_HINT = (
    "If such a cell means a missing value, list it in {0}missing_values. If its column is a "
    "category, list the column in {1}."
)
STRUCTURES = {Need.GROUPS, Need.ORDER, Need.EDGE_LIST, Need.POSITIONS}


@declare_needs(gives={Need.TABLE, Need.NUMBERS, *STRUCTURES})
def load_table(
    path: str | None,
    columns: TableColumns,
    needs: Needs,
    graph: str | None = None,
    missing_values: list[float | str] | None = None,
) -> Dataset:
    """Read a table of features and labels and, for `edges=graph`, the edge table `graph`.

    `missing_values` are codes for a missing value. If it is None, usual codes are detected.
    """
    _check_settings(columns, needs, graph)
    file = base.require_path(path, "a table with the column target and any features")
    group = columns.group if Need.GROUPS in needs else None
    required = [name for name in (group, *columns.targets) if name]
    rows = read_table(file, required, [*(columns.features or []), *(columns.position or [])])
    rows.missing_values = missing_values or []
    edges = None if graph is None else read_edge_table(Path(graph).expanduser())
    roles = assign_roles(rows, columns, needs, edges)
    structure = FittedStructure(
        has_groups=roles.columns.group is not None,
        has_edge_weights=edges is not None and "weight" in edges,
        ignores_node_ids=columns.node is None,
        has_dates=roles.columns.time is not None and infer_kind(rows, roles.columns.time) == "date",
        missing_values=missing_values or [],
    )
    columns = roles.columns
    if Need.ORDER in needs and columns.time is None:
        log_message(f"{rows.name} has no column of times, so its rows are chained in file order")

    y = read_labels(rows, columns.targets)
    folds, constraints = base.read_split(rows, columns)
    x, features = fit_features(rows, roles.kinds, detect_codes=missing_values is None)
    samples = read_samples(rows, columns, x, structure.has_dates)
    rows.check(
        FEATURE_HINT.format("data.", "data.columns.categories") if has_invalid_numbers(rows) else ""
    )
    if missing_values is None:
        check_missing_codes(rows, columns, replace(samples, y=y), "data.missing_values")
    types = []
    if edges is not None:
        types = list_edge_types(edges.read_text("type", optional=True)) if "type" in edges else []
        samples = attach_edges(samples, rows, edges, columns, types, structure.has_edge_weights)
    return Dataset(
        replace(samples, y=y, unit=base.compute_split_groups(samples.group, constraints)),
        rows.read_text(columns.group) if columns.group else [""] * len(rows),
        folds,
        digest=hash_rows(x),
        columns=columns,
        whole=constraints,
        edge_types=types,
        structure=structure,
        features=features,
        roles=describe_roles(rows, roles, features, x),
    )


def _check_settings(columns: TableColumns, needs: Needs, graph: str | None) -> None:
    if (Need.EDGE_LIST in needs) != (graph is not None):
        raise InputError(
            "data.graph is read only with edges=graph"
            if graph
            else "edges=graph needs data.graph, a table with the columns source and target"
        )
    keys = [normalise_column_name(target) for target in columns.targets]
    has_duplicates = len(set(keys)) < len(keys)
    if has_duplicates or not 1 <= len(keys) <= MAX_TARGETS:
        raise InputError(f"data.columns.target must name 1 to {MAX_TARGETS} different columns")


def read_labels(rows: Table, names: Sequence[str | None]) -> Tensor:
    """Read `Samples.y` from the named columns. Empty cells, and names that are None, give NaN."""
    unknown = np.full(len(rows), np.nan)
    labels = [rows.read_numbers(name, optional=True) if name else unknown for name in names]
    return torch.from_numpy(np.stack(labels, 1)).squeeze(1)


def read_samples(rows: Table, columns: TableColumns, x: np.ndarray, has_dates: bool) -> Samples:
    """Combine the features `x` with the table's groups, times and positions, without any label."""
    samples = Samples.unlabelled(
        torch.from_numpy(x), columns.read_groups(rows), len(columns.targets)
    )
    if columns.time:
        samples = replace(samples, time=torch.from_numpy(read_times(rows, columns.time, has_dates)))
    if columns.position:
        position = np.stack([rows.read_numbers(name) for name in columns.position], 1)
        samples = replace(samples, position=torch.from_numpy(position))
    return samples


def has_invalid_numbers(rows: Table) -> bool:
    """Whether a recorded problem is text among numbers, which `FEATURE_HINT` may solve."""
    return any(problem.endswith("not a usable number") for _, problem in rows.problems)


def check_missing_codes(rows: Table, columns: TableColumns, samples: Samples, setting: str) -> None:
    """Raise `InputError` if a target or a position holds a code such as -9999."""
    for names, values in ((columns.targets, samples.y), (columns.position, samples.position)):
        if names and values is not None:
            for name, column in zip(names, values.view(len(rows), -1).numpy().T, strict=True):
                record_missing_code(rows, name, column, setting)
    rows.check()


def describe_roles(
    rows: Table, roles: Roles, features: list[Feature], x: np.ndarray
) -> dict[str, str]:
    """Return the role of each column of `rows`, or why it is unused."""
    pairs = [
        (name, f"{role} (inferred)" if role in roles.inferred else role)
        for name, role in roles.list_structure()
        if name in rows
    ]
    pairs += zip(roles.kinds, map(describe_feature, features, x.T), strict=True)
    descriptions: dict[str, list[str]] = {name: [] for name in rows.header}
    for name, description in pairs:
        descriptions[rows.header[rows.get_column_index(name)]].append(description)
    return {
        name: ", and ".join(parts)
        or f"unused: {roles.unused.get(name, 'not in data.columns.features')}"
        for name, parts in descriptions.items()
    }
