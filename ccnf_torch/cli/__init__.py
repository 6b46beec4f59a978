"""The `ccnf` command. Subcommands are imported on demand, so `--help` does not load PyTorch."""

__lazy_modules__ = ["ccnf_torch.crf"]

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from ..crf import FactorisationError, GraphTooLargeError
from ..errors import InputError
from .parser import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `ccnf`. Return 0 on success, 1 if any input is unusable, or 130 after Ctrl-C."""
    options = build_parser().parse_args(arguments)
    subcommand = import_module(f".{options.verb}", __name__)

    # Pillow warns about malformed metadata without naming the file, and still decodes the pixels.
    warnings.filterwarnings("ignore", module="PIL")
    try:
        return subcommand.run(options)
    except BrokenPipeError:  # a reader such as `head` has closed standard output
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, FactorisationError, GraphTooLargeError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
