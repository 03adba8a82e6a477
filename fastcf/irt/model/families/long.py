"""Long scales, such as an essay out of 40, on which every mark is a category.

Their steps are too many to estimate one by one. So a few are *knots*, which are the item's
intercepts, and the rest lie on straight lines between those. The first step and the last are knots
of their own, since marks often pile up at the ends.
"""

from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.model.families.family import INTERCEPT, SLOPE, Family
from fastcf.irt.model.families.ordinal import Graded, PartialCredit, falling
from fastcf.kernels.irt.binary import Derivatives

N_KNOTS = 7
_USUAL_STEPS = 12  # a scale of this length has slopes of about 1
_FIRST_RELIABILITY = 0.6  # of one item, to start from


def knots(size: int) -> Array:
    """The steps, from 1, of a scale with this many categories."""
    return np.array([1, *np.linspace(2, size - 2, N_KNOTS - 2).round(), size - 1], np.intp)


def usual_gains(sizes: Array) -> Floats:
    """For free slopes in partial credit, where each mark of a longer scale says less."""
    return _USUAL_STEPS / (sizes - 1.0)


@lru_cache
def _shares_of_knots(size: int) -> Floats:
    """[knot, category]: in the step up to that category."""
    return np.array([np.interp(range(size), knots(size), one, left=0) for one in np.eye(N_KNOTS)])


class _Long(Family):
    """A step's log odds are `gains` times the usual, so that one prior suits every item."""

    gains: Floats
    _full: PartialCredit | Graded  # which has every step

    def __init__(self, sizes: Array, gains: Floats) -> None:
        super().__init__(sizes, [SLOPE] + [INTERCEPT] * N_KNOTS)
        self.gains, self.is_long = gains, np.ones(len(sizes), bool)

    def select(self, items: Array) -> Self:
        return type(self)(self.sizes[items], self.gains[items])

    def write_log_table(self, items: Floats, nodes: Floats, out: Floats, threads: int) -> Floats:
        return self._full.write_log_table(self._every_step(items), nodes, out, threads)

    def derivatives(
        self, items: Floats, nodes: Floats, counts: Floats, threads: int
    ) -> Derivatives:
        """The expected information stands for the observed, which in partial credit it equals."""
        scores, chances = self.scores(items, nodes), np.exp(self.log_table(items, nodes, threads))
        expected = self.by_item(counts).clip(min=0)[self.item_of_outcome] * chances
        gradient = self.by_item(np.einsum("poq,oq->op", scores, counts)).T
        fisher = self.by_item((scores * expected).transpose(1, 0, 2) @ scores.transpose(1, 2, 0))
        return Derivatives(gradient, *[fisher.transpose(1, 2, 0)] * 2)

    @cached_property
    def _basis(self) -> Floats:
        """[knot, outcome]: the derivative of the log odds of the step up to that outcome."""
        shares = np.hstack([_shares_of_knots(size) for size in self.sizes.tolist()])
        return shares * self.gains[self.item_of_outcome]

    def _every_step(self, items: Floats) -> Floats:
        steps = np.zeros((self.sizes.max(), self.n_items))
        intercepts = (self._basis * items[1:, self.item_of_outcome]).sum(axis=0)
        steps[self.category_of_outcome, self.item_of_outcome] = intercepts
        steps[SLOPE] = self.gains * items[SLOPE]
        return steps

    @property
    def _knots(self) -> Array:
        """[knot, item]."""
        return np.column_stack([knots(size) for size in self.sizes.tolist()])


class LongPartialCredit(_Long):
    def __init__(self, sizes: Array, gains: Floats) -> None:
        super().__init__(sizes, gains)
        self._full, self.leeway = PartialCredit(sizes), np.ones((len(self.kinds), len(sizes)))
        self.leeway[[1, -1]] = sizes / _USUAL_STEPS  # a pile of zeros is one very steep step

    def start(self, outcome_counts: Array) -> Floats:
        """Evenly spaced steps make each user's marks normal (Andrich 1982)."""
        weights, mark = (
            outcome_counts + 1 / self.sizes[self.item_of_outcome],
            self.category_of_outcome,
        )
        mean, square = (self.by_item(weights * mark**k) / self.by_item(weights) for k in (1, 2))
        luck = (1 - _FIRST_RELIABILITY) * (square - mean**2)
        intercepts = (mean - self._knots + 0.5) / (luck * self.gains)
        return self.bounded(np.vstack([np.ones(self.n_items), intercepts]))

    def level_scores(self, items: Floats, abilities: Floats) -> Floats:
        """How much of each knot the outcome has climbed, less the mean of that."""
        running = self._basis.cumsum(axis=1).T
        climbed = (running - running[self.offsets[self.item_of_outcome]])[:, :, None]
        means = self.by_item(climbed * np.exp(self.log_table(items, abilities))[:, None])
        return (climbed - means[self.item_of_outcome]).transpose(1, 0, 2)


class LongGraded(_Long):
    _full: Graded

    def __init__(self, sizes: Array, gains: Floats) -> None:
        super().__init__(sizes, gains)
        self._full = Graded(sizes)

    def start(self, outcome_counts: Array) -> Floats:
        intercepts = np.take_along_axis(self._full.start(outcome_counts), self._knots, axis=0)
        return np.vstack([np.ones(self.n_items), intercepts])

    def made_valid(self, items: Floats) -> Floats:
        return falling(items, self.used)

    def level_scores(self, items: Floats, abilities: Floats) -> Floats:
        by_start, by_end = self._full.scores_of_bounds(self._every_step(items), abilities)
        basis = self._basis[:, :, None]
        return basis * by_start + np.roll(basis, -1, axis=1) * by_end
