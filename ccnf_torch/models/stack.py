"""Evaluating the losses of many models together, along a leading dimension.

Each model's rows are padded to whole chunks. All shapes within a chunk are then fixed, so a model's
loss does not depend on the other models in its stack.
"""

import copy
import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..crf import ChainEdge, DenseEdge, GraphEdge, GroupEdge, SimilarityEdge
from ..crf.stack import StackedCRF
from ..samples import EDGE_FIELDS, Samples
from .base import Minimiser, define_model
from .field import FieldModel, compute_node_losses

CHUNK_SIZE = 128
#: The edges whose links in a group are the same whatever other groups the graph has.
STACKABLE_EDGES = (SimilarityEdge, GroupEdge, ChainEdge, GraphEdge)
#: With dense edges and a larger group, arithmetic outweighs the overhead that a stack saves.
MAX_DENSE_GROUP_SIZE = 128
#: The same limit for other edges, in rows. It also keeps a stack within the exact solvers' limit.
MAX_SPARSE_ROWS = 5000


@define_model
class StackableModel(FieldModel):
    """A CRF model whose fit is one minimisation, so that many fits can run together.

    `predict_nodes` and `compute_penalty` must broadcast over a leading dimension of the parameters.
    """

    #: The buffers that `compute_penalty` reads.
    penalty_buffers: ClassVar[tuple[str, ...]] = ("penalty_weights",)

    @abstractmethod
    def initialise(self, samples: Samples) -> Samples:
        """Fit all but the parameters, and return the scaled and encoded samples to fit those on."""

    @abstractmethod
    def predict_nodes(self, encoded: Samples) -> Tensor:
        """Compute the CRF's (..., rows, predictors) predictions of one target."""

    def prepare_fit(self, samples: Samples) -> Samples:
        """Run the part of `fit` that precedes the minimisation, and return its samples."""
        return self.initialise(self.fit_encoding(samples))

    def fit_parameters(self, samples: Samples, minimise: Minimiser) -> None:
        minimise(self, self.initialise(samples))

    def get_stack_key(self, encoded: Samples) -> Hashable | None:
        """Return a value that models of one stack share, or None if this model fits in no stack."""
        edges = self.active_edges
        if self.targets > 1 or any(type(edge) not in STACKABLE_EDGES for edge in edges):
            return None
        if any(isinstance(edge, DenseEdge) for edge in edges):
            if encoded.group.unique(return_counts=True)[1].max() > MAX_DENSE_GROUP_SIZE:
                return None
        elif len(encoded) > MAX_SPARSE_ROWS:
            return None
        shapes = tuple((name, parameter.shape) for name, parameter in self.named_parameters())
        form = self.form, self.has_joint_loss, tuple(edges)
        return type(self), shapes, form, encoded.x.shape[1], bool(encoded.labelled.all())


