"""Reading an edge table: `source`, `target`, and optionally `weight`, `type` and the group."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from ..core.console import log_message
from ..errors import InputError
from ..samples import Samples
from ..tables.edge_files import ENDPOINT_COLUMNS
from ..tables.table import Table
from .base import TableColumns
from .node_ids import NOT_FOUND, join_ends, match_ids, match_ids_with_duplicates, match_row_numbers

#: Each type has its own weights and features. A column with more values is unlikely to be a type.
MAX_EDGE_TYPES = 32
UNKNOWN_END_HINT = (
    "The columns source and target hold values of the column that data.columns.node names, "
    "or row numbers if there is none."
)


def list_edge_types(names: Iterable[str]) -> list[str]:
    """The sorted distinct types among `names`, or an empty list if there is only one type.

    Examples:
        >>> list_edge_types(["road", "rail", "road"]), list_edge_types(["road", "road"])
        (['rail', 'road'], [])
    """
    types = sorted(set(names))
    if len(types) > MAX_EDGE_TYPES:
        raise InputError(
            f"the edges have {len(types):,} types, and the limit is {MAX_EDGE_TYPES}; "
            "merge some, or leave the types out"
        )
    return types if len(types) > 1 else []


def attach_edges(
    samples: Samples,
    rows: Table,
    edges: Table,
    columns: TableColumns,
    types: Sequence[str],
    is_weighted: bool,
) -> Samples:
    """Add the edges in `edges` to `samples`, which were read from the node table `rows`.

    Endpoints are node ids, or row numbers if `columns.node` is None. `types` lists the allowed edge
    types; if it is empty, the `type` column is ignored. Unless `is_weighted`, each weight is 1.
    Raises `InputError` with all duplicate nodes or all invalid edges.
    """
    if columns.node is None:
        ends, first_number = match_row_numbers(join_ends(edges), len(rows))
        noun = "row (counted from 0)"
        if first_number:
            log_message(
                f"the ends in {edges.name} run from 1 to {len(rows):,}, so rows count from 1"
            )
    else:
        ends, noun = _match_nodes(rows, edges, columns.node, columns.group), "node"
    ends = ends.reshape(2, -1)
    is_found = (ends != NOT_FOUND).all(0)

    def describe_unknown_end(edge: int) -> str:
        column = ENDPOINT_COLUMNS[int(ends[0, edge] != NOT_FOUND)]
        return f"{rows.name} has no {noun} {edges.get_cell(column, edge)!r}"

    def describe_crossing(edge: int) -> str:
        source, target = (edges.get_cell(column, edge) for column in ENDPOINT_COLUMNS)
        return f"{source} and {target} are in different groups"

    edges.record_problems(~is_found, describe_unknown_end)
    if samples.group.any():
        source_group, target_group = samples.group.numpy()[ends]
        edges.record_problems(is_found & (source_group != target_group), describe_crossing)
    weight = edges.read_numbers("weight") if is_weighted else np.ones(len(edges))
    edges.record_problems(weight < 0, lambda _: "weight is negative")
    edge_type = _encode_edge_types(edges, types) if types else None
    edges.check("" if is_found.all() else UNKNOWN_END_HINT)
    edge_index, edge_weight = torch.from_numpy(ends), torch.from_numpy(weight)
    return replace(samples, edge_index=edge_index, edge_weight=edge_weight, edge_type=edge_type)


def _match_nodes(rows: Table, edges: Table, node: str, group: str | None) -> np.ndarray:
    """Return the row of each end. If both tables have `group`, ids are unique within a group."""
    ids, ends = rows.read_strings(node), join_ends(edges)
    if group is not None and group in edges and group in rows:
        groups, edge_groups = rows.read_strings(group), edges.read_strings(group)
        row_keys = match_ids(groups, groups) * len(rows) + match_ids(ids, ids)
        group_rows, id_rows = np.tile(match_ids(edge_groups, groups), 2), match_ids(ends, ids)
        is_found = (group_rows != NOT_FOUND) & (id_rows != NOT_FOUND)
        end_keys = np.where(is_found, group_rows * len(rows) + id_rows, NOT_FOUND)
        ids, ends = pa.chunked_array([row_keys]), pa.chunked_array([end_keys])

    first_rows, end_rows = match_ids_with_duplicates(ends, ids)
    hint = f"give {edges.name} a group column"
    rows.record_problems(
        np.bincount(first_rows)[first_rows] > 1,
        lambda row: f"node {rows.get_cell(node, row)!r} is not unique; {hint}",
    )
    rows.check()
    return end_rows


def _encode_edge_types(edges: Table, types: Sequence[str]) -> torch.Tensor:
    names = edges.read_strings("type", optional=True)
    indices = match_ids(names, pa.chunked_array([types]))
    known = f"the model knows only {', '.join(types)}"
    edges.record_problems(
        indices == NOT_FOUND, lambda edge: f"type is {edges.get_cell('type', edge)!r}, and {known}"
    )
    return torch.from_numpy(indices)
