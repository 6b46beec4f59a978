"""A scikit-learn interface to the regression models of `train.py`."""

from .regressor import CRFRegressor

__all__ = ["CRFRegressor"]
