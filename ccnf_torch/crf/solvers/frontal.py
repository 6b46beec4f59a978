"""The numeric phase of a right-looking supernodal Cholesky factorisation, in batches.

`CholeskySolver` and `SparseSolver` each make a `Plan`, and share the arithmetic in this module.

- A *front* (or supernode) is a set of variables that are eliminated together, its *pivots*.
- Its *border* is the later variables that the pivots are linked to by the time of elimination.
- Its *panel* is a dense matrix with the pivots as columns, and the pivots and the border as rows.
- A *bucket* is a batch of fronts of one padded shape, none of which depends on another.
- All panels lie in one flat *buffer*, and a *slot* is an index into the buffer.

A panel starts as its part of P, plus the updates from earlier fronts. With `F₁₁ = L Lᵀ`,

    [F₁₁]   becomes   [ L⁻¹       ]
    [F₂₁]             [-F₂₁ F₁₁⁻¹ ],

and the *update* `-F₂₁ F₁₁⁻¹ F₂₁ᵀ` is added to the later panels that hold the border. Because the
inverses are stored, forward and back substitution each take one matrix product per bucket.
"""

import warnings
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..autograd_cache import call_untracked, is_all_finite
from ..errors import NOT_POSITIVE, FactorisationError
from ..pattern import Pattern
from ..precision import Precision
from .base import Cost, Factor, Solver, build_identity_like
from .implicit import ImplicitFactor, Kernel


class Bucket(NamedTuple):
    """Independent fronts that are padded to one shape, and factorised in one batched call."""

    front_count: int
    pivots: int  # pivot count per front
    border: int  # border size per front
    first_slot: int
    first_variable: int  # the plan index of the first pivot; the pivots are contiguous
    # These two are None if `border` is 0.
    variables: Tensor | None = None  # (fronts · (pivots + border),) the variable of each panel row
    update_slots: Tensor | None = None  # (fronts · border²,) the slot of each border pair

    def get_panels(self, buffer: Tensor) -> Tensor:
        """Return the bucket's part of the buffer, as a (fronts, pivots + border, pivots) view."""
        row_count = self.pivots + self.border
        flat = buffer.narrow(0, self.first_slot, self.front_count * row_count * self.pivots)
        return flat.view(self.front_count, row_count, self.pivots)

    def get_pivot_rows(self, v: Tensor) -> Tensor:
        """Return the pivots' rows of v, as a (fronts, pivots, columns) view."""
        rows = v.narrow(0, self.first_variable, self.front_count * self.pivots)
        return rows.view(self.front_count, self.pivots, -1)


class Plan(NamedTuple):
    """The result of the symbolic analysis: the buckets, and the slot of each entry of P.

    A plan indexes the variables in bucket order, including padding. The last slot and the last
    variable are dummies, which the padding of borders reads and writes.
    """

    buckets: list[Bucket]  # in the order of elimination
    slot_count: int
    variable_count: int  # includes the padding and the dummy
    position: Tensor  # (variables,) the plan index of each variable of the pattern
    entry_slots: Tensor  # (entries,) the slot of each entry of P, on or below the diagonal
    padding_slots: Tensor  # the diagonal slots of the padding pivots, which are set to 1


def count_front_flops(pivots: Any, border: Any) -> Any:
    """Estimate the flops to factorise and invert a front. The sizes are scalars or arrays."""
    return 3.4 * pivots**3 + 6 * pivots**2 * border + 4 * pivots * border**2


