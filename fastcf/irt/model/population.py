"""Each user's prior: ability ~ N(mean[group] + covariates . coefficients, spread[group] ** 2).

One normal population is the case of one group and no covariates.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import block_diag

from fastcf.arrays import Array, Floats
from fastcf.irt.model.grid import EDGE, Grid
from fastcf.storage.state import Saved, SavedFloat

FEW_USERS = 10  # a smaller group or category leans on the others, even without priors
STRANGER = -2  # as a group: a user of whom nothing at all is known

_SPREAD_RANGE = 0.02, 10.0
_PRIOR_USERS = 2.0  # typical ones, added to each group
_RIDGE = 0.25  # a coefficient's prior is twice as wide as the population


class Background(NamedTuple):
    """What is known of each user apart from their answers."""

    # -1 if it is none of the fitted groups, or STRANGER
    group: Annotated[NDArray[np.int32], Saved("users", empty=True)]
    covariates: Annotated[Floats, Saved("users", "terms", empty=True)]
    weight: Annotated[Floats, Saved("users", within=(0, 1e12), empty=True)]  # they average 1
    cluster: Annotated[NDArray[np.int32], Saved("users", within=(0, 2**31), empty=True)]

    @classmethod
    def alike(cls, n_users: int, n_terms: int = 0) -> Self:
        zeros = np.zeros(n_users, np.int32)
        return cls(zeros, np.zeros((n_users, n_terms)), np.ones(n_users), zeros)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, users: Array | slice) -> Self:
        group, covariates, weight, cluster = self
        return type(self)(group[users], covariates[users], weight[users], cluster[users])


class Census(NamedTuple):
    """Weighted sums over each group's users of 1, of the covariates x, and of x x'."""

    n: Floats
    x: Floats
    xx: Floats
    heads: Floats  # how many users have any weight

    @classmethod
    def of(cls, background: Background, n_groups: int) -> Self:
        group, x, weight, _ = background
        weighted = x * weight[:, None]
        xx = np.zeros((n_groups, x.shape[1], x.shape[1]))
        for code, own in pd.Series(group).groupby(group).indices.items() if x.size else ():
            xx[code] = weighted[own].T @ x[own]
        n, heads = _sums_by_group(group, np.column_stack([weight, weight > 0]), n_groups).T
        return cls(n, _sums_by_group(group, weighted, n_groups), xx, heads)

    @property
    def reference(self) -> int:
        """The first group that is large enough to carry the scale."""
        return int(self.is_large.argmax())

    @property
    def is_large(self) -> Array:
        return self.heads >= min(FEW_USERS, self.heads.max())

    @property
    def is_rare(self) -> Array:
        """Which covariates are indicators of only a few users, or of all but a few."""
        n, sums = self.n.sum(), self.x.sum(axis=0)
        is_indicator = np.isclose(np.einsum("gii->i", self.xx), sums, rtol=1e-12, atol=0)
        return is_indicator & (np.minimum(sums, n - sums) < FEW_USERS)


class AbilitySums(NamedTuple):
    """Weighted sums by group of the expected ability, ability ** 2 and ability * x."""

    ability: Floats
    square: Floats
    product: Floats

    @classmethod
    def of(cls, background: Background, means: Floats, variances: Floats, n_groups: int) -> Self:
        group, x, weight, _ = background
        means, squares = weight * means, weight * (means**2 + variances)
        if n_groups == 1:
            ability, square = means.sum(keepdims=True), squares.sum(keepdims=True)
        else:
            ability, square = (np.bincount(group, term, n_groups) for term in (means, squares))
        return cls(ability, square, _sums_by_group(group, x * means[:, None], n_groups))


class Normal(NamedTuple):
    mean: SavedFloat
    sd: SavedFloat


class Population(NamedTuple):
    means: Annotated[Floats, Saved("groups")]
    spreads: Annotated[Floats, Saved("groups")]
    coefficients: Annotated[Floats, Saved("terms", empty=True)]
    pooled: Annotated[Normal, Saved()]  # all the users together
    ungrouped: Annotated[Normal, Saved()]  # a user in no known group, before their covariates
    grid: Annotated[Grid, Saved()]  # wide enough for every group

    @classmethod
    def normal(cls, mean: float, spread: float) -> Self:
        everyone = Normal(float(mean), float(spread))
        means, spreads = np.array(everyone)[:, None]
        return cls(means, spreads, np.zeros(0), everyone, everyone, Grid(*everyone))

    @classmethod
    def of(cls, means: Floats, spreads: Floats, coefficients: Floats, census: Census) -> Self:
        if len(means) == 1 and not len(coefficients):
            return cls.normal(means[0], spreads[0])
        n = census.n.clip(min=1e-9)
        shift = census.x @ coefficients / n
        explained = (census.xx @ coefficients @ coefficients / n - shift**2).clip(min=0)
        pooled = _mixture(n, means + shift, spreads**2 + explained)
        reach = np.sqrt(spreads**2 + explained) + np.abs(means + shift - pooled.mean) / EDGE
        unit = max(float(reach[census.is_large].max()), pooled.sd)
        ungrouped = _mixture(n, means, spreads**2)
        return cls(means, spreads, coefficients, pooled, ungrouped, Grid(pooled.mean, unit))

    def flat(self) -> Floats:
        return np.concatenate([self.means, self.spreads, self.coefficients])

    @classmethod
    def from_flat(cls, values: Floats, census: Census) -> Self:
        """The nearest one within bounds."""
        means, spreads = values[: 2 * len(census.n)].reshape(2, -1)
        return cls.of(means, spreads.clip(*_SPREAD_RANGE), values[2 * len(means) :], census)

    @staticmethod
    def rough_precision(census: Census) -> Floats:
        """Of each number in `flat`."""
        return np.concatenate([census.n, census.n, np.einsum("gii->i", census.xx)])

    def rescaled(self, origin: float, unit: float) -> Self:
        """With abilities measured from `origin` in `unit`s. A negative unit mirrors the scale."""

        def moved(centre: Any, width: Any) -> tuple[Any, Any]:
            return (centre - origin) / unit, width / abs(unit)

        normals = Normal(*moved(*self.pooled)), Normal(*moved(*self.ungrouped))
        moments, grid = moved(self.means, self.spreads), Grid(*moved(*self.grid))
        return type(self)(*moments, self.coefficients / unit, *normals, grid)

    def with_spreads(self, spreads: Floats, census: Census) -> Self:
        return self.of(self.means, spreads, self.coefficients, census)

    @property
    def nodes(self) -> Floats:
        return self.grid.nodes

    @property
    def is_one_normal(self) -> bool:
        """Whether every user's prior is the grid's own."""
        is_alike = len(self.means) == 1 and not len(self.coefficients)
        return is_alike and (self.means[0], self.spreads[0]) == self.grid

    def priors(self, background: Background) -> tuple[Floats, Floats]:
        """Each user's mean and spread, on the scale of abilities."""
        group, covariates = background.group, background.covariates
        means = np.append(self.means, [self.pooled.mean, self.ungrouped.mean])[group]
        spreads = np.append(self.spreads, [self.pooled.sd, self.ungrouped.sd])[group]
        return means + np.einsum("ut,t", covariates, self.coefficients), spreads

    def by_parameter(
        self, background: Background, by_mean: Floats, by_spread: Floats
    ) -> sparse.csr_array:
        """Carry derivatives in each user's prior to the means, log spreads and coefficients."""
        places, shape = (np.arange(len(by_mean)), background.group), (len(by_mean), len(self.means))
        parts = [sparse.csr_array((each, places), shape) for each in (by_mean, by_spread)]
        return sparse.hstack([*parts, background.covariates * by_mean[:, None]], format="csr")

    def priors_on_grid(self, background: Background) -> Floats:
        return self.grid.priors(*self.priors(background))


