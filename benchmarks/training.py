"""CPU time and error of whole default runs, side by side with another checkout of this project.

The two checkouts run alternately in this environment, so that a change of load affects both.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
from common import parse_options, print_table

SEEDS = range(3)


def measure_run(checkout, overrides, thread_count):
    """Return the CPU seconds of `train.py` in `checkout`, including start-up, and its MSE."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": str(thread_count)}
    with tempfile.TemporaryDirectory() as temp_directory:
        out = Path(temp_directory, "run")
        command = [sys.executable, "train.py", *overrides, f"out={out}"]
        start = get_child_seconds()
        subprocess.run(command, cwd=checkout, env=environment, check=True, capture_output=True)
        return get_child_seconds() - start, json.loads((out / "metrics.json").read_text())["mse"]


def get_child_seconds():
    """Return the user and system time of all child processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare_runs(name, overrides, settings):
    """Yield a table row for each seed, and one for the mean."""
    checkouts = settings.baseline.resolve(), Path(__file__).resolve().parents[1]
    overrides = [*overrides, f"device={settings.device}"]
    results = []
    for seed in SEEDS:
        arguments = [*overrides, f"seed={seed}"]
        results.append([measure_run(path, arguments, settings.threads) for path in checkouts])
        yield format_row(f"{name}, seed {seed}", *results[-1])
    yield format_row(f"{name}, mean", *np.mean(results, 0).tolist())


def format_row(name, baseline, ours):
    """Format two pairs of CPU seconds and MSE."""
    ratio = f"{ours[0] / baseline[0]:.3f}"
    return name, baseline[0], ours[0], ratio, f"{baseline[1]:.4f}", f"{ours[1]:.4f}"


def main():
    """Compare the default runs on the bundled faces and on the US counties."""
    settings = parse_options(
        __doc__,
        baseline="a checkout of the version to compare with",
        directory="holds counties.csv and counties-edges.csv",
    )
    directory = settings.directory.resolve()
    runs = {
        "open-groups": ["model=ccnf", "features=hrff"],
        "US counties": [
            "data=table",
            f"data.path={directory / 'counties.csv'}",
            "data.columns.target=election",
            "edges=graph",
            f"data.graph={directory / 'counties-edges.csv'}",
        ],
    }
    header = ["Run", "baseline, CPU s", "ours, CPU s", "ratio", "baseline's MSE", "our MSE"]
    print_table(header, chain.from_iterable(compare_runs(*run, settings) for run in runs.items()))


if __name__ == "__main__":
    main()
