"""What the rest of IRT may know of an item."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit, logit

from fastcf.arrays import Array, Codes, Floats
from fastcf.kernels.irt import quadrature
from fastcf.kernels.irt.binary import Derivatives

SLOPE, INTERCEPT, GUESS = range(3)  # the kinds of parameter; a guess is held as its logit


class Family:
    """A bank's items, apart from the values of their parameters.

    Those come as `items`, which is [parameter, item] with the slope first. Ability enters only
    through slope * ability + intercept, for each intercept. An item has `sizes[item]` categories,
    and its *cells* are numbered `offsets[item] + category`.
    """

    def __init__(self, sizes: Array, kinds: list[int], names: list[str]) -> None:
        self.sizes, self.kinds, self.names = sizes.astype(np.int64), np.array(kinds), names
        self.offsets: Codes = np.concatenate([[0], np.cumsum(self.sizes)]).astype(np.uint32)
        self.n_items, self.n_cells = len(sizes), int(self.offsets[-1])
        self.is_intercept = (self.kinds == INTERCEPT)[:, None]

    # What a family implements.

    def select(self, items: Array) -> Self:
        """The family of these items, which may repeat."""
        raise NotImplementedError

    def start(self, cell_counts: Array) -> Floats:
        """Parameters that roughly give the observed share of each category."""
        raise NotImplementedError

    def write_log_table(self, items: Floats, nodes: Floats, out: Floats, threads: int) -> Floats:
        """The log-probability of each cell at each node. The nodes fill whole vectors."""
        raise NotImplementedError

    def derivatives(
        self, items: Floats, nodes: Floats, counts: Floats, threads: int
    ) -> Derivatives:
        """Of each item's sum of counts * log-probability."""
        raise NotImplementedError

    def level_scores(self, items: Floats, abilities: Floats) -> Floats:
        """The derivatives of log-probability in all but the slope: [parameter, cell, ability]."""
        raise NotImplementedError

    def made_valid(self, items: Floats) -> Floats:
        """The nearest parameters that give probabilities."""
        return items

    # What follows.

    @cached_property
    def item_of_cell(self) -> Array:
        return np.repeat(np.arange(self.n_items), self.sizes)

    @cached_property
    def category_of_cell(self) -> Array:
        return np.arange(self.n_cells) - self.offsets[self.item_of_cell]

    @cached_property
    def used(self) -> Array:
        """Which parameters each item has: one intercept fewer than it has categories."""
        return ~self.is_intercept | (np.arange(len(self.kinds))[:, None] < self.sizes)

    def cells_of(self, items: Array) -> Array:
        sizes = self.sizes[items]
        return np.arange(sizes.sum()) + np.repeat(
            self.offsets[items] - sizes.cumsum() + sizes, sizes
        )

    def by_item(self, by_cell: Array) -> Array:
        """Sums over each item's cells, along the first axis."""
        return np.add.reduceat(by_cell, self.offsets[:-1].astype(np.intp), axis=0)

    def log_table(self, items: Floats, abilities: Floats, threads: int = 1) -> Floats:
        """The log-probability of each cell at each ability."""
        if len(abilities) == quadrature.N_NODES:
            out = quadrature.node_array(self.n_cells)
            return self.write_log_table(items, abilities, out, threads)
        padded = np.append(abilities, np.zeros(-len(abilities) % quadrature.STENCIL))
        out = np.empty((self.n_cells, len(padded)))
        return self.write_log_table(items, padded, out, threads)[:, : len(abilities)]

    def scores(self, items: Floats, abilities: Floats) -> Floats:
        """The derivatives of log-probability in every parameter: [parameter, cell, ability]."""
        levels = self.level_scores(items, abilities)
        by_slope = levels[self.kinds[1:] == INTERCEPT].sum(axis=0) * abilities
        return np.concatenate([by_slope[None], levels])

    def ability_scores(self, items: Floats, abilities: Floats) -> Floats:
        """The derivative of log-probability in the ability: [cell, ability]."""
        levels = self.level_scores(items, abilities)[self.kinds[1:] == INTERCEPT]
        return levels.sum(axis=0) * items[SLOPE, self.item_of_cell, None]

    def information(self, items: Floats, abilities: Floats) -> Floats:
        """Fisher information about ability: [item, ability]."""
        chances = np.exp(self.log_table(items, abilities))
        return self.by_item(chances * self.ability_scores(items, abilities) ** 2)

    def reported(self, items: Floats) -> Floats:
        """The parameters as `names` has them: discrimination, -intercept / slope, and a chance."""
        slope = np.where(items[SLOPE] == 0, 1e-12, items[SLOPE])
        values = np.where(self.is_intercept, -items / slope, expit(items))
        values[SLOPE] = slope
        return np.where(self.used, values, np.nan)

    def from_reported(self, values: Floats) -> Floats:
        """Undo `reported`."""
        items = np.where(self.is_intercept, -values * values[SLOPE], values)
        guesses = self.kinds == GUESS
        items[guesses] = logit(values[guesses].clip(1e-12))
        return items
