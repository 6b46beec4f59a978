"""`Encoder`, which maps numbers and categories with missing cells to finite columns."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from ...core.features import Feature
from ...samples import Samples
from ..tensors import create_unfitted_buffer
from .categories import MISSING_LEVEL, Levels
from .numbers import NumberImputer

CROSS_FIT_FOLD_COUNT = 10
#: The penalty of the auxiliary regression on standardised columns, as a number of rows.
RIDGE_ROWS = 1
#: With more columns, the auxiliary regression takes each column on its own.
MAX_JOINT_COLUMNS = 1024


class Encoder(nn.Module):
    """Encodes the columns that `features` describes. Complete, ordinary numbers are unchanged.

    The output has the imputed numbers, and then `prescaled_count` columns: the indicators of
    missing numbers, the indicators of levels, and the effects of levels on each target. Without
    any feature, it is one column of zeros.

    An auxiliary linear regression estimates how much each feature matters, for the variance that
    an imputed number or an unseen level adds to a prediction.

    Examples:
        >>> x = torch.tensor([[1.0, 70], [torch.nan, 80], [3.0, 70]], dtype=torch.float64)
        >>> encoder = Encoder([Feature("number", 1), Feature("category", 2)], target_count=1)
        >>> encoder.fit(Samples(x, torch.arange(3), torch.ones(3).double())).tolist()
        [[1.0, 0.0, 1.0, 0.0], [2.0, 1.0, 0.0, 1.0], [3.0, 0.0, 1.0, 0.0]]
    """

    def __init__(self, features: Sequence[Feature], target_count: int) -> None:
        super().__init__()
        self.features = features
        self.target_count = target_count
        categories = [index for index, item in enumerate(features) if item.kind == "category"]
        self.number_columns = sorted(set(range(len(features))) - set(categories))
        self.indicated_columns = [i for i in self.number_columns if features[i].indicator_count]
        #: The categories with indicators precede those with effects.
        self.category_columns = sorted(categories, key=lambda i: not features[i].indicator_count)
        self.imputer = NumberImputer()
        self.levels = nn.ModuleList(Levels() for _ in categories)
        self.slopes = create_unfitted_buffer()  # (numbers, targets)

        widths = [features[index].indicator_count or target_count for index in categories]
        self.size = max(1, len(self.number_columns) + len(self.indicated_columns) + sum(widths))
        self.prescaled_count = self.size - len(self.number_columns)
        self.is_frozen = False

    def freeze(self) -> Self:
        """Keep the fitted state in later fits, as a warm start requires."""
        self.is_frozen = True
        return self

    def fit(self, samples: Samples) -> Tensor:
        """Fit to the samples, and return their encoded features."""
        if self.is_frozen:
            return self(samples.x)
        x, y = samples.x.double(), samples.y.reshape(len(samples), -1)
        self.imputer.fit(x[:, self.number_columns], y)
        blocks = self._encode_numbers(x)
        with_indicators, with_effects = [], []
        for column, levels in self._list_categories():
            if width := self.features[column].indicator_count:
                levels.fit_indicators(x[samples.labelled, column], width)
                blocks.append(levels(x[:, column]))
                with_indicators.append(levels)
            else:
                with_effects.append((column, levels))

        slopes, residuals = _regress_labels(torch.cat(blocks, 1), y)
        self.slopes, _, *level_slopes = slopes.split([block.shape[1] for block in blocks])
        for levels, block, slope in zip(with_indicators, blocks[2:], level_slopes, strict=True):
            levels.unseen_variance = (block[samples.labelled] @ slope).var(0, correction=0)
        if with_effects:
            fold = samples.split(min(CROSS_FIT_FOLD_COUNT, _count_units(samples)))
            blocks += [levels.fit_effects(x[:, i], residuals, fold) for i, levels in with_effects]
        return self._join_blocks(blocks)

    def forward(self, x: Tensor) -> Tensor:
        x = x.double()
        categories = [levels(x[:, column]) for column, levels in self._list_categories()]
        return self._join_blocks([*self._encode_numbers(x), *categories])

    def compute_added_variance(self, x: Tensor) -> Tensor:
        """Return the (rows, targets) variance due to imputed numbers and unseen levels."""
        x = x.double()
        variance = self.imputer.compute_error_variance(x[:, self.number_columns]) @ self.slopes**2
        for column, levels in self._list_categories():
            variance += levels.compute_added_variance(x[:, column])
        return variance

    def _list_categories(self) -> list[tuple[int, Levels]]:
        return list(zip(self.category_columns, self.levels, strict=True))  # type: ignore[arg-type]

    def _encode_numbers(self, x: Tensor) -> list[Tensor]:
        numbers = x if len(self.number_columns) == x.shape[1] else x[:, self.number_columns]
        return [self.imputer(numbers), x[:, self.indicated_columns].isnan().to(x)]

    def _join_blocks(self, blocks: list[Tensor]) -> Tensor:
        if not self.features:
            return blocks[0].new_zeros(len(blocks[0]), 1)
        return torch.cat(blocks, 1) if self.prescaled_count else blocks[0]


def find_incomplete_rows(features: Sequence[Feature], x: Tensor, is_training: Tensor) -> Tensor:
    """Return a mask of the rows with a missing number, or a level that no training row has."""
    mask = torch.zeros_like(is_training)
    for feature, cells in zip(features, x.T, strict=True):
        if feature.kind == "category":
            cells = cells.nan_to_num(MISSING_LEVEL)
            mask |= ~torch.isin(cells, cells[is_training].unique())
        elif feature.indicator_count:
            mask |= cells.isnan()
    return mask


def _count_units(samples: Samples) -> int:
    """Count the labelled units, or the labelled rows if they are all in one unit."""
    ids = samples.group if samples.unit is None else samples.unit
    count = len(ids[samples.labelled].unique())
    return count if count > 1 else int(samples.labelled.sum())


def _regress_labels(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (columns, targets) slopes of a ridge regression, and residuals with y's NaNs."""
    slopes, residuals = [], []
    for labels in y.T:
        is_known = ~labels.isnan()
        inputs, centred = x[is_known] - x[is_known].mean(0), labels - labels.nanmean()
        norms = inputs.norm(dim=0)
        norms = norms.where(norms > 0, 1)
        inputs /= norms
        slope = inputs.T @ centred[is_known]
        if x.shape[1] <= MAX_JOINT_COLUMNS:
            gram = inputs.T @ inputs
            gram.diagonal().add_(RIDGE_ROWS / len(inputs))
            slope = torch.linalg.solve(gram, slope)
            centred[is_known] -= inputs @ slope
        slopes.append(slope / norms)
        residuals.append(centred)
    return torch.stack(slopes, 1), torch.stack(residuals, 1)
