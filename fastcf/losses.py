"""The log loss."""

import numpy as np

from fastcf.arrays import Array, Floats


def losses(chances: Floats, correct: Array) -> Floats:
    """Minus the log of the chance that each answer was given, which is held to at least 1e-15."""
    return -np.log(np.where(correct, chances, 1 - chances).clip(min=1e-15))
