"""Checkpoints of version 0.2.0 give the predictions that they gave in that version."""

import lzma
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import ccnf_torch
from ccnf_torch.inference.checkpoint import load_checkpoint
from ccnf_torch.samples import Samples

DIRECTORY = Path(__file__).with_name("format2")
TABLE_MODELS = ["ccnf-map", "ccnf-typed-graph", "ccrf-chain", "linear-targets", "svr-targets"]


def decompress_file(name, output_directory):
    path = output_directory / name
    path.write_bytes(lzma.decompress((DIRECTORY / f"{name}.xz").read_bytes()))
    return path


@pytest.mark.parametrize("name", TABLE_MODELS)
def test_table_predictions_match_release(name, tmp_path):
    predictor = ccnf_torch.load(decompress_file(f"{name}.safetensors", tmp_path))
    table = pd.read_csv(DIRECTORY / f"{name}.table.csv.xz")
    edge_path = DIRECTORY / f"{name}.edges.csv.xz"
    graph = pd.read_csv(edge_path) if edge_path.exists() else None

    prior = predictor(table, graph=graph)
    conditional = predictor(table, graph=graph, known=predictor.header.columns.targets)

    expected = pd.read_csv(DIRECTORY / f"{name}.predictions.csv.xz")
    actual = prior.join(conditional.add_prefix("given_"))[list(expected)]
    assert predictor.header.format == 2
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9, atol=1e-9)


def test_colour_network_predictions_match_release(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ccnf_torch.face_models.network.get_inference_dtype", lambda _: torch.float32
    )
    model = load_checkpoint(decompress_file("deep_ccnf-colour.safetensors", tmp_path)).model
    expected = load_file(decompress_file("deep_ccnf-colour.answers", tmp_path))

    outputs = model(Samples.unlabelled(expected.pop("x"), expected.pop("group")))

    actual = {
        f"{name}.{field}": tensor
        for name, output in outputs.items()
        for field, tensor in output.get_tensors().items()
    }
    torch.testing.assert_close(actual, expected, rtol=2e-5, atol=2e-5)
