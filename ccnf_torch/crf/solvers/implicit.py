"""Implicit differentiation, for solvers whose inner steps autograd does not record.

A `Kernel` computes values only. `ImplicitFactor` adds their gradients from the identities

    d (P⁻¹ v) = P⁻¹ (dv - dP P⁻¹ v),    d log det P = tr(P⁻¹ dP).

The trace needs `P⁻¹` only at the positions where P has entries, which is known as the *selected
inverse*. Like P, it is held as one vector of *entries*: the diagonal, then a value for each link.
Each backward pass calls the differentiable functions of this module, so second derivatives work.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ..autograd_cache import call_untracked
from ..pattern import Pattern
from ..precision import Precision
from .base import Factor


class Kernel(ABC):
    """A solver's numerical routines for one matrix P, without gradients."""

    pattern: Pattern

    @abstractmethod
    def solve(self, v: Tensor) -> Tensor:
        """Return `P⁻¹ v`. Both v and the result are (variables, columns)."""

    @abstractmethod
    def logdet(self) -> Tensor:
        """Return `log det P` of each group's block, as (groups,)."""

    @abstractmethod
    def compute_inverse(self) -> Tensor:
        """Return the selected inverse: `P⁻¹` on the pattern of P, as (entries,)."""

    @abstractmethod
    def sample(self, count: int) -> Tensor:
        """Draw (variables, count) Gaussian samples with mean 0 and precision P."""

    @abstractmethod
    def compute_inverse_derivative(self, direction: Tensor) -> Tensor:
        """Return `-P⁻¹ dP P⁻¹` on the pattern, as (entries,). `direction` holds dP's entries."""


class ImplicitFactor(Factor):
    """A factor that takes its values from a `Kernel`, and its gradients from formulas."""

    def __init__(self, precision: Precision, kernel: Kernel) -> None:
        super().__init__(precision)
        self.kernel = kernel
        self.entries = precision.entries

    def solve(self, v: Tensor) -> Tensor:
        return _Solve.apply(self.kernel, self.entries, v)

    def logdet(self) -> Tensor:
        return _LogDet.apply(self.kernel, self.entries)

    def variance(self) -> Tensor:
        return compute_selected_inverse(self.kernel, self.entries)[: self.pattern.size]

    def sample(self, count: int) -> Tensor:
        return self.attach_gradient(call_untracked(lambda: self.kernel.sample(count)))

    def attach_gradient(self, samples: Tensor) -> Tensor:
        """Attach a reparameterisation gradient to (variables, count) samples, with equal values.

        A sample x depends on P by `dx = -½ P⁻¹ dP x`, which keeps its covariance equal to `P⁻¹`.
        """
        if not (self.entries.requires_grad and torch.is_grad_enabled()):
            return samples
        # `dP x`: its value is 0, but its gradient is not.
        differential = self.pattern.multiply(self.entries - self.entries.detach(), samples)
        return samples - self.solve(differential) / 2

    def log_density(self, y: Tensor, b: Tensor | None) -> Tensor:
        if b is None:
            return super().log_density(y, b)
        quadratic_form = _QuadraticForm.apply(self.pattern, self.entries, y, b, self.solve(b))
        return (self.logdet()[:, None] - quadratic_form) / 2


def compute_selected_inverse(kernel: Kernel, entries: Tensor) -> Tensor:
    """Return `kernel.compute_inverse()`, with a gradient to the kernel's `entries`."""
    if torch.is_grad_enabled():
        return _Inverse.apply(kernel, entries)
    return call_untracked(kernel.compute_inverse)


def count_multiplicity(pattern: Pattern, per_variable: Tensor) -> Tensor:
    """Return (entries,) each row's `per_variable` value, times 1 on the diagonal, 2 for links."""
    return torch.cat([per_variable, 2 * per_variable.index_select(0, pattern.rows)])


