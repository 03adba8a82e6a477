"""Algebra on one symmetric 3 x 3 matrix for each item, stored as [3, 3, item]."""

import numpy as np

from fastcf.arrays import Array, Floats

_NEXT, _AFTER = np.array([1, 2, 0]), np.array([2, 0, 1])
DIAGONAL = np.arange(3), np.arange(3)


def invert(blocks: Floats, ridge: Floats, free: Array) -> tuple[Floats, Array]:
    """Invert `blocks + diag(ridge)` within the `free` parameters, with zeros for the others.

    Also return which items' matrices are positive definite. The others' inverses are zero.
    """
    both_free = free[:, None] & free
    m = blocks * both_free
    m[DIAGONAL] += np.where(free, ridge, 1.0)
    below, further = m[_NEXT], m[_AFTER]
    cofactors = below[:, _NEXT] * further[:, _AFTER] - below[:, _AFTER] * further[:, _NEXT]
    determinant = (m[0] * cofactors[0]).sum(axis=0)
    definite = (m[0, 0] > 0) & (cofactors[2, 2] > 0) & (determinant > 1e-200)
    return cofactors * (both_free / np.where(definite, determinant, np.inf)), definite


def multiply(blocks: Floats, vectors: Floats) -> Floats:
    return np.einsum("ijk,jk->ik", blocks, vectors)
