"""The covariance of the estimates, from the observed information by Louis's (1982) identity.

    observed = E[-Hessian of the complete data] - sum over users of Cov[score of the complete data]

A small bank gets the whole matrix. A large one gets each item's own block, and the uncertainty of
the scale's origin and unit, which is what the other blocks mostly carry.
"""

from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from threadpoolctl import ThreadpoolController

from fastcf.arrays import Array, Floats
from fastcf.irt import population as populations
from fastcf.irt.expectation import Point, Sample, Shard, statistics
from fastcf.irt.families import INTERCEPT, SLOPE
from fastcf.irt.families.priors import ItemPriors
from fastcf.irt.population import Population
from fastcf.irt.specification import Estimate, Specification
from fastcf.kernels.irt.blocks import invert
from fastcf.kernels.irt.quadrature import NARROW, NODES
from fastcf.kernels.irt.scores import HIGHEST_DEGREE, score_coefficients, score_products
from fastcf.kernels.runtime.sums import summed
from fastcf.kernels.runtime.threads import even_spans

_MOST_PARAMETERS = 1000
# The whole matrix takes users * parameters ** 2 steps. Past both limits it would outlast the fit.
_MOST_WORK, _MOST_WORK_FOR_AN_ANSWER = 1e9, 600
_SLIGHT_WORK = 3e7  # below this, no term is left out to save time
_NEGLIGIBLE = 0.02  # a term of (posterior variance * slope ** 2) ** degree; errors move under 0.3%


class Errors(NamedTuple):
    items: Floats  # of the reported parameters: [parameter, item]
    population: Floats  # of the means, the logs of the spreads, and the coefficients


def standard_errors(
    sample: Sample, spec: Specification, estimate: Estimate, unit_error: float = 0.0
) -> Errors:
    """What is held has an error of zero. `unit_error` is as in `Thinness`."""
    information = _Information(sample, spec, estimate)
    n_free, n_users = int(spec.free.sum()), spec.n_users
    most = max(_MOST_WORK, _MOST_WORK_FOR_AN_ANSWER * information.counts.sum())
    covariances = None
    with _one_blas_thread():  # its sums would depend on the thread count
        if 0 < n_free <= _MOST_PARAMETERS and n_users * n_free**2 <= most:
            with suppress(linalg.LinAlgError):  # not a strict maximum: something is not identified
                covariances = information.from_whole_matrix()
        of_items, of_population = covariances or information.from_blocks()
    of_population += spec.free_in_population * (unit_error * _by_unit(estimate.population)) ** 2
    return Errors(spec.family.reported_errors(estimate.items, of_items), np.sqrt(of_population))


