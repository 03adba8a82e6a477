"""The E-step. It knows only cells and priors, and all that it returns adds over users."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Rows
from fastcf.data.grouping import answer_matrix, transpose
from fastcf.kernels.irt import quadrature
from fastcf.kernels.runtime.threads import Span, balanced_spans
from fastcf.models.irt.families import Family
from fastcf.models.irt.population import Census, Moments, Population, Traits

T = TypeVar("T")


class Point(NamedTuple):
    """A model's parameters: all that posteriors depend on, apart from the users themselves."""

    family: Family
    items: Floats
    population: Population

    def is_same(self, other: "Point | None") -> bool:
        return other is not None and all(a is b for a, b in zip(self, other, strict=True))


class Statistics(NamedTuple):
    counts: Floats  # the posterior weights of each cell's users: [cell, node]
    log_likelihood: float
    moments: Moments


class Sample(Protocol):
    """The answers of some users, wherever they are kept."""

    threads: int

    def total(self, function: Callable[..., T], point: Point | None, *arguments: Any) -> T:
        """The sum over shards of `function(shard, *arguments)`, with each moved to `point`."""


class Shard:
    """Some users' answers, and their posteriors at the latest point."""

    point: Point
    summary: Floats  # each user's log-likelihood, then their mean and variance in the grid's units

    def __init__(self, answers: Rows, offsets: Codes, traits: Traits, threads: int) -> None:
        self.answers, self.offsets, self.traits, self.threads = answers, offsets, traits, threads
        self.n_cells = int(offsets[-1])
        is_binary = self.n_cells == 2 * (len(offsets) - 1)
        cells = 2 * answers.column if is_binary else offsets.take(answers.column)
        cells += answers.value
        self.by_user = answers._replace(column=cells)
        self.user_spans = quadrature.user_spans(answers)
        # A user with no answers adds nothing to the likelihood.
        self.active = slice(None) if answers.lengths.all() else np.flatnonzero(answers.lengths)
        self.table = quadrature.node_array(self.n_cells)
        self.weights = quadrature.node_array(answers.n_rows)

    def total(self, function: Callable[..., T], point: Point | None, *arguments: Any) -> T:
        return function(self if point is None else self.at(point), *arguments)

    def at(self, point: Point) -> Self:
        if not point.is_same(vars(self).get("point")):
            family, items, population = point
            family.write_log_table(items, population.nodes, self.table, self.threads)
            priors = quadrature.STANDARD
            if not population.is_one_normal:
                priors = population.on_grid(population.priors(self.traits))
            self.summary = quadrature.posteriors(
                self.by_user, self.user_spans, self.table, self.weights, self.threads, priors
            )
            self.point = point
        return self

    @cached_property
    def cells(self) -> quadrature.Cells:
        by_tile = transpose(*quadrature.tiled(self.by_user, self.n_cells))
        return quadrature.plan_cells(self.by_user, by_tile, self.n_cells)

    @cached_property
    def cell_counts(self) -> Array:
        """The answers in each cell."""
        if "cells" in vars(self):
            return self.cells.sizes
        return np.bincount(self.by_user.column, minlength=self.n_cells)

    @cached_property
    def sum_spans(self) -> list[Span]:
        """Of users, each with enough answers to pay for its own sums by cell."""
        return balanced_spans(self.answers.lengths + 5, max(150_000, 30 * self.n_cells))

    @cached_property
    def _counts(self) -> Floats:
        return quadrature.node_array(self.n_cells)

    def log_posteriors(self, users: Array) -> Floats:
        """Of some users at each node, up to a constant."""
        population, cells = self.point.population, self.by_user.select(users % self.answers.n_rows)
        mean, spread = population.on_grid(population.priors(self.traits.select(users)))[:, :, None]
        of_answers = answer_matrix(cells, self.n_cells) @ self.table
        return of_answers - ((quadrature.NODES - mean) / spread) ** 2 / 2

    @property
    def abilities(self) -> tuple[Floats, Floats]:
        """Each user's posterior mean and variance."""
        centre, unit = self.point.population.grid
        return centre + unit * self.summary[1], unit**2 * self.summary[2]


def cell_counts(shard: Shard) -> Array:
    return shard.cell_counts


def census(shard: Shard, n_groups: int) -> Census:
    return Census.of(shard.traits.select(shard.active), n_groups)


def statistics(shard: Shard) -> Statistics:
    """All that the M-step needs. The counts last until the shard is next asked for them."""
    quadrature.expected_counts(shard.cells, shard.weights, shard._counts, shard.threads)
    means, variances = (part[shard.active] for part in shard.abilities)
    n_groups = len(shard.point.population.means)
    moments = Moments.of(shard.traits.select(shard.active), means, variances, n_groups)
    return Statistics(shard._counts, float(shard.summary[0, shard.active].sum()), moments)
