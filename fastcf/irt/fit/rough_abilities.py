"""Users' abilities before any fit, to learn their covariates from.

In a partial credit model, the slope of an item's mean category in ability is its variance. So a
user's ability is about the sum of their answers' departures, over the sum of those variances.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastcf.arrays import Floats, Rows
from fastcf.data.grouping import row_sums, to_csr
from fastcf.numerics import add

_ROUNDS = 2  # that allow for who met each item

Over = Callable[[Callable[[Rows], Any]], list[Any]]  # calls a function on each part of the users


def rough_abilities(over: Over, n_items: int) -> tuple[Floats, Floats]:
    """And the variance of each, which is inf for a user with no answers."""
    n, sums, squares = add(over(partial(_moments, n_items))) + 1e-9
    # One more answer, of the usual kind, keeps an item whose answers are alike from saying nothing.
    usual = sums.sum() / n.sum()
    means = (sums + usual) / (n + 1)
    variances = (squares + squares.sum() / n.sum()) / (n + 1) - means**2
    of_items = np.column_stack([means, variances + 1e-3])
    for _ in range(_ROUNDS):
        of_items[:, 0] = means - variances * add(over(partial(_takers, of_items))) / (n + 1)
    departures, information = np.hstack(over(partial(_departures, of_items)))
    noise = np.divide(1, information, np.full(len(information), np.inf), where=information > 0)
    return departures / information.clip(min=1e-9), noise


def _moments(n_items: int, answers: Rows) -> Floats:
    values = answers.value.astype(float)
    return np.array([np.bincount(answers.column, w, n_items) for w in (None, values, values**2)])


def _departures(of_items: Floats, answers: Rows) -> Floats:
    expected, information = (to_csr(answers, len(of_items)) @ of_items).T
    return np.array([row_sums(answers, 1.0 * answers.value) - expected, information])


def _takers(of_items: Floats, answers: Rows) -> Floats:
    """The sum of the abilities of each item's users, under a standard prior."""
    departures, information = _departures(of_items, answers)
    return to_csr(answers, len(of_items)).T @ (departures / (information + 1))
