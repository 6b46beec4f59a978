"""The interface of an output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from torch import Tensor

#: The columns of a table, by name.
Columns = dict[str, list[Any]]
SCORE_DECIMALS = 4


@dataclass(frozen=True, eq=False)
class Output(ABC):
    """A predicted quantity, stored as tensors with an entry for each row."""

    #: The names of the tensors that are smoothed across video frames.
    smoothed: ClassVar[tuple[str, ...]]
    #: For an output that is not a `Target`, the entry of `Samples.named` that may hold its labels.
    label_name: ClassVar[str | None] = None

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def replace_tensors(self, tensors: Mapping[str, Any]) -> Self:
        return replace(self, **tensors)

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return self.replace_tensors(
            {name: function(value) for name, value in self.get_tensors().items()}
        )

    def find_scored_rows(self, y: Tensor) -> Tensor:
        """Find the rows that have both a prediction and a label in `y`, as a mask."""
        # An unpredicted row is NaN in every tensor, so one column of one tensor suffices.
        first = next(iter(self.get_tensors().values()))
        is_unpredicted = first.view(len(y), -1)[:, 0].isnan()
        return ~(is_unpredicted | y.isnan())

    def compute_metrics(self, y: Tensor) -> dict[str, Any]:
        """Compute the metrics that a run reports, over the rows with a prediction and a label."""
        return {}

    def remove_edges(self) -> Self:
        """Return the output with each row predicted from its own features, as without edges."""
        return self

    @abstractmethod
    def get_result_attributes(self, name: str) -> dict[str, Any]:
        """Get the attributes that an output called `name` adds to a `Predictor`'s `Result`."""

    def build_result_columns(self, name: str) -> list[tuple[str, list[Any]]]:
        """Build the columns that `ccnf predict` writes for faces, for an output called `name`."""
        return []


@dataclass(frozen=True, eq=False)
class Target(Output):
    """An output that predicts a column of `Samples.y`."""

    @abstractmethod
    def compute_error(self, y: Tensor) -> float:
        """Compute the error that a hyperparameter search minimises, over the scored rows."""

    @abstractmethod
    def describe_error(self, error: float) -> str:
        """Format a result of `compute_error` for display."""

    @abstractmethod
    def build_table_columns(self, y: Tensor | None = None) -> Columns:
        """Build the columns to write for a table's rows, with the labels `y` first if given."""

    @abstractmethod
    def format_captions(self) -> list[str]:
        """Format a short caption for each face."""


def round_scores(values: Tensor) -> list[float]:
    """Round face scores to `SCORE_DECIMALS` for output."""
    return [round(value, SCORE_DECIMALS) for value in values.tolist()]
