"""Encoding a column of categories, whose cells are hashes of their levels or NaN."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..tensors import create_unfitted_buffer

#: The level of missing cells. No hash is negative.
MISSING_LEVEL = -1.0


class Levels(nn.Module):
    """The levels that had a label in the fit, with the vector that encodes each.

    `vectors` has one more row, for unseen levels. `unseen_variance` is the (targets,) variance of
    the levels' effects.
    """

    def __init__(self) -> None:
        super().__init__()
        self.keys = create_unfitted_buffer()
        self.vectors = create_unfitted_buffer()
        self.unseen_variance = create_unfitted_buffer()

    def find_indices(self, cells: Tensor) -> Tensor:
        """Return each cell's index in `keys`, or `len(keys)` for an unseen level."""
        cells = cells.nan_to_num(MISSING_LEVEL).contiguous()
        indices = torch.searchsorted(self.keys, cells).clamp_max(len(self.keys) - 1)
        return indices.where(self.keys[indices] == cells, len(self.keys))

    def forward(self, cells: Tensor) -> Tensor:
        return self.vectors[self.find_indices(cells)]

    def compute_added_variance(self, cells: Tensor) -> Tensor:
        return (self.find_indices(cells) == len(self.keys))[:, None] * self.unseen_variance

    def fit_indicators(self, labelled_cells: Tensor, width: int) -> None:
        """Give the `width` most frequent levels an indicator, and unseen ones the mean."""
        keys, counts = labelled_cells.nan_to_num(MISSING_LEVEL).unique(return_counts=True)
        kept = counts.argsort(descending=True, stable=True)[:width].sort().values
        self.keys = keys[kept]
        frequencies = counts[kept].to(keys) / counts[kept].sum()
        vectors = torch.cat([torch.ones_like(frequencies).diag(), frequencies[None]])
        self.vectors = pad(vectors, (0, width - len(kept)))

    def fit_effects(self, cells: Tensor, residuals: Tensor, fold: Tensor) -> Tensor:
        """Encode each level by its shrunken mean of (rows, targets) `residuals`, ignoring NaN.

        Returns the rows' vectors, in which each row's level is estimated without the row's `fold`.
        Otherwise a rare level's vector would reveal the row's own label.
        """
        is_known = ~residuals.isnan()
        self.keys = cells[is_known.any(1)].nan_to_num(MISSING_LEVEL).unique()
        indices = self.find_indices(cells)

        def sum_by_level(values: Tensor) -> Tensor:
            return values.new_zeros(len(self.keys) + 1, values.shape[1]).index_add(
                0, indices, values
            )

        weights, residuals = is_known.to(residuals), residuals.nan_to_num()
        counts, sums = sum_by_level(weights), sum_by_level(residuals)
        within, self.unseen_variance = _estimate_variances(counts, sums, residuals.square().sum(0))
        # The best linear unbiased predictor, in units of the residuals' standard deviation.
        prior_count = within / self.unseen_variance
        unit = (within + self.unseen_variance).sqrt()
        self.vectors = (sums / (counts + prior_count) / unit).nan_to_num(0, 0, 0)

        cross_fitted = torch.zeros_like(residuals)
        for index in fold.unique():
            is_held_out = fold == index
            other_counts = sum_by_level(weights * ~is_held_out[:, None])
            other_sums = sum_by_level(residuals * ~is_held_out[:, None])
            effects = (other_sums / (other_counts + prior_count) / unit).nan_to_num(0, 0, 0)
            cross_fitted[is_held_out] = effects[indices[is_held_out]]
        return cross_fitted


def _estimate_variances(
    counts: Tensor, sums: Tensor, total_squares: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the variance within levels and that between them, by one-way analysis of variance."""
    row_count, level_count = counts.sum(0), (counts > 0).sum(0)
    between_squares = (sums.square() / counts.clamp_min(1)).sum(0)
    within = (total_squares - between_squares).clamp_min(0) / (row_count - level_count).clamp_min(1)
    between = ((between_squares - level_count * within) / row_count).clamp_min(0)
    has_repeats = row_count > level_count  # otherwise the two cannot be told apart
    return within.where(has_repeats, total_squares / row_count), between.where(has_repeats, 0)
