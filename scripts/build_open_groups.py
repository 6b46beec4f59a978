"""Rebuild the bundled measurements: python scripts/build_open_groups.py DIR

DIR holds the directory `photos`, whose origins ccnf_torch/face_datasets/bundled/sources.csv lists.
"""

import sys
from pathlib import Path

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from ccnf_torch.core.resources import CONFIGS
from ccnf_torch.face_datasets.open_groups import rebuild_measurements

with initialize_config_dir(str(CONFIGS), version_base="1.3"):
    configs = [
        compose("train", [f"features={name}", "detector=yunet_exhaustive"])
        for name in ("hrff", "lbp", "lpq", "phog", "hog")
    ]
to_container = OmegaConf.to_container
features = [to_container(config.features) for config in configs]
rebuild_measurements(
    Path(sys.argv[1]),
    to_container(configs[0].detector),
    to_container(configs[0].landmarks),
    features,
)
