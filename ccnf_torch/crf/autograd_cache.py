"""Caching that does not depend on the caller's autograd mode.

A value cached under `torch.no_grad` would have no gradient when a loss uses it later.
`AutogradCache` and `call_untracked` therefore fix the mode in which cached values are computed.
"""

import math
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _AutogradModes(NamedTuple):
    inference: bool
    grad: bool


#: Results in these modes are ordinary tensors with no autograd history, usable in any mode.
_UNTRACKED = _AutogradModes(inference=False, grad=False)


def _get_current_modes() -> _AutogradModes:
    return _AutogradModes(torch.is_inference_mode_enabled(), torch.is_grad_enabled())


def _call_in_modes[T](modes: _AutogradModes, compute: Callable[[], T]) -> T:
    if modes == _get_current_modes():
        return compute()
    with torch.inference_mode(modes.inference), torch.set_grad_enabled(modes.grad):
        return compute()


class AutogradCache:
    """A base class that computes values on first use, in the autograd mode of its construction."""

    def __init__(self) -> None:
        self._modes = _get_current_modes()
        self._memo: dict[Hashable, Any] = {}

    def remember[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = _call_in_modes(self._modes, compute)
        return self._memo[key]


def lazy[T](method: Callable[[Any], T]) -> T:
    """Turn a method into a property that is cached by the object's `remember` method."""

    @wraps(method)
    def get_cached_value(self: Any) -> T:
        return self.remember(method.__name__, lambda: method(self))

    return property(get_cached_value)  # type: ignore[return-value]


def is_all_finite(values: Tensor) -> bool:
    """Return whether no value is NaN or infinite, by summing the values in one pass."""
    return math.isfinite(values.detach().sum())


def is_in_func_transform() -> bool:
    """Return whether a `torch.func` transform is running."""
    return torch._C._are_functorch_transforms_active()


def call_untracked[T](function: Callable[..., T], *tensors: Tensor | None) -> T:
    """Call `function` outside autograd, inference mode and `torch.func`, for caching."""
    # An autograd function's return value would be wrapped again, so it goes into this list.
    results = []

    def store_result(*unwrapped: Tensor | None) -> None:
        results.append(_call_in_modes(_UNTRACKED, lambda: function(*unwrapped)))

    if is_in_func_transform():
        _UnwrappedCall.apply(store_result, *tensors)
    else:
        store_result(*tensors)
    return results[0]


class _UnwrappedCall(torch.autograd.Function):
    """An autograd function, used because `torch.func` passes unwrapped tensors to `forward`."""

    @staticmethod
    def forward(store_result: Callable[..., None], *tensors: Tensor | None) -> Tensor:
        store_result(*(None if tensor is None else tensor.detach() for tensor in tensors))
        return torch.empty(0)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)
