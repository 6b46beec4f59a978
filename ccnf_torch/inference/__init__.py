"""Checkpoints, and prediction and evaluation with them."""
