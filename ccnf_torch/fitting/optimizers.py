"""The settings of the two optimisers, and the division of the data into batches."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ..core.needs import Need, declare_needs
from ..core.specs import NonNegativeFloat, PositiveFloat, PositiveInt
from ..samples import Samples
from .muon import MuonAdamW

#: L-BFGS records its loss and tests for convergence after this many iterations.
ITERATIONS_PER_EPOCH = 20
WARM_UP_FRACTION = 0.1


@dataclass(frozen=True)
class LBFGS:
    """The settings of full-batch L-BFGS, which runs in epochs of 20 iterations.

    Attributes:
        tolerance: The fit stops once an epoch after the first lowers the loss by less than this,
            in nats per labelled row.
        least_gain: An epoch ends early once an iteration gains less than this, in the same unit.
    """

    iterations: PositiveInt = 500
    tolerance: NonNegativeFloat = 1e-4
    least_gain: NonNegativeFloat = 1e-9

    @property
    def max_epochs(self) -> int:
        """The number of epochs that hold `iterations`."""
        return math.ceil(self.iterations / ITERATIONS_PER_EPOCH)


@declare_needs(gives={Need.BATCHES})
@dataclass(frozen=True)
class Adam:
    """The settings of AdamW, which takes random batches of whole groups.

    The learning rate rises linearly for the first tenth of the fit, then falls linearly to zero.

    Attributes:
        lr: The peak learning rate.
        batch_size: The average number of rows in a batch.
        epochs: The minimum number of passes over the data.
        steps: The minimum number of batches in the whole fit. Whole epochs are added to reach it.
        weight_decay: The decay of matrices and kernels. Vectors, such as biases, do not decay.
        muon: Whether a network's kernels are updated by Muon instead of AdamW.
    """

    lr: PositiveFloat
    batch_size: PositiveInt
    epochs: PositiveInt
    steps: PositiveInt
    weight_decay: NonNegativeFloat = 0.0
    muon: bool = False

    def count_steps(self, samples: Samples) -> tuple[int, int]:
        """Return the number of epochs and the number of batches in each epoch."""
        group_count = len(samples.group.unique())
        batch_count = min(math.ceil(len(samples) / self.batch_size), group_count)
        epochs = max(self.epochs, math.ceil(self.steps / batch_count))
        return epochs, batch_count

    def configure(self, module: nn.Module, steps: int) -> Any:
        """Build the optimiser and a schedule of `steps` steps, in the form that Lightning takes."""

        def compute_lr_factor(step: int) -> float:
            warm_up = (step + 1) / (WARM_UP_FRACTION * steps)
            decay = (steps - step) / ((1 - WARM_UP_FRACTION) * steps)
            return min(warm_up, decay, 1)

        decayed = [parameter for parameter in module.parameters() if parameter.ndim > 1]
        undecayed = [parameter for parameter in module.parameters() if parameter.ndim <= 1]
        groups: Any = [
            {"params": decayed, "weight_decay": self.weight_decay},
            {"params": undecayed},
        ]
        optimizer_class = MuonAdamW if self.muon else torch.optim.AdamW
        optimizer = optimizer_class(groups, self.lr, weight_decay=0, foreach=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_lr_factor)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


OPTIMIZERS: dict[str, Callable[..., LBFGS | Adam]] = {"lbfgs": LBFGS, "adam": Adam}


def iterate_batches(
    samples: Samples, batch_count: int, rank: int, world_size: int
) -> Iterator[tuple[Samples, float]]:
    """Yield the shard for process `rank` (from 0) of each batch in an epoch.

    Whole groups are shuffled by torch's global generator. Each group counts exactly once in the
    epoch, even if the shards are uneven.

    Yields:
        The rows, and the weight that scales their summed loss to an estimate for all the data.

    Examples:
        >>> samples = Samples.unlabelled(torch.zeros(8, 1), group=torch.arange(8) // 2)
        >>> [(len(batch), weight) for batch, weight in iterate_batches(samples, 2, 0, 1)]
        [(4, 2.0), (4, 2.0)]
    """
    if batch_count == 1 and world_size == 1:
        yield samples, 1.0
        return
    _, group_of_row, sizes = samples.group.unique(return_inverse=True, return_counts=True)
    rows_of_group = group_of_row.argsort(stable=True).split(sizes.tolist())
    for batch_groups in torch.randperm(len(rows_of_group)).tensor_split(batch_count):
        rank_groups = batch_groups[rank::world_size].tolist()
        if rank_groups:
            rows = torch.cat([rows_of_group[group] for group in rank_groups])
            yield samples[rows], float(batch_count * world_size)
        else:
            # The batch has no group left for this process, which must still take the step.
            # It repeats the batch's first group with weight 0, so that nothing counts twice.
            yield samples[rows_of_group[int(batch_groups[0])]], 0.0
