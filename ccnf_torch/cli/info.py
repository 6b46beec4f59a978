"""The `ccnf info` command, which describes a model."""

from argparse import Namespace

import msgspec

from ..inference.checkpoint import load_checkpoint


def run(options: Namespace) -> int:
    """Print the header of the model's checkpoint as JSON."""
    header = msgspec.json.encode(load_checkpoint(options.model).header)
    print(msgspec.json.format(header).decode())
    return 0
