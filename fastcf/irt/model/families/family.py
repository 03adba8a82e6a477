"""What the rest of IRT may know of an item."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from fastcf.arrays import Array, Codes, Floats
from fastcf.kernels.irt import quadrature
from fastcf.kernels.irt.binary import Derivatives

SLOPE, INTERCEPT, GUESS = range(3)  # the kinds of parameter; a guess is held as its logit
_BOUNDS = {SLOPE: (-12.0, 12.0), INTERCEPT: (-40.0, 40.0), GUESS: (-12.0, 3.0)}
_LONGEST_STEPS = {SLOPE: 1.0, INTERCEPT: 2.0, GUESS: 1.0}  # of Newton's method
_EXTREME = 20.0  # the intercept, in plain maximum likelihood, of an item with one category met


class Family:
    """A bank's items, apart from the values of their parameters.

    Those come as `items`, which is [parameter, item] with the slope first. Ability enters only
    through slope * ability + intercept, for each intercept. An item has `sizes[item]` categories,
    and an *outcome* is an item with one of them, numbered `offsets[item] + category`.
    """

    repeat_correlation = 0.0  # between one user's answers to one item; see `repeats.py`
    # By item, where the items are integrated over: see `Blurred`.
    retained: Floats | float = 1.0
    # See `long.py`. By item: the reported slope over the one in `items`.
    gains: Floats | float = 1.0
    leeway: Floats | float = 1.0  # by parameter and item: a factor on its bounds and prior's width

    def __init__(self, sizes: Array, kinds: list[int]) -> None:
        self.sizes, self.kinds = sizes.astype(np.int64), np.array(kinds)
        self.is_long: Array = np.zeros(len(sizes), bool)
        self.offsets: Codes = np.concatenate([[0], np.cumsum(self.sizes)]).astype(np.uint32)
        self.n_items, self.n_outcomes = len(sizes), int(self.offsets[-1])
        self.is_intercept = (self.kinds == INTERCEPT)[:, None]
        self.is_guess = (self.kinds == GUESS)[:, None]
        self._bounds = np.array([_BOUNDS[kind] for kind in kinds]).T[:, :, None]
        self._longest_step = np.array([_LONGEST_STEPS[kind] for kind in kinds])[:, None]

    # What a family implements.

    def select(self, items: Array) -> Self:
        """The family of these items, which may repeat."""
        raise NotImplementedError

    def start(self, outcome_counts: Array) -> Floats:
        """Parameters that roughly give the observed share of each category."""
        raise NotImplementedError

    def write_log_table(self, items: Floats, nodes: Floats, out: Floats, threads: int) -> Floats:
        """The log-probability of each outcome at each node. The nodes fill whole vectors."""
        raise NotImplementedError

    def derivatives(
        self, items: Floats, nodes: Floats, counts: Floats, threads: int
    ) -> Derivatives:
        """Of each item's sum of counts * log-probability."""
        raise NotImplementedError

    def level_scores(self, items: Floats, abilities: Floats) -> Floats:
        """Derivatives of log-probability in all but the slope: [parameter, outcome, ability]."""
        raise NotImplementedError

    def made_valid(self, items: Floats) -> Floats:
        """The nearest parameters that give probabilities."""
        return items

    # Bounds, and moves of the scale.

    @property
    def lowest(self) -> Floats:
        return self._bounds[0] * self.leeway

    @property
    def highest(self) -> Floats:
        return self._bounds[1] * self.leeway

    @property
    def longest_step(self) -> Floats:
        return self._longest_step * self.leeway

    def bounded(self, items: Floats) -> Floats:
        return self.made_valid(items.clip(self.lowest, self.highest))

    def runs_away(self, items: Floats) -> Array:
        """Which items have a slope or an intercept at its bound."""
        at_bound = (items >= 0.999 * self.highest) | (items <= 0.999 * self.lowest)
        return (at_bound & ~self.is_guess).any(axis=0)

    def at_extremes(self, items: Floats) -> Floats:
        """With intercepts that give each item's answers next to no chance of differing."""
        return np.where(self.is_intercept, _EXTREME * np.sign(items), items)

    def is_extreme(self, items: Floats) -> Array:
        return np.abs(items[INTERCEPT]) == _EXTREME

    def rescaled(self, items: Floats, origin: float, unit: float) -> Floats:
        """The same curves, with abilities measured from `origin` in `unit`s."""
        items = items + self.is_intercept * (items[SLOPE] * origin)
        items[SLOPE] *= unit
        return items

    def made_harder(self, items: Floats, shifts: Floats) -> Floats:
        """Each item's curves, moved along the scale of ability."""
        return items - (self.is_intercept & self.used) * (items[SLOPE] * shifts)

    # What follows.

    def with_repeats(self, correlation: float) -> Self:
        family = copy.copy(self)
        family.repeat_correlation = float(correlation)
        return family

    @property
    def sharp(self) -> "Family":
        """The same items, taken as known."""
        return self

    @property
    def answers_count_in_full(self) -> bool:
        return not self.repeat_correlation

    def lost_precision(self, evidence: Callable[[], csr_array]) -> Floats | float:
        """By user, from doubt about the items. `evidence` gives their answers: [user, outcome]."""
        return 0.0

    def beyond_blur(self, covariance: Floats) -> Floats:
        """What is left of the items' doubt, once this family has integrated over some."""
        return covariance

    @cached_property
    def item_of_outcome(self) -> Array:
        return np.repeat(np.arange(self.n_items), self.sizes)

    @cached_property
    def category_of_outcome(self) -> Array:
        return np.arange(self.n_outcomes) - self.offsets[self.item_of_outcome]

    @cached_property
    def used(self) -> Array:
        """Which parameters each item has: one intercept fewer than it has categories."""
        return ~self.is_intercept | (np.arange(len(self.kinds))[:, None] < self.sizes)

    def outcomes_of(self, items: Array) -> Array:
        sizes = self.sizes[items]
        return np.arange(sizes.sum()) + np.repeat(
            self.offsets[items] - sizes.cumsum() + sizes, sizes
        )

    def by_item(self, by_outcome: Array) -> Array:
        """Sums over each item's outcomes, along the first axis."""
        return np.add.reduceat(by_outcome, self.offsets[:-1].astype(np.intp), axis=0)

    def log_table(self, items: Floats, abilities: Floats, threads: int = 1) -> Floats:
        """The log-probability of each outcome at each ability."""
        if len(abilities) == quadrature.N_NODES:
            out = quadrature.node_array(self.n_outcomes)
            return self.write_log_table(items, abilities, out, threads)
        padded = np.append(abilities, np.zeros(-len(abilities) % quadrature.STENCIL))
        out = np.empty((self.n_outcomes, len(padded)))
        return self.write_log_table(items, padded, out, threads)[:, : len(abilities)]

    def scores(self, items: Floats, abilities: Floats) -> Floats:
        """The derivatives of log-probability in every parameter: [parameter, outcome, ability]."""
        levels = self.level_scores(items, abilities)
        by_slope = levels[self.kinds[1:] == INTERCEPT].sum(axis=0) * abilities
        return np.concatenate([by_slope[None], levels])

    def ability_scores(self, items: Floats, abilities: Floats) -> Floats:
        """The derivative of log-probability in the ability: [outcome, ability]."""
        levels = self.level_scores(items, abilities)[self.kinds[1:] == INTERCEPT]
        return levels.sum(axis=0) * items[SLOPE, self.item_of_outcome, None]

    def information(self, items: Floats, abilities: Floats) -> Floats:
        """Fisher information about ability: [item, ability]."""
        chances = np.exp(self.log_table(items, abilities))
        return self.by_item(chances * self.ability_scores(items, abilities) ** 2)

    def reported(self, items: Floats) -> Floats:
        """The parameters as users read them: discrimination, -intercept / slope, and a chance."""
        slope = np.where(items[SLOPE] == 0, 1e-12, items[SLOPE])
        values = np.where(self.is_intercept, -items / slope, expit(items))
        values[SLOPE] = slope * self.gains
        return np.where(self.used, values, np.nan)

    def reported_errors(self, items: Floats, covariance: Floats) -> Floats:
        """Of `reported`, by the delta method. `covariance` is [parameter, parameter, item]."""
        values, variance = self.reported(items), np.einsum("iik->ik", covariance)
        of_ratio = variance + 2 * values * covariance[SLOPE] + values**2 * covariance[SLOPE, SLOPE]
        of_guess = variance * (expit(items) * expit(-items)) ** 2
        by_kind = [of_ratio * (self.gains / values[SLOPE]) ** 2, of_guess]
        kinds = [self.is_intercept, self.is_guess]
        return np.sqrt(np.abs(np.select(kinds, by_kind, variance * self.gains**2)))

    def from_reported(self, values: Floats) -> Floats:
        """Undo `reported`, for items that are not long."""
        items = np.where(self.is_intercept, -values * values[SLOPE], values)
        guesses = self.kinds == GUESS
        items[guesses] = logit(values[guesses].clip(1e-12))
        return items
