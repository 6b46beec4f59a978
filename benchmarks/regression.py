"""R² and coverage on the hidden 40% of graphs and maps, through `train.py` and `ccnf predict`.

It trains with `cv=inner`, which saves the same model as the default but scores no folds.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import run

import numpy as np
import pandas as pd
from common import CCNF, TRAIN, parse_options, print_table

from ccnf_torch.models.metrics import Z90

KNOWN_FRACTION, SPLIT_COUNT = 0.6, 5
COUNTY_TARGETS = ["election", "income", "education", "unemployment"]
#: Each problem's file and target, and the R² of Jia and Benson's C-GNN (KDD 2020).
PROBLEMS = [
    *zip(["counties"] * 4, COUNTY_TARGETS, [0.691, 0.791, 0.706, 0.781], strict=True),
    ("anaheim", "flow", 0.820),
    ("twitch", "views", 0.735),
    ("houses", "log_price", None),
]

settings = parse_options(__doc__, directory="holds counties.csv, counties-edges.csv and the others")


def compute_test_errors(name, targets, seed, dropped_columns=()):
    """Return each target's MSE on the hidden rows, divided by their variance, and its coverage."""
    full_table = pd.read_csv(settings.directory / f"{name}.csv").drop(columns=list(dropped_columns))
    masked_table, hidden = full_table.copy(), {}
    for target in targets:  # each target has its own hidden rows, whichever model is fitted
        order = np.random.default_rng([seed, *target.encode()]).permutation(len(full_table))
        hidden[target] = order >= KNOWN_FRACTION * len(full_table)
        masked_table.loc[hidden[target], target] = np.nan

    edge_path, target_list = settings.directory / f"{name}-edges.csv", ",".join(targets)
    edges = ["edges=neighbours", "data.columns.position=[east_km,north_km]"]
    graph = []
    if edge_path.exists():
        edges, graph = ["edges=graph", f"data.graph={edge_path}"], ["--graph", edge_path]
    with tempfile.TemporaryDirectory() as temp_directory:
        path, out, result = (
            Path(temp_directory, file) for file in ("masked.csv", "run", "result.csv")
        )
        masked_table.to_csv(path, index=False)
        data = ["data=table", f"data.path={path}", f"data.columns.target=[{target_list}]"]
        run([*TRAIN, *data, *edges, "cv=inner", f"out={out}"], check=True, capture_output=True)
        predict = ["predict", path, "--model", out, "--known", target_list, "-o", result, *graph]
        run([*CCNF, *predict], check=True)
        predicted = pd.read_csv(result)

    results = []
    for target, rows in hidden.items():
        suffix = f"_{target}" if len(targets) > 1 else ""
        error = (predicted[f"prediction{suffix}"] - full_table[target])[rows]
        is_covered = error.abs() <= Z90 * predicted[f"std{suffix}"][rows]
        results.append(
            [(error**2).mean() / full_table[target][rows].var(ddof=0), is_covered.mean()]
        )
    return results


def average_test_errors(name, targets, dropped_columns=()):
    """Return the (targets, 2) mean of `compute_test_errors` over the splits."""
    with ThreadPoolExecutor(settings.threads) as pool:
        splits = pool.map(
            lambda seed: compute_test_errors(name, targets, seed, dropped_columns),
            range(SPLIT_COUNT),
        )
        return np.mean(list(splits), 0)


def evaluate_single_targets():
    """Yield a row for each problem: our R², the published R², and our coverage."""
    for name, target, published in PROBLEMS:
        ((error, coverage),) = average_test_errors(name, [target])
        yield f"{name}: {target}", f"{1 - error:.3f}", str(published or ""), f"{coverage:.1%}"


def evaluate_joint_targets():
    """Yield rows for one joint model of the county targets, and for one model per target."""
    joint = average_test_errors("counties", COUNTY_TARGETS).mean(0)
    separate = np.mean(
        [
            average_test_errors("counties", [target], set(COUNTY_TARGETS) - {target})[0]
            for target in COUNTY_TARGETS
        ],
        0,
    )
    for label, (error, coverage) in {"One joint model": joint, "Four models": separate}.items():
        yield label, f"{error:.3f}", f"{coverage:.1%}"


print_table(["Data", "R²", "C-GNN", "In the 90% interval"], evaluate_single_targets())
print_table(
    ["Four county targets", "MSE / variance", "In the 90% interval"], evaluate_joint_targets()
)
