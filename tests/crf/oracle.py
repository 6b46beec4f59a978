"""The model as one dense Gaussian, built pair by pair. It shares no code with `ccnf_torch.crf`."""

import torch
from torch.distributions import MultivariateNormal

from ccnf_torch.crf import ChainEdge, GroupEdge, SimilarityEdge


def compute_weight(edge, i, j, members, x=None, time=None, edge_index=None, edge_weight=None):
    if isinstance(edge, GroupEdge):
        return 1 / len(members)
    if isinstance(edge, SimilarityEdge):
        return torch.exp(-torch.linalg.vector_norm(x[i] - x[j]) / edge.delta)
    if isinstance(edge, ChainEdge):
        ordered = members if time is None else sorted(members, key=lambda n: float(time[n]))
        if abs(ordered.index(i) - ordered.index(j)) != edge.lag:
            return 0.0
        nominal_gap = edge.lag * edge.step
        return (
            1.0 if time is None else nominal_gap / max(abs(float(time[i] - time[j])), nominal_gap)
        )
    columns = [n for n, pair in enumerate(edge_index.T.tolist()) if set(pair) == {i, j}]
    return edge_weight[columns].mean() if columns else 0.0


def build_laplacian(edge, group, **structure):
    n = len(group)
    identity = torch.eye(n, dtype=torch.float64)
    total = torch.zeros(n, n, dtype=torch.float64)
    for i in range(n):
        members = (group == group[i]).nonzero()[:, 0].tolist()
        for j in (m for m in members if m > i):
            direction = identity[i] + identity[j] if edge.sparsity else identity[i] - identity[j]
            total = total + compute_weight(edge, i, j, members, **structure) * direction.outer(
                direction
            )
    if not edge.normalised:
        return total
    degree = total.diagonal()
    scale = (degree + (degree == 0)) ** -0.5
    return scale[:, None] * total * scale


def compute_moments(crf, h, group, confidence=None, **structure):
    """Compute the mean and covariance of all nodes and targets, flattened."""
    n = len(h)
    targets = crf.targets
    couplings = torch.ones(1 + len(crf.edges), 1, 1, dtype=torch.float64)
    if targets > 1:
        raw = crf.raw_coupling
        roots = torch.where(torch.eye(targets).bool(), raw.exp(), raw.tril())
        couplings = roots @ roots.mT
    alpha = crf.log_alpha.exp() * (torch.ones(n, 1) if confidence is None else confidence[:, None])
    half_precision = vertices = torch.kron(torch.diag(alpha.sum(1)), couplings[0])
    for edge, beta, coupling in zip(crf.edges, crf.log_beta.exp(), couplings[1:], strict=True):
        half_precision = half_precision + beta * torch.kron(
            build_laplacian(edge, group, **structure), coupling
        )
    covariance = torch.linalg.inv(2 * half_precision)
    covariance = (covariance + covariance.T) / 2
    weighted_mean = (h.view(n, targets, -1) @ crf.log_alpha.softmax(0)).flatten()
    return weighted_mean if crf.form == "residual" else covariance @ (
        2 * vertices @ weighted_mean
    ), covariance


def compute_log_prob(mean, covariance, y, group):
    """Compute the log-density of each group's known labels."""
    result = []
    for group_id in group.unique():
        is_known = (group == group_id) & ~y.isnan()
        if is_known.any():
            result.append(
                MultivariateNormal(mean[is_known], covariance[is_known][:, is_known]).log_prob(
                    y[is_known]
                )
            )
        else:
            result.append(0 * mean.sum())
    return torch.stack(result)


def condition_moments(mean, covariance, known):
    """Condition on `known`, by the Schur complement of the covariance."""
    is_known = ~known.isnan()
    gain = torch.linalg.solve(covariance[is_known][:, is_known], covariance[is_known]).T
    return mean + gain @ (known[is_known] - mean[is_known]), covariance - gain @ covariance[
        is_known
    ]
