"""Loading of the weights of the detectors and the landmarkers."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..core.resources import PRETRAINED


@cache
def load_pretrained(
    network_class: Callable[[], nn.Module], name: str, device: torch.device
) -> nn.Module:
    """Return a frozen network with the bundled `faces/{name}.safetensors` weights, cached."""
    # Weight initialisation must not advance the caller's random number generator.
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        module = network_class().eval().requires_grad_(False)
        module.load_state_dict(load_file(PRETRAINED / "faces" / f"{name}.safetensors"))
        return module.to(device, torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]


def load_library_weights(path: Path | str) -> dict[str, Tensor]:
    """Load a state dict that belongs to facenet-pytorch or face-alignment.

    These files may predate torch's zip format, which `weights_only=True` requires. Loading them
    unpickles them, so `path` must be chosen by the library and never by a user or a checkpoint.
    """
    return torch.load(path, map_location="cpu", weights_only=False)
