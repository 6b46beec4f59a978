"""Imputing the missing and the outlying cells of numeric columns."""

import torch
from torch import Tensor, nn

from ..tensors import create_unfitted_buffer

#: At each end of a column, at most this fraction or this count of the cells can be outliers.
OUTLIER_FRACTION = 0.01
OUTLIER_COUNT = 3
#: Columns with fewer cells have no outliers.
MIN_CELL_COUNT = 20
#: Training cells are outliers if a gap of this multiple of the other cells' range separates them.
MIN_GAP_RATIO = 3
#: Any cell is an outlier if it lies outside the training range by this multiple of that range.
MAX_EXTRAPOLATION = 10
#: With more columns, a cell is imputed by its column's mean and not from the other columns.
MAX_REGRESSED_COLUMNS = 512
#: The penalty of those regressions on standardised columns: a constant, and a number of rows.
RIDGE = 0.01
RIDGE_ROWS = 10
MAX_BOUND = torch.finfo(torch.float64).max


class NumberImputer(nn.Module):
    """Replaces missing and outlying cells by a linear regression on the row's other cells."""

    def __init__(self) -> None:
        super().__init__()
        self.bounds = create_unfitted_buffer()  # (2, columns), outside which a cell is an outlier
        self.mean = create_unfitted_buffer()
        self.coefficients = create_unfitted_buffer()  # (columns, columns), or (0, columns)
        self.residual_variance = create_unfitted_buffer()

    def fit(self, x: Tensor, y: Tensor) -> None:
        """Fit to (rows, columns) features. The (rows, targets) labels can confirm extreme cells."""
        self.bounds = torch.stack([-_find_upper_bound(-x, y), _find_upper_bound(x, y)])
        is_valid = self.find_valid(x)
        counts = is_valid.sum(0).clamp_min(1)
        self.mean = x.where(is_valid, 0).sum(0) / counts
        centred = (x - self.mean).where(is_valid, 0)
        self.residual_variance = centred.square().sum(0) / counts
        self.coefficients = x.new_zeros(0, x.shape[1])
        if x.shape[1] > MAX_REGRESSED_COLUMNS:
            return
        # Column j of the precision matrix holds the regression of column j on the others.
        std = self.residual_variance.sqrt().where(self.residual_variance > 0, 1)
        standardised = centred / std
        identity = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
        ridge = (RIDGE + RIDGE_ROWS / len(x)) * identity
        precision = torch.linalg.inv(standardised.T @ standardised / len(x) + ridge)
        self.coefficients = (identity - precision / precision.diagonal()) * std / std[:, None]
        errors = (centred - centred @ self.coefficients).where(is_valid, 0)
        self.residual_variance = errors.square().sum(0) / counts

    def find_valid(self, x: Tensor) -> Tensor:
        """Return a mask of the cells that are neither missing nor outliers."""
        return (self.bounds[0] <= x) & (x <= self.bounds[1])

    def forward(self, x: Tensor) -> Tensor:
        is_valid = self.find_valid(x)
        if is_valid.all():
            return x
        if not len(self.coefficients):
            return x.where(is_valid, self.mean)
        return x.where(is_valid, self.mean + (x - self.mean).where(is_valid, 0) @ self.coefficients)

    def compute_error_variance(self, x: Tensor) -> Tensor:
        """Return each cell's variance after imputation. It spans an outlier's original value."""
        distance = (x - self.mean).nan_to_num()
        return (self.residual_variance + distance.square()).where(~self.find_valid(x), 0)


def _find_upper_bound(x: Tensor, y: Tensor) -> Tensor:
    """Return the value of each column above which a cell is an outlier."""
    bound = x.new_full(x.shape[1:], MAX_BOUND)
    if len(x) < MIN_CELL_COUNT or not x.shape[1]:
        return bound
    tail_size = 1 + max(OUTLIER_COUNT, int(OUTLIER_FRACTION * len(x)))
    tail, tail_rows = x.nan_to_num(-torch.inf).topk(tail_size, 0)  # in descending order
    low = x.nan_to_num(torch.inf).kthvalue(tail_size, 0).values
    spans = tail - low
    has_values = (~x.isnan()).sum(0) >= max(MIN_CELL_COUNT, 2 * tail_size)
    bound = bound.where(~has_values | (spans[0] <= 0), tail[0] + MAX_EXTRAPOLATION * spans[0])

    # From the outermost gap inwards, so that the innermost one sets the bound.
    is_gap = has_values & (spans[1:] > 0) & (-tail.diff(dim=0) > MIN_GAP_RATIO * spans[1:])
    for rank, column in is_gap.nonzero().tolist():
        if not _has_extreme_labels(y, tail_rows[: rank + 1, column]):
            inner, span = tail[rank + 1, column], spans[rank + 1, column]
            bound[column] = inner + ((tail[rank, column] - inner) / 2).minimum(
                MAX_EXTRAPOLATION * span
            )
    return bound


def _has_extreme_labels(y: Tensor, rows: Tensor) -> bool:
    """Whether a label of `rows` lies outside the other rows' range, by half of that range."""
    others = y.index_fill(0, rows, torch.nan)
    low, high = others.nan_to_num(torch.inf).amin(0), others.nan_to_num(-torch.inf).amax(0)
    return bool(((y[rows] - (low + high) / 2).abs() > high - low).any())
