"""The continuous conditional random field (CCRF): a Gaussian CRF over base regressors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .edges import Edge
from .field import GaussianField
from .layer import DEFAULT_EDGES, Form, GaussianCRF
from .nodes import check_features
from .solvers import SolverChoice


class CCRF(nn.Module):
    """A continuous conditional random field, which combines and smooths regressors' predictions.

    The input x_ik is the prediction of base regressor k for node i. The values y of the nodes stay
    close to these predictions, and linked nodes stay close to each other:

        p(y | x) ∝ exp(- Σ_i Σ_k α_k (y_i - x_ik)² - ½ Σ_m β_m Σ_ij S_mij (y_i - y_j)²)

    S_m holds the weights of edge m. The model learns α, the weight of each regressor, and β, the
    strength of each edge. The regressors are trained separately.

    Qin et al. (2008) introduced the model. This is equations 2 to 5 of Yusufu et al. (2016), cited
    in `GaussianCRF`, which also describes `solver` and `form`.

    Args:
        in_features: the number of base regressors.
        edges: the types of link between nodes. The default is a `SimilarityEdge` and a `GroupEdge`.
        affine: whether to learn a scale and an offset for each regressor.

    Attributes:
        crf: the `GaussianCRF`, which holds α and β.
        scale: (in_features,) the factor on each regressor, or None without `affine`.
        offset: (in_features,) the offset of each regressor, or None without `affine`.

    Examples:
        The two nodes of group 7 move towards their mean. The unlinked third node is unchanged.

        >>> from ccnf_torch.crf import GroupEdge
        >>> model = CCRF(in_features=1, edges=[GroupEdge()])
        >>> x = torch.tensor([[0.0], [4.0], [3.0]])
        >>> model(x, group=torch.tensor([7, 7, 2])).mean.detach()
        tensor([1., 3., 3.])
    """

    def __init__(
        self,
        in_features: int,
        edges: Sequence[Edge] = DEFAULT_EDGES,
        affine: bool = False,
        solver: SolverChoice = "auto",
        form: Form = "smooth",
    ) -> None:
        super().__init__()
        self.crf = GaussianCRF(edges, in_features, solver, form=form)
        self.scale = nn.Parameter(torch.ones(in_features)) if affine else None
        self.offset = nn.Parameter(torch.zeros(in_features)) if affine else None

    def forward(self, x: Tensor, group: Tensor | None = None, **structure: Any) -> GaussianField:
        """Compute the joint Gaussian over the nodes' values from the base regressors' predictions.

        `x` is (nodes, in_features), or (batch, ..., in_features) with one group a row. `group` and
        `structure` are as for `GaussianCRF.forward`. A `SimilarityEdge` compares the predictions,
        or the (nodes, features) keyword argument `features` if given.
        """
        check_features(x, self.crf.predictors)
        features = structure.pop("features", x)
        return self.crf(self.apply_affine(x).squeeze(-1), group, x=features, **structure)

    def apply_affine(self, x: Tensor) -> Tensor:
        """Scale and shift (nodes, in_features) predictions, if the layer is `affine`.

        `x` and the parameters may share leading dimensions, to evaluate several layers at once.
        """
        if self.scale is None or self.offset is None:
            return x
        return x * self.scale[..., None, :] + self.offset[..., None, :]
