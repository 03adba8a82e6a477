"""Nearest neighbours among users or among items."""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, UInt8s, Words
from fastcf.checks import check_choice, check_count, check_memory, check_number
from fastcf.data.frames import correct_answers
from fastcf.data.grouping import group, numbered, pair_means, row_sums, transpose
from fastcf.data.ids import UNSEEN
from fastcf.kernels.bootstrap.counts import bootstrap_counts
from fastcf.kernels.neighbours.knn import Ballots, knn_predict
from fastcf.models.base.resampled import Resampled
from fastcf.registry import public
from fastcf.storage.state import Saved

# For comparisons. Of 1 to 20, 4 and 6 had the least log loss on six sets' validation answers.
SMOOTHING = 4.0


@public
class KNN(Resampled):
    """The mean answer of the k nearest users who met the item, or nearest items that the user met.

    The distance between two rows is their mean squared difference over the columns that they share.
    Neighbours tied at the k-th distance split the remaining places equally, and one that shares no
    column never counts. With no neighbour at all, the prediction is the column's mean. A repeated
    pair counts as the mean of its answers.

    Parameters
    ----------
    n_neighbors : int
    by : {"user", "item"}
        Whether the neighbours are users or items.
    smoothing : float
        Extra votes, cast at the item's rate of right answers (by item, at the user's). Without them
        a prediction can be 0 or 1, and is no probability. `compare` uses 4.
    n_jobs : int, optional
        Threads; all cores by default.

    Examples
    --------
    >>> from fastcf import KNN
    >>> pairs = [["a", 1], ["b", 1], ["b", 2], ["c", 1], ["c", 2]]
    >>> KNN(n_neighbors=1).fit(pairs, [1, 1, 1, 0, 0]).predict([["a", 2]])
    array([1])
    """

    _by_user: Annotated[bool, Saved()]
    # 0 for an answer that was folded in
    _trained: Annotated[UInt8s, Saved("answers", within=(0, 1))]
    # of the bootstrap members, if any
    _seeds: Annotated[Words, Saved("seeds", empty=True)]

    def __init__(
        self,
        n_neighbors: int = 11,
        *,
        by: str = "user",
        smoothing: float = 0.0,
        n_jobs: int | None = None,
    ):
        self.n_neighbors = n_neighbors
        self.by = by
        self.smoothing = smoothing
        self.n_jobs = n_jobs

    def score_neighbors(self, X: Any, y: Any = None, *, n_neighbors: Iterable[int]) -> pd.Series:
        """The accuracy at each number of neighbours, from one pass over the distances."""
        listed = n_neighbors if isinstance(n_neighbors, Iterable) else ()
        ks = [check_count("n_neighbors", k) for k in listed]
        if not ks:
            raise ValueError("n_neighbors must list at least one number of neighbours.")
        correct = correct_answers(X, y)
        users, items = self._encode(X)
        known = (users != UNSEEN) & (items != UNSEEN)
        ascending, place = np.unique(ks, return_inverse=True)
        check_memory(26 * len(ascending) * len(users), "These predictions")
        chances = np.tile(self._predict_unseen(users, items), (len(ascending), 1))
        chances[:, known] = self._vote(users[known], items[known], ascending)[0]
        accuracy = ((chances >= 0.5) == correct).mean(axis=1)[place]
        return pd.Series(accuracy, pd.Index(ks, name="n_neighbors"), name="accuracy")

    def check_parameters(self) -> None:
        check_count("n_neighbors", self.n_neighbors)
        check_choice("by", self.by, ["user", "item"])
        check_number("smoothing", self.smoothing)

    def _fit(self) -> None:
        self._fit_members(np.empty(0, np.uint64))

    def _fit_members(self, seeds: Words) -> None:
        self._by_user = self.by == "user"
        self._trained = np.ones(len(self._answers.value), np.uint8)
        self._seeds = seeds

    def _fold_in(self, users: Array, added: Array) -> None:
        trained = np.zeros(len(added), np.uint8)
        trained[~added] = self._trained
        self._trained = trained

    def _axis_lengths(self) -> dict[str, int]:
        return {"answers": len(self._answers.value)}

    def _predict_members(self, users: Array, items: Array) -> Floats:
        k = check_count("n_neighbors", self.n_neighbors)
        return self._vote(users, items, np.array([k]))[:, 0]

    def _vote(self, users: Array, items: Array, ks: Array) -> Floats:
        table = self._table if not len(self._seeds) else self._build_table()
        check_memory(16 * len(table.asking) * len(ks) * len(users), "These predictions")
        rows, columns = (users, items) if self._by_user else (items, users)
        positions = np.arange(len(rows), dtype=np.uint32)
        asked = group(rows, columns, positions, table.rows.n_rows, table.columns.n_rows)
        chances, n_votes = knn_predict(table, asked, ks, self._threads)
        lonely = np.isnan(chances)
        for member in np.flatnonzero(lonely.any(axis=(1, 2))).tolist():
            pairs = np.flatnonzero(lonely[member, 0])
            chances[member][:, pairs] = self._column_means(table, member, columns[pairs])
        if smoothing := check_number("smoothing", self.smoothing):
            rates = self._item_rates[items] if self._by_user else self._user_rates[users]
            chances += (rates - chances) * (smoothing / (n_votes + smoothing))
        return chances

    def _column_means(self, table: Ballots, member: int, columns: Array) -> Floats:
        wanted, place = np.unique(columns, return_inverse=True)
        answers = table.columns.select(wanted)
        counts = table.columns._replace(value=table.voting[member]).select(wanted).value
        drawn = pair_means(answers._replace(value=counts))
        right = pair_means(answers._replace(value=counts * answers.value)).value
        present = drawn.value > 0
        sums = row_sums(drawn, right / np.where(present, drawn.value, 1))
        sizes = row_sums(drawn, present)
        return np.where(sizes > 0, sums / np.maximum(sizes, 1), self._base_rate)[place]

    @cached_property
    def _table(self) -> Ballots:
        return self._build_table()

    def _build_table(self) -> Ballots:
        """Folded-in answers describe and inform their own user, and reach nobody else."""
        by_user, trained = self._answers, self._trained.astype(bool)
        order = transpose(numbered(by_user), len(self._items))
        by_item = order._replace(value=by_user.value[order.value])
        counts = np.ones((max(len(self._seeds), 1), len(trained)), np.uint8)
        if len(self._seeds):
            counts[:, trained] = bootstrap_counts(self._seeds, int(trained.sum()), self._threads)
        fixed = counts * trained
        fixed_by_item = fixed.take(order.value, axis=1)
        if self._by_user:
            return Ballots(by_user, by_item, counts, fixed_by_item, fixed_by_item)
        return Ballots(by_item, by_user, fixed_by_item, fixed, counts)
