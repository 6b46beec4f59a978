"""The settings of a fit. Their defaults are in `conf/` only."""

from typing import Annotated, Literal

import msgspec

from ..core.specs import Count, Spec
from ..errors import InputError

#: A number of folds, where 0 turns that level of cross-validation off.
FoldCount = Annotated[int, msgspec.Meta(ge=0, le=1000)]
#: What a fold holds out: whole groups, single nodes of a group, or blocks of a series.
FoldKind = Literal["groups", "nodes", "blocks"]


class ValidationConfig(msgspec.Struct, forbid_unknown_fields=True):
    """The settings of nested cross-validation, which are the `cv` section of the config.

    Attributes:
        folds: The number of outer folds if the data has none. With 0, nothing is scored.
        inner: The number of folds of the search. With 0, each setting takes its first candidate.
        average: Whether to report MSE, correlation and R² as means over folds as well as pooled.
        hold_out: The kind of fold. "auto" holds out whole groups if there are enough of them.
    """

    folds: FoldCount
    inner: FoldCount
    average: bool
    hold_out: Literal["auto"] | FoldKind

    def __post_init__(self) -> None:
        if self.folds == 1 or self.inner == 1:
            raise InputError("cv.folds and cv.inner must be 0, or 2 or more")


class FitConfig(msgspec.Struct, forbid_unknown_fields=True):
    """The settings that a fit depends on. `conf/train.yaml` documents each field."""

    model: Spec
    search: list[list[str]]
    optimizer: Spec
    cv: ValidationConfig
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
    device: str
    devices: Count
