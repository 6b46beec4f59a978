"""Tensor helpers that several models share."""

import torch
from torch import Tensor, nn


def transpose_targets(values: Tensor) -> Tensor:
    """View (rows,) or (rows, targets) values as (targets, rows)."""
    return values[None] if values.ndim == 1 else values.T


def sum_by_group(values: Tensor, group: Tensor) -> Tensor:
    """Return, for each row, the sum of the (rows, ...) `values` over the row's group.

    Examples:
        >>> sum_by_group(torch.tensor([1, 2, 4]), group=torch.tensor([7, 3, 7]))
        tensor([5, 2, 5])
    """
    ids, index = group.unique(return_inverse=True)
    sums = values.new_zeros(len(ids), *values.shape[1:]).index_add(0, index, values)
    return sums[index]


def create_unfitted_buffer(dtype: torch.dtype = torch.float64) -> Tensor:
    """Create an empty buffer, which a fit or a checkpoint replaces with a tensor of any shape."""
    return nn.Buffer(torch.empty(0, dtype=dtype))
