"""The edges of a CRF: rules that define which nodes are linked, and how strongly."""

from .base import DenseEdge, Edge, Pairs, SparseEdge
from .chain import ChainEdge
from .dense import GroupEdge, SimilarityEdge
from .graph import GraphEdge
from .grid import GridEdge
from .neighbours import NeighbourEdge

#: The edges whose weights are known to depend on nothing but the layer's arguments.
BUILT_IN = (ChainEdge, GraphEdge, GridEdge, GroupEdge, NeighbourEdge, SimilarityEdge)

__all__ = [
    "BUILT_IN",
    "ChainEdge",
    "DenseEdge",
    "Edge",
    "GraphEdge",
    "GridEdge",
    "GroupEdge",
    "NeighbourEdge",
    "Pairs",
    "SimilarityEdge",
    "SparseEdge",
]
