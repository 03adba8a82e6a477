"""Asking fewer questions of an IRT model: adaptive tests, and full scores from part of a test."""

from fastcf.models.irt.adaptive.mixin import Adaptive

__all__ = ["Adaptive"]
