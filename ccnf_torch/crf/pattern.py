"""The sparsity pattern of a precision matrix.

Each row is a *variable*: one target of one node. Variables are sorted by group. A *link* is an
element below the diagonal that may be non-zero. A symmetric matrix on a pattern is stored as one
vector of *entries*: the diagonal, and then a value for each link.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Pattern:
    """The elements of a symmetric matrix that may be non-zero."""

    owner: Tensor  # (variables,) the group of each variable, ascending from 0
    sizes: Tensor  # (groups,) the variable count of each group
    rows: Tensor  # (links,) the row of each link; the values of repeated links are summed
    columns: Tensor  # (links,) the column of each link, which is less than its row
    is_dense: bool  # whether all the variables of each group are linked
    targets: int  # the variable count of each node

    @classmethod
    def from_nodes(
        cls,
        owner: Tensor,
        sizes: Tensor,
        first: Tensor,
        second: Tensor,
        is_dense: bool,
        targets: int,
    ) -> "Pattern":
        """Build the pattern from the links between nodes, given as `first < second`.

        The links among the targets of each node come first. Then each link between two nodes joins
        every target of one node to every target of the other.
        """
        if targets == 1:
            return cls(owner, sizes, second, first, is_dense, 1)
        target = torch.arange(targets, device=owner.device)
        inter_rows, inter_columns = torch.broadcast_tensors(
            targets * second[:, None, None] + target[:, None],
            targets * first[:, None, None] + target,
        )
        node_start = targets * torch.arange(len(owner), device=owner.device)[:, None]
        intra_rows, intra_columns = torch.tril_indices(targets, targets, -1, device=owner.device)
        rows = torch.cat([(node_start + intra_rows).flatten(), inter_rows.flatten()])
        columns = torch.cat([(node_start + intra_columns).flatten(), inter_columns.flatten()])
        owner = owner.repeat_interleave(targets)
        return cls(owner, targets * sizes, rows, columns, is_dense, targets)

    @property
    def size(self) -> int:
        return len(self.owner)

    @property
    def starts(self) -> Tensor:
        """The (groups,) first variable of each group."""
        return self.sizes.cumsum(0) - self.sizes

    @cached_property
    def bandwidth(self) -> int:
        """The maximum distance of a link from the diagonal, or 1 if there are no links."""
        return int((self.rows - self.columns).max()) if len(self.rows) else 1

    def split(self, entries: Tensor) -> tuple[Tensor, Tensor]:
        """Split `entries` into the diagonal and the values of the links."""
        diagonal, off = entries.split([self.size, len(self.rows)])
        return diagonal, off

    def sum_per_group(self, v: Tensor, owner: Tensor | None = None) -> Tensor:
        """Sum (rows, ...) v to (groups, ...). `owner` defaults to the variables' groups."""
        if len(self.sizes) == 1:
            return v.sum(0, keepdim=True)
        if v.shape[1:] == (1,):  # several times faster without the column
            return self.sum_per_group(v.squeeze(1), owner)[:, None]
        total = v.new_zeros(len(self.sizes), *v.shape[1:])
        return total.index_add(0, self.owner if owner is None else owner, v)

    def multiply(self, entries: Tensor, v: Tensor) -> Tensor:
        """Multiply the matrix that `entries` holds by (variables,) or (variables, columns)."""
        if v.shape[1:] == (1,):
            return self.multiply(entries, v.squeeze(1))[:, None]
        diagonal, off = self.split(entries)
        if v.ndim > 1:
            diagonal, off = diagonal[:, None], off[:, None]
        product = (diagonal * v).index_add_(0, self.rows, off * v.index_select(0, self.columns))
        return product.index_add_(0, self.columns, off * v.index_select(0, self.rows))

    def compute_outer_product(self, u: Tensor, v: Tensor) -> Tensor:
        """Compute the gradient of `uᵀ P v` in P's entries, summed over the columns of u and v."""
        if u.shape[1:] == (1,):
            u, v = u.squeeze(1), v.squeeze(1)
        # A link's value occurs at both (row, column) and (column, row) of P, so it has two terms.
        off = u.index_select(0, self.rows) * v.index_select(0, self.columns)
        off = off.addcmul(u.index_select(0, self.columns), v.index_select(0, self.rows))
        if u.ndim == 1:
            return torch.cat([u * v, off])
        return torch.cat([(u * v).sum(1), off.sum(1)])
