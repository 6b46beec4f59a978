"""A solver for banded precisions, such as those of chains, by block cyclic reduction.

A matrix of bandwidth k is block-tridiagonal, in blocks of k × k. Its even-numbered blocks are not
coupled to each other, so all of them can be eliminated at once. The Schur complement on the odd
blocks is again block-tridiagonal, and half the size. Each such halving is a *level*. The result is
the Cholesky factorisation `P = C Cᵀ` in odd-even order, in about log₂(blocks) batched operations.

The matrix is held as two tensors of shape (blocks, k, k):

    diagonal[i] = P[block i, block i],    left[i] = -P[block i, block i - 1],    left[0] = 0.

Storing `left` negated avoids most negations in the elimination. The *modes* of `root.py` are
the variables in the order of elimination.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..errors import MAX_ENTRIES, NOT_POSITIVE, FactorisationError, build_too_large_error
from ..pattern import Pattern
from ..precision import Laplacians, Precision
from .base import Cost, Factor, Solver, build_identity_like, ceil_divide
from .root import RootFactor


class BandedSolver(Solver):
    """The solver for one target and a small bandwidth k, in time linear in the node count."""

    name = "banded"

    def __init__(self, pattern: Pattern) -> None:
        super().__init__(pattern)
        if pattern.is_dense or pattern.targets > 1:
            raise ValueError("the banded solver takes chain and graph edges only, and one target")
        self.k = pattern.bandwidth
        self.block_count = ceil_divide(pattern.size, self.k)
        entries = 2 * self.block_count * self.k**2
        if entries > MAX_ENTRIES:
            raise build_too_large_error(f"a bandwidth of {self.k:,}", entries)

        # Permute the variables' groups by the same even-odd splits as the factorisation.
        eliminated = []
        remaining = self.convert_to_blocks(pattern.owner[:, None])
        while len(remaining) > 1:
            even, remaining = _split_even_odd(remaining)
            eliminated.append(even)
        self.mode_owner = torch.cat([*eliminated, remaining]).flatten()  # (modes,) with padding

    @property
    def cost(self) -> Cost:
        return Cost(5 * self.block_count * self.k**2, flops=40 * self.block_count * self.k**3)

    def convert_to_blocks(self, v: Tensor, fill: float = 0) -> Tensor:
        """Reshape (nodes, columns) to (blocks, k, columns), padding the end with `fill`."""
        pad_count = self.block_count * self.k - len(v)
        if pad_count:
            v = pad(v, (0, 0, 0, pad_count), value=fill)
        return v.unflatten(0, (self.block_count, self.k))

    def convert_to_nodes(self, v: Tensor) -> Tensor:
        """Reshape (blocks, k, ...) to (nodes, ...), dropping the padding."""
        return _truncate(v.flatten(0, 1), self.pattern.size)

    def factor(self, precision: Precision) -> Factor:
        laplacians = precision.laplacians
        diagonals, lefts = laplacians.remember(self, lambda: self._build_blocks(laplacians))
        if precision.is_stacked:  # links stay within a group, so each row has one β per edge
            beta = self.convert_to_blocks(precision.beta.T).movedim(2, 0)[..., None]
            diagonal = (beta * diagonals).sum(0)
            left = (beta * lefts).sum(0)
        else:
            diagonal = torch.tensordot(precision.beta, diagonals, 1)  # (blocks, k, k)
            left = torch.tensordot(precision.beta, lefts, 1)
        vertex = self.convert_to_blocks(precision.vertex.expand(self.pattern.size)[:, None], fill=1)
        diagonal = diagonal + (vertex if self.k == 1 else vertex.squeeze(2).diag_embed())
        if precision.free is not None:
            # A known variable (not `free`) gets the identity's row and column.
            free = self.convert_to_blocks(precision.free[:, None])  # (blocks, k, 1)
            diagonal = diagonal * (free & free.mT) + (~free[..., 0]).diag_embed()
            left = left * (free & _get_previous(free).mT)
        return _BandedFactor(self, precision, diagonal, left)

    def _build_blocks(self, laplacians: Laplacians) -> tuple[Tensor, Tensor]:
        """Return each Laplacian's `diagonal` and `left` blocks, both (edges, blocks, k, k)."""
        k = self.k
        edge_count = len(laplacians.diagonal)
        row = self.pattern.rows
        # Each row stores 2k values: the columns of the previous block, then those of its own.
        stored_column = self.pattern.columns - row + row % k + k
        band = laplacians.off.new_zeros(edge_count, self.block_count * k * 2 * k)
        band = band.index_add(1, 2 * k * row + stored_column, laplacians.off)
        left, lower = band.view(edge_count, self.block_count, k, 2, k).unbind(3)
        degree = pad(laplacians.diagonal, (0, self.block_count * k - self.pattern.size))
        return lower + lower.mT + degree.view(edge_count, self.block_count, k).diag_embed(), -left


