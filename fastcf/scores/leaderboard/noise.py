"""How the scores vary over resamples of the items, and the errors and ranks that follow."""

from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.bootstrap.counts import bootstrap_counts
from fastcf.kernels.runtime.threads import even_spans, thread_count
from fastcf.scores.leaderboard.sheets import Complete, Scorer

_CELLS_AT_ONCE, _DRAWS_AT_ONCE = 1_000_000, 10_000_000
_MOST_PAIRS, _FEWEST_RIVALS = 40_000_000, 2000


def effective_number(weights: Floats, clusters: Array) -> float:
    """Of equal clusters that would give the same precision."""
    return float(1 / (np.bincount(clusters, weights) ** 2).sum())


def resampled(
    scorer: Scorer, n_rows: int, weights: Floats, clusters: Array, n_clusters: int, seed: int
) -> Singles:
    """[row, resample]: departures from the scores, scaled so that products sum to covariances."""
    size = scorer.n_resamples
    seeds = np.random.default_rng(seed).integers(2**63, size=size, dtype=np.uint64)
    departures, shares = (
        np.zeros((n_rows, Complete.n_resamples), np.float32),
        weights.astype(np.float32),
    )
    are_single = np.array_equal(clusters, np.arange(n_clusters))
    at_once = _DRAWS_AT_ONCE if isinstance(scorer, Complete) else _CELLS_AT_ONCE
    for span in even_spans(size, max(at_once // max(len(weights), n_clusters, n_rows), 1)):
        counts = bootstrap_counts(seeds[slice(*span)], n_clusters, thread_count(None))
        drawn = (counts if are_single else counts[:, clusters]) * shares
        drawn -= drawn.sum(axis=1, keepdims=True) * shares  # a score is a share of the marks drawn
        departures[:, slice(*span)] = scorer.moves(drawn.T)
    n = effective_number(weights, clusters)
    departures[:, :size] -= departures[:, :size].mean(axis=1, keepdims=True)
    departures *= np.sqrt(n / max(n - 1, 1) / (size - 1))
    return departures


def luck(n_rows: int, rng: np.random.Generator) -> Singles:
    """Departures that are independent, with a variance of 1."""
    draws = rng.standard_normal((n_rows, Complete.n_resamples), np.float32)
    return draws / np.linalg.norm(draws, axis=1, keepdims=True)


class Noise(NamedTuple):
    """A few clusters may agree by luck, so no error is less than single items would give."""

    departures: list[Singles]  # by whole clusters and by single items, or just the one
    own: Floats  # by user, a variance that no other user shares
    df: Floats  # by user
    lasting: Floats  # by user, the part of the variance that more items would not take away

    def scaled(self, factor: float) -> Self:
        if factor == 1:
            return self
        departures = [np.float32(factor) * each for each in self.departures]
        return type(self)(departures, factor**2 * self.own, self.df, factor**2 * self.lasting)

    def plus(self, other: Self) -> Self:
        """Of the sum of independent scores. The degrees of freedom are Satterthwaite's."""
        ways = [0, -1][: max(len(self.departures), len(other.departures))]
        departures = [self.departures[way] + other.departures[way] for way in ways]
        ours, theirs = (each.variances + each.own for each in (self, other))
        df = (ours + theirs) ** 2 / (ours**2 / self.df + theirs**2 / other.df)
        return type(self)(departures, self.own + other.own, df, self.lasting + other.lasting)

    def widened(self, lasting: Singles) -> Self:
        departures = [each + lasting for each in self.departures]
        return self._replace(departures=departures, lasting=self.lasting + _squares(lasting))

    @property
    def variances(self) -> Floats:
        return np.max([_squares(each) for each in self.departures], axis=0)

    def select(self, users: Array | slice) -> Self:
        departures = [each[users] for each in self.departures]
        return type(self)(departures, self.own[users], self.df[users], self.lasting[users])

    def of_gaps(self, others: Self) -> Floats:
        """[one of these users, one of the others]: standard errors."""
        each = (
            _squares(ours)[:, None] + _squares(theirs) - 2 * ours @ theirs.T
            for ours, theirs in zip(self.departures, others.departures, strict=True)
        )
        return np.sqrt(reduce(np.maximum, each).clip(0) + self.own[:, None] + others.own)

    def quantiles(self, tail: float) -> Floats:
        """Student's, by user. A gap takes the larger of its two."""
        distinct, kind = np.unique(self.df.round(6), return_inverse=True)
        return stats.t.isf(tail, distinct)[kind]


def _squares(departures: Singles) -> Floats:
    return np.einsum("ur,ur->u", departures, departures).astype(float)


def surely_apart(scores: Floats, noise: Noise, quantiles: Floats) -> tuple[Array, Array]:
    """By user: how many others are surely ahead of them, and how many surely behind."""
    order = np.argsort(scores, kind="stable")
    places, stands_for = _rivals(len(scores))
    rivals, counts = order[places], np.zeros((2, len(scores)))
    of_rivals, below = noise.select(rivals), np.append(0, stands_for.cumsum())
    # No gap's error passes the sum of two scores' errors, so distant rivals need no product.
    errors = np.sqrt(noise.variances + noise.own)
    for span in even_spans(len(scores), max(_CELLS_AT_ONCE // len(rivals), 64)):
        users = order[slice(*span)]
        reach = quantiles.max() * (errors[users].max() + errors.max())
        first, last = np.searchsorted(
            scores[rivals], scores[users[[0, -1]]] + [-reach, reach + 1e-9]
        )
        near = slice(first, last)
        lead = scores[users, None] - scores[rivals[near]]
        margin = noise.select(users).of_gaps(of_rivals.select(near))
        margin *= np.maximum(quantiles[users, None], quantiles[rivals[near]])
        counts[0, users] = (lead < -margin) @ stands_for[near] + below[-1] - below[last]
        counts[1, users] = (lead > margin) @ stands_for[near] + below[first]
    ahead, behind = (counts + 1e-6).astype(int)
    return ahead, behind


def _rivals(n_users: int) -> tuple[Array, Floats]:
    """Places in the order of the scores, and how many users each stands for.

    On a very large board, only the two ends are taken one by one.
    """
    n = min(n_users, max(_MOST_PAIRS // n_users, _FEWEST_RIVALS))
    ends = np.arange(n // 4)
    middle = np.linspace(len(ends), n_users - len(ends), n - 2 * len(ends) + 1).round().astype(int)
    bounds = np.concatenate([ends, middle, n_users - ends[::-1]])
    return (bounds[:-1] + bounds[1:]) // 2, np.diff(bounds).astype(float)