def maximise(
    old: Population, census: Census, expected: AbilitySums, priors: bool, logit: float
) -> Population:
    """The M-step: weighted least squares of ability on the groups and the covariates.

    Priors add two typical users to each group, and a ridge to each coefficient. A small group, and
    the coefficient of a rare level, get them in any case, since they may have no finite estimate.
    In a single group, typical users differ by one logit, which is `logit` on the scale of ability.
    """
    n, x, xx, _ = census
    extra = _extra_users(census, priors)
    if len(n) == 1:
        typical_mean, typical_variance = 0.0, logit**2
    else:
        typical_mean, typical_variance = old.ungrouped.mean, n @ old.spreads**2 / n.sum()
    total, sums = n + extra, expected.ability + extra * typical_mean

    coefficients = old.coefficients
    if len(coefficients):  # with the groups' means swept out
        weight = 1 / old.spreads**2
        gram = np.einsum("g,gij", weight, xx) - np.einsum("g,gi,gj", weight / total, x, x)
        gram += np.diag(_RIDGE * (priors | census.is_rare) / typical_variance + 1e-9)
        right = weight @ expected.product - (weight * sums / total) @ x
        coefficients = np.linalg.solve(gram, right)
    shift = x @ coefficients
    means = (sums - shift) / total
    squares = (
        expected.square
        - 2 * (means * expected.ability + expected.product @ coefficients)
        + (n * means**2 + 2 * means * shift + xx @ coefficients @ coefficients)
    )
    spreads = np.sqrt((squares.clip(min=0) + extra * typical_variance) / total)
    return Population.of(means, spreads, coefficients, census)


def information(population: Population, census: Census, priors: bool) -> Floats:
    """If the abilities were known: of the means, the logs of the spreads, and the coefficients."""
    (n, x, xx, _), weight = census, 1 / population.spreads**2
    total = n + _extra_users(census, priors) * (len(n) > 1)
    ridge = np.diag(_RIDGE * (priors | census.is_rare) * n.sum() / (n @ population.spreads**2))
    matrix = block_diag(
        np.diag(weight * total), np.diag(2 * total), np.einsum("g,gij", weight, xx) + ridge
    )
    matrix[: len(n), 2 * len(n) :] = weight[:, None] * x
    matrix[2 * len(n) :, : len(n)] = weight * x.T
    return matrix


def _extra_users(census: Census, priors: bool) -> Floats:
    """Each weighs as much as one of the group's own."""
    n, heads = census.n, census.heads
    usual_weight = np.where(heads > 0, n / heads.clip(min=1), 1.0)
    return np.where(priors | ((heads < FEW_USERS) & (len(n) > 1)), _PRIOR_USERS * usual_weight, 0.0)


def _mixture(weights: Floats, means: Floats, variances: Floats) -> Normal:
    mean = weights @ means / weights.sum()
    variance = weights @ (variances + (means - mean) ** 2) / weights.sum()
    return Normal(float(mean), float(np.sqrt(variance)))


def _sums_by_group(group: Array, values: Floats, n_groups: int) -> Floats:
    if not values.size:
        return np.zeros((n_groups, values.shape[1]))
    members = np.ones(len(group)), group, np.arange(len(group) + 1)
    return sparse.csc_array(members, (n_groups, len(group))) @ values
