"""The face network with its outputs: the smile, its variance, and the attributes of a face.

Smiles here are scaled targets: the labels' range, usually mapped to run from 0.1 to 0.9.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, gaussian_nll_loss

from ..crf import GaussianCRF, GroupEdge
from ..models.base import Objective
from ..samples import Samples
from .attributes import ATTRIBUTES, MOUTH_READABLE, UPRIGHT
from .augment import DEFAULT_AUGMENTATION, GROUP_PHOTO_AUGMENTATION
from .corruption import CorruptedCrops, corrupt_crops
from .network import FEATURE_COUNT, FaceNetwork

#: The typical log-variance of a face's error, in scaled targets. The head predicts an offset to it.
TYPICAL_LOG_VARIANCE = -5
HIDDEN_SIZE = 32  # of the log-variance head
#: The typical log of the absolute difference between the two views' predictions.
TYPICAL_LOG_GAP = -4
GAP_EPSILON = 0.01  # keeps the logarithm of that difference finite
#: Σα and β start near their optima, since Adam barely moves them at a network's learning rate.
INITIAL_ALPHA_SUM = 100
INITIAL_LOG_BETA = 1.0
#: Reliability cues: the prediction, its square, its log-variance and the views' log difference.
SMILE_CUE_COUNT = 4
#: Relative loss weight of an occluded mouth, which still trains prediction from the eyes.
OCCLUDED_WEIGHT = 0.12
#: In scaled targets. For labels from 0 to 5, it is a label of about 3.6.
LAUGH_THRESHOLD = 0.68
#: Relative loss weight of a laugh. High labels are rare, and are otherwise underpredicted.
LAUGH_WEIGHT = 1.8
ATTRIBUTE_WEIGHTS = (2.5, 3.0, 0.5, 1.0, 1.0)  # of `ATTRIBUTES`, relative to the smile's loss


class FaceOutputs(NamedTuple):
    """The face regressor's outputs for a batch of faces."""

    prediction: Tensor  # (faces,) the smile, in scaled targets
    cues: Tensor  # (faces, cues) the features from which `DeepCCNFModel` computes confidences
    attributes: Tensor  # (faces, attributes) probabilities; no columns without attributes


class FaceRegressor(Objective):
    """The network with a CCNF's neurons on top, trained end to end under a CRF's likelihood.

    `inputs` is the length of a flat crop. With `grouped` the CRF has the group edge. With
    `attributes` the network also learns `ATTRIBUTES`, from `Samples.named["attributes"]`.
    """

    def __init__(self, inputs: int, neurons: int, grouped: bool, attributes: bool = False) -> None:
        super().__init__()
        self.network = FaceNetwork(inputs)
        self.theta = nn.Linear(FEATURE_COUNT, neurons)
        self.log_variance = nn.Sequential(
            nn.Linear(FEATURE_COUNT, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, 1)
        )
        self.crf = GaussianCRF([GroupEdge()] if grouped else [], neurons, "cholesky")
        self.crf.log_alpha.data.fill_(torch.tensor(INITIAL_ALPHA_SUM / neurons).log())
        self.crf.log_beta.data.fill_(INITIAL_LOG_BETA)
        self.attributes = nn.Linear(FEATURE_COUNT, len(ATTRIBUTES)) if attributes else None
        # With attributes, the probability that the mouth is occluded is a further cue.
        self.cue_count = SMILE_CUE_COUNT + 1 if attributes else SMILE_CUE_COUNT

    def move_network(self, device: torch.device) -> None:
        """Move the network and its heads, but not the CRF, to `device` for prediction."""
        for module in self.children():
            if module is not self.crf:
                module.to(device)

    def compute_loss(self, batch: Samples) -> Tensor:
        """Compute the smile's loss. With attributes, use `corrupt_crops` and add their loss."""
        if self.attributes is None:
            features = self.network(batch.x, DEFAULT_AUGMENTATION)[0]
            loss, _ = self._compute_smile_loss(features, batch.y, batch.group)
            return loss

        faces = corrupt_crops(batch.x)
        features = self.network(faces.crops, GROUP_PHOTO_AUGMENTATION)[0]
        y = batch.y.masked_fill(faces.is_negative, torch.nan)
        weight = torch.ones_like(y).masked_fill(y > LAUGH_THRESHOLD, LAUGH_WEIGHT)
        weight = weight.masked_fill(faces.is_occluded, OCCLUDED_WEIGHT)
        loss, prediction = self._compute_smile_loss(features, y, batch.group, weight)
        if "at_least" in batch.named:  # lower bounds on the smile, for faces without an exact label
            is_intact = ~(faces.is_occluded | faces.is_negative)
            violation = (batch.named["at_least"].nan_to_num(-torch.inf) - prediction).relu()
            loss = loss + self.crf.alpha.detach().sum() * violation[is_intact].square().sum()
        logits = self.attributes(features)
        return loss + _compute_attribute_loss(logits, batch.named["attributes"], faces)

    def _compute_smile_loss(
        self, features: Tensor, y: Tensor, group: Tensor, weight: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and the predictions without edges. `weight` scales each face's α."""
        field = self.crf(self.theta(features).sigmoid(), group, confidence=weight)
        # The variance is learned separately, from detached tensors. If it weighted the smile's
        # loss, the network could give hard faces a large variance and leave them unlearned.
        variance = (self.log_variance(features.detach())[:, 0] + TYPICAL_LOG_VARIANCE).exp()
        is_known = ~y.isnan()
        variance_loss = gaussian_nll_loss(
            field.alone.detach()[is_known], y[is_known].float(), variance[is_known], reduction="sum"
        )
        return variance_loss - field.log_prob(y), field.alone

    def forward(self, crops: Tensor) -> FaceOutputs:
        """Predict each face on its own, as the mean over two views. This needs eval mode."""
        features = self.network(crops)
        outputs = [self.theta(features).sigmoid(), self.log_variance(features)]
        if self.attributes is not None:
            outputs.append(self.attributes(features))
        # After `move_network`, this is the only transfer from the device.
        joined = torch.cat(outputs, 2).to(self.crf.log_alpha.device)
        neuron_count = self.theta.out_features
        neurons, log_variances, logits = joined.tensor_split([neuron_count, neuron_count + 1], 2)
        # (2, faces): each view's prediction, which is the α-weighted mean of the neurons.
        views = neurons.double() @ self.crf.alpha / self.crf.alpha.sum()
        prediction = views.mean(0)
        log_variance = log_variances[..., 0].mean(0)
        log_gap = ((views[0] - views[1]).abs() + GAP_EPSILON).log() - TYPICAL_LOG_GAP
        cues = [prediction, prediction**2, log_variance, log_gap]
        attributes = logits.mean(0).sigmoid().double()
        if self.attributes is not None:
            cues.append(1 - attributes[:, MOUTH_READABLE])
        return FaceOutputs(prediction, torch.stack(cues, 1), attributes)


def _compute_attribute_loss(logits: Tensor, targets: Tensor, faces: CorruptedCrops) -> Tensor:
    """Sum the cross-entropy of the known attributes, with targets that reflect the corruption."""
    # A negative was rotated or scrambled, so its only known attribute is `UPRIGHT` = 0.
    targets = targets.masked_fill(faces.is_negative[:, None], torch.nan)
    targets[faces.is_negative, UPRIGHT] = 0
    targets[faces.is_occluded, MOUTH_READABLE] = 0
    weight = logits.new_tensor(ATTRIBUTE_WEIGHTS) * ~targets.isnan()
    return binary_cross_entropy_with_logits(logits, targets.nan_to_num(), weight, reduction="sum")
