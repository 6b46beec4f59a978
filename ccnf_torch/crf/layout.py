"""Conversion between the shapes that users pass and the flat, sorted nodes that solvers take."""

import math
from typing import Any

import torch
from torch import Tensor

from .nodes import Nodes, check_shape

#: The arguments that determine which nodes are linked.
STRUCTURE = ("group", "mask", "time", "position", "edge_index", "edge_type")
#: The arguments that edges' weights are computed from.
VALUES: tuple[str, ...] = ("x", "time", "position", "edge_weight", "grid_weight")

Arguments = dict[str, Tensor]


class Layout:
    """The nodes given to a CRF layer, without padding, and sorted by group and then by time.

    A node's *position* is its index in that order. `shape` is (nodes,), or (events, ...) with one
    group for each *event*, or batch row. The layout keeps the tensors of `structure`.
    """

    def __init__(self, shape: torch.Size, device: torch.device, structure: Arguments) -> None:
        self.shape = shape
        self.is_batched = len(shape) > 1
        mask = structure.get("mask")
        check_shape("mask", mask, *shape)
        if mask is not None and mask.dtype != torch.bool:
            raise ValueError(f"mask must be boolean, false at padding, not {mask.dtype}")
        group = self._get_group_ids(structure.get("group"), device)

        # Unmasked nodes are indexed from 0, and padding has the index -1.
        self._valid_nodes = None if mask is None else mask.flatten().nonzero()[:, 0]
        node_index = None
        if self._valid_nodes is not None:
            group = group[self._valid_nodes]
            node_index = self._valid_nodes.new_full((math.prod(shape),), -1)
            node_index[self._valid_nodes] = torch.arange(len(group), device=device)

        self._edge_count: int | None = None
        self._valid_edges: Tensor | None = None
        edge_index, edge_type = self._read_edges(structure, node_index)

        pixels = None
        if len(shape) == 3:  # (images, height, width)
            if node_index is None:
                node_index = torch.arange(len(group), device=device)
            pixels = node_index.view(shape)

        per_node = {name: structure[name] for name in VALUES if name in structure}
        self.nodes = Nodes(
            group,
            edge_index=edge_index,
            edge_type=edge_type,
            pixels=pixels,
            **self.build_node_fields(per_node),
        )
        #: (nodes,) each position's index into the flattened `shape`, or None for the identity.
        self.select = self._valid_nodes
        if not self.nodes.in_order:
            order = self.nodes.order
            self.select = order if self._valid_nodes is None else self._valid_nodes[order]

    def _get_group_ids(self, group: Tensor | None, device: torch.device) -> Tensor:
        if self.is_batched:
            if group is not None:
                raise ValueError("group requires flat predictions; each batch row is a group")
            events = torch.arange(self.shape[0], device=device)
            return events.repeat_interleave(math.prod(self.shape[1:]))
        if group is None:
            return torch.zeros(self.shape, dtype=torch.long, device=device)
        check_shape("group", group, math.prod(self.shape))
        return group

    def _read_edges(
        self, structure: Arguments, node_index: Tensor | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """Copy `edge_index` and `edge_type` to each batch row, and drop edges touching padding."""
        index = structure.get("edge_index")
        edge_type = structure.get("edge_type")
        if index is None:
            return None, None
        check_shape("edge_index", index, 2, "edges")
        self._edge_count = index.shape[1]
        check_shape("edge_type", edge_type, self._edge_count)
        event_size = math.prod(self.shape[1:] if self.is_batched else self.shape)
        if index.is_floating_point() or ((index < 0) | (index >= event_size)).any():
            raise ValueError(f"edge_index must hold integers from 0 to {event_size - 1}")

        index = index.long()
        if self.is_batched:
            event_starts = event_size * torch.arange(self.shape[0], device=index.device)
            index = (index[:, None] + event_starts[:, None]).flatten(1)
        if node_index is not None:
            index = node_index[index]
            self._valid_edges = (index >= 0).all(0).nonzero()[:, 0]
            index = index[:, self._valid_edges]
        return index, None if edge_type is None else self._flatten_edge_values(edge_type)

    def _flatten_edge_values(self, values: Tensor) -> Tensor:
        if self.is_batched:
            values = values.expand(self.shape[0], -1).flatten()
        return values if self._valid_edges is None else values[self._valid_edges]

    def _flatten_node_values(self, values: Tensor) -> Tensor:
        """Flatten (*shape, ...) to (nodes, ...), and drop the padding."""
        flat = values.flatten(0, len(self.shape) - 1)
        return flat if self._valid_nodes is None else flat[self._valid_nodes]

    def build_node_fields(self, arguments: Arguments) -> dict[str, Any]:
        """Check the shapes of the given `VALUES` arguments, and turn them into `Nodes` fields."""
        fields = {}
        for name, tensor in arguments.items():
            if name == "edge_weight":
                batch_shape = self.shape[:1] if self.is_batched and tensor.ndim > 1 else ()
                edge_count = "edges" if self._edge_count is None else self._edge_count
                check_shape(name, tensor, *batch_shape, edge_count)
                fields[name] = self._flatten_edge_values(tensor)
            elif name == "grid_weight":
                check_shape(name, tensor, self.shape[0], 2, *self.shape[1:])
                fields[name] = tensor
            elif name == "time":
                check_shape(name, tensor, *self.shape)
                fields[name] = self._flatten_node_values(tensor)
            else:
                check_shape(name, tensor, *self.shape, "features")
                field = "coordinates" if name == "position" else name
                fields[field] = self._flatten_node_values(tensor)
        return fields

    def gather(self, values: Tensor) -> Tensor:
        """Rearrange (*shape, ...) as (nodes, ...), sorted and without padding."""
        flat = values.flatten(0, len(self.shape) - 1) if self.is_batched else values
        return flat if self.select is None else flat.index_select(0, self.select)

    def scatter(self, values: Tensor) -> Tensor:
        """Undo `gather`, with 0 at the padding."""
        if self.select is not None:
            padded = values.new_zeros(math.prod(self.shape), *values.shape[1:])
            values = padded.index_copy(0, self.select, values)
        return values.unflatten(0, self.shape)

    def sum_per_event(self, per_group: Tensor) -> Tensor:
        """Give (groups, ...) one row for each batch row, with 0 for rows that are all padding."""
        if not self.is_batched or len(per_group) == self.shape[0]:
            return per_group
        padded = per_group.new_zeros(self.shape[0], *per_group.shape[1:])
        return padded.index_copy(0, self.nodes.group.unique(), per_group)
