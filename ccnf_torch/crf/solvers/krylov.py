"""Conjugate gradients, and the Lanczos approximation of a matrix logarithm that comes with them.

Conjugate gradients solve `A x = v` for a symmetric positive definite A, using only products with A.
Their normalised residuals `r_j / ‖r_j‖` are the Lanczos basis of the Krylov space of A and v. In
that basis A is a tridiagonal matrix T, which follows from the step lengths and the residuals'
norms. So one solve also gives, with no further product,

    log(A) v ≈ ‖v‖ Σ_j log(T)_j0 r_j / ‖r_j‖.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import NOT_POSITIVE, ConvergenceError, FactorisationError

#: Up to this many columns, their dot products are read from the diagonal of one matrix product.
MAX_COLUMNS_FOR_MATMUL = 32


class ConjugateGradientResult(NamedTuple):
    """A solution, with the (columns,) coefficients of each iteration."""

    solution: Tensor  # (rows, columns)
    step_lengths: list[Tensor]  # 0 once a column has converged
    squared_norms: list[Tensor]  # of the residual before the iteration


def solve_conjugate_gradients(
    matrix: Tensor,
    v: Tensor,
    tolerance: float,
    max_iterations: int,
    on_residual: Callable[[Tensor], None] = lambda _: None,
) -> ConjugateGradientResult:
    """Solve `matrix @ x = v` for each column of v, by conjugate gradients from x = 0.

    `matrix` is symmetric positive definite, and v is (rows, columns). A column has converged once
    its residual's norm is at most `tolerance * ‖v‖`. `on_residual` receives the residual before
    each iteration, and must not keep a reference to it, because it is updated in place.

    Raises:
        ConvergenceError: If a column has not converged after `max_iterations`.
        FactorisationError: If the matrix is not positive definite.

    Examples:
        >>> matrix = torch.tensor([[2.0, 1.0], [1.0, 2.0]]).double()
        >>> v = torch.tensor([[4.0], [5.0]]).double()
        >>> result = solve_conjugate_gradients(matrix, v, tolerance=1e-10, max_iterations=10)
        >>> result.solution.round(decimals=6).tolist(), len(result.step_lengths)
        ([[1.0], [2.0]], 2)
    """
    v = v.contiguous()
    x = torch.zeros_like(v)
    residual = v.clone()
    direction = v.clone()
    product = torch.empty_like(v)  # matrix @ direction
    squared_norm = _dot_columns(v, v)  # (columns,)
    threshold = tolerance**2 * squared_norm
    step_lengths: list[Tensor] = []
    squared_norms: list[Tensor] = []
    while True:
        is_active = ~(squared_norm <= threshold)  # written so that NaN does not count as converged
        if not is_active.any():
            return ConjugateGradientResult(x, step_lengths, squared_norms)
        if len(step_lengths) == max_iterations:
            relative_norm = tolerance * float((squared_norm / threshold)[is_active].max()) ** 0.5
            raise ConvergenceError(
                f"after {max_iterations:,} iterations the residual is {relative_norm:.2g} and "
                f"the tolerance {tolerance:.2g}; increase max_iterations or reduce the edge weights"
            )
        on_residual(residual)

        multiply_into(matrix, direction, out=product)
        curvature = _dot_columns(direction, product)
        if not (curvature > 0)[is_active].all():
            raise FactorisationError(NOT_POSITIVE)
        step = (squared_norm / curvature).where(is_active, 0)  # 0 for a converged column
        step_lengths.append(step)
        squared_norms.append(squared_norm)
        x.addcmul_(direction, step)
        residual.addcmul_(product, step, value=-1)

        previous_squared_norm = squared_norm
        squared_norm = _dot_columns(residual, residual)
        momentum = (squared_norm / previous_squared_norm).where(is_active, 0)
        torch.addcmul(residual, direction, momentum, out=direction)


def compute_logarithm_weights(result: ConjugateGradientResult) -> Tensor:
    """Return (iterations, columns) c such that `log(A) v ≈ Σ_j c_j r_j` for the residuals r_j."""
    steps = torch.stack(result.step_lengths, 1)  # (columns, iterations)
    squared_norms = torch.stack(result.squared_norms, 1)  # (columns, iterations)
    # After a column has converged, its T is padded with the identity, whose logarithm is 0.
    is_used = steps > 0
    inverse_steps = (1 / steps).where(is_used, 1)
    momentum = (squared_norms[:, 1:] / squared_norms[:, :-1]).where(is_used[:, 1:], 0)

    # The Lanczos matrix T, of which `eigh` reads only the lower triangle.
    diagonal = inverse_steps + torch.nn.functional.pad(momentum * inverse_steps[:, :-1], (1, 0))
    below = -momentum.sqrt() * inverse_steps[:, :-1]
    values, vectors = torch.linalg.eigh(diagonal.diag_embed() + below.diag_embed(-1))

    first_column = (vectors * (values.log() * vectors[:, 0])[:, None]).sum(2)  # of log(T)
    return (first_column * (squared_norms[:, :1] / squared_norms).sqrt()).where(is_used, 0).T


def multiply_into(matrix: Tensor, v: Tensor, out: Tensor) -> Tensor:
    """Write a sparse matrix times the (rows, columns) v into `out`, which saves an allocation."""
    if v.shape[1] == 1:
        out[:, 0].addmv_(matrix, v[:, 0], beta=0)
        return out
    return out.addmm_(matrix, v, beta=0)


def _dot_columns(u: Tensor, v: Tensor) -> Tensor:
    if u.shape[1] <= MAX_COLUMNS_FOR_MATMUL:
        return (u.T @ v).diagonal()
    return (u * v).sum(0)
