"""Items of several families in one test."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.model.families.binary import Binary
from fastcf.irt.model.families.family import GUESS, INTERCEPT, SLOPE, Family
from fastcf.irt.model.families.long import N_KNOTS, LongGraded, LongPartialCredit
from fastcf.irt.model.families.ordinal import Graded, PartialCredit
from fastcf.kernels.irt.binary import Derivatives

BINARY, PARTIAL_CREDIT, GRADED = range(3)  # as files hold each item's family


class Membership(NamedTuple):
    """What settles each item's family."""

    codes: Array
    sizes: Array
    gains: Floats  # as in `long.py`, and 0 unless the item is long
    guess: Floats  # read only for BINARY items

    def select(self, items: Array) -> Self:
        return type(self)(*(each[items] for each in self))

    @property
    def sorts(self) -> Array:
        """The same number for items of one family."""
        return 2 * self.codes + (self.gains > 0)

    @property
    def kinds(self) -> list[int]:
        """Of the parameters that they need between them."""
        n_steps = int(np.where(self.gains > 0, N_KNOTS, self.sizes - 1).max())
        has_guess = bool(np.ptp(self.codes) or self.codes[0] == BINARY)
        return [SLOPE] + [INTERCEPT] * n_steps + [GUESS] * has_guess


def family_of(items: Membership) -> Family:
    if np.ptp(items.sorts):
        return Mixed(items, items.kinds)
    if items.codes[0] == BINARY:
        return Binary(items.guess)
    if items.gains[0]:
        return (LongGraded if items.codes[0] == GRADED else LongPartialCredit)(
            items.sizes, items.gains
        )
    return (Graded if items.codes[0] == GRADED else PartialCredit)(items.sizes)


class _Part(NamedTuple):
    family: Family
    items: Array
    rows: Array  # of its parameters, among the whole test's
    outcomes: Array

    @property
    def block(self) -> tuple[Array, Array]:
        return self.rows[:, None], self.items


class Mixed(Family):
    """Each part has some of its parameters."""

    leeway: Floats

    def __init__(self, members: Membership, kinds: list[int]) -> None:
        super().__init__(members.sizes, kinds)
        self.members, self.parts, self.is_long = members, [], members.gains > 0
        self.gains = np.where(self.is_long, members.gains, 1.0)
        self.leeway = np.ones((len(kinds), self.n_items))
        for sort in np.unique(members.sorts):
            family = family_of(members.select(items := np.flatnonzero(members.sorts == sort)))
            rows = np.where(family.kinds == GUESS, len(kinds) - 1, np.arange(len(family.kinds)))
            self.parts.append(_Part(family, items, rows, self.outcomes_of(items)))
            self.leeway[self.parts[-1].block] = family.leeway

    @cached_property
    def used(self) -> Array:
        used = np.zeros((len(self.kinds), self.n_items), bool)
        for part in self.parts:
            used[part.block] = part.family.used
        return used

    def select(self, items: Array) -> Self:
        return type(self)(self.members.select(items), self.kinds.tolist())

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
