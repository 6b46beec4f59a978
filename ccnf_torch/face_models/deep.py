"""The model of `model=ccnf features=cnn`: a face network under a CRF, with per-face confidences.

A network's training error is near zero, so edges and confidences fitted on its training faces would
be overconfident. They are cross-fitted instead, on the out-of-fold outputs of copies of the
network, and then used with the main network. So the CRF takes only `FaceOutputs`, which mean the
same for every copy, and never a network's internal features.
"""

import copy
from dataclasses import replace
from itertools import chain
from typing import Literal

import torch
from torch import Tensor, nn

from ..core.needs import Need
from ..core.specs import Count, PositiveInt, Spec
from ..crf import GaussianCRF, GaussianField
from ..errors import InputError
from ..models.base import Minimiser, Model, Objective, define_model, sum_by_group
from ..models.field import FieldModel
from ..models.outputs import Answer, Estimates
from ..models.scaler import Preprocess
from ..samples import Samples
from .attributes import MOUTH_READABLE, build_attribute_outputs, build_attribute_targets
from .corruption import occlude_mouths
from .face_regressor import FaceOutputs, FaceRegressor
from .network import FaceNetwork
from .softmax import get_network

#: A mouth counts as occluded below this probability of being readable.
READABLE_THRESHOLD = 0.5
#: The edges are also fitted on a copy of the groups with this fraction of mouths occluded.
OCCLUDED_FRACTION = 0.25
#: Bounds the absolute log-confidence. A confidence scales the weight of a face's own prediction.
MAX_LOG_CONFIDENCE = 8
#: Similarity edges compare the scaled predictions, multiplied by this for a spread of about 1.
SIMILARITY_SCALE = 4