class FrontalSolver(Solver):
    """A solver that factorises by following a `Plan`, which its subclass makes."""

    plan: Plan

    @property
    def cost(self) -> Cost:
        buckets = self.plan.buckets
        # Two buffers, for the factor and the inverse, and the update slots at 4 bytes each.
        updates = sum(bucket.front_count * bucket.border**2 for bucket in buckets)
        flops = sum(b.front_count * count_front_flops(b.pivots, b.border) for b in buckets)
        return Cost(entries=2 * self.plan.slot_count + updates // 2, flops=flops)

    def build_kernel(self, entries: Tensor) -> Kernel:
        """Factorise, without gradients, the matrix that has these (entries,) on the pattern."""
        return call_untracked(partial(_FrontalKernel, self.pattern, self.plan), entries)

    def factor(self, precision: Precision) -> Factor:
        return ImplicitFactor(precision, self.build_kernel(precision.entries))


class _Factorisation(NamedTuple):
    buffer: Tensor  # (slots,) all factorised panels
    panels: list[Tensor]  # for each bucket, a view of `buffer`
    error_codes: list[Tensor]  # LAPACK's (fronts,) codes from each Cholesky call; 0 is success


class _FrontalKernel(Kernel):
    def __init__(self, pattern: Pattern, plan: Plan, entries: Tensor) -> None:
        self.pattern = pattern
        self.plan = plan
        self.entries = entries.detach()
        buffer, self.panels, error_codes = _factorise(plan, self.entries)
        # The diagonal slots now hold 1 / L_ii, and log det P = 2 Σ log L_ii.
        diagonal_slots = plan.entry_slots[: pattern.size]
        self.logdet_terms = -2 * buffer.index_select(0, diagonal_slots).log()  # (variables,)
        if not is_all_finite(self.logdet_terms) or (error_codes and torch.cat(error_codes).any()):
            raise FactorisationError(NOT_POSITIVE)

    def logdet(self) -> Tensor:
        return self.pattern.sum_per_group(self.logdet_terms)

    def solve(self, v: Tensor) -> Tensor:
        x = v.new_zeros(self.plan.variable_count, v.shape[1]).index_copy_(0, self.plan.position, v)
        self._substitute_forward(x)
        return self._substitute_back(x)

    def sample(self, count: int) -> Tensor:
        noise = self.entries.new_empty(self.plan.variable_count, count).normal_()
        return self._substitute_back(noise)

    def _substitute_forward(self, x: Tensor) -> None:
        """Solve with the Cholesky factor in place. x is (the plan's variables, columns)."""
        rows = x.squeeze(1)  # indexing is several times faster without a singleton dimension
        # A panel is [L⁻¹; -F₂₁ F₁₁⁻¹], so one product solves for the pivots and updates the border.
        for bucket, panels in zip(self.plan.buckets, self.panels, strict=True):
            pivot_rows = bucket.get_pivot_rows(x)
            product = panels.bmm(pivot_rows)  # (fronts, pivots + border, columns)
            if bucket.variables is not None:
                # This updates the border. It also adds to the pivots, which are overwritten next.
                rows.index_add_(0, bucket.variables, product.view(-1, *rows.shape[1:]))
                product = product[:, : bucket.pivots]
            pivot_rows.copy_(product)

    def _substitute_back(self, x: Tensor) -> Tensor:
        """Solve with the transposed factor in place, and return x in the pattern's order."""
        column_count = x.shape[1]
        rows = x.squeeze(1)
        for bucket, panels in zip(self.plan.buckets[::-1], self.panels[::-1], strict=True):
            pivot_rows = bucket.get_pivot_rows(x)
            if bucket.variables is None:
                front_rows = pivot_rows
            else:
                front_rows = rows.index_select(0, bucket.variables)
                front_rows = front_rows.view(bucket.front_count, -1, column_count)
            pivot_rows.copy_(panels.mT.bmm(front_rows))
        return rows.index_select(0, self.plan.position).view(-1, column_count)

    def compute_inverse(self) -> Tensor:
        return _invert(self.plan, self.panels)

    def compute_inverse_derivative(self, direction: Tensor) -> Tensor:
        def invert_entries(entries: Tensor) -> Tensor:
            return _invert(self.plan, _factorise(self.plan, entries, symmetrise=True).panels)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.script")  # torch's own use of it
            return torch.func.jvp(invert_entries, (self.entries,), (direction.detach(),))[1]


def _factorise(plan: Plan, entries: Tensor, symmetrise: bool = False) -> _Factorisation:
    """Scatter `entries` into a buffer, and factorise it in place, bucket by bucket.

    Only the lower triangle of F₁₁ is filled, which suffices for Cholesky. Its forward derivative
    needs the full matrix, which `symmetrise` supplies.
    """
    buffer = entries.new_zeros(plan.slot_count).index_add_(0, plan.entry_slots, entries)
    buffer.index_fill_(0, plan.padding_slots, 1)
    factorised_panels = []
    error_codes = []
    for bucket in plan.buckets:
        panels = bucket.get_panels(buffer)
        f11 = panels[:, : bucket.pivots]  # (fronts, pivots, pivots)
        if bucket.pivots == 1:
            inverse_root = f11.rsqrt()
        else:
            matrix = f11.tril() + f11.tril(-1).mT if symmetrise else f11
            lower, codes = torch.linalg.cholesky_ex(matrix)
            identity = build_identity_like(lower)
            inverse_root = torch.linalg.solve_triangular(lower, identity, upper=False)
            error_codes.append(codes)
        if bucket.update_slots is not None:
            # These fronts have a border. Add -F₂₁ F₁₁⁻¹ F₂₁ᵀ to the later panels that hold it.
            f21 = panels[:, bucket.pivots :]  # (fronts, border, pivots)
            l21 = f21.bmm(inverse_root.mT)  # F₂₁ L⁻ᵀ, the border's rows of the Cholesky factor
            minus_l21 = -l21
            buffer.index_add_(0, bucket.update_slots, minus_l21.bmm(l21.mT).tril_().view(-1))
            f21.copy_(minus_l21.bmm(inverse_root))
        f11.copy_(inverse_root)
        factorised_panels.append(panels)
    return _Factorisation(buffer, factorised_panels, error_codes)


def _invert(plan: Plan, factors: list[Tensor]) -> Tensor:
    """Return the (entries,) selected inverse, by Takahashi's recurrence from the last front back.

    With Z for `P⁻¹` and `W = -F₂₁ F₁₁⁻¹`, a front's panel of Z follows from Z₂₂, the part among its
    border, which the later fronts have already computed:

        Z₂₁ = Z₂₂ W,    Z₁₁ = L⁻ᵀ L⁻¹ + Wᵀ Z₂₁.
    """
    buffer = factors[0].new_empty(plan.slot_count)
    buffer[-1] = 0  # the dummy slot
    for bucket, factor in zip(plan.buckets[::-1], factors[::-1], strict=True):
        panels = bucket.get_panels(buffer)
        right = factor
        if bucket.update_slots is not None:
            z22 = buffer.index_select(0, bucket.update_slots)
            z22 = z22.view(bucket.front_count, bucket.border, bucket.border)
            z21 = z22.bmm(factor[:, bucket.pivots :])  # (fronts, border, pivots)
            panels[:, bucket.pivots :] = z21
            right = torch.cat([factor[:, : bucket.pivots], z21], 1)
        panels[:, : bucket.pivots] = factor.mT.bmm(right)  # both terms of Z₁₁ in one product
    return buffer.index_select(0, plan.entry_slots)
