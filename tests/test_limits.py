"""Input above a documented limit gives an error that names it, under memory and CPU rlimits."""

import json
import resource
import sys

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ccnf_torch.inference.checkpoint import KEY, resolve_checkpoint_path

from .helpers import CCNF, build_train_command, run_process, write_csv, write_huge_png

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs rlimits")]


def run_expecting_error(command, directory):
    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (40, 40))

    result = run_process(command, cwd=directory, preexec_fn=set_resource_limits)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    return result.stderr


def train_expecting_error(directory, *options):
    return run_expecting_error(
        build_train_command("data=table", "data.path=t.csv", "threads=1", *options), directory
    )


def write_group(directory, size):
    rows = [["all", n % 7, n % 5] for n in range(size)]
    write_csv(directory / "t.csv", [["group", "target", "a"], *rows])


def test_table_size_limit(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(9 * 10**9)
    assert "limit of 8 GB" in train_expecting_error(tmp_path)


def test_photo_pixel_limit(tmp_path):
    path = write_huge_png(tmp_path / "huge.png", 20_000)
    assert "limit of 250 megapixels" in run_expecting_error([*CCNF, "predict", path], tmp_path)


def test_fully_connected_group_size_limit(tmp_path):
    write_group(tmp_path, 200_000)
    message = train_expecting_error(tmp_path, "cv=none")
    assert "100,000,000" in message and "chain" in message.lower()


def test_graph_with_long_range_edges_is_within_limits(tmp_path):
    write_group(tmp_path, 200_000)
    write_csv(tmp_path / "e.csv", [["source", "target"], [0, 1], [5, 20_000]])
    options = "cv=none", "edges=graph", "data.graph=e.csv", "optimizer.iterations=2", "out=run"
    result = run_process(
        build_train_command("data=table", "data.path=t.csv", *options), cwd=tmp_path
    )
    assert result.returncode == 0 and (tmp_path / "run/model.safetensors").exists()


@pytest.mark.parametrize(("inputs", "neurons"), [(6, 10**9), (10**9, 10), (10**6, 4096)])
def test_checkpoint_with_huge_declared_size_is_rejected(tmp_path, inputs, neurons):
    source = resolve_checkpoint_path("smile-hrff")
    with safe_open(source, "pt") as file:
        header = json.loads(file.metadata()[KEY])
    header["inputs"], header["model"]["neurons"] = inputs, neurons
    save_file(load_file(source), tmp_path / "m", {KEY: json.dumps(header)})
    message = run_expecting_error([*CCNF, "info", "m"], tmp_path)
    assert "damaged" in message and "allocate" not in message
