"""Anderson acceleration of a fixed-point iteration."""

import numpy as np

from fastcf.arrays import Floats

_MEMORY = 8


class Anderson:
    """Mixes the latest updates so that their residuals cancel as nearly as they can."""

    def __init__(self) -> None:
        self._updates: list[Floats] = []
        self._residuals: list[Floats] = []

    def forget(self) -> None:
        self._updates, self._residuals = [], []

    def propose(self, update: Floats, residual: Floats) -> Floats:
        """The next point to try, given a plain update and its weighted distance from its start."""
        self._updates = [*self._updates[-_MEMORY:], update]
        self._residuals = [*self._residuals[-_MEMORY:], residual]
        if len(self._updates) == 1:
            return update
        changes = np.diff(self._residuals, axis=0)
        # einsum, unlike BLAS, sums in one order on any number of threads.
        gram = np.einsum("ik,jk->ij", changes, changes)
        gram += np.diag(1e-8 * gram.diagonal() + 1e-300)
        mix = np.linalg.solve(gram, np.einsum("ik,k->i", changes, residual))
        return update - np.einsum("i,ik->k", mix, np.diff(self._updates, axis=0))
