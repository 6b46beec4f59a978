"""Feature vectors with their labels and structure: what data sets make and models read."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

#: The `unit` of extra rows, which every fit trains on and no fold holds out.
EXTRA = -1
#: The tensors that have an entry for each edge, and not for each row.
EDGE_FIELDS = ("edge_index", "edge_weight", "edge_type")


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows of features, with their labels and the structure that links them.

    Attributes:
        x: (rows, features) inputs.
        group: (rows,) ids. Edges link only rows of the same group.
        y: (rows,) float64 targets or class indices, or (rows, targets). NaN is unlabelled.
        unit: (rows,) ids of the sets of rows that a split keeps together, such as subjects. By
            default these are the groups. `EXTRA` marks rows that are only trained on.
        time: (rows,) float64 times.
        votes: (rows, classes) the number of raters who chose each class.
        position: (rows, dimensions) coordinates.
        edge_index: (2, edges) the rows at the ends of each edge.
        edge_weight: (edges,) weights.
        edge_type: (edges,) type indices.
        named: Further inputs or labels by name, each with an entry for each row.

    Examples:
        >>> y = torch.tensor([1.0, torch.nan, 3.0], dtype=torch.float64)
        >>> samples = Samples(torch.zeros(3, 4), torch.tensor([0, 0, 1]), y)
        >>> samples[samples.labelled].group
        tensor([0, 1])
    """

    x: Tensor
    group: Tensor
    y: Tensor
    unit: Tensor | None = None
    time: Tensor | None = None
    votes: Tensor | None = None
    position: Tensor | None = None
    edge_index: Tensor | None = None
    edge_weight: Tensor | None = None
    edge_type: Tensor | None = None
    named: Mapping[str, Tensor] = field(default_factory=dict)

    @classmethod
    def unlabelled(cls, x: Tensor, group: Tensor, targets: int = 1) -> "Samples":
        """Samples whose labels are all NaN."""
        y = group.new_full((len(x), targets), torch.nan, dtype=torch.float64)
        return cls(x, group, y.squeeze(1))

    def __len__(self) -> int:
        return len(self.x)

    @property
    def labelled(self) -> Tensor:
        """A mask of the rows that have a label for at least one target."""
        known = ~self.y.isnan()
        return known if known.ndim == 1 else known.any(1)

    @property
    def has_any_label(self) -> Tensor:
        """A mask of the rows that are `labelled`, or that have a label in `named`."""
        has_named = [~values.isnan() for values in self.named.values()]
        return torch.stack([self.labelled, *has_named]).any(0)

    @property
    def is_extra(self) -> Tensor:
        """A mask of the rows that are only trained on, and never held out."""
        return torch.zeros_like(self.labelled) if self.unit is None else self.unit == EXTRA

    @property
    def scorable(self) -> Tensor:
        """A mask of the labelled rows that may be held out."""
        return self.labelled & ~self.is_extra

    def tensors(self) -> dict[str, Tensor]:
        """The fields that are given, without `named`."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def structure(self) -> dict[str, Any]:
        """The times, positions and edges, as keyword arguments for a CRF layer."""
        return {name: getattr(self, name) for name in ("time", "position", *EDGE_FIELDS)}

    def without_labels(self) -> "Samples":
        """A copy without `y` and `votes`."""
        return replace(self, y=torch.full_like(self.y, torch.nan), votes=None)

    def with_labels_of(self, rows: Tensor) -> "Samples":
        """All rows, but with labels only where the mask `rows` is true."""
        y = self.y.clone()
        y[~rows] = torch.nan
        return replace(self, y=y)

    def groups_of(self, rows: Tensor) -> Tensor:
        """A mask of all rows that share a group with one that the mask `rows` selects."""
        return torch.isin(self.group, self.group[rows].unique())

    def to_fit_on(self, rows: Tensor) -> "Samples":
        """A training set in which only the rows in the mask `rows` have labels.

        The other rows of their groups stay in it unlabelled, so that no group loses its edges.
        """
        rows = rows.to(self.x.device)
        return self.with_labels_of(rows)[self.groups_of(rows)]

    def __getitem__(self, rows: Tensor) -> "Samples":
        """The rows that a mask or a list of indices selects, with the edges among them."""
        rows = rows.to(self.x.device)
        selected = self._map(lambda tensor: tensor[rows], skip=EDGE_FIELDS)
        if self.edge_index is None:
            return selected
        new_index = torch.full_like(self.group, -1)  # -1 for the rows that are dropped
        new_index[rows] = torch.arange(len(selected), device=new_index.device)
        tensors = self.tensors() | {"edge_index": new_index[self.edge_index]}
        is_kept = (tensors["edge_index"] >= 0).all(0)
        edges: dict[str, Any] = {
            name: tensors[name][..., is_kept] for name in EDGE_FIELDS if name in tensors
        }
        return replace(selected, **edges)

    def to(self, device: torch.device) -> "Samples":
        """A copy with all tensors on `device`."""
        return self._map(lambda tensor: tensor.to(device))

    def _map(self, function: Callable[[Tensor], Tensor], skip: tuple[str, ...] = ()) -> "Samples":
        fields: dict[str, Any] = {
            name: function(tensor) for name, tensor in self.tensors().items() if name not in skip
        }
        named = {name: function(tensor) for name, tensor in self.named.items()}
        return replace(self, **fields, named=named)

    def split(self, parts: int) -> Tensor:
        """Assign the rows at random to parts with about equally many labelled rows.

        If at least `parts` units have labels, the rows of each `unit` stay together. Otherwise, if
        that many groups have labels, the rows of each `group` do. Failing both, the parts are runs
        of consecutive rows (in time, if it is given), which suits a single long sequence. The
        random choices come from torch's global generator.

        Returns:
            (rows,) part indices, with `EXTRA` for the extra rows.
        """
        if self.unit is not None and self.is_extra.any():
            is_main = ~self.is_extra
            main_parts = self[is_main].split(parts)
            return torch.full_like(self.unit, EXTRA).masked_scatter(is_main, main_parts)
        for ids in (self.unit, self.group):
            if ids is None:
                continue
            index = renumber_ids(ids)
            label_counts = index.bincount(self.labelled.double()).cpu()
            if label_counts.count_nonzero() >= parts:
                return _partition_evenly(label_counts, parts).to(index)[index]
        order = torch.arange(len(self)).to(self.group) if self.time is None else self.time.argsort()
        return self.runs(order, parts)

    def runs(self, order: Tensor, count: int) -> Tensor:
        """Cut the rows, taken in `order`, into `count` runs with equally many labels.

        Returns:
            (rows,) the index of each row's run, with the rows in their original order.
        """
        label_rank = (self.labelled[order].cumsum(0) - 1).clamp_min(0)
        run_in_order = label_rank * count // self.labelled.sum()
        return run_in_order[order.argsort()]


def renumber_ids(ids: Tensor) -> Tensor:
    """Number the distinct ids from 0, in ascending order. Sorted ids take linear time."""
    is_sorted = (ids.diff() >= 0).all()
    return (ids.unique_consecutive if is_sorted else ids.unique)(return_inverse=True)[1]


def _partition_evenly(sizes: Tensor, parts: int) -> Tensor:
    """Assign each item, largest first, to the least loaded part. Ties are in random order."""
    shuffled = torch.randperm(len(sizes))
    assigned = torch.empty_like(shuffled)
    if sizes.max() <= 1:  # the same result as the loop below, which is slow for millions of rows
        order = shuffled[(sizes > 0)[shuffled]]
        assigned.fill_(len(order) % parts)
        return assigned.scatter_(0, order, torch.arange(len(order)) % parts)
    order = shuffled[sizes[shuffled].argsort(descending=True, stable=True)]
    loads = [(0.0, part) for part in range(parts)]  # a heap with the least loaded part first
    chosen_parts = []
    for size in sizes[order].tolist():
        load, part = loads[0]
        heapq.heapreplace(loads, (load + size, part))
        chosen_parts.append(part)
    return assigned.scatter_(0, order, torch.tensor(chosen_parts))
