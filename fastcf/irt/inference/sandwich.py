"""The middle of the sandwich covariance of a weighted or clustered sample (Binder 1983).

    covariance = information^-1 (sum over clusters of total total') information^-1

A total is the weighted sum of a cluster's users' scores, and without clusters each user is one.
Totals have a column for each parameter of each item, and then for the population's means, the logs
of its spreads, and its coefficients.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastcf.arrays import Array, Floats
from fastcf.irt.fit.expectation import Point, Sample, Shard
from fastcf.irt.model.sampling import Sampling, cluster_sizes, squared_shares
from fastcf.kernels.irt import quadrature
from fastcf.kernels.runtime.threads import even_spans

_CELLS_AT_ONCE = 2**21

Scores = Callable[[Shard], sparse.csr_array]  # [user, column]


class Filling:
    """Sums of products of the totals, in the shape that each kind of error needs."""

    def __init__(self, sample: Sample, point: Point, sampling: Sampling, scores: Scores) -> None:
        self._sample, self._point, self._scores, self._shares = sample, point, scores, None
        n_groups = len(point.population.means)
        # As `few_clusters_factor` takes them: among all the users, and in each group.
        self.squared_shares, self.squared_shares_by_group = 0.0, np.zeros(n_groups)
        if sampling.n_clusters:
            sizes = sample.total(_cluster_sizes, None, (sampling.n_clusters, n_groups))
            self._shares = (sizes / sizes.sum(axis=0).clip(min=1e-300)).tocsr()
            self.squared_shares, self.squared_shares_by_group = squared_shares(sizes)

    def whole(self, columns: Array) -> Floats:
        return self._sum(partial(_products, columns=columns))

    def blocks(self) -> tuple[Floats, Floats]:
        """Within each item, as [parameter, parameter, item]; and within the population."""
        return self._sum(partial(_block_products, shape=self._point.items.shape))

    def _sum(self, products: Callable[[sparse.csr_array], Any]) -> Any:
        if self._shares is None:
            return self._sample.total(_products_by_user, self._point, self._scores, products)
        return products(
            self._sample.total(_cluster_totals, self._point, self._scores, self._shares)
        )


def _cluster_sizes(shard: Shard, shape: tuple[int, int]) -> sparse.csr_array:
    return cluster_sizes(shard.background.select(shard.active), shape)


def _products_by_user(
    shard: Shard, scores: Scores, products: Callable[[sparse.csr_array], Any]
) -> Any:
    return products(sparse.diags_array(shard.background.weight) @ scores(shard))


def _cluster_totals(shard: Shard, scores: Scores, shares: sparse.csr_array) -> sparse.csr_array:
    """A cluster draws its group's estimates towards it, which Bell and McCaffrey (2002) undo."""
    users, n_users = shard.background, shard.answers.n_rows
    left_to_others = 1 - shares[users.cluster, users.group]
    weight = users.weight / np.sqrt(left_to_others.clip(min=1e-2))
    members = weight, (users.cluster, np.arange(n_users))
    return sparse.csr_array(members, (shares.shape[0], n_users)) @ scores(shard)


def user_scores(shard: Shard) -> sparse.csr_array:
    """The gradient of each user's log-likelihood is the posterior mean of the complete data's."""
    (family, items, population), evidence = shard.point, shard.evidence().tocoo()
    users, outcomes = evidence.coords
    places, shape = (users, family.item_of_outcome[outcomes]), (evidence.shape[0], family.n_items)
    parts = []
    for scores in family.scores(items, population.nodes):
        table = np.ascontiguousarray(scores)
        means = quadrature.expectations(shard.weights, table, users, outcomes, shard.threads)
        parts.append(sparse.csr_array((evidence.data * means, places), shape))

    (prior_mean, spread), (mean, variance) = population.priors(shard.background), shard.abilities
    is_active = shard.answers.lengths > 0
    by_mean = is_active * (mean - prior_mean) / spread**2
    by_spread = is_active * (((mean - prior_mean) ** 2 + variance) / spread**2 - 1)
    parts.append(population.by_parameter(shard.background, by_mean, by_spread))
    return sparse.hstack(parts, format="csr")


def composition_scores(shard: Shard) -> sparse.csr_array:
    """Only the population's, of the part of each user's ability that their exposure explains."""
    population, users = shard.point.population, shard.background
    leads = users.exposure @ population.exposure.coefficients
    squares = (shard.answers.lengths > 0) * (leads**2 - population.exposure.variances[users.group])
    variances = population.spreads[users.group] ** 2
    return population.unexposed().by_parameter(users, leads / variances, squares / variances)


def _products(totals: sparse.csr_array, columns: Array) -> Floats:
    totals, products = totals[:, columns], np.zeros((len(columns), len(columns)))
    for first, last in even_spans(totals.shape[0], max(_CELLS_AT_ONCE // len(columns), 1)):
        dense = totals[first:last].toarray()
        products += dense.T @ dense
    return products


def _block_products(totals: sparse.csr_array, shape: tuple[int, int]) -> tuple[Floats, Floats]:
    size, n_items = shape
    rows = [totals[:, row * n_items : (row + 1) * n_items] for row in range(size)]
    of_population = totals[:, size * n_items :]
    blocks = np.array([[(one * other).sum(axis=0) for other in rows] for one in rows])
    return blocks, (of_population.T @ of_population).toarray()
