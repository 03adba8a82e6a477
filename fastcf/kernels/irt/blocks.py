"""Inverts one small symmetric matrix for each item, stored as [row, column, item]."""

import math
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.kernels.runtime.jit import kernel


class Inverses(NamedTuple):
    blocks: Floats
    log_determinants: Floats  # of the matrices given; NaN if not positive definite


def invert(blocks: Floats, free: Array) -> Inverses:
    """Invert each block within its `free` rows. The others are zero, as is an indefinite block."""
    out = Inverses(np.zeros(blocks.shape), np.zeros(blocks.shape[2]))
    _invert(np.ascontiguousarray(blocks), np.ascontiguousarray(free), *out)
    return out


@kernel
def _invert(blocks: Floats, free: Array, inverses: Floats, log_determinants: Floats) -> None:
    """By the sweep operator, whose pivots are all positive just when the matrix is definite."""
    rows, m = np.empty(len(blocks), np.int64), np.empty((len(blocks), len(blocks)))
    for item in range(blocks.shape[2]):
        size = 0
        for row in range(len(blocks)):
            rows[size] = row
            size += free[row, item]
        for i in range(size):
            for j in range(size):
                m[i, j] = blocks[rows[i], rows[j], item]
        determinant = 1.0
        for k in range(size):
            if not m[k, k] > 1e-100:
                determinant, size = np.nan, 0
                break
            determinant, scale = determinant * m[k, k], 1 / m[k, k]
            for i in range(size):
                for j in range(size):
                    if i != k and j != k:
                        m[i, j] -= m[i, k] * m[k, j] * scale
            for i in range(size):
                m[i, k] = m[k, i] = m[i, k] * scale
            m[k, k] = -scale
        log_determinants[item] = math.log(determinant)
        for i in range(size):
            for j in range(size):
                inverses[rows[i], rows[j], item] = -m[i, j]
