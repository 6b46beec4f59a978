"""The Muon optimiser (Jordan et al., 2024) for convolution kernels.

Muon is gradient descent with momentum in which all singular values of each step are set to about 1.
A network then learns its rare directions as fast as its common ones.

`torch.optim.Muon` is not used because it accepts no 4-D kernels, cannot share one optimiser with
AdamW, and computes in bfloat16 even on devices that only emulate it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..core.devices import has_bfloat16

#: The decay of the running mean of gradients.
MOMENTUM = 0.9
NEWTON_SCHULZ_ITERATIONS = 4
#: The coefficients of Jordan's quintic a·s + b·s³ + c·s⁵, which each iteration applies to every
#: singular value s. They are chosen to raise small values as fast as possible.
QUINTIC_COEFFICIENTS = (3.4445, -4.775, 2.0315)
MIN_NORM = 1e-7  # prevents division by zero for a zero gradient
#: The root mean square of a typical AdamW step (Liu et al., 2025). Muon's steps are scaled to
#: match, so that one learning rate serves both optimisers.
ADAMW_STEP_RMS = 0.2


def orthogonalise(matrix: Tensor) -> Tensor:
    """Approximate U Vᵀ, where `matrix` = U S Vᵀ, by Newton-Schulz iteration.

    The result is in bfloat16 on devices that support that type natively.

    Examples:
        >>> matrix = torch.diag(torch.tensor([10.0, 1.0]))
        >>> orthogonalise(matrix).float().diagonal().round().tolist()
        [1.0, 1.0]
    """
    a, b, c = QUINTIC_COEFFICIENTS
    dtype = torch.bfloat16 if has_bfloat16(matrix.device) else matrix.dtype
    x = (matrix / matrix.norm().clamp_min(MIN_NORM)).to(dtype)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        # X ← a X + (b G + c G²) X, where G = X Xᵀ.
        gram = x @ x.T
        polynomial = gram.addmm(gram, gram, beta=b, alpha=c)
        x = x.addmm(polynomial, x, beta=a)
    return x


class MuonAdamW(torch.optim.AdamW):
    """An optimiser that uses Muon for the kernels that mix channels, and AdamW for the rest."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            for parameter in group["params"]:
                if _is_multichannel_kernel(parameter) and parameter.grad is not None:
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(
                        self._compute_direction(parameter, parameter.grad), alpha=group["lr"]
                    )
                    parameter.grad = None  # AdamW skips a parameter that has no gradient
        super().step()
        return loss

    def _compute_direction(self, kernel: Tensor, gradient: Tensor) -> Tensor:
        """Update the kernel's momentum, and return Muon's step before the learning rate."""
        state = self.state[kernel]
        if not state:
            # AdamW expects a step count in every state that it loads.
            state.update(momentum=torch.zeros_like(kernel), step=torch.zeros(()))
        momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM)
        nesterov = gradient.lerp(momentum, MOMENTUM)
        # The kernel is treated as a matrix with one row for each output channel.
        channels_last = nesterov.movedim(1, 3)  # the order in memory, so flattening needs no copy
        orthogonal = orthogonalise(channels_last.flatten(1))
        direction = orthogonal.view_as(channels_last).movedim(3, 1)
        # The entries of an orthogonal matrix have a root mean square of 1 / √(longer side).
        return direction * ADAMW_STEP_RMS * max(orthogonal.shape) ** 0.5


def _is_multichannel_kernel(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and parameter.shape[1] > 1
