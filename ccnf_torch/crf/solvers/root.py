"""Factors that hold a square root `P = C Cᵀ`, in operations that autograd records.

    P⁻¹ v = C⁻ᵀ C⁻¹ v,    log det P = 2 log det C,    C⁻ᵀ z has precision P if z is standard normal.

C need not be triangular. Its columns are called *modes*: independent directions, each of which lies
within one group. Their order is arbitrary, and a solver may add modes as padding.
"""

from abc import abstractmethod

import torch
from torch import Tensor

from ..precision import Precision
from .base import Factor


class RootFactor(Factor):
    """A factor based on a square root `P = C Cᵀ`. `mode_owner` is the (modes,) group index."""

    def __init__(self, precision: Precision, mode_owner: Tensor) -> None:
        super().__init__(precision)
        self.mode_owner = mode_owner

    @abstractmethod
    def solve_root(self, v: Tensor) -> Tensor:
        """Return `C⁻¹ v`, from (variables, columns) to (modes, columns)."""

    @abstractmethod
    def solve_root_transposed(self, z: Tensor) -> Tensor:
        """Return `C⁻ᵀ z`, from (modes, columns) to (variables, columns)."""

    @abstractmethod
    def whiten_residual(self, y: Tensor, b: Tensor) -> Tensor:
        """Return (modes, columns) `C⁻¹ (P y - b)`, standard normal if y ~ N(P⁻¹ b, P⁻¹)."""

    @abstractmethod
    def compute_root_logdet_terms(self) -> Tensor:
        """Return (modes,) terms that add up to `log det C` within each group."""

    def solve(self, v: Tensor) -> Tensor:
        return self.solve_root_transposed(self.solve_root(v))

    def logdet(self) -> Tensor:
        return 2 * self.pattern.sum_per_group(self.compute_root_logdet_terms(), self.mode_owner)

    def sample(self, count: int) -> Tensor:
        noise = self.precision.beta.new_empty(len(self.mode_owner), count).normal_()
        return self.solve_root_transposed(noise)

    def log_density(self, y: Tensor, b: Tensor | None) -> Tensor:
        if b is None:
            b = y.new_zeros(len(y), 1)
        z = self.whiten_residual(y, b)
        terms = torch.addcmul(self.compute_root_logdet_terms()[:, None], z, z, value=-0.5)
        return self.pattern.sum_per_group(terms, self.mode_owner)
