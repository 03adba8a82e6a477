"""Normal priors on the items, whose centres and spreads are learned from the items themselves."""

from typing import Annotated, NamedTuple, Self

import numpy as np

from fastcf.arrays import Array, Codes, Floats
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.structure import BY_SKILLS, EXPLORATORY
from fastcf.storage.state import Saved, SavedFloat

# Of slopes, and of items' mean intercepts. The narrowest only stop a collapse to nothing.
_FIRST_SPREADS, _NARROWEST = (1.0, 2.0), (0.2, 0.5)
_SPREAD_BETWEEN_INTERCEPTS = 5.0
_IMAGINED_ITEMS = 2  # at the first spread, which steady the estimate in a short test
_FINITE = 1e-4  # a precision that keeps a runaway item finite, and moves no other


class Priors(NamedTuple):
    """Slopes of one kind share a centre and a spread, and so do the items' mean intercepts."""

    kind: Annotated[Codes, Saved("items", "slopes")]
    slope_precision: Annotated[Floats, Saved("kinds")]
    level_precision: SavedFloat
    ridge: SavedFloat  # on each intercept about its item's mean
    # The sum of the squares of the main slopes, at which these precisions hold; or 0 for any.
    size: SavedFloat = 0.0
    departures: Floats | float = 0.0  # of the levels, by the items' covariates; only in a fit

    @classmethod
    def first(cls, at: Parameters, are_on: bool) -> Self:
        structure = at.structure
        if structure.kind == BY_SKILLS:  # an item with several skills has less of each
            kind = np.broadcast_to(structure.n_slopes[:, None].clip(max=3) - 1, at.slopes.shape)
        else:
            kind = np.broadcast_to(np.arange(at.n_slopes), at.slopes.shape)
        slope, level = np.power(_FIRST_SPREADS, -2) if are_on else (_FINITE,) * 2
        ridge = _SPREAD_BETWEEN_INTERCEPTS**-2 if are_on else _FINITE
        return cls(kind.astype(np.uint32, "C"), np.full(kind.max() + 1, slope), float(level), ridge)

    def cost(self, at: Parameters) -> tuple[float, Floats]:
        """Minus the log density, and its gradient."""
        slopes, levels, within = self._departures(at)
        of_slopes = self.slope_precision[self.kind] * slopes
        of_levels = self.level_precision * levels / at.has_intercept.sum(axis=1)
        cost = self.level_precision * levels @ levels + self.ridge * (within**2).sum()
        # Smaller slopes lie closer together, so a prior on their departures would shrink them all.
        # The main ones are therefore judged against their size, and the answers alone set the unit.
        is_main = _is_main(at) & (self.size > 0)
        size = (at.slopes**2).sum(where=is_main) + _FINITE
        of_slopes = np.where(is_main, self.size / size, 1) * of_slopes
        costs = of_slopes * slopes
        of_slopes -= costs.sum(where=is_main) / size * at.slopes * is_main
        gradient = np.hstack(
            [of_slopes, (of_levels[:, None] + self.ridge * within) * at.has_intercept]
        )
        # The centres are free, so this keeps a test of like answers from running off.
        return (
            cost + costs.sum() + _FINITE * (at.table**2).sum()
        ) / 2, gradient + _FINITE * at.table

    def precision(self, at: Parameters) -> Floats:
        """[item, parameter, parameter], with 1 on the diagonal for any that an item lacks."""
        n_items, width = at.table.shape
        mean = at.has_intercept / at.has_intercept.sum(axis=1, keepdims=True)
        pairs, out = mean[:, :, None] * mean[:, None], np.zeros((n_items, width, width))
        n_intercepts = at.has_intercept.sum(axis=1)[:, None, None]
        out[:, at.n_slopes :, at.n_slopes :] = (
            self.level_precision - self.ridge * n_intercepts
        ) * pairs
        diagonal = np.hstack([self.slope_precision[self.kind], np.full(mean.shape, self.ridge)])
        return out + np.where(at.is_used, diagonal, 1)[:, None] * np.eye(width)

    def learned(self, at: Parameters, covariance: Array) -> Self:
        """MacKay's update: the squared departures, over how many of them the answers decide."""
        slopes, levels, _ = self._departures(at)
        used, n_slopes = at.structure.is_used, at.n_slopes
        variances = covariance.diagonal(axis1=1, axis2=2)[:, :n_slopes]
        decided = (1 - self.slope_precision[self.kind] * variances)[used]
        squares, n_decided = (
            np.bincount(self.kind[used], each, len(self.slope_precision))
            for each in (slopes[used] ** 2, decided)
        )
        mean = at.has_intercept / at.has_intercept.sum(axis=1, keepdims=True)
        of_levels = np.einsum("ij,ijk,ik->i", mean, covariance[:, n_slopes:, n_slopes:], mean)
        of_levels = (1 - self.level_precision * of_levels).sum()
        return self._replace(
            size=float((at.slopes**2).sum(where=_is_main(at))),
            slope_precision=_precision(squares, n_decided, 0),
            level_precision=float(_precision(levels @ levels, of_levels, 1)),
        )

    def _departures(self, at: Parameters) -> tuple[Floats, Floats, Floats]:
        """Of slopes and mean intercepts from their centres, and of intercepts from their means."""
        used, n_kinds = at.structure.is_used, len(self.slope_precision)
        centres = np.bincount(self.kind[used], at.slopes[used], n_kinds)
        centres = centres / np.bincount(self.kind[used], minlength=n_kinds).clip(1)
        if at.structure.kind == EXPLORATORY:  # before rotation, only the first has a direction
            centres[1:] = 0
        within = (at.intercepts - at.levels[:, None]) * at.has_intercept
        levels = at.levels - self.departures
        return (at.slopes - centres[self.kind]) * used, levels - levels.mean(), within


def _is_main(at: Parameters) -> Array:
    """[item, slope]: all of a fit by skills, and otherwise each item's first."""
    return at.structure.is_used & ((at.structure.kind == BY_SKILLS) | (np.arange(at.n_slopes) == 0))


def _precision(squares: Array, n_decided: Array, which: int) -> Floats:
    variance = (squares + _IMAGINED_ITEMS * _FIRST_SPREADS[which] ** 2) / (
        n_decided + _IMAGINED_ITEMS
    )
    return 1 / np.maximum(variance, _NARROWEST[which] ** 2)
