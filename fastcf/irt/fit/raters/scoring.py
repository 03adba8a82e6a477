"""Users' posteriors, given who marked them."""

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Rows
from fastcf.checks import check_memory
from fastcf.irt.fit.expectation import Point, Shard
from fastcf.irt.fit.raters.panel import DiscountedShard, Panel, RatedAnswers
from fastcf.irt.fit.raters.shared_error import SharedError, shifts_of_newcomers
from fastcf.irt.fit.repeats import one_for_each_pair, worth
from fastcf.irt.model.categories import Categories
from fastcf.irt.model.population import Background
from fastcf.irt.model.users import Marking
from fastcf.kernels.irt.quadrature import N_NODES, NODES, STEP

_N_DRAWS = 200


class RatedShard(Shard):
    """A *version* is an item as one rater marks it, and `versions` has the answers to those.

    Posteriors take each severity as known. Their variances then gain what its error adds:
    (the script's information * the posterior variance) ** 2 * the severity's variance.
    """

    def __init__(
        self,
        answers: Rows,
        offsets: Codes,
        background: Background,
        threads: int,
        panel: Panel,
        marking: Marking,
    ) -> None:
        self.panel, self.all_ratings = panel, RatedAnswers(answers, marking)
        self.ratings = ratings = self.all_ratings.where(~panel.look_up(marking.rater)[2])
        super().__init__(ratings.answers, offsets, background, threads)
        n_items = len(offsets) - 1
        keys = (ratings.rater.astype(np.int64) + 1) * n_items + self.answers.column
        versions, self._version = np.unique(keys, return_inverse=True)
        self._item = versions % n_items
        self._severity = panel.look_up(versions // n_items - 1)[0]

    def update(self, point: Point) -> None:
        family, items, population = self.point = point
        family.write_log_table(items, population.nodes, self.table, self.threads)
        marked = family.select(self._item)
        check_memory(2 * self.table[:1].nbytes * marked.n_outcomes, "Scoring these ratings")
        shifted = marked.made_harder(items[:, self._item], self._severity)
        answers = self.answers._replace(column=self._version.astype(np.uint32))
        self.versions = self._discounted(answers, marked.offsets)
        self.versions.at(Point(marked, shifted, population))
        self.weights, self.summary = self.versions.weights, self.versions.summary.copy()
        self.information, ratings = self._script_information(), self.ratings
        doubts = self.information**2 * self.panel.look_up(ratings.rater_of_script)[1]
        self.doubt = np.bincount(ratings.user_of_script, doubts, self.answers.n_rows)
        self.summary[2] += (population.grid.unit * self.summary[2]) ** 2 * self.doubt
        self._fair: Shard | None = None

    def log_likelihoods(self, users: Array) -> Floats:
        return self.versions.log_likelihoods(users)

    def unrated(self) -> Shard:
        self._fair = self._fair or self._as_an_average_rater_would()
        return self._fair

    def as_marked(self) -> Shard:
        return self.versions

    def raters_effects(self) -> Floats:
        shared = SharedError(self, np.arange(self.answers.n_rows), self.background)
        return shared.effects(shared.shifts(_N_DRAWS, np.random.default_rng(0)))

    def raters_shifts(
        self, users: Array, fitted: Background | None, n: int, rng: np.random.Generator
    ) -> Floats:
        """[draw, user], as in `SharedError`. `fitted` describes users who were in the fit."""
        if fitted is None:
            return shifts_of_newcomers(self, n, rng)[:, users]
        return SharedError(self, users, fitted).shifts(n, rng)

    def fair_scores(self, categories: Categories) -> dict[str, Array]:
        """By user: the total of each item's mean mark, as given and without the severities."""
        answers = self.answers
        first, size = categories.first[answers.column, None], categories.sizes[answers.column, None]
        own, average = (
            self.category_chances(self.summary[1], as_rated) for as_rated in (True, False)
        )
        worths = categories.scores[first + np.minimum(np.arange(own.shape[1]), size - 1)]
        given, correction = (
            self.ratings.marking.score,
            ((average - own) * worths).sum(axis=1),
        )
        raw, change, lowest, highest = (
            np.bincount(self.ratings.user, each / self.ratings.n_alike[0], answers.n_rows)
            for each in (
                given,
                correction,
                categories.minima[answers.column],
                categories.maxima[answers.column],
            )
        )
        unmarked = np.where(answers.lengths > 0, 0, np.nan)
        return {
            "raw_score": raw + unmarked,
            "fair_score": (raw + change).clip(lowest, highest) + unmarked,
        }

    def independent(self) -> Shard:
        answers = one_for_each_pair(self.unrated().answers)
        return Shard(answers, self.offsets, self.background, self.threads).at(self.point)

    def category_chances(self, positions: Floats, as_rated: bool) -> Floats:
        """[answer, category], at an ability for each user that is in the grid's units."""
        shard = self.versions if as_rated else self
        sizes, place = self.point.family.sizes[self.answers.column], _place(positions)
        node, beyond = (each[self.ratings.user, None] for each in np.divmod(place, 1))
        category, node = np.arange(sizes.max(initial=2)), node.astype(np.intp)
        rows = shard.offsets[shard.answers.column, None] + np.minimum(category, sizes[:, None] - 1)
        logs = (1 - beyond) * shard.table[rows, node] + beyond * shard.table[rows, node + 1]
        chances = np.exp(logs) * (category < sizes[:, None])
        return chances / chances.sum(axis=1, keepdims=True)

    @property
    def _correlations(self) -> list[float]:
        return [self.point.family.repeat_correlation, self.panel.halo]

    def _discounted(self, answers: Rows, offsets: Codes) -> Shard:
        return DiscountedShard(
            answers,
            offsets,
            self.background,
            self.threads,
            self.ratings.n_alike,
            self._correlations,
        )

    def _script_information(self) -> Floats:
        """The curvature of each script's log-likelihood, at its user's ability."""
        ratings, table, outcome = self.ratings, self.versions.table, self.versions.by_user.column
        node = np.rint(_place(self.summary[1])).astype(np.intp).clip(1, N_NODES - 2)[ratings.user]
        bend = 2 * table[outcome, node] - table[outcome, node - 1] - table[outcome, node + 1]
        bend *= worth(ratings.n_alike, self._correlations)
        step = STEP * self.point.population.grid.unit
        return (np.bincount(ratings.script, bend) / step**2).clip(min=1e-9)

    def _as_an_average_rater_would(self) -> Shard:
        """Each mark moves to the same quantile of an average rater's, at a plausible ability.

        Under the model these are that rater's marks, and any misfit of an item or a user remains.
        """
        rng, (_, mean, variance) = np.random.default_rng(0), self.summary
        positions, given = rng.normal(mean, np.sqrt(variance)), self.answers.value
        own, average = (self.category_chances(positions, as_rated) for as_rated in (True, False))
        cell = np.arange(len(given)), given
        quantile = own.cumsum(axis=1)[cell] - rng.uniform(1e-9, 1, len(given)) * own[cell]
        category = (average.cumsum(axis=1) < quantile[:, None]).sum(axis=1)
        category = np.minimum(category, self.point.family.sizes[self.answers.column] - 1)
        answers = self.answers._replace(value=category.astype(np.uint8))
        return self._discounted(answers, self.offsets).at(self.point)


def _place(positions: Floats) -> Floats:
    """In steps from the first node."""
    return ((positions - NODES[0]) / STEP).clip(0, N_NODES - 1.001)
