"""The vertex term of a CRF's energy, which ties each node to the predictions made for it.

With weights `w_ik = α_k · confidence_ik`, a node's predictions h_ik act as a single prediction:

    Σ_k w_ik (y_i - h_ik)² = (Σ_k w_ik) (y_i - mean_i)² + constant,
    mean_i = Σ_k w_ik h_ik / Σ_k w_ik.
"""

from torch import Tensor

from .edges.base import check_weights


def combine_predictions(
    alpha: Tensor, h: Tensor, confidence: Tensor | None, targets: int
) -> tuple[Tensor, Tensor]:
    """Reduce the (nodes · targets, predictors) predictions `h` with the (predictors,) `alpha`.

    `confidence` is (nodes, 1) or (nodes, predictors). Returns the (nodes,) precisions
    `2 Σ_k w_ik`, or one scalar without `confidence`, and the (nodes · targets, 1) weighted means.
    """
    total_alpha = alpha.sum()
    if confidence is None:
        if len(alpha) == 1:
            return 2 * total_alpha, h.clone()
        return 2 * total_alpha, (alpha / total_alpha @ h.T)[:, None]

    check_weights("confidence", confidence)
    weight = alpha * confidence
    node_weight = weight.sum(1, keepdim=True)
    is_confident = node_weight > 0
    # Each predictor's fraction of the node's mean. A node with total weight 0 uses only α.
    fraction = weight / node_weight.where(is_confident, 1)
    fraction = fraction.where(is_confident, alpha / total_alpha)

    # A prediction with weight 0 may be NaN or infinite, and multiplying by 0 would not remove it.
    by_node = h.unflatten(0, (-1, targets))
    is_ignored = (weight == 0)[:, None] & ~by_node.isfinite()
    mean = (fraction[:, None] * by_node.masked_fill(is_ignored, 0)).sum(2)
    return 2 * node_weight[:, 0], mean.view(-1, 1)
