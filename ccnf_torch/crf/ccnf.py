"""The continuous conditional neural field (CCNF): sigmoid neurons under a Gaussian CRF."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .edges import Edge
from .field import GaussianField
from .layer import DEFAULT_EDGES, Form, GaussianCRF
from .nodes import check_features
from .solvers import SolverChoice

#: The factor on the neurons' weights in a model with a skip connection. Without it and
#: `SKIP_GAIN`, the skip weights dominate the updates, and training plateaus at the linear fit.
NEURON_GAIN = 3.0
SKIP_GAIN = 0.05


class CCNF(nn.Module):
    """A continuous conditional neural field, which predicts related values from their features.

    Each neuron k predicts the value y_i of node i from the node's features x_i. A `GaussianCRF`
    combines the neurons, and penalises differences between linked nodes:

        h_ik = sigmoid(θ_kᵀ x_i + bias_k)
        p(y | x) ∝ exp(- Σ_i Σ_k α_k (y_i - h_ik)² - ½ Σ_m β_m Σ_ij S_mij (y_i - y_j)²)

    S_m holds the weights of edge m. The model learns θ, the biases, α and β. The sigmoids lie
    between 0 and 1, so scale the targets to that range.

    Baltrušaitis et al. (2014) introduced the model. This is equations 6 to 8 of Yusufu et al.
    (2016), cited in `GaussianCRF`, which also describes `solver`, `form` and `targets`.

    Args:
        in_features: the number of features that each node has.
        neurons: the number of sigmoid neurons for each target.
        edges: the types of link between nodes. The default is a `SimilarityEdge` and a `GroupEdge`.
        skip: whether to add a linear function of x to each neuron's prediction.

    Attributes:
        theta: the neurons' linear layer.
        crf: the `GaussianCRF`, which holds α and β.

    Examples:
        >>> model = CCNF(in_features=6, neurons=10)
        >>> x, y = torch.randn(5, 6), torch.rand(5)
        >>> p = model(x, group=torch.tensor([3, 1, 3, 3, 1]))
        >>> p.mean.shape, p.variance.shape
        (torch.Size([5]), torch.Size([5]))

        To train the model, minimise the negative log-likelihood:

        >>> loss = -p.log_prob(y) / len(y)
        >>> loss.backward()
        >>> model.theta.weight.grad.shape
        torch.Size([10, 6])
    """

    def __init__(
        self,
        in_features: int,
        neurons: int = 10,
        edges: Sequence[Edge] = DEFAULT_EDGES,
        solver: SolverChoice = "auto",
        form: Form = "smooth",
        *,
        targets: int = 1,
        skip: bool = False,
    ) -> None:
        super().__init__()
        self.crf = GaussianCRF(edges, neurons, solver, targets=targets, form=form)
        self.theta = nn.Linear(in_features, targets * neurons)
        self.skip = nn.Parameter(torch.zeros(in_features, targets)) if skip else None
        self.gain = NEURON_GAIN if skip else 1.0

    def forward(self, x: Tensor, group: Tensor | None = None, **structure: Any) -> GaussianField:
        """Compute the joint Gaussian over the nodes' values from their features.

        `x` is (nodes, in_features), or (batch, ..., in_features) with one group a row. `group` and
        `structure` are as for `GaussianCRF.forward`.
        """
        check_features(x, self.theta.in_features)
        targets = self.crf.targets
        neuron_count = self.crf.predictors
        prediction = self.compute_neurons(x.flatten(0, -2))
        if x.ndim > 2 or targets > 1 or neuron_count == 1:
            per_node = [size for size in (targets, neuron_count) if size > 1]
            prediction = prediction.reshape(*x.shape[:-1], *per_node)
        return self.crf(prediction, group, x=x, **structure)

    def compute_neurons(self, x: Tensor) -> Tensor:
        """Map (nodes, in_features) to the (nodes, targets · neurons) predictions for the CRF.

        `x` and the parameters may share leading dimensions, to evaluate several networks at once.
        """
        weight = self.gain * self.theta.weight.to(x.dtype)
        bias = self.theta.bias.to(x.dtype)
        # Compute (targets · neurons, nodes) and transpose it: long rows suit SIMD and BLAS.
        by_neuron = (weight @ x.mT).add_(bias[..., None]).sigmoid_()
        if self.skip is None:
            return by_neuron.mT
        linear = SKIP_GAIN * self.skip.to(x.dtype).mT @ x.mT
        by_target = by_neuron.unflatten(-2, (self.crf.targets, -1)) + linear[..., None, :]
        return by_target.flatten(-3, -2).mT
