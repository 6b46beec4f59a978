"""Pao's one-against-all linear SVM."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..core.specs import Count, PositiveFloat
from ..errors import InputError
from ..models.base import Classifier, Minimiser, define_model
from ..models.outputs import Answer
from ..models.scaler import Components
from ..samples import Samples
from .fisherface import ABSENT_CLASS_SCORE, LinearScores

MAX_NEWTON_STEPS = 100  # the method terminates finitely, usually in under ten
MAX_LINE_SEARCH_STEPS = 30


def fit_hyperplane(z: Tensor, gram: Tensor, sign: Tensor, C: float) -> Tensor:
    """Find the weights w that minimise `|w|² / 2 + C Σ max(0, 1 - sign · z w)²`.

    This is the finite Newton method of Keerthi and DeCoste (2005). While the same rows lie inside
    the margin the loss is quadratic, so each step solves a least-squares problem on those rows.
    `z` is (rows, columns), `gram` is `zᵀ z`, and `sign` is 1 for the class and -1 for the rest.
    """

    def compute_loss(w: Tensor) -> Tensor:
        return w @ w / 2 + C * (1 - sign * (z @ w)).clamp_min(0).square().sum()

    w = z.new_zeros(z.shape[1])
    # The rows inside the margin, `sign · z w < 1`, are the only ones with a loss. At w = 0 all are.
    is_inside = torch.ones_like(sign, dtype=torch.bool)
    system = gram + torch.eye(len(w)).to(z) / (2 * C)
    for _ in range(MAX_NEWTON_STEPS):
        # The best weights for the rows now inside. If the same rows stay inside, they are final.
        target = torch.linalg.solve(system, (sign * is_inside) @ z)
        if torch.equal(sign * (z @ target) < 1, is_inside):
            return target
        step = target - w
        current_loss = compute_loss(w)
        for _ in range(MAX_LINE_SEARCH_STEPS):
            if compute_loss(w + step) < current_loss:
                break
            step /= 2
        else:
            break  # no step lowers the loss, so `w` is the minimum to within rounding
        w = w + step
        was_inside = is_inside
        is_inside = sign * (z @ w) < 1
        entered = z[is_inside & ~was_inside]
        exited = z[was_inside & ~is_inside]
        system = system + entered.T @ entered - exited.T @ exited
    return w


class SVM(LinearScores):
    """One linear SVM for each class against the rest, with the squared hinge loss.

    It is fitted on principal components that are scaled to a mean squared length of 1.
    """

    def __init__(self, classes: int, C: float, components: int) -> None:
        super().__init__()
        self.classes = classes
        self.C = C
        self.components = components

    def fit(self, x: Tensor, y: Tensor) -> None:
        """Fit to (rows, columns) features and each row's class."""
        present_classes = y.long().unique().tolist()
        if len(present_classes) < 2:
            raise InputError("a training fold has only one class; add images or subjects")
        pca = Components.from_features(x, self.components)
        z = pca.values.double()
        rms_norm = float(z.square().sum(1).mean().sqrt()) or 1.0
        z = pad(z / rms_norm, (0, 1), value=1)  # the last weight is the bias
        gram = z.T @ z

        hyperplanes = z.new_zeros(self.classes, z.shape[1])
        hyperplanes[:, -1] = ABSENT_CLASS_SCORE  # the bias of classes that are absent from `y`
        for class_index in present_classes:
            sign = 2 * (y == class_index).to(z) - 1
            hyperplanes[class_index] = fit_hyperplane(z, gram, sign, self.C)
        self.set_parameters(pca.mean, pca.axes / rms_norm, hyperplanes[:, :-1], hyperplanes[:, -1])


@define_model
class SVMModel(Classifier):
    """A classifier that predicts the class whose linear SVM scores highest.

    Attributes:
        C: the weight on errors.
        components: how many principal components to keep.
    """

    C: PositiveFloat
    components: Count

    def __post_init__(self) -> None:
        super().__post_init__()
        self.svm = SVM(self.classes, self.C, self.components)

    def fit(self, samples: Samples, minimise: Minimiser) -> None:
        self.svm.fit(samples.x, samples.y)

    def uncalibrated(self, samples: Samples, weight: Tensor | None = None) -> Answer:
        return self.answer(self.svm(samples.x))
