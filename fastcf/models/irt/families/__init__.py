"""Item families: how the chance of each category depends on ability."""

from fastcf.models.irt.families.binary import Binary
from fastcf.models.irt.families.family import GUESS, INTERCEPT, SLOPE, Family
from fastcf.models.irt.families.ordinal import Graded, PartialCredit

__all__ = ["GUESS", "INTERCEPT", "SLOPE", "Binary", "Family", "Graded", "PartialCredit"]
