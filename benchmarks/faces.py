"""Each detector's recall and time on labelled photos, and the time per face of the later steps."""

import torch
from common import measure_seconds, parse_options, print_table

from ccnf_torch.face_datasets.photos import PhotoColumns, read_labels
from ccnf_torch.faces import DETECTORS, FaceFinder
from ccnf_torch.faces.boxes import compute_iou
from ccnf_torch.io.images import read_photo
from ccnf_torch.predictor import load

settings = parse_options(__doc__, labels="a CSV of image,x1,y1,x2,y2,intensity")
torch.set_grad_enabled(False)
labels = read_labels(settings.labels, PhotoColumns())
names = sorted(set(labels.names))
photos = [read_photo(settings.labels.parent / name) for name in names]
true_boxes = [labels.boxes[[n == name for n in labels.names]].float() for name in names]

rows = []
for name in DETECTORS:
    finder, detected_boxes = FaceFinder({"type": name}, {"type": "mesh"}, settings.device), []
    finder.find(photos[:1])
    time = measure_seconds(
        lambda f=finder, out=detected_boxes: out.extend(f.find([p]).boxes.cpu() for p in photos),
        warm_up=False,
    )
    true_positive_count = sum(
        (compute_iou(boxes, detected) > 0.5).any(1).sum()
        for boxes, detected in zip(true_boxes, detected_boxes, strict=False)
    )
    rows.append([name, f"{true_positive_count / len(labels.names):.1%}", 1e3 * time / len(photos)])
print_table(["Detector", "Recall", "ms a photo"], rows)

predictor = load(device=settings.device)
finder = predictor.pipeline.finder
faces = finder.find(photos[:40])
steps = {
    "landmarks (mesh, two passes)": lambda: finder.add_landmarks(faces),
    "`smile`: crop, network and CRF": lambda: predictor.answer(faces),
}
print_table(
    ["Step", "ms a face"],
    ([name, 1e3 * measure_seconds(step, 3) / len(faces)] for name, step in steps.items()),
)
