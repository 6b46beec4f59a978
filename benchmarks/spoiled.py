"""A smile run, out of fold, on open-groups' photos with occluded mouths and untagged rotations."""

import numpy as np
import torch
from common import parse_options, print_table
from PIL import Image, ImageDraw

from ccnf_torch.face_datasets.open_groups import LABELS
from ccnf_torch.face_datasets.photos import PhotoColumns, read_labels
from ccnf_torch.io.images import read_image, read_photo
from ccnf_torch.models.metrics import compute_coverage, compute_mse
from ccnf_torch.predictor import load

#: The occluded region, in fractions of a face's box: left, top, right, bottom.
OCCLUSION_BOX = torch.tensor([0.1, 0.6, 0.9, 0.95])
COLOURS = ["black", "white", "grey", "lightblue", "tan"]
#: The maximum difference between the mean scores of a rotated photo and the upright one.
TOLERANCE = 0.3

settings = parse_options(
    __doc__, run="a run's directory", photos="the directory that holds photos/"
)
torch.set_grad_enabled(False)
labels = read_labels(LABELS, PhotoColumns())
predictors = [load(settings.run / f"folds/{k}.safetensors", settings.device) for k in range(4)]
is_occluded = torch.rand(len(labels.y)) < 1 / 3


def occlude_mouths(image, boxes):
    """Return a copy of `image` with a coloured patch over the mouth in each box."""
    occluded = image.copy()
    for box in boxes:
        corners = box[:2].repeat(2) + OCCLUSION_BOX * (box[2:] - box[:2]).repeat(2)
        colour = COLOURS[int(torch.randint(len(COLOURS), ()))]
        ImageDraw.Draw(occluded).rectangle(corners.tolist(), fill=colour)
    return occluded


def compute_rotation_errors(predictor, image):
    """Return whether the upright `image` was rotated, and each rotation's mean score error."""
    faces = predictor.pipeline.finder.find([read_photo(image)])
    rotations = [Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270]
    upright, *rotated = predictor([image, *map(image.transpose, rotations)])
    was_rotated = not upright.boxes.equal(predictor.results(faces)[0].boxes)
    return was_rotated, *(float(r.intensity.mean() - upright.intensity.mean()) for r in rotated)


mean, std, alone, readable, rotation_results = (
    *torch.empty(4, len(labels.y), dtype=torch.float64),
    [],
)
for name, fold in dict(zip(labels.names, labels.folds, strict=True)).items():
    predictor, image = predictors[int(fold)], read_image(settings.photos / name, reduce=False)[0]
    rows = torch.tensor([image_name == name for image_name in labels.names])
    photo = read_photo(occlude_mouths(image, labels.boxes[rows & is_occluded]))
    prediction = predictor.answer(predictor.pipeline.finder.locate([photo], [labels.boxes[rows]]))
    mean[rows], std[rows], alone[rows] = (
        prediction.main.mean,
        prediction.main.std,
        prediction.main.alone,
    )
    readable[rows] = prediction["mouth_readable"].value
    rotation_results.append(compute_rotation_errors(predictor, image))


def build_occlusion_row(label, rows):
    """Compute the error of the scores in `rows`, alone and with their groups."""
    y = labels.y[rows]
    errors = (f"{compute_mse(values[rows], y):.3f}" for values in (alone, mean))
    fractions = compute_coverage(mean[rows], std[rows], y), (readable[rows] < 0.5).double().mean()
    return (
        label,
        len(y),
        *errors,
        float(std[rows].mean()),
        *(f"{fraction:.1%}" for fraction in fractions),
    )


header = ["Mouths", "Faces", "MSE alone", "With the group", "std", "coverage90", "Called hidden"]
print_table(
    header,
    [build_occlusion_row("Covered", is_occluded), build_occlusion_row("Visible", ~is_occluded)],
)
was_rotated, *errors = np.array(rotation_results).T
print_table(
    ["Rotation", f"Within {TOLERANCE} of the upright score"],
    ([90 * k, f"{np.mean(abs(error) <= TOLERANCE):.1%}"] for k, error in enumerate(errors, 1)),
)
print(f"\n{was_rotated.sum():.0f} of {len(rotation_results)} upright photos were rotated.")
