"""Linear algebra on the precision matrix P of a Gaussian CRF.

A solver provides `P⁻¹ v`, `log det P`, the diagonal of `P⁻¹` and samples, all with gradients.
`base.py` defines the interface and the terms, and `choice.py` selects one of these solvers:

| Module | Method | Built on |
|---|---|---|
| `diagonal.py` | Division | `root.py` |
| `eigenbasis.py` | Simultaneous diagonalisation | `diagonal.py` |
| `banded.py` | Block cyclic reduction | `root.py` |
| `cholesky.py` | Batched dense Cholesky | `frontal.py`, `implicit.py` |
| `sparse.py` | Supernodal sparse Cholesky | `planning.py`, `frontal.py`, `implicit.py` |
| `iterative.py` | Conjugate gradients and stochastic estimates | `krylov.py`, `implicit.py` |
"""

from .base import Cost, Factor, Solver
from .choice import SolverChoice, SolverName, choose_solver
from .eigenbasis import EigenbasisSolver
from .iterative import IterativeSolver

__all__ = [
    "Cost",
    "EigenbasisSolver",
    "Factor",
    "IterativeSolver",
    "Solver",
    "SolverChoice",
    "SolverName",
    "choose_solver",
]
