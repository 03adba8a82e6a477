"""What a user's repeated answers to one item are worth.

If they correlate by r beyond what ability explains, m of them say as much as m / (1 + (m - 1) r)
independent ones, which is Kish's design effect. So each log-probability is weighted by
1 / (1 + (m - 1) r). Copies have r = 1, and count once between them.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy.sparse import csr_array

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import keep_entries, transpose
from fastcf.kernels.irt import quadrature


def worth(n_alike: Sequence[Array], correlations: Sequence[float]) -> Floats:
    """Of an answer that is one of so many, in each of some ways of being alike."""
    return 1 / (1 + np.asarray(correlations) @ (np.asarray(n_alike) - 1))


def one_for_each_pair(answers: Rows, *, for_sums: bool = True) -> Rows:
    """Repeats are far from independent, so one stands for them.

    They are sorted by category, so it must be a random one. The luck is a hash of the user's own
    answers, so that a score depends on nobody else. `for_sums` over users, those who answered alike
    each get their own luck, or it would not average out on a short test.
    """
    if not answers.repeats.any():
        return answers
    bounds = np.flatnonzero(~answers.repeats)
    first, sizes = bounds[:-1], np.diff(bounds).astype(np.uint64)
    of_answers = hash_array(answers.column.astype(np.uint64) << 8 | answers.value)
    of_users = np.zeros(answers.n_rows, np.uint64)
    np.add.at(of_users, answers.row, of_answers)
    if for_sums:
        of_users += hash_array(pd.Series(of_users).groupby(of_users).cumcount().to_numpy())
    luck = hash_array(of_users[answers.row[first]] + answers.column[first])
    kept = np.zeros(len(answers.column), bool)
    kept[first + (luck % sizes).astype(np.intp)] = True
    return keep_entries(answers, kept)


def layout_of(by_user: Rows, n_outcomes: int) -> quadrature.Outcomes:
    by_tile = transpose(*quadrature.tiled(by_user, n_outcomes))
    return quadrature.plan_outcomes(by_user, by_tile, n_outcomes)


def n_repeats(answers: Rows) -> Array:
    """For each answer, how many its pair of user and item has."""
    sizes = np.diff(np.flatnonzero(~answers.repeats))
    return sizes.repeat(sizes)


class Repeats:
    """The answers by *kind*: an outcome, with how many of its user's answers are like this one.

    `n_alike` has an array by answer for each way of being alike, such as having the same item. The
    kernels then take a weighted row for each kind, in place of a row for each outcome.
    """

    def __init__(self, by_user: Rows, n_outcomes: int, n_alike: Sequence[Array]) -> None:
        shape = *(int(each.max(initial=0)) + 1 for each in n_alike), n_outcomes
        kind, kinds = pd.factorize(
            np.ravel_multi_index((*n_alike, by_user.column), shape), sort=True
        )
        *self._n_alike, self.outcome = np.unravel_index(kinds, shape)
        self.by_user, self._n_outcomes = by_user._replace(column=kind.astype(np.uint32)), n_outcomes

    @cached_property
    def layout(self) -> quadrature.Outcomes:
        return layout_of(self.by_user, len(self.outcome))

    def weights(self, correlations: Sequence[float]) -> csr_array:
        """[kind, outcome]. Its transpose pools sums by kind into weighted sums by outcome."""
        n_kinds = len(self.outcome)
        entries = worth(self._n_alike, correlations), self.outcome, np.arange(n_kinds + 1)
        return csr_array(entries, shape=(n_kinds, self._n_outcomes))
