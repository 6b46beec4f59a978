"""Seconds for many independent fits as one batch, and for one step of a CRF on a large grid."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from common import measure_seconds, parse_options, print_table

from ccnf_torch.crf import GaussianCRF, GridEdge
from ccnf_torch.fitting.jobs import gather_jobs, run_job
from ccnf_torch.training.config import parse_config
from ccnf_torch.training.overrides import compose_settings
from ccnf_torch.training.run import Run
from ccnf_torch.training.run_directory import RunDirectory

GRID_SIDE = 512
#: The range of the default candidates for `penalties.theta`.
THETA_RANGE = (0.05, 5.0)
CPU_FIT_COUNTS = (1, 10, 100)
ACCELERATOR_FIT_COUNTS = (1, 100, 4000)


def measure_fits(device, fit_count):
    """Return the seconds to build and fit `fit_count` of the paper's CCNF on all of open-groups.

    Each fit has a different `penalties.theta`. Reading the data and one warm-up fit are not timed.
    """
    settings = compose_settings(["experiment=paper", "features=hrff", f"device={device}"])
    with tempfile.TemporaryDirectory() as directory:
        run = Run(parse_config(settings), RunDirectory(Path(directory), settings))
    fitter = run.fitter
    thetas = np.geomspace(*THETA_RANGE, fit_count + 2)[1:-1].tolist()
    specs = [fitter.search.fill({"penalties.theta": theta}) for theta in thetas]
    with fitter.configure_execution(run.header.arrange_inputs(run.dataset.samples)) as samples:
        run_job(fitter.fit(specs[0], samples))
        jobs = [fitter.fit(spec, samples) for spec in specs]
        return measure_once(lambda: run_job(gather_jobs(jobs)))


def measure_once(call):
    """Return the seconds of exactly one call."""
    return measure_seconds(call, min_seconds=1e-9, warm_up=False)


def measure_grid_step(device):
    """Return the seconds for the exact likelihood and its gradient on a prepared 512 x 512 grid."""
    prediction, y = torch.randn(2, 1, GRID_SIDE, GRID_SIDE, dtype=torch.float64, device=device)
    crf = GaussianCRF([GridEdge()]).to(prediction)
    graph = crf.prepare(prediction)
    prediction.requires_grad_()
    return measure_seconds(lambda: crf(prediction, graph=graph).log_prob(y).sum().backward(), 3)


def main():
    """Time batches of several sizes, and the grid."""
    device = parse_options(__doc__).device
    fit_counts = CPU_FIT_COUNTS if device.type == "cpu" else ACCELERATOR_FIT_COUNTS
    seconds = {count: measure_fits(device, count) for count in fit_counts}
    print_table(
        ["Fits in the batch", "seconds", "ms a fit"],
        [[count, total, 1e3 * total / count] for count, total in seconds.items()],
    )
    print_table(
        ["Graph", "seconds a step"],
        [[f"{GRID_SIDE} x {GRID_SIDE} grid", measure_grid_step(device)]],
    )


if __name__ == "__main__":
    main()
