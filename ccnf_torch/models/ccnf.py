"""The continuous conditional neural field (CCNF) as a model of scaled feature vectors."""

import math
from dataclasses import replace

from torch import Tensor, nn

from ..core.specs import Count
from ..crf import CCNF, GaussianCRF, GaussianField, SparseEdge
from ..errors import InputError
from ..samples import Samples
from .base import Model, define_model
from .context import Context
from .scaler import Preprocess, Scaler
from .stack import StackableModel


@define_model
class CCNFModel(StackableModel):
    """Sigmoid neurons on the scaled features, under a CRF.

    Attributes:
        preprocess: how the features are scaled and reduced.
        neurons: the number of sigmoid neurons.
        skip: whether to add a linear function of the features to the neurons' prediction.
        context: whether to append a row's degree and neighbours' mean features, per `SparseEdge`.
    """

    preprocess: Preprocess
    neurons: Count
    skip: bool = False
    context: bool = False

    is_joint = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scaler = Scaler(self.task.inputs, self.preprocess, self.prescaled_count)
        edges = [edge for edge in self.active_edges if isinstance(edge, SparseEdge)]
        self.neighbourhood = Context(self.scaler.size, edges) if self.context and edges else None
        self.layer = CCNF(
            (self.neighbourhood or self.scaler).size,
            self.neurons,
            self.active_edges,
            form=self.form,
            targets=self.targets,
            skip=self.skip,
        ).double()
        self.is_warm_start = False

    @property
    def crf(self) -> GaussianCRF:
        return self.layer.crf

    def start_from(self, source: Model) -> None:
        if not isinstance(source, CCNFModel) or source._architecture != self._architecture:
            raise InputError("init= needs a CCNF with the same features, targets, neurons and skip")
        self.preprocess = source.preprocess
        self.encoder = source.encoder and source.encoder.freeze()
        self.scaler = source.scaler
        self.limits = source.limits
        self.is_warm_start = True

        self.crf.log_alpha.data.copy_(source.crf.log_alpha)
        theta = self.layer.theta
        source_theta = source.layer.theta
        if theta.in_features == source_theta.in_features:
            shared_count = theta.in_features
        else:  # the `context` features differ, so only the rows' own features are copied
            shared_count = self.scaler.size
        theta.weight.data.zero_()
        theta.weight.data[:, :shared_count] = source_theta.weight[:, :shared_count]
        theta.bias.data.copy_(source_theta.bias)
        if self.layer.skip is not None and source.layer.skip is not None:
            self.layer.skip.data[:shared_count] = source.layer.skip[:shared_count]

    @property
    def _architecture(self) -> tuple[int, int, bool]:
        return self.neurons, self.targets, self.skip

    def initialise(self, samples: Samples) -> Samples:
        # α holds the neurons' relative weights, so a warm start keeps its proportions.
        log_proportions = self.crf.log_alpha.data.log_softmax(0) + math.log(self.neurons)
        self.fit_units(samples)
        if self.is_warm_start:
            self.crf.log_alpha.data += log_proportions
        if self.shrinks_to_zero and (self.limits[0] < 0).any():
            raise InputError("a CCNF with sparsity edges needs labels of 0 or more; try model=ccrf")
        # A warm start keeps the source model's weights and scaler.
        if not self.is_warm_start:
            nn.init.normal_(self.layer.theta.weight, std=1 / self.layer.gain)
        samples = self.scale_samples(samples)
        x = self.scaler(samples.x) if self.is_warm_start else self.scaler.fit(samples.x)
        if self.neighbourhood is not None:
            x = self.neighbourhood(x, samples, fit=True)
        return replace(samples, x=x)

    def encode(self, samples: Samples) -> Samples:
        x = self.scaler(samples.x)
        if self.neighbourhood is not None:
            x = self.neighbourhood(x, samples)
        return replace(samples, x=x)

    def build_field(self, encoded: Samples) -> GaussianField:
        return self.layer(encoded.x, encoded.group, **encoded.structure())

    def predict_nodes(self, encoded: Samples) -> Tensor:
        return self.layer.compute_neurons(encoded.x)

    def compute_theta_norm(self) -> Tensor:
        # The layer multiplies the neurons' weights by `gain`, so the penalty is on that product.
        squared_norm = self.layer.gain**2 * self.layer.theta.weight.square().sum((-2, -1))
        if self.layer.skip is None:
            return squared_norm
        return squared_norm + self.layer.skip.square().sum((-2, -1))
