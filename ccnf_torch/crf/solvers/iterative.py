"""A solver that only multiplies by P, for graphs whose Cholesky factor would not fit in memory.

With D the diagonal of P, write `M = D^-½ P D^-½ = I - N` (Jacobi preconditioning). Then

    log det P = log det D + tr log M,    log M = -N - N²/2 - ...,    M⁻¹ = I + N + N² + ...

- Solves use conjugate gradients on M.
- `tr log M` is estimated by stochastic Lanczos quadrature, as the mean of `zᵀ log(M) z` over
  *probes* z, which are vectors of random ±1 (Hutchinson's estimator). The same probes estimate
  `M⁻¹` for the gradient. The first terms of both series are computed exactly, as control variates.
- A sample solves `P x = noise`, for noise with covariance P (sampling by perturbation).
- Variances are Rao-Blackwellised Monte Carlo estimates (Sidén et al., 2018).
"""

import math
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..autograd_cache import call_untracked
from ..pattern import Pattern
from ..precision import Precision
from .base import Cost, Factor, Solver, build_sparse_matrix
from .implicit import ImplicitFactor, Kernel
from .krylov import compute_logarithm_weights, multiply_into, solve_conjugate_gradients

#: The tolerance of the solves within an estimate, whose sampling error is much larger.
PROBE_TOLERANCE = 1e-4
#: The approximate iteration count of a probe solve. Only `cost` uses it.
TYPICAL_ITERATIONS = 20
#: The number of samples per chunk, which bounds the memory.
CHUNK_COLUMNS = 16
#: A small matrix is sampled in wider chunks, up to this product of columns and stored values.
CHUNK_ENTRIES = 2**20


