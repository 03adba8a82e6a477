"""What doubt about the severities does to figures about many users.

A rater's error is shared by all whom they marked, and those who marked the same users err together.
So where each group has its own raters, the gap between the groups is only as sure as the link.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from fastcf.arrays import Array, Floats
from fastcf.data.responses import NO_RATER
from fastcf.irt.fit.raters.network import RaterNetwork
from fastcf.irt.model.population import Background

if TYPE_CHECKING:
    from fastcf.irt.fit.raters.scoring import RatedShard


class SharedError:
    """The linear model of `network.py`, with the means of some groups and covariates unknown too.

    `users` are the shard's first, and `background` has their groups and covariates.
    """

    def __init__(self, shard: "RatedShard", users: Array, background: Background) -> None:
        ratings, self._spread, self._n_users = shard.ratings, shard.panel.spread, len(users)
        own = np.flatnonzero(ratings.user_of_script < len(users))
        self._user, self._precision = ratings.user_of_script[own], shard.information[own]
        rater = ratings.rater_of_script[own]
        n_raters = max(len(shard.panel.ids), rater.max() + 1)  # a stranger may have marked again
        rated = np.flatnonzero(rater != NO_RATER)
        self._raters = sparse.csr_array(
            (np.ones(len(rated)), (rated, rater[rated])), (len(own), n_raters)
        )
        fitted = ratings.where(ratings.user < len(users))
        self._centred = RaterNetwork(fitted, n_raters, shard.point.family.n_items).centred

        means, spreads = shard.point.population.priors(shard.background.select(users))
        self._sd, self._information = spreads, self._by_user(self._precision)
        self._shrinkage = 1 / (1 + spreads**2 * self._information)  # towards the prior's mean
        self._surprise = (shard.abilities[0][users] - means) / spreads**2
        member = sparse.csr_array((np.ones(len(users)), (users, background.group)))
        self._terms = sparse.hstack([member, background.terms], format="csr")
        weighted = self._terms * (self._information * self._shrinkage)[:, None]
        self._covariance = np.linalg.pinv((self._terms.T @ weighted).toarray(), hermitian=True)

    def shifts(self, n: int, rng: np.random.Generator) -> Floats:
        """[draw, user]: how far each user's likelihood moves, at a draw of the severities.

        A draw's error is that of the estimate on simulated data. Its mean is not 0 if the
        severities have absorbed a gap between groups that the fit did not have.
        """
        means = self._terms @ (self._covariance @ (self._terms.T @ self._surprise))
        absorbed = self._raters.T @ (self._precision * (self._shrinkage * means)[self._user])
        shifts = []
        for _ in range(n):
            luck = rng.normal(0, self._sd)[self._user] + rng.normal(0, self._precision**-0.5)
            pull = rng.normal(size=len(absorbed)) / self._spread + self._pull(luck) + absorbed
            by_script = self._precision * (self._raters @ self._solve(pull))
            shifts.append(self._by_user(by_script) / self._information.clip(min=1e-9))
        return np.array(shifts)

    def effects(self, shifts: Floats) -> Floats:
        """[draw, group or covariate]: what those do to the groups' means and the coefficients."""
        return (shifts * self._information * self._shrinkage) @ self._terms @ self._covariance

    def _pull(self, by_script: Floats) -> Floats:
        """On each severity, of what abilities, groups and covariates cannot explain."""
        sums = self._by_user(self._precision * by_script)
        means = self._terms @ (self._covariance @ (self._terms.T @ (self._shrinkage * sums)))
        abilities = self._shrinkage * (self._sd**2 * sums + means)
        return self._raters.T @ (self._precision * (by_script - abilities[self._user]))

    def _solve(self, pull: Floats) -> Floats:
        def times_precision(x: Floats) -> Floats:
            return self._centred(x / self._spread**2 + self._pull(self._raters @ x))

        matrix = LinearOperator((len(pull), len(pull)), times_precision, dtype=float)
        return cg(matrix, self._centred(pull), rtol=1e-3)[0]

    def _by_user(self, values: Floats) -> Array:
        return np.bincount(self._user, values, self._n_users)


def shifts_of_newcomers(shard: "RatedShard", n: int, rng: np.random.Generator) -> Floats:
    """As `SharedError.shifts`, for users whose marks played no part in the severities."""
    ratings = shard.ratings
    raters, rater = np.unique(ratings.rater_of_script, return_inverse=True)
    errors = rng.normal(0, np.sqrt(shard.panel.look_up(raters)[1]), (n, len(raters)))
    parts = shard.information, (ratings.user_of_script, rater)
    information = sparse.csr_array(parts, (shard.answers.n_rows, len(raters)))
    return (information @ errors.T).T / information.sum(axis=1).clip(min=1e-9)
