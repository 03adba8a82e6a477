"""What a fit estimates, and what it holds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.models.irt import population as populations
from fastcf.models.irt.expectation import Point
from fastcf.models.irt.families import GUESS, SLOPE, Family
from fastcf.models.irt.population import FEW_USERS, Census, Population
from fastcf.models.irt.priors import Prior

# By kind of parameter: slope, intercept, logit of the guess.
LOWEST, HIGHEST = np.array([-12.0, -40.0, -12.0]), np.array([12.0, 40.0, 3.0])
EXTREME = 20.0  # the intercept, in plain maximum likelihood, of an item with one outcome


class Estimate(NamedTuple):
    """All that EM iterates on."""

    items: Floats
    population: Population
    prior: Prior

    def flat(self) -> Floats:
        return np.concatenate([self.items.ravel(), *self.population[:3], self.prior.flat()])


@dataclass(frozen=True)
class Design:
    family: Family
    free: Array  # [parameter, item]
    priors: bool
    scale: str  # which of the reference group's moments are conventions: "both", "mean", "neither"
    population_is_given: bool
    census: Census
    unit_is_held: bool = False  # slopes average 1 and so does the spread; see identification.py

    @property
    def reference(self) -> int:
        """The first group that is large enough to carry the scale."""
        return int(np.argmax(self.census.n >= min(FEW_USERS, self.census.n.max())))

    @property
    def is_rare(self) -> Array:
        """Which covariates are indicators of only a few users, or of all but a few."""
        n, sums = self.census.n.sum(), self.census.x.sum(axis=0)
        is_indicator = np.einsum("gii->i", self.census.xx) == sums
        return is_indicator & (np.minimum(sums, n - sums) < FEW_USERS)

    @property
    def free_in_population(self) -> Array:
        """Of the groups' means, then their spreads, then the coefficients."""
        n_groups, n_terms = self.census.x.shape
        free = np.full(2 * n_groups + n_terms, not self.population_is_given)
        free[self.reference] &= self.scale == "neither"
        free[n_groups + self.reference] &= self.scale != "both" and not self.unit_is_held
        return free

    def point(self, estimate: Estimate) -> Point:
        return Point(self.family, estimate.items, estimate.population)

    def bounded(self, flat: Floats, like: Estimate) -> Estimate:
        """The estimate within bounds that is nearest to `flat`. What is held comes from `like`."""
        n_items, n_groups, kinds = self.free.size, len(self.census.n), self.family.kinds
        items = (
            flat[:n_items].reshape(self.free.shape).clip(LOWEST[kinds, None], HIGHEST[kinds, None])
        )
        items = np.where(self.free, self.family.made_valid(items), like.items)
        population, rest = like.population, flat[n_items:-7]
        if not self.population_is_given:
            spreads = populations.bounded(rest[n_groups : 2 * n_groups])
            population = Population.of(rest[:n_groups], spreads, rest[2 * n_groups :], self.census)
        return Estimate(items, population, Prior.from_flat(flat[-7:]))

    def start(self, cell_counts: Array, given: Floats, population: tuple[float, float]) -> Estimate:
        """Items that match their shares of answers. `given` is as reported, and NaN if not."""
        family, (n_groups, n_terms) = self.family, self.census.x.shape
        items, fixed = family.start(cell_counts), ~np.isnan(given[1])
        extreme = family.is_intercept & family.used & ~self.free
        items = np.where(extreme, EXTREME * np.sign(items), items)
        items = np.where(fixed & family.used & ~self.free, family.from_reported(given), items)
        means, spreads = (np.full(n_groups, moment, float) for moment in population)
        start = Population.of(means, spreads, np.zeros(n_terms), self.census)
        return Estimate(items, start, Prior.usual())

    def oriented(self, estimate: Estimate, answer_counts: Array) -> Estimate:
        """The likelihood cannot tell a scale from its mirror image; choose the one that rises."""
        free = self.free[SLOPE]
        if self.scale != "both" or (estimate.items[SLOPE] * answer_counts)[free].sum() >= 0:
            return estimate
        items, (means, spreads, coefficients, *_) = estimate.items.copy(), estimate.population
        items[SLOPE, free] *= -1
        mean, log_sd, targeting = estimate.prior
        mirrored = Population.of(-means, spreads, -coefficients, self.census)
        return Estimate(items, mirrored, Prior(mean * [-1, 1, 1], log_sd, targeting))

    def runaways(self, items: Floats, given: Floats) -> Array:
        """Which items have no finite estimate."""
        kinds = self.family.kinds[:, None]
        at_bound = (items >= 0.999 * HIGHEST[kinds]) | (items <= 0.999 * LOWEST[kinds])
        return np.isnan(given[1]) & (~self.free[1] | (at_bound & (kinds != GUESS)).any(axis=0))
