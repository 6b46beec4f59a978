"""Registers the face half's parts with the general half, which never imports them by name.

Each part is an import path, so a module is loaded only when a config or a checkpoint selects it.
"""

from .core.registry import register_parts

FACE_PARTS = {
    "model": {
        "deep_ccnf": "face_models.deep:DeepCCNFModel",
        "fisherface": "face_models.fisherface:FisherfaceModel",
        "svm": "face_models.svm:SVMModel",
        "hybrid": "face_models.hybrid:HybridModel",
        "softmax": "face_models.softmax:SoftmaxModel",
    },
    "data": {
        "open_groups": "face_datasets.open_groups:load_open_groups",
        "photos": "face_datasets.photos:load_photos",
        "folders": "face_datasets.directories:load_class_directories",
        "ckplus": "face_datasets.ckplus:load_ckplus",
        "jaffe": "face_datasets.jaffe:load_jaffe",
        "ferplus": "face_datasets.ferplus:load_ferplus",
    },
    "descriptor": {
        "hrff": "features.hrff:HRFF",
        "lbp": "features.lbp:LBP",
        "lpq": "features.lpq:LPQ",
        "phog": "features.phog:PHOG",
        "hog": "features.hog:HOG",
        "pixels": "features.pixels:Pixels",
        "cnn": "features.cnn:CNNCrop",
        "cnn_colour": "features.cnn:ColourCrop",
    },
    "pipeline": {"photos": "features.pipeline:Pipeline"},
    "predictor": {"photos": "predictor.predictor:Predictor"},
    "figures": {"classes": "face_report.classification:plot_classification"},
    "examples": {"photos": "face_report.worst_faces:describe_worst_faces"},
}


def register_face_parts() -> None:
    """Add `FACE_PARTS` to the registries. Importing `ccnf_torch` calls this."""
    for kind, paths in FACE_PARTS.items():
        register_parts(kind, {name: f"{__package__}.{path}" for name, path in paths.items()})
