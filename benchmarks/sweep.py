"""Eight jobs, run serially and in parallel under joblib."""

import json
import tempfile
from pathlib import Path

from common import TRAIN, measure_command, parse_options, print_table

sweep = [*TRAIN, "-m", f"device={parse_options(__doc__).device}", "model=ccrf", "seed=range(8)"]
with tempfile.TemporaryDirectory() as temp_directory:
    launchers = "basic", "joblib"
    times = [
        measure_command([*sweep, f"hydra/launcher={n}", f"out={temp_directory}/{n}"])[0]
        for n in launchers
    ]
    scores = [
        [
            json.loads(Path(temp_directory, n, f"{job}/metrics.json").read_text())["mse"]
            for job in range(8)
        ]
        for n in launchers
    ]
assert scores[0] == scores[1], scores
print_table(
    ["Launcher", "seconds", "of serial"],
    ([n, t, t / times[0]] for n, t in zip(launchers, times, strict=True)),
)
