"""Each user's prior: ability ~ N(mean[group] + covariates . coefficients, spread[group] ** 2).

One normal population is the case of one group and no covariates. A fitted user's exposure, which
is what they were given, may explain a part of that spread: it moves their prior, and narrows it.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import block_diag

from fastcf.arrays import Array, Floats
from fastcf.covariates.tables import FEW_USERS
from fastcf.irt.model.grid import EDGE, Grid
from fastcf.storage.state import ANY, Saved, SavedFloat

STRANGER = -2  # as a group: a user of whom nothing at all is known

_SPREAD_RANGE = 0.02, 10.0
_PRIOR_USERS = 2.0  # typical ones, added to each group
COEFFICIENT_SD = 2.0  # of its prior, in the population's spread
_LEAST_UNEXPLAINED = 0.01  # of a group's variance, by exposure


class Background(NamedTuple):
    """What is known of each user apart from their answers."""

    # -1 if it is none of the fitted groups, or STRANGER
    group: Annotated[NDArray[np.int32], Saved("users", empty=True)]
    covariates: Annotated[Floats, Saved("users", "terms", empty=True)]
    weight: Annotated[Floats, Saved("users", within=(0, 1e12), empty=True)]  # they average 1
    cluster: Annotated[NDArray[np.int32], Saved("users", within=(0, 2**31), empty=True)]
    # Scores on the patterns of `fit/exposure.py`. A user who was not fitted has zeros, or none.
    exposure: Annotated[Floats, Saved("users", ANY, empty=True)]
    # The variance of a last term that is shrunk, beyond a fitted user's: as for an unknown school.
    doubt: Annotated[Floats, Saved("users", within=(0, 1e12), empty=True)]

    @classmethod
    def alike(cls, n_users: int, n_terms: int = 0) -> Self:
        group, cluster = np.zeros((2, n_users), np.int32)
        covariates, exposure = np.zeros((n_users, n_terms)), np.zeros((n_users, 0))
        return cls(group, covariates, np.ones(n_users), cluster, exposure, np.zeros(n_users))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        width = max(part.exposure.shape[1] for part in parts)
        padded = (
            part._replace(exposure=np.zeros((len(part.group), width)))
            if not part.exposure.size
            else part
            for part in parts
        )
        return cls(*map(np.concatenate, zip(*padded, strict=True)))

    def select(self, users: Array | slice) -> Self:
        return type(self)(*[each[users] for each in cast(Sequence[Array], self)])

    def unexposed(self) -> Self:
        return self._replace(exposure=self.exposure[:, :0])

    @property
    def terms(self) -> Floats:
        """Of the regression: the covariates, and then the exposure."""
        return (
            np.hstack([self.covariates, self.exposure])
            if self.exposure.shape[1]
            else self.covariates
        )


class Census(NamedTuple):
    """Weighted sums over each group's users of 1, of the terms x, and of x x'."""

    n: Floats
    x: Floats
    xx: Floats
    heads: Floats  # how many users have any weight
    zz: Floats  # the part of `xx` that is the exposure's

    @classmethod
    def of(cls, background: Background, n_groups: int) -> Self:
        group, x, weight = background.group, background.terms, background.weight
        weighted = x * weight[:, None]
        xx = np.zeros((n_groups, x.shape[1], x.shape[1]))
        for code, own in pd.Series(group).groupby(group).indices.items() if x.size else ():
            xx[code] = weighted[own].T @ x[own]
        n, heads = _sums_by_group(group, np.column_stack([weight, weight > 0]), n_groups).T
        sums, first = _sums_by_group(group, weighted, n_groups), background.covariates.shape[1]
        return cls(n, sums, xx, heads, xx[:, first:, first:].copy())

    @property
    def n_covariates(self) -> int:
        return self.x.shape[1] - self.zz.shape[1]

    @property
    def reference(self) -> int:
        """The first group that is large enough to carry the scale."""
        return int(self.is_large.argmax())

    @property
    def is_large(self) -> Array:
        return self.heads >= min(FEW_USERS, self.heads.max())

    def ridge(self, priors: bool) -> Floats:
        """Each coefficient's prior precision, in a population of unit spread.

        Exposure has one in any case, as does an indicator of only a few users, or of all but a few.
        """
        n, sums = self.n.sum(), self.x.sum(axis=0)
        is_indicator = np.isclose(np.einsum("gii->i", self.xx), sums, rtol=1e-12, atol=0)
        is_rare = is_indicator & (np.minimum(sums, n - sums) < FEW_USERS)
        return (priors | is_rare | (np.arange(len(sums)) >= self.n_covariates)) / COEFFICIENT_SD**2


class AbilitySums(NamedTuple):
    """Weighted sums by group of the expected ability, ability ** 2 and ability * x."""

    ability: Floats
    square: Floats
    product: Floats

    @classmethod
    def of(cls, background: Background, means: Floats, variances: Floats, n_groups: int) -> Self:
        group, x, weight = background.group, background.terms, background.weight
        means, squares = weight * means, weight * (means**2 + variances)
        if n_groups == 1:
            ability, square = means.sum(keepdims=True), squares.sum(keepdims=True)
        else:
            ability, square = (np.bincount(group, term, n_groups) for term in (means, squares))
        return cls(ability, square, _sums_by_group(group, x * means[:, None], n_groups))


class Normal(NamedTuple):
    mean: SavedFloat
    sd: SavedFloat


class Exposure(NamedTuple):
    """The regression of ability on the patterns of exposure, which average 0 in each group."""

    coefficients: Annotated[Floats, Saved("patterns", empty=True)]
    covariances: Annotated[Floats, Saved("groups", "patterns", empty=True)]  # with ability

    @classmethod
    def none(cls, n_groups: int) -> Self:
        return cls(np.zeros(0), np.zeros((n_groups, 0)))

    @classmethod
    def of(cls, regression: Floats, census: Census) -> Self:
        coefficients = regression[census.n_covariates :]
        return cls(coefficients, census.zz @ coefficients / census.n.clip(min=1e-9)[:, None])

    @property
    def variances(self) -> Floats:
        """Of ability, that it explains in each group."""
        return self.covariances @ self.coefficients

    def sd(self, census: Census) -> float:
        """The root of that, over all the groups."""
        return float(np.sqrt(census.n @ self.variances / census.n.sum()))

    def sd_error(self, of_coefficients: Floats, census: Census) -> float:
        """By the delta method, from their covariance."""
        gradient = census.n @ self.covariances / census.n.sum() / (self.sd(census) + 1e-12)
        return float(np.sqrt(gradient @ of_coefficients @ gradient))

    def unexplained(self, spreads: Floats) -> Floats:
        return np.maximum(spreads**2 - self.variances, _LEAST_UNEXPLAINED * spreads**2)


class Population(NamedTuple):
    means: Annotated[Floats, Saved("groups")]
    spreads: Annotated[Floats, Saved("groups")]
    coefficients: Annotated[Floats, Saved("terms", empty=True)]
    pooled: Annotated[Normal, Saved()]  # all the users together
    ungrouped: Annotated[Normal, Saved()]  # a user in no known group, before their covariates
    grid: Annotated[Grid, Saved()]  # wide enough for every group
    exposure: Annotated[Exposure, Saved()]

    @classmethod
    def normal(cls, mean: float, spread: float) -> Self:
        everyone = Normal(float(mean), float(spread))
        means, spreads = np.array(everyone)[:, None]
        return cls(
            means, spreads, np.zeros(0), everyone, everyone, Grid(*everyone), Exposure.none(1)
        )

    @classmethod
    def of(cls, means: Floats, spreads: Floats, regression: Floats, census: Census) -> Self:
        if len(means) == 1 and not len(regression):
            return cls.normal(means[0], spreads[0])
        n, exposure = census.n.clip(min=1e-9), Exposure.of(regression, census)
        shift = census.x @ regression / n
        explained = (census.xx @ regression @ regression / n - shift**2).clip(min=0)
        variances = exposure.unexplained(spreads) + explained
        pooled = _mixture(n, means + shift, variances)
        reach = np.sqrt(variances) + np.abs(means + shift - pooled.mean) / EDGE
        grid = Grid(pooled.mean, max(float(reach[census.is_large].max()), pooled.sd))
        coefficients, ungrouped = regression[: census.n_covariates], _mixture(n, means, spreads**2)
        return cls(means, spreads, coefficients, pooled, ungrouped, grid, exposure)

    @property
    def regression(self) -> Floats:
        """The coefficients of `Background.terms`."""
        return np.append(self.coefficients, self.exposure.coefficients)

    def flat(self) -> Floats:
        return np.concatenate([self.means, self.spreads, self.regression])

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
        exposure = Exposure(*(each / unit for each in self.exposure))
        return type(self)(*moments, self.coefficients / unit, *normals, grid, exposure)

    def unexposed(self) -> Self:
        return self._replace(exposure=Exposure(*(0 * each for each in self.exposure)))

    def with_spreads(self, spreads: Floats, census: Census) -> Self:
        return self.of(self.means, spreads, self.regression, census)

    @property
    def nodes(self) -> Floats:
        return self.grid.nodes

    @property
    def is_one_normal(self) -> bool:
        """Whether every user's prior is the grid's own."""
        is_alike = len(self.means) == 1 and not len(self.regression)
        return is_alike and (self.means[0], self.spreads[0]) == self.grid

    def priors(self, background: Background) -> tuple[Floats, Floats]:
        """Each user's mean and spread, on the scale of abilities."""
        group, covariates = background.group, background.covariates
        means = np.append(self.means, [self.pooled.mean, self.ungrouped.mean])[group]
        spreads = np.append(self.spreads, [self.pooled.sd, self.ungrouped.sd])[group]
        if background.exposure.size:
            means = means + np.einsum("up,p", background.exposure, self.exposure.coefficients)
            narrowed = np.sqrt(self.exposure.unexplained(self.spreads))[group.clip(min=0)]
            spreads = np.where(background.exposure.any(axis=1), narrowed, spreads)
        if len(self.coefficients):
            spreads = np.sqrt(spreads**2 + background.doubt * self.coefficients[-1] ** 2)
        return means + np.einsum("ut,t", covariates, self.coefficients), spreads

    def by_parameter(
        self, background: Background, by_mean: Floats, by_spread: Floats
    ) -> sparse.csr_array:
        """Carry derivatives in each user's prior to the means, log spreads and coefficients."""
        places, shape = (np.arange(len(by_mean)), background.group), (len(by_mean), len(self.means))
        parts = [sparse.csr_array((each, places), shape) for each in (by_mean, by_spread)]
        scores = sparse.hstack([*parts, background.terms * by_mean[:, None]], format="csr")
        return scores @ self._to_unexplained if background.exposure.size else scores

    @property
    def _to_unexplained(self) -> sparse.csr_array:
        """The Jacobian from those parameters to the same with the spreads that exposure leaves."""
        n_groups, left = len(self.means), self.exposure.unexplained(self.spreads)
        jacobian, own = sparse.eye_array(len(self.flat())).tolil(), n_groups + np.arange(n_groups)
        jacobian[own, own] = self.spreads**2 / left
        first = 2 * n_groups + len(self.coefficients)
        jacobian[n_groups : 2 * n_groups, first:] = -self.exposure.covariances / left[:, None]
        return jacobian.tocsr()

    def information(self, census: Census, priors: bool) -> Floats:
        """If the abilities were known: of the means, the log spreads and the coefficients."""
        n, x, weight = census.n, census.x, 1 / self.exposure.unexplained(self.spreads)
        total = n + _extra_users(census, priors) * (len(n) > 1)
        ridge = np.diag(census.ridge(priors) * n.sum() / (n @ self.spreads**2))
        matrix = block_diag(
            np.diag(weight * total),
            np.diag(2 * total),
            np.einsum("g,gij", weight, census.xx) + ridge,
        )
        matrix[: len(n), 2 * len(n) :] = weight[:, None] * x
        matrix[2 * len(n) :, : len(n)] = weight * x.T
        return self._to_unexplained.T @ matrix @ self._to_unexplained if census.zz.size else matrix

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
    n, x, xx = census.n, census.x, census.xx
    extra = _extra_users(census, priors)
    if len(n) == 1:
        typical_mean, typical_variance = 0.0, logit**2
    else:
        typical_mean, typical_variance = old.ungrouped.mean, n @ old.spreads**2 / n.sum()
    total, sums = n + extra, expected.ability + extra * typical_mean

    coefficients, left = old.regression, old.exposure.unexplained(old.spreads)
    if len(coefficients):  # with the groups' means swept out
        weight = 1 / left
        gram = np.einsum("g,gij", weight, xx) - np.einsum("g,gi,gj", weight / total, x, x)
        gram += np.diag(census.ridge(priors) / typical_variance + 1e-9)
        right = weight @ expected.product - (weight * sums / total) @ x
        coefficients = np.linalg.solve(gram, right)
    shift = x @ coefficients
    means = (sums - shift) / total
    squares = (
        expected.square
        - 2 * (means * expected.ability + expected.product @ coefficients)
        + (n * means**2 + 2 * means * shift + xx @ coefficients @ coefficients)
    )
    squares = squares.clip(min=0) + n * Exposure.of(coefficients, census).variances
    spreads = np.sqrt((squares + extra * typical_variance) / total)
    return Population.of(means, spreads, coefficients, census)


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
