"""The subcommands of the `ccnf` command and their options."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import __version__


def _parse_shard(text: str) -> slice:
    """Parse "i/n" as the slice of every nth file, starting from file i."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ArgumentTypeError(f"{text!r} is not i/n with i from 0 to n - 1")
    return slice(int(match[1]), None, int(match[2]))


def _make_range_parser(
    number_type: type, low: float, high: float = math.inf
) -> Callable[[str], float]:

    def parse_number(text: str) -> float:
        value = number_type(text)
        if not low <= value <= high:
            raise ArgumentTypeError(f"{text} is not between {low} and {high}")
        return value

    parse_number.__name__ = "number"  # argparse reports "invalid number value"
    return parse_number


SHARED_ARGUMENTS: dict[str, dict[str, Any]] = {
    "paths": {"nargs": "+", "type": Path, "metavar": "PATH", "help": "files or directories"},
    "--model": {"default": "smile", "help": "a pretrained model, a file or a run directory"},
    "--device": {"default": "auto", "help": "auto, cpu, cuda, cuda:1 or mps"},
    "--output": {"type": Path, "metavar": "FILE", "help": "write here, not to standard output"},
    "--shard": {
        "type": _parse_shard,
        "default": slice(None),
        "metavar": "I/N",
        "help": "take every Nth file, starting at the zero-based index I",
    },
    "--resume": {"action": "store_true", "help": "keep the rows in -o, and skip finished inputs"},
    "--overwrite": {"action": "store_true", "help": "also replace edited or unrelated files"},
    "--graph": {"type": Path, "metavar": "FILE", "help": "a table's edges, for edges=graph"},
    "--known": {"metavar": "COLUMNS", "help": "a table's labels to hold fixed, such as a,b"},
}


def build_parser() -> ArgumentParser:
    """Build the parser of the `ccnf` command."""
    root = ArgumentParser("ccnf", description="Smile scores for everyone in a group photo.")
    root.add_argument("--version", action="version", version=__version__)
    subparsers = root.add_subparsers(dest="verb", required=True, metavar="VERB")

    def add_subcommand(name: str, summary: str) -> ArgumentParser:
        return subparsers.add_parser(name, help=summary, description=summary.capitalize() + ".")

    _define_predict(add_subcommand("predict", "score photos, videos or a table"))
    _define_rank(add_subcommand("rank", "group photos into moments and pick the best of each"))
    _define_evaluate(add_subcommand("evaluate", "score a model against labels"))
    _define_extract(add_subcommand("extract", "list faces, landmarks and features, ready to label"))
    _define_compare(add_subcommand("compare", "tabulate runs and the differences between them"))
    info = add_subcommand("info", "show what a model is and how it scored")
    info.add_argument("model", nargs="?", **SHARED_ARGUMENTS["--model"])
    return root


def _add_shared_arguments(parser: ArgumentParser, *names: str) -> None:
    for name in names:
        flags = ("-o", name) if name == "--output" else (name,)
        parser.add_argument(*flags, **SHARED_ARGUMENTS[name])


def _define_predict(parser: ArgumentParser) -> None:
    _add_shared_arguments(parser, "paths", "--model", "--device", "--output", "--overwrite")
    _add_shared_arguments(parser, "--shard", "--resume", "--graph", "--known")
    add = parser.add_argument
    add("--draw", type=Path, metavar="DIR", help="write copies with boxes and scores")
    add(
        "--fps",
        type=_make_range_parser(float, 0.001),
        help="score at most this many frames a second",
    )
    add(
        "--smoothing",
        type=_make_range_parser(float, 0, 10),
        metavar="SECONDS",
        help="the time constant for smoothing a video's scores; 0 turns it off",
    )
    add("--timeline", type=Path, metavar="FILE", help="write a page of video smiles over time")


def _define_rank(parser: ArgumentParser) -> None:
    _add_shared_arguments(parser, "paths", "--model", "--device", "--output", "--overwrite")
    add = parser.add_argument
    add(
        "--top",
        type=_make_range_parser(int, 1),
        metavar="N",
        help="keep only the best N moments' picks",
    )
    add("--html", type=Path, metavar="FILE", help="write a page for reviewing the picks")
    add("--picks", type=Path, metavar="FILE", help="apply the picks saved from the review page")
    add("--xmp", action="store_true", help="give the picks stars in XMP sidecars")
    add(
        "--stars",
        type=_make_range_parser(int, 1, 5),
        metavar="N",
        help="the stars for --xmp (default 4)",
    )
    add("--replace-ratings", action="store_true", help="let --xmp replace existing ratings")
    add("--copy", type=Path, metavar="DIR", help="copy the picks with their RAWs and sidecars")
    add(
        "--weighting",
        choices=["weighted", "mean"],
        default="weighted",
        help="weight faces by size and position (default), or all equally",
    )


def _define_evaluate(parser: ArgumentParser) -> None:
    _add_shared_arguments(parser, "--model", "--device", "--graph", "--known")
    parser.add_argument("labels", type=Path, help="a CSV of labels, or a class directory tree")


def _define_extract(parser: ArgumentParser) -> None:
    _add_shared_arguments(
        parser, "paths", "--device", "--output", "--overwrite", "--shard", "--resume"
    )
    add = parser.add_argument
    add("--features", default="hrff", help="hrff (default), lbp, lpq, phog or hog")
    add("--detector", default="yunet", help="yunet (default), mtcnn or viola_jones")
    add("--landmarks", default="mesh", help="mesh (default) or fan")


def _define_compare(parser: ArgumentParser) -> None:
    _add_shared_arguments(parser, "--overwrite")
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="DIR", help="the directories of runs or sweeps")
    add("-o", "--output", type=Path, metavar="FILE", help="also write the tables as Markdown")
    add("--plot", type=Path, metavar="FILE", help="write a PNG of the score by swept parameter")
