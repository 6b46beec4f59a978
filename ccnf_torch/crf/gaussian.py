"""The maths of a continuous CRF, on flat variables.

A *variable* is one target of one node. For one group and one target, the energy

    Ψ = - Σ_i Σ_k α_k (y_i - h_ik)² - ½ Σ_m β_m Σ_ij S_mij (y_i - y_j)²

is quadratic in y, so `exp Ψ` is a Gaussian with precision and mean

    P = 2 (Σ_k α_k I + Σ_m β_m L_m),    μ = P⁻¹ b,    b_i = 2 Σ_k α_k h_ik.

The residual form has the same P, and is this Gaussian with b = 0 for the errors y - h.
"""

import math

import torch
from torch import Tensor

from .autograd_cache import AutogradCache, is_all_finite, lazy
from .graph import WeightedGraph
from .precision import Precision
from .solvers import Factor, Solver

LOG_2PI = math.log(2 * math.pi)


class Gaussian(AutogradCache):
    """A Gaussian given by its precision P and its information vector `b = P μ`.

    Groups are independent. Tensors are float64, and vectors are (variables, columns). A variable
    is *known* if it has been conditioned on, and *free* otherwise. `known` holds the (variables,)
    values, with NaN where free. `precision` and the (variables, 1) `information`, which is None
    for 0, are those before conditioning.
    """

    def __init__(
        self,
        weighted: WeightedGraph,
        precision: Precision,
        information: Tensor | None,
        known: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.weighted = weighted
        self.prior_precision = precision
        self.prior_information = information
        self.pattern = precision.pattern
        self.known = known
        self.free = None if known is None else known.isnan()
        self.precision = precision if self.free is None else precision.restrict(self.free)

    @property
    def solver(self) -> Solver:
        """The eigenbasis solver, if any, for one `vertex` per group and no known values."""
        is_uniform = self.prior_precision.vertex.ndim == 0 or self.prior_precision.is_stacked
        if is_uniform and self.known is None and self.weighted.eigenbasis is not None:
            return self.weighted.eigenbasis
        return self.weighted.solver

    @lazy
    def factor(self) -> Factor:
        self.precision.check_anchored()
        return self.solver.factor(self.precision)

    @lazy
    def information(self) -> Tensor | None:
        """The vector `P μ`, with 0 at known variables. None if none is known and the mean is 0.

        Conditioning on known values y turns b into `b - P y`, where y is 0 at the free variables.
        """
        if self.known is None:
            return self.prior_information
        from_known = -self.prior_precision.multiply(self._known_or_zero)
        if self.prior_information is None:
            return self.mask_known(from_known)
        return self.mask_known(from_known + self.prior_information)

    @lazy
    def _known_or_zero(self) -> Tensor:
        assert self.known is not None
        return self.known.nan_to_num()[:, None]

    @lazy
    def free_count(self) -> Tensor:
        """The (groups,) number of free variables."""
        if self.free is None:
            return self.pattern.sizes.double()
        return self.pattern.sum_per_group(self.free.double())

    def mask_known(self, vectors: Tensor) -> Tensor:
        return vectors if self.free is None else vectors * self.free[:, None]

    def condition(self, known: Tensor) -> "Gaussian":
        """Condition on the non-NaN (variables,) values. Existing known values take precedence."""
        previous = self.known
        merged = known.clone() if previous is None else known.where(previous.isnan(), previous)
        return Gaussian(self.weighted, self.prior_precision, self.prior_information, merged)

    def compute_mean(self) -> Tensor:
        """Compute the (variables, 1) mean."""
        if self.information is None:
            return self.prior_precision.beta.new_zeros(self.pattern.size, 1)
        mean = self.factor.solve(self.information)
        return mean if self.known is None else self.mask_known(mean) + self._known_or_zero

    def compute_variance(self) -> Tensor:
        """Compute the (variables, 1) marginal variances."""
        return self.mask_known(self.factor.variance()[:, None])

    def multiply_covariance(self, vectors: Tensor) -> Tensor:
        return self.mask_known(self.factor.solve(self.mask_known(vectors)))

    def sample(self, count: int) -> Tensor:
        """Draw (variables, count) samples."""
        return self.compute_mean() + self.mask_known(self.factor.sample(count))

    def compute_entropy(self) -> Tensor:
        """Compute the (groups,) entropy of the free variables."""
        return (self.free_count * (1 + LOG_2PI) - self.factor.logdet()) / 2

    def compute_log_prob(self, y: Tensor) -> Tensor:
        """Compute the (groups, columns) log-densities. A NaN in `y` is marginalised out."""
        if is_all_finite(y):
            return self._compute_log_joint(y)
        if y.isinf().any():
            raise ValueError("y must be finite, or NaN where it is unknown")
        return torch.cat([self._compute_log_marginal(column) for column in y.T], 1)

    def _compute_log_joint(self, y: Tensor) -> Tensor:
        """Compute the (groups, columns) log-densities of the free variables, for finite y."""
        density = self.factor.log_density(self.mask_known(y), self.information)
        # The factor omits the constant -½ log 2π of each free variable.
        return density.sub(self.free_count[:, None], alpha=LOG_2PI / 2)

    def _compute_log_marginal(self, y: Tensor) -> Tensor:
        """Compute the (groups, 1) log-density of the non-NaN elements of the (variables,) y."""
        # For any values z of the NaN elements, p(y) = p(y, z) / p(z | y). At the conditional mean
        # of z the divisor is the normalising constant, whose log is `log_normaliser`.
        conditioned = self.condition(y)
        assert conditioned.free is not None
        conditioned.weighted = self.weighted.prune_if_repeated(conditioned.free)
        log_normaliser = (conditioned.factor.logdet() - conditioned.free_count * LOG_2PI) / 2
        return self._compute_log_joint(conditioned.compute_mean()) - log_normaliser[:, None]
