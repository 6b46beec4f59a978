"""The time from a face's box to its label: the hybrid model against the SVM alone."""

import torch
from common import measure_seconds, parse_options, print_table

from ccnf_torch.face_datasets.classes import find_images
from ccnf_torch.io.images import read_photo
from ccnf_torch.predictor import load

settings = parse_options(
    __doc__,
    svm="a run of model=svm",
    hybrid="a run of model=hybrid",
    images="a directory of unseen faces",
)
torch.set_grad_enabled(False)
photos = [read_photo(file) for file in find_images(settings.images)[:1000]]

rows = []
for name in ("svm", "hybrid"):
    predictor = load(getattr(settings, name), settings.device)
    faces = predictor.pipeline.finder.find(photos)
    early_exit_rate = (
        (predictor.answer(faces).main.stage == 0).float().mean() if name == "hybrid" else 0
    )
    time = measure_seconds(lambda p=predictor, f=faces: p.answer(f))
    rows.append([name, 1e3 * time / len(faces), f"{early_exit_rate:.0%}"])
print_table(["Model", "ms a face", "Early exits"], rows)
print(f"\nThe hybrid takes {1 - rows[1][1] / rows[0][1]:.0%} less time.")
