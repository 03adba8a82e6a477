"""The covariance of the estimates, from the observed information by Louis's (1982) identity.

    observed = E[-Hessian of the complete data] - sum over users of Cov[score of the complete data]

A small bank gets the whole matrix. A large one gets each item's own block, and the uncertainty of
the scale's origin and unit, which is what the other blocks mostly carry. With weights or clusters,
either is the bread of a sandwich: see `sandwich.py`.
"""

from contextlib import suppress
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from fastcf.arrays import Array, Floats
from fastcf.blas import one_blas_thread
from fastcf.irt.fit.blocks import invert
from fastcf.irt.fit.expectation import Point, Sample, Shard, statistics
from fastcf.irt.fit.specification import Estimate, Specification
from fastcf.irt.inference.sandwich import Filling, composition_scores, user_scores
from fastcf.irt.model.families import INTERCEPT, SLOPE
from fastcf.irt.model.families.priors import ItemPriors
from fastcf.irt.model.population import Population
from fastcf.irt.model.sampling import Sampling, few_clusters_factor
from fastcf.kernels.irt.quadrature import NARROW, NODES
from fastcf.kernels.irt.scores import HIGHEST_DEGREE, score_coefficients, score_products
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.sums import summed
from fastcf.kernels.runtime.threads import even_spans
from fastcf.storage.state import Saved

_MOST_PARAMETERS, _MORE_MODES = 1000, 10
_HOPELESS = 1e3  # a factor for errors that stands for infinity
# The whole matrix takes users * parameters ** 2 steps. Past both limits it would outlast the fit.
_MOST_WORK, _MOST_WORK_FOR_AN_ANSWER = 1e9, 600
_SLIGHT_WORK = 3e7  # below this, no term is left out to save time
_NEGLIGIBLE = 0.02  # a term of (posterior variance * slope ** 2) ** degree; errors move under 0.3%


class ItemCovariance(NamedTuple):
    """Of the items' parameters, as `Family` has them: a block for each item, and shared modes.

    The whole matrix is the blocks plus the outer product of each mode with itself.
    The first two modes of a saved summary are how all the items move with the scale's origin and
    with its unit. Without clusters, errors of equated scores from those are about 3% short.
    """

    blocks: Annotated[Floats, Saved("parameters", "parameters", "items")]
    modes: Annotated[Floats, Saved("modes", "parameters", "items")]

    @classmethod
    def of_whole(cls, whole: Floats, free: Array) -> Self:
        """Exactly, with a mode for each `free` parameter."""
        (values, vectors), modes = linalg.eigh(whole), np.zeros((len(whole), *free.shape))
        modes[:, free] = (vectors * np.sqrt(values.clip(min=0))).T
        return cls(np.zeros((len(free), *free.shape)), modes)

    def closer_to(self, whole: Floats, free: Array) -> Self:
        """With the leading modes of what it lacks, such as one school's strength in one topic."""
        items, known = np.nonzero(free)[1], self.modes[:, free]
        lacking = (whole - known.T @ known) * (items[:, None] != items)
        more = self.of_whole(lacking, free).modes[-_MORE_MODES:]
        blocks = self.blocks - np.einsum("mik,mjk->ijk", more, more)
        return type(self)(blocks, np.concatenate([self.modes, more]))

    def with_items(self, blocks: Floats) -> Self:
        """And some more, which share nothing with these."""
        modes = np.pad(self.modes, [(0, 0), (0, 0), (0, blocks.shape[2])])
        return type(self)(np.dstack([self.blocks, blocks]), modes)

    def variances(self, gradients: Floats) -> Floats:
        """Of the functions that have these gradients: [function, parameter, item]."""
        own = np.einsum("fik,ijk,fjk->f", gradients, self.blocks, gradients, optimize=True)
        shared = np.tensordot(gradients, self.modes, ([1, 2], [1, 2]))
        return (own + (shared**2).sum(axis=1)).clip(min=0)


class Errors(NamedTuple):
    items: Floats  # of the reported parameters: [parameter, item]
    population: Floats  # of the means, the logs of the spreads, and the coefficients
    exposure: float  # of the standard deviation of ability that it explains
    covariance: ItemCovariance
    whole: Floats | None  # the same between all the free parameters, if it was worked out


class _Covariances(NamedTuple):
    items: ItemCovariance
    population: Floats  # only the variances
    exposure: Floats  # of its coefficients, with the scale held
    whole: Floats | None = None


