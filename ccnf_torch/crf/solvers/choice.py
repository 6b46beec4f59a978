"""The choice of a solver, by name or from the sparsity pattern."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from ..errors import MAX_ENTRIES, GraphTooLargeError
from ..pattern import Pattern
from .banded import BandedSolver
from .base import Cost, Solver
from .cholesky import CholeskySolver
from .diagonal import DiagonalSolver
from .iterative import IterativeSolver
from .sparse import SparseSolver

SolverName = Literal["auto", "eigenbasis", "cholesky", "banded", "sparse", "iterative"]
SolverChoice = SolverName | Callable[[Pattern], Solver]

SOLVERS: dict[str, Callable[[Pattern], Solver]] = {
    "cholesky": CholeskySolver,
    # An eigenbasis needs the Laplacians too, so `Graph` adds it later. Cholesky is its fallback.
    "eigenbasis": CholeskySolver,
    "banded": BandedSolver,
    "sparse": SparseSolver,
    "iterative": IterativeSolver,
}
#: Up to this bandwidth, a banded step costs less than planning a sparse factorisation would.
MAX_BANDWIDTH = 8
#: The banded solver is chosen only if the largest group is more than this many bandwidths long.
MIN_LENGTH_IN_BANDWIDTHS = 8
#: Up to this group size, a dense step costs less than planning a sparse factorisation would.
MAX_DENSE_SIZE = 96
#: The maximum cost of a sparse factor for "auto": 4 GB, or about half a minute a step on one core.
AUTO_LIMIT = Cost(entries=500_000_000, flops=1e12)


def choose_solver(pattern: Pattern, choice: SolverChoice) -> Solver:
    """Build the solver that `choice` specifies, or the diagonal solver for an empty `pattern`.

    "auto" selects the cheapest exact solver within the size limits, or else the iterative solver.

    Examples:
        >>> import torch
        >>> node = torch.arange(100)
        >>> owner, sizes = torch.zeros_like(node), torch.tensor([100])
        >>> chain = Pattern(owner, sizes, node[1:], node[:-1], is_dense=False, targets=1)
        >>> choose_solver(chain, "auto").name
        'banded'
        >>> choose_solver(chain, "cholesky").name
        'cholesky'
    """
    if not pattern.size:
        return DiagonalSolver(pattern)
    if callable(choice):
        return choice(pattern)
    if choice != "auto":
        return SOLVERS[choice](pattern)
    return _choose_cheapest_solver(pattern)


def _choose_cheapest_solver(pattern: Pattern) -> Solver:
    if not len(pattern.rows):
        return DiagonalSolver(pattern)
    if pattern.is_dense:
        return CholeskySolver(pattern)
    max_group_size = int(pattern.sizes.max())
    max_bandwidth = min(MAX_BANDWIDTH, (max_group_size - 1) // MIN_LENGTH_IN_BANDWIDTHS)
    if pattern.targets == 1 and pattern.bandwidth <= max_bandwidth:
        with suppress(GraphTooLargeError):
            return BandedSolver(pattern)
    # Small groups. The product is an upper bound on the entries of all their dense blocks.
    if max_group_size <= MAX_DENSE_SIZE and max_group_size * pattern.size <= MAX_ENTRIES:
        return CholeskySolver(pattern)
    with suppress(GraphTooLargeError):
        return SparseSolver(pattern, AUTO_LIMIT)
    with suppress(GraphTooLargeError):
        return CholeskySolver(pattern)
    return IterativeSolver(pattern)