class _Information:
    def __init__(self, sample: Sample, spec: Specification, estimate: Estimate) -> None:
        self.sample, self.spec, self.point = sample, spec, spec.point(estimate)
        family, items, population = self.point
        self.counts = sample.total(statistics, self.point).counts
        self.derivatives = family.derivatives(items, population.nodes, self.counts, sample.threads)
        prior = estimate.prior.for_intervals() if spec.priors else None
        self.priors = ItemPriors(prior, family, population, self.counts, spec.free)
        self.of_population = populations.information(population, spec.census, spec.priors)

    def from_whole_matrix(self) -> tuple[Floats, Floats]:
        spec, free = self.spec, self.spec.free_in_population
        rows, items = np.nonzero(spec.free)
        same_item = items[:, None] == items
        own = (self.derivatives.observed + self.priors.precision())[rows[:, None], rows, items]
        # The priors' means are learned too, so they say nothing about a shift common to all items.
        kinds = spec.family.kinds[rows]
        shared = self.priors.weight[rows, items % self.priors.weight.shape[1]]
        shared = shared * ~(spec.unit_is_held & (kinds == SLOPE)) / (np.bincount(kinds)[kinds] + 1)
        of_items = same_item * own - (kinds[:, None] == kinds) * shared
        complete = linalg.block_diag(of_items, self.of_population[np.ix_(free, free)])

        is_slight = spec.n_users * len(rows) ** 2 <= _SLIGHT_WORK
        missing = self.sample.total(_missing_from_all, self.point, spec.free, free, is_slight)
        inverse = linalg.cho_solve(linalg.cho_factor(complete - missing), np.eye(len(missing)))
        i, j = np.nonzero(same_item)
        blocks, variances = np.zeros_like(self.derivatives.fisher), np.zeros(len(free))
        blocks[rows[i], rows[j], items[i]] = inverse[i, j]
        variances[free] = inverse.diagonal()[len(rows) :]
        return blocks, variances

    def from_blocks(self) -> tuple[Floats, Floats]:
        free, precision = self.spec.free, self.priors.precision()
        rows = np.flatnonzero(free.any(axis=1))
        information = self.derivatives.observed + precision
        if len(rows):
            scores = _scores(self.point, rows)
            squares = np.einsum("ciq,cjq->cij", scores * self.counts[:, None], scores)
            missing = squares - self.sample.total(_mean_score_products, self.point, rows)
            information[np.ix_(rows, rows)] -= self.point.family.by_item(missing).transpose(1, 2, 0)
        blocks, log_determinants = invert(information, free)
        if (indefinite := np.isnan(log_determinants)).any():
            rough = invert(self.derivatives.fisher + precision, free).blocks
            blocks = np.where(indefinite, rough, blocks)

        origin, unit = self._scale_variances()
        slope, levels = self.point.items[SLOPE], free & self.point.family.is_intercept
        blocks += levels[:, None] * levels * slope**2 * origin
        blocks[SLOPE, SLOPE] += free[SLOPE] * slope**2 * unit
        return blocks, self._population_variances(origin, unit)

    def _scale_variances(self) -> tuple[float, float]:
        """How uncertain the scale's origin and unit are: the users pin them, or the anchors."""
        spec, (family, items, population) = self.spec, self.point
        if not spec.is_anchored:
            n_users = spec.census.n[spec.census.reference]
            return population.spreads[spec.census.reference] ** 2 / n_users, 1 / (2 * n_users)
        anchors, fisher = ~spec.free[INTERCEPT] * items[SLOPE] ** 2, self.derivatives.fisher
        levels = family.is_intercept * family.is_intercept.T
        origin, unit = np.einsum("ij,ijk,k", levels * 1.0, fisher, anchors), fisher[0, 0] @ anchors
        return 1 / max(origin, 1e-9), 1 / max(unit, 1e-9)

    def _population_variances(self, origin: float, unit: float) -> Floats:
        """With the items taken as known, and then the scale moved back to its convention."""
        spec, population, free = (
            self.spec,
            self.point.population,
            self.spec.free_in_population,
        )
        if population.is_one_normal and not free.any():
            return np.zeros(2)
        missing = self.sample.total(_missing_from_population, self.point)
        covariance = linalg.pinvh(self.of_population - missing)
        n_groups, reference = len(population.means), spec.census.reference
        by_origin = np.arange(len(free)) < n_groups
        by_unit = _by_unit(population)
        if spec.is_anchored:
            return free * (covariance.diagonal().clip(0) + by_origin * origin + by_unit**2 * unit)
        jacobian = np.eye(len(free))
        jacobian[:, reference] -= by_origin
        jacobian[:, n_groups + reference] -= by_unit * spec.has_unit_spread
        return free * np.einsum("ij,ij->i", jacobian @ covariance, jacobian).clip(0)


def _by_unit(population: Population) -> Floats:
    """How the means, the logs of the spreads and the coefficients grow with the log of the unit."""
    return np.concatenate(
        [population.means, np.ones_like(population.means), population.coefficients]
    )


def _scores(point: Point, rows: Array) -> Floats:
    """[outcome, parameter, node], for some of the parameters."""
    scores = point.family.scores(point.items, point.population.nodes)
    return np.ascontiguousarray(scores.transpose(1, 0, 2)[:, rows])


def _mean_score_products(shard: Shard, rows: Array) -> Floats:
    scores, by_user = _scores(shard.point, rows), shard.by_user
    if discount := shard.discount(shard.point.family):
        scores, by_user = scores[discount.repeats.outcome], discount.repeats.by_user
    arguments = by_user, shard.sum_spans, shard.weights, scores.reshape(-1, len(NODES))
    products = score_products(*arguments, len(rows), shard.threads)
    if discount:
        products = discount.weights.T @ products.reshape(len(products), -1)
    return products.reshape(-1, len(rows), len(rows))


