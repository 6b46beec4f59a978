"""Converting the arrays, Series and DataFrames that scikit-learn users pass into `Samples`."""

import warnings
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_array
from torch import Tensor

from ..core.needs import Need, Needs
from ..datasets.base import encode_labels
from ..errors import InputError
from ..samples import Samples

#: The argument that meets each need of an edge. `time` is absent, as a chain can use row order.
REQUIRED_ARGUMENTS = {Need.EDGE_LIST: "edge_index", Need.POSITIONS: "position"}
#: The arguments that the edges read, for each of their needs. Every edge also reads `group`.
ARGUMENTS_BY_NEED = {
    Need.ORDER: {"time"},
    Need.POSITIONS: {"position"},
    Need.EDGE_LIST: {"edge_index", "edge_weight", "edge_type"},
}
MISSING_VALUE_STRINGS = ("nan", "None", "<NA>", "NaT")


class MissingStructureError(InputError):
    """An argument that `fit` was given, and that the edges read, is missing at prediction."""


@dataclass(frozen=True)
class Structure:
    """The unchecked arguments that say how rows are linked. `CRFRegressor.fit` describes each."""

    group: Any = None
    time: Any = None
    position: Any = None
    edge_index: Any = None
    edge_weight: Any = None
    edge_type: Any = None

    @property
    def given_names(self) -> set[str]:
        """The names of the arguments that are not None."""
        return {name for name, value in vars(self).items() if value is not None}

    def infer_edges(self, named_roles: Set[str] = frozenset()) -> list[str]:
        """Return the kinds of edge that the given arguments and `named_roles` of columns imply.

        `group` implies "group" only on its own. Otherwise it keeps the other edges within groups.

        Examples:
            >>> Structure(group=[0, 0, 1]).infer_edges()
            ['group']
            >>> Structure(group=[0, 0, 1], time=[1, 2, 1]).infer_edges()
            ['chain']
        """
        given = self.given_names | named_roles
        roles = {"graph": "edge_index", "neighbours": "position", "chain": "time"}
        edges = [name for name, role in roles.items() if role in given]
        return edges or ["group" if "group" in given else "none"]

    def check_required(self, needs: Needs, named_roles: Set[str]) -> None:
        """Raise `InputError` if an argument that the edges need is missing."""
        for need, name in REQUIRED_ARGUMENTS.items():
            if need in needs and name not in self.given_names | named_roles:
                raise InputError(f"these edges need {need.value}; pass {name}=")
        edge_arguments = self.given_names & {"edge_weight", "edge_type"}
        if edge_arguments and self.edge_index is None:
            raise InputError(
                f"{min(edge_arguments)} describes the edges in edge_index; pass edge_index="
            )

    def check_matches_fit(self, fit_names: set[str], needs: Needs) -> None:
        """Raise `InputError` unless the arguments that the edges read match those of `fit`.

        `group` may be added, to predict several independent series, maps or graphs at once.
        """
        read_names = {"group"} if needs else set()
        for need in needs:
            read_names |= ARGUMENTS_BY_NEED.get(need, set())
        missing = (fit_names & read_names) - self.given_names
        if missing:
            # Cross-validation turns a scoring error into a warning and a NaN, after which a search
            # selects its first candidate. This filter raises that warning, for this error alone.
            warnings.filterwarnings("error", r"(?s)Scoring failed.*MissingStructureError")
            arguments = ", ".join(f"{name}=" for name in sorted(missing))
            raise MissingStructureError(
                f"the model was fitted with {arguments}; pass {arguments} to predict and score "
                "too. In cross_val_score and GridSearchCV, keep the default scoring and call "
                "sklearn.set_config(enable_metadata_routing=True)"
            )
        unexpected = self.given_names - fit_names - {"group"}
        if unexpected:
            name = min(unexpected)
            raise InputError(f"the model was fitted without {name}; omit it, or refit with {name}=")

    def list_type_names(self) -> list[str]:
        """Return each edge's type as text, or an empty list if no types were given."""
        if self.edge_type is None:
            return []
        return [str(name) for name in np.asarray(self.edge_type).tolist()]

    def add_to_samples(self, samples: Samples, types: Sequence[str]) -> Samples:
        """Validate the arguments, and add them to `samples`.

        `types` are the model's edge types; if there are none, `edge_type` is ignored.
        """
        row_count = len(samples)
        if self.group is not None:
            samples = replace(samples, group=self._encode_groups(row_count))
        if self.time is not None:
            time = _validate_float_columns(
                "time", _convert_dates_to_seconds(self.time), row_count
            ).flatten()
            _check_length("time", len(time), row_count)  # fails if there were several columns
            samples = replace(samples, time=time)
        if self.position is not None:
            samples = replace(
                samples, position=_validate_float_columns("position", self.position, row_count)
            )
        if self.edge_index is not None:
            samples = self._add_edges(samples, types)
        return samples

    def _encode_groups(self, row_count: int) -> Tensor:
        names = np.asarray(self.group).ravel().tolist()
        _check_length("group", len(names), row_count)
        if any(_is_missing(name) for name in names):
            raise InputError("group has missing values; every row needs a group")
        return encode_labels(names)

    def _add_edges(self, samples: Samples, types: Sequence[str]) -> Samples:
        edge_index = self._validate_edge_index(len(samples))
        edge_count = edge_index.shape[1]
        edge_weight = None
        if self.edge_weight is not None:
            edge_weight = _validate_float_columns(
                "edge_weight", self.edge_weight, edge_count
            ).flatten()
        edge_type = self._encode_edge_types(types, edge_count) if types else None
        return replace(samples, edge_index=edge_index, edge_weight=edge_weight, edge_type=edge_type)

    def _validate_edge_index(self, row_count: int) -> Tensor:
        index = np.asarray(self.edge_index)
        if index.ndim != 2 or len(index) != 2:
            raise InputError(f"edge_index must have shape (2, edges), not {index.shape}")
        is_integer = index.dtype.kind in "iu"
        if not is_integer or (index < 0).any() or (index >= row_count).any():
            raise InputError(f"edge_index must hold row indices from 0 to {row_count - 1}")
        return torch.tensor(index.astype(np.int64))

    def _encode_edge_types(self, types: Sequence[str], edge_count: int) -> Tensor:
        names = self.list_type_names()
        _check_length("edge_type", len(names), edge_count)
        if not set(names) <= set(types):
            raise InputError(f"edge_type may only be {', '.join(types)}")
        return torch.tensor([types.index(name) for name in names])


