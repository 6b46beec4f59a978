"""Ridge regression, a second base regressor for the CCRF."""

__lazy_modules__ = ["sklearn.linear_model"]

import numpy as np
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn

from .base import create_unfitted_buffer

CANDIDATE_PENALTIES = np.logspace(-3, 3, 13)


class Ridge(nn.Module):
    """A ridge regression whose penalty is chosen by leave-one-out validation."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = create_unfitted_buffer()
        self.bias = create_unfitted_buffer()

    def fit(self, x: Tensor, y: Tensor) -> None:
        solver = RidgeCV(CANDIDATE_PENALTIES).fit(x.numpy(force=True), y.numpy(force=True))
        self.weight = x.new_tensor(solver.coef_)
        self.bias = x.new_tensor(solver.intercept_)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias
