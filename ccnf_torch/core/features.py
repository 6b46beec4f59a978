"""The description of a table's feature column, which its reader and the model's encoder share."""

from typing import Annotated, Literal

import msgspec

#: A category with more levels is encoded by its levels' effects, and not by indicators.
MAX_INDICATOR_LEVELS = 64

FeatureKind = Literal["number", "date", "category"]


class Feature(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a column of `Samples.x` is read and encoded. NaN in that column is a missing value.

    Attributes:
        kind: A date is stored in days, and a category as a hash of its level's text.
        indicator_count: The number of indicator columns. For a category, one for each level, or 0
            to encode its levels' effects. Otherwise 1 if missing values get an indicator.
        missing_code: A number such as -9999 that stands for a missing value in this column.
    """

    kind: FeatureKind = "number"
    indicator_count: Annotated[int, msgspec.Meta(ge=0, le=MAX_INDICATOR_LEVELS)] = 0
    missing_code: float | None = None
