"""Device selection, and thread-safe execution on a device.

A single thread runs the device's work, since neither MPS nor CUDA's first linear algebra call is
thread-safe. While a worker waits for it, the others read and decode files.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from logging import getLogger

import torch
from torch import Tensor

from ..errors import InputError, collapse_whitespace

CPU = torch.device("cpu")
DEVICE_THREAD_NAME = "ccnf-device"


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Resolve and validate a device name. "auto" selects CUDA if it works, otherwise the CPU."""
    if name == "auto":
        return _choose_default_device()
    try:
        return _validate_device(name)
    except (RuntimeError, AssertionError, ImportError, TypeError):
        raise InputError(f"device {name} is not available; try auto, cpu, cuda or mps") from None


def _validate_device(name: str | torch.device) -> torch.device:
    """Run a kernel on the device, since torch may detect a GPU but have no kernels for it."""
    result = torch.ones(1, device=name) + 1
    result.item()
    return result.device


@cache
def _choose_default_device() -> torch.device:
    if not torch.cuda.is_available():
        return CPU
    try:
        return _validate_device("cuda")
    except RuntimeError as error:
        getLogger(__name__).warning(
            "using the CPU, since the GPU fails: %s", collapse_whitespace(error)
        )
        return CPU


def seed_generators(seed: int, device: torch.device = CPU) -> None:
    """Seed the generators of the CPU and of `device`. `torch.manual_seed` seeds every GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def fork_generators(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that restores the generators of the CPU and of `device` when it exits."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def is_accelerator(device: torch.device) -> bool:
    """Whether the device has its own memory, and gains from large batches."""
    return device.type != "cpu"


def get_float64_device(device: torch.device) -> torch.device:
    """Return the device for float64 work such as the CRF: `device`, or the CPU instead of MPS."""
    return CPU if device.type == "mps" else device


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware supports bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def get_inference_dtype(device: torch.device) -> torch.dtype:
    """Return the face network's dtype: bfloat16 on a CPU that supports it, otherwise float32.

    On such a CPU, bfloat16 halves a small network's time. A GPU is fast enough in float32.
    """
    return torch.bfloat16 if device.type == "cpu" and has_bfloat16(device) else torch.float32


def run_on_device[T](job: Callable[[], T], device: torch.device) -> T:
    """Run `job` without gradients, on the device thread unless `device` is the CPU."""
    if not is_accelerator(device) or threading.current_thread().name.startswith(DEVICE_THREAD_NAME):
        return torch.no_grad()(job)()
    return _get_device_executor(os.getpid()).submit(torch.no_grad()(job)).result()


@cache
def _get_device_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the device executor, cached by `process_id` because threads do not survive a fork."""
    return ThreadPoolExecutor(1, DEVICE_THREAD_NAME)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Move `tensor` to `device`, if possible without waiting for the device's queued work."""
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    # Only pinned memory is protected from reuse until the copy has run, and MPS has none.
    return tensor.to(device, non_blocking=device.type not in ("cpu", "mps"))


def download_all(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copy tensors of one dtype to the CPU, and wait for their device only once."""
    if not tensors:
        return []
    concatenated = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
    parts = concatenated.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def apply_in_batches(
    function: Callable[[Tensor], Tensor], rows: Tensor, batch_size: int, pad: bool
) -> Tensor:
    """Concatenate the outputs of `function` for batches of `rows`.

    `pad` completes the last batch, as torch's CPU kernels need (see `pad_batch`). An out-of-memory
    error halves `batch_size` for the rest of this call.
    """
    outputs = []
    start = 0
    while start < len(rows):
        batch = rows[start : start + batch_size]
        try:
            output = function(pad_batch(batch, batch_size) if pad else batch)
        except RuntimeError as error:  # MPS has no out-of-memory exception class
            if len(batch) == 1 or "out of memory" not in str(error):
                raise
            batch_size = len(batch) // 2
        else:
            outputs.append(output[: len(batch)])
            start += len(batch)
    return torch.cat(outputs)


def pad_batch(rows: Tensor, step: int) -> Tensor:
    """Pad `rows` to a multiple of `step` by repeating the first rows.

    Floating-point rounding varies with the batch size, so a row's result would otherwise depend on
    the row count. Each new batch size also makes the CPU compile and cache more kernels.

    Examples:
        >>> pad_batch(torch.tensor([7, 8, 9]), step=5)
        tensor([7, 8, 9, 7, 8])
    """
    padding = -len(rows) % step
    if not padding:
        return rows
    return rows[torch.arange(len(rows) + padding, device=rows.device) % len(rows)]
