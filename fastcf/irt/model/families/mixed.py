"""Items of several families in one test."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.model.families.binary import Binary
from fastcf.irt.model.families.family import GUESS, INTERCEPT, SLOPE, Family
from fastcf.irt.model.families.ordinal import Graded, PartialCredit
from fastcf.kernels.irt.binary import Derivatives

BINARY, PARTIAL_CREDIT, GRADED = range(3)  # as files hold each item's family


def family_of(codes: Array, sizes: Array, guess: Floats) -> Family:
    """`guess` is read only for BINARY items."""
    if (codes != codes[0]).any():
        return Mixed(codes, sizes, guess, int(sizes.max()) - 1)
    if codes[0] == BINARY:
        return Binary(guess)
    return Graded(sizes) if codes[0] == GRADED else PartialCredit(sizes)


class _Part(NamedTuple):
    family: Family
    items: Array
    rows: Array  # of its parameters, among the whole test's
    outcomes: Array

    @property
    def block(self) -> tuple[Array, Array]:
        return self.rows[:, None], self.items


class Mixed(Family):
    """It has a slope, `n_steps` intercepts and a guess. Each part has some of them."""

    def __init__(self, codes: Array, sizes: Array, guess: Floats, n_steps: int) -> None:
        names = ["discrimination", *(f"threshold_{k + 1}" for k in range(n_steps)), "guess"]
        super().__init__(sizes, [SLOPE, *[INTERCEPT] * n_steps, GUESS], names)
        self.codes, self.guess, self.parts = codes, guess, []
        for code in np.unique(codes):
            items = np.flatnonzero(codes == code)
            family = family_of(codes[items], sizes[items], guess[items])
            rows = np.where(family.kinds == GUESS, n_steps + 1, np.arange(len(family.kinds)))
            self.parts.append(_Part(family, items, rows, self.outcomes_of(items)))

    @cached_property
    def used(self) -> Array:
        used = np.zeros((len(self.kinds), self.n_items), bool)
        for part in self.parts:
            used[part.block] = part.family.used
        return used

    def select(self, items: Array) -> Self:
        n_steps = len(self.kinds) - 2
        return type(self)(self.codes[items], self.sizes[items], self.guess[items], n_steps)

    def start(self, outcome_counts: Array) -> Floats:
        items = np.zeros(self.used.shape)
        for part in self.parts:
            items[part.block] = part.family.start(outcome_counts[part.outcomes])
        return items

    def write_log_table(self, items: Floats, nodes: Floats, out: Floats, threads: int) -> Floats:
        for part in self.parts:
            out[part.outcomes] = part.family.log_table(items[part.block], nodes, threads)
        return out

    def derivatives(
        self, items: Floats, nodes: Floats, counts: Floats, threads: int
    ) -> Derivatives:
        whole = Derivatives(np.zeros(items.shape), *np.zeros((2, len(items), *items.shape)))
        for part in self.parts:
            own = part.family.derivatives(items[part.block], nodes, counts[part.outcomes], threads)
            square = np.ix_(part.rows, part.rows, part.items)
            whole.gradient[part.block], whole.observed[square], whole.fisher[square] = own
        return whole

    def level_scores(self, items: Floats, abilities: Floats) -> Floats:
        scores = np.zeros((len(items) - 1, self.n_outcomes, len(abilities)))
        for part in self.parts:
            own = part.family.level_scores(items[part.block], abilities)
            scores[np.ix_(part.rows[1:] - 1, part.outcomes)] = own
        return scores

    def made_valid(self, items: Floats) -> Floats:
        items = items.copy()
        for part in self.parts:
            items[part.block] = part.family.made_valid(items[part.block])
        return items
