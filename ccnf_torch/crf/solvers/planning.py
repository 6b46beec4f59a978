"""The symbolic phase of sparse Cholesky, which turns a sparsity pattern into a `Plan`.

After ordering and amalgamation, the fronts are scheduled by their height in the assembly tree
(level scheduling). Then every index that the numeric phase needs is computed in advance, so that
the numeric phase consists of scatters, gathers and batched dense operations. See `frontal.py` for
the terms.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from ..errors import GraphTooLargeError
from ..pattern import Pattern
from .amalgamation import AssemblyTree, amalgamate, batch_by_shape
from .base import Cost
from .frontal import Bucket, Plan, count_front_flops
from .ordering import eliminate

#: Larger buckets are split. The CPU limit keeps each part in the cache.
MAX_CPU_BUCKET_ENTRIES = 2**19
MAX_GPU_BUCKET_ENTRIES = 2**25
#: Ordering fails if the remaining graph's non-zero count exceeds `MAX_LINK_GROWTH` times that of P,
#: plus `min(limit.entries / ENTRIES_PER_ALLOWED_LINK, limit.flops / FLOPS_PER_ALLOWED_LINK)`.
MAX_LINK_GROWTH = 3
ENTRIES_PER_ALLOWED_LINK = 10
FLOPS_PER_ALLOWED_LINK = 1e5


class _Batch(NamedTuple):
    """The fronts that will form one bucket."""

    fronts: np.ndarray  # indices in the assembly tree
    pivots: int  # padded pivot count
    border: int  # padded border size


def plan_sparse(pattern: Pattern, limit: Cost) -> Plan:
    """Build the plan for `pattern`. Raise `GraphTooLargeError` if its cost exceeds `limit`."""
    rows = pattern.rows.numpy(force=True)
    columns = pattern.columns.numpy(force=True)
    nonzero_count = pattern.size + 2 * len(rows)
    allowance = min(limit.entries / ENTRIES_PER_ALLOWED_LINK, limit.flops / FLOPS_PER_ALLOWED_LINK)
    max_links = int(MAX_LINK_GROWTH * nonzero_count + allowance)
    tree = amalgamate(eliminate(pattern.size, rows, columns, max_links))

    max_entries = MAX_CPU_BUCKET_ENTRIES if pattern.rows.is_cpu else MAX_GPU_BUCKET_ENTRIES
    schedule = _build_schedule(tree, max_entries)
    _check_cost(schedule, limit)
    return _Layout(tree, schedule, pattern.rows.device).build_plan(rows, columns)


def _build_schedule(tree: AssemblyTree, max_entries: int) -> list[_Batch]:
    """Batch the independent fronts of each height, from the leaves up.

    A batch above `max_entries` padded entries is split into parts of about that size, each with at
    least one front.
    """
    pivots = np.bincount(tree.front)  # (fronts,)
    border = np.diff(tree.border.indptr)  # (fronts,)
    schedule = []
    for height in range(tree.height.max() + 1):
        level = np.flatnonzero(tree.height == height)
        for batch in batch_by_shape(pivots[level], border[level]):
            fronts = level[batch]
            fronts = fronts[pivots[fronts].argsort(kind="stable")]
            entries = len(fronts) * int(pivots[fronts].max() + border[fronts].max()) ** 2
            part_count = min(len(fronts), math.ceil(entries / max_entries))
            for part in np.array_split(fronts, part_count):
                schedule.append(_Batch(part, int(pivots[part].max()), int(border[part].max())))
    return schedule


def _check_cost(schedule: list[_Batch], limit: Cost) -> None:
    """Raise if `schedule` exceeds `limit`, before its large index arrays are allocated."""
    entries = 0
    flops = 0.0
    for fronts, pivots, border in schedule:
        # As in `FrontalSolver.cost`: each panel is held twice, for the factor and the inverse, and
        # each pair of border variables has a 4-byte index, which is half an entry.
        entries += len(fronts) * (2 * pivots * (pivots + border) + border**2 // 2)
        flops += len(fronts) * count_front_flops(pivots, border)
    if entries > limit.entries or flops > limit.flops:
        raise GraphTooLargeError(
            f"the factor would need {entries:,} entries and {flops:.2g} flops per step"
        )


class _Layout:
    """The indices of fronts, variables and slots, in the order of a schedule and with padding.

    Attributes:
        width: (fronts,) The padded pivot count, which is the row length of the panel.
        border_size: (fronts,) The size of the border, without padding.
        variable_count, slot_count: The padded totals, which are also the indices of the dummies.
        front_of: (padded variables,) The front that eliminates each variable.
        row_keys: The sorted keys `front * variable_count + variable` of the rows of all panels,
            without the padding of borders. A front's pivots come first, and then its border.
        first_key: (fronts,) The index in `row_keys` of the panel's first row.
    """

    def __init__(self, tree: AssemblyTree, schedule: list[_Batch], device: torch.device) -> None:
        self.schedule = schedule
        self.device = device
        order = np.concatenate([batch.fronts for batch in schedule])
        fronts = np.arange(len(order))

        batch_sizes = [len(batch.fronts) for batch in schedule]
        self.width = np.repeat([batch.pivots for batch in schedule], batch_sizes)
        padded_border = np.repeat([batch.border for batch in schedule], batch_sizes)
        panel_size = self.width * (self.width + padded_border)
        self.first_variable = self.width.cumsum() - self.width
        self.first_slot = panel_size.cumsum() - panel_size
        self.variable_count = int(self.width.sum())
        self.slot_count = int(panel_size.sum())
        self.front_of = fronts.repeat(self.width)
        self.position = self._index_variables(order.argsort()[tree.front])

        border = tree.border[order]
        self.border_size = np.diff(border.indptr)
        row_front = np.concatenate([self.front_of, fronts.repeat(self.border_size)])
        border_variables = self.position[border.indices]
        row_variable = np.concatenate([np.arange(self.variable_count), border_variables])
        self.row_keys = np.sort(row_front * self.variable_count + row_variable)
        self.first_key = self.first_variable + border.indptr[:-1]

    def _index_variables(self, front: np.ndarray) -> np.ndarray:
        """Return the plan index of each variable, given its (variables,) `front`."""
        pivots = np.bincount(front)  # without padding
        padding_before = self.first_variable - (pivots.cumsum() - pivots)
        by_front = front.argsort(kind="stable")
        position = np.empty(len(front), int)
        position[by_front] = np.arange(len(front)) + padding_before.repeat(pivots)
        return position

    def build_plan(self, rows: np.ndarray, columns: np.ndarray) -> Plan:
        """Build the plan for a pattern whose links join `rows` to `columns`."""
        buckets = []
        first_front = 0
        for batch in self.schedule:
            buckets.append(self._build_bucket(batch, first_front))
            first_front += len(batch.fronts)

        earlier, later = np.sort([self.position[rows], self.position[columns]], 0)
        diagonal_slots = self._get_diagonal_slot(self.position)
        entry_slots = np.concatenate([diagonal_slots, self._get_link_slot(later, earlier)])
        padding = np.setdiff1d(np.arange(self.variable_count), self.position, assume_unique=True)
        return Plan(
            buckets,
            slot_count=self.slot_count + 1,  # includes the dummy slot
            variable_count=self.variable_count + 1,
            position=self._convert_indices(self.position),
            entry_slots=self._convert_indices(entry_slots),
            padding_slots=self._convert_indices(self._get_diagonal_slot(padding)),
        )

    def _convert_indices(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array.ravel()).to(self.device)

    def _get_diagonal_slot(self, variable: np.ndarray) -> np.ndarray:
        front = self.front_of[variable]
        row = variable - self.first_variable[front]
        return self.first_slot[front] + row * (self.width[front] + 1)

    def _get_row_slot(self, front: np.ndarray, variable: np.ndarray) -> np.ndarray:
        """Return the first slot of a variable's row in a front's panel."""
        key_index = np.searchsorted(self.row_keys, front * self.variable_count + variable)
        return self.first_slot[front] + (key_index - self.first_key[front]) * self.width[front]

    def _get_link_slot(self, later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Return the slot of each link, which lies in the panel of its earlier variable."""
        front = self.front_of[earlier]
        return self._get_row_slot(front, later) + earlier - self.first_variable[front]

    def _build_bucket(self, batch: _Batch, first_front: int) -> Bucket:
        bucket = Bucket(
            len(batch.fronts),
            batch.pivots,
            batch.border,
            first_slot=int(self.first_slot[first_front]),
            first_variable=int(self.first_variable[first_front]),
        )
        if not batch.border:
            return bucket

        # These arrays are (fronts, pivots + border). A row that pads a border reads an unrelated
        # key, and is then pointed at the dummy variable and the dummy slot.
        fronts = np.arange(first_front, first_front + len(batch.fronts))
        row = np.arange(batch.pivots + batch.border)
        is_real = row < batch.pivots + self.border_size[fronts, None]
        keys = self.row_keys.take(self.first_key[fronts, None] + row, mode="clip")
        variables = keys % self.variable_count
        border = slice(batch.pivots, None)
        update_slots = self._get_update_slots(variables[:, border], is_real[:, border])
        variables = np.where(is_real, variables, self.variable_count)
        return bucket._replace(
            variables=self._convert_indices(variables),
            update_slots=self._convert_indices(update_slots),
        )

    def _get_update_slots(self, border: np.ndarray, is_real: np.ndarray) -> np.ndarray:
        """Return the slot of each pair of border variables, as symmetric (fronts, border, border).

        Both arguments are (fronts, border). `border` is ascending, and `is_real` masks the padding.
        """
        # A border consists of a few runs of variables that share a target front, in whose panel
        # they are columns. The border's rows in that panel are looked up once for each run.
        target = self.front_of[border]
        starts_run = np.diff(target, prepend=-1) != 0
        run = (starts_run.cumsum() - 1).reshape(border.shape)
        target_of_run = target[starts_run][:, None]  # (runs, 1)
        border_of_run = border[starts_run.nonzero()[0]]  # (runs, border)
        row_slots = self._get_row_slot(target_of_run, border_of_run)
        column = (border - self.first_variable[target]).astype(np.int32)
        slots = row_slots.astype(np.int32)[run] + column[:, :, None]

        # `slots[:, i, j]` is column i of row j, which exists only for j ≥ i. Mirror that half.
        slots = np.where(np.tri(border.shape[1], dtype=bool), slots.swapaxes(1, 2), slots)
        is_real_pair = is_real[:, :, None] & is_real[:, None]
        return np.where(is_real_pair, slots, np.int32(self.slot_count))