class ModelStack:
    """The summed losses plus penalties of models with equal stack keys, each on its own samples."""

    def __init__(self, models: Sequence[StackableModel], batches: Sequence[Samples]) -> None:
        first = models[0]
        padded = [_pad_to_chunks(batch) for batch in batches]
        rows, group_counts = _concatenate(padded)
        self.crf = StackedCRF(first.crf, rows.group, x=rows.x, **rows.structure())
        self.model_count = len(models)
        self.shapes = {name: parameter.shape for name, parameter in first.named_parameters()}

        new_tensor = rows.group.new_tensor
        chunk_counts = new_tensor([len(batch) // CHUNK_SIZE for batch in padded])
        self.model_of_chunk = torch.repeat_interleave(chunk_counts)
        self.model_of_group = torch.repeat_interleave(new_tensor(group_counts))
        is_padding = torch.cat(
            [
                torch.arange(len(chunks), device=rows.x.device) >= len(batch)
                for batch, chunks in zip(batches, padded, strict=True)
            ]
        )
        self.model_of_group[rows.group[is_padding]] = self.model_count  # an unused extra sum
        # A NaN would send the joint likelihood through the marginalisation of unknown labels.
        self.y = rows.y.masked_fill(is_padding, 0 if first.has_joint_loss else torch.nan)
        named = {name: _view_chunks(tensor) for name, tensor in rows.named.items()}
        self.chunks = replace(rows, x=_view_chunks(rows.x), named=named)

        # A copy of the first model runs the models' code, on tensors that `_bind` sets.
        self.template = copy.deepcopy(first, {id(buffer): buffer for buffer in first.buffers()})
        self.slots = []
        for name in self.shapes:
            module_name, _, attribute = name.rpartition(".")
            module = self.template.get_submodule(module_name)
            delattr(module, attribute)
            self.slots.append((module, attribute))
        for name in first.penalty_buffers:
            setattr(self.template, name, torch.stack([getattr(model, name) for model in models]))

    def compute_losses(self, points: Tensor) -> Tensor:
        """Map each model's flattened parameters, (models, parameters), to (models,) losses."""
        model = self._bind(points.index_select(0, self.model_of_chunk))
        alpha = model.crf.alpha
        field = self.crf(model.predict_nodes(self.chunks), alpha, model.crf.beta)
        if model.has_joint_loss:
            terms, owner = -field.group_log_prob(self.y), self.model_of_group
        else:
            total_alpha = alpha.sum(1, keepdim=True)
            terms = compute_node_losses(_view_chunks(field.mean), _view_chunks(self.y), total_alpha)
            terms, owner = terms.sum(1), self.model_of_chunk
        losses = terms.new_zeros(self.model_count + 1).index_add(0, owner, terms)[:-1]
        return losses + self._bind(points).compute_penalty()

    def _bind(self, points: Tensor) -> StackableModel:
        """Return the template, with parameters that are views of (n, parameters) `points`."""
        shapes = self.shapes.values()
        parts = points.split([shape.numel() for shape in shapes], 1)
        for (module, attribute), part, shape in zip(self.slots, parts, shapes, strict=True):
            vars(module)[attribute] = part.view(len(points), *shape)
        return self.template


def _pad_to_chunks(samples: Samples) -> Samples:
    """Number the groups from 0, and append rows of zeros that each form a group of their own."""
    padding = math.ceil(len(samples) / CHUNK_SIZE) * CHUNK_SIZE - len(samples)
    ids, group = samples.group.unique(return_inverse=True)
    padding_groups = len(ids) + torch.arange(padding, device=group.device)

    def pad_rows(tensor: Tensor) -> Tensor:
        return pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, padding))

    tensors = samples.tensors()
    padded = {name: pad_rows(tensors[name]) for name in tensors.keys() - EDGE_FIELDS}
    padded["group"] = torch.cat([group, padding_groups])
    named = {name: pad_rows(tensor) for name, tensor in samples.named.items()}
    return replace(samples, **padded, named=named)


def _concatenate(parts: Sequence[Samples]) -> tuple[Samples, list[int]]:
    """Join samples into disjoint groups, and return them with each part's number of groups."""
    group_counts = [int(part.group.max()) + 1 for part in parts]
    shifted = []
    first_row = first_group = 0
    for part, group_count in zip(parts, group_counts, strict=True):
        edge_index = None if part.edge_index is None else part.edge_index + first_row
        shifted.append(replace(part, group=part.group + first_group, edge_index=edge_index))
        first_row += len(part)
        first_group += group_count
    tensors = {
        name: torch.cat([getattr(part, name) for part in shifted], int(name == "edge_index"))
        for name in parts[0].tensors()
    }
    named = {name: torch.cat([part.named[name] for part in parts]) for name in parts[0].named}
    return Samples(**tensors, named=named), group_counts


def _view_chunks(tensor: Tensor) -> Tensor:
    return tensor.unflatten(0, (-1, CHUNK_SIZE))