def standard_errors(
    sample: Sample,
    spec: Specification,
    estimate: Estimate,
    unit_error: float = 0.0,
    sampling: Sampling | None = None,
) -> Errors:
    """What is held has an error of zero. `unit_error` is as in `Thinness`."""
    information = _Information(sample, spec, estimate, sampling or Sampling())
    n_free, n_users = int(spec.free.sum()), spec.n_users
    most = max(_MOST_WORK, _MOST_WORK_FOR_AN_ANSWER * information.counts.sum())
    covariances = None
    with one_blas_thread():  # its sums would depend on the thread count
        if 0 < n_free <= _MOST_PARAMETERS and n_users * n_free**2 <= most:
            with suppress(linalg.LinAlgError):  # not a strict maximum: something is not identified
                covariances = information.from_whole_matrix()
        (blocks, modes), of_population, of_exposure, whole = (
            covariances or information.from_blocks()
        )
        if len(of_exposure):
            of_population += information.of_composition()
    of_population += spec.free_in_population * (unit_error * _by_unit(estimate.population)) ** 2
    for_items, for_population = information.few_clusters_factors()
    of_items = (blocks + np.einsum("mik,mjk->ijk", modes, modes)) * for_items**2
    return Errors(
        spec.family.reported_errors(estimate.items, of_items),
        np.sqrt(of_population) * for_population,
        estimate.population.exposure.sd_error(of_exposure, spec.census) * for_items,
        ItemCovariance(blocks * for_items**2, modes * for_items),
        None if whole is None else whole * for_items**2,
    )


class _Information:
    def __init__(
        self, sample: Sample, spec: Specification, estimate: Estimate, sampling: Sampling
    ) -> None:
        self.sample, self.spec, self.sampling, self.point = (
            sample,
            spec,
            sampling,
            spec.point(estimate),
        )
        family, items, population = self.point
        self.counts = sample.total(statistics, self.point).counts
        self.derivatives = family.derivatives(items, population.nodes, self.counts, sample.threads)
        prior = estimate.prior.for_intervals() if spec.priors else None
        self.priors = ItemPriors(prior, family, population, self.counts, spec.free)
        self.of_population = population.information(spec.census, spec.priors)
        self.filling = (
            None if sampling.is_simple else Filling(sample, self.point, sampling, user_scores)
        )

    def few_clusters_factors(self) -> tuple[float, Floats]:
        """For the items and the population. A group is measured against the reference group."""
        spec, free = self.spec, self.spec.free_in_population
        if self.filling is None:
            return 1.0, np.ones(len(free))
        overall, by_group = self.filling.squared_shares, self.filling.squared_shares_by_group
        by_group = np.maximum(by_group, by_group[spec.census.reference] * (not spec.is_anchored))
        shares = np.concatenate([by_group, by_group, np.full(spec.census.x.shape[1], overall)])
        for_items = min(float(few_clusters_factor(overall)), _HOPELESS)
        return for_items, np.where(free, few_clusters_factor(shares), 1.0)

    def from_whole_matrix(self) -> _Covariances:
        spec, free = self.spec, self.spec.free_in_population
        rows, items = np.nonzero(spec.free)
        same_item, n = items[:, None] == items, len(rows)
        # The priors' means are learned too, so they say nothing about a shift common to all items.
        kinds = spec.family.kinds[rows]
        shared = self.priors.weight[rows, items % self.priors.weight.shape[1]]
        totals = np.bincount(kinds, shared)[kinds] * (1 + 1 / np.bincount(kinds)[kinds]) + 1e-300
        shared = shared * ~(spec.unit_is_held & (kinds == SLOPE)) / np.sqrt(totals)
        of_priors = same_item * self.priors.precision()[rows[:, None], rows, items]
        of_priors -= (kinds[:, None] == kinds) * np.outer(shared, shared)
        of_items = same_item * self.derivatives.observed[rows[:, None], rows, items] + of_priors
        complete = linalg.block_diag(of_items, self.of_population[np.ix_(free, free)])

        is_slight = spec.n_users * n**2 <= _SLIGHT_WORK
        missing = self.sample.total(_missing_from_all, self.point, spec.free, free, is_slight)
        inverse = linalg.cho_solve(linalg.cho_factor(complete - missing), np.eye(len(missing)))
        if self.filling is not None:
            filling = self.filling.whole(np.flatnonzero(np.append(spec.free, free)))
            filling[:n, :n] += of_priors
            inverse = inverse @ filling @ inverse
        blocks, variances = np.zeros_like(self.derivatives.fisher), np.zeros(len(free))
        variances[free] = inverse.diagonal()[n:]
        i, j = np.nonzero(same_item)
        blocks[rows[i], rows[j], items[i]] = inverse[i, j]
        # What two items have in common is taken as the scale's, by least squares.
        shapes = self._scale_modes(1.0, 1.0)[:, rows, items]
        in_common = ((shapes @ (inverse[:n, :n] * ~same_item)) * shapes).sum(axis=1)
        sizes = ((shapes**2 @ ~same_item) * shapes**2).sum(axis=1)
        modes = self._scale_modes(*(in_common / sizes.clip(min=1e-300)).clip(min=0))
        blocks -= np.einsum("mik,mjk->ijk", modes, modes)
        return _Covariances(
            ItemCovariance(blocks, modes), variances, self._of_exposure(inverse), inverse[:n, :n]
        )

    def from_blocks(self) -> _Covariances:
        spec, free, precision = self.spec, self.spec.free, self.priors.precision()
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

        (origin, unit), n_groups = self._scale_variances(), len(spec.census.n)
        of_population = self._population_covariance()
        if self.filling is not None:
            of_items, filling = self.filling.blocks()
            blocks = np.einsum("ijk,jlk,lmk->imk", blocks, of_items + precision, blocks)
            plain, of_population = of_population, of_population @ filling @ of_population
            if not spec.is_anchored:
                own = spec.census.reference + np.array([0, n_groups])
                design_effects = of_population[own, own] / plain[own, own].clip(min=1e-300)
                origin, unit = design_effects * [origin, unit]
        covariance = ItemCovariance(blocks, self._scale_modes(origin, unit))
        return _Covariances(
            covariance,
            self._on_convention(of_population, origin, unit),
            self._of_exposure(of_population),
        )

    def of_composition(self) -> Floats:
        """What the population's variances gain, since another sample has other exposures."""
        plain = self.point.population.unexposed().information(self.spec.census, self.spec.priors)
        filling = Filling(self.sample, self.point, self.sampling, composition_scores)
        inverse = linalg.pinvh(plain)
        return self._on_convention(inverse @ filling.whole(np.arange(len(plain))) @ inverse, 0, 0)

    def _of_exposure(self, covariance: Floats) -> Floats:
        first = len(covariance) - len(self.point.population.exposure.coefficients)
        return covariance[first:, first:]

    def _scale_modes(self, origin: float, unit: float) -> Floats:
        """How the items move with one standard error of the scale's origin, and of its unit."""
        free, slope = self.spec.free, self.point.items[SLOPE]
        modes = np.zeros((2, *free.shape))
        modes[0] = (free & self.point.family.is_intercept) * slope * np.sqrt(origin)
        modes[1, SLOPE] = free[SLOPE] * slope * np.sqrt(unit)
        return modes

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

    def _population_covariance(self) -> Floats:
        """With the items taken as known."""
        is_held = self.point.population.is_one_normal and not self.spec.free_in_population.any()
        if is_held and self.filling is None:
            return np.zeros((2, 2))
        missing = self.sample.total(_missing_from_population, self.point)
        with suppress(linalg.LinAlgError):  # which is far quicker where there are many groups
            return linalg.cho_solve(
                linalg.cho_factor(self.of_population - missing), np.eye(len(missing))
            )
        return linalg.pinvh(self.of_population - missing)

    def _on_convention(self, covariance: Floats, origin: float, unit: float) -> Floats:
        """The population's variances, once the scale is moved back to its convention."""
        spec, population, free = self.spec, self.point.population, self.spec.free_in_population
        n_groups, reference = len(population.means), spec.census.reference
        by_origin = np.arange(len(free)) < n_groups
        by_unit = _by_unit(population)
        if spec.is_anchored:
            return free * (covariance.diagonal().clip(0) + by_origin * origin + by_unit**2 * unit)
        jacobian = np.eye(len(free))
        jacobian[:, reference] -= by_origin
        jacobian[:, n_groups + reference] -= by_unit * spec.has_unit_spread
        return free * np.einsum("ij,ij->i", sparse.csr_array(jacobian) @ covariance, jacobian).clip(
            0
        )


