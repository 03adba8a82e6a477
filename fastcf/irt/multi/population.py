"""Each user's prior: a group's means and spreads, and a regression on the covariates.

These move the *main* abilities, which are all but a passage's. Groups share the correlations.
"""

from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastcf.arrays import Floats
from fastcf.irt.model.population import COEFFICIENT_SD, Background, Census
from fastcf.irt.multi.structure import BY_SKILLS, Structure
from fastcf.storage.state import ANY, Saved

_PRIOR_USERS = 2.0  # typical ones, added to each group


class MultiPopulation(NamedTuple):
    # The groups' means, and then the coefficients.
    regression: Annotated[Floats, Saved(ANY, "main", within=(-1e3, 1e3))]
    # Abilities that may be rotated share one.
    log_spreads: Annotated[Floats, Saved("groups", "spreads", within=(-10, 10))]
    shares: Annotated[Floats, Saved("groups", within=(0, 1))]  # of the users

    @classmethod
    def standard(cls, structure: Structure, census: Census) -> Self:
        (n_groups, n_terms), n_main = census.x.shape, structure.n_main
        log_spreads = np.zeros((n_groups, n_main if structure.kind == BY_SKILLS else 1))
        return cls(np.zeros((n_groups + n_terms, n_main)), log_spreads, census.n / census.n.sum())

    @property
    def means(self) -> Floats:
        return self.regression[: len(self.shares)]

    @property
    def coefficients(self) -> Floats:
        return self.regression[len(self.shares) :]

    @property
    def spreads(self) -> Floats:
        return np.exp(self.log_spreads) + 0 * self.means

    @property
    def is_standard(self) -> bool:
        return len(self.regression) == 1

    def priors(self, users: Background, size: int) -> tuple[Floats, Floats]:
        """The means and the spreads: [user, ability]. A user of no known group is of them all."""
        means, spreads = np.zeros((len(users.group), size)), np.ones((len(users.group), size))
        if self.regression.any() or self.log_spreads.any():
            mean, main = self.shares @ self.means, slice(self.regression.shape[1])
            spread = np.sqrt(self.shares @ (self.spreads**2 + (self.means - mean) ** 2))
            group = users.group.clip(min=-1)
            means[:, main] = np.vstack([self.means, mean])[group]
            means[:, main] += users.covariates @ self.coefficients
            doubt = users.doubt[:, None] * self.regression[-1] ** 2
            spreads[:, main] = np.sqrt(np.vstack([self.spreads, spread])[group] ** 2 + doubt)
        return means, spreads

    def cost(self) -> tuple[float, Floats, Floats]:
        """Minus the log of its own prior, with the gradients in the regression and the spreads."""
        gaps = self.means - self.means.mean(axis=0)
        of_spreads = 2 * _PRIOR_USERS * (self.log_spreads - self.log_spreads.mean(axis=0))
        pull = np.vstack([_PRIOR_USERS * gaps, self.coefficients / COEFFICIENT_SD**2])
        cost = (pull * self.regression).sum() + (of_spreads * self.log_spreads).sum()
        return float(cost / 2), pull, of_spreads


def design_matrix(users: Background, n_groups: int) -> sparse.csr_array:
    """[user, row of the regression]."""
    n_users = len(users.group)
    member = sparse.csr_array(
        (np.ones(n_users), users.group, np.arange(n_users + 1)), (n_users, n_groups)
    )
    return (
        sparse.hstack([member, users.covariates], format="csr") if users.covariates.size else member
    )


def gram(census: Census) -> Floats:
    """Of that matrix, with a little added."""
    matrix = np.block([[np.diag(census.n), census.x], [census.x.T, census.xx.sum(axis=0)]])
    return matrix + np.eye(len(matrix))


def explained_covariance(population: MultiPopulation, census: Census) -> Floats:
    """Of the users' prior means."""
    products = (gram(census) - np.eye(len(population.regression))) / census.n.sum()
    mean = products[: len(census.n)].sum(axis=0)
    return population.regression.T @ (products - np.outer(mean, mean)) @ population.regression
