"""Choosing what the folds hold out: whole groups, single nodes of a graph, or blocks of a series.

A unit is a set of rows that no split may divide. `plan_folds` records each row's unit in
`Samples.unit`, once. The outer folds, the inner search, the calibration and a model's
cross-fitting then all keep the units whole.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from ..core.devices import seed_generators
from ..core.needs import Need, Needs
from ..datasets import Dataset
from ..datasets.base import compute_split_groups, encode_labels
from ..datasets.fingerprint import find_duplicate_groups, hash_rows, merge_duplicate_units
from ..errors import InputError
from ..samples import EXTRA, Samples, renumber_ids
from .config import FoldKind, ValidationConfig
from .gaps import cluster_like_gaps, split_into_blocks

#: A series is cut into this many blocks per fold, so that each fold has early and late blocks.
BLOCKS_PER_FOLD = 3
#: A series is cut into the blocks of at least this many folds. Asking for fewer folds therefore
#: does not lengthen the blocks that the hyper-parameter search holds out.
MIN_FOLDS_FOR_BLOCKS = 4
#: The task counts as imputation if this fraction of the rows are unlabelled rows of labelled
#: groups. A lower fraction suffices for a chain, a map or a graph, where validation on
#: whole groups would discard edges that known labels make far more useful.
MIN_UNKNOWN_FRACTION = 0.2
MIN_UNKNOWN_FRACTION_SPARSE = 0.05

FOLD_DESCRIPTIONS: dict[FoldKind, str] = {
    "groups": "Whole groups were held out, so the scores are for new groups with no known label.",
    "nodes": (
        "Single rows were held out of groups that stayed whole, so the scores are for a row whose "
        "neighbours' labels are partly known, and not for a new graph."
    ),
    "blocks": (
        "Blocks of adjacent rows were held out of groups that stayed whole, so the scores are for "
        "a gap between known labels, and not for a new series or graph."
    ),
}


def plan_folds(dataset: Dataset, cv: ValidationConfig, needs: Needs) -> tuple[Dataset, FoldKind]:
    """Choose what the folds hold out, and record each row's unit in `Samples.unit`.

    The choice is `cv.hold_out`, unless that is "auto". Then the first rule that applies decides:

    1. "groups", for photos, and for a table whose groups can be held out whole, unless many labels
       are unknown within labelled groups.
    2. For a series, a map or a graph with unknown labels, "nodes" if those are scattered, and
       otherwise "blocks" of the size of their gaps.
    3. Long "blocks" for a series, and "nodes" for any other table.

    Duplicates (groups for folds of groups, otherwise rows) share a unit, to prevent data leakage.
    """
    samples = dataset.samples
    is_graph = Need.EDGE_LIST in needs or Need.POSITIONS in needs
    is_series = not is_graph and (Need.ORDER in needs or samples.time is not None)
    kind = _choose_fold_kind(dataset, cv, needs, is_series)
    if kind == "groups":
        return merge_duplicate_units(dataset, find_duplicate_groups(dataset)), kind

    min_block_count = BLOCKS_PER_FOLD * max(cv.folds, cv.inner, MIN_FOLDS_FOR_BLOCKS)
    rows = torch.arange(len(samples))
    unit = compute_split_groups(rows, dataset.whole)  # from a subject, source or fold column
    if unit is None and cv.hold_out == "auto" and (is_graph or is_series):
        unit = cluster_like_gaps(samples, is_series, min_block_count)
        if unit is not None:
            kind = "nodes" if unit.equal(rows) else "blocks"
    if unit is None:
        unit = split_into_blocks(samples, min_block_count) if kind == "blocks" else rows
    dataset = replace(dataset, samples=replace(samples, unit=unit))
    return merge_duplicate_units(dataset, _find_duplicate_rows(dataset)), kind


def _choose_fold_kind(
    dataset: Dataset, cv: ValidationConfig, needs: Needs, is_series: bool
) -> FoldKind:
    is_table = dataset.columns is not None
    if cv.hold_out != "auto":
        if cv.hold_out != "groups" and not is_table:
            raise InputError(f"cv.hold_out={cv.hold_out} needs data=table")
        return cv.hold_out
    # Photos are always held out whole, because no face's label is known when a photo is scored.
    if not is_table:
        return "groups"
    if _can_hold_out_groups(dataset, cv) and not _has_partly_labelled_groups(dataset, needs):
        return "groups"
    return "blocks" if is_series else "nodes"


def _has_partly_labelled_groups(dataset: Dataset, needs: Needs) -> bool:
    """Whether many labels are unknown, mostly in groups whose known labels the edges can use."""
    if not needs or dataset.folds is not None or dataset.whole:
        return False
    samples = dataset.samples
    is_unknown = ~samples.labelled
    inside_count = int((is_unknown & samples.groups_of(samples.labelled)).sum())
    min_fraction = MIN_UNKNOWN_FRACTION if needs == {Need.GROUPS} else MIN_UNKNOWN_FRACTION_SPARSE
    return inside_count >= max(min_fraction * len(samples), int(is_unknown.sum()) - inside_count)


def _can_hold_out_groups(dataset: Dataset, cv: ValidationConfig) -> bool:
    """Whether every fold can consist of whole groups, considering only the labelled rows."""
    samples = dataset.samples
    groups = samples.group[samples.labelled]
    group_count = len(groups.unique())
    if dataset.folds is None:
        return group_count >= max(cv.folds, cv.inner, 2)
    folds = encode_labels(dataset.folds)[samples.labelled]
    group_fold_pairs = torch.stack([groups, folds]).unique(dim=1)
    return group_fold_pairs.shape[1] == group_count


def _find_duplicate_rows(dataset: Dataset) -> Tensor | None:
    """Return (rows,) ids shared by rows with equal features, position and time, or None if none."""
    samples = dataset.samples
    if samples.edge_index is not None:  # a graph's nodes are distinguished by their edges
        return None
    columns = [samples.x, samples.position, samples.time]
    values = torch.column_stack([tensor.double() for tensor in columns if tensor is not None])
    # `find_duplicate_groups` compares whole groups, so each row is made a group.
    single_rows = Samples.unlabelled(values, torch.arange(len(values)))
    digest = hash_rows(values.numpy())
    return find_duplicate_groups(replace(dataset, samples=single_rows, digest=digest))


def assign_outer_folds(dataset: Dataset, kind: FoldKind, fold_count: int, seed: int) -> list[str]:
    """Return each row's outer fold name: the data's own, or a random assignment of the units."""
    samples = dataset.samples
    if dataset.folds is not None:
        if len(list_scorable_folds(dataset.folds, samples)) < 2:
            raise InputError("the labelled rows are all in one fold; add another, or use cv=none")
        return dataset.folds
    unit_count = count_scorable_units(samples)
    if unit_count < fold_count:
        unit_name = "groups" if kind == "groups" else "rows"
        if dataset.whole or dataset.original is not None:
            unit_name = f"subjects, sources or distinct {unit_name}"
        raise InputError(
            f"{fold_count} folds need at least {fold_count} labelled {unit_name}, and the data has "
            f"{unit_count}; lower cv.folds, add a fold column, or use cv=none"
        )
    seed_generators(seed)
    names = np.array([*map(str, range(fold_count)), str(EXTRA)], object)  # `EXTRA` is -1
    return names[samples.split(fold_count).numpy()].tolist()


def count_scorable_units(samples: Samples) -> int:
    """Count the units (by default, groups) that have a labelled row that may be held out."""
    ids = samples.group if samples.unit is None else samples.unit
    return len(renumber_ids(ids[samples.scorable]).bincount())


def list_scorable_folds(folds: list[str], samples: Samples) -> list[str]:
    """Return the sorted names of the folds that have a row to score."""
    return sorted(set(compress(folds, samples.scorable.tolist())))


def build_fold_mask(folds: list[str], name: str) -> Tensor:
    """Return the (rows,) mask of the rows in the named fold.

    Examples:
        >>> build_fold_mask(["a", "b", "a"], "a")
        tensor([ True, False,  True])
    """
    return torch.tensor([fold == name for fold in folds])
