"""The extension point for data whose features are computed from files, such as photos."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch

from ..core.registry import Registry
from ..core.specs import Spec
from ..samples import Samples


class FeaturePipeline(Protocol):
    """Extracts feature vectors from files."""

    specs: dict[str, Spec]  # the constructor's arguments apart from `device`; saved in checkpoints

    @property
    def feature_count(self) -> int:
        """The length of a feature vector."""

    def split_stages(self, samples: Samples) -> Samples:
        """Move the features of a two-stage model's first stage to `named["first"]`."""


#: The pipeline class for each input type.
PIPELINES: Registry[Any] = Registry("pipeline")
#: The class for each value of the setting `features.type`, apart from "columns".
DESCRIPTORS: Registry[Any] = Registry("descriptor")


def build_pipeline(specs: Mapping[str, Spec], device: torch.device | str) -> FeaturePipeline:
    """Build the pipeline of `specs["detector"]`, `specs["landmarks"]` and `specs["features"]`."""
    return PIPELINES["photos"](specs["detector"], specs["landmarks"], specs["features"], device)
