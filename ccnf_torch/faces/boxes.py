"""Overlap, non-maximum suppression and matching for (boxes, 4) arrays of x1, y1, x2, y2.

torchvision has similar functions, but takes a second to import.
"""

import numpy as np
import torch
from torch import Tensor

#: Two boxes are duplicates if their intersection over union (IoU) exceeds this.
SAME_FACE_IOU = 0.3
#: A box also duplicates a higher-scoring box that contains more than this fraction of it.
SAME_FACE_CONTAINMENT = 0.7
#: Boxes compared with all others per iteration, which bounds memory use.
SUPPRESSION_BLOCK_SIZE = 64


def compute_area[Boxes: (Tensor, np.ndarray)](boxes: Boxes) -> Boxes:
    """Return the (boxes,) areas."""
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def compute_intersection[Boxes: (Tensor, np.ndarray)](first: Boxes, second: Boxes) -> Boxes:
    """Return the (len(first), len(second)) pairwise intersection areas."""
    left = first[:, None, 0].clip(min=second[:, 0])
    top = first[:, None, 1].clip(min=second[:, 1])
    right = first[:, None, 2].clip(max=second[:, 2])
    bottom = first[:, None, 3].clip(max=second[:, 3])
    return (right - left).clip(min=0) * (bottom - top).clip(min=0)


def compute_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the (len(first), len(second)) pairwise intersection over union."""
    intersection = compute_intersection(first, second)
    return intersection / (compute_area(first)[:, None] + compute_area(second) - intersection)


def suppress_overlaps(boxes: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Return the indices kept by greedy non-maximum suppression, in descending order of score.

    A box is suppressed if its IoU with a kept box exceeds `SAME_FACE_IOU`, or if that box covers
    more than `SAME_FACE_CONTAINMENT` of its area.

    Examples:
        >>> boxes = np.array([[0, 0, 10, 10], [1, 1, 11, 11], [20, 0, 30, 10]])
        >>> suppress_overlaps(boxes, score=np.array([0.8, 0.9, 0.7])).tolist()
        [1, 2]
    """
    kept: list[int] = []
    remaining = np.argsort(-score, kind="stable")
    while len(remaining):
        block = remaining[:SUPPRESSION_BLOCK_SIZE]
        intersection = compute_intersection(boxes[block], boxes[remaining])
        areas = compute_area(boxes[remaining])
        union = areas[: len(block), None] + areas - intersection
        # Entry [i, j] is true if box i of the block, when kept, suppresses remaining box j.
        suppresses = (intersection > SAME_FACE_IOU * union) | (
            intersection > SAME_FACE_CONTAINMENT * areas
        )
        is_suppressed = np.zeros(len(remaining), bool)
        for rank, index in enumerate(block):
            if not is_suppressed[rank]:
                kept.append(index)
                is_suppressed |= suppresses[rank]
        remaining = remaining[len(block) :][~is_suppressed[len(block) :]]
    return np.array(kept, int)


def match_boxes(affinity: Tensor, threshold: float) -> Tensor:
    """Return each row's mutual-best column if its affinity exceeds `threshold`, otherwise -1.

    Examples:
        >>> match_boxes(torch.tensor([[0.9, 0.0], [0.6, 0.1]]), threshold=0.5).tolist()
        [0, -1]
    """
    if not affinity.numel():
        return affinity.new_full((len(affinity),), -1, dtype=torch.long)
    value, column = affinity.max(1)
    is_mutual = affinity.argmax(0)[column] == torch.arange(len(affinity), device=affinity.device)
    return column.where(is_mutual & (value > threshold), -1)