class _Solve(Function):
    """`P⁻¹ v`. The backward pass is one more solve, since P is symmetric."""

    @staticmethod
    def forward(kernel: Kernel, entries: Tensor, v: Tensor) -> Tensor:
        return kernel.solve(v)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.kernel, entries, _ = inputs
        ctx.save_for_backward(entries, output)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None, None
        entries, solution = ctx.saved_tensors
        # The gradient to v is `P⁻¹ gradient`, the adjoint. The gradient to P is `-adjoint
        # solutionᵀ`, of which only the entries on the pattern are computed.
        adjoint = _Solve.apply(ctx.kernel, entries, gradient)
        _, needs_entries, _ = ctx.needs_input_grad
        pattern = ctx.kernel.pattern
        grad_entries = pattern.compute_outer_product(-adjoint, solution) if needs_entries else None
        return None, grad_entries, adjoint


class _KernelFunction(Function):
    """A function whose first two inputs, a kernel and its entries, are saved for `backward`."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.kernel, entries = inputs[:2]
        ctx.save_for_backward(entries)


class _LogDet(_KernelFunction):
    """`log det P` of each group. Its gradient is `P⁻¹` at the positions where P has entries."""

    @staticmethod
    def forward(kernel: Kernel, entries: Tensor) -> Tensor:
        return kernel.logdet()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        (entries,) = ctx.saved_tensors
        pattern = ctx.kernel.pattern
        weight = count_multiplicity(pattern, gradient.index_select(0, pattern.owner))
        return None, weight * compute_selected_inverse(ctx.kernel, entries)


class _Inverse(_KernelFunction):
    """The selected inverse: `P⁻¹` at the positions where P has entries."""

    @staticmethod
    def forward(kernel: Kernel, entries: Tensor) -> Tensor:
        return kernel.compute_inverse()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        # The selected inverse times the multiplicities is the gradient of log det P. Its Jacobian
        # is a Hessian and so symmetric, which lets a forward derivative serve as the backward pass.
        (entries,) = ctx.saved_tensors
        pattern = ctx.kernel.pattern
        multiplicity = count_multiplicity(pattern, gradient.new_ones(pattern.size))
        derivative = _InverseDerivative.apply(ctx.kernel, entries, gradient / multiplicity)
        return None, multiplicity * derivative


class _InverseDerivative(_KernelFunction):
    """The directional derivative of the selected inverse. It cannot be differentiated further."""

    @staticmethod
    def forward(kernel: Kernel, entries: Tensor, direction: Tensor) -> Tensor:
        return kernel.compute_inverse_derivative(direction)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> None:
        raise NotImplementedError(
            "this solver gives two derivatives of the likelihood, and one of the variance"
        )


class _QuadraticForm(Function):
    """`(y - μ)ᵀ P (y - μ)` of each group, where `mean` is `μ = P⁻¹ b`.

    The gradients to P and b include their effect through μ, so `mean` gets none and the backward
    pass needs no solve. With `e = y - μ`, the differential is

        eᵀ dP (y + μ) + 2 (P e)ᵀ dy - 2 eᵀ db.
    """

    @staticmethod
    def forward(pattern: Pattern, entries: Tensor, y: Tensor, b: Tensor, mean: Tensor) -> Tensor:
        error = y - mean
        return pattern.sum_per_group(error * pattern.multiply(entries, error))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.pattern, entries, y, _, mean = inputs
        ctx.save_for_backward(entries, y, mean)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pattern = ctx.pattern
        entries, y, mean = ctx.saved_tensors
        _, needs_entries, needs_y, _, _ = ctx.needs_input_grad
        weighted_error = (y - mean) * gradient.index_select(0, pattern.owner)
        grad_entries = (
            pattern.compute_outer_product(weighted_error, y + mean) if needs_entries else None
        )
        grad_y = 2 * pattern.multiply(entries, weighted_error) if needs_y else None
        grad_b = -2 * weighted_error.sum(1, keepdim=True)
        return None, grad_entries, grad_y, grad_b, None
