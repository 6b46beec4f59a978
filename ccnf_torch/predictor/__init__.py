"""Prediction with a trained model, on photos, videos and tables."""

from ..inference.predictor import load
from .predictor import Predictor
from .result import Result

__all__ = ["Predictor", "Result", "load"]
