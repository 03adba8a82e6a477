"""The E-step for marks that raters gave, by expectation propagation (Minka 2001).

Each script is treated as a user of its own, whose prior is what all the other scripts say of its
ability less its severity. Its posterior gives the E-step's counts, and the normal that stands in
for it in `network.py`. So a cycle costs the same for any number of raters.

Marks are also alike for reasons that are neither ability nor severity: two of one essay share that
essay's luck, and two by one rater share an impression. Both are discounted as in `repeats.py`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats
from fastcf.data.grouping import group
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import NO_RATER
from fastcf.irt.fit import em
from fastcf.irt.fit.expectation import (
    Point,
    Shard,
    Statistics,
    expected_counts,
    softened,
)
from fastcf.irt.fit.raters.network import Marginals, Normals, RaterNetwork, Sites
from fastcf.irt.fit.raters.panel import DiscountedShard, Panel, RatedAnswers
from fastcf.irt.fit.raters.scoring import RatedShard
from fastcf.irt.fit.specification import Estimate, Specification
from fastcf.irt.model.families import SLOPE
from fastcf.irt.model.grid import Grid
from fastcf.irt.model.population import AbilitySums, Population
from fastcf.irt.model.users import Users
from fastcf.kernels.irt import quadrature

_USUAL_SPREAD, _PRIOR_RATERS = 0.5, 1.0  # of severities in logits, and what that belief is worth
_FIRST_CORRELATION = 0.3
_FEWEST_UNRELATED_PAIRS = 20
_LEAST_PRECISION = 1e-6
# Where raters all but agree, the model's own misfit limits their severities. On simulated essays,
# intervals covered 74% with a floor of 0.05, 82% with 0.3, and 92% or more with this.
_LEAST_NOISE = 0.6
PATIENCE = 40  # cycles


class PanelHabits(NamedTuple):
    """How the panel as a whole marks."""

    spread: float
    same_item: float  # the correlation of two marks of one answer
    halo: float  # and of two marks by one rater

    def bounded(self) -> "PanelHabits":
        return PanelHabits(max(self.spread, 1e-3), *np.clip(self[1:], 0, 1).tolist())


class RatedSample(Shard):
    """Marks to fit. Only its E-step knows the raters: to all else they are plain answers."""

    def __init__(self, users: Users, offsets: Codes, rater_ids: Vocabulary, threads: int) -> None:
        self.answers_given, self.marking, self.rater_ids = users.answers, users.marking, rater_ids
        ratings = RatedAnswers(users.answers, users.marking)
        self.is_ignored = ratings.give_one_mark(offsets, len(rater_ids))
        if self.is_ignored.all():
            raise ValueError(
                "Each rater gives everybody the same mark, so the marks measure nothing."
            )
        ratings = ratings.where(~np.append(self.is_ignored, False)[ratings.rater])
        super().__init__(ratings.answers, offsets, users.background, threads)
        self.e_step = _Scripts(self, ratings)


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


class _Scripts(em.EStep):
    """The E-step. It keeps its beliefs, and goes on from them in the next cycle."""

    patience = PATIENCE  # where raters all but agree, slopes soar and later cycles swing
    sample: RatedSample
    beliefs: Marginals
    _cavity: Normals | None = None

    def __init__(self, sample: RatedSample, ratings: RatedAnswers) -> None:
        super().__init__(sample)
        answers, n_items, n_raters = ratings.answers, len(sample.offsets) - 1, len(sample.rater_ids)
        self.ratings, self.network = ratings, (network := RaterNetwork(ratings, n_raters, n_items))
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
        self._has_raters = np.bincount(answers.column[self._is_rated], minlength=n_items) > 0
        self.can_tell = self._measurable_correlations()
        self.habits = PanelHabits(_USUAL_SPREAD, *(_FIRST_CORRELATION * self.can_tell).tolist())
        self.nuisance_precision = np.array([n_raters, answers.n_rows, answers.n_rows])
        self._severity = np.zeros(n_raters)

    @property
    def nuisance(self) -> Floats:  # type: ignore[override]
        return np.array(self.habits)

    def cycle(self, spec: Specification, old: Estimate) -> em.Cycle:
        old = old._replace(population=_widened(old.population, self.habits.spread))
        return em.Cycle(spec, old, self._statistics(spec.point(old)), self.sample.threads)

    def learn(self) -> tuple[Floats, float]:
        """The spread follows MacKay's rule, as the items' priors do."""
        before, (mean, variance) = self._severity, self.beliefs.severity
        self._severity, n_teams = mean, self.network.team.max() + 1
        n_determined = max((1 - variance / self.habits.spread**2).sum() - n_teams, 0)
        usual = _USUAL_SPREAD / max(np.abs(self.shard.point.items[SLOPE]).mean(), 0.1)
        squares = (mean**2).sum() + _PRIOR_RATERS * usual**2
        spread = float(np.sqrt(squares / (n_determined + _PRIOR_RATERS)))
        habits = PanelHabits(spread, *self._correlations()).bounded()
        return np.array(habits), float(np.abs(mean - before).max())

    def move_on(self, nuisance: Floats, change: float) -> None:
        self.habits = PanelHabits(*nuisance.tolist()).bounded()

    def record(self, result: em.Result) -> em.Result:
        (mean, variance), (spread, same_item, halo) = self.beliefs.severity, self.habits
        ids, is_ignored = self.sample.rater_ids, self.sample.is_ignored
        panel = Panel(ids, mean, variance, is_ignored, spread, halo, self._has_raters)
        return result._replace(panel=panel, repeat_correlation=same_item)

    def finish(self, spec: Specification, result: em.Result, is_latest: bool) -> em.Result:
        assert result.panel is not None
        if is_latest and (variance := self.network.exact_variances()) is not None:
            result = result._replace(panel=result.panel._replace(variance=variance))
        result = em.rescored(self.sample, spec, result)
        if (panel := result.panel) is None or not spec.has_unit_spread:
            return result
        # Severities are in the users' own spread, whose log has a variance of about 1 / (2 n).
        of_unit = panel.severity**2 / (2 * spec.census.n[spec.census.reference])
        return result._replace(panel=panel._replace(variance=panel.variance + of_unit))

    def log_likelihood(self, spec: Specification, result: em.Result) -> float:
        assert result.panel is not None and result.repeat_correlation is not None
        sample, family = self.sample, spec.family.with_repeats(result.repeat_correlation)
        scored = RatedShard(
            sample.answers_given,
            sample.offsets,
            sample.background,
            sample.threads,
            result.panel,
            sample.marking,
        )
        return scored.at(spec.point(result.estimate)._replace(family=family)).log_likelihood

    def _measurable_correlations(self) -> Array:
        """Each is measured against pairs of marks that share neither item nor rater."""
        same_item, same_rater = ((each - 1).sum() / 2 for each in self.ratings.n_alike)
        same_both = self.shard.answers.repeats.sum()
        lengths = self.ratings.answers.lengths
        unrelated = lengths @ (lengths - 1) / 2 - same_item - same_rater + same_both
        return (np.array([same_item, same_rater]) > same_both) & (
            unrelated >= _FEWEST_UNRELATED_PAIRS
        )

    def _statistics(self, point: Point) -> Statistics:
        sample, network, (spread, *correlations) = self.sample, self.network, self.habits
        means, spreads = point.population.priors(sample.background)
        self.shard.correlate(correlations)
        at_first = Normals(means[network.user], spreads[network.user] ** 2 + spread**2)
        sites = self.shard.under(point, self._cavity or at_first)
        self.beliefs = network.beliefs(sites, Normals(means, spreads**2), spread, self._sharpness())
        self._cavity = self.beliefs.cavity
        self.shard.under(point, self._cavity)
        lost = np.broadcast_to(point.family.lost_precision(self.shard.evidence), len(network.user))
        mean, variance = self.beliefs.ability
        variance = softened(variance, np.bincount(network.user, lost, len(mean)))
        background, n_groups = sample.background.select(sample.active), len(point.population.means)
        sums = AbilitySums.of(background, mean[sample.active], variance[sample.active], n_groups)
        return Statistics(expected_counts(self.shard), 0.0, sums)

    def _sharpness(self) -> Array:
        """By user: how much more their marks say of the gaps between raters than of ability.

        An answer's own luck is the same for all m who mark it, so it cancels from those gaps. A
        mark that is discounted by 1 + (m - 1) r + (k - 1) h then has a noise of 1 - r + (k - 1) h.
        """
        (of_item, of_rater), (_, same_item, halo) = self.ratings.n_alike, self.habits
        noise = (1 - same_item + (of_rater - 1) * halo).clip(min=_LEAST_NOISE)
        gain = self._sharing * of_item * same_item / noise
        return 1 + np.bincount(self.ratings.user, gain, self.ratings.answers.n_rows)

    @cached_property
    def _sharing(self) -> Floats:
        """By mark: the share of its user's other raters who marked it, over the user's marks."""
        user, network = self.ratings.user, self.network
        n_others = np.bincount(network.user, network.is_rated)[user] - 1
        share = np.minimum(self.ratings.n_alike[0] - 1, n_others) / n_others.clip(min=1)
        return self._is_rated * share / np.bincount(user, self._is_rated)[user].clip(min=1)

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
