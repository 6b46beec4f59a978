"""Geometries: the features of a GeoJSON file, and the points of a table's geometry column."""

__lazy_modules__ = ["pandas", "shapely", "shapely.geometry"]

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
import shapely.geometry

from ..errors import InputError
from .arrays import Column, is_text
from .frames import build_table, convert_series
from .table import Table

#: The usual names of a column of WKB, WKT or GeoArrow points.
GEOMETRY_NAMES = ("geometry", "geom", "wkb_geometry", "the_geom", "wkt")


def parse_geojson(path: Path, content: bytes) -> Table:
    """Convert a FeatureCollection to a table of its ids, its properties and a WKB `geometry`."""
    try:
        collection = json.loads(content)
        features = collection["features"]
        frame = pd.DataFrame([feature.get("properties") or {} for feature in features])
        shapes = [f["geometry"] and shapely.geometry.shape(f["geometry"]) for f in features]
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"{path} is not a GeoJSON FeatureCollection ({error!r})") from None
    if "id" not in frame and all("id" in feature for feature in features):
        frame["id"] = [feature["id"] for feature in features]
    frame["geometry"] = shapely.to_wkb(np.array(shapes, object))
    columns = [convert_series(series) for _, series in frame.items()]
    table = build_table(path, list(frame), columns, len(features))
    crs = json.dumps(collection.get("crs", "CRS84"))
    table.is_geographic = "CRS84" in crs or "4326" in crs
    return table


def find_geometry_column(table: Table) -> str | None:
    """Return the name of the table's geometry column, if it has one."""
    for name in GEOMETRY_NAMES:
        if name in table and not pa.types.is_primitive(table[name].type):
            return table.header[table.get_column_index(name)]
    return None


def read_points(table: Table, name: str) -> np.ndarray:
    """Return the (rows, 2) points, or centroids, of a geometry column, and record invalid rows."""
    column = table[name]
    if pa.types.is_struct(column.type):  # GeoArrow's x, y and perhaps z
        points = np.column_stack([axis.to_numpy() for axis in column.flatten()[:2]])
    else:
        centroids = shapely.centroid(_parse_shapes(column))
        points = shapely.bounds(centroids)[:, :2]  # NaN for an empty or invalid geometry
    table.record_problems(~np.isfinite(points).all(1), lambda _: f"{name} is empty or invalid")
    return points


def format_geometries(column: Column) -> list[str | None]:
    """Return a WKB column as WKT."""
    return shapely.to_wkt(_parse_shapes(column), rounding_precision=-1).tolist()


def is_binary(column: Column) -> bool:
    """Whether the column holds bytes, such as WKB."""
    return pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)


def _parse_shapes(column: Column) -> np.ndarray:
    if not (is_text(column) or is_binary(column)):
        return np.full(len(column), None)
    parse = shapely.from_wkt if is_text(column) else shapely.from_wkb
    return parse(column.to_numpy(False), on_invalid="ignore")
