"""Prediction on a table, with a model that was trained on another table."""

__lazy_modules__ = ["ccnf_torch.tables.geometry"]

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from msgspec import structs

from ..core.console import log_message
from ..core.needs import Need
from ..datasets.base import TableColumns
from ..datasets.edge_list import attach_edges
from ..datasets.features import read_features
from ..datasets.node_ids import infer_node_column
from ..datasets.roles import add_point_columns
from ..datasets.table import read_labels, read_samples
from ..errors import InputError
from ..models import Answer, Model
from ..models.edges import collect_edge_needs
from ..models.outputs import Columns
from ..samples import Samples
from ..tables.arrays import convert_to_text, is_text, sample_cells
from ..tables.edge_files import read_edge_table
from ..tables.formats import Source, read_table, require_columns
from ..tables.geometry import format_geometries, is_binary
from ..tables.names import normalise_column_name
from ..tables.numbers import is_number_like, parse_numbers
from ..tables.table import Table
from .checkpoint import Checkpoint, Header

NODE_HINT = "rename {} to node if it holds the ids, and otherwise remove it"
COLLISION_PREFIX = "ccnf_"


def get_table_columns(header: Header) -> TableColumns:
    """Return the columns that a model reads, or raise `InputError` for a model of images."""
    if header.columns is None:
        raise InputError("this model scores images; a table needs one trained with data=table")
    return header.columns


def resolve_known_columns(header: Header, known: str | Sequence[str] | None) -> list[str | None]:
    """Return the column of known labels for each target, or None for a target without any.

    If every name in `known` is a target's name, `known` may list any of the targets, in any order.
    Otherwise it must list one column for each target, in the order of the targets.
    """
    targets = get_table_columns(header).targets
    if isinstance(known, str):
        known = known.split(",") if len(targets) > 1 else [known]
    by_key = {normalise_column_name(name): name for name in known or []}
    if by_key.keys() <= set(map(normalise_column_name, targets)):
        return [by_key.get(normalise_column_name(target)) for target in targets]
    if len(by_key) != len(targets):
        raise InputError(
            f"--known takes some of the model's targets ({', '.join(targets)}), "
            "or one column for each of them in that order"
        )
    return list(by_key.values())


def read_model_table(
    header: Header, source: Source, graph: Source | None, labels: Sequence[str | None]
) -> tuple[Table, Samples]:
    """Read a table, and the samples that the model of `header` needs from it.

    `graph` is the edge list, which `edges=graph` requires and other models reject. `labels` names
    the label column of each target, or is None for a target whose labels are not read.
    """
    columns = get_table_columns(header)
    needs = collect_edge_needs(header.model.get("edges", {}))
    # True if an edge list is needed but missing, or is given but not needed.
    if (graph is None) == (Need.EDGE_LIST in needs):
        raise InputError("--graph EDGES.csv goes with, and only with, a model of edges=graph")
    structure = header.structure
    if structure is None:  # the checkpoint does not record whether its fit had groups
        is_group_required = columns.group != "group" or Need.GROUPS in needs
    else:
        is_group_required = structure.has_groups and bool(needs)
        if not is_group_required:
            columns = structs.replace(columns, group=None)
    group = columns.group if is_group_required else None
    position = columns.position or []  # these columns may come from a geometry
    names = [group, columns.time, *labels, *(columns.features or [])]
    rows = read_table(source, [name for name in names if name and name not in position], position)
    add_point_columns(rows, position)
    require_columns(rows.path, rows.header, position)
    if needs and not is_group_required and columns.group in rows:
        log_message(
            "this checkpoint does not record whether it was fitted with groups, so the column "
            "'group' separates the rows; rename that column if it is unrelated"
        )
    samples = read_model_samples(header, rows, columns)
    samples = replace(samples, y=read_labels(rows, labels))
    rows.check()
    if graph is not None:
        samples = _add_edges(samples, rows, graph, columns, header)
    return rows, samples


def read_model_samples(header: Header, rows: Table, columns: TableColumns) -> Samples:
    """Read the features and structure as the model's fit did, and record invalid cells."""
    if header.structure is not None:
        rows.missing_values = header.structure.missing_values
        has_dates = header.structure.has_dates
    else:  # before version 0.3.0, a date such as 20240131 was a number
        has_dates = columns.time is not None and not _has_numbers(rows, columns.time)
    x = read_features(rows, columns.features or [], header.features)
    return read_samples(rows, columns, x, has_dates)


def _has_numbers(rows: Table, name: str) -> bool:
    return bool(is_number_like(convert_to_text(sample_cells(rows[name]))).any())


def _add_edges(
    samples: Samples, rows: Table, graph: Source, columns: TableColumns, header: Header
) -> Samples:
    """Read the edge list, with weights only if the model was fitted with weights."""
    structure = header.structure
    edge_table = read_edge_table(graph)
    is_weighted = "weight" in edge_table if structure is None else structure.has_edge_weights
    if "weight" in edge_table and not is_weighted:
        name = edge_table.name
        log_message(f"the model was fitted without edge weights, so those in {name} are ignored")

    is_node_feature = "node" in map(normalise_column_name, columns.features or [])
    ignores_node_ids = is_node_feature or (structure is not None and structure.ignores_node_ids)
    if columns.node is None and not ignores_node_ids:
        used = set(map(normalise_column_name, [*(columns.features or []), *columns.targets]))
        names = [name for name in rows.header if normalise_column_name(name) not in used]
        names = [name for name in names if rows.header.count(name) == 1]
        node = "node" if "node" in rows else infer_node_column(rows, edge_table, names, NODE_HINT)
        columns = structs.replace(columns, node=node)
    return attach_edges(samples, rows, edge_table, columns, header.edge_types, is_weighted)


@torch.no_grad()
def predict_samples(model: Model, samples: Samples) -> Answer:
    """Run a model on its own device, and return the answer on the CPU."""
    return model(samples.to(next(model.buffers()).device)).cpu()


def predict_table(
    checkpoint: Checkpoint, source: Source, known: str | Sequence[str] | None, graph: Source | None
) -> tuple[Table, Columns]:
    """Return a table and its prediction columns, reading no labels except the `known` ones."""
    header = checkpoint.header
    rows, samples = read_model_table(header, source, graph, resolve_known_columns(header, known))
    if known is None and checkpoint.model.uses_known_labels_only:
        targets = ",".join(get_table_columns(header).targets)
        log_message(f"this model's edges use known labels; add --known {targets} if there are any")
    added = predict_samples(checkpoint.model, samples).build_table_columns()
    # If an added column's name is already in the table, all added columns get the prefix.
    prefix = COLLISION_PREFIX if any(name in rows for name in added) else ""
    return rows, {prefix + name: values for name, values in added.items()}


def list_output_columns(rows: Table) -> list[list[Any]]:
    """Return the input's cells for the output CSV, with decimal points and geometries as WKT."""
    columns = []
    for column in rows.columns:
        if is_binary(column):
            columns.append(format_geometries(column))
            continue
        cells = (column if is_text(column) else convert_to_text(column)).to_numpy(False)
        if is_text(column) and rows.decimal_mark == ",":
            has_comma = pc.match_substring(column, ",").fill_null(False).to_numpy(False)
            numbers = parse_numbers(column, ",")
            cells = np.where(has_comma & ~np.isnan(numbers), numbers, cells)
        columns.append(cells.tolist())
    return columns
