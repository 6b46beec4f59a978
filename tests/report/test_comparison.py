import numpy as np
import pytest
from scipy import stats

from ccnf_torch.report.comparison import Run, bootstrap_differences, format_comparison

from ..helpers import write_csv


def make_run(directory, model, group, y, prediction):
    directory.mkdir()
    rows = [["group", "target", "prediction"], *zip(group, y, prediction, strict=True)]
    write_csv(directory / "predictions.csv", rows)
    mse = compute_mse(prediction, y)
    return Run(directory, {"model": model, "features": "hrff"}, {"mse": mse})


def compute_mse(prediction, y):
    return np.mean((prediction - y) ** 2)


def compute_correlation(prediction, y):
    return np.corrcoef(prediction, y)[0, 1]


def test_intervals_match_scipy_group_bootstrap(tmp_path):
    rng = np.random.default_rng(0)
    group = np.arange(600) // 6
    y = rng.normal(size=600)
    first = y + rng.normal(0, 0.5, 100)[group]  # its errors are shared within each group
    second = y + rng.normal(0, 0.7, 600)
    first_run = make_run(tmp_path / "a", "ccnf", group, y, first)
    second_run = make_run(tmp_path / "b", "svr", group, y, second)

    def compute_difference(groups, metric):
        rows = np.arange(600).reshape(100, 6)[groups].ravel()
        return metric(first[rows], y[rows]) - metric(second[rows], y[rows])

    intervals = bootstrap_differences(first_run.group_sums.sums, second_run.group_sums.sums)
    metrics = [compute_mse, compute_correlation]
    for (estimate, low, high), metric in zip(intervals, metrics, strict=True):
        expected = stats.bootstrap(
            [np.arange(100)],
            lambda groups, metric=metric: compute_difference(groups, metric),
            n_resamples=2000,
            method="percentile",
            rng=0,
        )
        assert estimate == pytest.approx(compute_difference(np.arange(100), metric))
        assert (low, high) == pytest.approx(expected.confidence_interval, abs=0.1 * (high - low))


def test_runs_on_different_rows_are_not_compared(tmp_path):
    y = np.arange(9.0)
    first = make_run(tmp_path / "ccnf", "ccnf", y // 3, y, y)
    with_other_labels = make_run(tmp_path / "svr", "svr", y // 3, y + 1, y)
    assert "not the same rows" in format_comparison([first, with_other_labels])
