import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ccnf_torch.errors import InputError
from ccnf_torch.fitting.search import Search, flatten_spec
from ccnf_torch.inference.checkpoint import (
    KEY,
    list_pretrained_models,
    load_checkpoint,
    resolve_checkpoint_path,
)

SMALL_CHECKPOINT = resolve_checkpoint_path("smile-hrff")
with safe_open(SMALL_CHECKPOINT, "pt") as file:
    HEADER = json.loads(file.metadata()[KEY])


def write_modified(path, changes=(), **tensors):
    header = Search(HEADER, []).pin(dict(changes))
    save_file(load_file(SMALL_CHECKPOINT) | tensors, path, {KEY: json.dumps(header)})


@pytest.mark.parametrize("name", list_pretrained_models())
def test_pretrained_model_round_trips(name, tmp_path):
    state = torch.get_rng_state()
    first = load_checkpoint(name)
    first.save(tmp_path / "model.safetensors")
    second = load_checkpoint(tmp_path)
    assert second.header == first.header and torch.get_rng_state().equal(state)
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "not a file, a run directory or one of .*smile"),
        (lambda path: path.mkdir(), "not a finished run"),
        (lambda path: path.touch(), "not a checkpoint"),
        (lambda path: path.write_bytes(SMALL_CHECKPOINT.read_bytes()[:-9]), "truncated"),
        (lambda path: torch.save({}, path), "is a pickle"),
        (lambda path: save_file({"a": torch.ones(1)}, path), "not a ccnf-torch checkpoint"),
        (lambda path: write_modified(path, {"format": 4}), "has format 4.*upgrade"),
        (lambda path: write_modified(path, {"model.type": "os.system"}), "damaged.*unknown"),
        (lambda path: write_modified(path, {"model.neurons": 10**9}), "damaged"),
        (lambda path: write_modified(path, {"pipeline.features.type": "lbp"}), "damaged"),
        (lambda path: write_modified(path, scale=torch.tensor(torch.nan)), "not finite"),
        (lambda path: write_modified(path, **{"scaler.mean": torch.ones(5)}), "damaged"),
    ],
)
def test_invalid_checkpoint_raises_one_line_error(tmp_path, write, message):
    path = tmp_path / "model"
    write(path)
    with pytest.raises(InputError, match=message) as exc_info:
        load_checkpoint(path)
    assert "\n" not in str(exc_info.value)


def test_run_with_pretrained_name_is_ambiguous(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_checkpoint(SMALL_CHECKPOINT).save(tmp_path / "smile/model.safetensors")
    assert load_checkpoint("./smile").header.inputs == 6
    with pytest.raises(InputError, match=r"use \./smile or"):
        load_checkpoint("smile")


def test_non_finite_values_are_never_saved(tmp_path):
    checkpoint = load_checkpoint(SMALL_CHECKPOINT)
    checkpoint.model.scale.fill_(torch.nan)
    with pytest.raises(InputError, match="not finite"):
        checkpoint.save(tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())


HEADER_KEYS = sorted(
    {".".join(k.split(".")[:n]) for k, _ in flatten_spec(HEADER) for n in range(1, 5)}
)
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "svr", "hog"])
)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.just("type"), SCALARS)


@settings(max_examples=200)
@given(st.sampled_from(HEADER_KEYS), VALUES)
def test_fuzzed_header_loads_or_raises_input_error(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    write_modified(path, {key: value})
    try:
        checkpoint = load_checkpoint(path)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert checkpoint.model.task.inputs == 6
