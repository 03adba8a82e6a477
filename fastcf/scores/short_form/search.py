"""Which items best predict the total: a greedy start, then swaps, then shakes and more swaps."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.scores.short_form.covariance import Covariance

_CANDIDATES = 1000
_SHAKES = 20  # on validation folds of gsm8k and ecpe, up to 100 did no better
_WORK = 3e9  # multiplications, after which a search keeps the best that it has


class Quotas(NamedTuple):
    members: Array  # [skill, item], of booleans
    needs: Array  # the fewest items of each skill
    support: Floats  # by item: 1 if enough users answered it, and otherwise their share of that

    def vouched(self, items: Array, fewest: int) -> Array:
        """Those with full support, in their order; or the best supported, if those are too few."""
        support = self.support[items]
        return items[support >= np.sort(support)[-min(fewest, len(items))]]


def choose(covariance: Covariance, n: int, quotas: Quotas, rng: np.random.Generator) -> Array:
    """The codes of `n` items, ascending."""
    pool = _candidates(covariance.usefulness, n, quotas)
    matrix, quotas = (
        covariance.of(pool).covariance,
        quotas._replace(members=quotas.members[:, pool]),
    )
    search = _Selection(matrix, quotas, int(_WORK / (n * len(pool) * (n + 50))))
    best, explained = search.improved(search.greedy(n))
    for _ in range(_SHAKES):
        if search.steps_left > 0 and n < len(pool):
            other, gain = search.improved(search.shaken(best, rng))
            best, explained = (other, gain) if gain > explained else (best, explained)
    return np.sort(pool[best])


def _candidates(usefulness: Floats, n: int, quotas: Quotas) -> Array:
    """The items that are best alone, overall and within each skill."""
    order = np.argsort(-usefulness, kind="stable")
    size = max(_CANDIDATES, 2 * n)
    best = [
        quotas.vouched(order[own[order]], need)[: need * size // n]
        for own, need in zip(quotas.members, quotas.needs, strict=True)
        if need
    ]
    return np.unique(np.concatenate([quotas.vouched(order, n)[:size], *best]))


class _Selection:
    def __init__(self, matrix: Floats, quotas: Quotas, steps: int) -> None:
        self.among, self.with_total = matrix[:-1, :-1], matrix[-1, :-1]
        self.quotas, self.steps_left = quotas, steps

    def greedy(self, n: int) -> Array:
        """Add the item that explains most of what is left, as a pivoted Cholesky factor grows."""
        (members, needs, _), chosen = self.quotas, np.empty(n, np.intp)
        variances, with_total = self.among.diagonal().copy(), self.with_total.copy()
        factor, is_free = np.empty((n, len(variances))), np.ones(len(variances), bool)
        for k in range(n):
            short = (needs - members[:, chosen[:k]].sum(axis=1)).clip(min=0)
            allowed = is_free if short.sum() < n - k else is_free & members[short > 0].any(axis=0)
            gains = np.where(allowed, with_total**2 / variances.clip(min=1e-300), -1)
            chosen[k] = item = gains.argmax()
            root, is_free[item] = np.sqrt(variances[item]), False
            factor[k] = (self.among[item] - factor[:k, item] @ factor[:k]) / root
            with_total -= factor[k] * (with_total[item] / root)
            variances -= factor[k] ** 2
            with_total[~is_free] = 0
        return chosen

    def improved(self, chosen: Array) -> tuple[Array, float]:
        """Make the best swap until none helps. Return the items and the variance they explain."""
        while True:
            rows = self.among[chosen]
            inverse = np.linalg.inv(rows[:, chosen])
            slopes, weights = inverse @ rows, inverse @ self.with_total[chosen]
            explained = float(weights @ self.with_total[chosen])
            # Each item's variance, and covariance with the total, given all the chosen but one.
            precision = inverse.diagonal()[:, None]
            variances = self.among.diagonal() - (rows * slopes).sum(axis=0) + slopes**2 / precision
            with_total = self.with_total - weights @ rows + slopes * (weights[:, None] / precision)
            variances[:, chosen] = 1
            gains = with_total**2 / variances - weights[:, None] ** 2 / precision
            gains[~self._swaps(chosen)] = 0
            out, item = np.unravel_index(gains.argmax(), gains.shape)
            self.steps_left -= 1
            if self.steps_left < 0 or gains[out, item] <= 1e-9 * explained:
                return chosen, explained
            chosen[out] = item

    def shaken(self, chosen: Array, rng: np.random.Generator) -> Array:
        """A copy with a quarter of the items swapped at random."""
        chosen = chosen.copy()
        for out in rng.permutation(len(chosen))[: len(chosen) // 4 + 1]:
            if len(options := np.flatnonzero(self._swaps(chosen)[out])):
                chosen[out] = rng.choice(options)
        return chosen

    def _swaps(self, chosen: Array) -> Array:
        """Which are allowed: [item going out, item coming in]."""
        members, needs, _ = self.quotas
        tight = members[members[:, chosen].sum(axis=1) <= needs].astype(np.float32)
        allowed = tight[:, chosen].T @ (1 - tight) == 0
        allowed[:, chosen] = False
        return allowed
