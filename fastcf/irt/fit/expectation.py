"""The E-step. It knows only outcomes and priors, and all that it returns adds over users."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array

from fastcf.arrays import Array, Codes, Floats, Rows
from fastcf.blas import one_blas_thread
from fastcf.data.grouping import to_csr
from fastcf.irt.fit.repeats import Repeats, layout_of, n_repeats, one_for_each_pair
from fastcf.irt.model.categories import Categories
from fastcf.irt.model.families import Family
from fastcf.irt.model.population import AbilitySums, Background, Census, Population
from fastcf.kernels.irt import quadrature
from fastcf.kernels.runtime.threads import Span, balanced_spans

T = TypeVar("T")


class Point(NamedTuple):
    """A model's parameters: all that posteriors depend on, apart from the users themselves."""

    family: Family
    items: Floats
    population: Population

    def is_same(self, other: "Point | None") -> bool:
        return other is not None and all(a is b for a, b in zip(self, other, strict=True))


class Statistics(NamedTuple):
    counts: Floats  # the posterior weights of each outcome's users: [outcome, node]
    log_likelihood: float
    ability_sums: AbilitySums


class Discount(NamedTuple):
    repeats: Repeats
    weights: csr_array  # [kind, outcome]


class Sample(Protocol):
    """The answers of some users, wherever they are kept."""

    threads: int
    e_step: Any  # an `em.EStep` of its own, or None for the usual one

    def total(self, function: Callable[..., T], point: Point | None, *arguments: Any) -> T:
        """The sum over shards of `function(shard, *arguments)`, with each moved to `point`."""

    def of_one_shard(self, function: Callable[..., T], point: Point, *arguments: Any) -> T:
        """For what does not add over users. A shard's users are a random sample of them all."""

    def unrated(self) -> "Sample":
        """The answers as the items' own curves would give them, whoever marked them."""

    def raters_effects(self) -> Floats | None:
        """[draw, group or term]: what doubt about any raters' severities does to the population."""

    def describe(self, background_of: Callable[["Shard"], Background]) -> None:
        """Replace what is known of the users with a function of their shard."""


