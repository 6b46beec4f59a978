"""A sparse factorisation that omits the links of known variables.

Conditioning sets those links to 0, but a plan for the whole graph still factorises them. The graph
of the free variables is smaller and has far less fill, so its own plan pays off in a few steps.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ..pattern import Pattern
from ..precision import Precision
from .base import Cost, Factor, Solver
from .sparse import SparseSolver


class PrunedSolver(Solver):
    """The solver for precisions on `pattern` that are restricted to the mask `free`."""

    name = "sparse"

    def __init__(self, pattern: Pattern, free: Tensor) -> None:
        super().__init__(pattern)
        links = (free[pattern.rows] & free[pattern.columns]).nonzero()[:, 0]
        pruned = replace(pattern, rows=pattern.rows[links], columns=pattern.columns[links])
        self.solver = SparseSolver(pruned)
        diagonal = torch.arange(pattern.size, device=links.device)
        self.kept_entries = torch.cat([diagonal, pattern.size + links])

    @property
    def cost(self) -> Cost:
        return self.solver.cost

    def factor(self, precision: Precision) -> Factor:
        entries = precision.entries.index_select(0, self.kept_entries)
        return self.solver.factor(_PrunedPrecision(precision, self.solver.pattern, entries))


class _PrunedPrecision(Precision):
    """The same matrix as `precision`, stored on a pattern without the links that are 0."""

    def __init__(self, precision: Precision, pattern: Pattern, entries: Tensor) -> None:
        super().__init__(precision.laplacians, precision.vertex, precision.beta, precision.roots)
        self.pattern = pattern
        self._entries = entries

    @property
    def entries(self) -> Tensor:
        return self._entries
