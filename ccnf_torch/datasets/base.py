"""The `Dataset` class, and the columns of a table that decide how it is split into folds."""

__lazy_modules__ = ["scipy.sparse", "scipy.sparse.csgraph"]

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..core.features import Feature
from ..errors import InputError
from ..samples import Samples
from ..tables.arrays import factorize
from ..tables.names import normalise_column_name
from ..tables.table import Table

MAX_TARGETS = 32  # a joint model's cost is cubic in the target count


class Holdout(NamedTuple):
    """(rows,) masks of a data set's official split."""

    train: Tensor
    validation: Tensor
    test: Tensor


class SplitColumns(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The names of the optional columns that decide the folds."""

    fold: str | None = "fold"
    subject: str | None = "subject"
    source: str | None = "source"


class TableColumns(SplitColumns, kw_only=True):
    """The names of the columns that have each role in a table."""

    group: str | None = "group"  # without this column, all rows form one group
    target: str | list[str] = "target"
    time: str | None = "time"  # numbers or dates
    node: str | None = "node"  # the ids that a graph's edges refer to
    features: list[str] | None = None  # by default, every other column that is not an id
    categories: list[str] | None = None  # features that are categories whatever they hold
    position: list[str] | None = None  # the coordinates for `edges=neighbours`

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target

    def is_category(self, name: str) -> bool:
        return normalise_column_name(name) in map(normalise_column_name, self.categories or [])

    def read_groups(self, rows: Table) -> Tensor:
        """Return each row's group id, from 0 in order of first appearance."""
        if self.group is None or self.group not in rows:
            return torch.zeros(len(rows), dtype=torch.long)
        return torch.from_numpy(factorize(rows.read_strings(self.group))[0])


class FittedStructure(msgspec.Struct, kw_only=True):
    """The structure of a model's training table that `TableColumns` does not record."""

    has_groups: bool
    has_edge_weights: bool
    ignores_node_ids: bool = False  # edges refer to row indices even if there is a `node` column
    has_dates: bool = False  # the time column holds dates, and not numbers
    missing_values: list[float | str] = []


@dataclass
class Dataset:
    """Labelled samples, with their names and the constraints on splitting them.

    Attributes:
        samples: The features, labels and structure.
        names: Each row's group, as the user wrote it.
        folds: Each row's fold, if the data gives folds.
        holdout: The official split, which replaces cross-validation.
        classes: The class names that `Samples.y` indexes. Empty for regression.
        images: Each row's photo, if the photos are available.
        boxes: (rows, 4) the box of each row's face.
        digest: (rows,) a hash of each row's photo or features. See `datasets/fingerprint.py`.
        original: (rows,) ids that are equal for copies, if the data has any copies.
        columns: For a table, the columns that were read.
        whole: For a table, the cells of each column that constrains splits, such as the subject.
            Rows with the same value in any of these columns fall into the same fold.
        edge_types: The type names that `Samples.edge_type` indexes.
        structure: For a table, which optional structure it has.
        features: For a table, how each feature is read and encoded.
        roles: For a table, each column's role, or why it is unused.

    Examples:
        >>> names = ["party.jpg", "party.jpg", "picnic.jpg"]
        >>> y = torch.tensor([1.0, 2.0, 4.0], dtype=torch.float64)
        >>> dataset = Dataset(Samples(torch.zeros(3, 8), encode_labels(names), y), names)
        >>> dataset.samples.group
        tensor([0, 0, 1])
    """

    samples: Samples
    names: list[str]
    folds: list[str] | None = None
    holdout: Holdout | None = None
    classes: list[str] = field(default_factory=list)
    images: list[Path] | None = None
    boxes: Tensor | None = None
    digest: Tensor | None = None
    original: Tensor | None = None
    columns: TableColumns | None = None
    whole: list[list[str]] = field(default_factory=list)
    edge_types: list[str] = field(default_factory=list)
    structure: FittedStructure | None = None
    features: list[Feature] | None = None
    roles: dict[str, str] = field(default_factory=dict)


def encode_labels(names: Sequence[object]) -> Tensor:
    """Give each distinct name an id from 0, in order of first appearance.

    Examples:
        >>> encode_labels(["b", "a", "b"])
        tensor([0, 1, 0])
    """
    ids: dict[object, int] = {}
    return torch.tensor([ids.setdefault(name, len(ids)) for name in names], dtype=torch.long)


def read_split(table: Table, columns: SplitColumns) -> tuple[list[str] | None, list[list[str]]]:
    """Return each row's fold (None without a fold column) and the split constraint columns.

    Rows with an equal value in a constraint column stay in one fold. These are the subject and the
    source or, if both are absent, a fold column with at least three folds.
    """
    folds = table.read_text(columns.fold) if columns.fold and columns.fold in table else None
    names = (columns.subject, columns.source)
    constraints = [table.read_text(name) for name in names if name and name in table]
    if not constraints and folds and len(set(folds)) > 2:
        # The validation splits inside a training set should respect the given folds too.
        constraints = [folds]
    return folds, constraints


def compute_split_groups(group: Tensor, constraints: Sequence[Sequence[object]]) -> Tensor | None:
    """Find the smallest sets of rows that a split must keep together.

    Rows stay together if they have the same (rows,) `group` id, from 0, or an equal value in any
    column of `constraints`. Returns (rows,) ids for `Samples.unit`, or None without constraints.

    Examples:
        >>> compute_split_groups(torch.tensor([0, 0, 1, 2]), [["Ann", "Bob", "Bob", "Eve"]])
        tensor([0, 0, 0, 1])
    """
    if not constraints:
        return None
    # The units are the components of a graph that links each row to its value in each column.
    # The first block of `row_count` nodes is the rows, and each column has a further block.
    row_count = len(group)
    columns = [group, *map(encode_labels, constraints)]
    value_nodes = torch.cat([ids + block * row_count for block, ids in enumerate(columns, 1)])
    row_nodes = torch.arange(row_count).repeat(len(columns))
    node_count = row_count * (len(columns) + 1)
    weights = torch.ones(len(row_nodes)).numpy()
    graph = coo_array((weights, (row_nodes.numpy(), value_nodes.numpy())), (node_count, node_count))
    _, component = connected_components(graph, directed=False)
    return encode_labels(component[:row_count].tolist())


def require_path(path: str | None, description: str) -> Path:
    """Check that `data.path` is set and exists. Errors quote its `description`."""
    if path is None:
        raise InputError(f"set data.path to {description}")
    expanded = Path(path).expanduser()
    if not expanded.exists():
        raise InputError(f"{path} is not found; data.path should be {description}")
    return expanded
