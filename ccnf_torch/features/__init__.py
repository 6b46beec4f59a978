"""Descriptors that turn faces into vectors, the pipeline that runs them, and its cache."""

from .base import Descriptor
from .pipeline import DESCRIPTORS, Pipeline

__all__ = ["DESCRIPTORS", "Descriptor", "Pipeline"]
