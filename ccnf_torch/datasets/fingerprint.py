"""Identifying training data by content.

A row's digest is a hash of its photo's bytes or, in a table, of its features. Digests keep
duplicates in one fold, identify a checkpoint's training rows, and enter the data set's fingerprint.
Photos with equal digests are duplicates. Table rows with few, discrete features can be equal by
chance, so each row has a match probability: that of an unrelated row having the same features.
"""

import hashlib
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..samples import EXTRA
from .base import Dataset, compute_split_groups, encode_labels

#: Equal groups are duplicates only if the expected count of groups that match by chance is lower.
MAX_CHANCE_MATCHES = 0.05
#: A checkpoint counts as trained on a table if the count of matching rows exceeds the count
#: expected by chance by more than this many standard deviations.
MIN_EXCESS_STDS = 3
#: An odd number with well-mixed bits, for hashing by multiplication.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_rows(x: np.ndarray) -> Tensor:
    """Hash each row of a (rows, features) array to one integer.

    Values are rounded to float32, so that the hash is stable if a spreadsheet drops digits.

    Examples:
        >>> digest = hash_rows(np.array([[0.1, 2.0], [0.1 + 1e-12, 2.0], [2.0, 0.1]]))
        >>> (digest == digest[0]).tolist()
        [True, True, False]
    """
    digest = np.zeros(len(x), np.uint64)
    for column in _cast_to_float32(x).T:
        digest = (digest + column.view(np.uint32) + np.uint64(1)) * HASH_MULTIPLIER
        digest ^= digest >> np.uint64(32)
    return torch.from_numpy(digest.view(np.int64))


def compute_log_match_probability(dataset: Dataset) -> Tensor:
    """For each row, the log of the probability that an unrelated row has the same features.

    The features are taken to be independent. Photos never match by chance, so they get -inf.
    """
    if dataset.columns is None:
        return torch.full((len(dataset.samples),), -math.inf, dtype=torch.float64)
    total = np.zeros(len(dataset.samples))
    for column in _cast_to_float32(dataset.samples.x.numpy()).T:
        _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        total += np.log(counts / len(column))[inverse]
    return torch.from_numpy(total)


def find_seen_rows(dataset: Dataset, training_digests: Tensor) -> Tensor:
    """Return a mask of the rows whose digest is in a model's `training_digests`.

    Table rows can match by chance, so the mask is all false unless the excess is significant.
    """
    if dataset.digest is None:
        return torch.zeros(len(dataset.samples), dtype=torch.bool)
    mask = torch.isin(dataset.digest, training_digests)
    if not mask.any():
        return mask
    match_probability = compute_log_match_probability(dataset).exp()
    expected = float((len(training_digests) * match_probability).clamp_max(1).sum())
    # The number of chance matches is taken as Poisson, so its variance equals its mean.
    threshold = expected + MIN_EXCESS_STDS * math.sqrt(expected)
    return mask if mask.sum() > threshold else torch.zeros_like(mask)


def find_duplicate_groups(dataset: Dataset) -> Tensor | None:
    """Return (rows,) ids that a group shares only with its duplicates, or None if it finds none."""
    if dataset.digest is None:
        return None
    _, group = dataset.samples.group.unique(return_inverse=True)
    group_count = int(group.max()) + 1
    group_digest = torch.zeros(group_count, dtype=torch.long)
    if dataset.columns is None:
        # A group is one photo, and each of its faces carries that photo's hash.
        group_digest[group] = dataset.digest
    else:
        # A table's group is hashed as the sum of its rows' hashes, so their order does not matter.
        group_digest.index_add_(0, group, dataset.digest)
    distinct, shared_ids = group_digest.unique(return_inverse=True)
    # In a panel, all series may share their features, such as the weather, without being copies.
    if len(distinct) == group_count or (len(distinct) == 1 and dataset.columns is not None):
        return None

    # Equal groups share an id only if a chance match is unlikely. All others get unique ids.
    log_probability = torch.zeros(group_count, dtype=torch.float64)
    log_probability.index_add_(0, group, compute_log_match_probability(dataset))
    is_significant = log_probability.exp() * group_count < MAX_CHANCE_MATCHES
    unique_ids = group_count + torch.arange(group_count)
    ids = torch.where(is_significant, shared_ids, unique_ids)
    return ids[group] if len(ids.unique()) < group_count else None


def merge_duplicate_units(dataset: Dataset, duplicate_ids: Tensor | None) -> Dataset:
    """Merge the `Samples.unit` of rows with equal `duplicate_ids`, so that they share a fold."""
    samples = dataset.samples
    if duplicate_ids is None:
        return dataset
    old_unit = samples.group if samples.unit is None else samples.unit
    merged = compute_split_groups(encode_labels(old_unit.tolist()), [duplicate_ids.tolist()])
    assert merged is not None
    unit = merged.where(old_unit != EXTRA, EXTRA)  # training-only rows stay `EXTRA`
    return replace(dataset, samples=replace(samples, unit=unit), original=duplicate_ids)


def hash_dataset(dataset: Dataset) -> str:
    """A hash of everything in the data set that a run learns from."""
    tensors = (
        dataset.samples.tensors()
        | dict(dataset.samples.named)
        | {"digest": dataset.digest, "boxes": dataset.boxes}
    )
    if dataset.columns is None and dataset.digest is not None:
        # The photos' hashes replace the features, which differ slightly between machines.
        del tensors["x"]
    text = ascii([dataset.names, dataset.folds, dataset.classes, dataset.columns, dataset.whole])
    digest = hashlib.sha256(text.encode())
    for name, tensor in tensors.items():
        if tensor is not None:
            digest.update(name.encode())
            digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()


def _cast_to_float32(x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        rounded = np.asfortranarray(x, np.float32) + np.float32(0)  # the sum makes -0 equal to 0
    rounded[np.isnan(rounded)] = np.nan  # NaN has many bit patterns
    return rounded
