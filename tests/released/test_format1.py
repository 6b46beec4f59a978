"""Checkpoints of format 1 give their recorded predictions from the same features."""

import lzma
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load

from ccnf_torch.inference.checkpoint import load_checkpoint
from ccnf_torch.samples import Samples

DIRECTORY = Path(__file__).with_name("format1")
NAMES = sorted(path.name.removesuffix(".answers.xz") for path in DIRECTORY.glob("*.answers.xz"))


def read_decompressed(name):
    return lzma.decompress((DIRECTORY / name).read_bytes())


def extract_checkpoint(name, output_directory):
    path = output_directory / f"{name}.safetensors"
    path.write_bytes(read_decompressed(f"{name}.safetensors.xz"))
    return path


def assert_matches_stored(answer, stored, prefix):
    for field, value in answer.main.get_tensors().items():
        tolerance = 1e-9 if value.dtype == torch.float64 and stored["x"].shape[1] < 10 else 1e-4
        expected = stored[f"{prefix}.{field}"]
        torch.testing.assert_close(value, expected, rtol=tolerance, atol=tolerance)


def test_every_model_type_has_a_checkpoint(tmp_path):
    model_types = {
        load_checkpoint(extract_checkpoint(name, tmp_path)).header.model["type"] for name in NAMES
    }
    assert model_types == {
        "ccnf",
        "ccrf",
        "svr",
        "deep_ccnf",
        "fisherface",
        "svm",
        "hybrid",
        "softmax",
    }


def test_checkpoint_keeps_its_training_detector(tmp_path):
    pipelines = (
        load_checkpoint(extract_checkpoint(name, tmp_path)).header.pipeline for name in NAMES
    )
    assert {specs["detector"]["type"] for specs in pipelines if specs} == {"yunet_exhaustive"}


@pytest.mark.parametrize("name", NAMES)
def test_predictions_match_release(name, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ccnf_torch.face_models.network.get_inference_dtype", lambda _: torch.float32
    )
    checkpoint = load_checkpoint(extract_checkpoint(name, tmp_path))
    stored = load(read_decompressed(f"{name}.answers.xz"))
    structure = {key: stored.get(key) for key in ("time", "edge_index", "edge_weight")}
    samples = replace(Samples.unlabelled(stored["x"], stored["group"]), **structure)
    model, samples = checkpoint.model, checkpoint.header.arrange_inputs(samples)

    assert_matches_stored(model(samples), stored, "answer")
    if "known" in stored:
        assert_matches_stored(model(replace(samples, y=stored["known"])), stored, "given")