class IterativeSolver(Solver):
    """The solver for graphs too large to factorise, which estimates likelihoods and variances.

    Means and samples are solved to `tolerance` by conjugate gradients. The estimates draw their
    random numbers from `seed` alone, so the same call always gives the same result.

    Args:
        pattern: The positions at which P may be non-zero. The layer supplies it.
        tolerance: The norm of a solve's residual relative to that of its right-hand side, after
            both are scaled by `diag(P)^-½`.
        max_iterations: A solve that needs more iterations raises `ConvergenceError`.
        probes: The number of random vectors that estimate the log-determinant and its gradient.
        samples: The number of samples that estimate the variances.
        seed: The seed of the probes, and of the draws for the variances.

    Examples:
        >>> from functools import partial
        >>> from ccnf_torch.crf import ChainEdge, GaussianCRF
        >>> crf = GaussianCRF([ChainEdge()], solver=partial(IterativeSolver, probes=64))
        >>> p = crf(torch.tensor([0.0, 3.0]))
        >>> p.solver.exact, [round(value, 3) for value in p.mean.tolist()]
        (False, [1.0, 2.0])
    """

    name = "iterative"
    exact = False

    def __init__(
        self,
        pattern: Pattern,
        tolerance: float = 1e-10,
        max_iterations: int = 2000,
        probes: int = 16,
        samples: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(pattern)
        if min(probes, samples) < 2 or not 0 < tolerance < 1:
            raise ValueError("probes and samples must be 2 or more, and tolerance between 0 and 1")
        self.tolerance = tolerance
        self.max_iterations = max_iterations
        self.probes = probes
        self.samples = samples
        self.seed = seed

        # Lay out the whole symmetric matrix in CSR form, with repeated links stored once.
        # `csr_index` gives the stored value for the diagonal, the links, and their mirror images.
        size = pattern.size
        variable = torch.arange(size, device=pattern.owner.device)
        rows = torch.cat([variable, pattern.rows, pattern.columns])
        columns = torch.cat([variable, pattern.columns, pattern.rows])
        keys, self.csr_index = (rows * size + columns).unique(return_inverse=True)
        self.rows = keys // size  # (stored,)
        self.columns = (keys % size).int()  # (stored,)
        self.row_start = torch.nn.functional.pad(self.rows.bincount().cumsum(0), (1, 0)).int()

    @property
    def cost(self) -> Cost:
        stored_count = len(self.columns)
        probe_entries = self.probes * self.pattern.size
        flops_per_iteration = 2 * self.probes * stored_count + 10 * probe_entries
        return Cost(4 * stored_count + 8 * probe_entries, TYPICAL_ITERATIONS * flops_per_iteration)

    def generator(self) -> torch.Generator:
        """Return a new random generator that starts from `seed`."""
        return torch.Generator(self.pattern.owner.device).manual_seed(self.seed)

    def factor(self, precision: Precision) -> Factor:
        perturbation = call_untracked(
            partial(_Perturbation, precision),
            precision.vertex,
            precision.beta,
            precision.roots,
            precision.free,
            precision.laplacians.off,
            *precision.laplacians.scales.values(),
        )
        kernel = call_untracked(partial(_IterativeKernel, self, perturbation), precision.entries)
        return _IterativeFactor(precision, kernel)


class _Perturbation:
    """A source of noise with covariance P, which a solve turns into samples with covariance `P⁻¹`.

    P is a sum of squares, one per node and one per link, and the noise has an independent term for
    each. The tensors of `precision` are separate arguments so that `call_untracked` can unwrap them
    inside a `torch.func` transform.
    """

    def __init__(
        self,
        precision: Precision,
        vertex: Tensor,
        beta: Tensor,
        roots: Tensor | None,
        free: Tensor | None,
        off: Tensor,
        *scales: Tensor,
    ) -> None:
        self.pattern = precision.pattern
        self.links = precision.laplacians.links
        self.vertex = vertex  # () or (nodes,)
        self.beta = beta  # (edges,)
        self.free = free  # (variables,)
        self.off = off  # (edges, links)
        if roots is None:
            roots = beta.new_ones(1 + len(beta), 1, 1)
        self.roots = roots  # (1 + edges, targets, targets)
        self.scales = dict(zip(precision.laplacians.scales, scales, strict=True))

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Draw (variables, count) noise, which is 0 at the known variables."""
        targets = self.pattern.targets

        def draw_coupled_noise(row_count: int, root: Tensor) -> Tensor:
            """Draw (row_count, targets, count) noise with target covariance `root rootᵀ`."""
            noise = root.new_empty(row_count, targets, count).normal_(generator=generator)
            return noise * root if targets == 1 else root @ noise

        total = draw_coupled_noise(self.pattern.size // targets, self.roots[0])
        total *= self.vertex.sqrt()[..., None, None]
        for edge, all_values in enumerate(self.off):
            used = all_values.nonzero()[:, 0]
            first, second = self.links[0][used], self.links[1][used]
            values = all_values[used]
            # A link adds u uᵀ to P, where u is `std * skew` at its first node and `±std / skew`
            # at its second. Only a normalised edge weights the two ends differently.
            std = (self.beta[edge] * values.abs()).sqrt()
            scale = self.scales.get(edge)
            skew = 1 if scale is None else (scale[first] / scale[second]).sqrt()
            noise = draw_coupled_noise(len(used), self.roots[1 + edge])
            total.index_add_(0, first, noise * (std * skew)[:, None, None])
            total.index_add_(0, second, noise * (values.sign() * std / skew)[:, None, None])
        total = total.flatten(0, 1)
        return total if self.free is None else total * self.free[:, None]


class _Probes(NamedTuple):
    """The random ±1 vectors of Hutchinson's estimator, and the results of one solve with them."""

    z: Tensor  # (variables, probes)
    n_z: Tensor  # (variables, probes) N z
    solved: Tensor  # (variables, probes) M⁻¹ z
    log_form: Tensor  # (groups, probes) zᵀ log(M) z within each group


class _IterativeKernel(Kernel):
    """The solves and estimates for one matrix, in the notation of the module's docstring."""

    def __init__(
        self, solver: IterativeSolver, perturbation: _Perturbation, entries: Tensor
    ) -> None:
        self.solver = solver
        self.pattern = solver.pattern
        self.perturbation = perturbation
        diagonal, off = self.pattern.split(entries.detach())
        self.scale = diagonal.rsqrt()  # (variables,) D^-½
        self.link_scale = self.scale[self.pattern.rows] * self.scale[self.pattern.columns]
        off = off * self.link_scale
        values = torch.cat([torch.ones_like(diagonal), off, off])
        self.values = values.new_zeros(len(solver.columns)).index_add_(0, solver.csr_index, values)
        self.matrix = build_sparse_matrix(solver.row_start, solver.columns, self.values)  # M

    def solve(self, v: Tensor, tolerance: float | None = None) -> Tensor:
        tolerance = tolerance or self.solver.tolerance
        scale = self.scale[:, None]
        max_iterations = self.solver.max_iterations
        result = solve_conjugate_gradients(self.matrix, scale * v, tolerance, max_iterations)
        return scale * result.solution

    def sample(
        self, count: int, generator: torch.Generator | None = None, tolerance: float | None = None
    ) -> Tensor:
        chunk_size = max(CHUNK_COLUMNS, CHUNK_ENTRIES // len(self.values))
        sizes = [min(chunk_size, count - start) for start in range(0, count, chunk_size)]
        chunks = [self.solve(self.perturbation.draw(size, generator), tolerance) for size in sizes]
        return torch.cat(chunks, 1)

    def _multiply_by_n(self, v: Tensor) -> Tensor:
        """Return `N v = v - M v`."""
        return v - multiply_into(self.matrix, v, out=torch.empty_like(v))

    @cached_property
    def _n_squared_diagonal(self) -> Tensor:
        """(variables,) The diagonal of N²: each row's sum of squares in M, less the diagonal 1."""
        return torch.zeros_like(self.scale).index_add_(0, self.solver.rows, self.values**2) - 1

    @cached_property
    def _probes(self) -> _Probes:
        """Draw the random ±1 vectors z, and get `M⁻¹ z` and `zᵀ log(M) z` from one solve."""
        solver = self.solver
        z = self.scale.new_empty(self.pattern.size, solver.probes)
        z.random_(2, generator=solver.generator()).mul_(2).sub_(1)
        # log(M) z is a weighted sum of the solve's residuals, but the weights are known only at the
        # end. It suffices to store each residual's dot product with z.
        dot_products: list[Tensor] = []  # for each iteration, (groups, probes) zᵀ residual

        def record_dot_product(residual: Tensor) -> None:
            dot_products.append(self.pattern.sum_per_group(z * residual))

        result = solve_conjugate_gradients(
            self.matrix, z, PROBE_TOLERANCE, solver.max_iterations, record_dot_product
        )
        log_form = (torch.stack(dot_products) * compute_logarithm_weights(result)[:, None]).sum(0)
        return _Probes(z, self._multiply_by_n(z), result.solution, log_form)

    def estimate_logdets(self) -> Tensor:
        """Return (groups, probes) independent estimates of `log det P`."""
        z, n_z, _, log_form = self._probes
        # `log det D - tr(N + N²/2)` is exact, with tr N = 0. Probes estimate tr(log M + N + N²/2).
        exact = self.pattern.sum_per_group(-2 * self.scale.log() - self._n_squared_diagonal / 2)
        return exact[:, None] + log_form + self.pattern.sum_per_group(n_z * z.add(n_z, alpha=0.5))

    def logdet(self) -> Tensor:
        return self.estimate_logdets().mean(1)

    def compute_inverse(self) -> Tensor:
        z, n_z, solved, _ = self._probes
        count = self.solver.probes
        # `remainder @ zᵀ` estimates M⁻¹ - I - N. The last line rescales M⁻¹ to P⁻¹.
        remainder = (solved - z - n_z) / count  # (variables, probes)
        # On the diagonal N² is exact too, so only the terms after it are estimated.
        estimated = ((remainder - self._multiply_by_n(n_z) / count) * z).sum(1)
        diagonal = 1 + self._n_squared_diagonal + estimated
        # Off the diagonal N is -M, which `beta=-1` adds. Each link is averaged with its mirror.
        stored = torch.sparse.sampled_addmm(self.matrix, remainder, z.T, beta=-1).values()
        off = stored[self.solver.csr_index[self.pattern.size :]].view(2, -1).mean(0)
        return torch.cat([diagonal * self.scale**2, off * self.link_scale])

    def compute_inverse_derivative(self, direction: Tensor) -> Tensor:
        raise NotImplementedError("the iterative solver gives only first derivatives")


class _IterativeFactor(ImplicitFactor):
    """An implicit factor that estimates its variances from samples, with standard errors."""

    kernel: _IterativeKernel

    def logdet_error(self) -> Tensor:
        estimates = call_untracked(self.kernel.estimate_logdets)
        return estimates.std(1) / math.sqrt(estimates.shape[1])

    def variance(self) -> Tensor:
        # The law of total variance: Var(x_i) = Var(x_i | the others) + E[E(x_i | the others)²].
        diagonal, _ = self.pattern.split(self.entries)
        return 1 / diagonal + self._sample_squared_conditional_means().mean(1)

    def variance_error(self) -> Tensor:
        # Each term of the mean is a scaled χ² with one degree of freedom.
        relative_error = math.sqrt(2 / self.kernel.solver.samples)
        return self._sample_squared_conditional_means().mean(1).detach() * relative_error

    def _sample_squared_conditional_means(self) -> Tensor:
        """Return (variables, samples) `E(x_i | other variables)² = (x_i - (P x)_i / P_ii)²`."""
        solver = self.kernel.solver
        diagonal = self.pattern.split(self.entries)[0][:, None]
        draws = call_untracked(
            lambda: self.kernel.sample(solver.samples, solver.generator(), PROBE_TOLERANCE)
        )
        squares = []
        for chunk in draws.split(CHUNK_COLUMNS, 1):
            x = self.attach_gradient(chunk)
            squares.append((x - self.precision.multiply(x) / diagonal).square())
        return torch.cat(squares, 1)
