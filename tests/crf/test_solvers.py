"""Every solver against the dense oracle, in value and gradient."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import MultivariateNormal

from ccnf_torch.crf import ChainEdge, GaussianCRF, GraphEdge, GroupEdge, SimilarityEdge

from . import oracle

SPARSE = [
    ChainEdge(),
    ChainEdge(2, 0.5),
    ChainEdge(3),
    ChainEdge(sparsity=True),
    GraphEdge(),
    GraphEdge(normalised=True),
]
ALL = [*SPARSE, GroupEdge(), SimilarityEdge(0.7), SimilarityEdge(sparsity=True)]
#: For each solver, a strategy that draws lists of edges that the solver accepts.
EDGES = {
    "auto": st.lists(st.sampled_from(ALL), max_size=2),
    "cholesky": st.lists(st.sampled_from(ALL), min_size=1, max_size=3),
    "banded": st.just([ChainEdge()]) | st.lists(st.sampled_from(SPARSE), min_size=1, max_size=3),
    "sparse": st.lists(st.sampled_from(ALL), min_size=1, max_size=3),
    "eigenbasis": st.sampled_from(
        [[edge] for edge in ALL]
        + [[GroupEdge(), edge] for edge in ALL if not edge.sparsity and not edge.normalised]
    ),
}


@st.composite
def draw_problem(draw, solver):
    """Draw a small layer, its inputs, and labels of which none, some or all are unknown."""
    torch.manual_seed(draw(st.integers(0, 2**20)))
    sizes = torch.tensor(draw(st.lists(st.integers(1, 9), min_size=1, max_size=4)))
    # The groups' ids have gaps, and one is negative.
    group = (5 * torch.arange(len(sizes)) - 3).repeat_interleave(sizes)
    n = len(group)
    if draw(st.booleans()):
        group = group[torch.randperm(n)]
    targets = 1 if solver in ("banded", "eigenbasis") else draw(st.sampled_from([1, 1, 2, 3]))
    form = draw(st.sampled_from(["smooth", "residual"]))
    crf = GaussianCRF(draw(EDGES[solver]), 2, solver, targets=targets, form=form).double()
    shape = (n, targets) if targets > 1 else (n,)
    with torch.no_grad():
        for parameter in crf.parameters():
            parameter.normal_(0, 0.3)
        crf.log_beta.normal_(draw(st.integers(-6, 6)) * math.log(10), 0.3)

    learned = solver != "eigenbasis" and draw(st.booleans())
    pairs = torch.randint(n, (2, 3 * n))
    pairs = pairs[:, group[pairs[0]] == group[pairs[1]]]
    structure = {
        "x": torch.randn(n, 2).double()[torch.randint(n, (n,))].requires_grad_(learned),
        "time": torch.randint(12, (n,)).double() if draw(st.booleans()) else None,
        "edge_index": pairs,
        "edge_weight": torch.rand(pairs.shape[1]).double().requires_grad_(learned),
        "confidence": (torch.rand(n).double() + 0.2).requires_grad_() if learned else None,
    }
    y = torch.randn(shape).double()
    y[torch.rand(shape) < draw(st.sampled_from([0, 0, 0.4, 1]))] = math.nan
    h = torch.randn(*shape, 2).double().requires_grad_()
    return crf, h, group, structure, y


def assert_values_and_grads_close(actual, expected, inputs):
    """Compare two values, and their gradients to `inputs` along a random direction.

    The tolerances are the accuracy of the oracle's dense inverse when β/α is a million.
    """
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-7)
    inputs = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
    direction = torch.randn_like(actual)
    gradients = [
        torch.autograd.grad(value, inputs, direction, retain_graph=True, materialize_grads=True)
        for value in (actual, expected)
    ]
    scale = max(1.0, float(expected.detach().abs().max()))
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-6 * scale)


@pytest.mark.parametrize("solver", EDGES)
@given(st.data())
def test_solver_matches_dense_gaussian(solver, data):
    crf, h, group, structure, y = data.draw(draw_problem(solver))
    inputs = [h, *crf.parameters(), *structure.values()]
    p = crf(h, group, **structure)
    mean, covariance = oracle.compute_moments(crf, h, group, **structure)
    owner = group.repeat_interleave(crf.targets)
    flat = y.flatten()
    assert_values_and_grads_close(
        p.group_log_prob(y), oracle.compute_log_prob(mean, covariance, flat, owner), inputs
    )
    assert_values_and_grads_close(p.mean.flatten(), mean, inputs)
    assert_values_and_grads_close(p.variance.flatten(), covariance.diagonal(), inputs)
    assert_values_and_grads_close(p.covariance_matrix, covariance, inputs)
    assert_values_and_grads_close(
        p.entropy(), MultivariateNormal(mean, covariance).entropy(), inputs
    )

    weights = torch.randn_like(y)
    by_group = (owner == group.unique()[:, None]) * weights.flatten()  # (groups, variables)
    assert_values_and_grads_close(
        p.variance_of_sum(weights), (by_group @ covariance @ by_group.T).diagonal(), inputs
    )

    conditioned = p.condition(y)
    mean, covariance = oracle.condition_moments(mean, covariance, flat)
    assert_values_and_grads_close(conditioned.mean.flatten(), mean, inputs)
    assert_values_and_grads_close(conditioned.variance.flatten(), covariance.diagonal(), inputs)


@pytest.mark.parametrize("solver", EDGES)
@given(st.data())
def test_chain_rule_of_probability(solver, data):
    crf, h, group, structure, known = data.draw(draw_problem(solver))
    p = crf(h, group, **structure)
    complete = known.where(~known.isnan(), torch.randn_like(known))
    factorised = p.log_prob(known) + p.condition(known).log_prob(complete)
    torch.testing.assert_close(factorised, p.log_prob(complete), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("solver", EDGES)
@given(st.data())
def test_float32_is_finite_and_close(solver, data):
    crf, h, group, structure, y = data.draw(draw_problem(solver))
    exact = crf(h, group, **structure)
    expected = exact.log_prob(y), exact.mean, exact.variance
    float32_structure = dict(structure)
    for name, value in structure.items():
        if value is not None and value.is_floating_point():
            float32_structure[name] = value.float()
    p = crf.float()(h.float(), group, **float32_structure)
    for actual, reference in zip(
        (p.log_prob(y.float()), p.mean, p.variance), expected, strict=True
    ):
        torch.testing.assert_close(actual, reference.float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("solver", ["eigenbasis", "cholesky", "banded", "sparse", "iterative"])
@pytest.mark.parametrize("known", [None, [1.0] + [math.nan] * 6])
def test_sample_moments_match_oracle(solver, known):
    crf = GaussianCRF([ChainEdge(2)], solver=solver).double()
    h = torch.randn(7, 1).double()
    group = torch.tensor([0, 1, 0, 0, 1, 0, 0])
    p = crf(h, group)
    mean, covariance = oracle.compute_moments(crf, h, group)
    if known:
        known = torch.tensor(known).double()
        p = p.condition(known)
        mean, covariance = oracle.condition_moments(mean, covariance, known)
    y = p.rsample((100_000,))
    assert y.requires_grad
    torch.testing.assert_close(y.mean(0), mean, rtol=0, atol=0.01)
    torch.testing.assert_close(y.T.cov(), covariance, rtol=0, atol=0.01)
    torch.testing.assert_close(p.log_prob(y[:3]), torch.stack([p.log_prob(row) for row in y[:3]]))


@pytest.mark.parametrize("lags", [[1], [1, 5]])
def test_banded_matches_cholesky_on_long_chains(lags):
    group = torch.randint(3, (777,))
    h = torch.randn(777).double()
    y = torch.randn(777).double()
    edges = [ChainEdge(lag) for lag in lags]
    banded = GaussianCRF(edges, solver="banded")(h, group)
    cholesky = GaussianCRF(edges, solver="cholesky")(h, group)
    torch.testing.assert_close(banded.log_prob(y), cholesky.log_prob(y))
    torch.testing.assert_close(banded.variance, cholesky.variance)
