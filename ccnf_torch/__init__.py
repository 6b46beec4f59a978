"""Continuous conditional random fields for PyTorch, and smile scores for group photos.

A continuous conditional random field (CRF) predicts related real values together: the faces of a
photo, the steps of a sequence, the places of a map or the nodes of a graph. It returns one joint
Gaussian over the values, so each prediction has a variance and can draw on its neighbours.

To build a model in PyTorch, use one of three `nn.Module` classes:

- `GaussianCRF` is a layer to put on top of the predictions of any network.
- `CCRF` combines the predictions of regressors that are already trained.
- `CCNF` learns to predict from features, with a layer of sigmoid neurons.

To fit a model without writing a training loop:

- `CRFRegressor` is an estimator with scikit-learn's `fit` and `predict`.

To work with photos:

- `load` returns a trained model that finds the faces in a photo and scores their smiles.
- `rank` groups photos into moments, and picks the best frame of each moment.

The kinds of edge, which say how the values are related, are in `ccnf_torch.crf`.

Examples:
    Nodes 0 and 1 are in one group, so their predictions move towards each other.

    >>> import torch
    >>> from ccnf_torch import GaussianCRF
    >>> from ccnf_torch.crf import GroupEdge
    >>> crf = GaussianCRF([GroupEdge()])
    >>> p = crf(torch.tensor([0.0, 4.0, 3.0]), group=torch.tensor([0, 0, 1]))
    >>> p.mean.detach()
    tensor([1., 3., 3.])
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .plugins import register_face_parts

if TYPE_CHECKING:
    from .album import rank
    from .crf import CCNF, CCRF, GaussianCRF
    from .estimator import CRFRegressor
    from .inference.predictor import load

__version__ = "0.3.0"
__all__ = ["CCNF", "CCRF", "CRFRegressor", "GaussianCRF", "load", "rank"]

#: The module that defines each public name.
_MODULES = {
    "CCNF": ".crf",
    "CCRF": ".crf",
    "CRFRegressor": ".estimator",
    "GaussianCRF": ".crf",
    "load": ".inference.predictor",
    "rank": ".album",
}


register_face_parts()


def __getattr__(name: str) -> Any:
    # Lazy, so that `ccnf --help` does not wait for torch and the CRF does not load the rest.
    # `__lazy_modules__` would do the same only from Python 3.15 on.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(_MODULES[name], __name__)
    return getattr(module, name)