def validate_labels(name: str, values: Any, row_count: int) -> Tensor:
    """Validate the argument `name`, and return (rows, targets) labels with NaN for unknown ones."""
    return _validate_float_columns(name, values, row_count, finite="allow-nan")


def get_column_names(values: Any, column_count: int, prefix: str) -> list[str]:
    """Return pandas' column names if they are distinct strings, or else names from `prefix`.

    Examples:
        >>> get_column_names(np.zeros((5, 2)), 2, "x")
        ['x0', 'x1']
        >>> get_column_names(np.zeros(5), 1, "target")
        ['target']
    """
    series_name: Any = getattr(values, "name", None)
    names = list(values.columns) if hasattr(values, "columns") else [series_name]
    if len(set(names)) == column_count and all(isinstance(name, str) for name in names):
        return names
    return (
        [prefix] if column_count == 1 else [f"{prefix}{column}" for column in range(column_count)]
    )


def _validate_float_columns(
    name: str, values: Any, row_count: int, finite: bool | str = True
) -> Tensor:
    array = check_array(
        values, dtype=np.float64, ensure_2d=False, ensure_all_finite=finite, input_name=name
    )
    _check_length(name, len(array), row_count)
    return torch.tensor(np.ascontiguousarray(array)).view(row_count, -1)


def has_dates(time: Any) -> bool:
    """Whether the argument `time` holds dates."""
    return getattr(getattr(time, "dtype", None), "kind", None) == "M"


def _convert_dates_to_seconds(time: Any) -> Any:
    """Convert dates to seconds since 1970, as for a table. Numbers are unchanged."""
    if not has_dates(time):
        return time
    since_1970 = np.asarray(time, "datetime64[us]") - np.datetime64(0, "s")
    return since_1970 / np.timedelta64(1, "s")


def _is_missing(value: object) -> bool:
    """Whether a value is None, NaN, NA or NaT. A string such as "nan" is a name like any other."""
    return not isinstance(value, str) and str(value) in MISSING_VALUE_STRINGS


def _check_length(name: str, length: int, expected: int) -> None:
    if length != expected:
        raise InputError(f"{name} has {length:,} entries; expected {expected:,}")
