"""`Table`: Arrow columns, with methods that convert a column and report its invalid cells."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import MAX_REPORTED_PROBLEMS, InputError, raise_problems
from .arrays import MISSING_WORDS, Column, convert_to_text, factorize, find_words, is_text
from .dates import AmbiguousDateError, convert_to_seconds, parse_dates
from .names import describe_missing_columns, normalise_column_name
from .numbers import AMBIGUOUS, infer_decimal_mark, parse_numbers
from .writing import FORMULA

MAX_MAGNITUDE = 1e100  # exclusive
#: The limit on the text of a cell that an error message quotes.
MAX_CELL_CHARS = 40


@dataclass(eq=False)
class Table:
    """Named columns. Those of a text file are Arrow strings, so that 007 can be an id or a number.

    The `read_` methods record invalid cells instead of raising. `check` reports them all at once.

    Attributes:
        path: The file, or the name that messages use for a DataFrame.
        line_numbers: Each row's line or, where `line_label` is "row", its index from 0.
        delimiter: The file's delimiter, which is a hint for its decimal mark.
        missing_values: Numbers and words that stand for a missing number, date or category.
        is_geographic: Whether a geometry column is in degrees.
    """

    path: Path
    header: list[str]
    columns: list[Column]
    line_numbers: np.ndarray
    delimiter: str = ","
    line_label: str = "line"
    missing_values: Sequence[float | str] = ()
    is_geographic: bool = False
    problems: list[tuple[int, str]] = field(default_factory=list)
    unlisted_problem_count: int = 0

    @property
    def name(self) -> str:
        return self.path.name

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __contains__(self, name: str | None) -> bool:
        return name is not None and normalise_column_name(name) in self._indices_by_key

    def __getitem__(self, name: str) -> Column:
        return self.columns[self.get_column_index(name)]

    def get_column_index(self, name: str) -> int:
        """Find the column that is called `name` or, failing that, a variant of that spelling."""
        if name not in self:
            raise InputError(describe_missing_columns(self.path, [name], self.header))
        indices = self._indices_by_key[normalise_column_name(name)]
        exact = [index for index in indices if self.header[index] == name]
        if len(exact or indices) > 1 or (len(indices) > 1 and self.line_label == "line"):
            raise InputError(f"{self.path} has more than one column called {name!r}")
        return (exact or indices)[0]

    def set_header(self, header: list[str]) -> None:
        self.header = header
        vars(self).pop("_indices_by_key", None)

    def add_column(self, name: str, values: np.ndarray) -> None:
        self.columns.append(pa.chunked_array([values]))
        self.set_header([*self.header, name])

    def keep_rows(self, mask: np.ndarray) -> None:
        if not mask.all():
            self.columns = [column.filter(mask) for column in self.columns]
            self.line_numbers = self.line_numbers[mask]

    def record_problem(self, row: int, problem: str) -> None:
        self.problems.append((int(self.line_numbers[row]), problem))

    def record_problems(self, mask: np.ndarray, describe: Callable[[int], str]) -> None:
        """Record a problem for each row in `mask`. Only those that can be listed are described."""
        rows = np.flatnonzero(mask)
        for row in rows[:MAX_REPORTED_PROBLEMS].tolist():
            self.record_problem(row, describe(row))
        self.unlisted_problem_count += max(0, len(rows) - MAX_REPORTED_PROBLEMS)

    def check(self, hint: str = "") -> None:
        """Raise an `InputError` that lists the recorded problems and `hint`, if there are any."""
        problems = list(dict.fromkeys(self.problems))  # a column may be read in two roles
        raise_problems(self.path, problems, self.line_label, self.unlisted_problem_count, hint)

    def get_cell(self, name: str, row: int) -> str:
        """Return the start of a cell's text, for a message."""
        return convert_to_text(self[name][row : row + 1])[0].as_py()[:MAX_CELL_CHARS]

    def read_strings(self, name: str, optional: bool = False) -> Column:
        """Return a column as trimmed strings. Unless `optional`, empty cells are recorded."""
        text = convert_to_text(self[name])
        if pc.any(pc.starts_with(text, "'")).as_py():  # undo `escape_cell`
            text = pc.replace_substring_regex(text, f"^'({FORMULA.pattern})", r"\1")
        if not optional:
            self.record_problems(pc.equal(text, "").to_numpy(False), lambda _: f"{name} is empty")
        return text

    def read_text(self, name: str, optional: bool = False) -> list[str]:
        """Return `read_strings` as a list, in which equal cells share one string."""
        codes, levels = factorize(self.read_strings(name, optional))
        return levels.to_numpy(False)[codes].tolist()

    def find_missing(self, text: Column) -> np.ndarray:
        """Return a mask of the trimmed strings that stand for a missing value."""
        codes = (
            f"{code:.15g}" if isinstance(code, float) else str(code) for code in self.missing_values
        )
        return find_words(text, (*MISSING_WORDS, *(code.lower() for code in codes)))

    def find_codes(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the numbers in `missing_values`, even if they were stored in float32."""
        codes = np.array([code for code in self.missing_values if not isinstance(code, str)], float)
        with np.errstate(over="ignore"):
            return np.isin(values, [*codes, *codes.astype(np.float32)])

    def parse_numbers(self, name: str) -> np.ndarray:
        """Return a column as new float64 values, with NaN for missing and invalid cells."""
        column = self[name]
        if pa.types.is_temporal(column.type):
            values = convert_to_seconds(column)
        elif is_text(column):
            values = parse_numbers(column, self.decimal_mark)
        elif pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
            values = column.cast(pa.float64(), safe=False).to_numpy()
        else:
            values = parse_numbers(convert_to_text(column), ".")
        is_usable = (np.abs(values) < MAX_MAGNITUDE) & ~self.find_codes(values)
        return np.where(is_usable, values, np.nan)

    def read_numbers(self, name: str, optional: bool = False) -> np.ndarray:
        """Return `parse_numbers`, and record invalid cells and, unless `optional`, missing ones."""
        values = self.parse_numbers(name)
        self._record_unparsed(name, values, optional, "a usable number")
        return values

    def read_dates(self, name: str, optional: bool = False) -> np.ndarray:
        """Return dates as seconds since 1970, and record cells as `read_numbers` does."""
        if pa.types.is_temporal(self[name].type):
            seconds = convert_to_seconds(self[name])
        else:
            codes, levels = factorize(convert_to_text(self[name]))
            try:
                seconds = parse_dates(pc.if_else(self.find_missing(levels), None, levels))[codes]
            except AmbiguousDateError as error:
                row = int(np.argmax(codes == error.args[0]))
                problem = "whose day or month may come first; write the dates like 2026-03-14"
                self.record_problem(row, f"{name} is {self.get_cell(name, row)!r}, {problem}")
                return np.zeros(len(self))
        self._record_unparsed(name, seconds, optional, "a number or a date like 2026-03-14")
        return seconds

    @cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark of the text columns, or None if it is unknown."""
        text_columns = [column.cast(pa.string()) for column in self.columns if is_text(column)]
        return infer_decimal_mark(text_columns, self.delimiter)

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.header):
            indices.setdefault(normalise_column_name(name), []).append(index)
        return indices

    def _record_unparsed(
        self, name: str, values: np.ndarray, optional: bool, expected: str
    ) -> None:
        is_unparsed = np.isnan(values)
        if not is_unparsed.any():
            return
        text = convert_to_text(self[name].filter(is_unparsed))
        is_missing = self.find_missing(text)
        if self.missing_values:
            is_missing |= self.find_codes(parse_numbers(text, self.decimal_mark))
        is_invalid = is_unparsed.copy()
        is_invalid[is_unparsed] = ~is_missing

        def describe_cell(row: int) -> str:
            cell = self.get_cell(name, row)
            if not is_invalid[row]:
                return f"{name} is {cell or 'empty'}, and needs {expected}"
            if re.fullmatch(AMBIGUOUS, cell):
                hint = "save the file with decimal points and no thousands marks"
                return f"{name} is {cell!r}, which may be thousands or a fraction; {hint}"
            return f"{name} is {cell!r}, not {expected}"

        self.record_problems(is_invalid if optional else is_unparsed, describe_cell)
