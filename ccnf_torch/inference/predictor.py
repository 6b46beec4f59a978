"""Loading a trained model, and applying it to tables."""

__lazy_modules__ = ["pandas"]

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas
import torch
from torch import Tensor

from ..core.devices import choose_device, get_float64_device
from ..core.registry import Registry
from ..datasets import Dataset
from ..datasets.fingerprint import hash_rows
from ..datasets.table import read_labels
from ..errors import InputError
from ..tables.formats import Source
from .checkpoint import Checkpoint, load_checkpoint
from .tables import get_table_columns, predict_table, read_model_table, resolve_known_columns

#: The subclass of `TablePredictor` for each kind of input other than tables.
PREDICTORS: Registry[Any] = Registry("predictor")
NOT_A_PHOTO_MODEL = "this model was trained on a table, so it takes tables and no images"


def load(model: str | os.PathLike[str] = "smile", device: str | torch.device = "auto") -> Any:
    """Load a trained model, ready to predict.

    Args:
        model: The name of a pretrained model, a `model.safetensors` file, or a run directory.
        device: Where to run, such as "cpu" or "cuda:1". "auto" uses CUDA if it is available.

    Returns:
        A `Predictor` for a model of photos, and its base class `TablePredictor` for one of a table.

    Raises:
        InputError: If the model cannot be found or read.

    Examples:
        >>> from skimage import data
        >>> predictor = load("smile", device="cpu")
        >>> predictor(data.astronaut()).eyes
        ['open']
    """
    checkpoint = load_checkpoint(model)
    predictor_class = TablePredictor if checkpoint.header.columns else PREDICTORS["photos"]
    return predictor_class(checkpoint, choose_device(device))


def _resolve_table_source(table: "pandas.DataFrame | str | os.PathLike[str]") -> Source:
    return Path(table).expanduser() if isinstance(table, str | os.PathLike) else table


class TablePredictor:
    """A trained model that predicts tables. Create it with `load`, and call it on a DataFrame.

    Attributes:
        checkpoint: The checkpoint that was loaded.
        header: The checkpoint's description of the model and of its training.
        model: The PyTorch module.
        device: The device that was chosen for prediction.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self.checkpoint = checkpoint
        self.header = checkpoint.header
        self.device = device
        self.model = checkpoint.model
        self._move_model()

    def _move_model(self) -> None:
        self.model.to(get_float64_device(self.device))

    def __call__(self, table: Any, **options: Any) -> Any:
        """Call `predict` on a DataFrame, or on a path if `options` are given."""
        if not options and not hasattr(table, "columns"):
            raise InputError(NOT_A_PHOTO_MODEL)
        return self.predict(table, **options)

    def predict(
        self,
        table: "pandas.DataFrame | str | os.PathLike[str]",
        known: str | Sequence[str] | None = None,
        graph: "pandas.DataFrame | str | os.PathLike[str] | None" = None,
    ) -> "pandas.DataFrame":
        """Predict the rows of a table, with a model that was trained on a table.

        Args:
            table: A DataFrame, or the path of a table.
            known: The columns of labels that are already known. Their filled cells are held fixed
                and inform the predictions of the other rows.
            graph: The edge list, for a model with `edges=graph`.

        Returns:
            The predictions and their standard deviations, named as by `ccnf predict`. For a
            DataFrame they are added to a copy of it. For a path they are the only columns.

        Examples:
            >>> import pandas, tempfile
            >>> from ccnf_torch import CRFRegressor
            >>> houses = pandas.DataFrame({"size": [1.0, 2, 3, 5], "price": [3.0, 5, 7, 11]})
            >>> model = CRFRegressor(model="linear", edges="none", cv="none")
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     model.fit(houses[["size"]], houses["price"]).save(f"{directory}/m.safetensors")
            ...     predictor = load(f"{directory}/m.safetensors", device="cpu")
            >>> list(predictor.predict(houses).columns)
            ['size', 'price', 'prediction', 'std']
        """
        edge_source = None if graph is None else _resolve_table_source(graph)
        _, added = predict_table(self.checkpoint, _resolve_table_source(table), known, edge_source)
        if isinstance(table, str | os.PathLike):
            return pandas.DataFrame(added)
        return pandas.concat([table, pandas.DataFrame(added, table.index)], axis=1)

    def read_labelled_data(
        self, path: Path, graph: Path | None, known: str | None
    ) -> tuple[Dataset, Tensor]:
        """Read data to evaluate on, and the labels that the model is given (NaN elsewhere)."""
        columns = get_table_columns(self.header)
        rows, samples = read_model_table(self.header, path, graph, columns.targets)
        known_labels = read_labels(rows, resolve_known_columns(self.header, known))
        rows.check()
        digest = hash_rows(samples.x.numpy())
        return Dataset(samples, [], digest=digest, columns=columns), known_labels
