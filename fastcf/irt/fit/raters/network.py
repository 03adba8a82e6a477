"""Abilities and severities, once each script's likelihood is taken as normal.

A script measures its user's ability less its rater's severity, so all of them together make a
linear model. Its means are solved for exactly. Its variances come from belief propagation, at a
cost that follows the number of scripts.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from fastcf.arrays import Array, Floats
from fastcf.data.responses import NO_RATER
from fastcf.irt.fit.raters.panel import RatedAnswers

_MOST_FOR_A_MATRIX = 1500  # raters
_FEW_CELLS = 50_000  # users times raters; below this a dense solve costs less than iterating


class Normals(NamedTuple):
    mean: Floats
    variance: Floats


class Sites(NamedTuple):
    """By script, the normal that stands in for its likelihood: exp(pull x - precision x^2 / 2)."""

    precision: Floats
    pull: Floats


class Marginals(NamedTuple):
    ability: Normals
    severity: Normals
    cavity: Normals  # by script: of ability less severity, given all the other scripts
    follows_ability: Floats  # by script: the regression of that difference on the ability


class RaterNetwork:
    """Severities average 0 among each set of raters who share items."""

    def __init__(self, ratings: RatedAnswers, n_raters: int, n_items: int) -> None:
        self.n_users, self.n_raters = ratings.answers.n_rows, n_raters
        self.user, self.is_rated = ratings.user_of_script, ratings.rater_of_script != NO_RATER
        self.rater = np.where(self.is_rated, ratings.rater_of_script, 0)
        self._start = np.searchsorted(self.user, np.arange(self.n_users + 1))
        rated = ratings.rater != NO_RATER
        self.team = _sets(ratings.rater[rated], ratings.answers.column[rated], n_raters, n_items)
        self._team_sizes = np.bincount(self.team)
        self._severity, self._doubt = np.zeros(n_raters), np.zeros(len(self.user))

    def linked_sets(self) -> Array:
        """A number for each rater, shared with those whom a chain of common users reaches."""
        raters = np.where(self.is_rated, self.rater, self.n_raters)  # unrated items link users too
        return _sets(raters, self.user, self.n_raters + 1, self.n_users)[:-1]

    def beliefs(self, sites: Sites, priors: Normals, spread: float, sharpness: Floats) -> Marginals:
        """Each call goes on from the last one's, so variances settle as the fit does.

        The gaps between a user's rated scripts are `sharpness` times as precise as their sites
        say. Their mean is not, so for the severities they share some luck beside the ability.
        """
        precision, is_rated = sites.precision, self.is_rated
        to_user = precision / (1 + precision * self._doubt)
        ability_precision = 1 / priors.variance + self._by_user(to_user)
        ability_doubt = 1 / (ability_precision[self.user] - to_user)
        of_users = 1 / priors.variance + self._by_user(precision)
        plain = (priors.mean / priors.variance + self._by_user(sites.pull)) / of_users

        # What the rated scripts share, as the prior and any unrated items tell of it.
        unrated = 1 / priors.variance + self._by_user(~is_rated * precision)
        centre = (priors.mean / priors.variance + self._by_user(~is_rated * sites.pull)) / unrated
        luck = (1 - 1 / sharpness) / self._by_user(is_rated * precision).clip(min=1e-12)
        of_shared, sharper = 1 / (1 / unrated + luck), is_rated * sharpness[self.user]
        of_raters, pulls = sharper * precision, sharper * sites.pull

        to_shared = of_raters / (1 + of_raters * self._doubt)
        shared_doubt = 1 / ((of_shared + self._by_user(to_shared))[self.user] - to_shared)
        to_rater = of_raters / (1 + of_raters * shared_doubt)
        severity_precision = spread**-2 + self._by_rater(to_rater)
        self._doubt = is_rated / (severity_precision[self.rater] - to_rater)

        self._weigh(of_raters, of_shared + self._by_user(of_raters), spread)
        shared = (centre * of_shared + self._by_user(pulls)) / self._of_users
        pull = self._by_rater(of_raters * shared[self.user] - pulls)
        self._severity = severity = self._solve(pull, severity_precision)
        shifts = self.is_rated * severity[self.rater]
        ability = plain + self._by_user(precision * shifts) / of_users

        difference, variance = ability[self.user] - shifts, ability_doubt + self._doubt
        return Marginals(
            Normals(ability, 1 / ability_precision),
            Normals(severity, 1 / severity_precision),
            Normals(difference + variance * (precision * difference - sites.pull), variance),
            1 / (1 + precision * self._doubt),
        )

    def exact_variances(self) -> Floats | None:
        """Of the severities. Propagation misses how those of a small team move together."""
        if self.n_raters > _MOST_FOR_A_MATRIX:
            return None
        coupling = self._coupling()
        shared = (coupling.T @ (coupling / self._of_users[:, None])).toarray()
        return self._centred_inverse(shared, np.eye(self.n_raters)).diagonal().clip(min=0)

    def _weigh(self, of_scripts: Floats, of_users: Floats, spread: float) -> None:
        """Keep the precision matrix: its diagonals for users and raters, and what joins them."""
        self._of_scripts, self._of_users = of_scripts, of_users
        self._of_raters = spread**-2 + self._by_rater(of_scripts)

    def _coupling(self) -> sparse.csr_array:
        parts = self._of_scripts, self.rater, self._start
        return sparse.csr_array(parts, (self.n_users, self.n_raters))

    def _solve(self, pull: Floats, rough_precision: Floats) -> Floats:
        """The severities, with the abilities eliminated."""
        shape = self.n_users, self.n_raters
        if self.n_users * self.n_raters <= _FEW_CELLS and self.n_raters <= _FEW_CELLS**0.5:
            places = self.user * self.n_raters + self.rater
            dense = np.bincount(places, self._of_scripts, np.prod(shape)).reshape(shape)
            return self._centred_inverse(dense.T @ (dense / self._of_users[:, None]), pull)
        coupling, square = self._coupling(), (self.n_raters, self.n_raters)
        turned = coupling.T

        def times_precision(x: Floats) -> Floats:
            return self.centred(self._of_raters * x - turned @ (coupling @ x / self._of_users))

        matrix = LinearOperator(square, times_precision, dtype=float)
        rough = LinearOperator(square, lambda x: self.centred(x / rough_precision), dtype=float)
        return cg(matrix, self.centred(pull), self._severity, rtol=1e-6, atol=1e-12, M=rough)[0]

    def _centred_inverse(self, shared: Floats, right: Floats) -> Floats:
        """Solve within the severities that average 0, given what the abilities take away."""
        means = (self.team[:, None] == self.team) / self._team_sizes[self.team]
        centring = np.eye(self.n_raters) - means
        matrix = centring @ (np.diag(self._of_raters) - shared) @ centring + means
        return linalg.solve(matrix, centring @ right, assume_a="gen", check_finite=False)

    def centred(self, x: Floats) -> Floats:
        return x - (np.bincount(self.team, x) / self._team_sizes)[self.team]

    def _by_user(self, values: Floats) -> Array:
        return np.bincount(self.user, values, self.n_users)

    def _by_rater(self, values: Floats) -> Array:
        return np.bincount(self.rater, values, self.n_raters)


def _sets(raters: Array, others: Array, n_raters: int, n_others: int) -> Array:
    """Number the raters by the connected parts of the graph with these edges."""
    size = n_raters + n_others
    graph = sparse.coo_array(
        (np.ones(len(raters), bool), (raters, n_raters + others)), (size, size)
    )
    parts = connected_components(graph, directed=False)[1][:n_raters]
    return np.unique(parts, return_inverse=True)[1]
