"""Support vector regression, the paper's baseline: fitted by scikit-learn, stored as tensors."""

__lazy_modules__ = ["sklearn"]

import torch
from sklearn import svm
from torch import Tensor, nn

from ..core.specs import NonNegativeFloat, PositiveFloat
from ..samples import Samples
from .base import Minimiser, Regressor, create_unfitted_buffer, define_model, sum_by_group
from .outputs import Estimates
from .scaler import Preprocess, Scaler

#: The exact fit's cost grows faster than rows². Past this many rows, the kernel is approximated.
MAX_EXACT_ROWS = 3000
#: The number of random rows in the Nyström approximation of the kernel.
LANDMARK_COUNT = 300
#: Eigenvalues of the landmarks' kernel below this fraction of the largest are dropped.
MIN_EIGENVALUE_RATIO = 1e-8
TOLERANCE = 1e-3  # the stopping criterion of the approximate fit
CHUNK_ROWS = 1024  # bounds the size of the kernel matrix in prediction


def compute_rbf_kernel(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    """Compute the kernel `exp(-gamma |a - b|²)` between each row of `a` and each row of `b`."""
    squared_norms = a.square().sum(1, keepdim=True) + b.square().sum(1)
    squared_distances = squared_norms.addmm_(a, b.T, alpha=-2)
    return squared_distances.clamp_min_(0).mul_(-gamma).exp_()


class SVR(nn.Module):
    """Support vector regression with an RBF kernel. `SVRModel` describes the arguments."""

    def __init__(self, C: float, gamma: float, epsilon: float) -> None:
        super().__init__()
        self.C = C
        self.gamma = gamma
        self.epsilon = epsilon
        self.support = create_unfitted_buffer()
        self.weight = create_unfitted_buffer()
        self.bias = create_unfitted_buffer()

    def fit(self, x: Tensor, y: Tensor) -> None:
        mean = y.mean()
        std = float(y.std(correction=0)) or 1.0
        solve = self._solve_exactly if len(x) <= MAX_EXACT_ROWS else self._solve_approximately
        self.support, weight, bias = solve(x, (y - mean) / std)
        self.weight = std * weight
        self.bias = mean + std * bias

    def _solve_exactly(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, float]:
        """Return the support vectors, their weights and the bias, from the full kernel matrix."""
        solver = svm.SVR(kernel="precomputed", C=self.C, epsilon=self.epsilon)
        solver.fit(compute_rbf_kernel(x, x, self.gamma).numpy(force=True), y.numpy(force=True))
        return x[solver.support_], x.new_tensor(solver.dual_coef_[0]), float(solver.intercept_[0])

    def _solve_approximately(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, float]:
        """Return random landmarks, their weights and the bias, from a Nyström approximation."""
        landmarks = x[torch.randperm(len(x))[:LANDMARK_COUNT]]
        values, vectors = torch.linalg.eigh(compute_rbf_kernel(landmarks, landmarks, self.gamma))
        whitening = (vectors * values.rsqrt())[:, values > MIN_EIGENVALUE_RATIO * values[-1]]
        features = compute_rbf_kernel(x, landmarks, self.gamma) @ whitening
        loss = "squared_epsilon_insensitive"  # smooth, so that a few Newton steps fit it
        solver = svm.LinearSVR(C=self.C, epsilon=self.epsilon, loss=loss, dual=False, tol=TOLERANCE)
        solver.fit(features.numpy(force=True), y.numpy(force=True))
        return landmarks, whitening @ x.new_tensor(solver.coef_), float(solver.intercept_[0])

    def forward(self, x: Tensor) -> Tensor:
        predictions = [
            compute_rbf_kernel(chunk, self.support, self.gamma) @ self.weight
            for chunk in x.split(CHUNK_ROWS)
        ]
        return torch.cat(predictions) + self.bias


@define_model
class SVRModel(Regressor):
    """A regressor that predicts each row on its own, with an RBF SVR.

    Attributes:
        preprocess: how the features are scaled and reduced.
        C: the weight on errors, which are measured in standard deviations of the labels.
        gamma: the inverse width of the kernel.
        epsilon: the size of error that is ignored, in standard deviations of the labels.
    """

    preprocess: Preprocess
    C: PositiveFloat
    gamma: PositiveFloat
    epsilon: NonNegativeFloat

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scaler = Scaler(self.task.inputs, self.preprocess, self.prescaled_count)
        self.svr = SVR(self.C, self.gamma, self.epsilon)

    def fit_parameters(self, samples: Samples, minimise: Minimiser) -> None:
        features = self.scaler.fit(samples.x)
        self.svr.fit(features[samples.labelled], samples.y[samples.labelled])

    def estimate(self, samples: Samples, weight: Tensor) -> Estimates:
        mean = self.svr(self.scaler(samples.x))
        # An SVR has no variance, so each error gets a variance of 1, which calibration rescales.
        # Errors count as independent, so a group's weighted mean has the variance Σ weight².
        return Estimates(
            mean=mean,
            variance=torch.ones_like(mean),
            alone=mean,
            variance_of_mean=sum_by_group(weight**2, samples.group),
        )
