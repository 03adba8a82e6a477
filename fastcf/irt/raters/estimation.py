"""Fits items, raters and population together: EM with expectation propagation (Minka 2001).

Each script is treated as a user of its own, whose prior is what all the other scripts say of its
ability less its severity. Its posterior gives the E-step's counts, and the normal that stands in
for it in `network.py`. So a cycle costs the same for any number of raters.

Marks are also alike for reasons that are neither ability nor severity: two of one essay share that
essay's luck, and two by one rater share an impression. Both are discounted as in `repeats.py`.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.data.grouping import group
from fastcf.data.responses import NO_RATER
from fastcf.irt import em
from fastcf.irt.acceleration import Accelerator
from fastcf.irt.expectation import Point, Shard, Statistics, expected_counts
from fastcf.irt.families import SLOPE
from fastcf.irt.grid import Grid
from fastcf.irt.population import AbilitySums, Population
from fastcf.irt.raters.network import Marginals, Normals, RaterNetwork, Sites
from fastcf.irt.raters.panel import DiscountedShard, RatedAnswers
from fastcf.irt.specification import Estimate, Specification
from fastcf.kernels.irt import quadrature
from fastcf.progress import track

_USUAL_SPREAD, _PRIOR_RATERS = 0.5, 1.0  # of severities in logits, and what that belief is worth
_FIRST_CORRELATION = 0.3
_FEWEST_UNRELATED_PAIRS = 20
_LEAST_PRECISION = 1e-6
PATIENCE = 40  # cycles


class Manner(NamedTuple):
    """How the panel as a whole marks."""

    spread: float
    same_item: float  # the correlation of two marks of one answer
    halo: float  # and of two marks by one rater

    def bounded(self) -> "Manner":
        return Manner(max(self.spread, 1e-3), *np.clip(self[1:], 0, 1).tolist())


class RatedResult(NamedTuple):
    result: em.Result
    manner: Manner
    severity: Normals
    linked_sets: Array


def fit(
    sample: Shard,
    ratings: RatedAnswers,
    n_raters: int,
    spec: Specification,
    start: Estimate,
    tol: float,
    max_iter: int,
) -> RatedResult:
    """The cycle that moved least. Where raters all but agree, slopes soar and later ones swing."""
    scripts = _Scripts(sample, ratings, RaterNetwork(ratings, n_raters, spec.family.n_items))
    manner = Manner(_USUAL_SPREAD, *(_FIRST_CORRELATION * scripts.can_tell).tolist())
    estimate, severity = start, np.zeros(n_raters)
    accelerator, linked_sets = Accelerator(objective_is_fixed=False), scripts.network.linked_sets()
    best: RatedResult | None = None
    for iteration in track(range(1, max_iter + 1), "IRT", total=0):
        estimate = estimate._replace(population=_widened(estimate.population, manner.spread))
        expected = scripts.statistics(spec.point(estimate), manner)
        cycle = em.Cycle(spec, estimate, expected, sample.threads)
        point = np.append(estimate.flat(), manner)
        update = np.append(cycle.update().flat(), scripts.learn(manner))
        before, severity = severity, scripts.beliefs.severity.mean
        change = float(np.abs(np.append(update - point, severity - before)).max())
        if best is None or change < best.result.change:
            result = em.Result(spec.nearest(estimate.flat(), start), np.nan, iteration, change)
            best = RatedResult(result, manner, scripts.beliefs.severity, linked_sets)
        if change <= tol or iteration > best.result.n_iter + PATIENCE:
            break
        precision = np.append(cycle.precision(), [n_raters, spec.n_users, spec.n_users])
        point = accelerator.next(point, update, np.sqrt(precision), 0.0)
        estimate = spec.nearest(point[: -len(manner)], start)
        manner = Manner(*point[-len(manner) :].tolist()).bounded()
    assert best is not None
    if best.result.n_iter < iteration or (variance := scripts.network.exact_variances()) is None:
        return best
    return best._replace(severity=Normals(severity, variance))


def _widened(population: Population, spread: float) -> Population:
    """With a grid that holds abilities less severities."""
    centre, unit = population.grid
    return population._replace(grid=Grid(centre, float(np.hypot(unit, spread))))


class _ScriptShard(DiscountedShard):
    """A row for each script, under the priors that it is given."""

    def under(self, point: Point, priors: Normals) -> Sites:
        """Find the posteriors, and return the normals that would have given their moments."""
        grid = point.population.grid
        self._given = grid.priors(priors.mean, np.sqrt(priors.variance))
        self.update(point)
        (mean, variance), prior_mean = self.abilities, grid.abilities(self._given[0])
        precision = (1 / variance - 1 / priors.variance).clip(min=_LEAST_PRECISION)
        return Sites(precision, mean * precision + (mean - prior_mean) / priors.variance)

    def priors(self, population: Population) -> Floats:
        return self._given


class _Scripts:
    """The E-step. It keeps its beliefs, and goes on from them in the next cycle."""

    beliefs: Marginals
    _cavity: Normals | None = None

    def __init__(self, sample: Shard, ratings: RatedAnswers, network: RaterNetwork) -> None:
        self.sample, self.ratings, self.network = sample, ratings, network
        answers, n_items = ratings.answers, len(sample.offsets) - 1
        places = np.arange(len(answers.value), dtype=np.uint32)
        rows = group(ratings.script, answers.column, places, len(network.user), n_items)
        self.shard = _ScriptShard(
            rows._replace(value=answers.value[rows.value]),
            sample.offsets,
            sample.background.select(network.user),
            sample.threads,
            [each[rows.value] for each in ratings.n_alike],
            [0.0, 0.0],
        )
        self._outcome = sample.offsets[answers.column] + answers.value
        self._is_rated = ratings.rater != NO_RATER
        self.can_tell = self._measurable_correlations()

    def _measurable_correlations(self) -> Array:
        """Each is measured against pairs of marks that share neither item nor rater."""
        same_item, same_rater = ((each - 1).sum() / 2 for each in self.ratings.n_alike)
        same_both = self.shard.answers.repeats.sum()
        lengths = self.ratings.answers.lengths
        unrelated = lengths @ (lengths - 1) / 2 - same_item - same_rater + same_both
        return (np.array([same_item, same_rater]) > same_both) & (
            unrelated >= _FEWEST_UNRELATED_PAIRS
        )

    def statistics(self, point: Point, manner: Manner) -> Statistics:
        sample, network = self.sample, self.network
        means, spreads = point.population.priors(sample.background)
        self.shard.correlate(manner[1:])
        at_first = Normals(means[network.user], spreads[network.user] ** 2 + manner.spread**2)
        sites = self.shard.under(point, self._cavity or at_first)
        self.beliefs = network.beliefs(sites, Normals(means, spreads**2), manner.spread)
        self._cavity = self.beliefs.cavity
        self.shard.under(point, self._cavity)
        mean, variance = (each[sample.active] for each in self.beliefs.ability)
        background, n_groups = sample.background.select(sample.active), len(point.population.means)
        sums = AbilitySums.of(background, mean, variance, n_groups)
        return Statistics(expected_counts(self.shard), np.nan, sums)

    def learn(self, old: Manner) -> Manner:
        """The spread follows MacKay's rule, as the items' priors do."""
        mean, variance = self.beliefs.severity
        n_determined = max((1 - variance / old.spread**2).sum() - self.network.team.max() - 1, 0)
        usual = _USUAL_SPREAD / max(np.abs(self.shard.point.items[SLOPE]).mean(), 0.1)
        squares = (mean**2).sum() + _PRIOR_RATERS * usual**2
        spread = float(np.sqrt(squares / (n_determined + _PRIOR_RATERS)))
        return Manner(spread, *self._correlations()).bounded()

    def _correlations(self) -> list[float]:
        """Of two marks' scores for ability, d. Under the model that is 0, and given the data

        E[d d'] = E[d] E[d'] + information * information' * the covariance of what they measure.
        """
        if not self.can_tell.any():
            return [0.0, 0.0]
        shard, script, (family, items, population) = (
            self.shard,
            self.ratings.script,
            self.shard.point,
        )
        scores = family.ability_scores(items, population.nodes)
        informations = family.by_item(np.exp(shard.table) * scores**2)
        score, information = (
            quadrature.expectations(shard.weights, table, script, rows, shard.threads).clip(min=low)
            for table, rows, low in [
                (scores, self._outcome, -np.inf),
                (informations, self.ratings.answers.column, 1e-12),
            ]
        )
        beliefs = self.beliefs
        of_ability = beliefs.follows_ability * np.sqrt(beliefs.ability.variance)[self.network.user]

        def within(sets: Array, shared_error: Floats, counts: Array | float) -> float:
            terms = score, information * shared_error[script], np.sqrt(information)
            means, doubts, scale = (_sum_over_pairs(sets, counts * each) for each in terms)
            return (means + doubts) / scale

        return [
            within(self.ratings.pair, of_ability, 1.0) if self.can_tell[0] else 0.0,
            within(script, np.sqrt(shard.abilities[1]), self._is_rated)
            if self.can_tell[1]
            else 0.0,
        ]


def _sum_over_pairs(sets: Array, values: Floats) -> float:
    """Of the products of two different values in one set."""
    sums = np.bincount(sets, values)
    return float(sums @ sums - values @ values)
