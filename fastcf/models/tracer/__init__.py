"""Predicts a user's next answer from their earlier ones."""

from fastcf.models.tracer.estimator import Tracer

__all__ = ["Tracer"]
