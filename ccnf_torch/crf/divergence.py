"""Kullback-Leibler divergences, for `torch.distributions.kl_divergence`.

    KL(p ‖ q) = ½ [tr(Q P⁻¹) - n + (μ_p - μ_q)ᵀ Q (μ_p - μ_q) + log det P - log det Q]

The trace needs `P⁻¹` only where Q has entries, so it costs about as much as a gradient.
P and Q are the precisions of p and q, and n is the number of variables.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.distributions import Independent, MultivariateNormal, Normal, kl_divergence, register_kl

from .autograd_cache import call_untracked
from .field import GaussianField
from .gaussian import Gaussian
from .pattern import Pattern
from .solvers.cholesky import CholeskySolver
from .solvers.frontal import FrontalSolver
from .solvers.implicit import compute_selected_inverse, count_multiplicity
from .solvers.sparse import SparseSolver


@register_kl(GaussianField, GaussianField)
def _compute_kl_field_field(p: GaussianField, q: GaussianField) -> Tensor:
    if not _has_same_groups(p, q):
        return kl_divergence(_convert_to_dense(p), _convert_to_dense(q))
    gaussian_p, gaussian_q = p._gaussian, q._gaussian
    mean_diff = p._add_offset(gaussian_p.compute_mean()) - q._add_offset(gaussian_q.compute_mean())
    if not _has_same_known_values(gaussian_p, gaussian_q, mean_diff):
        raise ValueError("a KL divergence needs the same nodes to be known, at the same values")

    # KL = ½ (trace - n + mahalanobis + logdet_ratio), with n = `pattern.sizes`. A known variable
    # has the identity's row in both precisions, so it adds 1 to the trace and 1 to n, which cancel.
    pattern = gaussian_p.pattern
    mahalanobis = pattern.sum_per_group(mean_diff * gaussian_q.precision.multiply(mean_diff))[:, 0]
    logdet_ratio = gaussian_p.factor.logdet() - gaussian_q.factor.logdet()
    trace = _compute_trace(gaussian_p, gaussian_q)
    divergence = p._sum_to_batch((trace - pattern.sizes + mahalanobis + logdet_ratio) / 2)
    return divergence.expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape))


@register_kl(GaussianField, Independent)
def _compute_kl_field_independent(p: GaussianField, q: Independent) -> Tensor:
    if not isinstance(q.base_dist, Normal) or q.event_shape != p.event_shape:
        raise NotImplementedError
    _check_nothing_known_or_masked(p)
    cross_entropy = p.variance / (2 * q.variance) - q.base_dist.log_prob(p.mean)
    return cross_entropy.flatten(-len(p.event_shape)).sum(-1) - p.entropy()


@register_kl(GaussianField, MultivariateNormal)
def _compute_kl_field_dense(p: GaussianField, q: MultivariateNormal) -> Tensor:
    return kl_divergence(_convert_to_dense(p), q)


@register_kl(MultivariateNormal, GaussianField)
def _compute_kl_dense_field(p: MultivariateNormal, q: GaussianField) -> Tensor:
    return kl_divergence(p, _convert_to_dense(q))


def _compute_trace(p: Gaussian, q: Gaussian) -> Tensor:
    """Compute the (groups,) traces `tr(Q P⁻¹)` from the precisions P of p and Q of q."""
    solver = p.weighted.solver
    entries = p.precision.entries
    q_link_count = len(q.pattern.rows)
    if not (isinstance(solver, FrontalSolver) and _has_same_links(p.pattern, q.pattern)):
        # The solver computes P⁻¹ only where P has entries, so append Q's links to P as zeros.
        solver = call_untracked(lambda: _build_union_solver(p.pattern, q.pattern))
        entries = torch.cat([entries, entries.new_zeros(q_link_count)])
    inverse = compute_selected_inverse(solver.build_kernel(entries), entries)

    size = p.pattern.size
    # Q's links are the last entries. A link has multiplicity 2, as the matrix is symmetric.
    inverse_on_q = torch.cat([inverse[:size], inverse[len(inverse) - q_link_count :]])
    multiplicity = count_multiplicity(q.pattern, inverse.new_ones(size))
    terms = inverse_on_q * q.precision.entries * multiplicity
    owner = p.pattern.owner
    return p.pattern.sum_per_group(terms, torch.cat([owner, owner[q.pattern.rows]]))


def _build_union_solver(a: Pattern, b: Pattern) -> FrontalSolver:
    """Build a solver for the links of `a` followed by the links of `b`."""
    union = replace(a, rows=torch.cat([a.rows, b.rows]), columns=torch.cat([a.columns, b.columns]))
    return CholeskySolver(union) if a.is_dense or b.is_dense else SparseSolver(union)


def _has_same_links(a: Pattern, b: Pattern) -> bool:
    return a.rows.equal(b.rows) and a.columns.equal(b.columns)


def _has_same_groups(p: GaussianField, q: GaussianField) -> bool:
    if p._shape != q._shape or not p._gaussian.pattern.sizes.equal(q._gaussian.pattern.sizes):
        return False
    p_order, q_order = p._layout.select, q._layout.select
    if p_order is None or q_order is None:
        return p_order is None and q_order is None
    return p_order.equal(q_order)


def _has_same_known_values(p: Gaussian, q: Gaussian, mean_diff: Tensor) -> bool:
    if p.free is None and q.free is None:
        return True
    if p.free is None or q.free is None or not p.free.equal(q.free):
        return False
    return torch.allclose(mean_diff[~p.free], mean_diff.new_zeros(()))


def _check_nothing_known_or_masked(p: GaussianField) -> None:
    if p._gaussian.known is not None or p._gaussian.pattern.size < p._shape.numel():
        raise ValueError("a KL divergence needs the same nodes to be known, and to be masked")


def _convert_to_dense(p: GaussianField) -> MultivariateNormal:
    _check_nothing_known_or_masked(p)
    mean = p.mean.flatten(len(p.batch_shape))
    return MultivariateNormal(mean, precision_matrix=p.precision_matrix)
