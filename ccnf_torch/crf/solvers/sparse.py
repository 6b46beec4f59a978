"""Supernodal sparse Cholesky factorisation, for graphs with small vertex separators.

Grids, meshes and trees have sparse Cholesky factors under a fill-reducing order. The symbolic
analysis runs once, on the CPU: `ordering.py` finds the order and the fronts (supernodes),
`amalgamation.py` merges and batches the fronts, and `planning.py` computes the buffer indices.
`frontal.py` does the numeric factorisation at every step, on any device.
"""

__lazy_modules__ = ["ccnf_torch.crf.solvers.planning"]

import math
from dataclasses import dataclass, field
from functools import lru_cache

import torch

from ..pattern import Pattern
from .base import Cost
from .frontal import FrontalSolver, Plan
from .planning import plan_sparse

#: 12 GB, which also keeps every index into the factor within 32 bits.
MAX_COST = Cost(entries=1_500_000_000, flops=math.inf)
#: Cross-validation fits many models on one graph, so the latest plans of small graphs are kept.
CACHED_PLAN_COUNT = 16
MAX_CACHED_LINKS = 2**18


class SparseSolver(FrontalSolver):
    """The exact solver for large sparse graphs, in any order of nodes.

    Raises `GraphTooLargeError` if a step's cost would exceed `limit` or `MAX_COST`.
    """

    name = "sparse"

    def __init__(self, pattern: Pattern, limit: Cost = MAX_COST) -> None:
        super().__init__(pattern)
        capped = limit._replace(entries=min(limit.entries, MAX_COST.entries))
        if len(pattern.rows) + pattern.size > MAX_CACHED_LINKS:
            self.plan = plan_sparse(pattern, capped)
        else:
            self.plan = _get_cached_plan(_PatternKey.from_pattern(pattern), capped)


@dataclass(frozen=True)
class _PatternKey:
    """A pattern that is compared by all that its plan depends on."""

    size: int
    device: torch.device
    links: bytes
    pattern: Pattern = field(compare=False)

    @classmethod
    def from_pattern(cls, pattern: Pattern) -> "_PatternKey":
        links = torch.cat([pattern.rows, pattern.columns]).numpy(force=True).tobytes()
        return cls(pattern.size, pattern.rows.device, links, pattern)


@lru_cache(CACHED_PLAN_COUNT)
def _get_cached_plan(key: _PatternKey, limit: Cost) -> Plan:
    return plan_sparse(key.pattern, limit)
