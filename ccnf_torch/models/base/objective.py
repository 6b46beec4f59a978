"""The interface between a model and the optimiser that fits it."""

from abc import ABC, abstractmethod
from typing import Protocol

from torch import Tensor, nn

from ...samples import Samples


class Objective(nn.Module, ABC):
    """A module whose parameters are fitted by minimising `(Σ loss + penalty) / labelled rows`."""

    @abstractmethod
    def compute_loss(self, batch: Samples) -> Tensor:
        """Compute the loss, summed over a batch of whole groups."""

    def compute_penalty(self) -> Tensor | float:
        """Compute the regularisation term, which counts once for the whole data set."""
        return 0.0


class Minimiser(Protocol):
    """Minimises an `Objective`. The caller supplies it, so models need not import Lightning."""

    def __call__(self, objective: Objective, samples: Samples, full_batch: bool = False) -> None:
        """Fit in place, with the configured optimiser or, if `full_batch`, with L-BFGS."""
