"""A CCNF's log-likelihood and gradient on 2,000 groups, against two plain torch baselines.

On a repeated batch each method reuses its preparation. On a fresh one, as in mini-batch
training, each starts from the features and the groups.
"""

import itertools
import json
import math
import tempfile
from pathlib import Path

import torch
from common import TRAIN, measure_command, measure_seconds, parse_options, print_table
from torch.distributions import MultivariateNormal

from ccnf_torch.crf import CCNF
from ccnf_torch.tables.writing import format_csv

device = parse_options(__doc__).device
sizes = 1 + torch.empty(2000).geometric_(0.37).long()  # about HAPPEI's 7,400 faces
group = torch.arange(2000).repeat_interleave(sizes).to(device)
x = torch.randn(len(group), 6, dtype=torch.float64, device=device)
y = (x[:, 0] + torch.randn(2000).to(x)[group] / 2 + torch.randn_like(x[:, 0]) / 2).sigmoid()
model = CCNF(6, neurons=10).to(x)
cholesky_model = CCNF(6, neurons=10, solver="cholesky").to(x)
cholesky_model.load_state_dict(model.state_dict())


def prepare_batch(group_mask, width):
    """Return the rows, mask and Laplacians of the groups in `group_mask`, padded to `width`."""
    mask = (torch.arange(width) < sizes[group_mask, None]).to(device)
    rows = ((sizes.cumsum(0) - sizes)[group_mask, None] + torch.arange(width)).to(device) * mask
    linked = (mask[:, None] & mask[..., None]).to(x)
    similarity = (-(x[rows][:, None] - x[rows][:, :, None]).norm(dim=3)).exp()
    weights = torch.stack([similarity * linked, linked / mask.sum(1)[:, None, None]])
    return rows, mask, weights.sum(3).diag_embed() - weights


def prepare_padded_batch():
    """Prepare all groups as one batch, padded to the maximum size."""
    return prepare_batch(sizes > 0, int(sizes.max()))


def prepare_batches_by_size():
    """Prepare one batch per group size, without padding."""
    return [prepare_batch(sizes == n, n) for n in sizes.unique().tolist()]


def compute_information():
    """Compute the information vector b, for which the mean is P⁻¹ b."""
    return 2 * model.theta(x).sigmoid() @ model.crf.alpha


def compute_precision(mask, laplacians):
    """Compute the dense precision matrix P of each group in a batch."""
    vertices = (2 * model.crf.alpha.sum()).where(mask, 2 * math.pi)  # padding has density 1 at 0
    return vertices.diag_embed() + torch.tensordot(2 * model.crf.beta, laplacians, 1)


def compute_padded_log_prob(prepared):
    """Compute the log-likelihood with one padded `MultivariateNormal`."""
    rows, mask, laplacians = prepared
    p = compute_precision(mask, laplacians)
    mean = torch.linalg.solve(p, compute_information()[rows] * mask)
    normal = MultivariateNormal(mean, precision_matrix=p, validate_args=False)
    return normal.log_prob(y[rows] * mask).sum()


def compute_log_prob_by_size(by_size):
    """Compute the log-likelihood with one batched Cholesky factorisation per group size."""
    b, total = compute_information(), -len(y) * math.log(2 * math.pi) / 2
    for rows, mask, laplacians in by_size:
        lower = torch.linalg.cholesky(compute_precision(mask, laplacians))
        z = lower.mT @ (y[rows, None] - torch.cholesky_solve(b[rows, None], lower))
        total = total + lower.diagonal(dim1=1, dim2=2).log().sum() - z.square().sum() / 2
    return total


def measure_train_evaluation():
    """Return the seconds per evaluation in a run of train.py on the same data."""
    with tempfile.TemporaryDirectory() as directory:
        rows = torch.column_stack([group, y, x]).tolist()
        Path(directory, "t.csv").write_text(format_csv([["group", "target", *"abcdef"], *rows]))
        data = "data=table", f"data.path={directory}/t.csv"
        measure_command([*TRAIN, *data, "cv=none", f"device={device}", f"out={directory}/run"])
        metrics = json.loads(Path(directory, "run/metrics.json").read_text())
    return metrics["fit_seconds"] / metrics["evaluations"]


padded_batch, by_size = prepare_padded_batch(), prepare_batches_by_size()
# New group ids at each call, so that the layer's cache always misses.
new_ids = (group + step for step in itertools.count(1))
methods = {
    "padded `MultivariateNormal`": (
        lambda: compute_padded_log_prob(padded_batch),
        lambda: compute_padded_log_prob(prepare_padded_batch()),
    ),
    "Cholesky, batched by size": (
        lambda: compute_log_prob_by_size(by_size),
        lambda: compute_log_prob_by_size(prepare_batches_by_size()),
    ),
    'ours, `solver="cholesky"`': (
        lambda: cholesky_model(x, group).log_prob(y),
        lambda: cholesky_model(x, next(new_ids)).log_prob(y),
    ),
    "ours, default": (
        lambda: model(x, group).log_prob(y),
        lambda: model(x, next(new_ids)).log_prob(y),
    ),
}
times = {}
for name, calls in methods.items():
    for call in calls:
        torch.testing.assert_close(call(), compute_padded_log_prob(padded_batch))
    times[name] = [1e3 * measure_seconds(lambda call=call: call().backward(), 2) for call in calls]
repeated, fresh = times["padded `MultivariateNormal`"]
rows = [[name, a, b, repeated / a, fresh / b] for name, (a, b) in times.items()]
print(f"{len(group):,} nodes, the largest group of {int(sizes.max())}")
print_table(
    ["Method", "repeated, ms", "fresh, ms", "padded / repeated", "padded / fresh"],
    [
        *rows,
        ["ours through `train.py`, per evaluation", 1e3 * measure_train_evaluation(), "", "", ""],
    ],
)
