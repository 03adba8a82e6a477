"""One task's marks as rows by items: each row's score, and how it moves with the items."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastcf.arrays import Array, Floats, Rows, Singles
from fastcf.data.grouping import group, keep_entries, pair_means
from fastcf.kernels.runtime.threads import even_spans
from fastcf.scores.leaderboard.gaps import Gappy

_CELLS_AT_ONCE = 2_000_000


class Scorer(Protocol):
    n_resamples: int

    @property
    def misfit(self) -> Floats:
        """By row: a standard error that more items of the same kind would not take away."""

    def sums(self, weights: Any) -> Floats:
        """[row, column of weights]: of the shares of the marks, as if every row had every item."""

    def moves(self, changes: Singles) -> Singles:
        """[row, resample]: of the scores, if the items' weights change by these, which add to 0."""


class Tally(NamedTuple):
    """The items on which the rows are compared, and their marks there."""

    items: Array  # a mask
    n_answered: Array  # by row, of those items
    has_gaps: Array  # by row, among all the items
    cells: Rows | Singles  # the second if there are no gaps

    @classmethod
    def of(
        cls, row: Array, item: Array, share: Array, shape: tuple[int, int], may_leave_out: bool
    ) -> "Tally":
        """Repeats count as their mean. It `may_leave_out` items that some lack, if many remain."""
        items = np.ones(shape[1], bool)
        if (
            len(row) == shape[0] * shape[1]
            and (dense := _scattered(row, item, share, shape)).min() >= 0
        ):
            return cls(items, np.full(shape[0], shape[1]), np.zeros(shape[0], bool), dense)
        cells = pair_means(group(row, item, share.astype(float), *shape))
        has_gaps = cells.lengths < shape[1]
        is_common = np.bincount(cells.column, minlength=shape[1]) == shape[0]
        are_many = is_common.sum() >= max(cells.lengths.min() / 2, shape[1] / 4, 2)
        if not is_common.all() and not (may_leave_out and are_many):
            return cls(items, cells.lengths, has_gaps, cells)
        common = keep_entries(cells, is_common[cells.column]).value.reshape(shape[0], -1)
        return cls(
            is_common, np.full(shape[0], is_common.sum()), has_gaps, common.astype(np.float32)
        )

    def scorer(self, weights: Floats) -> Scorer:
        return Gappy(self.cells, weights) if isinstance(self.cells, Rows) else Complete(self.cells)


def _scattered(row: Array, item: Array, share: Array, shape: tuple[int, int]) -> Singles:
    """With -1 in any gap."""
    dense = np.full(shape, -1, np.float32)
    for span in (slice(*each) for each in even_spans(len(row), 100_000)):
        dense.ravel()[row[span].astype(np.intp) * shape[1] + item[span]] = share[span]
    return dense


class Complete:
    n_resamples = 1000

    def __init__(self, shares: Singles) -> None:
        self._shares, self.misfit = shares, np.zeros(len(shares))

    def sums(self, weights: Any) -> Floats:
        spans = even_spans(len(self._shares), max(_CELLS_AT_ONCE // self._shares.shape[1], 1))
        return np.vstack([self._shares[slice(*span)].astype(float) @ weights for span in spans])

    def moves(self, changes: Singles) -> Singles:
        return self._shares @ changes