def _by_unit(population: Population) -> Floats:
    """How the means, the logs of the spreads and the coefficients grow with the log of the unit."""
    return np.concatenate([population.means, np.ones_like(population.means), population.regression])


def _scores(point: Point, rows: Array) -> Floats:
    """[outcome, parameter, node], for some of the parameters."""
    scores = point.family.scores(point.items, point.population.nodes)
    out = aligned((scores.shape[1], len(rows), len(NODES)), np.float64)
    out[:] = scores[rows].swapaxes(0, 1)
    return out


def _mean_score_products(shard: Shard, rows: Array) -> Floats:
    scores, by_user = _scores(shard.point, rows), shard.by_user
    if discount := shard.discount(shard.point.family):
        scores, by_user = scores[discount.repeats.outcome], discount.repeats.by_user
    products = score_products(
        by_user,
        shard.sum_spans,
        shard.weighted_posteriors(0.5),
        scores.reshape(-1, len(NODES)),
        len(rows),
        shard.threads,
    )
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
        terms = score_coefficients(
            by_user, shard.weights, scores, positions, degrees, (first, last)
        )
        if shard.is_weighted:
            terms *= np.sqrt(shard.background.weight[first:last]).repeat(degrees[first:last])[
                :, None
            ]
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
    n_sparse, total = 2 * len(shard.point.population.means), 0
    for of_degree in terms:  # the groups' columns are sparse, and the covariates' are not
        groups, covariates = of_degree[:, :n_sparse], of_degree[:, n_sparse:].toarray()
        across = groups.T @ covariates
        total += np.block(
            [[(groups.T @ groups).toarray(), across], [across.T, covariates.T @ covariates]]
        )
    return np.asarray(total)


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
    root = np.sqrt(background.weight)
    return [
        population.by_parameter(background, root * by_mean, root * by_spread)
        for by_mean, by_spread in zip([linear / spread, 0 * linear], square, strict=True)
    ]
