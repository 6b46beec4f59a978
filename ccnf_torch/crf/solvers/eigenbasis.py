"""A solver that diagonalises the Laplacians once, so that no step needs a factorisation.

Symmetric matrices that commute share their eigenvectors (simultaneous diagonalisation). If the
Laplacians L_m have the eigenvectors Q and the eigenvalues λ_m, then for every scalar a and every β

    P = a I + Σ_m β_m L_m = Q diag(a + Σ_m β_m λ_m) Qᵀ.

A *mode* is an eigenvector, that is, a column of Q. Q has a dense block for each group and is held
as one sparse matrix, so a step costs a few sparse products.
"""

from typing import Any

import torch
from torch import Tensor

from ..precision import Laplacians, Precision
from .base import Cost, Factor, Solver, build_sparse_matrix
from .diagonal import DiagonalFactor

#: cuSOLVER is reported to fail on more than about 32,000 matrices in one call.
MAX_BATCH_SIZE = 16_384


class EigenbasisSolver(Solver):
    """The solver for fixed, commuting Laplacians, which are diagonalised once.

    `Graph` builds it if there is one target, a uniform confidence and no known nodes.

    Args:
        fallback: The solver that draws samples, so that a seed gives the same ones with either.
        edge: The index of the Laplacian whose eigenvectors are computed.
        with_constant: Whether the constant vector must be one of each group's eigenvectors.

    Attributes:
        q, q_t: The (nodes, modes) matrix Q and its transpose, both in CSR form.
        eigenvalues: (edges, modes) The eigenvalues λ_m of each Laplacian.

    Examples:
        >>> from ccnf_torch.crf import ChainEdge, GaussianCRF
        >>> p = GaussianCRF([ChainEdge()], solver="eigenbasis")(torch.zeros(3))
        >>> [round(value) for value in p.solver.eigenvalues[0].tolist()]
        [0, 1, 3]
    """

    name = "eigenbasis"

    def __init__(
        self, fallback: Solver, laplacians: Laplacians, edge: int, with_constant: bool
    ) -> None:
        pattern = fallback.pattern
        super().__init__(pattern)
        self.fallback = fallback

        # The groups' dense blocks are concatenated in row-major order, as in a CSR matrix.
        # Entry (i, j) is then at index `row_origin[i] + j`.
        row_length = pattern.sizes[pattern.owner]  # (nodes,)
        first_column = pattern.starts[pattern.owner]  # (nodes,)
        row_start = torch.nn.functional.pad(row_length.cumsum(0), (1, 0))  # (nodes + 1,)
        row_origin = row_start[:-1] - first_column
        node = torch.arange(pattern.size, device=row_origin.device)

        dense = laplacians.off.new_zeros(len(laplacians.off), int(row_start[-1]))  # (edges, stored)
        dense[:, row_origin + node] = laplacians.diagonal
        dense.index_add_(1, row_origin[pattern.rows] + pattern.columns, laplacians.off)
        dense.index_add_(1, row_origin[pattern.columns] + pattern.rows, laplacians.off)

        q_values, q_t_values = dense.new_empty(2, dense.shape[1])
        columns = torch.empty_like(q_values, dtype=torch.long)
        self.eigenvalues = torch.empty_like(laplacians.diagonal)
        for size in pattern.sizes.unique().tolist():
            members = pattern.starts[pattern.sizes == size, None] + node[:size]  # (groups, size)
            indices = row_origin[members][:, :, None] + members[:, None, :]  # (groups, size, size)
            blocks = dense[:, indices]  # (edges, groups, size, size)
            q = _compute_eigenvectors(blocks[edge], with_constant)
            q_values[indices] = q
            q_t_values[indices] = q.mT
            columns[indices] = members[:, None, :]
            # The diagonal of Qᵀ L Q, for every Laplacian L.
            self.eigenvalues[:, members] = (q * (blocks @ q)).sum(2).clamp_min(0)
        self.q = build_sparse_matrix(row_start, columns, q_values)
        self.q_t = build_sparse_matrix(row_start, columns, q_t_values)

    @property
    def cost(self) -> Cost:
        entries = len(self.q.values())
        return Cost(entries=2 * entries, flops=6 * entries)

    def convert_to_modes(self, v: Tensor) -> Tensor:
        """Return `Qᵀ v`, from (nodes, columns) to (modes, columns)."""
        return _SparseProduct.apply(self.q_t, self.q, v)

    def convert_to_nodes(self, z: Tensor) -> Tensor:
        """Return `Q z`, from (modes, columns) to (nodes, columns)."""
        return _SparseProduct.apply(self.q, self.q_t, z)

    def factor(self, precision: Precision) -> Factor:
        eigenvalues = precision.vertex + precision.sum_over_edges(self.eigenvalues)
        return _EigenbasisFactor(self, precision, eigenvalues)


def _compute_eigenvectors(matrices: Tensor, with_constant: bool) -> Tensor:
    """Return the eigenvectors, as columns, of (groups, size, size) Laplacians."""
    if with_constant:
        # A disconnected graph has several eigenvectors for 0, which `eigh` may mix. Adding a
        # multiple of 11ᵀ shifts the constant vector's eigenvalue above Gershgorin's bound on the
        # others, so that it is distinct.
        shift = 1 + 2 * matrices.diagonal(dim1=1, dim2=2).amax(1)
        matrices = matrices + shift[:, None, None] / matrices.shape[1]
    batches = matrices.split(MAX_BATCH_SIZE)
    return torch.cat([torch.linalg.eigh(batch).eigenvectors for batch in batches])


class _EigenbasisFactor(DiagonalFactor):
    """The square root `C = Q diag(√eigenvalues)`: a diagonal factor after a change of basis."""

    def __init__(self, basis: EigenbasisSolver, precision: Precision, eigenvalues: Tensor) -> None:
        super().__init__(precision, eigenvalues)
        self.basis = basis

    def solve_root(self, v: Tensor) -> Tensor:
        return super().solve_root(self.basis.convert_to_modes(v))

    def solve_root_transposed(self, z: Tensor) -> Tensor:
        return self.basis.convert_to_nodes(super().solve_root_transposed(z))

    def whiten_residual(self, y: Tensor, b: Tensor) -> Tensor:
        convert = self.basis.convert_to_modes
        return super().whiten_residual(convert(y), convert(b))

    def variance(self) -> Tensor:
        # (P⁻¹)_ii = Σ_j Q_ij² / eigenvalue_j
        q, q_t = self.basis.q, self.basis.q_t
        return _SparseProduct.apply(q * q, q_t * q_t, super().variance()[:, None]).squeeze(1)

    def sample(self, count: int) -> Tensor:
        return self.basis.fallback.factor(self.precision).sample(count)


class _SparseProduct(torch.autograd.Function):
    """`matrix @ v` with a stored transpose, which torch would recompute in every backward pass."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, transposed: Tensor, v: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.transposed = transposed
        return torch.mv(matrix, v[:, 0])[:, None] if v.shape[1] == 1 else matrix @ v

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _SparseProduct.apply(ctx.transposed, ctx.matrix, gradient)
