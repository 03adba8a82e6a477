"""Scores on all of a task's items, for rows that each have some.

The gaps are filled from a Rasch model, since a row near the ceiling gains little on easy items.
With a prior on the items, a row that was given the easy ones would look abler. With none, items
that few rows share would be overfitted. So a fit with a prior is followed by one Newton step with
none. That step is linear in the marks, which gives its error too.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import lsqr
from scipy.special import expit, logit

from fastcf.arrays import Array, Floats, Rows, Singles
from fastcf.data.grouping import to_csr
from fastcf.scores.leaderboard.two_way import TwoWay, as_matrix

# The prior and its damping gave the least error on simulated halves, and on gaps drawn in ifeval.
_PRIOR_SD, _DAMPING = 1.0, 0.3
_PASSES, _ROUNDS, _N_LEVELS = 3, 4, 48
_RIDGE = 0.005  # on an item's step, in answers at even odds
# Tilts are measured against a noisy easiness, and so understated. Chosen on halves of legalbench.
_TILT = 2.5


class Gappy:
    n_resamples = 400

    def __init__(self, cells: Rows, weights: Floats) -> None:
        self._cells, self._weights = cells, weights.astype(np.float32)
        ability = np.full(cells.n_rows, logit(np.clip(cells.value.mean(), 0.01, 0.99)))
        easiness, expected = np.zeros((2, len(weights)))
        for n_left in reversed(range(_PASSES)):
            _fit_roughly(cells, ability, easiness, expected)
            stepped = self._step(ability, easiness)
            if n_left:
                expected = _by_exposure(cells, stepped)
        self._easiness = easiness

    def _step(self, ability: Floats, easiness: Floats) -> Floats:
        """Keeps the curves and the residuals after it, and returns the items' easiness."""
        cells, row, item = self._cells, self._cells.row, self._cells.column
        # Rounded abilities need only a few curves, and the step makes up for the rounding.
        unit = max(np.ptp(ability) / _N_LEVELS, 0.01)
        levels, self._level = np.unique(np.round(ability / unit), return_inverse=True)
        self._chances = expit(np.add.outer(unit * levels, easiness, dtype=np.float32))
        self._slopes = self._chances * (1 - self._chances) + np.float32(1e-4)
        chances, slopes = (each[self._level[row], item] for each in (self._chances, self._slopes))

        weight, missed = self._weights[item], cells.value - chances
        self._fit = TwoWay(cells, len(easiness), weight * slopes, self._weights * _RIDGE / 4)
        sums = (np.bincount(codes, weight * missed)[:, None] for codes in (row, item))
        self._of_rows, of_items = self._fit.effects(*sums)
        self._chances += self._slopes * of_items.T
        self._residuals = missed - slopes * (self._of_rows[row, 0] + of_items[item, 0])
        return easiness + of_items[:, 0] - of_items.mean()

    def sums(self, weights: Any) -> Floats:
        seen = to_csr(self._cells, len(self._weights), self._residuals) @ weights
        return self._predicted(weights) + (seen.toarray() if issparse(seen) else seen)

    def moves(self, changes: Singles) -> Singles:
        of_rows, of_items = self._fit.effects(self._widened @ changes)
        weighted = self._slopes * self._weights
        through_fit = of_rows * weighted.sum(axis=1)[self._level, None]
        return self._predicted(changes) + through_fit + (weighted @ of_items)[self._level]

    @property
    def misfit(self) -> Floats:
        """A real model may gain more than others do from easy items, or less: its *tilt*.

        That matters as far as its own items are easier or harder than the rest.
        """
        row, item, n = self._cells.row, self._cells.column, self._cells.n_rows
        slopes, easiness = self._slopes[self._level[row], item], self._easiness
        usual = np.bincount(row, slopes * easiness[item]) / np.bincount(row, slopes)
        distances = easiness[item] - usual[row]
        information = np.bincount(row, slopes * distances**2) + 1e-9
        pulls = self._residuals * distances
        tilts, errors = (
            np.bincount(row, pulls) / information,
            np.bincount(row, pulls**2) / information**2,
        )
        tilts -= np.average(tilts, weights=information)
        spread = max(np.average(tilts**2 * n / max(n - 1, 1) - errors, weights=information), 0)
        believed = spread / (spread + errors + 1e-12)
        weighted = self._slopes * self._weights
        reach = (weighted @ easiness)[self._level] - weighted.sum(axis=1)[self._level] * usual
        return _TILT * np.abs(reach) * np.sqrt((believed * tilts) ** 2 + (1 - believed) * spread)

    def _predicted(self, weights: Any) -> Array:
        at_levels, rises = ((each @ weights)[self._level] for each in (self._chances, self._slopes))
        return at_levels + self._of_rows * rises

    @cached_property
    def _widened(self) -> Any:
        """The residuals, which each row's own effect has made a little too small."""
        n = self._cells.lengths
        factors = np.sqrt(n / (n - 1).clip(min=1))[self._cells.row]
        return as_matrix(self._cells, len(self._weights), factors * self._residuals)


def _fit_roughly(cells: Rows, ability: Floats, easiness: Floats, expected: Floats) -> None:
    """In place, by Newton's steps for the rows and the items in turn."""
    row, item = cells.row, cells.column
    for effects, codes in [(ability, row), (easiness, item)] * _ROUNDS:
        chances = expit(ability[row] + easiness[item])
        departures = effects - (effects.mean() if effects is ability else expected)
        pull = np.bincount(codes, cells.value - chances) - departures / _PRIOR_SD**2
        effects += (pull / (np.bincount(codes, chances * (1 - chances)) + _PRIOR_SD**-2)).clip(
            -1, 1
        )


def _by_exposure(cells: Rows, easiness: Floats) -> Floats:
    """A ridge regression of the items' easiness on which rows were given them (Mundlak 1978)."""
    shares = 1 / np.bincount(cells.column)[cells.column]
    exposure, mean = to_csr(cells, len(easiness), shares).T, easiness.mean()
    damping = np.sqrt(_DAMPING * shares @ shares / cells.n_rows)
    return mean + exposure @ lsqr(exposure, easiness - mean, damping, iter_lim=10)[0]
