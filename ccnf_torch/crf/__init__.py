"""Continuous conditional random fields: the layers, their edges and the Gaussian they return.

A *node* is one item to predict, such as a face or a pixel. Nodes form *groups*, such as the faces
of one photo, and groups are independent of each other. An *edge* is a rule that links pairs of
nodes within a group. `GaussianCRF`, `CCRF` and `CCNF` take a list of edges, and return a
`GaussianField`. The package needs only torch, and SciPy for sparse graphs.

A call passes through these modules in turn:

    layer.py      holds the parameters and checks the arguments
    layout.py     flattens and sorts the nodes
    graph.py      computes the edge weights, and plans a solver
    vertices.py   combines each node's predictions
    precision.py  assembles the precision matrix
    gaussian.py   computes means, variances and likelihoods with the solver
    field.py      returns the results in the caller's shapes

For batched fitting, `stack.py` takes the place of `layer.py` and `vertices.py`. It evaluates many
independent CRFs as the groups of one graph.
"""

from . import divergence  # noqa: F401 (it registers with torch.distributions)
from .ccnf import CCNF
from .ccrf import CCRF
from .edges import (
    ChainEdge,
    DenseEdge,
    Edge,
    GraphEdge,
    GridEdge,
    GroupEdge,
    NeighbourEdge,
    Pairs,
    SimilarityEdge,
    SparseEdge,
)
from .errors import ConvergenceError, FactorisationError, GraphTooLargeError
from .field import GaussianField
from .graph import Graph
from .layer import GaussianCRF
from .nodes import Nodes
from .solvers import IterativeSolver

__all__ = [
    "CCNF",
    "CCRF",
    "ChainEdge",
    "ConvergenceError",
    "DenseEdge",
    "Edge",
    "FactorisationError",
    "GaussianCRF",
    "GaussianField",
    "Graph",
    "GraphEdge",
    "GraphTooLargeError",
    "GridEdge",
    "GroupEdge",
    "IterativeSolver",
    "NeighbourEdge",
    "Nodes",
    "Pairs",
    "SimilarityEdge",
    "SparseEdge",
]
