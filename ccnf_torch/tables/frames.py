"""Converting DataFrames and Arrow tables to `Table`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Column
from .table import Table

FRAME_PATH = Path("the DataFrame")


def convert_frame(frame: Any) -> Table:
    """Convert a DataFrame of pandas, with its named index, or of GeoPandas, Polars or Arrow."""
    if not hasattr(frame, "iloc"):
        return convert_arrow_table(FRAME_PATH, pa.table(frame))
    named_levels = [name for name in frame.index.names if name is not None and name not in frame]
    if named_levels:
        frame = frame.reset_index(named_levels)
    columns = [convert_series(series) for _, series in frame.items()]
    table = build_table(FRAME_PATH, list(frame.columns), columns, len(frame))
    table.is_geographic = getattr(getattr(frame, "crs", None), "is_geographic", False) is True
    return table


def convert_series(series: Any) -> Column:
    """Convert a pandas Series. Objects of mixed or unknown types become text."""
    if series.dtype.name == "geometry":
        series = series.to_wkb()
    elif series.dtype.name.startswith("period"):
        series = series.dt.to_timestamp()
    elif series.dtype.name.startswith("Sparse"):
        series = series.sparse.to_dense()
    try:
        return pa.chunked_array(pa.table({"": pa.array(series, from_pandas=True)})[0])
    except (pa.ArrowException, OverflowError):
        return convert_series(series.astype(object).map(str, na_action="ignore").astype("string"))


def convert_arrow_table(path: Path, source: pa.Table) -> Table:
    """Convert an Arrow table, with the named index that pandas may have stored in its metadata."""
    names, columns = source.column_names, source.columns
    for index in (source.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *names):
            values = np.arange(index["start"], index["stop"], index["step"])
            if len(values) == len(source):
                names, columns = [index["name"], *names], [pa.chunked_array([values]), *columns]
    kept = [index for index, name in enumerate(names) if not name.startswith("__index_level_")]
    table = build_table(path, [names[i] for i in kept], [columns[i] for i in kept], len(source))

    geo = json.loads((source.schema.metadata or {}).get(b"geo", "{}"))
    if geo:  # in GeoParquet, an absent `crs` means degrees
        crs = geo["columns"][geo["primary_column"]].get("crs", {"type": "GeographicCRS"})
        table.is_geographic = isinstance(crs, dict) and crs.get("type") == "GeographicCRS"
    return table


def build_table(path: Path, names: list[Any], columns: list[Column], row_count: int) -> Table:
    """Build a table whose messages count rows from 0."""
    header = [str(name).strip() for name in names]
    return Table(
        path, header, list(map(_simplify_type, columns)), np.arange(row_count), line_label="row"
    )


def _simplify_type(column: Column) -> Column:
    if isinstance(column.type, pa.BaseExtensionType):
        storage = [chunk.storage for chunk in column.chunks]
        column = pa.chunked_array(storage, column.type.storage_type)
    if pa.types.is_string_view(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.string())
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    return column
