"""Giving each column of a training table a role, or a reason why it is unused."""

__lazy_modules__ = ["ccnf_torch.tables.geometry"]

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import structs

from ..core.features import FeatureKind
from ..core.needs import Need, Needs
from ..errors import InputError
from ..tables.arrays import factorize, find_words
from ..tables.geometry import find_geometry_column, read_points
from ..tables.names import normalise_column_name
from ..tables.table import Table
from .base import TableColumns
from .features import infer_kind
from .identifiers import has_id_name, is_identifier
from .node_ids import infer_node_column
from .series import infer_series_column, infer_time_column

#: The roles of one column each. A role's name is also the default name of its column.
SINGLE_ROLES = ("group", "time", "node", "fold", "subject", "source")
#: The names of the index that pandas and R write.
INDEX_NAMES = ("", "unnamed:0")
SPLIT_WORDS = ("train", "training", "test", "testing", "val", "valid", "validation", "dev")
#: Text with more levels than this fraction of its cells is names or notes, and not a category.
MAX_LEVEL_FRACTION = 0.75
#: With fewer rows, a category's levels may all be distinct by chance.
MIN_ROWS_FOR_FREE_TEXT = 8
#: With fewer groups, the default folds cannot hold out whole groups.
MIN_GROUPS_FOR_FOLDS = 4
NODE_HINT = "set data.columns.node={}, or data.columns.node=null for row numbers"
GROUP_HINT = "set data.columns.group={}, or data.columns.group=null for one series"


@dataclass
class Roles:
    """The roles of a table's columns.

    Attributes:
        columns: The column of each role, or None for a role that is absent or unused.
        kinds: The kind of each feature.
        unused: The reason for each column without a role.
        inferred: The roles whose column the settings did not name.
    """

    columns: TableColumns
    kinds: dict[str, FeatureKind] = field(default_factory=dict)
    unused: dict[str, str] = field(default_factory=dict)
    inferred: set[str] = field(default_factory=set)

    def list_structure(self) -> list[tuple[str, str]]:
        """Return the name and role of each column that has a role other than feature."""
        columns = self.columns
        pairs = [(name, "target") for name in columns.targets]
        pairs += [(name, "position") for name in columns.position or []]
        return pairs + [(name, role) for role in SINGLE_ROLES if (name := getattr(columns, role))]

    def list_unassigned(self, rows: Table) -> list[str]:
        """Return the names in the header that have no role in `list_structure`."""
        assigned = {normalise_column_name(name) for name, _ in self.list_structure()}
        return [name for name in rows.header if normalise_column_name(name) not in assigned]

    def infer_role(self, role: str, name: str | list[str] | None) -> None:
        if name is not None:
            setattr(self.columns, role, name)
            self.inferred.add(role)


def assign_roles(rows: Table, requested: TableColumns, needs: Needs, edges: Table | None) -> Roles:
    """Resolve the `requested` columns, infer structure for `needs`, and select features."""
    roles = Roles(structs.replace(requested))
    columns = roles.columns
    for role in SINGLE_ROLES:
        name = getattr(columns, role)
        if name is not None and name not in rows:
            if name != role:
                rows.get_column_index(name)  # raises, because the user set this column explicitly
            setattr(columns, role, None)
    if columns.position or Need.POSITIONS in needs:
        _resolve_position(rows, roles)
    if edges is None:
        columns.node = None
    elif requested.node and not columns.node:
        names = [name for name in roles.list_unassigned(rows) if rows.header.count(name) == 1]
        roles.infer_role("node", infer_node_column(rows, edges, names, NODE_HINT))
    if Need.ORDER in needs:
        _infer_series(rows, roles, requested, is_only_structure=needs == {Need.ORDER})

    reused = _release_unused_roles(rows, roles, needs)
    if columns.features is None:
        select_features(rows, roles, [*roles.list_unassigned(rows), *reused], requested.node)
    else:
        roles.kinds = {name: get_declared_kind(rows, name, columns) for name in columns.features}
    columns.features = list(roles.kinds)
    input_keys = set(map(normalise_column_name, [*columns.features, *(columns.position or [])]))
    for target in columns.targets:
        if normalise_column_name(target) in input_keys:
            raise InputError(f"{target} is the target, so it cannot be a feature or a position too")
    return roles


def add_point_columns(rows: Table, names: Sequence[str]) -> None:
    """Add the coordinates of the table's geometry as two columns, if it has neither of `names`."""
    if len(names) == 2 and not any(name in rows for name in names):
        geometry = find_geometry_column(rows)
        if geometry is not None:
            for name, values in zip(names, read_points(rows, geometry).T, strict=True):
                rows.add_column(name, np.nan_to_num(values))  # NaN is already a recorded problem


def _resolve_position(rows: Table, roles: Roles) -> None:
    if not roles.columns.position:
        geometry = find_geometry_column(rows)
        if geometry is None:
            raise InputError("edges=neighbours needs data.columns.position, such as [east,north]")
        roles.infer_role("position", _name_point_columns(rows, read_points(rows, geometry)))
    add_point_columns(rows, roles.columns.position or [])


