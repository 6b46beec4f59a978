"""Model outputs. Each type defines its own metrics and columns, so callers need no dispatch."""

from .answer import Answer, merge_fold_predictions, merge_target_metrics
from .base import Columns, Output, round_scores
from .class_scores import ClassScores
from .estimates import Estimates

__all__ = [
    "Answer",
    "ClassScores",
    "Columns",
    "Estimates",
    "Output",
    "merge_fold_predictions",
    "merge_target_metrics",
    "round_scores",
]