@define_model
class DeepCCNFModel(FieldModel):
    """The face network, and a CRF over its predictions.

    Attributes:
        neurons: the number of sigmoid neurons on top of the network.
        stand_ins: the number of additional networks to train, each without one fold. The edges and
            confidences are fitted on their out-of-fold predictions. With "start", the initial
            network gives these predictions. With 0, neither edges nor confidences are fitted.
        extra_faces: the size of a random subset of the extra (never held-out) faces. None is all.
    """

    neurons: Count
    stand_ins: Literal[0, 2, 3, 4, 5] | Literal["start"] = 2
    extra_faces: PositiveInt | None = None
    # conf/model/ccnf.yaml sets these; a network ignores them.
    preprocess: Preprocess = Preprocess()
    skip: Literal[False] = False
    context: Literal[False] = False

    needs = frozenset({Need.NUMBERS, Need.CROPS, Need.BATCHES})

    def __post_init__(self) -> None:
        super().__post_init__()
        # With attributes the network learns from each face alone, since some are corrupted.
        grouped = bool(self.active_edges) and not self.task.attributes
        self.face_regressor = FaceRegressor(
            self.task.inputs, self.neurons, grouped, self.task.attributes
        )
        self.layer = GaussianCRF(self.active_edges, form=self.form).double()
        #: The weights that map a face's cues to its log-confidence.
        self.confidence = nn.Parameter(torch.zeros(self.face_regressor.cue_count).double())
        #: Subtracted from an occluded mouth's log-confidence when that face is predicted.
        self.discount = nn.Parameter(torch.zeros(()).double()) if self.task.attributes else None
        self.has_pretrained_smile_head = False
        self.has_pretrained_attribute_head = False

    @property
    def crf(self) -> GaussianCRF:
        return self.layer

    @property
    def network(self) -> FaceNetwork:
        return self.face_regressor.network

    @property
    def needs_calibration(self) -> bool:
        # With cross-fitting, `fit` has calibrated on out-of-fold estimates already.
        return not self.stand_ins

    def move_network(self, device: torch.device) -> None:
        """Move all that precedes the CRF to `device` for prediction."""
        self.face_regressor.move_network(device)

    def start_from(self, source: Model) -> None:
        self.network.start_from(get_network(source))
        if not isinstance(source, DeepCCNFModel):
            return
        regressor = self.face_regressor
        if source.neurons == self.neurons:
            regressor.theta = source.face_regressor.theta
            regressor.log_variance = source.face_regressor.log_variance
            regressor.crf.log_alpha = source.face_regressor.crf.log_alpha
            self.limits = source.limits
            self.has_pretrained_smile_head = True
        if source.task.attributes:
            regressor.attributes = source.face_regressor.attributes
            self.has_pretrained_attribute_head = True
        regressor.requires_grad_(True)

    def without_edges(self) -> Spec:
        # A new fit is needed only if the network itself was trained under a group edge. That fit
        # needs no cross-fitting, since without edges the confidences change no mean.
        return {"use_edges": False, "stand_ins": 0} if self.face_regressor.crf.edges else {}

    def for_pretraining(self) -> Spec:
        return {"use_edges": False, "stand_ins": 0, "extra_faces": None}

    def fit_parameters(
        self, samples: Samples, minimise: Minimiser
    ) -> tuple[Estimates, Samples] | None:
        if self.stand_ins == "start" and not self.has_pretrained_smile_head:
            raise InputError("model.stand_ins=start needs pretrain, or init= a model of smiles")
        self.fit_units(samples)
        samples = _subsample_extra_rows(samples, self.extra_faces)
        scaled = self._prepare_training_samples(samples)
        initial = copy.deepcopy(self.face_regressor).eval()
        minimise(self.face_regressor, _oversample_main_rows(scaled))
        if not self.stand_ins:
            return None

        rows, intact, occluded = self._cross_fit(initial, scaled, minimise)
        held_out = scaled[rows]
        versions = [intact, occluded] if occluded else [intact]
        self._fit_field(_encode_outputs(held_out, versions), minimise)

        # Predict the intact faces out of fold, for `fit` to calibrate the variances on.
        unlabelled = _encode_outputs(held_out, [intact]).without_labels()
        weight = 1 / sum_by_group(torch.ones_like(unlabelled.y), unlabelled.group)
        return self.estimate_encoded(unlabelled, weight), samples[rows]

    def _cross_fit(
        self, initial: FaceRegressor, scaled: Samples, minimise: Minimiser
    ) -> tuple[Tensor, list[FaceOutputs], list[FaceOutputs]]:
        """Predict each fold with a copy of the network `initial`, trained on the other folds.

        With `stand_ins="start"` there is one fold and no training. Returns the row indices in fold
        order, each fold's outputs, and (only with attributes) those with some mouths occluded.
        """
        fold_count = 1 if self.stand_ins == "start" else self.stand_ins
        folds = scaled.split(fold_count)
        occluded_crops = _occlude_random_mouths(scaled.x) if self.task.attributes else None
        rows = []
        intact = []
        occluded = []
        for fold in range(fold_count):
            held_out = folds == fold
            regressor = copy.deepcopy(initial)
            if self.stand_ins != "start":
                minimise(regressor, _oversample_main_rows(scaled[~held_out]))
            rows.append(held_out.nonzero()[:, 0])
            with torch.no_grad():
                intact.append(regressor(scaled.x[held_out]))
                if occluded_crops is not None:
                    occluded.append(regressor(occluded_crops[held_out]))
        return torch.cat(rows), intact, occluded

    def _prepare_training_samples(self, samples: Samples) -> Samples:
        """Scale the targets, and add the named inputs of `FaceRegressor.compute_loss`."""
        named = {}
        if "at_least" in samples.named:
            named["at_least"] = (samples.named["at_least"] - self.offset) / self.scale
        if self.task.attributes:
            targets = build_attribute_targets(samples.named, samples.labelled)
            rows = targets.isnan().any(1)
            if self.has_pretrained_attribute_head and rows.any():
                # Where there is no label, the network's current prediction is the target.
                with torch.no_grad():
                    predicted = self.face_regressor.eval()(samples.x[rows]).attributes.float()
                targets[rows] = predicted.where(targets[rows].isnan(), targets[rows])
            named["attributes"] = targets
        return replace(self.scale_samples(samples), named=named)

    def _fit_field(self, out_of_fold: Samples, minimise: Minimiser) -> None:
        """Fit the edges and the confidences to encoded samples, with the network frozen."""
        self.face_regressor.requires_grad_(False)
        if self.objective == "per_node" and self.active_edges:
            # The "per_node" loss depends only on the mean, so it cannot fit variances. Fit α and
            # the confidences first, by likelihood on singleton groups; then fit only the edges.
            singleton_group = torch.arange(len(out_of_fold), device=out_of_fold.group.device)
            singletons = _disable_discount(replace(out_of_fold, group=singleton_group))
            minimise(_JointLikelihood(self), singletons, full_batch=True)
            self.confidence.requires_grad_(False)
            self.layer.log_alpha.requires_grad_(False)
        minimise(self, out_of_fold, full_batch=True)

    def encode(self, samples: Samples) -> Samples:
        if "cues" in samples.named:  # `forward` has run the network already
            return samples
        return _encode_outputs(samples, [[self.face_regressor(samples.x)]])

    def build_field(self, encoded: Samples) -> GaussianField:
        log_confidence = encoded.named["cues"] @ self.confidence
        if self.discount is not None:
            log_confidence = log_confidence - self.discount * encoded.named["is_occluded"]
        confidence = log_confidence.clamp(-MAX_LOG_CONFIDENCE, MAX_LOG_CONFIDENCE).exp()
        prediction = encoded.named["prediction"]
        return self.layer(prediction, encoded.group, confidence=confidence, x=encoded.x)

    def estimate_encoded(self, encoded: Samples, weight: Tensor) -> Estimates:
        """Predict faces with occluded mouths from their groups, and the others without them.

        The network's score for an occluded mouth is close to the prior mean, so `discount` lowers
        its confidence further than its variance would. `joint` uses whole groups and gives the
        means of occluded faces. `isolated` puts each occluded face in a singleton group, and gives
        the other means and all variances.
        """
        joint = super().estimate_encoded(encoded, weight)
        is_occluded = encoded.named["is_occluded"]
        if not is_occluded.any():
            return joint
        singleton_group = encoded.group.max() + is_occluded.cumsum(0)
        separated = replace(encoded, group=singleton_group.where(is_occluded, encoded.group))
        isolated = super().estimate_encoded(_disable_discount(separated), weight)
        # Cap an occluded mouth's variance at that of a uniform distribution on the label range.
        low, high = self.limits
        max_variance = (high - low) ** 2 / 12
        variance = isolated.variance.clamp_max(max_variance).where(is_occluded, isolated.variance)
        # The variance of a weighted mean is at most the weighted mean of the variances.
        upper_bound = sum_by_group(weight * variance, encoded.group)
        return replace(
            joint,
            mean=joint.mean.where(is_occluded, isolated.mean),
            variance=variance,
            variance_of_mean=joint.variance_of_mean.minimum(upper_bound),
        )

    def forward(self, samples: Samples, weight: Tensor | None = None) -> Answer:
        encoded = self.encode(samples)
        answer: Answer = super().forward(encoded, weight)
        if self.task.attributes:
            answer.update(build_attribute_outputs(encoded.named["attributes"]))
        return answer

    def compute_theta_norm(self) -> Tensor:
        return self.confidence.square().sum()


