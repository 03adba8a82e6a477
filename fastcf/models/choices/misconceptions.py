"""Sets of wrong options that the same users choose.

Only wrong answers are used. A *residual* is whether an option was chosen, less the chance that a
user of that ability who is wrong chooses it. The leading eigenvectors of the residuals' products
across different items are kept if they beat those of residuals with random signs, and are turned
by varimax. An option belongs to a set if a user's other answers foretell it.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import ndtr

from fastcf.arrays import Array, Floats, Rows
from fastcf.numerics import benjamini_hochberg

_MOST_SETS, _N_SHUFFLES, _FEWEST_OPTIONS = 12, 19, 3
_MARGIN = 1.03  # over the strongest shuffle
_PRIOR_ANSWERS = 10.0  # in each option's slope on ability, and in its scale
_FALSE_DISCOVERIES = 0.05
FIGURES = ["weight", "among_leaners", "among_others"]


class Misconceptions(NamedTuple):
    options: pd.DataFrame  # misconception, item_id, choice, weight, and the two shares
    users: pd.DataFrame  # by user id: a leaning towards each misconception, in standard deviations


class Residuals(NamedTuple):
    """An entry for each wrong answer with each of its item's wrong options."""

    answer: Array
    user: Array
    option: Array
    is_chosen: Array
    value: Floats
    shape: tuple[int, int]

    @classmethod
    def of(
        cls, options: Rows, users: Array, ranks: Array, abilities: Floats, labels: Array
    ) -> "Residuals":
        """`options`, `users` and `ranks` are by wrong answer, and `labels` by option."""
        n_options = len(labels)
        answer, option = options.row[options.value > 0], options.column[options.value > 0]
        is_chosen, user = options.value[options.value > 0] == ranks[answer], users[answer]
        n = np.bincount(option, minlength=n_options).clip(min=1)

        def centred(values: Array) -> Floats:
            return values - (np.bincount(option, values, n_options) / n)[option]

        ability, value = centred(abilities[user]), centred(is_chosen)
        products, squares = (np.bincount(option, ability * each) for each in (value, ability))
        value -= ability * (products / (squares + _PRIOR_ANSWERS))[option]
        # A liking for one letter is no misconception.
        liking = pd.factorize(user.astype(np.int64) * (labels.max() + 1) + labels[option])[0]
        value -= (np.bincount(liking, value) / (np.bincount(liking) + 1))[liking]
        # So that no busy user, much-used item or popular option outweighs the rest.
        value /= np.sqrt(np.bincount(option, value**2) + _PRIOR_ANSWERS)[option]
        squares = np.bincount(user, value**2)
        value /= np.sqrt(squares + squares.mean() + 1e-12)[user]
        return cls(answer, user, option, is_chosen, value, (len(abilities), n_options))

    def leading(self, n: int, signs: Array | int = 1) -> tuple[Floats, Floats]:
        """Eigenvalues and vectors, without the products of one answer's own residuals."""
        values, size = self.value * signs, self.shape[1]
        by_user = csr_array((values, (self.user, self.option)), self.shape)
        by_answer = csr_array((values, (self.answer, self.option)), (self.answer.max() + 1, size))
        own = (by_answer.T @ by_answer).tocsr()
        # Adding 1 changes no eigenvector, and ARPACK fails on a matrix of zeros.
        products = LinearOperator(
            (size, size), lambda v: by_user.T @ (by_user @ v) - own @ v + v, dtype=float
        )
        start = np.random.default_rng(0).normal(size=size)
        found, vectors = eigsh(products, n, which="LA", v0=start, tol=1e-3)
        return found[::-1] - 1, vectors[:, ::-1]


def find(residuals: Residuals) -> tuple[pd.DataFrame, Floats]:
    """Each set's options, by their places in the menu; and the leanings as [user, set]."""
    found = [_members(residuals, weights) for weights in _directions(residuals).T]
    found = [(table, leaning) for table, leaning in found if len(table) >= _FEWEST_OPTIONS]
    tables = [table.assign(misconception=k + 1) for k, (table, _) in enumerate(found)]
    nothing = pd.DataFrame(columns=["misconception", "option", *FIGURES], dtype=int)
    leanings = np.reshape([leaning for _, leaning in found], (len(found), residuals.shape[0])).T
    return pd.concat(tables or [nothing], ignore_index=True), leanings


def _directions(residuals: Residuals) -> Floats:
    """[option, set], the strongest first."""
    size, rng = residuals.shape[1], np.random.default_rng(0)
    if size < 2 * _FEWEST_OPTIONS or not residuals.value.any():
        return np.zeros((size, 0))
    signs = (rng.choice([-1, 1], residuals.answer.max() + 1) for _ in range(_N_SHUFFLES))
    by_chance = max(residuals.leading(1, each[residuals.answer])[0][0] for each in signs)
    values, vectors = residuals.leading(min(_MOST_SETS, size - 2))
    is_real = values > _MARGIN * by_chance + 1e-9
    loadings = _varimax(vectors[:, is_real] * np.sqrt(values[is_real]))
    # An item has one option in a set, and more outside it, so the set is the long tail.
    loadings *= np.sign((loadings**3).sum(axis=0))
    return loadings[:, np.argsort(-(loadings**2).sum(axis=0))]


def _varimax(loadings: Floats) -> Floats:
    """Kaiser's (1958) rotation, after which each option loads on few sets."""
    turned = loadings
    for _ in range(50 * (loadings.shape[1] > 1)):
        left, _, right = np.linalg.svd(loadings.T @ (turned**3 - turned * (turned**2).mean(axis=0)))
        turned = loadings @ left @ right
    return turned


def _members(residuals: Residuals, weights: Floats) -> tuple[pd.DataFrame, Floats]:
    answer, user, option, is_chosen, value, (n_users, size) = residuals
    votes = weights[option] * value
    leaning = np.bincount(user, votes, n_users)
    elsewhere = leaning[user] - np.bincount(answer, votes)[answer]
    sums, squares = (np.bincount(option, (value * elsewhere) ** k, size) for k in (1, 2))
    statistic = sums / np.sqrt(squares.clip(min=1e-300))
    is_foretold = benjamini_hochberg(ndtr(-statistic), _FALSE_DISCOVERIES)
    members = np.flatnonzero(is_foretold & (weights > 0))
    members = members[np.argsort(-weights[members])]

    def share(is_among: Array) -> Floats:
        chose, were_wrong = (np.bincount(option, is_among * each, size) for each in (is_chosen, 1))
        return (chose / were_wrong.clip(min=1))[members]

    leans = elsewhere > np.quantile(leaning, 0.75)
    figures = weights[members] / weights.max(), share(leans), share(~leans)
    table = pd.DataFrame({"option": members, **dict(zip(FIGURES, figures, strict=True))})
    return table, (leaning - leaning.mean()) / leaning.std()