def _missing_from_all(shard: Shard, free: Array, free_in_population: Array, exact: bool) -> Floats:
    """The sum of Cov[score], over the free parameters of the items and then of the population."""
    family, items, population = shard.point
    rows = np.flatnonzero(free.any(axis=1))
    columns = np.where(free, np.cumsum(free).reshape(free.shape) - 1, -1)
    positions = np.ascontiguousarray(columns[rows].T[family.item_of_outcome])
    scores, by_user = _scores(shard.point, rows), shard.by_user
    if discount := shard.discount(family):
        scores = discount.weights @ scores.reshape(len(scores), -1)
        positions, by_user = positions[discount.repeats.outcome], discount.repeats.by_user
    scores = scores.reshape(-1, len(NODES))

    variance = shard.summary[2]
    bend = (variance * population.grid.unit**2 * np.mean(items[SLOPE] ** 2)).clip(1e-9, 0.9)
    needed = HIGHEST_DEGREE if exact else np.ceil(np.log(_NEGLIGIBLE) / np.log(bend))
    # A narrow posterior has negative weights, and no orthonormal polynomials of high degree.
    degrees = np.where(variance < NARROW**2, 2, np.clip(needed, 2, HIGHEST_DEGREE)).astype(np.int64)
    degrees *= shard.answers.lengths > 0

    def part(first: int, last: int) -> Floats:
        arguments = by_user, shard.weights, scores, positions, degrees
        terms = score_coefficients(*arguments, (first, last))
        if free_in_population.any():
            users = first + np.flatnonzero(degrees[first:last])
            starts = np.cumsum(degrees[users]) - degrees[users]
            more = np.zeros((len(terms), free_in_population.sum()))
            for k, of_degree in enumerate(_population_coefficients(shard, users)):
                more[starts + k] = of_degree[:, np.flatnonzero(free_in_population)].toarray()
            terms = np.hstack([terms, more])
        return terms.T @ terms

    size = free.sum() + free_in_population.sum()
    return summed(part, even_spans(len(degrees), max(2**17 // size, 256)), shard.threads)


def _missing_from_population(shard: Shard) -> Floats:
    terms = _population_coefficients(shard, np.flatnonzero(shard.answers.lengths))
    return np.sum([(of_degree.T @ of_degree).toarray() for of_degree in terms], axis=0)


def _population_coefficients(shard: Shard, users: Array) -> list[sparse.csr_array]:
    """The population's scores in each posterior's orthonormal polynomials of degree 1 and 2.

    With r = (ability - prior mean) / spread, a mean's score is r / spread, and a log spread's is
    r ** 2 - 1.
    """
    population, background = shard.point.population, shard.background.select(users)
    (prior_mean, spread), (mean, variance) = population.priors(background), shard.summary[1:, users]
    raw = (shard.weights[users] @ np.vander(NODES, 5, increasing=True)).T
    third = raw[3] - 3 * mean * variance - mean**3
    fourth = raw[4] - 4 * mean * third - 6 * mean**2 * variance - mean**4
    centre, unit = population.grid
    r, step = (centre + unit * mean - prior_mean) / spread, unit / spread
    linear = step * np.sqrt(variance)
    square = [
        2 * r * linear + step**2 * third / np.sqrt(variance),
        step**2 * np.sqrt((fourth - variance**2 - third**2 / variance).clip(0)),
    ]
    shape = len(users), len(population.means)
    member = sparse.csr_array(
        (np.ones(len(users)), (np.arange(len(users)), background.group)), shape
    )
    return [
        sparse.hstack(
            [
                member * by_mean[:, None],
                member * by_spread[:, None],
                background.covariates * by_mean[:, None],
            ],
            format="csr",
        )
        for by_mean, by_spread in zip([linear / spread, 0 * linear], square, strict=True)
    ]


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()  # finding them takes longer than a small fit


def _one_blas_thread() -> AbstractContextManager[Any]:
    return _thread_pools().limit(limits=1, user_api="blas")
