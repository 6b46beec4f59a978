"""The encoder of a table's features. It is part of a model, so it is fitted inside each fold."""

from .encoder import Encoder, find_incomplete_rows

__all__ = ["Encoder", "find_incomplete_rows"]
