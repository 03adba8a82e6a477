"""Each user's prior: ability ~ N(mean[group] + covariates . coefficients, spread[group] ** 2).

One normal population is the case of one group and no covariates.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from fastcf.arrays import Array, Floats
from fastcf.kernels.irt.quadrature import NODES

FEW_USERS = 10  # a smaller group or category leans on the others, even without priors
STRANGER = -2  # as a group: a user of whom nothing at all is known

_SPREAD_RANGE = 0.02, 10.0
_PRIOR_USERS = 2.0  # typical ones, added to each group
_RIDGE = 0.25  # a coefficient's prior is twice as wide as the population
_FURTHEST = 4.0  # that a prior's mean may lie from the grid's centre, in its units


class Traits(NamedTuple):
    """What is known of each user apart from their answers."""

    group: Array  # -1 if it is none of the fitted groups, or STRANGER
    covariates: Floats  # [user, term]

    @classmethod
    def alike(cls, n_users: int) -> Self:
        return cls(np.zeros(n_users, np.int32), np.zeros((n_users, 0)))

    def select(self, users: Array | slice) -> Self:
        return type(self)(self.group[users], self.covariates[users])


class Census(NamedTuple):
    """Sums over each group's users of 1, of the covariates x, and of x x'."""

    n: Floats
    x: Floats
    xx: Floats

    @classmethod
    def of(cls, traits: Traits, n_groups: int) -> Self:
        group, x = traits
        xx = np.zeros((n_groups, x.shape[1], x.shape[1]))
        for term, column in enumerate(x.T):
            xx[:, term] = _sums_by_group(group, x * column[:, None], n_groups)
        n = np.bincount(group, minlength=n_groups).astype(np.float64)
        return cls(n, _sums_by_group(group, x, n_groups), xx)


class Moments(NamedTuple):
    """Sums over each group's users of the expected ability, ability ** 2 and ability * x."""

    ability: Floats
    square: Floats
    product: Floats

    @classmethod
    def of(cls, traits: Traits, means: Floats, variances: Floats, n_groups: int) -> Self:
        group, x = traits
        squares = means**2 + variances
        if n_groups == 1:
            ability, square = means.sum(keepdims=True), squares.sum(keepdims=True)
        else:
            ability, square = (np.bincount(group, term, n_groups) for term in (means, squares))
        return cls(ability, square, _sums_by_group(group, x * means[:, None], n_groups))


class Population(NamedTuple):
    means: Floats
    spreads: Floats
    coefficients: Floats
    # Each of these is a mean and a standard deviation.
    pooled: Floats  # of all the users together
    ungrouped: Floats  # of a user in no known group, before their covariates
    grid: Floats  # the centre and the unit of the nodes, wide enough for every group

    @classmethod
    def normal(cls, mean: float, spread: float) -> Self:
        both = np.array([mean, spread], float)
        return cls(both[:1], both[1:], np.zeros(0), both, both, both)

    @classmethod
    def of(cls, means: Floats, spreads: Floats, coefficients: Floats, census: Census) -> Self:
        if len(means) == 1 and not len(coefficients):
            return cls.normal(means[0], spreads[0])
        n = census.n.clip(min=1e-9)
        shift = census.x @ coefficients / n
        explained = (census.xx @ coefficients @ coefficients / n - shift**2).clip(min=0)
        pooled = _mixture(n, means + shift, spreads**2 + explained)
        reach = np.sqrt(spreads**2 + explained) + np.abs(means + shift - pooled[0]) / NODES[-1]
        grid = np.array([pooled[0], max(reach[n >= min(FEW_USERS, n.max())].max(), pooled[1])])
        return cls(means, spreads, coefficients, pooled, _mixture(n, means, spreads**2), grid)

    @property
    def nodes(self) -> Floats:
        return self.grid[0] + self.grid[1] * NODES

    @property
    def is_one_normal(self) -> bool:
        return len(self.means) == 1 and not len(self.coefficients)

    def priors(self, traits: Traits) -> Floats:
        """Each user's mean and spread, on the scale of abilities."""
        means = np.append(self.means, [self.pooled[0], self.ungrouped[0]])[traits.group]
        spreads = np.append(self.spreads, [self.pooled[1], self.ungrouped[1]])[traits.group]
        return np.stack([means + np.einsum("ut,t", traits.covariates, self.coefficients), spreads])

    def on_grid(self, priors: Floats) -> Floats:
        centred = ((priors[0] - self.grid[0]) / self.grid[1]).clip(-_FURTHEST, _FURTHEST)
        return np.stack([centred, priors[1] / self.grid[1]])


def maximise(
    old: Population, census: Census, moments: Moments, priors: bool, is_rare: Array, logit: float
) -> tuple[Floats, Floats, Floats]:
    """The M-step: weighted least squares of ability on the groups and the covariates.

    Priors add two typical users to each group, and a ridge to each coefficient. A small group, and
    a coefficient that `is_rare`, get them in any case, since they may have no finite estimate.
    In a single group, typical users differ by one logit, which is `logit` on the scale of ability.
    """
    n, x, xx = census
    extra = _extra_users(n, priors)
    if len(n) == 1:
        typical_mean, typical_variance = 0.0, logit**2
    else:
        typical_mean, typical_variance = old.ungrouped[0], n @ old.spreads**2 / n.sum()
    total, sums = n + extra, moments.ability + extra * typical_mean

    coefficients = old.coefficients
    if len(coefficients):  # with the groups' means swept out
        weight = 1 / old.spreads**2
        gram = np.einsum("g,gij", weight, xx) - np.einsum("g,gi,gj", weight / total, x, x)
        gram += np.diag(_RIDGE * (priors | is_rare) / typical_variance + 1e-9)
        right = weight @ moments.product - (weight * sums / total) @ x
        coefficients = np.linalg.solve(gram, right)
    shift = x @ coefficients
    means = (sums - shift) / total
    squares = (
        moments.square
        - 2 * (means * moments.ability + moments.product @ coefficients)
        + (n * means**2 + 2 * means * shift + xx @ coefficients @ coefficients)
    )
    return means, np.sqrt((squares.clip(min=0) + extra * typical_variance) / total), coefficients


def information(population: Population, census: Census, priors: bool, is_rare: Array) -> Floats:
    """If the abilities were known: of the means, the logs of the spreads, and the coefficients."""
    (n, x, xx), weight = census, 1 / population.spreads**2
    total = n + _extra_users(n, priors) * (len(n) > 1)
    ridge = np.diag(_RIDGE * (priors | is_rare) * n.sum() / (n @ population.spreads**2))
    matrix = block_diag(
        np.diag(weight * total), np.diag(2 * total), np.einsum("g,gij", weight, xx) + ridge
    )
    matrix[: len(n), 2 * len(n) :] = weight[:, None] * x
    matrix[2 * len(n) :, : len(n)] = weight * x.T
    return matrix


def _extra_users(n: Floats, priors: bool) -> Floats:
    return np.where(priors | ((n < FEW_USERS) & (len(n) > 1)), _PRIOR_USERS, 0.0)


def bounded(spreads: Floats) -> Floats:
    return spreads.clip(*_SPREAD_RANGE)


def _mixture(weights: Floats, means: Floats, variances: Floats) -> Floats:
    mean = weights @ means / weights.sum()
    return np.array([mean, np.sqrt(weights @ (variances + (means - mean) ** 2) / weights.sum())])


def _sums_by_group(group: Array, values: Floats, n_groups: int) -> Floats:
    sums = [np.bincount(group, column, n_groups) for column in values.T]
    return np.array(sums, np.float64).reshape(-1, n_groups).T
