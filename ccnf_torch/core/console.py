"""Log messages and progress bars, on standard error."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def log_message(message: str) -> None:
    """Write `message` to standard error, without breaking a progress bar."""
    tqdm.write(message, sys.stderr)


def track_progress[T](items: Iterable[T], total: int | None, unit: str = "photo") -> Iterable[T]:
    """Iterate over `items`, with a progress bar if standard error is a terminal."""
    return tqdm(items, total=total, unit=f" {unit}s", disable=None, leave=False)
