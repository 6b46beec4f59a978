"""Labelled data with the constraints on its folds, and the reader of tables."""

from collections.abc import Callable

from ..core.needs import Needs
from ..core.registry import Registry
from ..core.specs import Spec, build_component
from .base import Dataset
from .pipelines import FeaturePipeline
from .table import load_table

#: The reader of each `data.type`. A reader is passed `pipeline` and `needs` if it takes them.
DATASETS: Registry[Callable[..., Dataset]] = Registry("data", {"table": load_table})

__all__ = ["DATASETS", "Dataset", "load_dataset"]


def load_dataset(
    spec: Spec, pipeline: FeaturePipeline | None, needs: Needs = frozenset()
) -> Dataset:
    r"""Read the data set that `spec` names.

    Args:
        spec: The `data` section of a config.
        pipeline: The feature extractor for photos, or None for a table.
        needs: The structure that the model's edges require, such as groups or an order.

    Examples:
        >>> import tempfile
        >>> from pathlib import Path
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = Path(directory, "rows.csv")
        ...     _ = path.write_text("height,target\n1.5,3\n1.8,4\n")
        ...     dataset = load_dataset({"type": "table", "path": str(path), "columns": {}}, None)
        >>> dataset.columns.features, dataset.samples.y.tolist()
        (['height'], [3.0, 4.0])
    """
    return build_component(DATASETS, spec, "data", pipeline=pipeline, needs=needs)
