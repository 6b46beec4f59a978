"""Relaxed supernode amalgamation and batching, which turn many small fronts into few large calls.

See `frontal.py` for *front*, *pivots* and *border*. A front's *parent* in the assembly tree is the
first front that eliminates a variable of its border. Merging a front into its parent, or padding
fronts to a common shape, adds zeros but saves overhead. A linear time model decides the trade-off.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .frontal import count_front_flops
from .ordering import Elimination

#: The time model, in nanoseconds on a CPU: the overhead per batch and per front, and the time per
#: panel entry, per entry of a border update and per floating-point operation. Only ratios matter.
BATCH_NS = 250_000
FRONT_NS = 2_500
PANEL_ENTRY_NS = 25
UPDATE_ENTRY_NS = 6
FLOP_NS = 0.06
SIZE_CLASSES_PER_OCTAVE = 3
#: Exceeds every size class, so that two classes pack into one sort key.
CLASS_RADIX = 1000


class AssemblyTree(NamedTuple):
    """The fronts after amalgamation. Fronts of equal `height` are independent."""

    front: np.ndarray  # (variables,) the front that eliminates each variable
    border: csr_array  # (fronts, variables) a mask of each front's border
    height: np.ndarray  # (fronts,) 0 for a leaf, otherwise 1 + the maximum over the children


def amalgamate(elimination: Elimination) -> AssemblyTree:
    """Merge each front into its parent, wherever the merged front is modelled to be faster."""
    pivots = np.bincount(elimination.front)  # (fronts,) grows as children are merged in
    border = np.diff(elimination.border.indptr)  # (fronts,) a merged front keeps the parent's
    has_parent = border > 0
    parent = _find_parents(elimination, has_parent)

    def is_merge_faster(child: np.ndarray, parent_pivots: np.ndarray) -> np.ndarray:
        parent_border = border[parent[child]]
        child_ns = _estimate_ns(pivots[child], border[child])
        separate_ns = child_ns + _estimate_ns(parent_pivots, parent_border)
        return _estimate_ns(pivots[child] + parent_pivots, parent_border) < separate_ns

    merged_into = np.arange(len(pivots))
    height = np.zeros(len(pivots), int)
    for start, end in pairwise(elimination.round_starts):
        children = start + np.flatnonzero(has_parent[start:end])
        candidates = children[is_merge_faster(children, pivots[parent[children]])]

        # Check again, with each parent enlarged by the siblings that come before the candidate.
        candidates = candidates[parent[candidates].argsort(kind="stable")]
        parents = parent[candidates]
        pivots_before = pivots[candidates].cumsum() - pivots[candidates]
        first_sibling = np.searchsorted(parents, parents)
        sibling_pivots = pivots_before - pivots_before[first_sibling]
        merged = candidates[is_merge_faster(candidates, pivots[parents] + sibling_pivots)]

        merged_into[merged] = parent[merged]
        np.add.at(pivots, parent[merged], pivots[merged])
        # An unmerged child puts its parent one level above it. A merged child adds no level.
        is_unmerged = merged_into[children] == children
        np.maximum.at(height, parent[children], height[children] + is_unmerged)

    # Follow each chain of merges to its end, by pointer jumping.
    while (merged_into != merged_into[merged_into]).any():
        merged_into = merged_into[merged_into]
    kept, new_index = np.unique(merged_into, return_inverse=True)
    return AssemblyTree(new_index[elimination.front], elimination.border[kept], height[kept])


def batch_by_shape(pivots: np.ndarray, border: np.ndarray) -> list[np.ndarray]:
    """Partition independent fronts into batches of one padded shape, and return their indices.

    `pivots` and `border` are the (fronts,) sizes. Fronts of one size class start in one batch. The
    cheapest pair of batches is merged repeatedly, while the extra padding costs at most `BATCH_NS`.

    Examples:
        >>> batches = batch_by_shape(np.array([2, 500, 3]), np.array([4, 500, 4]))
        >>> [batch.tolist() for batch in batches]
        [[0, 2], [1]]
    """
    shape_class = _classify_size(pivots) * CLASS_RADIX + _classify_size(border)
    _, first_batch = np.unique(shape_class, return_inverse=True)  # (fronts,)
    front_count = np.bincount(first_batch)  # (batches,)
    padded_shape = np.zeros((2, len(front_count)), int)  # rows: pivots, border
    np.maximum.at(padded_shape[0], first_batch, pivots)
    np.maximum.at(padded_shape[1], first_batch, border)

    merged_into = np.arange(len(front_count))
    remaining = np.arange(len(front_count))
    while len(remaining) > 1:
        shapes = padded_shape[:, remaining]
        counts = front_count[remaining]
        pair_shapes = np.maximum(shapes[:, :, None], shapes[:, None])  # (2, remaining, remaining)
        # `extra[i, j]` is the time that padding adds if batches i and j are merged.
        separate_ns = counts * _estimate_ns(shapes[0], shapes[1])
        merged_ns = (counts[:, None] + counts) * _estimate_ns(pair_shapes[0], pair_shapes[1])
        extra = merged_ns - separate_ns[:, None] - separate_ns
        np.fill_diagonal(extra, np.inf)
        i, j = np.unravel_index(extra.argmin(), extra.shape)
        if extra[i, j] > BATCH_NS:
            break
        padded_shape[:, remaining[i]] = pair_shapes[:, i, j]
        front_count[remaining[i]] = counts[i] + counts[j]
        merged_into[merged_into == remaining[j]] = remaining[i]
        remaining = np.delete(remaining, j)
    return [np.flatnonzero(merged_into[first_batch] == batch) for batch in remaining]


def _find_parents(elimination: Elimination, has_parent: np.ndarray) -> np.ndarray:
    """Return the (fronts,) parent of each front. A root is its own parent."""
    border = elimination.border
    front_of_border = elimination.front[border.indices]
    parent = np.arange(len(has_parent))
    parent[has_parent] = np.minimum.reduceat(front_of_border, border.indptr[:-1][has_parent])
    return parent


def _estimate_ns(pivots: np.ndarray, border: np.ndarray) -> np.ndarray:
    pivots = pivots.astype(float)
    border = border.astype(float)
    return (
        FRONT_NS
        + PANEL_ENTRY_NS * pivots * (pivots + border)
        + UPDATE_ENTRY_NS * border**2
        + FLOP_NS * count_front_flops(pivots, border)
    )


def _classify_size(size: np.ndarray) -> np.ndarray:
    return np.ceil(SIZE_CLASSES_PER_OCTAVE * np.log2(size + 1)).astype(int)
