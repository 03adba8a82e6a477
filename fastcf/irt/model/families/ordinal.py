"""Ordered categories. `kernels/irt/ordinal.py` gives the formulas."""

from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from fastcf.arrays import Array, Floats
from fastcf.irt.model.families.family import INTERCEPT, SLOPE, Family
from fastcf.kernels.irt import ordinal
from fastcf.kernels.irt.binary import Derivatives

_NARROWEST_GAP = 1e-4  # between a graded item's intercepts


class _Ordinal(Family):
    _graded: ClassVar[bool]

    def __init__(self, sizes: Array, n_steps: int | None = None) -> None:
        n_steps = n_steps or int(sizes.max()) - 1
        super().__init__(sizes, [SLOPE] + [INTERCEPT] * n_steps)

    def select(self, items: Array) -> Self:
        return type(self)(self.sizes[items], len(self.kinds) - 1)

    def write_log_table(self, items: Floats, nodes: Floats, out: Floats, threads: int) -> Floats:
        return ordinal.log_table(items, self.offsets, self._graded, nodes, out, threads)

    def derivatives(
        self, items: Floats, nodes: Floats, counts: Floats, threads: int
    ) -> Derivatives:
        return ordinal.item_derivatives(items, self.offsets, self._graded, nodes, counts, threads)

    def _by_category(self, by_outcome: Array, empty: float = 0.0) -> Floats:
        """[outcome, ...] as [category, item, ...]."""
        table = np.full((len(self.kinds), self.n_items, *by_outcome.shape[1:]), empty)
        table[self.category_of_outcome, self.item_of_outcome] = by_outcome
        return table

    def _with_unit_slopes(self, intercepts: Floats) -> Floats:
        return np.vstack([np.ones(self.n_items), np.where(self.used[1:], intercepts, 0.0)])


class PartialCredit(_Ordinal):
    """Each intercept gives the log odds of a category against the one below it."""

    _graded = False

    def start(self, outcome_counts: Array) -> Floats:
        logs = self._by_category(np.log(outcome_counts + 0.5))
        # Whoever reaches a higher category is abler, which spreads the steps apart.
        offset = np.arange(1, len(logs))[:, None] - self.sizes / 2
        return self._with_unit_slopes(1.2 * np.diff(logs, axis=0) - 1.5 * offset / self.sizes)

    def level_scores(self, items: Floats, abilities: Floats) -> Floats:
        """Whether the outcome reaches each step, less the chance of reaching it."""
        chances = self._by_category(np.exp(self.log_table(items, abilities)))
        reach = chances[:0:-1].cumsum(axis=0)[::-1]
        reached = self.category_of_outcome >= np.arange(1, len(self.kinds))[:, None]
        return reached[:, :, None] - reach[:, self.item_of_outcome]


class Graded(_Ordinal):
    """Each intercept gives the log odds of reaching a category, so they fall."""

    _graded = True

    def start(self, outcome_counts: Array) -> Floats:
        reached = self._by_category(outcome_counts + 0.5)[::-1].cumsum(axis=0)[::-1]
        return self._with_unit_slopes(1.2 * logit((reached[1:] / reached[0]).clip(min=1e-12)))

    def made_valid(self, items: Floats) -> Floats:
        return falling(items, self.used)

    def level_scores(self, items: Floats, abilities: Floats) -> Floats:
        category, outcome = self.category_of_outcome, np.arange(self.n_outcomes)
        scores = np.zeros((len(items) + 1, self.n_outcomes, len(abilities)))
        scores[category, outcome], scores[category + 1, outcome] = self.scores_of_bounds(
            items, abilities
        )
        return scores[1:-1]

    def scores_of_bounds(self, items: Floats, abilities: Floats) -> tuple[Floats, Floats]:
        """[outcome, ability]: in any intercept that starts its category, and any that ends it."""
        item, category = self.item_of_outcome, self.category_of_outcome
        has_start, has_end = category > 0, category < self.sizes[item] - 1
        start, end = items[category, item], items[category + has_end, item]
        gap = np.where(has_start & has_end, start - end, 700).clip(1e-9, 700)
        of_gap, rise = 1 / np.expm1(gap)[:, None], items[SLOPE, item, None] * abilities
        return (
            has_start[:, None] * (expit(-rise - start[:, None]) + of_gap),
            has_end[:, None] * -(expit(rise + end[:, None]) + of_gap),
        )


def falling(items: Floats, used: Array) -> Floats:
    """With each intercept below the one before."""
    items = items.copy()
    for step in range(2, len(items)):
        crossed = used[step] & (items[step] > items[step - 1] - _NARROWEST_GAP)
        items[step, crossed] = items[step - 1, crossed] - _NARROWEST_GAP
    return items
