"""Comparison with reference values from the CCNF authors' implementation."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch

from ccnf_torch.crf import CCNF, CCRF, ChainEdge, SimilarityEdge

CASES = json.loads((Path(__file__).parents[1] / "reference/crf.json").read_text())
GROUPS = [SimilarityEdge(delta=2)]
CHAINS = [ChainEdge(1), ChainEdge(2), ChainEdge(1, sparsity=True)]
assert_close = partial(torch.testing.assert_close, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "edges", "solver"),
    [
        ("ccnf_groups", GROUPS, "eigenbasis"),
        ("ccnf_groups", GROUPS, "cholesky"),
        ("ccrf_groups", GROUPS, "eigenbasis"),
        ("ccrf_groups", GROUPS, "cholesky"),
        ("ccnf_chains", CHAINS, "banded"),
        ("ccnf_chains", CHAINS, "cholesky"),
        ("ccnf_chains", CHAINS, "sparse"),
        ("ccnf_groups", GROUPS, "sparse"),
    ],
)
def test_matches_reference_implementation(name, edges, solver):
    case = {k: torch.tensor(v, dtype=torch.float64) for k, v in CASES[name].items() if k != "edges"}
    state = {"crf.log_alpha": case["alpha"].log(), "crf.log_beta": case["beta"].log()}
    if "weight" in case:
        model = CCNF(3, 4, edges, solver).double()
        state |= {"theta.weight": case["weight"], "theta.bias": case["bias"]}
    else:
        model = CCRF(3, edges, solver=solver).double()
    model.load_state_dict(state)

    p = model(case["x"], case["group"].long())
    total = p.log_prob(case["y"]).sum()
    assert p.solver.name == solver
    assert_close(total, case["log_likelihood"])
    assert_close(p.mean, case["mean"])
    if "weight" in case:
        total.backward()
        assert_close(p.variance, case["variance"])
        assert_close(model.crf.log_alpha.grad / case["alpha"], case["d_alpha"])
        assert_close(model.crf.log_beta.grad / case["beta"], case["d_beta"])
        assert_close(model.theta.weight.grad, case["d_weight"])
        assert_close(model.theta.bias.grad, case["d_bias"])