class Shard:
    """Some users' answers, and their posteriors at the latest point."""

    e_step: Any = None
    point: Point
    summary: Floats  # each user's log-likelihood, then their mean and variance in the grid's units

    def __init__(self, answers: Rows, offsets: Codes, background: Background, threads: int) -> None:
        self.answers, self.offsets = answers, offsets
        self.background, self.threads = background, threads
        self.n_outcomes = int(offsets[-1])
        is_binary = self.n_outcomes == 2 * (len(offsets) - 1)
        outcomes = 2 * answers.column if is_binary else offsets.take(answers.column)
        outcomes += answers.value
        self.by_user = answers._replace(column=outcomes)
        self.user_spans = quadrature.user_spans(answers)
        # A user with no answers adds nothing to the likelihood.
        self.active = slice(None) if answers.lengths.all() else np.flatnonzero(answers.lengths)
        self.table = quadrature.node_array(self.n_outcomes)
        self.weights = quadrature.node_array(answers.n_rows)

    def total(self, function: Callable[..., T], point: Point | None, *arguments: Any) -> T:
        return function(self if point is None else self.at(point), *arguments)

    of_one_shard = total

    def describe(self, background_of: Callable[["Shard"], Background]) -> None:
        self.background = background_of(self)
        vars(self).pop("point", None)

    def at(self, point: Point) -> Self:
        if not point.is_same(vars(self).get("point")):
            self.update(point)
        return self

    def update(self, point: Point) -> None:
        """Find the posteriors."""
        family, items, population = point
        family.write_log_table(items, population.nodes, self.table, self.threads)
        self.point = point
        self.summary = self.summary_under(self.table, self.weights)

    def summary_under(self, table: Floats, weights: Floats | None = None) -> Floats:
        """`summary` for these log-probabilities. The posteriors are written to any `weights`."""
        by_user, priors = self.by_user, self.priors(self.point.population)
        if discount := self.discount(self.point.family):
            by_user, table = discount.repeats.by_user, discount.weights @ table
        weights = quadrature.node_array(by_user.n_rows) if weights is None else weights
        return quadrature.posteriors(by_user, self.user_spans, table, weights, self.threads, priors)

    def priors(self, population: Population) -> Floats:
        if population.is_one_normal:
            return quadrature.STANDARD
        return population.priors_on_grid(self.background)

    @cached_property
    def is_weighted(self) -> bool:
        return bool((self.background.weight != 1).any())

    def weighted_posteriors(self, power: float = 1.0) -> Floats:
        """`weights`, times that power of each user's sampling weight."""
        if not self.is_weighted:
            return self.weights
        out = quadrature.node_array(len(self.weights))
        return np.multiply(self.weights, self.background.weight[:, None] ** power, out=out)

    @cached_property
    def repeats(self) -> Repeats | None:
        if not self.answers.repeats.any():
            return None
        return Repeats(self.by_user, self.n_outcomes, [n_repeats(self.answers)])

    def discount(self, family: Family) -> Discount | None:
        """None if every answer counts in full."""
        if not family.repeat_correlation or self.repeats is None:
            return None
        return Discount(self.repeats, self.repeats.weights([family.repeat_correlation]))

    # What raters change. See `raters/scoring.py`.

    doubt: Array | float = 0.0

    def unrated(self) -> "Shard":
        return self

    def as_marked(self) -> "Shard":
        return self

    def raters_effects(self) -> Floats | None:
        return None

    def raters_shifts(
        self, users: Array, fitted: Background | None, n: int, rng: np.random.Generator
    ) -> Floats:
        return np.zeros((n, 1))

    def fair_scores(self, categories: Categories) -> dict[str, Array]:
        return {}

    # The posteriors.

    def independent(self) -> "Shard":
        """With one answer to each pair if repeats are alike, for checks that assume otherwise."""
        if self.discount(self.point.family) is None:
            return self
        answers = one_for_each_pair(self.answers)
        return Shard(answers, self.offsets, self.background, self.threads).at(self.point)

    def evidence(self, users: Array | None = None) -> csr_array:
        """[user, outcome]: how many answers each counts as."""
        discount = self.discount(self.point.family)
        by_user = discount.repeats.by_user if discount else self.by_user
        by_user = by_user if users is None else by_user.select(users)
        if discount is None:
            return to_csr(by_user, self.n_outcomes)
        return to_csr(by_user, discount.weights.shape[0]) @ discount.weights

    @cached_property
    def outcomes(self) -> quadrature.Outcomes:
        return layout_of(self.by_user, self.n_outcomes)

    @cached_property
    def outcome_counts(self) -> Array:
        """The answers in each outcome."""
        if "outcomes" in vars(self):
            return self.outcomes.sizes
        return np.bincount(self.by_user.column, minlength=self.n_outcomes)

    @cached_property
    def sum_spans(self) -> list[Span]:
        """Of users, each with enough answers to pay for its own sums by outcome."""
        return balanced_spans(self.answers.lengths + 5, max(150_000, 30 * self.n_outcomes))

    @cached_property
    def room_for_counts(self) -> Floats:
        return quadrature.node_array(self.n_outcomes)

    def log_likelihoods(self, users: Array) -> Floats:
        """Of some users' answers at each node."""
        return self.evidence(users) @ self.table

    def log_posteriors(self, users: Array) -> Floats:
        """Of some users at each node, up to a constant."""
        mean, spread = self.point.population.priors_on_grid(self.background.select(users))[
            :, :, None
        ]
        of_answers = self.log_likelihoods(users % self.answers.n_rows)
        return of_answers - ((quadrature.NODES - mean) / spread) ** 2 / 2

    @property
    def log_likelihood(self) -> float:
        return float((self.background.weight * self.summary[0])[self.active].sum())

    @property
    def abilities(self) -> tuple[Floats, Floats]:
        """Each user's posterior mean and variance."""
        grid = self.point.population.grid
        return grid.abilities(self.summary[1]), grid.unit**2 * self.summary[2]


def outcome_counts(shard: Shard) -> Array:
    return shard.outcome_counts


def repeat_count(shard: Shard) -> int:
    """The answers to pairs that already have one."""
    return int(shard.answers.repeats.sum())


def weighted_outcome_counts(shard: Shard) -> Array:
    if not shard.is_weighted:
        return shard.outcome_counts
    return to_csr(shard.by_user, shard.n_outcomes).T @ shard.background.weight


@one_blas_thread()
def census(shard: Shard, n_groups: int) -> Census:
    return Census.of(shard.background.select(shard.active), n_groups)


def expected_counts(shard: Shard) -> Floats:
    """They last until the shard is next asked for them."""
    counts, posteriors = shard.room_for_counts, shard.weighted_posteriors()
    if discount := shard.discount(shard.point.family):
        by_kind = quadrature.node_array(discount.weights.shape[0])
        quadrature.expected_counts(discount.repeats.layout, posteriors, by_kind, shard.threads)
        counts[:] = discount.weights.T @ by_kind
    else:
        quadrature.expected_counts(shard.outcomes, posteriors, counts, shard.threads)
    return counts


def statistics(shard: Shard) -> Statistics:
    """All that the M-step needs."""
    counts, (means, variances) = expected_counts(shard), shard.abilities
    variances = softened(variances, shard.point.family.lost_precision(shard.evidence))
    return statistics_of(shard, shard.point.population, counts, shard.summary[0], means, variances)


def softened(variances: Floats, lost: Array | float) -> Floats:
    return variances / (1 - variances * lost).clip(min=0.5)


def statistics_of(
    shard: Shard,
    population: Population,
    counts: Floats,
    log_likelihoods: Floats,
    means: Floats,
    variances: Floats,
) -> Statistics:
    """From each user's log-likelihood and posterior moments."""
    active = shard.active
    users = shard.background.select(active)
    ability_sums = AbilitySums.of(users, means[active], variances[active], len(population.means))
    return Statistics(counts, float((users.weight * log_likelihoods[active]).sum()), ability_sums)
