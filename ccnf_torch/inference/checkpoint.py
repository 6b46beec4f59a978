"""Saving and loading `model.safetensors`, the file that holds a trained model.

The file holds every fitted tensor, and a JSON header that says how to rebuild the model. Nothing
in it is unpickled, imported or run: the components that it names are looked up in fixed tables.
"""

import json
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from .. import __version__
from ..core.features import Feature
from ..core.files import write_atomic
from ..core.needs import Need
from ..core.resources import PRETRAINED
from ..core.specs import Spec
from ..datasets.base import MAX_TARGETS, Dataset, FittedStructure, TableColumns
from ..datasets.edge_list import MAX_EDGE_TYPES
from ..datasets.pipelines import FeaturePipeline, build_pipeline
from ..errors import InputError, collapse_whitespace
from ..models import MODELS, Answer, Model, Task, build_model
from ..samples import Samples

#: The file format version that is written. Formats 1 and 2 are read too.
FORMAT = 3
FILE_NAME = "model.safetensors"
#: The key of the header in the safetensors metadata.
KEY = "ccnf_torch"
#: The parts of a tensor's name that differ between the model (keys) and the file format (values).
STORED_AS = {"face_regressor.log_variance.": "reader.doubt.", "face_regressor.": "reader."}
MAX_CAUSE_LENGTH = 200
#: A safetensors file starts with its header's length in this many bytes, and then the JSON.
LENGTH_PREFIX_BYTES = 8
#: Magic bytes of the files of `torch.save`: a zip archive, or a bare pickle.
PICKLE_SIGNATURES = (b"PK", b"\x80")


class Header(msgspec.Struct, kw_only=True):
    """The description of a model that is stored with its tensors.

    Attributes:
        version: The version of ccnf-torch that wrote the file.
        inputs: The length of a feature vector.
        pipeline: For a model of faces, the specs of `detector`, `landmarks` and `features`.
        columns: For a model of a table, the columns to read.
        edge_types: The types of a graph's edges, if it has several.
        structure: For a model of a table, its optional structure. None before version 0.3.0.
        features: For a model of a table, how each feature is encoded. None before format 3.
        attributes: Whether a face network also predicts the eyes, the mouth and the orientation.
        data: The type of the training data. Informational only.
        metrics: The model's scores. Informational only.
    """

    format: int = FORMAT
    version: str = __version__
    model: Spec
    inputs: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]
    classes: list[str] = []
    pipeline: dict[str, Spec] | None = None
    columns: TableColumns | None = None
    edge_types: Annotated[list[str], msgspec.Meta(max_length=MAX_EDGE_TYPES)] = []
    structure: FittedStructure | None = None
    features: list[Feature] | None = None
    attributes: bool = False
    data: str = ""
    metrics: dict[str, Any] = {}

    @classmethod
    def from_dataset(
        cls, model: Spec, dataset: Dataset, pipeline: FeaturePipeline | None, data: str
    ) -> "Header":
        return cls(
            model=model,
            inputs=dataset.samples.x.shape[1],
            classes=dataset.classes,
            pipeline=pipeline.specs if pipeline else None,
            columns=dataset.columns,
            edge_types=dataset.edge_types,
            structure=dataset.structure,
            features=dataset.features,
            attributes="eyes_open" in dataset.samples.named,
            data=data,
        )

    @property
    def task(self) -> Task:
        """The model's inputs and outputs: a table's targets, or one main output for faces."""
        if self.columns:
            outputs = self.columns.targets
        else:
            outputs = ["emotion" if self.classes else "intensity"]
        return Task(
            self.inputs, outputs, self.classes, self.edge_types, self.attributes, self.features
        )

    def arrange_inputs(self, samples: Samples) -> Samples:
        """Arrange `samples` as the model expects them.

        A two-stage model's two descriptors are concatenated in `samples.x`. The first stage's part
        moves to `named["first"]`. Other models take `samples` unchanged.
        """
        has_stages = Need.TWO_STAGES in MODELS[self.model["type"]].needs
        if not has_stages or self.pipeline is None:
            return samples
        return build_pipeline(self.pipeline, "cpu").split_stages(samples)


@dataclass
class Checkpoint:
    """A trained model with its header."""

    header: Header
    model: Model
    seen: Tensor  # hashes of all training photos or rows, including those of a warm start

    @cached_property
    def blank_answer(self) -> Answer:
        """The model's outputs with no rows, from running it on a row of zeros and dropping that."""
        task = self.header.task
        no_edges = torch.zeros(2, 0, dtype=torch.long)
        group = torch.zeros(1, dtype=torch.long)
        row = Samples.unlabelled(torch.zeros(1, task.inputs), group, len(task.outputs))
        row = replace(row, position=torch.zeros(1, 1), edge_index=no_edges, edge_type=no_edges[0])
        return self.model(self.header.arrange_inputs(row)).select_rows(slice(0))

    def save(self, path: Path) -> None:
        """Write the checkpoint atomically. A model with values that are not finite is refused."""
        tensors = {
            _get_stored_name(name): tensor.cpu().clone().contiguous()
            for name, tensor in self.model.state_dict().items()
        }
        if not _is_all_finite(tensors):
            raise InputError("the fit ended with values that are not finite, so nothing was saved")
        metadata = {KEY: msgspec.json.encode(self.header).decode()}
        write_atomic(path, save(tensors | {"seen": self.seen}, metadata))


