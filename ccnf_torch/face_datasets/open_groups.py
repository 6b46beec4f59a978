"""`data=open_groups`: bundled labels and features, without the photos. See bundled/README.md."""

import json
from pathlib import Path

import numpy as np
import torch

from ..core.files import replace_atomically
from ..core.needs import Need, declare_needs
from ..core.specs import Spec
from ..datasets.base import Dataset, encode_labels, require_path
from ..errors import InputError
from ..features import Pipeline
from ..features.extraction import extract_features
from ..features.hrff import compute_hrff
from .photos import Labels, PhotoColumns, append_extra_rows, extract_labelled_features, read_labels

BUNDLE_ROOT = Path(__file__).with_name("bundled")
LABELS = BUNDLE_ROOT / "faces.csv"  # the box and the label of each face
MEASUREMENTS = BUNDLE_ROOT / "measurements.npz"  # precomputed landmarks and descriptors
#: A value v is stored as round(levels * sqrt(v / max)). The root keeps small values nonzero.
QUANTISATION_LEVELS = 100
LANDMARK_STEPS = 256  # coordinates are quantised to multiples of its inverse


@declare_needs(gives={Need.FACES, Need.NUMBERS, Need.GROUPS})
def load_open_groups(path: str | None, pipeline: Pipeline, extra: str | None = None) -> Dataset:
    """Read the bundled labels, with the stored features if `path` is None.

    Otherwise the features are extracted from `photos/` below `path`. `extra` is a second labels
    file, whose faces are only trained on.
    """
    labels = read_labels(LABELS, PhotoColumns())
    if path is None:
        dataset = _load_measurements(labels, pipeline)
    else:
        root = require_path(path, "the directory that contains photos/")
        dataset = extract_labelled_features(labels, root, pipeline)
    return append_extra_rows(dataset, extra, PhotoColumns(), pipeline)


def _load_measurements(labels: Labels, pipeline: Pipeline) -> Dataset:
    with np.load(MEASUREMENTS) as stored:
        specs = json.loads(str(stored["specs"]))
        features = pipeline.specs["features"]
        if pipeline.specs["landmarks"] != specs["landmarks"] or features not in specs["features"]:
            names = ", ".join(spec["type"] for spec in specs["features"])
            raise InputError(
                f"the bundled data holds {names} at their default settings, with landmarks=mesh. "
                f"Anything else needs the photos, which {BUNDLE_ROOT / 'sources.csv'} lists: "
                "add data.path=DIR, or use data=photos"
            )
        name = features["type"]
        if name == "hrff":
            x = compute_hrff(torch.from_numpy(stored["points"]))
        else:
            root = torch.from_numpy(stored[name]) / QUANTISATION_LEVELS
            x = root.square() * float(stored[f"{name}_max"])
        dataset = labels.build_dataset(x, encode_labels(labels.names))
        dataset.digest = torch.from_numpy(stored["digest"])
    return dataset


def rebuild_measurements(
    directory: Path, detector: Spec, landmarks: Spec, descriptors: list[Spec]
) -> None:
    """Extract features from the photos below `directory` and overwrite `MEASUREMENTS`."""
    labels = read_labels(LABELS, PhotoColumns())
    images = [directory / name for name in labels.names]
    arrays = {"specs": np.array(json.dumps({"landmarks": landmarks, "features": descriptors}))}
    for spec in descriptors:
        pipeline = Pipeline(detector, landmarks, spec)
        x, points, digest = extract_features(pipeline, images, labels.boxes.float())
        name = spec["type"]
        if name == "hrff":
            # This descriptor is computed from the landmarks alone, so they are stored instead.
            arrays["points"] = ((points * LANDMARK_STEPS).round() / LANDMARK_STEPS).numpy()
            arrays["digest"] = digest.numpy()
        else:
            arrays[name] = ((x / x.max()).sqrt() * QUANTISATION_LEVELS).round().byte().numpy()
            arrays[f"{name}_max"] = x.max().numpy()
    with replace_atomically(MEASUREMENTS) as temporary:
        np.savez_compressed(temporary, **arrays)  # type: ignore[arg-type]
