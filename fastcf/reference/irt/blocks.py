"""One small positive definite matrix for each item, stored as [row, column, item]."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def invert(blocks: Floats, free: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """The inverses within the `free` rows, and the log determinants."""
    both = (free[:, None] & free).transpose(2, 0, 1)
    matrices = np.where(both, blocks.transpose(2, 0, 1), np.eye(len(free)))
    return (np.linalg.inv(matrices) * both).transpose(1, 2, 0), np.linalg.slogdet(matrices)[1]
