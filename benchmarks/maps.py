"""One fit and prediction of house prices with a linear mean, against GPBoost's Vecchia process.

Both get 60% of the prices, and give a mean and a variance for the others.
"""

import time

import gpboost
import numpy as np
import pandas as pd
from common import parse_options, print_table

from ccnf_torch import CRFRegressor
from ccnf_torch.models.metrics import Z90

KNOWN_FRACTION, SPLIT_COUNT = 0.6, 5

settings = parse_options(__doc__, houses="a table with east_km, north_km, log_price and features")
houses = pd.read_csv(settings.houses)
y, position = houses.pop("log_price").to_numpy(), houses[["east_km", "north_km"]].to_numpy()
features = houses.drop(columns=["east_km", "north_km"])
x = ((features - features.mean()) / features.std()).to_numpy()


def predict_with_crf(is_known):
    """Return the mean and std of the unknown prices, from a CRF with a linear mean."""
    known = np.where(is_known, y, np.nan)
    model = CRFRegressor(model="linear", cv="none", device=str(settings.device))
    model.fit(x, known, position=position)
    mean, std = model.predict(x, position=position, known=known, return_std=True)
    return mean[~is_known], std[~is_known]


def predict_with_vecchia(is_known):
    """Return the mean and std of the unknown prices, from GPBoost's Vecchia process."""
    design = np.column_stack([np.ones(len(x)), x])
    model = gpboost.GPModel(
        gp_coords=position[is_known], gp_approx="vecchia", num_parallel_threads=settings.threads
    )
    model.fit(y[is_known], design[is_known])
    prediction = model.predict(
        gp_coords_pred=position[~is_known], X_pred=design[~is_known], predict_var=True
    )
    return prediction["mu"], np.sqrt(prediction["var"])


def evaluate_method(method):
    """Return the mean R², coverage and seconds over the splits."""
    results = []
    for seed in range(SPLIT_COUNT):
        is_known = np.random.default_rng(seed).permutation(len(y)) < KNOWN_FRACTION * len(y)
        start = time.perf_counter()
        mean, std = method(is_known)
        elapsed, error = time.perf_counter() - start, mean - y[~is_known]
        r2 = 1 - np.mean(error**2) / y[~is_known].var()
        results.append([r2, np.mean(np.abs(error) <= Z90 * std), elapsed])
    r2, coverage, elapsed = np.mean(results, 0)
    return f"{r2:.4f}", f"{coverage:.1%}", float(elapsed)


methods = {"Ours, `model=linear`": predict_with_crf, "GPBoost": predict_with_vecchia}
rows = ([name, *evaluate_method(method)] for name, method in methods.items())
print_table(["Method", "R²", "In the 90% interval", "Seconds"], rows)
