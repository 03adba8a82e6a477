"""Inverts one small symmetric matrix for each item, stored as [row, column, item]."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats


class Inverses(NamedTuple):
    blocks: Floats
    log_determinants: Floats  # of the matrices given; NaN if not positive definite


def invert(blocks: Floats, free: Array) -> Inverses:
    """Invert each block within its `free` rows. The others are zero, as is an indefinite block.

    By the sweep operator (Goodnight 1979), whose pivots are all positive just when a matrix is
    definite. All the items are swept at once.
    """
    swept, pivots = np.where(free[:, None] & free, blocks, 0.0), np.ones(free.shape)
    for k in np.flatnonzero(free.any(axis=1)):
        pivots[k] = np.where(free[k], swept[k, k], 1.0)
        scale = free[k] / np.where(pivots[k] > 1e-100, pivots[k], np.nan)
        row = swept[k] * scale
        swept -= swept[:, k, None] * row
        swept[k] = swept[:, k] = row
        swept[k, k] = -scale
    is_definite = (pivots > 1e-100).all(axis=0)
    log_determinants = np.log(np.where(is_definite, pivots, np.nan)).sum(axis=0)
    return Inverses(np.where(is_definite, -swept, 0.0), log_determinants)
