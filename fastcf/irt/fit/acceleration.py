"""Anderson acceleration of a fixed-point iteration (Walker and Ni 2011), with safeguards."""

import numpy as np

from fastcf.arrays import Floats

_MEMORY = 8
_LONGEST_LEAP = 1.0
_PATIENCE = 8


class Accelerator:
    """Mixes the latest updates so that their residuals cancel as nearly as they can.

    That finds any point where the residual is small, such as a saddle or a plateau far away. So:

    - a leap that would go against the plain update is not taken;
    - a leap that lowers the objective is undone. Learned priors move the objective, and then only
      a residual that doubles can show it;
    - if leaps stop making progress, plain updates take over from the best point so far, for twice
      as long each time. In the end, then, it converges wherever they do.
    """

    def __init__(self, objective_is_fixed: bool) -> None:
        self._objective_is_fixed = objective_is_fixed
        self._updates: list[Floats] = []
        self._residuals: list[Floats] = []
        self._before_leap: tuple[Floats, float, float] | None = None
        self._best: tuple[float, Floats] | None = None
        self._waited, self._resting, self._next_rest = 0, 0, _PATIENCE // 2

    def next(self, point: Floats, update: Floats, weights: Floats, objective: float) -> Floats:
        """The point to try after `point`, whose plain update is `update`."""
        residual = (update - point) * weights
        size = float(np.sqrt(_dot(residual, residual)))
        if self._resting:
            self._resting -= 1
            return update
        self._waited += 1
        merit = -objective if self._objective_is_fixed else size
        if self._best is None or merit < self._best[0]:
            self._best, self._waited = (merit, update), 0
        if self._waited > _PATIENCE:
            self._resting, self._next_rest = self._next_rest, 2 * self._next_rest
            best, self._best = self._best[1], None
            return self._restart_from(best)
        if self._before_leap is not None:
            plain, old_size, old_objective = self._before_leap
            fell = objective < old_objective - 1e-4
            if not np.isfinite(size) or (fell if self._objective_is_fixed else size > 2 * old_size):
                return self._restart_from(plain)

        leap = self._leap(update, residual).clip(-_LONGEST_LEAP, _LONGEST_LEAP)
        if _dot(residual + leap * weights, residual) < 0:
            leap[:] = 0
        self._before_leap = (update, size, objective) if leap.any() else None
        return update + leap

    def _restart_from(self, point: Floats) -> Floats:
        self._updates, self._residuals, self._before_leap = [], [], None
        return point

    def _leap(self, update: Floats, residual: Floats) -> Floats:
        self._updates = [*self._updates[-_MEMORY:], update]
        self._residuals = [*self._residuals[-_MEMORY:], residual]
        if len(self._updates) == 1:
            return np.zeros_like(update)
        changes = np.diff(self._residuals, axis=0)
        gram = np.einsum("ik,jk->ij", changes, changes)
        gram += np.diag(1e-8 * gram.diagonal() + 1e-300)
        mix = np.linalg.solve(gram, np.einsum("ik,k->i", changes, residual))
        return -np.einsum("i,ik->k", mix, np.diff(self._updates, axis=0))


def _dot(left: Floats, right: Floats) -> float:
    return float(np.einsum("i,i", left, right))  # unlike BLAS, in one order on any thread count
