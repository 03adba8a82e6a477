"""What a fit estimates, and what it holds."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcf.arrays import Array, Floats
from fastcf.irt.fit.expectation import Point
from fastcf.irt.model.families import INTERCEPT, SLOPE, Family
from fastcf.irt.model.families.priors import Prior
from fastcf.irt.model.population import Census, Normal, Population
from fastcf.storage.state import Saved, SavedBool, fields


class Estimate(NamedTuple):
    """All that EM iterates on."""

    items: Floats
    population: Population
    prior: Prior

    @property
    def unit(self) -> float:
        """The population's spread, in the logits of a typical item."""
        return float(np.median(np.abs(self.items[SLOPE])) * self.population.pooled.sd)

    def rescaled(self, family: Family, origin: float, unit: float) -> "Estimate":
        """The same model, with abilities measured from `origin` in `unit`s."""
        return Estimate(
            family.rescaled(self.items, origin, unit),
            self.population.rescaled(origin, unit),
            self.prior.rescaled(origin, unit),
        )

    def flat(self) -> Floats:
        return np.concatenate([self.items.ravel(), self.population.flat(), self.prior])


@dataclass(frozen=True, eq=False)
class Constraints:
    """Without anchors, the reference group's mean is 0."""

    free: Annotated[NDArray[np.bool_], Saved("parameters", "items")]
    priors: SavedBool  # whether the items have them
    is_anchored: SavedBool  # whether given items set the scale
    has_unit_spread: SavedBool  # whether the reference group's spread is 1, with free slopes
    population_is_given: SavedBool
    unit_is_held: SavedBool  # slopes average 1 and so does the spread; see identification.py


@dataclass(frozen=True, eq=False)
class Specification(Constraints):
    """The constraints, on these items and users."""

    family: Family
    census: Census
    departures: Floats | float = 0.0  # as in `ItemPriors`

    @property
    def constraints(self) -> Constraints:
        return Constraints(**{name: getattr(self, name) for name in fields(Constraints)})

    @property
    def n_users(self) -> float:
        return float(self.census.n.sum())

    @property
    def free_in_population(self) -> Array:
        """Of the groups' means, then their spreads, then the coefficients."""
        (n_groups, n_terms), reference = self.census.x.shape, self.census.reference
        free = np.full(2 * n_groups + n_terms, not self.population_is_given)
        free[reference] &= self.is_anchored
        free[n_groups + reference] &= not (self.has_unit_spread or self.unit_is_held)
        return free

    @property
    def n_parameters(self) -> int:
        return int(self.free.sum() + self.free_in_population.sum())

    def point(self, estimate: Estimate) -> Point:
        return Point(self.family, estimate.items, estimate.population)

    def start(self, outcome_counts: Array, given: Floats, population: Normal) -> Estimate:
        """Items that match their shares of answers. `given` is as reported, and NaN if not."""
        family, (n_groups, n_terms) = self.family, self.census.x.shape
        items, is_held = family.start(outcome_counts), family.used & ~self.free
        items = np.where(
            is_held, family.at_extremes(items), family.rescaled(items, -population.mean, 1)
        )
        items = np.where(is_held & ~np.isnan(given[INTERCEPT]), family.from_reported(given), items)
        items[SLOPE] = np.where(np.isnan(given[SLOPE]), items[SLOPE], given[SLOPE])
        means, spreads = (np.full(n_groups, moment, float) for moment in population)
        start = Population.of(means, spreads, np.zeros(n_terms), self.census)
        return Estimate(items, start, Prior.usual())

    def nearest(self, flat: Floats, like: Estimate) -> Estimate:
        """The estimate within bounds that is nearest to `flat`. What is held comes from `like`."""
        first, last = like.items.size, -len(like.prior)
        of_items, of_population, of_prior = flat[:first], flat[first:last], flat[last:]
        items = self.family.bounded(of_items.reshape(like.items.shape))
        population = like.population
        if not self.population_is_given:
            population = Population.from_flat(of_population, self.census)
        return Estimate(
            np.where(self.free, items, like.items), population, Prior(*of_prior).bounded()
        )

    def on_convention(self, estimate: Estimate) -> Estimate:
        """The same model, on the scale where the reference group has its conventional moments."""
        items, population, prior = estimate
        if not self.is_anchored:
            origin = population.means[self.census.reference]
            unit = population.spreads[self.census.reference] if self.has_unit_spread else 1.0
            items = self.family.rescaled(items, origin, unit)
            population = population.rescaled(origin, unit)
            prior = prior.rescaled(origin, unit) if self.priors else prior
        return Estimate(items, population, prior.with_held_slopes() if self.unit_is_held else prior)

    def oriented(self, estimate: Estimate, answer_counts: Array) -> Estimate:
        """The likelihood cannot tell a scale from its mirror image; choose the one that rises."""
        (items, population, prior), free = estimate, self.free[SLOPE]
        if not self.has_unit_spread or (items[SLOPE] * answer_counts)[free].sum() >= 0:
            return estimate
        items = np.where(free, self.family.rescaled(items, 0, -1), items)
        return Estimate(items, population.rescaled(0, -1), prior.rescaled(0, -1))
