"""A smile model on unseen faces: its error by group, on closed eyes, and on unhappy faces.

The labels files are those that scripts/extra_faces.py writes.
"""

import pandas as pd
import torch
from common import parse_options, print_table

from ccnf_torch.face_datasets.photos import PhotoColumns, load_photos
from ccnf_torch.face_models.attributes import LABELLED_SHUT
from ccnf_torch.inference.tables import predict_samples
from ccnf_torch.predictor import load

MIN_SMILE_SCORE, MIN_LAUGH_LABEL = 1.25, 3.75
#: The minimum votes, of ten, for anger, fear and sadness together, or for happiness.
MIN_VOTES = 8

settings = parse_options(
    __doc__, model="a run's directory or a checkpoint", labels="holds fairface.csv"
)
predictor = load(settings.model, settings.device)


def score_unseen_faces(name):
    """Return the faces of a labels file that are not in the training set, with predictions."""
    path = settings.labels / f"{name}.csv"
    dataset = load_photos(str(path), PhotoColumns(), predictor.pipeline)
    prediction = predict_samples(predictor.model, dataset.samples.without_labels())
    faces = pd.read_csv(path).assign(score=prediction["intensity"].mean.numpy())
    faces["eyes"] = prediction["eyes"].classify_states() if "eyes" in prediction else None
    return faces[~torch.isin(dataset.digest, predictor.checkpoint.seen).numpy()]


def build_fairface_row(label, faces):
    """Compute the smile and eye errors on one subset of FairFace."""
    error = (faces["score"] - faces["intensity"]).dropna()
    is_closed = faces["eyes"] == "shut"
    false_positives, true_positives = (
        is_closed[faces["eyes_open"] == 1],
        is_closed[faces["eyes_open"] <= LABELLED_SHUT],
    )
    results = (f"{part.sum()} of {len(part)}" for part in (true_positives, false_positives))
    return label, len(error), f"{(error**2).mean():.3f}", f"{error.mean():+.2f}", *results


fairface = score_unseen_faces("fairface")
subsets = [("All", fairface), ("Laughs", fairface[fairface["intensity"] >= MIN_LAUGH_LABEL])]
for column in ("race", "age", "gender"):
    subsets += list(fairface.groupby(column))
header = ["FairFace", "Faces", "MSE", "Mean error", "Shut eyes found", "Open eyes called shut"]
print_table(header, (build_fairface_row(*part) for part in subsets))

genki, ferplus = score_unseen_faces("genki"), score_unseen_faces("ferplus")
unhappy, happy = (ferplus[ferplus[votes] >= MIN_VOTES] for votes in ("unhappy", "happiness"))
results = {
    "GENKI: agrees with the coders' smile": (genki["score"] >= MIN_SMILE_SCORE) == genki["smile"],
    "FER+: unhappy faces scored as smiles": unhappy["score"] >= MIN_SMILE_SCORE,
    "FER+: happy faces scored as smiles": happy["score"] >= MIN_SMILE_SCORE,
}
print_table(
    ["Test", "Faces", "Fraction"],
    ([name, len(s), f"{s.mean():.1%}"] for name, s in results.items()),
)
