"""The interface of the solvers, and the terms that they share.

The precision P is a symmetric positive definite matrix. A `Solver` does the symbolic analysis,
which depends only on where P is non-zero. `Solver.factor` does the numeric factorisation for one
set of weights, and returns a `Factor`. All values are float64.

- A *variable* is a row of P. Each node of the graph has one variable for each target.
- A *group* is a range of consecutive variables. P is block-diagonal, with one block for each group.
- The *owner* of a variable is the index of its group.
- A *link* is a position below the diagonal at which P may be non-zero.
- The *entries* of P are one vector: the diagonal, followed by a value for each link.
- An *edge* is a kind of link, such as `ChainEdge`. It adds one graph Laplacian, times β, to P.
- A *step* is one evaluation of the likelihood and its gradient.
"""

import warnings
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..pattern import Pattern
from ..precision import Precision

MEGABYTES_PER_ENTRY = 8e-6  # float64


class Cost(NamedTuple):
    """A rough estimate of the memory and work of one step: a likelihood and its gradient.

    Attributes:
        entries: The number of 8-byte values stored.
        flops: The number of floating-point operations.

    Examples:
        >>> from ccnf_torch.crf import GaussianCRF
        >>> GaussianCRF([])(torch.zeros(100)).solver.cost
        Cost(entries=100, flops=1000)
    """

    entries: int
    flops: float


class Factor(ABC):
    """A precision matrix P, prepared for solves, log-determinants, variances and samples.

    The results carry gradients to the tensors that P was made from. `Solver` has an example.
    """

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.pattern = precision.pattern

    @abstractmethod
    def solve(self, v: Tensor) -> Tensor:
        """Return `P⁻¹ v`. Both v and the result are (variables, columns)."""

    @abstractmethod
    def logdet(self) -> Tensor:
        """Return `log det P` of each group's block, as (groups,)."""

    @abstractmethod
    def variance(self) -> Tensor:
        """Return the diagonal of `P⁻¹`, as (variables,)."""

    @abstractmethod
    def sample(self, count: int) -> Tensor:
        """Draw (variables, count) Gaussian samples with mean 0 and precision P."""

    def log_density(self, y: Tensor, b: Tensor | None) -> Tensor:
        """Return each group's Gaussian log-density, without the constant term in 2π.

        Subclasses override this method where they have a cheaper formula.

        Args:
            y: (variables, columns) The points at which to evaluate the density.
            b: (variables, 1) The information vector, so that the mean is `μ = P⁻¹ b`.
                None means that μ is 0.

        Returns:
            (groups, columns) `½ log det P - ½ (y - μ)ᵀ P (y - μ)`.
        """
        error = y if b is None else y - self.solve(b)
        quadratic_form = self.pattern.sum_per_group(error * self.precision.multiply(error))
        return (self.logdet()[:, None] - quadratic_form) / 2

    def logdet_error(self) -> Tensor:
        """Return the (groups,) standard error of `logdet`, which is 0 for an exact solver."""
        return torch.zeros_like(self.pattern.sizes, dtype=torch.float64)

    def variance_error(self) -> Tensor:
        """Return the (variables,) standard error of `variance`, which is 0 for an exact solver."""
        return torch.zeros_like(self.pattern.owner, dtype=torch.float64)


class Solver(ABC):
    """A method of factorising the precision matrices that share one sparsity pattern.

    The constructor does the work that needs no weights, so a solver is reused from step to step.

    Attributes:
        name: The solver's name, as in the layer's `solver=` argument.
        exact: Whether log-determinants and variances are exact. If not, they are estimates.
        pattern: The positions at which P may be non-zero.

    Examples:
        A custom solver, which inverts the dense matrix and takes a single group:

        >>> from ccnf_torch.crf import ChainEdge, GaussianCRF
        >>> class DenseFactor(Factor):
        ...     def covariance(self):
        ...         identity = torch.eye(self.pattern.size, dtype=torch.float64)
        ...         return self.precision.multiply(identity).inverse()
        ...     def solve(self, v):
        ...         return self.covariance() @ v
        ...     def logdet(self):
        ...         return -self.covariance().logdet()[None]
        ...     def variance(self):
        ...         return self.covariance().diagonal()
        ...     def sample(self, count):
        ...         root = torch.linalg.cholesky(self.covariance())
        ...         return root @ torch.randn(len(root), count, dtype=root.dtype)
        >>> class DenseSolver(Solver):
        ...     name = "dense"
        ...     @property
        ...     def cost(self):
        ...         return Cost(entries=self.pattern.size**2, flops=self.pattern.size**3)
        ...     def factor(self, precision):
        ...         return DenseFactor(precision)
        >>> p = GaussianCRF([ChainEdge()], solver=DenseSolver)(torch.tensor([0.0, 3.0]))
        >>> p.solver.name, [round(value, 3) for value in p.mean.tolist()]
        ('dense', [1.0, 2.0])
    """

    name: ClassVar[str]
    exact: ClassVar[bool] = True

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """The estimated cost of one likelihood and its gradient."""

    @abstractmethod
    def factor(self, precision: Precision) -> Factor:
        """Assemble and factorise a precision matrix that has this solver's pattern."""

    def __repr__(self) -> str:
        entries, flops = self.cost
        megabytes = MEGABYTES_PER_ENTRY * entries
        kind = "exact" if self.exact else "estimates"
        return f"<{self.name} solver, {kind}: {megabytes:,.1f} MB, {flops:.2g} flops a step>"


def ceil_divide(numerator: int, denominator: int) -> int:
    """Divide two integers and round up."""
    return -(-numerator // denominator)


def build_identity_like(matrices: Tensor) -> Tensor:
    """Return one (n, n) identity with the dtype and device of the (..., n, n) `matrices`."""
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def build_sparse_matrix(row_start: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    """Build a square CSR matrix from (rows + 1,) row offsets, without checking the indices."""
    size = len(row_start) - 1
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            row_start.int(),
            columns.int(),
            values,
            (size, size),
            device=values.device,
            check_invariants=False,
        )
