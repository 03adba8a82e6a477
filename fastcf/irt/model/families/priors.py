"""The items' priors, and how they are learned from the items.

Slopes, and the logits of guesses, are normal. So is an item's *easiness*,

    intercept + slope * targeting * lead,

where its lead is how far its takers' mean ability lies above the population's. If users get items
at random, `targeting` comes to 0 and this is a prior on the intercepts. In an adaptive test each
item's difficulty follows its takers, and it comes to 1. A prior on the intercepts themselves would
then pull the items together, and the whole scale with them.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.model.families.binary import USUAL_GUESS
from fastcf.irt.model.families.family import GUESS, INTERCEPT, SLOPE, Family
from fastcf.irt.model.population import Population
from fastcf.storage.state import SavedFloat

# What is believed before any data, for each kind of parameter: the prior's mean and how far off
# that may be; its standard deviation, and how many items that belief is worth.
_USUAL_MEAN = np.array([1.0, 0.0, USUAL_GUESS])
_MEAN_UNCERTAINTY = np.array([1.0, 3.0, 1.0])
_USUAL_SD = np.array([0.5, 1.5, 0.5])
_SD_CONFIDENCE = np.array([2.0, 2.0, 10.0])
_TARGETING_UNCERTAINTY = 0.5
_LONGEST_SHIFT = 0.3
# The slopes' standard deviation is believed to be a share of their mean, so that their shape does
# not depend on the unit. Eedi's and ASSISTments' training answers give 0.25 to 0.3.
_SLOPE_SD_SHARE = 0.3
_FLATTEST = 0.1
NUDGE = 1e-4  # for derivatives by differences


class Prior(NamedTuple):
    slope_mean: SavedFloat
    easiness_mean: SavedFloat
    guess_mean: SavedFloat
    slope_log_sd: SavedFloat
    easiness_log_sd: SavedFloat
    guess_log_sd: SavedFloat
    targeting: SavedFloat  # never negative: on a thin log, items would absorb their takers' ability

    @classmethod
    def of(cls, means: Floats, log_sds: Floats, targeting: float) -> Self:
        """From arrays by kind of parameter."""
        return cls(*np.concatenate([means, log_sds, [targeting]]).tolist())

    @classmethod
    def usual(cls) -> Self:
        return cls.of(_USUAL_MEAN, np.log(_USUAL_SD), 0.0)

    @property
    def means(self) -> Floats:
        return np.array([self.slope_mean, self.easiness_mean, self.guess_mean])

    @property
    def log_sds(self) -> Floats:
        return np.array([self.slope_log_sd, self.easiness_log_sd, self.guess_log_sd])

    @property
    def typical_slope(self) -> float:
        """The slopes' root mean square."""
        return float(np.hypot(self.slope_mean, np.exp(self.slope_log_sd)))

    def bounded(self) -> Self:
        return self.of(self.means, self.log_sds.clip(-4, 3), max(self.targeting, 0.0))

    def rescaled(self, origin: float, unit: float) -> Self:
        """The same belief, with abilities measured from `origin` in `unit`s."""
        return self._replace(
            slope_mean=self.slope_mean * unit,
            easiness_mean=self.easiness_mean + self.slope_mean * origin,
            slope_log_sd=self.slope_log_sd + np.log(abs(unit)),
        )

    def with_held_slopes(self) -> Self:
        return self._replace(slope_mean=1.0, slope_log_sd=np.log(_SLOPE_SD_SHARE))

    def for_intervals(self) -> Self:
        """The slopes' learned prior is too narrow on sparse data for intervals to rely on it."""
        return self._replace(slope_log_sd=max(self.slope_log_sd, np.log(_USUAL_SD[SLOPE])))


