"""The distribution that the layers return, in the shapes and the dtype of their input."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from .errors import MAX_ENTRIES, build_too_large_error
from .gaussian import Gaussian
from .layout import Layout
from .nodes import check_shape
from .solvers import Solver


class GaussianField(Distribution):
    """The joint Gaussian over all nodes that `GaussianCRF`, `CCRF` and `CCNF` return.

        log p(y) = ½ log det P - ½ (y - μ)ᵀ P (y - μ) - (n / 2) log 2π

    The layer sets the precision P and the mean μ. Different groups are independent. A flat batch
    is one event of shape (nodes,), and batched predictions are one event a row. Several targets
    add a last dimension to the event.

    The field computes in float64. Values at the nodes have the dtype of the predictions, and sums
    over nodes have at least float32. A non-finite prediction makes the mean, samples and
    log-density of its group NaN. Call a layer to get a field; the arguments are internal.

    Examples:
        >>> from ccnf_torch.crf import ChainEdge, GaussianCRF
        >>> crf = GaussianCRF([ChainEdge()]).requires_grad_(False)
        >>> p = crf(torch.tensor([0.0, 4.0, 0.0]))
        >>> p.alone, p.mean
        (tensor([0., 4., 0.]), tensor([1., 2., 1.]))
        >>> p.variance
        tensor([0.3125, 0.2500, 0.3125])
        >>> p.entropy()
        tensor(2.1774)
        >>> p.rsample((100,)).shape
        torch.Size([100, 3])
    """

    arg_constraints = {}  # noqa: RUF012
    has_rsample = True

    def __init__(
        self,
        gaussian: Gaussian,
        layout: Layout,
        dtype: torch.dtype,
        alone: Tensor,
        offset: Tensor | None = None,
        nan_groups: Tensor | None = None,
    ) -> None:
        targets = gaussian.pattern.targets
        self._shape = layout.shape if targets == 1 else torch.Size([*layout.shape, targets])
        batch_dims = 1 if layout.is_batched else 0
        #: The batch shape of the predictions. `expand` changes `batch_shape`, but not this shape.
        self._input_batch_shape = self._shape[:batch_dims]
        super().__init__(self._input_batch_shape, self._shape[batch_dims:], validate_args=False)
        self._gaussian = gaussian  # of the values minus `offset`, in the solver's order
        self._layout = layout
        self._dtype = dtype
        self._alone = alone  # (variables, 1) the α-weighted mean of the predictions
        self._offset = offset  # (variables, 1) the mean of the residual form; None if smooth
        self._nan_groups = nan_groups  # (groups,) true if a prediction is not finite

    def __repr__(self) -> str:
        shapes = f"batch_shape={tuple(self.batch_shape)}, event_shape={tuple(self.event_shape)}"
        return f"GaussianField({shapes}, solver={self.solver.name!r})"

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, len(self.event_shape))

    @property
    def solver(self) -> Solver:
        """The solver in use, which reports its `name`, its `cost` and whether it is `exact`."""
        return self._gaussian.solver

    @property
    def mean(self) -> Tensor:
        """The mean of each node, which minimises the expected squared error."""
        return self._reshape_to_nodes(self._add_offset(self._gaussian.compute_mean()))

    @property
    def mode(self) -> Tensor:
        return self.mean

    @property
    def alone(self) -> Tensor:
        """The mean that each node would have without any edge."""
        return self._reshape_to_nodes(self._alone.clone())

    @property
    def variance(self) -> Tensor:
        """The marginal variance of each node."""
        return self._reshape_to_nodes(self._gaussian.compute_variance())

    @property
    def variance_error(self) -> Tensor:
        """The standard error of `variance`, which is 0 with an exact solver."""
        error = self._gaussian.factor.variance_error()
        return self._reshape_to_nodes(self._gaussian.mask_known(error[:, None]))

    @property
    def covariance_matrix(self) -> Tensor:
        """The dense (*batch_shape, n, n) covariance between the n values of each event.

        The rows and columns of known and masked values are 0. If the matrix is too large to build,
        `GraphTooLargeError` is raised.
        """
        return self._reshape_to_matrices(self._gaussian.multiply_covariance(self._build_identity()))

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix` among the values that are not known or masked."""
        columns = self._gaussian.precision.multiply(self._build_identity())
        return self._reshape_to_matrices(self._gaussian.mask_known(columns))

    def log_prob(self, value: Tensor) -> Tensor:
        """Compute the (...) log-density of each event, broadcast with `batch_shape`.

        `value` is (..., *event_shape). A NaN is an unknown value, and is marginalised out.

        Examples:
            >>> from ccnf_torch.crf import ChainEdge, GaussianCRF
            >>> p = GaussianCRF([ChainEdge()])(torch.tensor([0.0, 4.0, 0.0]))
            >>> p.log_prob(torch.tensor([1.0, 2.0, 1.0])).detach()
            tensor(-0.6774)
            >>> p.log_prob(torch.tensor([torch.nan, 2.0, torch.nan])).detach()
            tensor(-0.2258)
        """
        y, leading = self._gather_columns("y", value)
        return self._sum_per_event(self._compute_log_prob(y), leading)

    def group_log_prob(self, value: Tensor) -> Tensor:
        """Compute the (..., groups) log-density of each group, by ascending group id.

        `value` is as for `log_prob`. With batched predictions, the result equals `log_prob`.

        Examples:
            >>> from ccnf_torch.crf import GaussianCRF, GroupEdge
            >>> p = GaussianCRF([GroupEdge()])(torch.zeros(3), group=torch.tensor([7, 7, 2]))
            >>> p.group_log_prob(torch.ones(3)).shape
            torch.Size([2])
        """
        y, leading = self._gather_columns("y", value)
        return self._reshape_to_groups(self._compute_log_prob(y), leading)

    def log_prob_error(self, value: Tensor) -> Tensor:
        """Compute the standard error of `log_prob(value)`, which is 0 with an exact solver.

        `value` has one element for each node and target, and no sample dimensions.
        """
        check_shape("y", value, *self._shape)
        columns, _ = self._gather_columns("y", value)
        y = columns[:, 0]
        # Only the log-determinant is estimated. The log-density holds half of it, hence the / 2.
        squared_error = self._gaussian.factor.logdet_error().square()
        if y.isnan().any():
            # Marginalising takes a second log-determinant, that of the unknown values.
            squared_error = (
                squared_error + self._gaussian.condition(y).factor.logdet_error().square()
            )
        return self._sum_to_batch(squared_error).sqrt() / 2

    def entropy(self) -> Tensor:
        """Compute the entropy of each event, in nats, with shape `batch_shape`."""
        return self._sum_to_batch(self._gaussian.compute_entropy())

    def variance_of_sum(self, weight: Tensor) -> Tensor:
        """Compute the variance of `Σ_i weight_i y_i` in each group, covariances included.

        `weight` is (..., *event_shape). The result has the shape of that of `group_log_prob`.

        Examples:
            >>> from ccnf_torch.crf import ChainEdge, GaussianCRF
            >>> p = GaussianCRF([ChainEdge()])(torch.zeros(3))
            >>> p.variance_of_sum(torch.ones(3)).detach()
            tensor([1.5000])
        """
        columns, leading = self._gather_columns("weight", weight)
        terms = columns * self._gaussian.multiply_covariance(columns)
        return self._reshape_to_groups(self._gaussian.pattern.sum_per_group(terms), leading)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw (*sample_shape, *batch_shape, *event_shape) samples that carry gradients."""
        shape = self._extended_shape(torch.Size(sample_shape))
        if not shape.numel():
            return self._alone.new_empty(shape, dtype=self._dtype)
        sample_count = shape.numel() // self._shape.numel()
        samples = self._add_offset(self._gaussian.sample(sample_count))
        return self._scatter_columns(samples).movedim(-1, 0).reshape(shape)

    def condition(self, known: Tensor) -> "GaussianField":
        """Return the conditional distribution, given the values of some nodes.

        `known` has one element for each node and target, with NaN where the value is unknown.
        The result has the same shape. A known node has its value as the mean, and variance 0.

        Examples:
            >>> from ccnf_torch.crf import ChainEdge, GaussianCRF
            >>> p = GaussianCRF([ChainEdge()])(torch.zeros(3))
            >>> given = p.condition(torch.tensor([5.0, torch.nan, torch.nan]))
            >>> given.mean.detach(), given.variance.detach()
            (tensor([5., 2., 1.]), tensor([0.0000, 0.2000, 0.3000]))
        """
        check_shape("known", known, *self._shape)
        values = self._layout.gather(known.double()).reshape(-1, 1)
        if values.isinf().any():
            raise ValueError("known must be finite, or NaN where a value is not known")
        conditioned = copy.copy(self)
        conditioned._gaussian = self._gaussian.condition(self._subtract_offset(values)[:, 0])
        return conditioned

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "GaussianField":
        """Return the same distribution, repeated to fill `batch_shape`."""
        shape = torch.Size(batch_shape)
        if torch.broadcast_shapes(shape, self.batch_shape) != shape:
            raise ValueError(f"cannot expand {tuple(self.batch_shape)} to {tuple(shape)}")
        expanded = copy.copy(self)
        expanded._batch_shape = shape
        return expanded

    def _compute_log_prob(self, y: Tensor) -> Tensor:
        """Compute the (groups, samples) log-densities of (variables, samples) values."""
        log_prob = self._gaussian.compute_log_prob(self._subtract_offset(y))
        if self._nan_groups is None:
            return log_prob
        return log_prob.masked_fill(self._nan_groups[:, None], torch.nan)

    def _subtract_offset(self, y: Tensor) -> Tensor:
        """Convert y to prediction errors in the residual form, whose Gaussian models those."""
        return y if self._offset is None else y - self._offset

    def _add_offset(self, values: Tensor) -> Tensor:
        """Add the residual form's offset, and put NaN in groups with a non-finite prediction."""
        if self._offset is not None:
            values = values + self._offset
        if self._nan_groups is None:
            return values
        return values.masked_fill(self._nan_groups[self._gaussian.pattern.owner, None], torch.nan)

    def _gather_columns(self, name: str, value: Tensor) -> tuple[Tensor, torch.Size]:
        """Rearrange (*leading, *event_shape) as (variables, samples), in the solver's order.

        Also returns `leading`, broadcast with `batch_shape`. Error messages call `value` `name`.
        """
        leading_dims = max(0, value.ndim - len(self.event_shape))
        if value.shape[leading_dims:] != self.event_shape:
            expected = ", ".join(map(str, self._shape))
            raise ValueError(f"{name} must have shape (..., {expected}), not {tuple(value.shape)}")
        leading = value.shape[:leading_dims]
        if not leading and not self.batch_shape:  # fast path
            return self._layout.gather(value.double()).reshape(-1, 1), leading
        if self.batch_shape:
            leading = torch.broadcast_shapes(leading, self.batch_shape)
            value = value.expand(leading + self.event_shape)
        column_count = leading.numel() // max(1, self._input_batch_shape.numel())
        samples = value.double().reshape(column_count, *self._shape)
        by_node = self._layout.gather(samples.movedim(0, -1))
        return by_node.flatten(0, -2), leading

    def _scatter_columns(self, values: Tensor) -> Tensor:
        """Rearrange (variables, columns) as (*shape, columns), in the predictions' dtype."""
        targets = self._gaussian.pattern.targets
        by_node = values if targets == 1 else values.unflatten(0, (-1, targets))
        return self._layout.scatter(by_node.to(self._dtype))

    def _reshape_to_nodes(self, column: Tensor) -> Tensor:
        """Rearrange (variables, 1) as (*batch_shape, *event_shape)."""
        values = self._scatter_columns(column).squeeze(-1)
        shape = self.batch_shape + self.event_shape
        return values if values.shape == shape else values.expand(shape)

    @property
    def _sum_dtype(self) -> torch.dtype:
        return torch.promote_types(self._dtype, torch.float32)

    def _reshape_to_groups(self, values: Tensor, leading: torch.Size) -> Tensor:
        """Rearrange (groups, samples) as (*leading, groups), or as `leading` if batched."""
        by_column = self._layout.sum_per_event(values).T.to(self._sum_dtype)
        if self._layout.is_batched:
            return by_column.reshape(leading)
        return by_column.reshape(*leading, by_column.shape[1])

    def _sum_per_event(self, values: Tensor, leading: torch.Size) -> Tensor:
        """Sum (groups, samples) over the groups of each event, into the shape `leading`."""
        if self._layout.is_batched:
            return self._reshape_to_groups(values, leading)
        total = values.sum(0).reshape(leading) if leading else values.sum()
        return total.to(self._sum_dtype)

    def _sum_to_batch(self, per_group: Tensor) -> Tensor:
        """Sum (groups,) over the groups of each event, into `batch_shape`."""
        per_event = self._sum_per_event(per_group[:, None], self._input_batch_shape)
        return per_event.expand(self.batch_shape)

    def _build_identity(self) -> Tensor:
        """Stack the n x n identity matrices of all events of n values as (variables, n).

        Events are independent, so one product with the stack gives the dense matrix of each event.
        """
        n = math.prod(self.event_shape)
        entry_count = n * max(self._shape.numel(), len(self._gaussian.pattern.rows))
        if entry_count > MAX_ENTRIES:
            raise build_too_large_error("a dense covariance or precision matrix", entry_count)
        identity = torch.eye(n, dtype=torch.float64, device=self._alone.device)
        per_event = identity.view(*self.event_shape, n).expand(*self._shape, n)
        return self._layout.gather(per_event).flatten(0, -2)

    def _reshape_to_matrices(self, columns: Tensor) -> Tensor:
        """Rearrange (variables, n) as (*batch_shape, n, n)."""
        n = columns.shape[1]
        matrices = self._scatter_columns(columns).reshape(*self._input_batch_shape, n, n)
        return matrices.expand(*self.batch_shape, n, n)
