"""A simulated accelerator, which records every transfer to the host and every wait.

Its tensors report the device `meta`, and hold their values in a CPU tensor. As on a GPU, an
operation that mixes them with CPU tensors fails, and so does a conversion to NumPy.
"""

from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ccnf_torch.core import devices

#: The index keeps its cached constants apart from those of plain `meta` tensors.
DEVICE = torch.device("meta", 1)
aten = torch.ops.aten
INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)
SYNCHRONISING_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


@dataclass
class DeviceLog:
    """The shape of each download, the cause of each wait, and the number of kernels."""

    downloads: list = field(default_factory=list)
    waits: list = field(default_factory=list)
    kernel_count: int = 0

    def clear(self):
        self.downloads, self.waits, self.kernel_count = [], [], 0


class DeviceTensor(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), dtype=values.dtype, device=DEVICE
        )
        tensor.storage_values = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError(f"{operation} ran outside of simulate_device")


class DispatchRecorder(TorchDispatchMode):
    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        reads_device = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
        reads_host = any(tensor.is_cpu and tensor.ndim for tensor in tensors)
        target = kwargs.get("device") or (tensors[0].device if tensors else None)
        if not reads_device and target != DEVICE:
            return operation(*args, **kwargs)

        if operation in (aten._to_copy.default, aten.copy_.default):
            self.record_copy(tensors[-1], target, kwargs.get("non_blocking") or args[2:] == (True,))
        elif operation in INDEXING:
            assert args[0].device == DEVICE, "a CPU tensor is indexed by a tensor on the device"
            has_mask = any(index is not None and index.dtype == torch.bool for index in args[1])
            if has_mask or reads_host:
                self.log.waits.append("index")
        elif reads_device and reads_host:
            raise RuntimeError(f"{operation} mixes devices")
        elif SYNCHRONISING_TAGS & set(operation.tags):
            self.log.waits.append(str(operation))
        self.log.kernel_count += not operation.is_view

        if "device" in kwargs:
            kwargs["device"] = devices.CPU
        host_args, kwargs = tree_map_only(DeviceTensor, lambda t: t.storage_values, (args, kwargs))
        result = operation(*host_args, **kwargs)
        if operation.__name__.partition(".")[0].endswith("_"):  # in place
            return args[0]
        is_on_device = target == DEVICE or (reads_device and "device" not in kwargs)
        return tree_map_only(Tensor, DeviceTensor, result) if is_on_device else result

    def record_copy(self, source, target, is_non_blocking):
        if source.device == DEVICE and target != DEVICE:
            self.log.downloads.append(tuple(source.shape))
            self.log.waits.append("download")
        elif source.is_cpu and source.ndim and not is_non_blocking:
            self.log.waits.append("blocking upload")


class PythonDataBridge(TorchFunctionMode):
    """Routes Python data through the CPU, since torch would discard it for the device `meta`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        is_on_device = bool(args) and isinstance(args[0], DeviceTensor)
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            if not isinstance(args[0], Tensor):
                return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        elif is_on_device and function is Tensor.new_tensor:
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        elif is_on_device and (function is Tensor.tolist or kwargs.get("force")):
            return function(args[0].cpu(), **kwargs)
        elif is_on_device and function in (Tensor.__getitem__, Tensor.__setitem__):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            indices = tuple(torch.tensor(i) if isinstance(i, list | tuple) else i for i in indices)
            values = [
                value if isinstance(value, Tensor) else args[0].new_full((), value)
                for value in args[2:]
            ]
            return function(args[0], indices, *values)
        return function(*args, **kwargs)


class InlineExecutor:
    """Runs the device thread's jobs on the calling thread, since torch's modes are thread-local."""

    def submit(self, job):
        future = Future()
        future.set_result(job())
        return future


@contextmanager
def simulate_device():
    """Make `DEVICE` compute in this thread, and yield its `DeviceLog`."""
    log = DeviceLog()
    with (
        patch.object(devices, "_get_device_executor", lambda process_id: InlineExecutor()),
        PythonDataBridge(),
        DispatchRecorder(log),
    ):
        yield log
