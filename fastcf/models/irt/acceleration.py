"""Anderson acceleration of a fixed-point iteration, with safeguards."""

import numpy as np

from fastcf.arrays import Floats

_MEMORY = 8
_LONGEST_LEAP = 1.0


class Accelerator:
    """Mixes the latest updates so that their residuals cancel as nearly as they can."""

    def __init__(self, objective_is_fixed: bool) -> None:
        self._objective_is_fixed = objective_is_fixed
        self._updates: list[Floats] = []
        self._residuals: list[Floats] = []
        self._fallback: Floats | None = None
        self._size, self._objective = np.inf, -np.inf

    def next(self, update: Floats, residual: Floats, objective: float) -> Floats:
        size = float(np.sqrt(np.einsum("i,i", residual, residual)))
        if self._objective_is_fixed:
            worse = objective < self._objective - 1e-4
        else:
            worse = size > 2 * self._size
        if self._fallback is not None and (worse or not np.isfinite(size)):
            self._updates, self._residuals = [], []
            fallback, self._fallback = self._fallback, None
            return fallback
        self._size, self._objective = size, objective
        leap = self._propose(update, residual) - update
        self._fallback = update if leap.any() else None
        return update + leap.clip(-_LONGEST_LEAP, _LONGEST_LEAP)

    def _propose(self, update: Floats, residual: Floats) -> Floats:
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
