"""Comparing and listing the names of columns."""

import re
from collections.abc import Sequence
from pathlib import Path

#: Limits on the text that error messages quote.
MAX_NAME_CHARS = 30
MAX_LISTED_COLUMNS = 20


def normalise_column_name(name: str) -> str:
    """The form in which column names are compared: without case, spaces, hyphens or underscores.

    Examples:
        >>> normalise_column_name("Eyes Open") == normalise_column_name("eyes_open")
        True
    """
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def describe_missing_columns(path: Path, missing: Sequence[str], header: Sequence[str]) -> str:
    """The error message for a table that lacks the `missing` columns."""
    listing = ", ".join(name[:MAX_NAME_CHARS] for name in header[:MAX_LISTED_COLUMNS])
    if len(header) > MAX_LISTED_COLUMNS:
        listing += ", ..."
    return f"{path} has no column {' or '.join(map(repr, missing))}; its columns are: {listing}"
