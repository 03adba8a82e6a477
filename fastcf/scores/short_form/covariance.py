"""How items vary with each other and with the total, less what is only the sample's noise.

A search over thousands of sets of items finds that noise if it is there. So the sample's covariance
is blended with that of a factor model, by as much as noise explains of the difference between them
(Ledoit and Wolf 2004).
"""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from fastcf.arrays import Array, Floats, Singles

_MOST_FACTORS = 8  # 4 to 32 did equally well on validation folds of gsm8k's training models
_LEAST_NOISE = 0.02  # of an item's variance, so that duplicates leave the matrix invertible
_PRIOR_USERS = 4  # of a typical item, added to each one's variance


class Covariation(NamedTuple):
    """Of some items' marks, with the total of all items last."""

    means: Floats
    covariance: Floats

    def select(self, items: Array) -> "Covariation":
        places = np.append(items, len(self.means) - 1)
        return Covariation(self.means[places], self.covariance[np.ix_(places, places)])

    def regression(self) -> tuple[Floats, float]:
        """The items' weights in the best linear estimate of the total, and its error's variance."""
        among, with_total = self.covariance[:-1, :-1], self.covariance[-1, :-1]
        weights = np.linalg.solve(among, with_total).astype(float)
        return weights, max(float(self.covariance[-1, -1] - weights @ with_total), 0.0)

    def estimate(self, marks: Array) -> Floats:
        return self.means[-1] + (marks - self.means[:-1]) @ self.regression()[0]


class Covariance:
    """Of all items, held as its parts, since it may have tens of thousands of rows."""

    def __init__(self, marks: Singles, widths: Floats) -> None:
        """`widths` is each item's range of marks."""
        n_users = len(marks)
        self._means = marks.mean(axis=0, dtype=np.float64)
        self._standard = marks - self._means.astype(np.float32)
        squares = np.einsum("ui,ui->i", self._standard, self._standard).astype(float)
        typical = max(np.mean(squares / widths**2) / n_users, 1e-6) * widths**2
        self._spreads = np.sqrt((squares + _PRIOR_USERS * typical) / (n_users + _PRIOR_USERS))
        self._standard /= (self._spreads * np.sqrt(n_users)).astype(np.float32)
        self._loadings = _loadings(self._standard)
        self._noise = (1 - (self._loadings**2).sum(axis=1)).clip(min=_LEAST_NOISE)
        self._trust = 1 - self._shrinkage()
        # What the blend's two products leave of each item's variance of 1.
        of_sample = squares / (n_users * self._spreads**2)
        own = self._trust * (1 - of_sample).clip(min=0) + (1 - self._trust) * self._noise
        self._own = own.clip(min=_LEAST_NOISE / 10)
        self._with_total = self._spreads * self._times(self._spreads)

    @property
    def usefulness(self) -> Floats:
        """The variance of the total that each item explains alone."""
        return (self._with_total / self._spreads) ** 2

    def of(self, items: Array) -> Covariation:
        standard, loadings = self._standard[:, items], self._loadings[items]
        among = self._trust * (standard.T @ standard).astype(float) + np.diag(self._own[items])
        among += (1 - self._trust) * loadings @ loadings.T
        among *= np.outer(self._spreads[items], self._spreads[items])
        edge = self._with_total[items]
        covariance = np.block([[among, edge[:, None]], [edge, self._with_total.sum()]])
        return Covariation(np.append(self._means[items], self._means.sum()), covariance)

    def _times(self, vector: Floats) -> Floats:
        """The blended correlations times a vector."""
        of_sample = self._standard @ vector.astype(np.float32) @ self._standard
        of_factors = self._loadings @ (vector @ self._loadings)
        return self._trust * of_sample + (1 - self._trust) * of_factors + self._own * vector

    def _shrinkage(self) -> float:
        """Over pairs of up to 500 items: what noise would leave the factors, over what is left."""
        some = slice(None, None, -(-len(self._means) // 500))
        standard, loadings, noise = self._standard[:, some], self._loadings[some], self._noise[some]
        left = standard.T @ standard - loadings @ loadings.T
        np.fill_diagonal(left, 0)
        by_chance = (noise.sum() ** 2 - noise @ noise) / len(standard)
        return float(min(by_chance / max((left**2).sum(), 1e-12), 1))


def _loadings(standard: Singles) -> Floats:
    """[item, factor], for the principal components that stand clear of noise."""
    n_users, n_items = standard.shape
    _, roots, axes = randomized_svd(standard, _MOST_FACTORS, n_iter=3, random_state=0)
    strengths, axes = roots.astype(float) ** 2, axes.T.astype(float)
    noise = max(1 - strengths[0] / n_items, _LEAST_NOISE)
    edge = noise * (1 + np.sqrt(n_items / n_users)) ** 2  # of Marchenko and Pastur's law
    n_factors = min(max((strengths > edge).sum(), 1), max(n_users // 10, 1), max(n_items // 10, 1))
    strengths, axes = strengths[:n_factors], axes[:, :n_factors]
    # A component takes in some of each item's own noise (Tipping and Bishop 1999).
    loadings = axes * np.sqrt((strengths - noise).clip(min=0))
    # With few users, loadings differ mostly by chance, so they lean on their mean (James-Stein).
    centre, scatter = loadings.mean(axis=0), loadings.var(axis=0).clip(min=1e-12)
    return centre + (loadings - centre) * (1 - noise / n_users / scatter).clip(min=0.1)
