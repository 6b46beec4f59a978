"""The `ccnf predict` command, which scores photos, videos or a table."""

__lazy_modules__ = ["ccnf_torch.cli.predict_media"]

from argparse import Namespace
from itertools import chain
from pathlib import Path

from ..core.files import expand_globs
from ..errors import InputError
from ..inference.checkpoint import resolve_checkpoint_path
from ..inference.predictor import TablePredictor, load
from ..inference.tables import list_output_columns, predict_table
from ..tables import suffixes
from .output_guard import OutputGuard
from .predict_media import predict_media


def run(options: Namespace) -> int:
    """Write the predictions, and return 1 if any file could not be scored or drawn."""
    predictor = load(options.model, options.device)
    paths = expand_globs(options.paths)
    # Only a model that was trained on a table has `columns`.
    if predictor.header.columns or all(path.suffix.lower() in suffixes.SUFFIXES for path in paths):
        return _predict_table(predictor, paths, options)
    return predict_media(predictor, paths, options)


def _predict_table(predictor: TablePredictor, paths: list[Path], options: Namespace) -> int:
    if len(paths) > 1 or options.draw or options.resume or options.shard != slice(None):
        raise InputError("a table is predicted on its own, without --draw, --resume or --shard")
    if options.output and options.output.suffix.lower() in suffixes.PARQUET | suffixes.EXCEL:
        raise InputError(f"predictions are written as CSV, so {options.output} is the wrong name")
    inputs = [*paths, resolve_checkpoint_path(options.model)]
    if options.graph:
        inputs.append(options.graph)
    with OutputGuard(inputs, options.overwrite) as guard:
        guard.claim(options.output, "predict TABLE")
        table, added = predict_table(predictor.checkpoint, paths[0], options.known, options.graph)
        header = [*table.header, *added]
        columns = [*list_output_columns(table), *added.values()]
        guard.write_table(options.output, chain([header], zip(*columns, strict=True)))
    return 0
