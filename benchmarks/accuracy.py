"""Out-of-fold accuracy of a run on open-groups, by subset of faces."""

from dataclasses import replace

import numpy as np
import torch
from common import parse_options, print_table
from scipy.stats import spearmanr

from ccnf_torch import rank
from ccnf_torch.datasets.base import encode_labels
from ccnf_torch.face_datasets.open_groups import LABELS, MEASUREMENTS
from ccnf_torch.face_datasets.photos import PhotoColumns, extract_labelled_features, read_labels
from ccnf_torch.inference.tables import predict_samples
from ccnf_torch.models.metrics import compute_coverage, compute_mse
from ccnf_torch.predictor import load

settings = parse_options(
    __doc__, run="a run's directory", photos="the directory that holds photos/"
)
torch.set_grad_enabled(False)
labels = read_labels(LABELS, PhotoColumns())
predictors = [load(settings.run / f"folds/{k}.safetensors", settings.device) for k in range(4)]
samples = extract_labelled_features(labels, settings.photos, predictors[0].pipeline).samples
y, fold, group = samples.y, torch.tensor(list(map(int, labels.folds))), encode_labels(labels.names)


def predict_out_of_fold(known):
    """Return the mean and std of each face, conditioned on the labels in the mask `known`."""
    mean, std, masked_samples = y.clone(), y.clone(), replace(samples, y=y.where(known, torch.nan))
    for k, predictor in enumerate(predictors):
        prediction = predict_samples(predictor.model, masked_samples[fold == k]).main
        mean[fold == k], std[fold == k] = prediction.mean.cpu(), prediction.variance.sqrt().cpu()
    return mean, std


mean, std = predict_out_of_fold(torch.zeros_like(y, dtype=torch.bool))
width, points = (
    labels.boxes[:, 2] - labels.boxes[:, 0],
    torch.tensor(np.load(MEASUREMENTS)["points"]),
)
# Yaw is the nose tip's offset from the jaw's midpoint: 0 for a frontal face, 1 for a profile.
left, right = ((points[:, 30] - points[:, end]).norm(dim=1) for end in (0, 16))
yaw, quartile = (left - right).abs() / (left + right), std.argsort().argsort() * 4 // len(y)
subsets = {
    "all": y == y,
    **{f"fold {k}": fold == k for k in range(4)},
    "under 36 px wide": width < 36,
    "36 to 59 px": (width >= 36) & (width < 60),
    "60 px or more": width >= 60,
    "frontal (turn under 0.2)": yaw < 0.2,
    "turned (0.2 to 0.45)": (yaw >= 0.2) & (yaw < 0.45),
    "near profile (0.45 or more)": yaw >= 0.45,
    "the quarter with the smallest `std`": quartile == 0,
    "the quarter with the largest `std`": quartile == 3,
}
print_table(
    ["Faces", "Count", "MSE", "coverage90"],
    (
        [
            name,
            int(mask.sum()),
            f"{compute_mse(mean[mask], y[mask]):.3f}",
            f"{compute_coverage(mean[mask], std[mask], y[mask]):.1%}",
        ]
        for name, mask in subsets.items()
    ),
)

errors = []
for _ in range(20):
    order = (group + torch.rand(len(y), dtype=torch.float64)).argsort()
    index_in_group = order.argsort() - (group.bincount().cumsum(0) - group.bincount())[group]
    hidden = index_in_group % 2 == 0
    errors.append(
        [compute_mse(m[hidden], y[hidden]) for m in (mean, predict_out_of_fold(~hidden)[0])]
    )
before, after = np.mean(errors, 0)
print(
    f"\nWith half of each photo's labels known, the other half's MSE: {before:.3f} to {after:.3f}"
)

rows, fold_by_name = [], dict(zip(labels.names, fold.tolist(), strict=True))
names = sorted(fold_by_name, key=fold_by_name.get)
targets = torch.stack([y[[n == name for n in labels.names]].mean() for name in names])


def add_row(name, score, score_std, targets):
    """Append the Spearman correlations of `score` with `targets`, and the 90% coverage."""
    ranks = (f"{spearmanr(key, targets).statistic:.3f}" for key in (score - score_std, score))
    rows.append([name, len(targets), *ranks, f"{compute_coverage(score, score_std, targets):.1%}"])


score_std = y.clone()
for k, predictor in enumerate(predictors):
    prediction = predict_samples(predictor.model, samples.without_labels()[fold == k]).main
    score_std[fold == k] = prediction.variance_of_mean.sqrt().cpu()
add_row("the labelled faces", *(group.bincount(v) / group.bincount() for v in (mean, score_std, y)))
for weighting in ("weighted", "mean"):
    ranked = []
    for k in range(4):
        files = [settings.photos / name for name in names if fold_by_name[name] == k]
        album = rank(files, settings.run / f"folds/{k}.safetensors", settings.device, weighting)
        groups = {shot.image: shot.group for shot in album.shots}
        ranked += [groups[file] for file in files]
    has_score = [item.score is not None for item in ranked]
    values = torch.tensor([[item.score, item.std] for item in ranked if item.score is not None])
    add_row(f"`ccnf rank --weighting {weighting}`", *values.T, targets[has_score])
print_table(
    ["A photo's score from", "Photos", "Spearman, rank", "Spearman, score", "coverage90"], rows
)
