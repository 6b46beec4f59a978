import pytest

from ccnf_torch.training.defaults import load_defaults
from ccnf_torch.training.overrides import compose_settings


@pytest.mark.parametrize("model", ["ccnf", "ccrf", "linear", "svr"])
@pytest.mark.parametrize("edges", ["none", "group", "neighbours", "chain,graph,similarity"])
def test_defaults_match_hydra_composition(model, edges):
    choices = {"data": ["table"], "model": [model], "edges": edges.split(","), "cv": ["inner"]}
    expected = compose_settings(["data=table", f"model={model}", f"edges=[{edges}]", "cv=inner"])
    assert load_defaults(choices) == expected
