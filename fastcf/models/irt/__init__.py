"""Item response theory by marginal maximum likelihood."""

from fastcf.models.irt.estimator import IRT

__all__ = ["IRT"]
