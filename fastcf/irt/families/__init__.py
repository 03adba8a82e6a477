"""Item families: how the chance of each category depends on ability, within what bounds."""

from fastcf.irt.families.binary import Binary
from fastcf.irt.families.family import GUESS, INTERCEPT, SLOPE, Family
from fastcf.irt.families.mixed import BINARY, GRADED, PARTIAL_CREDIT, family_of
from fastcf.irt.families.ordinal import Graded, PartialCredit

__all__ = [
    "BINARY",
    "GRADED",
    "GUESS",
    "INTERCEPT",
    "PARTIAL_CREDIT",
    "SLOPE",
    "Binary",
    "Family",
    "Graded",
    "PartialCredit",
    "family_of",
]
