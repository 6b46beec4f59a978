"""The `ccnf compare` command, which tabulates and plots training runs."""

from argparse import Namespace

from ..core.console import log_message
from ..core.files import expand_globs
from ..report.comparison import RUN_FILES, find_runs, format_comparison
from ..report.sweep import plot_sweep
from .output_guard import OutputGuard


def run(options: Namespace) -> int:
    """Compare the runs, and return 1 if any of them could not be read."""
    runs, errors = find_runs(expand_globs(options.runs))
    inputs = [training_run.folder / name for training_run in runs for name in RUN_FILES]
    with OutputGuard(inputs, options.overwrite) as guard:
        guard.claim(options.output, "compare")
        guard.claim(options.plot, "compare --plot")
        if runs:
            text = format_comparison(runs)
            if options.output:
                guard.write(options.output, text + "\n")
            print(text)
            if options.plot:
                guard.write(options.plot, plot_sweep(runs))
    for error in errors:
        log_message(error)
    return int(bool(errors))
