"""The layer as a PyTorch module, and its output as a `Distribution`."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.distributions import (
    ExpTransform,
    Independent,
    MultivariateNormal,
    Normal,
    TransformedDistribution,
    kl_divergence,
)
from torch.testing import assert_close

from ccnf_torch.crf import (
    CCNF,
    ChainEdge,
    GaussianCRF,
    GraphEdge,
    GridEdge,
    GroupEdge,
    Pairs,
    SimilarityEdge,
    SparseEdge,
)
from ccnf_torch.face_models.network import FaceNetwork
from ccnf_torch.features.cnn import CNNCrop

GROUP = torch.arange(12) % 3
SOLVERS = ["auto", "eigenbasis", "cholesky", "banded", "sparse", "iterative"]
parametrize_solver = pytest.mark.parametrize("solver", SOLVERS)


def build_chain_crf(solver="auto", **options):
    return GaussianCRF([ChainEdge()], solver=solver, **options).double()


def sample_normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def convert_to_dense(p):
    return MultivariateNormal(p.mean, p.covariance_matrix)


@parametrize_solver
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_grad_access_preserves_gradients(solver, mode):
    h = sample_normal(12).requires_grad_()
    y = sample_normal(12)

    def compute_gradients(access_first):
        crf = build_chain_crf(solver)
        if access_first:
            with mode():
                assert crf(h, GROUP).mean.isfinite().all()
        p = crf(h, GROUP)
        conditioned = p.condition(y.where(GROUP > 0, torch.nan))
        if access_first:
            with mode():
                outputs = (
                    p.sample(),
                    p.mean,
                    p.variance,
                    conditioned.mean,
                    p.condition(y).log_prob(y),
                )
                assert not any(tensor.requires_grad for tensor in outputs)
        loss = p.log_prob(y) + p.mean.sum() + conditioned.mean.sum()
        return torch.autograd.grad(loss, [h, *crf.parameters()])

    assert_close(compute_gradients(True), compute_gradients(False))


@parametrize_solver
def test_nan_prediction_affects_only_its_group(solver):
    h, y = sample_normal(12), sample_normal(12)
    clean = build_chain_crf(solver)(h, GROUP)
    p = build_chain_crf(solver)(h.index_fill(0, GROUP[1], torch.nan), GROUP)
    assert_close(p.mean, clean.mean.where(GROUP != 1, torch.nan), equal_nan=True)
    expected = clean.group_log_prob(y).index_fill(0, GROUP[1], torch.nan)
    assert_close(p.group_log_prob(y), expected, equal_nan=True)


def test_nan_prediction_preserves_gradients_of_other_groups():
    crf = build_chain_crf(predictors=2)
    h = sample_normal(12, 2)
    y = sample_normal(12)
    gradients = [
        torch.autograd.grad(crf(values, GROUP).group_log_prob(y)[0], list(crf.parameters()))
        for values in (h, h.index_fill(0, GROUP[1], torch.nan))
    ]
    assert_close(*gradients)


@pytest.mark.parametrize("form", ["smooth", "residual"])
def test_input_mutation_does_not_affect_field(form):
    def make_inputs():
        torch.manual_seed(0)
        links = torch.randint(12, (2, 20))
        known = sample_normal(12).where(GROUP > 0, torch.nan)
        return (
            sample_normal(12),
            sample_normal(12).exp(),
            links,
            sample_normal(20).exp().requires_grad_(),
            known,
        )

    def build_field(h, confidence, links, weight, known):
        crf = GaussianCRF([GraphEdge()], form=form)
        return crf(h, confidence=confidence, edge_index=links, edge_weight=weight).condition(known)

    mutated = make_inputs()
    p = build_field(*mutated)
    for tensor in mutated:
        tensor.data.fill_(1)
    p.mean.detach().zero_()
    p.alone.detach().zero_()
    expected = build_field(*make_inputs())
    assert_close((p.mean, p.variance), (expected.mean, expected.variance))


def link_consecutive_nodes(nodes, weight):
    first = torch.arange(len(nodes) - 1)
    return Pairs(first, first + 1, weight)


@dataclass(frozen=True)
class DataclassEdge(SparseEdge):
    weight: nn.Parameter

    def pairs(self, nodes):
        return link_consecutive_nodes(nodes, self.weight)


class ModuleEdge(SparseEdge, nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def pairs(self, nodes):
        return link_consecutive_nodes(nodes, self.weight)


@pytest.mark.parametrize("edge_class", [DataclassEdge, ModuleEdge])
def test_edge_parameters_are_trained_and_saved(edge_class):
    weight = nn.Parameter(torch.ones(5).double())
    h = sample_normal(6)
    y = sample_normal(6)
    crf = GaussianCRF([edge_class(weight)])
    links = torch.stack([torch.arange(5), torch.arange(1, 6)])
    assert any(parameter is weight for parameter in crf.parameters())
    for _ in range(3):
        reference = GaussianCRF([GraphEdge()])(h, edge_index=links, edge_weight=weight)
        actual_grad, expected_grad = (
            torch.autograd.grad(p.log_prob(y), weight)[0] for p in (crf(h), reference)
        )
        assert_close((crf(h).mean, actual_grad), (reference.mean, expected_grad))
        weight.data += 0.01 * actual_grad
    parameters = dict(crf.named_parameters())
    compute_grad = torch.func.grad(
        lambda state: torch.func.functional_call(crf, state, h).log_prob(y)
    )
    expected = torch.autograd.grad(crf(h).log_prob(y), list(parameters.values()))
    assert_close(list(compute_grad(parameters).values()), expected)
    other = GaussianCRF([edge_class(nn.Parameter(torch.ones(5).double()))])
    other.load_state_dict(crf.state_dict())
    assert_close((other(h).mean, copy.deepcopy(crf)(h).mean), (crf(h).mean, crf(h).mean))


@pytest.mark.parametrize("log_ratio", [0, 10, 20, 50])
def test_repeated_batch_gives_same_moments_at_any_stiffness(log_ratio):
    model = CCNF(2).double()
    x = sample_normal(12, 2)
    model.crf.log_beta.data.fill_(log_ratio / 2)
    model.crf.log_alpha.data -= log_ratio / 2
    first, second = model(x, GROUP), model(x, GROUP)
    assert_close((first.mean, first.variance), (second.mean, second.variance), rtol=1e-10, atol=0)


def test_repeated_batch_gives_same_samples():
    model = CCNF(2).double()
    x = sample_normal(12, 2)
    samples = []
    for _ in range(2):
        torch.manual_seed(1)
        samples.append(model(x, GROUP).sample())
    assert_close(*samples, rtol=0, atol=1e-12)


def test_layer_is_thread_safe():
    model = CCNF(2).double()
    batches = [sample_normal(12, 2) for _ in range(3)] * 100
    expected = [copy.deepcopy(model)(x, GROUP).mean for x in batches[:3]] * 100
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda x: model(x, GROUP).mean, batches)), expected)


def test_prepared_graph_accepts_new_weights_and_rejects_new_structure():
    crf = GaussianCRF([GraphEdge()])
    h = sample_normal(200)
    links = torch.randint(200, (2, 400))
    graph = crf.prepare(h, edge_index=links)
    weight = sample_normal(400).exp()
    expected = crf(h, edge_index=links, edge_weight=weight).mean
    links.zero_()
    p = crf(h, graph=graph, edge_weight=weight)
    assert p.mean.equal(expected) and p.solver is graph.solver and "200 nodes" in repr(graph)
    with pytest.raises(ValueError, match=r"prepared for nodes of shape \(200,\)"):
        crf(h[:9], graph=graph)
    with pytest.raises(ValueError, match="edge_index belongs to the prepared graph"):
        crf(h, graph=graph, edge_index=links)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_predictions_give_float32_log_prob(dtype):
    h = torch.randn(30_000).to(dtype)
    y = 2 * torch.randn(30_000)
    p = build_chain_crf()(h)
    assert p.mean.dtype == dtype
    assert_close(p.log_prob(y), build_chain_crf()(h.double()).log_prob(y).float())


@parametrize_solver
def test_autocast(solver):
    model = CCNF(2, edges=[ChainEdge()], solver=solver)
    x = torch.randn(12, 2)
    y = torch.rand(12)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(x, GROUP).log_prob(y)
    loss.backward()
    assert_close(loss, model(x, GROUP).log_prob(y), rtol=0.01, atol=0)
    assert model.theta.weight.grad.any()


@pytest.mark.parametrize(
    ("edge", "solver"),
    [(GroupEdge(), "auto"), (SimilarityEdge(), "auto"), *((ChainEdge(), s) for s in SOLVERS)],
)
def test_func_grad(edge, solver):
    model = CCNF(2, edges=[edge], solver=solver).double()
    x = sample_normal(12, 2)
    y = sample_normal(12)
    y[3] = torch.nan

    def compute_loss(parameters):
        p = torch.func.functional_call(model, parameters, (x, GROUP + 1))
        return p.log_prob(y) + p.variance.sum() + p.mean.square().sum()

    parameters = dict(model.named_parameters())
    for _ in range(2):
        actual = torch.func.grad(compute_loss)(parameters)
        expected = torch.autograd.grad(compute_loss(parameters), list(parameters.values()))
        assert_close(list(actual.values()), expected)


@pytest.mark.parametrize(
    ("shape", "targets", "batch"),
    [((12,), 1, ()), ((12, 2), 2, ()), ((3, 4), 1, (3,)), ((1, 4), 1, (1,)), ((2, 3, 4), 1, (2,))],
)
def test_shapes_expand_and_transforms(shape, targets, batch):
    p = build_chain_crf(targets=targets)(sample_normal(*shape))
    assert (p.batch_shape, p.event_shape) == (batch, shape[len(batch) :])
    y = p.sample((5,))
    event_dims = len(p.event_shape)
    dense = MultivariateNormal(p.mean.flatten(-event_dims), precision_matrix=p.precision_matrix)
    assert y.shape == (5, *shape) and p.support.check(y).shape == (5, *batch)
    assert_close(
        (p.log_prob(y), p.entropy()), (dense.log_prob(y.flatten(-event_dims)), dense.entropy())
    )
    positive = TransformedDistribution(p, ExpTransform())
    assert_close(positive.log_prob(y.exp()), p.log_prob(y) - y.flatten(-event_dims).sum(-1))

    expanded = p.expand((5, *batch))
    samples = expanded.rsample((2,))
    assert samples.shape == (2, 5, *shape) and len(samples.unique()) == samples.numel()
    assert_close(expanded.log_prob(y[0]), p.log_prob(y[0]).expand(5, *batch))
    assert expanded.mean.shape == y.shape and expanded.entropy().shape == (5, *batch)


@pytest.mark.parametrize("edge", [ChainEdge(), GroupEdge(), GridEdge()])
def test_padding_does_not_affect_results(edge):
    heights = [3, 0, 5]
    crf = GaussianCRF([edge], predictors=2)
    h = sample_normal(3, 5, 4, 2)
    y = sample_normal(3, 5, 4)
    mask = (torch.arange(5) < torch.tensor(heights)[:, None])[:, :, None].expand(3, 5, 4)
    h[~mask] = torch.nan
    y[~mask] = torch.inf
    p = crf(h, mask=mask)
    assert p.log_prob(y)[1] == 0 and not p.mean[~mask].any() and not p.variance[~mask].any()
    for row in (0, 2):
        row_slice = slice(row, row + 1), slice(heights[row])
        unpadded = crf(h[row_slice])
        assert_close(p.log_prob(y)[row_slice[0]], unpadded.log_prob(y[row_slice]))
        assert_close((p.mean[row_slice], p.variance[row_slice]), (unpadded.mean, unpadded.variance))


def test_batch_rows_share_edge_index():
    crf = GaussianCRF([GraphEdge()])
    h = sample_normal(3, 9)
    links = torch.randint(9, (2, 20))
    weight = sample_normal(3, 20).exp()
    rows = [crf(h[n], edge_index=links, edge_weight=weight[n]).mean for n in range(3)]
    assert_close(crf(h, edge_index=links, edge_weight=weight).mean, torch.stack(rows))


@pytest.mark.parametrize("solver", ["auto", "banded", "sparse"])
@pytest.mark.parametrize("edge", [ChainEdge(), ChainEdge(2), GroupEdge()])
@pytest.mark.parametrize("group", [GROUP, None])
def test_kl_divergence(solver, edge, group):
    crf_p = build_chain_crf(solver)
    crf_q = GaussianCRF([edge], form="residual").double()
    crf_q.log_alpha.data += 0.5
    p = crf_p(sample_normal(12), GROUP)
    q = crf_q(sample_normal(12), group)
    actual = kl_divergence(p, q)
    expected = kl_divergence(convert_to_dense(p), convert_to_dense(q))
    parameters = [*crf_p.parameters(), *crf_q.parameters()]
    gradients = [
        torch.autograd.grad(kl, parameters, retain_graph=True) for kl in (actual, expected)
    ]
    assert_close((actual, gradients[0]), (expected, gradients[1]))
    assert_close(kl_divergence(convert_to_dense(p), q), expected)
    prior = Independent(Normal(torch.zeros(12).double(), 2), 1)
    dense_prior = MultivariateNormal(prior.mean, prior.variance.diag())
    assert_close(kl_divergence(p, prior), kl_divergence(convert_to_dense(p), dense_prior))


def test_kl_divergence_given_known_nodes():
    known = sample_normal(12).where(GROUP == 0, torch.nan)
    p, q = (
        crf(sample_normal(12)).condition(known)
        for crf in (build_chain_crf(), GaussianCRF([GroupEdge()]))
    )
    free = GROUP > 0
    dense = [MultivariateNormal(d.mean[free], d.covariance_matrix[free][:, free]) for d in (p, q)]
    assert_close(kl_divergence(p, q), kl_divergence(*dense))
    with pytest.raises(ValueError, match="same nodes to be known"):
        kl_divergence(p, build_chain_crf()(sample_normal(12)))


def test_load_state_dict_after_forward_updates_output():
    used = FaceNetwork().eval()
    other = FaceNetwork().eval()
    x = 255 * torch.rand(1, CNNCrop.size)
    assert not used(x).equal(other(x))
    used.load_state_dict(other.state_dict())
    assert used(x).equal(other(x))