class _Level(NamedTuple):
    """One level of the factor. Each tensor is (even blocks, k, k)."""

    block_count: int  # before the reduction
    inverse_root: Tensor  # L⁻¹, where L Lᵀ is an even diagonal block
    before: Tensor  # L⁻¹ times the negated coupling to the previous odd block
    after: Tensor  # L⁻¹ times the negated coupling to the next odd block


class _BandedFactor(RootFactor):
    """The Cholesky factor of a block-tridiagonal matrix, as a list of levels and one last block."""

    def __init__(
        self, solver: BandedSolver, precision: Precision, diagonal: Tensor, left: Tensor
    ) -> None:
        super().__init__(precision, solver.mode_owner)
        self.solver = solver
        self.diagonal = diagonal
        self.left = left
        self.levels: list[_Level] = []
        identity = build_identity_like(diagonal)[None]
        while len(diagonal) > 1:
            even, odd = _split_even_odd(diagonal, padding=identity)
            left_of_even, left_of_odd = _split_even_odd(left)
            inverse_root = _invert_cholesky(even)
            before = _matmul(inverse_root, left_of_even)
            after = _matmul(inverse_root, left_of_odd.mT)
            self.levels.append(_Level(len(diagonal), inverse_root, before, after))
            # The Schur complement: each odd block is updated by the even blocks on both sides.
            diagonal = odd - (_matmul(after.mT, after) + _get_next(_matmul(before.mT, before)))
            left = _matmul(after.mT, before)
        self.last_inverse_root = _invert_cholesky(diagonal)  # (1, k, k)

    def _substitute_forward(self, v: Tensor) -> Tensor:
        """Return `C⁻¹ v`, from (blocks, k, columns) to (modes, columns)."""
        modes = []
        # Each level solves for the even blocks, and passes their effect on to the odd blocks.
        # `before` and `after` are stored negated, so that effect is added and not subtracted.
        for _, inverse_root, before, after in self.levels:
            even, odd = _split_even_odd(v)
            z = _matmul(inverse_root, even)
            modes.append(z)
            v = odd + _matmul(after.mT, z) + _get_next(_matmul(before.mT, z))
        modes.append(_matmul(self.last_inverse_root, v))
        return torch.cat(modes).flatten(0, 1)

    def solve_root(self, v: Tensor) -> Tensor:
        return self._substitute_forward(self.solver.convert_to_blocks(v))

    def whiten_residual(self, y: Tensor, b: Tensor) -> Tensor:
        to_blocks = self.solver.convert_to_blocks
        residual = _multiply_tridiagonal(self.diagonal, self.left, to_blocks(y)) - to_blocks(b)
        return self._substitute_forward(residual)

    def solve_root_transposed(self, z: Tensor) -> Tensor:
        # Back substitution: start from the last block, and restore each level's even blocks from
        # the odd blocks `v` on both sides of them.
        sizes = [len(level.inverse_root) for level in self.levels]
        *modes, last = z.unflatten(0, (-1, self.solver.k)).split([*sizes, 1])
        v = _matmul(self.last_inverse_root.mT, last)
        for block_count, inverse_root, before, after in reversed(self.levels):
            right_side = modes.pop() + _matmul(after, v) + _matmul(before, _get_previous(v))
            v = _interleave(_matmul(inverse_root.mT, right_side), v, block_count)
        return self.solver.convert_to_nodes(v)

    def compute_root_logdet_terms(self) -> Tensor:
        inverse_roots = [*(level.inverse_root for level in self.levels), self.last_inverse_root]
        # The diagonal of C is the reciprocal of that of the stored inverses, hence the minus.
        return -_get_diagonals(torch.cat(inverse_roots)).flatten().log()

    def variance(self) -> Tensor:
        # Takahashi's recurrence: the band of P⁻¹ among a level's odd blocks gives the band among
        # all its blocks. Here `diagonal` and `left` are blocks of P⁻¹, and `left` is not negated.
        diagonal = _matmul(self.last_inverse_root.mT, self.last_inverse_root)
        left = torch.zeros_like(diagonal)
        for block_count, inverse_root, before, after in reversed(self.levels):
            # The coefficients of each even block's regression on its two odd neighbours.
            on_before = _matmul(inverse_root.mT, before)
            on_after = _matmul(inverse_root.mT, after)
            # Each even block's covariance with those neighbours, and with itself.
            with_before = _matmul(on_after, left) + _matmul(on_before, _get_previous(diagonal))
            with_after = _matmul(on_after, diagonal) + _matmul(on_before, left.mT)
            with_itself = (
                _matmul(inverse_root.mT, inverse_root)
                + _matmul(with_before, on_before.mT)
                + _matmul(with_after, on_after.mT)
            )
            diagonal = _interleave(with_itself, diagonal, block_count)
            left = _interleave(with_before, with_after.mT, block_count)
        return self.solver.convert_to_nodes(_get_diagonals(diagonal))


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply batches of blocks. For 1x1 blocks an elementwise product is many times faster."""
    return a * b if a.shape[-1] == 1 else a @ b


def _get_diagonals(blocks: Tensor) -> Tensor:
    return blocks.squeeze(2) if blocks.shape[-1] == 1 else blocks.diagonal(dim1=1, dim2=2)


def _invert_cholesky(blocks: Tensor) -> Tensor:
    """Return `L⁻¹` for each block `L Lᵀ`."""
    if blocks.shape[-1] == 1 and blocks.amin() > 0:
        return blocks.rsqrt()
    lower, error_codes = torch.linalg.cholesky_ex(blocks)
    if error_codes.any():
        raise FactorisationError(NOT_POSITIVE)
    return torch.linalg.solve_triangular(lower, build_identity_like(blocks), upper=False)


def _multiply_tridiagonal(diagonal: Tensor, left: Tensor, v: Tensor) -> Tensor:
    """Return `P v` for v of shape (blocks, k, columns). `left` is stored negated."""
    return _matmul(diagonal, v) - (_matmul(left, _get_previous(v)) + _get_next(_matmul(left.mT, v)))


# Both shifts are circular. The wrapped block is always a product with `left[0]`, which is 0.
def _get_previous(blocks: Tensor) -> Tensor:
    return blocks.roll(1, 0)


def _get_next(blocks: Tensor) -> Tensor:
    return blocks.roll(-1, 0)


def _split_even_odd(blocks: Tensor, padding: Tensor | None = None) -> tuple[Tensor, ...]:
    """Split into the even and the odd blocks. An odd count is padded with `padding`, or zeros."""
    if len(blocks) % 2:
        blocks = torch.cat([blocks, torch.zeros_like(blocks[:1]) if padding is None else padding])
    return blocks.unflatten(0, (-1, 2)).unbind(1)


def _interleave(even: Tensor, odd: Tensor, count: int) -> Tensor:
    """Undo `_split_even_odd` for a tensor that had `count` blocks."""
    return _truncate(torch.stack([even, odd], 1).flatten(0, 1), count)


def _truncate(values: Tensor, count: int) -> Tensor:
    # Slice only if needed: the backward pass of a slice makes a copy, even if nothing was cut.
    return values if len(values) == count else values[:count]
