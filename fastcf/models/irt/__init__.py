"""Item response theory by marginal maximum likelihood."""

from fastcf.models.irt.estimator import IRT
from fastcf.models.irt.multi import MultiIRT
from fastcf.models.irt.ordinal import OrdinalIRT

__all__ = ["IRT", "MultiIRT", "OrdinalIRT"]
