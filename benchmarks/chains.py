"""A lag-1 chain's log-likelihood and gradient, against SciPy (no gradient) and the dense solver."""

import math

import numpy as np
import torch
from common import measure_seconds, parse_options, print_table
from scipy.linalg import cho_solve_banded, cholesky_banded
from torch.profiler import profile

from ccnf_torch.crf import ChainEdge, GaussianCRF

device = parse_options(__doc__).device


def build_problem(n, solver="auto"):
    """Return a likelihood-and-gradient step on a random chain, its predictions and its labels."""
    torch.manual_seed(0)
    crf = GaussianCRF([ChainEdge()], solver=solver).to(device, torch.float64)
    h, y = torch.randn(2, n, dtype=torch.float64).to(device)
    group = torch.zeros(n, dtype=torch.long, device=device)

    def run_step():
        value = crf(h.detach().requires_grad_(), group).log_prob(y)
        value.backward()
        return value.item()

    return run_step, h.numpy(force=True), y.numpy(force=True)


def compute_scipy_log_prob(h, y, alpha=1.0, beta=1.0):
    """Compute the log-likelihood with SciPy's banded Cholesky, without a gradient."""
    bands = np.empty((2, len(h)), order="F")
    bands[0], bands[1] = 2 * alpha + 4 * beta, -2 * beta
    bands[0, [0, -1]] -= 2 * beta
    lower = cholesky_banded(bands, overwrite_ab=True, lower=True, check_finite=False)
    r = y - cho_solve_banded((lower, True), 2 * alpha * h, check_finite=False)
    z = lower[0] * r
    z[:-1] += lower[1, :-1] * r[1:]
    return np.log(lower[0]).sum() - np.square(z).sum() / 2 - len(h) * math.log(2 * math.pi) / 2


def measure_peak_megabytes(run_step):
    """Return torch's peak allocation during `run_step`, in MB."""
    with profile(profile_memory=True) as trace:
        run_step()
    events = [e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max() / 1e6


rows = []
for n in (4096, 100_000, 999_999, 1_000_000):
    run_step, h, y = build_problem(n)
    assert math.isclose(run_step(), compute_scipy_log_prob(h, y), rel_tol=1e-10)
    ours, baseline = (
        measure_seconds(run_step, 2),
        measure_seconds(lambda h=h, y=y: compute_scipy_log_prob(h, y), 2),
    )
    dense = measure_seconds(build_problem(n, "cholesky")[0]) / ours if n == 4096 else ""
    rows.append(
        [
            f"{n:,}",
            1e3 * ours,
            1e3 * baseline,
            ours / baseline,
            dense,
            measure_peak_megabytes(run_step),
        ]
    )
print_table(
    ["Nodes", "ours, ms", "SciPy, ms", "ours / SciPy", "dense / ours", "our peak, MB"], rows
)
