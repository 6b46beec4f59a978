"""A solver that takes a dense Cholesky factorisation of each group's block of P.

Groups of similar size are padded with the identity to a common *width*, and factorised together in
one batched call, a *bucket*. In the terms of `frontal.py`, which does the arithmetic, each group is
one front without a border. The plan is cheap to make, so the solver suits batches that change.
"""

import torch
from torch import Tensor

from ..errors import MAX_ENTRIES, build_too_large_error
from ..pattern import Pattern
from .base import ceil_divide
from .frontal import Bucket, FrontalSolver, Plan

#: Sizes are rounded up to a number of significant bits. Small sizes are rounded coarsely, to need
#: few buckets: 1, 2, 3, 4, 6, 8, 12, 16, 24, 32. Larger sizes grow by at most 1/16.
MAX_SMALL_SIZE = 32
SMALL_SIZE_BITS = 2
LARGE_SIZE_BITS = 5
#: Padding this many entries costs about as much time as one more bucket.
BUCKET_COST_IN_ENTRIES = 1500


class CholeskySolver(FrontalSolver):
    """The solver that factorises each group's block as a dense matrix, up to `MAX_ENTRIES`."""

    name = "cholesky"

    def __init__(self, pattern: Pattern) -> None:
        super().__init__(pattern)
        counts_by_size = pattern.sizes.bincount().tolist()
        entries = sum(count * size**2 for size, count in enumerate(counts_by_size))
        if entries > MAX_ENTRIES:
            max_size = len(counts_by_size) - 1
            raise build_too_large_error(f"these groups, the largest of {max_size:,},", entries)
        width_by_size = pattern.sizes.new_tensor(_choose_widths(counts_by_size))
        self.plan = _plan_dense(pattern, width_by_size.index_select(0, pattern.sizes))


def _plan_dense(pattern: Pattern, width: Tensor) -> Plan:
    """Lay out the groups' blocks row-major, padded to their (groups,) `width`, narrowest first."""
    sorted_width, order = width.sort(stable=True)
    first_variable = torch.empty_like(width)  # (groups,)
    first_variable[order] = sorted_width.cumsum(0) - sorted_width
    area = sorted_width**2
    first_slot = torch.empty_like(width)  # (groups,)
    first_slot[order] = area.cumsum(0) - area

    buckets = []
    slot_count = 0
    variable_count = 0
    distinct_widths, group_counts = sorted_width.unique_consecutive(return_counts=True)
    for pivots, fronts in zip(distinct_widths.tolist(), group_counts.tolist(), strict=True):
        buckets.append(
            Bucket(fronts, pivots, border=0, first_slot=slot_count, first_variable=variable_count)
        )
        slot_count += fronts * pivots**2
        variable_count += fronts * pivots

    def expand_groups(per_group: Tensor) -> Tensor:
        return per_group.index_select(0, pattern.owner)

    # Entry (i, j) of P is in slot `row_slot[i] + index_in_group[j]`.
    index_in_group = torch.arange(pattern.size, device=width.device) - expand_groups(pattern.starts)
    row_slot = expand_groups(first_slot).addcmul_(index_in_group, expand_groups(width))
    link_row_slots = row_slot.index_select(0, pattern.rows)
    link_slots = link_row_slots + index_in_group.index_select(0, pattern.columns)
    return Plan(
        buckets,
        slot_count=slot_count + 1,  # includes the dummy slot
        variable_count=variable_count + 1,
        position=expand_groups(first_variable) + index_in_group,
        entry_slots=torch.cat([row_slot + index_in_group, link_slots]),
        padding_slots=_compute_padding_slots(pattern.sizes, width, first_slot),
    )


def _compute_padding_slots(sizes: Tensor, width: Tensor, first_slot: Tensor) -> Tensor:
    """Return the diagonal slots of the rows that pad each group from `sizes` to `width`."""
    pad_counts = width - sizes  # (groups,)
    group = torch.repeat_interleave(pad_counts)  # (padding rows,)
    # Within each group this counts ..., -2, -1.
    from_end = torch.arange(len(group), device=width.device) - pad_counts.cumsum(0)[group]
    return first_slot[group] + (width[group] + from_end) * (width[group] + 1)


def _choose_widths(counts_by_size: list[int]) -> list[int]:
    """Return the padded widths, given the group counts. Both lists are indexed by group size.

    In descending order, a size joins the current bucket unless the bucket's total padding would
    exceed `BUCKET_COST_IN_ENTRIES`, in which case it starts a new bucket.
    """
    max_size = len(counts_by_size) - 1
    width = _round_up_width(max_size)
    padding_entries = 0
    widths = []
    for size in range(max_size, -1, -1):
        padding_entries += counts_by_size[size] * (width**2 - _round_up_width(size) ** 2)
        if padding_entries > BUCKET_COST_IN_ENTRIES:
            width = _round_up_width(size)
            padding_entries = 0
        widths.append(width)
    return widths[::-1]


def _round_up_width(size: int) -> int:
    """Round a group's size up to the next width that a bucket may have.

    Examples:
        >>> [_round_up_width(size) for size in (3, 5, 9, 25, 33, 1000)]
        [3, 6, 12, 32, 34, 1024]
    """
    bits = SMALL_SIZE_BITS if size <= MAX_SMALL_SIZE else LARGE_SIZE_BITS
    step = 2 ** max(0, size.bit_length() - bits)
    return ceil_divide(size, step) * step
