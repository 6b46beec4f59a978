"""A fill-reducing order for sparse Cholesky, by a variant of the minimum degree algorithm.

Eliminating a variable links all its neighbours to each other. The new links are called *fill*.

- Variables with the same neighbours are merged into one *vertex* (a supervariable), which keeps the
  graph small however dense the factor becomes.
- Vertices are ranked by their approximate mean fill (Rothberg and Eisenstat, 1998).
- Each *round* eliminates many vertices with little fill, no two of them linked (multiple
  elimination; Liu, 1985). A path halves in every round, so long thin graphs give shallow trees.
- Each eliminated vertex becomes a *front* (see `frontal.py`), whose border is its neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from ..errors import GraphTooLargeError

#: The fraction of the vertices, those with the lowest fill, that one round considers.
CANDIDATE_FRACTION = 0.25
#: A connected component with at most this many variables becomes a single front.
MAX_SMALL_SIZE = 12
#: A connected component with at least this fraction of all possible links becomes a single front.
MIN_DENSITY = 0.5


class Elimination(NamedTuple):
    """An order of elimination, as fronts that are indexed in that order."""

    front: np.ndarray  # (variables,) the front that eliminates each variable
    border: csr_array  # (fronts, variables) a mask of the later variables linked to each front
    round_starts: list[int]  # the first front of each round, followed by the front count


def eliminate(size: int, first: np.ndarray, second: np.ndarray, max_links: int) -> Elimination:
    """Find a fill-reducing order for `size` variables with (links,) endpoints `first`, `second`.

    Raises:
        GraphTooLargeError: If the remaining graph's adjacency matrix exceeds `max_links` non-zeros.

    Examples:
        The leaves of a star go first, since they add no fill, and the hub goes last:

        >>> leaves = np.arange(1, 20)
        >>> order = eliminate(20, np.zeros_like(leaves), leaves, max_links=1000)
        >>> order.round_starts, int(order.front[0])
        ([0, 19, 20], 19)
    """
    graph = _EliminationGraph(size, first, second)
    pivots = []
    borders = []
    round_starts = [0]
    while len(graph.weight):
        graph.merge_indistinguishable()
        round_pivots, round_borders = graph.eliminate_round(max_links)
        pivots.append(round_pivots)
        borders.append(round_borders)
        round_starts.append(round_starts[-1] + round_pivots.shape[0])
    # Each column of this (fronts, variables) mask has one entry, in the row of its front.
    front = vstack(pivots).tocsc().indices
    return Elimination(front, vstack(borders, format="csr"), round_starts)


class _EliminationGraph:
    """The graph of the variables that are not yet eliminated, including the fill so far."""

    def __init__(self, size: int, first: np.ndarray, second: np.ndarray) -> None:
        identity = eye_array(size, dtype=bool, format="csr")
        ends = (first.astype(np.int32), second.astype(np.int32))
        directed_links = csr_array((np.ones(len(first), bool), ends), (size, size))
        self.links = directed_links + directed_links.T + identity  # (vertices, vertices)
        self.members = identity  # (vertices, variables) a mask of the variables in each vertex
        self.weight = np.ones(size)  # (vertices,) the variable count of each vertex
        # (vertices,) The variable count of the largest elimination clique that contains the vertex.
        self.clique_size = np.ones(size)
        _, self.component = connected_components(self.links, directed=False)
        # The sum of these keys over a set of vertices is a hash of the set.
        self.hash_keys = np.random.default_rng(0).integers(2**63, size=size)
        # Ties go to the earlier vertex. A breadth-first order breaks them in a regular pattern.
        self._keep_vertices(reverse_cuthill_mckee(self.links, symmetric_mode=True))

    def _keep_vertices(self, vertices: np.ndarray) -> None:
        """Keep only `vertices`, reindexed in their order."""
        self.links = self.links[vertices][:, vertices]
        self.members = self.members[vertices]
        self.weight = self.weight[vertices]
        self.clique_size = self.clique_size[vertices]
        self.component = self.component[vertices]

    def merge_indistinguishable(self) -> None:
        """Merge the vertices that have the same neighbours, and each small or dense component."""
        links = self.links
        # Vertices with equal signatures are merged. A signature is a hash of the vertex and its
        # neighbours, or the index of its component if that is to be merged whole.
        signature = np.add.reduceat(self.hash_keys[links.indices], links.indptr[:-1])
        sizes = np.bincount(self.component, self.weight)  # (components,)
        link_counts = np.bincount(self.component, self.weight * (links @ self.weight))
        is_one_front = (sizes <= MAX_SMALL_SIZE) | (link_counts >= MIN_DENSITY * sizes**2)
        in_one_front = is_one_front[self.component]  # (vertices,)
        signature[in_one_front] = self.component[in_one_front]

        # Vertices are merged into the first vertex with the same signature.
        count = len(signature)
        _, kept, signature_index = np.unique(signature, return_index=True, return_inverse=True)
        if len(kept) == count:
            return
        pairs = (kept[signature_index], np.arange(count))
        merge_matrix = csr_array((np.ones(count, bool), pairs), (count, count))
        self.members = merge_matrix @ self.members
        self.weight = merge_matrix @ self.weight
        self._keep_vertices(np.sort(kept))

    def eliminate_round(self, max_links: int) -> tuple[csr_array, csr_array]:
        """Eliminate an independent set. Return (new fronts, variables) pivot and border masks."""
        degree = self.links @ self.weight - self.weight  # counted in variables
        chosen = self._find_independent_set(self._estimate_mean_fill(degree))
        remaining = np.setdiff1d(np.arange(len(degree)), chosen, assume_unique=True)
        pivots = self.members[chosen]
        neighbours = self.links[chosen][:, remaining]  # (chosen, rest)
        self._keep_vertices(remaining)

        # The neighbours of each eliminated vertex become a clique.
        self.links = self.links + neighbours.T.tocsr() @ neighbours
        if self.links.nnz > max_links:
            raise GraphTooLargeError("the graph has no small separators, so no factor would fit")
        new_clique_size = degree[chosen].repeat(np.diff(neighbours.indptr))
        np.maximum.at(self.clique_size, neighbours.indices, new_clique_size)
        return pivots, neighbours @ self.members

    def _estimate_mean_fill(self, degree: np.ndarray) -> np.ndarray:
        """Estimate the fill per variable that eliminating each vertex would add.

        `degree` is counted in variables. Neighbours in a clique with the vertex add no fill.
        """
        linked_count = np.clip(self.clique_size - self.weight, 0, degree)
        return (degree**2 - linked_count**2) / self.weight

    def _find_independent_set(self, fill: np.ndarray) -> np.ndarray:
        """Greedily select unlinked vertices by ascending `fill`, up to a quantile (inclusive)."""
        candidates = np.flatnonzero(fill <= np.quantile(fill, CANDIDATE_FRACTION))
        row_start = self.links.indptr
        neighbours = self.links.indices
        is_available = np.ones(len(fill), bool)
        chosen = []
        for vertex in candidates[fill[candidates].argsort(kind="stable")].tolist():
            if is_available[vertex]:
                chosen.append(vertex)
                is_available[neighbours[row_start[vertex] : row_start[vertex + 1]]] = False
        return np.array(chosen)
