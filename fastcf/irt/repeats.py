"""What a user's repeated answers to one item are worth.

If they correlate by r beyond what ability explains, m of them say as much as m / (1 + (m - 1) r)
independent ones, which is Kish's design effect. So each log-probability is weighted by
1 / (1 + (m - 1) r). Copies have r = 1, and count once between them.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import keep_entries, transpose
from fastcf.kernels.irt import quadrature


def worth(n_alike: Sequence[Array], correlations: Sequence[float]) -> Floats:
    """Of an answer that is one of so many, in each of some ways of being alike."""
    return 1 / (1 + np.asarray(correlations) @ (np.asarray(n_alike) - 1))


def one_of_each(answers: Rows) -> Rows:
    """One answer to each pair. Not the first, since repeats are sorted by their category."""
    bounds = np.flatnonzero(~answers.repeats)
    kept = np.zeros(len(answers.column), bool)
    kept[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])] = True
    return keep_entries(answers, kept)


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
        by_tile = transpose(*quadrature.tiled(self.by_user, len(self.outcome)))
        return quadrature.plan_outcomes(self.by_user, by_tile, len(self.outcome))

    def weights(self, correlations: Sequence[float]) -> csr_array:
        """[kind, outcome]. Its transpose pools sums by kind into weighted sums by outcome."""
        n_kinds = len(self.outcome)
        entries = worth(self._n_alike, correlations), self.outcome, np.arange(n_kinds + 1)
        return csr_array(entries, shape=(n_kinds, self._n_outcomes))
