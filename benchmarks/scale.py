"""Seconds and peak memory of commands on small, typical and large inputs, including start-up."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import CCNF, TRAIN, measure_command, parse_options, print_table
from PIL import Image
from skimage import data

from ccnf_torch.tables.writing import format_csv

device = parse_options(__doc__).device
rng = np.random.default_rng(1)


def write_table(path, group_count, group_size, column_count):
    """Write a random table whose target has a random effect per group."""
    group = np.arange(group_count).repeat(group_size)
    x = rng.normal(size=(len(group), column_count))
    y = np.tanh(x[:, 0]) + rng.normal(0, 0.5, group_count)[group] + rng.normal(0, 0.3, len(group))
    rows = np.column_stack([group, y, x]).round(4).tolist()
    path.write_text(
        format_csv([["group", "target", *(f"x{n}" for n in range(column_count))], *rows])
    )


def generate_commands(directory):
    """Yield the name, the command line and the repeat count of each job."""
    yield "`import torch`", [sys.executable, "-c", "import torch"], 5
    yield "`ccnf --help`", [*CCNF, "--help"], 5
    portrait = Image.fromarray(data.astronaut())
    portrait.save(directory / "1.jpg")
    face = np.asarray(portrait.crop((125, 10, 325, 250)).resize((80, 96)))
    Image.fromarray(np.tile(face, (20, 25, 1))).save(directory / "500.jpg")
    for subcommand, face_count in (
        ("predict", 1),
        ("predict", 500),
        ("rank", 500),
        ("extract", 500),
    ):
        arguments = [*CCNF, subcommand, directory / f"{face_count}.jpg", "--device", str(device)]
        yield (
            f"`ccnf {subcommand}`, one photo of {face_count}",
            arguments,
            5 if face_count == 1 else 1,
        )

    for index, (model, group_count, group_size, column_count) in enumerate(
        [
            *(
                (model, group_count, 4, 6)
                for model in ("svr", "ccrf")
                for group_count in (1250, 12_500)
            ),
            *(("ccnf", group_count, 4, 6) for group_count in (10_000, 100_000)),
            *(("ccnf", 1000, 4, column_count) for column_count in (200, 2000)),
        ]
    ):
        path = directory / "table.csv"
        write_table(path, group_count, group_size, column_count)
        run, shape = (
            directory / str(index),
            f"{group_count:,} groups of {group_size}, {column_count:,} columns",
        )
        arguments = [*TRAIN, "data=table", f"data.path={path}", "cv=none"]
        yield f"`model={model} cv=none`, {shape}", [*arguments, f"model={model}", f"out={run}"], 1
        if group_count == 100_000:
            yield "`ccnf predict` on that table", [*CCNF, "predict", path, "--model", run], 1


with tempfile.TemporaryDirectory() as temp_directory:
    rows = (
        [name, *measure_command(arguments, n)]
        for name, arguments, n in generate_commands(Path(temp_directory))
    )
    print_table(["Command", "seconds", "peak MB"], rows)
