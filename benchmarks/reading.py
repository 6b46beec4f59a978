"""CPU seconds and peak memory until a node table and an edge list are ready to fit."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import parse_options, print_table

ROW_COUNTS = (200_000, 2_000_000)
ROUND_COUNT = 3
ID_FORMATS = {"Numbers": None, "Ids such as n17": "n{}", "Other text ids": "{:x}z"}
#: Prints the CPU seconds and the peak MB beyond the imports of one method, in a new process.
WORKER = """
import resource, sys, time
from pathlib import Path
import pandas
from ccnf_torch.training.config import parse_config
from ccnf_torch.training.overrides import compose_settings
from ccnf_torch.training.run import Run
from ccnf_torch.training.run_directory import RunDirectory
method, nodes, edges = sys.argv[1:]
options = ["data=table", "model=linear", "edges=graph", f"data.path={nodes}", f"data.graph={edges}"]
settings = compose_settings([*options, "device=cpu"])
memory, start = resource.getrusage(0).ru_maxrss, time.process_time()
if method == "pandas":
    tables = pandas.read_csv(nodes), pandas.read_csv(edges)
else:
    run = Run(parse_config(settings), RunDirectory(Path(nodes).with_name("run"), settings))
print(time.process_time() - start, (resource.getrusage(0).ru_maxrss - memory) / 1024)
"""

parse_options(__doc__)


def write_tables(directory, row_count, id_format):
    """Write a node table and as many random edges. `id_format` adds ids and a category."""
    generator = np.random.default_rng(0)
    nodes = pd.DataFrame(
        generator.normal(size=(row_count, 5)).round(4), columns=[*"abcd", "target"]
    )
    edges = pd.DataFrame(
        generator.integers(row_count, size=(row_count, 2)), columns=["source", "target"]
    )
    if id_format:
        ids = np.array([id_format.format(row) for row in range(row_count)])
        nodes["node"] = ids
        nodes["kind"] = generator.choice(["flat", "house", "barn"], row_count)
        nodes.loc[::50, "a"] = np.nan
        edges = edges.apply(ids.take)
    paths = directory / "nodes.csv", directory / "edges.csv"
    for table, path in zip((nodes, edges), paths, strict=True):
        table.to_csv(path, index=False)
    return paths


def measure_method(method, paths):
    """Return the CPU seconds and the peak MB of one run of `WORKER`."""
    command = [sys.executable, "-c", WORKER, method, *paths]
    return list(map(float, subprocess.check_output(command).split()))


def generate_rows(directory):
    """Yield the medians of alternating rounds."""
    for kind, id_format in ID_FORMATS.items():
        for row_count in ROW_COUNTS:
            paths = write_tables(directory, row_count, id_format)
            rounds = [
                [measure_method(m, paths) for m in ("pandas", "ours")] for _ in range(ROUND_COUNT)
            ]
            (peer_seconds, _), (seconds, megabytes) = np.median(rounds, 0).tolist()
            yield kind, row_count, peer_seconds, seconds, seconds / peer_seconds, megabytes


with tempfile.TemporaryDirectory() as directory:
    header = ["Columns", "Rows and edges", "pandas.read_csv, s", "Ours, s", "Ratio", "Our MB"]
    print_table(header, generate_rows(Path(directory)))