class _JointLikelihood(Objective):
    """The joint likelihood of `model`, regardless of its `objective`."""

    def __init__(self, model: FieldModel) -> None:
        super().__init__()
        self.model = model

    def compute_loss(self, batch: Samples) -> Tensor:
        return -self.model.build_field(batch).log_prob(batch.y)

    def compute_penalty(self) -> Tensor:
        return self.model.compute_penalty()


def _encode_outputs(samples: Samples, versions: list[list[FaceOutputs]]) -> Samples:
    """Replace the crops with the fields of `FaceOutputs` and "is_occluded", in `named`.

    Each of `versions`, such as intact and occluded, is a list of parts, such as folds, that hold
    all faces in order. The rows are repeated for each version, with new group ids.
    """
    parts = chain.from_iterable(versions)
    outputs = FaceOutputs(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))
    if outputs.attributes.shape[1]:
        is_occluded = outputs.attributes[:, MOUTH_READABLE] < READABLE_THRESHOLD
    else:
        is_occluded = torch.zeros_like(outputs.prediction, dtype=torch.bool)
    group_stride = samples.group.max() + 1
    groups = [samples.group + version * group_stride for version in range(len(versions))]
    return Samples(
        x=SIMILARITY_SCALE * outputs.prediction[:, None],
        group=torch.cat(groups),
        y=samples.y.repeat(len(versions)),
        named=outputs._asdict() | {"is_occluded": is_occluded},
    )


def _occlude_random_mouths(crops: Tensor) -> Tensor:
    selected = torch.rand_like(crops[:, 0]) < OCCLUDED_FRACTION
    occluded = crops.clone()
    occluded[selected] = occlude_mouths(crops[selected])
    return occluded


def _disable_discount(encoded: Samples) -> Samples:
    is_occluded = torch.zeros_like(encoded.named["is_occluded"])
    return replace(encoded, named={**encoded.named, "is_occluded": is_occluded})


def _subsample_extra_rows(samples: Samples, count: int | None) -> Samples:
    """Keep at most `count` random extra rows, which are only trained on, and all other rows."""
    if count is None:
        return samples
    extra_rows = samples.is_extra.nonzero()[:, 0]
    selected = extra_rows[torch.randperm(len(extra_rows))[:count]]
    is_kept = ~samples.is_extra
    is_kept[selected] = True
    return samples[is_kept]


def _oversample_main_rows(samples: Samples) -> Samples:
    """Repeat the non-extra rows, in new groups, to about the number of extra rows."""
    if samples.unit is None:  # `unit` is what marks rows as extra, so there are none
        return samples
    main_rows = (~samples.is_extra).nonzero()[:, 0]
    extra_count = len(samples) - len(main_rows)
    copy_count = max(0, round(extra_count / len(main_rows)) - 1)
    group_stride = samples.group.max() + 1
    rows = [torch.arange(len(samples)).to(main_rows)]
    groups = [samples.group]
    for copy_index in range(1, copy_count + 1):
        rows.append(main_rows)
        groups.append(samples.group[main_rows] + copy_index * group_stride)
    return replace(samples[torch.cat(rows)], group=torch.cat(groups))
