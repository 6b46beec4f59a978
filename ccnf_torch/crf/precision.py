"""The precision of a CRF, and the Laplacians that it is made of.

    P = diag(a) ⊗ C_0 + Σ_m β_m L_m ⊗ C_m,    L_m = diag(S_m 1) ∓ S_m.

The vertex term `a = 2 Σ_k α_k` is the precision that each node gets from its predictions, and S_m
holds the weights of edge m. Here β is twice the layer's β. The C are the couplings between a node's
targets. With one target they are all 1.
"""

__lazy_modules__ = ["scipy.sparse", "scipy.sparse.csgraph"]

from collections.abc import Sequence

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import pad

from .autograd_cache import AutogradCache, call_untracked, lazy
from .edges import Edge, Pairs
from .errors import FactorisationError
from .pattern import Pattern


class Laplacians(AutogradCache):
    """The Laplacian of each edge, on the concatenated (first, second) `links` of all edges.

    `starts` holds the index in `links` of each edge's first pair. `diagonal` is (edges, nodes), and
    the off-diagonal values `off` are (edges, links), with 0 at the links of other edges.
    """

    def __init__(
        self,
        edges: Sequence[Edge],
        pairs: Sequence[Pairs],
        starts: Sequence[int],
        links: tuple[Tensor, Tensor],
        pattern: Pattern,
    ) -> None:
        super().__init__()
        self.links = links
        self.pattern = pattern
        self.has_sparsity = any(edge.sparsity for edge in edges)
        self.scales: dict[int, Tensor] = {}  # the (nodes,) `D^-½` of each normalised edge, by index
        node_count = pattern.size // pattern.targets
        link_count = len(links[0])
        zeros = links[0].new_zeros(node_count, dtype=torch.float64)
        diagonals = []
        offs = []
        for index, edge in enumerate(edges):
            first, second, weight = pairs[index]
            weight = weight.double()
            degree = zeros.index_add(0, first, weight).index_add_(0, second, weight)
            if edge.normalised:
                scale = degree.where(degree > 0, 1).rsqrt()
                self.scales[index] = scale
                weight = weight * scale[first] * scale[second]
                degree = (degree > 0).double()
            diagonals.append(degree)

            off = edge.sign * weight
            if len(off) < link_count:
                off = pad(off, (starts[index], link_count - starts[index] - len(off)))
            offs.append(off)
        self.diagonal = torch.stack(diagonals) if edges else zeros.new_zeros(0, node_count)
        self.off = torch.stack(offs) if edges else zeros.new_zeros(0, 0)


class Precision(AutogradCache):
    """The precision matrix P of all variables, or of the variables that are not known.

    `vertex` is the term a, as (nodes,) or a scalar, and `beta` is (edges,). In a `StackedCRF`,
    `beta` is (edges, nodes), and both are constant within each group. `roots` is (1 + edges,
    targets, targets) with `C = root rootᵀ`, or None for one target. Where the (variables,) mask
    `free` is false, P has the row and column of the identity.
    """

    def __init__(
        self,
        laplacians: Laplacians,
        vertex: Tensor,
        beta: Tensor,
        roots: Tensor | None = None,
        free: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.laplacians = laplacians
        self.pattern = laplacians.pattern
        self.vertex = vertex
        self.beta = beta
        self.roots = roots
        self.free = free

    @property
    def is_stacked(self) -> bool:
        """Whether each group has its own α and β."""
        return self.beta.ndim == 2

    def sum_over_edges(self, values: Tensor, nodes: Tensor | None = None) -> Tensor:
        """Compute `Σ_m β_m values_m` from (edges, n) values, one per node or one per `nodes`."""
        if not self.is_stacked:
            return self.beta @ values
        beta = self.beta if nodes is None else self.beta.index_select(1, nodes)
        return (beta * values).sum(0)

    def restrict(self, free: Tensor) -> "Precision":
        """Return the precision of the `free` variables, given the others."""
        return Precision(self.laplacians, self.vertex, self.beta, self.roots, free)

    @lazy
    def entries(self) -> Tensor:
        """The entries of P on `pattern`: the diagonal, and then the value of each link."""
        if self.roots is None:
            diagonal = self.vertex + self.sum_over_edges(self.laplacians.diagonal)
            off = self.sum_over_edges(self.laplacians.off, self.laplacians.links[0])
        else:
            diagonal, off = self._compute_coupled_entries(self.roots @ self.roots.mT)
        if self.free is not None:
            diagonal = diagonal.where(self.free, 1.0)
            off = off * (self.free[self.pattern.rows] & self.free[self.pattern.columns])
        return torch.cat([diagonal, off])

    def _compute_coupled_entries(self, couplings: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the entries for several targets, in the order of `Pattern.from_nodes`."""
        targets = self.pattern.targets
        weighted = self.beta[:, None, None] * couplings[1:]
        # The (targets, targets) blocks of P: one for each node, and one for each link.
        blocks = torch.tensordot(self.laplacians.diagonal.T, weighted, 1)
        blocks = blocks + self.vertex[..., None, None] * couplings[0]
        row, column = torch.tril_indices(targets, targets, -1, device=blocks.device)
        link_blocks = torch.tensordot(self.laplacians.off.T, weighted, 1)
        off = torch.cat([blocks[:, row, column].flatten(), link_blocks.flatten()])
        return blocks.diagonal(dim1=1, dim2=2).flatten(), off

    def multiply(self, v: Tensor) -> Tensor:
        """Multiply P by (variables, columns)."""
        return self.pattern.multiply(self.entries, v)

    def multiply_vertex(self, v: Tensor) -> Tensor:
        """Multiply the vertex term `diag(a) ⊗ C_0` of P by (variables, 1)."""
        vertex = self.vertex[:, None] if self.vertex.ndim else self.vertex
        if self.roots is None:
            return vertex * v
        by_node = vertex * v.reshape(-1, self.pattern.targets)
        return (by_node @ self.roots[0] @ self.roots[0].T).view(-1, 1)

    def check_anchored(self) -> None:
        """Raise if a node with confidence 0 has no path to a confident or known node."""
        if (
            self.vertex.ndim == 0
            or self.is_stacked
            or self.laplacians.has_sparsity
            or (self.vertex > 0).all()
        ):
            return
        is_anchor = self.vertex > 0
        if self.free is not None:
            # A node is also an anchor if all its targets are known, that is, if none is `free`.
            is_anchor = is_anchor | ~self.free.view(len(is_anchor), -1).any(1)
        is_link = (self.laplacians.off != 0).any(0)
        unanchored_count = call_untracked(self._count_unanchored, is_anchor, is_link)
        if unanchored_count:
            raise FactorisationError(
                f"{unanchored_count:,} nodes have confidence 0 and no path to a node that is "
                "confident or known, so their values are undetermined"
            )

    def _count_unanchored(self, is_anchor: Tensor, is_link: Tensor) -> int:
        first, second = self.laplacians.links
        rows = first[is_link].numpy(force=True)
        columns = second[is_link].numpy(force=True)
        all_true = is_link[is_link].numpy(force=True)
        node_count = len(is_anchor)
        adjacency = coo_array((all_true, (rows, columns)), shape=(node_count, node_count))
        _, labels = connected_components(adjacency, directed=False)
        component = torch.from_numpy(labels)
        is_anchored = torch.isin(component, component[is_anchor.cpu()])
        return int((~is_anchored).sum())
