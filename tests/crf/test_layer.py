import copy
import subprocess
import sys
from functools import partial

import pytest
import torch

from ccnf_torch.crf import (
    CCNF,
    CCRF,
    ChainEdge,
    FactorisationError,
    GaussianCRF,
    GraphEdge,
    GraphTooLargeError,
    GroupEdge,
    SimilarityEdge,
)


def test_density_is_the_normalised_energy():
    crf = GaussianCRF([SimilarityEdge(2), GroupEdge(sparsity=True)]).double()
    h = torch.tensor([0.3, -0.8]).double()
    x = torch.tensor([[0.0], [1.0]])
    axis = torch.linspace(-7, 7, 281).double()
    y = torch.cartesian_prod(axis, axis)
    energy = -(y - h).square().sum(1)
    energy -= torch.tensor(-0.5).double().exp() * (y[:, 0] - y[:, 1]).square()
    energy -= 0.5 * (y[:, 0] + y[:, 1]).square()
    expected = energy - (energy.exp().sum() * (axis[1] - axis[0]) ** 2).log()
    torch.testing.assert_close(crf(h, x=x).log_prob(y), expected, rtol=0, atol=1e-4)


def test_parameters_are_recovered_from_samples():
    x = torch.randn(12_000, 1).double()
    group = torch.arange(12_000) // 6
    true_model, model = (
        CCRF(1, [ChainEdge(), GroupEdge()], affine=True).double() for _ in range(2)
    )
    values = torch.tensor([1.5, 0.4, 1.0, 0.5, 1.5]).double()
    torch.nn.utils.vector_to_parameters(values, true_model.parameters())
    y = true_model(x, group).sample()
    optimiser = torch.optim.LBFGS(model.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def compute_loss():
        optimiser.zero_grad()
        loss = -model(x, group).group_log_prob(y).mean()
        loss.backward()
        return loss

    optimiser.step(compute_loss)
    actual = torch.nn.utils.parameters_to_vector(model.parameters())
    torch.testing.assert_close(actual, values, rtol=0, atol=0.12)


@pytest.mark.parametrize("solver", ["eigenbasis", "cholesky", "banded", "sparse"])
def test_first_and_second_derivatives_match_finite_differences(solver):
    crf = GaussianCRF([ChainEdge()], solver=solver).double()
    y = torch.randn(5).double()

    def compute_log_prob(h, log_alpha, log_beta):
        state = {"log_alpha": log_alpha, "log_beta": log_beta}
        return torch.func.functional_call(crf, state, h).log_prob(y)

    inputs = [torch.randn(n).double().requires_grad_() for n in (5, 1, 1)]
    assert torch.autograd.gradcheck(compute_log_prob, inputs)
    assert torch.autograd.gradgradcheck(compute_log_prob, inputs)


def test_gradients_are_finite_for_identical_features():
    x = torch.ones(40, 3, requires_grad=True)
    CCNF(3)(x).log_prob(torch.rand(40)).backward()
    assert x.grad.isfinite().all() and x.grad.any()


@pytest.mark.parametrize(
    ("edges", "learned", "expected"),
    [
        ([], False, "diagonal"),
        ([SimilarityEdge(), GroupEdge()], False, "eigenbasis"),
        ([SimilarityEdge(), GroupEdge()], True, "cholesky"),
        ([ChainEdge(sparsity=True), GroupEdge()], False, "cholesky"),
        ([ChainEdge(), ChainEdge(2)], False, "banded"),
        ([ChainEdge(), ChainEdge(20)], False, "sparse"),
    ],
)
def test_auto_solver_depends_on_structure(edges, learned, expected):
    model = CCNF(2, edges=edges)
    x = torch.randn(150, 2, requires_grad=learned)
    first, p = model(x), model(x)
    assert first.solver.name == expected.replace("eigenbasis", "cholesky")
    torch.testing.assert_close(first.mean, p.mean)
    assert p.solver.name == expected and p.solver.exact and p.solver.cost.entries >= 50


def test_graph_cache_is_invalidated_by_changed_inputs():
    model = CCNF(2)
    x = torch.randn(6, 2)
    group = torch.tensor([0, 0, 0, 1, 1, 1])
    with torch.inference_mode():
        assert model(x, group).mean.isfinite().all()
    first = model(x, group)
    first.mean.sum().backward()
    assert model(x.clone(), group.clone()).solver is first.solver
    for mutate_input in (lambda: x.mul_(3), lambda: group.copy_(torch.arange(6) % 2)):
        mutate_input()
        torch.testing.assert_close(model(x, group).mean, copy.deepcopy(model)(x, group).mean)


def test_empty_batch_gives_empty_outputs():
    p = CCNF(2)(torch.empty(0, 2), torch.empty(0, dtype=torch.long))
    assert p.mean.shape == p.variance.shape == p.group_log_prob(torch.empty(0)).shape == (0,)


@pytest.mark.parametrize(("edge", "solver"), [(GroupEdge(), "auto"), (ChainEdge(5000), "banded")])
def test_oversized_matrix_raises(edge, solver):
    with pytest.raises(GraphTooLargeError, match=r"limit is 100,000,000.*chain"):
        GaussianCRF([edge], solver=solver)(torch.zeros(200_000)).mean  # noqa: B018


@pytest.mark.parametrize("solver", ["cholesky", "banded", "sparse", "iterative"])
def test_nan_weight_raises_factorisation_error(solver):
    crf = GaussianCRF([ChainEdge()], solver=solver)
    crf.log_beta.data.fill_(torch.nan)
    with pytest.raises(FactorisationError):
        crf(torch.zeros(4)).mean  # noqa: B018


call_graph_crf = partial(GaussianCRF([GraphEdge()]), torch.zeros(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CCNF(3)(torch.zeros(4, 2)), r"x must have shape \(nodes, 3\), not \(4, 2\)"),
        (lambda: CCNF(2)(torch.zeros(4, 2), torch.zeros(3)), r"group must have shape \(4\)"),
        (
            lambda: CCNF(2)(torch.zeros(4, 2)).log_prob(torch.zeros(4, 1)),
            r"y must have shape \(\.\.\., 4\), not \(4, 1\)",
        ),
        (lambda: call_graph_crf(), "GraphEdge needs the argument edge_index"),
        (lambda: call_graph_crf(edge_index=torch.tensor([[0], [3]])), "from 0 to 2"),
        (
            lambda: call_graph_crf(torch.arange(3), edge_index=torch.tensor([[0], [1]])),
            "different groups",
        ),
        (
            lambda: call_graph_crf(edge_index=torch.tensor([[0], [1]]), edge_weight=-torch.ones(1)),
            "negative",
        ),
        (lambda: GaussianCRF([])(torch.zeros(3), confidence=-torch.ones(3)), "not negative"),
        (lambda: CCNF(2, solver="banded")(torch.zeros(4, 2)), "chain and graph edges only"),
        (lambda: SimilarityEdge(0), "delta must be above 0"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call().mean  # noqa: B018


def test_import_loads_only_torch():
    code = (
        "import sys, torch; before = set(sys.modules); import ccnf_torch.crf;"
        "print(*{m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "ccnf_torch"
    ]


@pytest.mark.parametrize("length", [1, 2])
def test_sequences_of_any_length_are_independent(length):
    prediction = torch.randn(8, 1).expand(8, length)
    distribution = GaussianCRF([ChainEdge()])(prediction)
    torch.testing.assert_close(distribution.mean, prediction)
    assert distribution.log_prob(prediction).shape == (8,)


@pytest.mark.parametrize("name", ["group", "time"])
def test_column_with_flat_structure_is_one_sequence(name):
    crf, prediction = GaussianCRF([ChainEdge()]), torch.randn(8, 1)
    structure = {name: torch.zeros(8, dtype=torch.long)}
    torch.testing.assert_close(crf(prediction, **structure).mean, crf(prediction[:, 0]).mean)


def test_single_neuron_keeps_flat_shape():
    assert CCNF(2, 1, [ChainEdge()])(torch.randn(8, 2)).mean.shape == (8,)


def test_auto_solver_skips_oversized_band(monkeypatch):
    crf, prediction = GaussianCRF([ChainEdge(lag=8)]), torch.randn(500)
    expected = crf(prediction)
    monkeypatch.setattr("ccnf_torch.crf.solvers.banded.MAX_ENTRIES", 5000)
    actual = GaussianCRF([ChainEdge(lag=8)])(prediction)
    assert (expected.solver.name, actual.solver.name) == ("banded", "sparse")
    torch.testing.assert_close(actual.mean, expected.mean)
