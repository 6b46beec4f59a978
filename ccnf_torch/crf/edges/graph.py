"""The edge of a graph that the user lists."""

from dataclasses import dataclass

from torch import Tensor

from ..nodes import Nodes
from .base import Pairs, SparseEdge, build_unweighted_pairs, check_weights, find_distinct_pairs


@dataclass(frozen=True)
class GraphEdge(SparseEdge):
    """An edge that links the pairs of nodes listed in `edge_index`, as in PyTorch Geometric.

    The weight S_ij is the pair's `edge_weight`, or 1 if no weights are given. Links have no
    direction: a pair that is listed several times, in either order, is one link with the mean of
    its weights. Self-loops are ignored.

    With `edge_type`, only links with that value in the layer's argument `edge_type` are used.
    Use one `GraphEdge` for each type to learn a β for each type.

    Examples:
        >>> import torch
        >>> from ccnf_torch.crf import GaussianCRF
        >>> crf = GaussianCRF([GraphEdge()])
        >>> prediction = torch.tensor([0.0, 9.0, 5.0])
        >>> edge_index = torch.tensor([[0], [2]])
        >>> crf(prediction, edge_index=edge_index, edge_weight=torch.tensor([2.0])).mean.detach()
        tensor([2., 9., 3.])
    """

    edge_type: int | None = None
    needs = ("edge_index",)

    def pairs(self, nodes: Nodes) -> Pairs:
        key = ("graph", self.edge_type)
        columns, first, second, pair, count = nodes.remember(key, lambda: self._find_links(nodes))
        if nodes.edge_weight is None:
            return build_unweighted_pairs(first, second)
        check_weights("edge_weight", nodes.edge_weight)
        # A pair gets the mean weight of the `count` columns of `edge_index` that list it.
        weight = nodes.edge_weight.double().index_select(0, columns)
        total = weight.new_zeros(len(first)).index_add(0, pair, weight)
        return Pairs(first, second, total / count)

    def _find_links(self, nodes: Nodes) -> tuple[Tensor, ...]:
        """Return the used column indices of `edge_index`, then the `find_distinct_pairs` result."""
        index = nodes.edge_index
        assert index is not None
        if (nodes.index[index[0]] != nodes.index[index[1]]).any():
            raise ValueError("edge_index links nodes of different groups")
        is_used = index[0] != index[1]
        if self.edge_type is not None:
            if nodes.edge_type is None:
                raise ValueError(f"GraphEdge({self.edge_type}) needs the argument edge_type")
            is_used &= nodes.edge_type == self.edge_type
        columns = is_used.nonzero()[:, 0]
        return columns, *find_distinct_pairs(nodes, index[:, columns])
