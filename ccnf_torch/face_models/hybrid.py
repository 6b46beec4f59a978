"""Pao's two-stage classifier: Fisherfaces first, and an SVM for the undecided faces."""

import math

import torch
from torch import Tensor, nn

from ..core.needs import Need
from ..core.specs import Count, PositiveFloat, UnitInterval
from ..errors import InputError
from ..models.base import Classifier, Minimiser, define_model
from ..models.outputs import Answer
from ..models.scaler import Components
from ..samples import Samples
from .fisherface import ABSENT_CLASS_SCORE, Fisherfaces
from .svm import SVM

FOLD_COUNT = 4  # of the cross-validation that chooses the thresholds
#: The cross-validation stops once this many faces have held-out scores.
TARGET_HELD_OUT_COUNT = 5000
#: Exceeds the maximum score, `-ABSENT_CLASS_SCORE`, which a sole class gets.
UNREACHABLE_THRESHOLD = -2 * ABSENT_CLASS_SCORE


def fit_exit_threshold(score: Tensor, gain: Tensor) -> float:
    """Find the lowest score above which a class can skip the SVM without losing accuracy.

    `score` holds the (faces,) held-out scores of the class's Fisherface. `gain` is 1 where
    predicting the class corrects an SVM error, -1 where it introduces an error, and otherwise 0.
    Returns `UNREACHABLE_THRESHOLD` if the class should never skip the SVM.
    """
    score, order = score.sort(descending=True)
    gain = gain[order]
    # A face is eligible if its score is positive and, over it and all higher-scoring faces, the
    # corrections outnumber the new errors by one standard error: the square root of their sum.
    is_eligible = (gain.cumsum(0) >= gain.abs().cumsum(0).sqrt()) & (score > 0)
    count = int(is_eligible.nonzero().max()) + 1 if is_eligible.any() else 0
    # The index of the last eligible face has selection bias, so keep √count fewer faces.
    count -= math.ceil(math.sqrt(count))
    return float(score[count]) if count > 0 else UNREACHABLE_THRESHOLD


@define_model
class HybridModel(Classifier):
    """A classifier that runs its SVM only on faces that the Fisherfaces leave undecided.

    A face is decided if exactly one Fisherface scores above its threshold. The Fisherfaces take
    the pixels in `Samples.named["first"]`, and the SVM takes `Samples.x`.

    Attributes:
        side: the side, in pixels, of the square image that the Fisherfaces take.
        eigenfaces: how many principal components the Fisherfaces keep.
        shrinkage: as in `FisherfaceModel`.
        C: the SVM's weight on errors.
        components: how many principal components the SVM keeps.
    """

    side: Count
    eigenfaces: Count
    shrinkage: UnitInterval
    C: PositiveFloat
    components: Count

    needs = frozenset({Need.CLASSES, Need.VECTORS, Need.TWO_STAGES})
    stages = ("fisherface", "svm")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fisherfaces = Fisherfaces(self.classes, self.eigenfaces, self.shrinkage)
        self.svm = SVM(self.classes, self.C, self.components)
        self.thresholds: Tensor = nn.Buffer(torch.zeros(self.classes))

    def fit(self, samples: Samples, minimise: Minimiser) -> None:
        pixels = samples.named["first"]
        if pixels.shape[1] != self.side**2:
            raise InputError("model=hybrid needs features.first to be pixels of model.side")

        # PCA uses no labels and takes most of the time, so the folds share one for each stage.
        first = Components.from_features(pixels, self.eigenfaces)
        second = Components.from_features(samples.x, self.components)
        self._fit_thresholds(first.values, second.values, samples)

        self.fisherfaces.fit(first.values, samples.y)
        self.svm.fit(second.values, samples.y)
        # Both stages were fitted on components. Fold the PCA in, so that they take raw features.
        for stage, pca in ((self.fisherfaces, first), (self.svm, second)):
            stage.set_parameters(pca.mean, pca.axes, stage.weight, stage.bias)

    def _fit_thresholds(self, first: Tensor, second: Tensor, samples: Samples) -> None:
        """Cross-validate the thresholds, with `first` for the Fisherfaces, `second` for the SVM."""
        folds = samples.split(FOLD_COUNT)
        required_fold_count = math.ceil(TARGET_HELD_OUT_COUNT * FOLD_COUNT / len(samples))
        fold_scores = []
        fold_predictions = []
        fold_labels = []
        for fold in range(min(FOLD_COUNT, required_fold_count)):
            held_out = folds == fold
            self.fisherfaces.fit(first[~held_out], samples.y[~held_out])
            self.svm.fit(second[~held_out], samples.y[~held_out])
            fold_scores.append(self.fisherfaces(first[held_out]))
            fold_predictions.append(self.svm(second[held_out]).argmax(1))
            fold_labels.append(samples.y[held_out])

        scores = torch.cat(fold_scores)
        labels = torch.cat(fold_labels)
        is_svm_correct = torch.cat(fold_predictions) == labels
        thresholds = []
        for class_index in range(self.classes):
            gain = (labels == class_index).long() - is_svm_correct.long()
            thresholds.append(fit_exit_threshold(scores[:, class_index], gain))
        self.thresholds = scores.new_tensor(thresholds)

    def compute_margins(self, pixels: Tensor) -> Tensor:
        """Compute how far each Fisherface's score is above its threshold, as (faces, classes)."""
        return self.fisherfaces(pixels) - self.thresholds

    def find_undecided(self, pixels: Tensor) -> Tensor:
        """Mask the faces that need the SVM: no class, or more than one, passes its threshold."""
        return (self.compute_margins(pixels) > 0).sum(1) != 1

    def uncalibrated(self, samples: Samples, weight: Tensor | None = None) -> Answer:
        pixels = samples.named["first"]
        needs_svm = self.find_undecided(pixels)
        # The Fisherfaces' scores are clamped at -1, the SVM's margin for a wrong class, so that a
        # video can smooth scores over frames that different stages decided.
        early_scores = self.compute_margins(pixels).clamp_min(-1)
        scores = self.svm(samples.x).where(needs_svm[:, None], early_scores)
        return self.answer(scores, stage=needs_svm.long())
