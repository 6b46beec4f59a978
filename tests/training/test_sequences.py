"""CCRF objectives on realistic sequences."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ccnf_torch.inference.checkpoint import load_checkpoint

from ..helpers import read_column, read_csv, train, write_csv


def make_sequences(count, frames, seed=0):
    """Piecewise-constant labels, and inputs with autocorrelated errors and a wrong scale."""
    rng, rows = np.random.default_rng(seed), [["group", "time", "target", "guess"]]
    for video in range(count):
        segment_index = np.cumsum(rng.random(frames) < 1 / 60)
        y = rng.choice(6, frames, p=[0.45, 0.2, 0.15, 0.1, 0.07, 0.03])[segment_index]
        drift = lfilter([0.14], [1, -0.96], rng.normal(size=frames))
        noisy_input = 0.3 + 0.7 * y + drift + rng.normal(0, 0.2, frames)
        rows += zip([video] * frames, np.arange(frames) / 20, y, noisy_input.round(4), strict=True)
    return rows


@pytest.mark.slow
def test_per_node_objective_improves_on_inputs_and_joint_does_not(tmp_path):
    path = write_csv(tmp_path / "t.csv", make_sequences(8, 600))
    options = "data=table", f"data.path={path}", "model=ccrf", "model.regressor=none", "edges=chain"
    rows = read_csv(path)
    input_mse = np.mean((read_column(rows, "guess") - read_column(rows, "target")) ** 2)
    published = "model.objective=joint", "model.affine=false", "cv.inner=0"
    joint, default = (
        train(tmp_path / "joint", *options, *published),
        train(tmp_path / "ours", *options),
    )
    print(f"inputs {input_mse:.3f}, joint {joint['mse']:.3f}, default {default}")
    assert (
        default["mse"] < min(input_mse, default["mse_without_edges"]) and input_mse < joint["mse"]
    )
    assert default["coverage90"] == pytest.approx(0.9, abs=0.03)
    assert load_checkpoint(tmp_path / "ours").header.model["objective"] == "per_node"


def test_edges_that_increase_error_are_disabled(tmp_path):
    path = write_csv(tmp_path / "t.csv", make_sequences(4, 600))
    options = "data=table", f"data.path={path}", "model=ccrf", "model.regressor=none", "edges=chain"
    train(tmp_path / "run", *options, "model.objective=joint", "model.penalties.beta=0", "cv=inner")
    assert load_checkpoint(tmp_path / "run").header.model["use_edges"] is False
