"""The base class of the CRF models: edges, target scaling and objectives."""

from abc import abstractmethod
from dataclasses import replace
from functools import cache
from typing import Literal

import msgspec
import torch
from torch import Tensor, nn

from ..core.console import log_message
from ..core.specs import NonNegativeFloat, Spec
from ..crf import GaussianCRF, GaussianField
from ..crf.layer import Form
from ..samples import Samples
from .base import Objective, Regressor, define_model, transpose_targets
from .edges import build_edges
from .outputs import Estimates

#: Minimum initial error variance, in scaled targets. It bounds the initial α ∝ 1 / variance.
MIN_VARIANCE = 1e-4
#: The initial ratio of each edge's weight β to Σα, the total weight of a row's own predictions.
INITIAL_EDGE_WEIGHT = 0.25
#: Targets are scaled to lie this far inside (0, 1), whose ends a sigmoid never reaches.
MARGIN = 0.1


class Penalties(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The weights of ‖α‖², ‖β‖² and ‖θ‖², added to the summed negative log-likelihood."""

    alpha: NonNegativeFloat = 0.0  # α: the weights of a row's own predictions
    beta: NonNegativeFloat = 0.0  # β: the weights of the edges
    theta: NonNegativeFloat = 0.0  # θ: the weights of the features


@define_model
class FieldModel(Regressor, Objective):
    """A regressor whose last layer is a CRF.

    Subclasses implement `crf`, `encode`, `build_field` and `fit_parameters`. The CRF works on
    scaled targets: the labels, mapped linearly by `scale_samples` to about the range 0 to 1.

    Attributes:
        edges: each edge's settings, under a name of the user's choice.
        use_edges: if false, the same model is fitted with no edges.
        form: "smooth" edges smooth the predictions. "residual" ones only let known labels correct
            their neighbours.
        objective: what a fit minimises if `form` is "smooth". "joint" is the negative
            log-likelihood of whole groups, as in the papers. With it an edge's weight β sets both
            how much the mean is smoothed and how much errors correlate, which over-smooths long
            sequences. "per_node" is the squared error of the CRF's mean in each row.
    """

    edges: dict[str, Spec]
    use_edges: bool = True
    form: Form = "smooth"
    objective: Literal["joint", "per_node"] = "joint"
    penalties: Penalties = Penalties()

    def __post_init__(self) -> None:
        super().__post_init__()
        edges_by_name = build_edges(self.edges, self.task.edge_types)
        self.edge_names = list(edges_by_name)
        self.active_edges = list(edges_by_name.values()) if self.use_edges else []
        #: A label is `offset + scale · target`.
        self.offset: Tensor = nn.Buffer(torch.zeros(self.per_target).double())
        self.scale: Tensor = nn.Buffer(torch.ones(self.per_target).double())
        #: The median positive interval between consecutive rows of a group: the CRF's time unit.
        self.time_step: Tensor = nn.Buffer(torch.tensor(1).double())
        #: `penalties` as a tensor, which a `ModelStack` gives a leading dimension.
        weights = torch.tensor(msgspec.structs.astuple(self.penalties), dtype=torch.float64)
        self.penalty_weights: Tensor = nn.Buffer(weights, persistent=False)

    @property
    @abstractmethod
    def crf(self) -> GaussianCRF:
        """The layer that holds α, β and the couplings between targets."""

    @abstractmethod
    def encode(self, samples: Samples) -> Samples:
        """Compute the inputs of `build_field`, which stay fixed while the CRF is fitted."""

    @abstractmethod
    def build_field(self, encoded: Samples) -> GaussianField:
        """Compute the distribution of the scaled targets, from the result of `encode`."""

    @property
    def uses_known_labels_only(self) -> bool:
        return self.form == "residual" and bool(self.active_edges)

    @property
    def shrinks_to_zero(self) -> bool:
        """Whether an edge shrinks predictions towards zero, so that labels must not be shifted."""
        return self.form == "smooth" and any(edge.sparsity for edge in self.active_edges)

    def without_edges(self) -> Spec:
        return {"use_edges": False} if self.active_edges else {}

    def idle_settings(self) -> list[str]:
        edge_settings = ["objective", "form", "penalties.beta", "edges.*"]
        if not self.edges:
            return [*edge_settings, "use_edges"]
        if not self.use_edges:
            return edge_settings
        return ["objective"] if self.form == "residual" else []

    def fit_units(self, samples: Samples) -> None:
        """Set the units of targets and time, and initialise α and β at the targets' scale."""
        self._fit_target_units()
        if samples.time is not None:
            self._fit_time_step(samples.time, samples.group)
        columns = transpose_targets(samples.y / self.scale)
        variances = [labels[~labels.isnan()].var(correction=0) for labels in columns]
        self.initialise_crf(torch.stack(variances))

    def _fit_target_units(self) -> None:
        """Set `offset` and `scale` to map the label range to [`MARGIN`, 1 - `MARGIN`]."""
        low, high = self.limits
        if self.shrinks_to_zero:  # a label of 0 must stay 0, so there is no offset
            span = self.limits.abs().amax(0)
            self.scale = span.where(span > 0, 1) / (1 - MARGIN)
            self.offset = torch.zeros_like(low)
        else:
            span = high - low
            self.scale = span.where(span > 0, 1) / (1 - 2 * MARGIN)
            self.offset = low - MARGIN * self.scale

    def _fit_time_step(self, time: Tensor, group: Tensor) -> None:
        by_time = time.argsort()
        order = by_time[group[by_time].argsort(stable=True)]
        is_same_group = group[order].diff() == 0
        intervals = time[order].diff()[is_same_group]
        if (intervals > 0).any():
            self.time_step = intervals[intervals > 0].median()

    def initialise_crf(self, variances: Tensor) -> Tensor:
        """Initialise α, β and the couplings from (targets,) error variances; return their mean."""
        variances = variances.clamp_min(MIN_VARIANCE)
        mean_variance = variances.mean()
        crf = self.crf
        # Σα becomes 1 / mean_variance, and each β becomes `INITIAL_EDGE_WEIGHT` times that.
        crf.log_alpha.data.fill_(-(mean_variance * len(crf.log_alpha)).log())
        crf.log_beta.data.fill_(-(mean_variance / INITIAL_EDGE_WEIGHT).log())
        if crf.raw_coupling is not None:  # several targets, each weighted by its inverse variance
            crf.raw_coupling.data[:] = ((mean_variance / variances).log() / 2).diag()
        return mean_variance

    def scale_samples(self, samples: Samples) -> Samples:
        """Scale the labels to the CRF's range, and count the times in units of `time_step`."""
        time = None if samples.time is None else samples.time / self.time_step
        return replace(samples, y=(samples.y - self.offset) / self.scale, time=time)

    @property
    def has_joint_loss(self) -> bool:
        """Whether a fit minimises the negative log-likelihood, and not `compute_node_losses`."""
        return self.objective == "joint" or self.form == "residual" or not self.active_edges

    def compute_loss(self, batch: Samples) -> Tensor:
        field = self.build_field(batch)
        if self.has_joint_loss:
            return -field.log_prob(batch.y)
        alpha = self.crf.alpha.sum()
        if self.targets > 1:
            alpha = alpha * self.crf.coupling[0].diagonal()
        return compute_node_losses(field.mean, batch.y, alpha).sum()

    def compute_penalty(self) -> Tensor:
        norms = self.crf.alpha.square().sum(-1), self.crf.beta.square().sum(-1)
        terms = torch.stack([*norms, self.compute_theta_norm()], -1)
        return (self.penalty_weights * terms).sum(-1)

    def compute_theta_norm(self) -> Tensor:
        """Compute ‖θ‖², which `penalties.theta` weighs. By default there is no θ."""
        return torch.zeros_like(self.penalty_weights[..., 0])

    def estimate(self, samples: Samples, weight: Tensor) -> Estimates:
        return self.estimate_encoded(self.encode(self.scale_samples(samples)), weight)

    def estimate_encoded(self, encoded: Samples, weight: Tensor) -> Estimates:
        """Run `estimate` on the result of `encode`. The estimates are in the labels' units."""
        field = self.build_field(encoded)
        if not field.solver.exact:
            _log_inexact_solver()
        if encoded.labelled.any():
            field = field.condition(encoded.y)
        # `weight` sums to 1 in each group, so a group's weighted sum is its weighted mean.
        if self.targets == 1:
            group_variance = field.variance_of_sum(weight)  # (groups,)
        else:  # one sum for each target, with no weight on the others
            weight_by_target = weight.diag_embed().movedim(1, 0)  # (targets, rows, targets)
            group_variance = field.variance_of_sum(weight_by_target).T  # (groups, targets)
        _, group_index = encoded.group.unique(return_inverse=True)
        return Estimates(
            mean=self.offset + self.scale * field.mean,
            variance=self.scale**2 * field.variance,
            alone=self.offset + self.scale * field.alone,
            variance_of_mean=self.scale**2 * group_variance[group_index],
        )

    def edge_weights(self) -> dict[str, float]:
        # With several targets, Σα and each β multiply a (targets, targets) coupling matrix, so each
        # is scaled by its matrix's mean diagonal. With one target, that is 1.
        vertex, *edges = self.crf.coupling.diagonal(dim1=1, dim2=2).mean(1).tolist()
        ratios = (self.crf.beta / self.crf.alpha.sum()).tolist()
        weights = [ratio * edge / vertex for ratio, edge in zip(ratios, edges, strict=True)]
        # Without `use_edges` there are names but no weights.
        return dict(zip(self.edge_names, weights, strict=False))


def compute_node_losses(mean: Tensor, y: Tensor, alpha: Tensor) -> Tensor:
    """Compute the "per_node" objective of each label in `y`, with 0 where it is NaN.

    It is the negative log-likelihood of independent Gaussian errors about the CRF's `mean`, with
    variance 1 / (2 Σα). The mean depends only on ratios such as β / Σα, so it is this variance that
    fixes the size of `alpha`, which is Σα.
    """
    error = mean - y.nan_to_num()
    return (alpha * error.square() - (alpha / torch.pi).log() / 2) * ~y.isnan()


@cache  # logs only once
def _log_inexact_solver() -> None:
    log_message("this graph is too large to factorise, so its likelihood and `std` are estimates")
