"""Features of a row's neighbourhood: its degree and its neighbours' means. They use no labels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..crf import Edge, Nodes
from ..samples import Samples


class Context(nn.Module):
    """Appends, per edge, a row's log degree and its neighbours' mean features and log degree.

    A row without neighbours uses its own values as their mean. The result has `size` columns, of
    which the row's own `feature_count` come first.
    """

    def __init__(self, feature_count: int, edges: Sequence[Edge]) -> None:
        super().__init__()
        self.edges = edges
        self.size = feature_count + len(edges) * (feature_count + 2)
        self.mean_log_degree: Tensor = nn.Buffer(torch.zeros(len(edges), dtype=torch.float64))

    def forward(self, x: Tensor, samples: Samples, fit: bool = False) -> Tensor:
        """Append the neighbourhood's columns to the scaled features `x`, giving (rows, size).

        Log degrees are centred on their mean in the training rows, which `fit=True` records.
        """
        nodes = Nodes(
            samples.group,
            x=x,
            time=samples.time,
            edge_index=samples.edge_index,
            edge_weight=samples.edge_weight,
            edge_type=samples.edge_type,
            coordinates=samples.position,
        )
        columns = [x]
        for index, edge in enumerate(self.edges):
            first, second, weight = edge.pairs(nodes)
            directed_links = torch.stack([first, second])
            # Symmetrise the links. `order` maps sorted node indices to row indices.
            links = nodes.order[torch.cat([directed_links, directed_links.flip(0)], 1)]
            weight = weight.to(x).repeat(2)
            shape = (len(x), len(x))
            adjacency = torch.sparse_coo_tensor(links, weight, shape, check_invariants=False)

            # The degree counts links, so that the unit of their weights does not matter.
            log_degree = links[0, weight > 0].bincount(minlength=len(x)).to(x).log1p()
            if fit:
                self.mean_log_degree[index] = log_degree.mean()
            # Divide by √features, since a scaled feature's standard deviation is 1 / √features.
            degree = (log_degree - self.mean_log_degree[index])[:, None] / x.shape[1] ** 0.5

            values = torch.cat([x, degree], 1)
            total_weight = adjacency @ torch.ones_like(degree)
            neighbours_mean = (adjacency @ values / total_weight).where(total_weight > 0, values)
            columns += [degree, neighbours_mean]
        return torch.cat(columns, 1)