def list_pretrained_models() -> list[str]:
    """Return the names of the pretrained models that come with the package."""
    return sorted(path.stem for path in PRETRAINED.glob("*.safetensors"))


def resolve_checkpoint_path(model: str | os.PathLike[str]) -> Path:
    """Find the checkpoint file, given a pretrained model's name, a run directory or a file."""
    if isinstance(model, str) and model in list_pretrained_models():
        pretrained = PRETRAINED / f"{model}.safetensors"
        if Path(model, FILE_NAME).exists():
            raise InputError(
                f"{model} is both a local run and a pretrained model; use ./{model} or {pretrained}"
            )
        return pretrained
    path = Path(model).expanduser()
    if path.is_dir():
        path = path / FILE_NAME
        if not path.is_file():
            raise InputError(f"{path.parent} holds no {FILE_NAME}; it is not a finished run")
    if not path.is_file():
        names = ", ".join(list_pretrained_models())
        raise InputError(f"{model} is not a file, a run directory or one of {names}")
    return path


def load_checkpoint(model: str | os.PathLike[str]) -> Checkpoint:
    """Load a checkpoint onto the CPU, frozen and in evaluation mode, or raise `InputError`."""
    path = resolve_checkpoint_path(model)
    header, tensors = _read_file(path)
    try:
        return _build_checkpoint(header, tensors)
    except (ValueError, RuntimeError, LookupError, TypeError, ArithmeticError) as error:
        cause = collapse_whitespace(error)[:MAX_CAUSE_LENGTH]
        raise InputError(f"{path} is damaged: header/tensor mismatch ({cause})") from None


def _read_file(path: Path) -> tuple[Header, dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if KEY not in metadata:
                raise InputError(f"{path} holds tensors, but is not a ccnf-torch checkpoint")
            fields = json.loads(metadata[KEY])
            if fields["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {fields['format']}, and this version reads up to "
                    f"{FORMAT}; upgrade ccnf-torch"
                )
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            return _migrate_header(msgspec.convert(fields, Header)), tensors
    except SafetensorError:
        raise InputError(_describe_unreadable_file(path)) from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(f"{path} has a damaged header ({error})") from None


def _describe_unreadable_file(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(LENGTH_PREFIX_BYTES + 1)
    if start.endswith(b"{"):
        return f"{path} is truncated or damaged; copy it again"
    if start.startswith(PICKLE_SIGNATURES):
        return f"{path} is a pickle, which is never loaded; use {FILE_NAME}"
    return f"{path} is not a checkpoint"


def _migrate_header(header: Header) -> Header:
    """Rename the `yunet` detector of format 1 to `yunet_exhaustive`, which gives its scores."""
    detector = (header.pipeline or {}).get("detector", {})
    if header.format == 1 and detector.get("type") == "yunet":
        detector["type"] = "yunet_exhaustive"
    return header


def _count_features(header: Header) -> int:
    if header.pipeline is not None:
        return build_pipeline(header.pipeline, "cpu").feature_count
    if header.columns:
        return len(header.columns.features or [])
    return 0


def _build_checkpoint(header: Header, tensors: dict[str, Tensor]) -> Checkpoint:
    # Check the sizes first, because building the model allocates memory according to them.
    if _count_features(header) != header.inputs or not _is_all_finite(tensors):
        raise ValueError("wrong number of features, or values that are not finite")
    if header.features is not None and len(header.features) != header.inputs:
        raise ValueError("wrong number of feature encodings")
    if len(header.task.outputs) not in range(1, MAX_TARGETS + 1):
        raise ValueError("wrong number of targets")

    seen = tensors.pop("seen")
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        model = build_model(header.model, header.task)
    model_names = {_get_stored_name(name): name for name in model.state_dict()}
    tensors = {model_names.get(stored, stored): tensor for stored, tensor in tensors.items()}
    for name, buffer in model.named_buffers():
        if not buffer.numel():  # empty until fitted, so it takes the stored tensor's shape
            buffer.resize_(tensors[name].shape)
    model.load_state_dict(tensors)
    checkpoint = Checkpoint(header, model.eval().requires_grad_(False), seen.long().flatten())

    # A buffer that was resized above accepts any shape, so run the model once to check them all.
    _ = checkpoint.blank_answer
    return checkpoint


def _get_stored_name(name: str) -> str:
    for in_model, in_file in STORED_AS.items():
        name = re.sub(rf"\b{re.escape(in_model)}", in_file, name)
    return name


def _is_all_finite(tensors: dict[str, Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors.values())
