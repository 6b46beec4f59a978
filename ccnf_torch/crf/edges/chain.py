"""The edge of a sequence."""

from dataclasses import dataclass

from torch import Tensor

from ..nodes import Nodes
from .base import Pairs, SparseEdge, build_unweighted_pairs


@dataclass(frozen=True)
class ChainEdge(SparseEdge):
    """An edge that links each node of a sequence to the node `lag` positions later.

    Each group is one sequence, sorted by the layer's argument `time` if that is given. The weight
    is 1, unless the two nodes are more than `lag · step` apart in time. It then falls in inverse
    proportion to the gap, as the precision of a random walk's increment does:

        S_ij = min(1, lag · step / |time_i - time_j|)

    Args:
        lag: the difference between the positions of linked nodes.
        step: the nominal time between consecutive nodes.

    Examples:
        >>> import torch
        >>> from ccnf_torch.crf import GaussianCRF
        >>> crf = GaussianCRF([ChainEdge()])
        >>> prediction = torch.tensor([0.0, 4.0])
        >>> crf(prediction).mean.detach()
        tensor([1.3333, 2.6667])

        A gap in time weakens the link:

        >>> crf(prediction, time=torch.tensor([0, 8])).mean.detach()
        tensor([0.4000, 3.6000])
    """

    lag: int = 1
    step: float = 1.0
    may_use = ("time",)

    def __post_init__(self) -> None:
        if self.lag < 1 or not self.step > 0:
            raise ValueError(f"lag and step must be above 0, not {self.lag} and {self.step}")

    def pairs(self, nodes: Nodes) -> Pairs:
        first, second = nodes.remember(("chain", self.lag), lambda: self._find_links(nodes))
        if nodes.time is None:
            return build_unweighted_pairs(first, second)
        time = nodes.time[nodes.order]
        gap = (time[second] - time[first]).double()
        nominal_gap = self.lag * self.step
        return Pairs(first, second, nominal_gap / gap.clamp_min(nominal_gap))

    def _find_links(self, nodes: Nodes) -> tuple[Tensor, Tensor]:
        is_same_group = nodes.owner[self.lag :] == nodes.owner[: -self.lag]
        first = is_same_group.nonzero()[:, 0]
        return first, first + self.lag
