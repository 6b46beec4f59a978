"""Errors in the user's input, which the commands show as a message without a traceback."""

import logging
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

MAX_REPORTED_PROBLEMS = 50


class InputError(ValueError):
    """A file, an option or a combination of options that cannot be used."""


class FileError(InputError):
    """A file that cannot be read. The message is only the cause, to fit in a `status` cell."""


class ImageError(FileError):
    """A image that cannot be read."""


class VideoError(FileError):
    """A video that cannot be read, or not all of it."""


def collapse_whitespace(text: object) -> str:
    """Replace each run of whitespace in `text` with one space."""
    return " ".join(str(text).split())


def describe_failure(error: Exception, source: object) -> str:
    """Return the `status` text for a file that failed, in a batch that continues.

    An `InputError` that is not a `FileError` would affect every file, and is re-raised. Any other
    exception is a bug: it is reported as an internal error, and its traceback is logged.

    Examples:
        >>> describe_failure(ImageError("empty file"), "a.jpg")
        'empty file'
    """
    if isinstance(error, FileError):
        return str(error)
    if isinstance(error, InputError):
        raise error
    logging.getLogger(__package__).error("internal error on %s", source, exc_info=error)
    return f"internal error: {type(error).__name__}: {collapse_whitespace(error)}"


def raise_problems(
    source: object,
    problems: Sequence[tuple[int, str]],
    index_name: str = "line",
    unlisted_count: int = 0,
    hint: str = "",
) -> None:
    """Raise one `InputError` that lists the (line number, description) `problems`, if any.

    `source` names the file, and `index_name` is what the numbers count, such as "line" or "row".
    `unlisted_count` counts further problems, and `hint` is the message's last line.
    """
    if not problems:
        return
    shown = sorted(problems)[:MAX_REPORTED_PROBLEMS]
    lines = [f"  {index_name} {line}: {problem}" for line, problem in shown]
    unlisted_count += len(problems) - len(shown)
    if unlisted_count:
        lines.append(f"  and {unlisted_count:,} more")
    raise InputError("\n".join([f"{source} cannot be used:", *lines, hint]).rstrip())


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package, or raise `InputError` with the command that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{module} cannot be imported ({error}). "
            f'In the ccnf-torch directory, run: pip install ".[{extra}]"'
        ) from error
