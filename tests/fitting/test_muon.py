"""Muon orthogonalises its steps, and agrees with torch's implementation."""

import copy

import pytest
import torch
from torch import nn

from ccnf_torch.fitting.muon import MOMENTUM, NEWTON_SCHULZ_ITERATIONS, MuonAdamW, orthogonalise


def test_orthogonalise_keeps_singular_vectors_and_equalises_values():
    left = torch.linalg.qr(torch.randn(16, 16)).Q
    right = torch.linalg.qr(torch.randn(90, 16)).Q
    matrix = (left * torch.logspace(-1.3, 0, 16)) @ right.T
    values = left.T @ orthogonalise(matrix).float() @ right
    assert (values.diagonal() - 0.95).abs().max() < 0.35
    assert (values - values.diagonal().diag()).abs().max() < 0.1


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
def test_muon_adamw_matches_torch_across_state_reloads():
    layer = nn.Conv2d(6, 8, 3)
    options = {"lr": 0.01, "weight_decay": 0.5}
    start = layer.weight.detach().flatten(1).clone()
    weight = nn.Parameter(start.clone())
    bias = nn.Parameter(layer.bias.detach().clone())
    muon = {
        "momentum": MOMENTUM,
        "ns_steps": NEWTON_SCHULZ_ITERATIONS,
        "adjust_lr_fn": "match_rms_adamw",
    }
    references = torch.optim.Muon([weight], **options, **muon), torch.optim.AdamW([bias], **options)
    muon_adamw = MuonAdamW(layer.parameters(), **options)
    for _ in range(5):
        weight.grad = torch.randn_like(weight)
        bias.grad = torch.randn_like(bias)
        layer.weight.grad = weight.grad.view(8, 6, 3, 3).clone()
        layer.bias.grad = bias.grad.clone()
        for optimizer in (muon_adamw, *references):
            optimizer.step()
        state = copy.deepcopy(muon_adamw.state_dict())
        muon_adamw = MuonAdamW(layer.parameters(), **options)
        muon_adamw.load_state_dict(state)
    torch.testing.assert_close(layer.bias, bias)
    assert (layer.weight.flatten(1) - weight).norm() < 0.05 * (weight - start).norm()