def _name_point_columns(rows: Table, points: np.ndarray) -> list[str]:
    """Return the columns that repeat the (rows, 2) `points`, or else two new names."""
    numbers = {
        name: rows.parse_numbers(name) for name in rows.header if infer_kind(rows, name) == "number"
    }
    copies = [name for axis in points.T for name in numbers if np.array_equal(numbers[name], axis)]
    if len(copies) == 2:
        return copies
    names = ["longitude", "latitude"] if rows.is_geographic else ["x", "y"]
    return [f"geometry_{name}" for name in names] if any(name in rows for name in names) else names


def _infer_series(
    rows: Table, roles: Roles, requested: TableColumns, is_only_structure: bool
) -> None:
    columns = roles.columns
    if requested.time and not columns.time:
        names = [name for name in roles.list_unassigned(rows) if name]
        kinds = {name: kind for name in names if (kind := infer_kind(rows, name))}
        roles.infer_role("time", infer_time_column(rows, kinds, columns.read_groups(rows).numpy()))
    if columns.time and requested.group and not columns.group and is_only_structure:
        time = read_times(rows, columns.time, infer_kind(rows, columns.time) == "date")
        rows.check()
        names = [name for name in roles.list_unassigned(rows) if name and infer_kind(rows, name)]
        names += [name for name in (columns.subject, columns.source) if name]
        roles.infer_role("group", infer_series_column(rows, time, names, GROUP_HINT))


def read_times(rows: Table, name: str, has_dates: bool) -> np.ndarray:
    """Read a column of numbers, or one of dates as seconds."""
    return rows.read_dates(name) if has_dates else rows.read_numbers(name)


def _release_unused_roles(rows: Table, roles: Roles, needs: Needs) -> list[str]:
    """Return the columns whose role no edge uses, but that the folds or the report still read."""
    columns = roles.columns
    reused = list(columns.position or []) if Need.POSITIONS not in needs else []
    if columns.time and Need.ORDER not in needs:
        is_graph = bool(needs & {Need.EDGE_LIST, Need.POSITIONS})
        has_order = infer_kind(rows, columns.time) in ("number", "date")
        if (
            is_graph
            or not has_order
            or rows.find_missing(rows.read_strings(columns.time, True)).any()
        ):
            columns.time = None
        else:
            reused.append(columns.time)
    if columns.group and not needs and columns.read_groups(rows).max() + 1 < MIN_GROUPS_FOR_FOLDS:
        reused.append(columns.group)
    return reused


def get_declared_kind(rows: Table, name: str, columns: TableColumns) -> FeatureKind:
    """Return the kind of a column that the user has chosen as a feature."""
    return "category" if columns.is_category(name) else infer_kind(rows, name) or "number"


def select_features(
    rows: Table, roles: Roles, names: Sequence[str], node: str | None, keep_numbers: bool = False
) -> None:
    """Make each of `names` a feature, or record why it is unused.

    `node` is a name that marks an id. With `keep_numbers`, no column of numbers counts as an id.
    Without any feature, the position serves as the features.
    """
    for name in roles.columns.categories or []:
        rows.get_column_index(name)
    geometry = find_geometry_column(rows)
    for name in names:
        if normalise_column_name(name) in INDEX_NAMES and not keep_numbers:
            roles.unused[name] = "it has no name"
            continue
        kind = "category" if roles.columns.is_category(name) else infer_kind(rows, name)
        reason = None
        if name == geometry:
            reason = "a geometry" + (", read as the position" if roles.columns.position else "")
        elif kind is None:
            reason = "it has no numbers, dates or text"
        elif kind == "category" and not roles.columns.is_category(name):
            reason = _explain_unused_text(rows, name)
        elif kind == "number" and not keep_numbers:
            is_node = node is not None and normalise_column_name(name) == normalise_column_name(
                node
            )
            if is_identifier("node_number" if is_node else name, rows[name]):
                reason = "an id or a row number"
        if reason is None and kind is not None:
            roles.kinds[name] = kind
        else:
            roles.unused[name] = str(reason)
    if not roles.kinds:
        roles.kinds = dict.fromkeys(roles.columns.position or [], "number")


def _explain_unused_text(rows: Table, name: str) -> str | None:
    codes, levels = factorize(rows.read_strings(name, optional=True))
    is_present = ~rows.find_missing(levels)
    cell_count = is_present[codes].sum()
    if len(levels) == 1:
        return "it has one value"
    if find_words(levels.filter(is_present), SPLIT_WORDS).all():
        return "it names a train/test split"
    if cell_count >= MIN_ROWS_FOR_FREE_TEXT and is_present.sum() > MAX_LEVEL_FRACTION * cell_count:
        return "nearly all its values differ"
    return "an id" if has_id_name(name) else None