class ItemPriors:
    """The prior of each item, given who took it. Without a `Prior`, it is flat.

    `departures` is how far each item's covariates move its prior from the others'.
    """

    def __init__(
        self,
        prior: Prior | None,
        family: Family,
        population: Population,
        counts: Floats,
        free: Array,
        departures: Floats | float = 0.0,
    ) -> None:
        self.kinds, self.free, self._is_typical = family.kinds, free, free & (family.leeway == 1)
        self.shear = self.centre = self.lead = self.weight = np.zeros((len(free), 1))
        if prior is None:
            return
        self.weight = np.exp(-2 * prior.log_sds)[self.kinds, None] * free / family.leeway**2
        self.centre = prior.means[self.kinds, None] + departures
        n = family.by_item(np.einsum("cq->c", counts))
        leads = np.einsum("cq,q", counts, population.nodes - population.pooled.mean)
        self.lead = family.is_intercept * (family.by_item(leads) / n.clip(1e-9))
        self.shear = prior.targeting * self.lead

    def gaps(self, items: Floats) -> Floats:
        """How far each slope, easiness and guess lies from its prior's mean."""
        return (items + self.shear * items[SLOPE] - self.centre) * self.free

    def log_density(self, items: Floats) -> Floats:
        """By item, without its constant."""
        return -(self.weight * self.gaps(items) ** 2).sum(axis=0) / 2

    def gradient(self, items: Floats) -> Floats:
        gradient = -self.weight * self.gaps(items)
        gradient[SLOPE] += (self.shear * gradient).sum(axis=0)
        return gradient

    def precision(self) -> Floats:
        """Minus the Hessian: [parameter, parameter, item]."""
        size = np.arange(len(self.free))
        blocks = np.zeros((len(size), *self.free.shape))
        blocks[SLOPE] = blocks[:, SLOPE] = self.weight * self.shear
        blocks[size, size] = self.weight + 1e-9
        blocks[SLOPE, SLOPE] += (self.weight * self.shear**2).sum(axis=0)
        return blocks

    def determined(self, covariance: Floats) -> Floats:
        """The share of each parameter that the answers settle, and not the prior."""
        variance = np.einsum("iik->ik", covariance) + self.shear * (
            2 * covariance[SLOPE] + self.shear * covariance[SLOPE, SLOPE]
        )
        return self.free * (1 - self.weight * variance).clip(0, 1)

    def by_kind(self, values: Array) -> Array:
        """Sums over the parameters that the prior is learned from."""
        return np.bincount(self.kinds, (values * self._is_typical).sum(axis=1), 3)


def learn(
    old: Prior,
    priors: ItemPriors,
    items: Floats,
    covariance: Floats,
    laplace_slope: Callable[[Floats], float],
    n_users: float,
) -> Prior:
    """Empirical Bayes, with each item's posterior taken as normal about its mode.

    The means take a Newton step. `laplace_slope(move)` is what integrating over the items adds to
    the gradient along a move of their modes.
    The variances follow MacKay (1992): the sum of squared gaps, over the number of parameters that
    the answers determine.

    Slopes and guesses rest on the differences between users, so many items that share a few users
    count for only as many as those users.
    """
    precision, gaps = np.exp(-2 * old.log_sds), priors.gaps(items)
    n_free, n_determined = (
        priors.by_kind(priors.free),
        priors.by_kind(priors.determined(covariance)),
    )

    doubt = np.maximum(n_free / n_users, 1)
    doubt[INTERCEPT] = 1
    firmness, confidence = doubt / _MEAN_UNCERTAINTY**2, doubt * _SD_CONFIDENCE

    pull = precision * priors.by_kind(gaps) + firmness * (_USUAL_MEAN - old.means)
    for kind in SLOPE, GUESS:  # the modes follow their prior's mean as far as it binds them
        if n_free[kind]:
            row = int(np.argmax(priors.kinds == kind))
            pull[kind] += laplace_slope(NUDGE * priors.weight[row] * covariance[:, row])
    # The scale pins the slopes and intercepts, so they cannot follow their means as guesses do.
    resisting = np.append(n_free[:GUESS], n_determined[GUESS])
    shift = pull / (precision * resisting + firmness)

    follow = priors.lead * items[SLOPE]  # the gaps' derivative in the targeting
    gradient = (priors.weight * gaps * follow).sum() + old.targeting / _TARGETING_UNCERTAINTY**2
    stiffness = (priors.weight * follow**2).sum() + _TARGETING_UNCERTAINTY**-2

    usual_sd = _USUAL_SD.copy()
    usual_sd[SLOPE] = _SLOPE_SD_SHARE * max(abs(old.slope_mean), _FLATTEST)
    variance = (priors.by_kind(gaps**2) + confidence * usual_sd**2) / (n_determined + confidence)
    means = old.means + shift.clip(-_LONGEST_SHIFT, _LONGEST_SHIFT)
    return Prior.of(means, np.log(variance) / 2, old.targeting - gradient / stiffness)
