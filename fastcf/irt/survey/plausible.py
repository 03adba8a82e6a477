"""Plausible values (Mislevy 1991): draws of each user's ability, for figures about populations.

A Gibbs sampler holds the items, and draws the abilities and their population in turn. That has the
model's groups and covariates, and an effect for each cluster. A draw knows only of the differences
that its population has, and understates any other.
"""

import math

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.model import population as populations
from fastcf.irt.model.population import AbilitySums, Background, Census, Population
from fastcf.irt.survey.conditioning import (
    FEWEST_FOR_A_POPULATION,
    FIRST_CLUSTER_SHARE,
    Conditioning,
)
from fastcf.kernels.irt.draws import posterior_quantiles
from fastcf.kernels.irt.quadrature import N_NODES, NODES, STEP, node_array
from fastcf.kernels.runtime.threads import even_spans

_REACH = 7.0  # posterior standard deviations
_BURN_IN, _MOST_THINNING = 8, 25
_FOLLOWING_RATERS = 3  # steps for the population to follow each draw of the severities


def plausible_values(
    shard: Shard, users: Array, conditioning: Conditioning, n: int, rng: np.random.Generator
) -> Floats:
    """[1, draw, user]. A few users keep the priors that the model gives them."""
    likelihoods, own = _Likelihoods(shard, users), shard.background.select(users)
    population = _DrawnPopulation(shard.point.population, own, conditioning, rng)
    # The less the answers say, the more each draw depends on the one before.
    reliability = 1 - np.mean(shard.abilities[1][users]) / shard.point.population.pooled.sd**2
    thinning = min(math.ceil(0.6 / max(reliability, 0.1) ** 2), _MOST_THINNING)

    shifts = shard.raters_shifts(
        users, conditioning.users if conditioning.are_fitted else None, _BURN_IN + n, rng
    )
    thinning = max(thinning, _FOLLOWING_RATERS * bool(shifts.any()))

    draws, has_own_population = [], len(users) >= FEWEST_FOR_A_POPULATION
    for shift in shifts:
        for _ in range(thinning):
            means, spreads = population.priors
            abilities = likelihoods.draw(means - shift, spreads, rng) + shift
            if has_own_population:
                population.draw(abilities)
        draws.append(abilities)
    return np.array([draws[_BURN_IN:]])


class _Likelihoods:
    """Each user's, in steps that span their own posterior, however narrow that is."""

    def __init__(self, shard: Shard, users: Array) -> None:
        self._threads, grid = shard.threads, shard.point.population.grid
        _, mean, variance = shard.summary[:, users]
        low, high = (mean + np.outer([-_REACH, _REACH], np.sqrt(variance))).clip(
            NODES[0], NODES[-1]
        )
        width = np.maximum(high - low, 1e-9) / N_NODES
        self._low, self._width = grid.abilities(low), grid.unit * width
        self._logs = node_array(len(users))
        for span in (slice(*each) for each in even_spans(len(users), 500)):
            positions = low[span, None] + width[span, None] * (np.arange(N_NODES) + 0.5)
            self._logs[span] = _interpolated(shard.log_likelihoods(users[span]), positions)

    def draw(self, means: Floats, spreads: Floats, rng: np.random.Generator) -> Floats:
        priors = (means - self._low) / self._width, spreads / self._width
        places = posterior_quantiles(self._logs, *priors, rng.random(len(means)), self._threads)
        return self._low + self._width * places


def _interpolated(at_nodes: Floats, positions: Floats) -> Floats:
    """Each row at its own positions, by Newton's cubic through the four nearest nodes."""
    place = (positions - NODES[0]) / STEP
    first = (place.astype(np.intp) - 1).clip(0, N_NODES - 4)
    t, first = place - first, first + N_NODES * np.arange(len(first))[:, None]
    value, d1, d2, d3 = (np.diff(at_nodes.ravel(), k).take(first) for k in range(4))
    return value + t * (d1 + (t - 1) / 2 * (d2 + (t - 2) / 3 * d3))


class _DrawnPopulation:
    """The users' priors, drawn afresh from their posterior given each set of abilities."""

    priors: tuple[Floats, Floats]

    def __init__(
        self,
        fitted: Population,
        own: Background,
        conditioning: Conditioning,
        rng: np.random.Generator,
    ) -> None:
        """`own` is as the model has these users."""
        self.priors, self.users, self._rng = fitted.priors(own), conditioning.users, rng
        n_cells, (means, spreads) = self.users.group.max() + 1, self.priors
        self._census = Census.of(self.users, n_cells)
        flat = Population.of(
            np.zeros(n_cells), np.ones(n_cells), 0 * self._census.x[0], self._census
        )
        sums = AbilitySums.of(self.users, means, spreads**2, n_cells)
        self._latest = populations.maximise(flat, self._census, sums, n_cells > 1, fitted.pooled.sd)
        effective = self.users._replace(weight=conditioning.effective_weights)
        information = self._latest.information(Census.of(effective, n_cells), True)
        self._error = np.linalg.inv(np.linalg.cholesky(information)).T
        self._clusters = [
            _Clusters(each, conditioning.weights_within(each), fitted.ungrouped.sd)
            for each in conditioning.clusterings
        ]

    def draw(self, abilities: Floats) -> None:
        users, census, old = self.users, self._census, self._latest
        means, spreads = old.priors(users)
        for clusters in self._clusters:
            others = sum(each.effects for each in self._clusters if each is not clusters)
            clusters.draw(abilities - means - others, spreads, self._rng)
        effects = sum(each.effects for each in self._clusters)
        sums = AbilitySums.of(users, abilities - effects, np.zeros(1), n_groups := len(census.n))
        best = populations.maximise(old, census, sums, n_groups > 1, old.pooled.sd)
        error = self._error @ self._rng.normal(size=len(self._error))
        of_means, of_spreads, of_terms = np.split(error, [n_groups, 2 * n_groups])
        spreads = (best.spreads * np.exp(of_spreads)).clip(min=0.01 * old.grid.unit)
        self._latest = Population.of(
            best.means + of_means, spreads, best.regression + of_terms, census
        )
        means, spreads = self._latest.priors(users)
        self.priors = means + effects, spreads


class _Clusters:
    """A normal effect on ability for each."""

    def __init__(self, cluster: Array, weight: Floats, spread: float) -> None:
        self._cluster, self._weight, self.effects = cluster, weight, np.zeros(len(cluster))
        self._variance = self._prior_variance = FIRST_CLUSTER_SHARE * spread**2

    def draw(self, residuals: Floats, spreads: Floats, rng: np.random.Generator) -> None:
        precisions = self._weight / spreads**2
        precision = np.bincount(self._cluster, precisions) + 1 / self._variance
        means = np.bincount(self._cluster, precisions * residuals) / precision
        effects = rng.normal(means, precision**-0.5)
        squares = (effects**2).sum() + self._prior_variance
        self._variance = squares / rng.chisquare(len(effects) + 1)
        self.effects = effects[self._cluster]
