"""What a user's repeated answers to one item are worth.

If they correlate by r beyond what ability explains, m of them say as much as m / (1 + (m - 1) r)
independent ones, which is Kish's design effect. So each log-probability is weighted by
1 / (1 + (m - 1) r). Copies have r = 1, and count once between them.
"""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import keep_entries, transpose
from fastcf.kernels.irt import quadrature


def worth(n_repeats: Array, correlation: float) -> Floats:
    """Of each of `n_repeats` answers by one user to one item."""
    return 1 / (1 + (n_repeats - 1) * correlation)


def one_of_each(answers: Rows) -> Rows:
    """One answer to each pair. Not the first, since repeats are sorted by their category."""
    bounds = np.flatnonzero(~answers.repeats)
    kept = np.zeros(len(answers.column), bool)
    kept[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])] = True
    return keep_entries(answers, kept)


class Repeats:
    """The answers by *kind*: an outcome, with how many answers its pair of user and item has.

    The kernels then take a weighted row for each kind, in place of a row for each outcome.
    """

    def __init__(self, answers: Rows, outcomes: Array, n_outcomes: int) -> None:
        sizes = np.diff(np.flatnonzero(~answers.repeats))
        kind, kinds = pd.factorize(sizes.repeat(sizes) * n_outcomes + outcomes, sort=True)
        self.n_repeats, self.outcome = np.divmod(kinds, n_outcomes)
        self.by_user, self._n_outcomes = answers._replace(column=kind.astype(np.uint32)), n_outcomes
        by_tile = transpose(*quadrature.tiled(self.by_user, len(self.outcome)))
        self.layout = quadrature.plan_outcomes(self.by_user, by_tile, len(self.outcome))

    def weights(self, correlation: float) -> csr_array:
        """[kind, outcome]. Its transpose pools sums by kind into weighted sums by outcome."""
        n_kinds = len(self.outcome)
        entries = worth(self.n_repeats, correlation), self.outcome, np.arange(n_kinds + 1)
        return csr_array(entries, shape=(n_kinds, self._n_outcomes))
