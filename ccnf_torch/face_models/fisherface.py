"""Fisherfaces as in Pao: PCA, then one Fisher discriminant for each class against the rest."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from ..core.specs import Count, UnitInterval
from ..models.base import Classifier, Minimiser, create_unfitted_buffer, define_model
from ..models.outputs import Answer
from ..models.scaler import Components
from ..samples import Samples

#: Never the maximum, although without shrinkage other scores can exceed 1e4 in magnitude.
ABSENT_CLASS_SCORE = -1e30


class LinearScores(nn.Module):
    """A linear score for each class, with centring and PCA folded into its weights."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = create_unfitted_buffer(torch.float32)
        self.bias = create_unfitted_buffer(torch.float32)

    def set_parameters(self, mean: Tensor, axes: Tensor, weight: Tensor, bias: Tensor) -> None:
        """Set the scores of features x to `(x - mean) @ axes @ weightᵀ + bias`."""
        combined = weight.double() @ axes.double().T
        self.weight = combined.float()
        self.bias = (bias - combined @ mean.double()).float()

    def forward(self, x: Tensor) -> Tensor:
        return self.bias.addmm(x.float(), self.weight.T)


def fit_discriminant(z: Tensor, is_member: Tensor, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Fit Fisher's linear discriminant on (rows, columns) `z` between `is_member` and the rest.

    Returns the direction `S_W⁻¹ (m₁ - m₀)` and a bias, where m₁ is the class mean, m₀ the mean of
    the rest, and `S_W` the within-class scatter after `shrinkage` (see `FisherfaceModel`). The
    score `z @ direction + bias` is the log-odds of the class.
    """
    if is_member.all() or not is_member.any():
        # An absent class is never predicted, and a sole class always is.
        bias = -ABSENT_CLASS_SCORE if is_member.all() else ABSENT_CLASS_SCORE
        return z.new_zeros(z.shape[1]), z.new_tensor(bias)
    class_mean = z[is_member].mean(0)
    rest_mean = z[~is_member].mean(0)
    centred = z - class_mean.where(is_member[:, None], rest_mean)
    scatter = centred.T @ centred / len(z)
    scaled_identity = torch.eye(len(scatter)).to(z) * scatter.diagonal().mean()
    scatter = scatter.lerp(scaled_identity, shrinkage)
    direction = torch.linalg.pinv(scatter, hermitian=True) @ (class_mean - rest_mean)
    prior_log_odds = is_member.double().mean().logit()
    return direction, prior_log_odds - direction @ (class_mean + rest_mean) / 2


class Fisherfaces(LinearScores):
    """A Fisher discriminant for each class. Row k of `weight` is the Fisherface of class k."""

    def __init__(self, classes: int, components: int, shrinkage: float) -> None:
        super().__init__()
        self.classes = classes
        self.components = components
        self.shrinkage = shrinkage

    def fit(self, x: Tensor, y: Tensor) -> None:
        """Fit to (rows, columns) features and each row's class."""
        # With more than rows - classes components the scatter within classes would be singular.
        component_count = max(1, min(self.components, len(x) - self.classes))
        pca = Components.from_features(x, component_count)
        z = pca.values.double()
        directions = []
        biases = []
        for is_member in one_hot(y.long(), self.classes).T.bool():
            direction, bias = fit_discriminant(z, is_member, self.shrinkage)
            directions.append(direction)
            biases.append(bias)
        self.set_parameters(pca.mean, pca.axes, torch.stack(directions), torch.stack(biases))


@define_model
class FisherfaceModel(Classifier):
    """A classifier that predicts the class whose Fisherface scores highest.

    Attributes:
        components: how many principal components to keep.
        shrinkage: how far the within-class scatter matrix is shrunk towards a multiple of the
            identity, from 0 (not at all) to 1 (entirely).
    """

    components: Count
    shrinkage: UnitInterval

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fisherfaces = Fisherfaces(self.classes, self.components, self.shrinkage)

    def fit(self, samples: Samples, minimise: Minimiser) -> None:
        self.fisherfaces.fit(samples.x, samples.y)

    def uncalibrated(self, samples: Samples, weight: Tensor | None = None) -> Answer:
        return self.answer(self.fisherfaces(samples.x))
