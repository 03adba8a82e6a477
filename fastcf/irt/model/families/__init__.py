"""Item families: how the chance of each category depends on ability, within what bounds."""

from fastcf.irt.model.families.binary import Binary
from fastcf.irt.model.families.family import GUESS, INTERCEPT, SLOPE, Family
from fastcf.irt.model.families.mixed import BINARY, GRADED, PARTIAL_CREDIT, Membership, family_of
from fastcf.irt.model.families.ordinal import Graded, PartialCredit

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
    "Membership",
    "PartialCredit",
    "family_of",
]
