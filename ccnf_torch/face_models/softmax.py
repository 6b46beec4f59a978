"""The network as a classifier, trained on the raters' votes where the data has them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from ..core.needs import Need
from ..errors import InputError
from ..models.base import Classifier, Minimiser, Model, Objective, define_model
from ..models.outputs import Answer
from ..samples import Samples
from .network import FEATURE_COUNT, FaceNetwork

#: Vote counts are raised to this power, which sharpens the target towards the majority.
VOTE_EXPONENT = 1.5


def get_network(source: Model) -> FaceNetwork:
    """Get the face network of the warm-start model `source`, or raise `InputError`."""
    network = getattr(source, "network", None)
    if not isinstance(network, FaceNetwork):
        raise InputError("with features=cnn, init= needs a model trained with features=cnn")
    return network


@define_model
class SoftmaxModel(Classifier, Objective):
    """The face network with a linear layer of class scores."""

    needs = frozenset({Need.CLASSES, Need.CROPS, Need.BATCHES})

    def __post_init__(self) -> None:
        super().__post_init__()
        self.network = FaceNetwork(self.task.inputs)
        self.head = nn.Linear(FEATURE_COUNT, self.classes)

    def move_network(self, device: torch.device) -> None:
        """Move the network and its head to `device` for prediction."""
        self.network.to(device)
        self.head.to(device)

    def start_from(self, source: Model) -> None:
        self.network.start_from(get_network(source))

    def fit(self, samples: Samples, minimise: Minimiser) -> None:
        minimise(self, samples)

    def compute_loss(self, batch: Samples) -> Tensor:
        target = batch.y.long() if batch.votes is None else _compute_soft_targets(batch.votes)
        # The network gives (views, faces, features), and in training there is only one view.
        return cross_entropy(self.head(self.network(batch.x)[0]), target, reduction="sum")

    def uncalibrated(self, samples: Samples, weight: Tensor | None = None) -> Answer:
        # The network gives features for two views of each face, and these are averaged.
        scores = self.head(self.network(samples.x).mean(0)).softmax(1)
        return self.answer(scores.to(samples.group.device))


def _compute_soft_targets(votes: Tensor) -> Tensor:
    """Convert (rows, classes) vote counts to class probabilities."""
    # A class's single vote is usually label noise (Barsoum et al., 2016), so it is dropped. In a
    # row where no class has more than one vote, all votes are kept.
    is_kept = (votes > 1) | (votes.amax(1, keepdim=True) <= 1)
    return normalize((votes * is_kept) ** VOTE_EXPONENT, p=1)
