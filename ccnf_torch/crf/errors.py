"""The errors that a CRF raises when its precision cannot be factorised or stored."""

MAX_ENTRIES = 100_000_000  # of a dense or banded matrix: 0.8 GB before gradients
NOT_POSITIVE = (
    "the precision is not positive definite: a weight is not finite, "
    "or the ratio of edge to vertex weights exceeds the precision of float64"
)


class FactorisationError(ArithmeticError):
    """The precision is not positive definite, at least in floating point.

    Examples:
        Every node has confidence 0, so the values are undetermined:

        >>> import torch
        >>> from ccnf_torch.crf import ChainEdge, GaussianCRF
        >>> p = GaussianCRF([ChainEdge()])(torch.zeros(2), confidence=torch.zeros(2))
        >>> p.mean  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ccnf_torch.crf.errors.FactorisationError: 2 nodes have confidence 0 and no path ...
    """


class ConvergenceError(FactorisationError):
    """The iterative solver did not reach its tolerance."""


class GraphTooLargeError(ValueError):
    """A matrix that the computation needs would not fit into memory.

    Examples:
        >>> import torch
        >>> from ccnf_torch.crf import GaussianCRF, GroupEdge
        >>> GaussianCRF([GroupEdge()])(torch.zeros(20_000))  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ccnf_torch.crf.errors.GraphTooLargeError: these groups, the largest of 20,000 nodes, ...
    """


def build_too_large_error(subject: str, entry_count: int) -> GraphTooLargeError:
    """Build the error for a matrix with more than `MAX_ENTRIES` entries."""
    return GraphTooLargeError(
        f"{subject} would need {entry_count:,} matrix entries and the limit is {MAX_ENTRIES:,}. "
        "Use smaller groups or batches, or only sparse edges (chain, graph, grid, neighbours)"
    )
