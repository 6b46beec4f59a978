"""The solver for a diagonal precision (a graph without links), where `C = diag(√P_ii)`."""

import torch
from torch import Tensor

from ..precision import Precision
from .base import Cost, Factor, Solver
from .root import RootFactor

FLOPS_PER_VARIABLE = 10


class DiagonalFactor(RootFactor):
    """The elementwise square root of a diagonal precision, given its (variables,) `diagonal`."""

    def __init__(self, precision: Precision, diagonal: Tensor) -> None:
        super().__init__(precision, precision.pattern.owner)
        self.root = diagonal.sqrt()[:, None]  # (variables, 1)

    def solve_root(self, v: Tensor) -> Tensor:
        return v / self.root

    def solve_root_transposed(self, z: Tensor) -> Tensor:
        return z / self.root

    def whiten_residual(self, y: Tensor, b: Tensor) -> Tensor:
        return torch.addcdiv(y * self.root, b, self.root, value=-1)

    def compute_root_logdet_terms(self) -> Tensor:
        return self.root.squeeze(1).log()

    def variance(self) -> Tensor:
        return self.root.squeeze(1).pow(-2)


class DiagonalSolver(Solver):
    """The solver for a graph with one target and no links."""

    name = "diagonal"

    @property
    def cost(self) -> Cost:
        return Cost(entries=self.pattern.size, flops=FLOPS_PER_VARIABLE * self.pattern.size)

    def factor(self, precision: Precision) -> Factor:
        # Without links, P is the vertex precision. A known variable (not `free`) gets 1.
        diagonal = precision.vertex.expand(self.pattern.size)
        if precision.free is not None:
            diagonal = diagonal.where(precision.free, 1.0)
        return DiagonalFactor(precision, diagonal)
