"""A `Tracer` whose users stay on Dask's workers.

Users are independent, so a worker gives a copy of the model one shard's users, and runs what runs
in memory. What they say of the items is a sum. A fit learns the rest from a sample of the shards,
on the client, and then folds the others in.
"""

import copy
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import require
from fastcf.data.columns import candidates, time_column
from fastcf.data.frames import split_pairs
from fastcf.data.ids import UNSEEN, Vocabulary, factorize, index_of
from fastcf.kernels.tracing.layout import Sequences
from fastcf.models.base import sharding
from fastcf.models.base.cluster import Cluster, held_or_in_shard, if_reached
from fastcf.models.base.partitions import Lazy, as_array, is_dask, no_rows, partitions_of
from fastcf.models.tracer.evidence import evidence_names
from fastcf.models.tracer.fitted import Remote
from fastcf.models.tracer.learning import LearningTracer

_SHARDS_IN_THE_SAMPLE = 2  # up to 8 million answers, which the client fits in about 2 GB


class Histories(NamedTuple):
    """Some users and their answers. It serves as a shard."""

    ids: Vocabulary
    answers: Sequences

    @property
    def users(self) -> Self:
        return self

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        ids = index_of([id_ for part in parts for id_ in part.ids.ids.tolist()])
        start = np.concatenate([[0], *(part.answers.lengths for part in parts)]).cumsum()
        columns = map(np.concatenate, zip(*(part.answers[1:] for part in parts), strict=True))
        return cls(Vocabulary(ids), Sequences(start.astype(np.uint32), *columns))

    def select(self, users: Array) -> Self:
        return type(self)(Vocabulary(self.ids.ids[users]), self.answers.of(users))


class Gain(NamedTuple):
    """What a shard's new answers bring. It adds over shards."""

    totals: Floats  # by slot
    n_known: int  # which the model held already
    n_answers: int


class SpreadTracer(LearningTracer):
    # Users, wherever they are.

    @property
    def _held(self) -> Histories:
        return Histories(self._users, self._history)

    def _holding(self, users: Histories) -> Self:
        """A copy with these users in memory, in place of its own."""
        model: Self = copy.copy(self)
        model._users, model._predictor = users.ids, self._predictor
        model._remember(users.answers)
        return model

    def _for_workers(self) -> Self:
        """A copy with no users."""
        model: Self = self._holding(self._held.select(np.arange(0)))
        model._remote = Remote()
        return model

    def _cluster(self) -> Cluster | None:
        return if_reached(self._remote.cluster, self._remote.n_users)

    def _fetching(self, user_ids: pd.Series) -> Self:
        """The model, or a copy that also holds those of these users who are on the cluster."""
        if not self._remote.n_users:
            return self
        ids = factorize(user_ids)[1]
        absent = ids[self._users.find(ids) == UNSEEN]
        if not len(absent) or (cluster := self._cluster()) is None:
            return self
        return self._holding(cluster.fetch(absent, self._held))

    # Results, each from a method that works on the users in memory.

    def _table_of_users(self, table_of: Callable[[Self], pd.DataFrame]) -> Any:
        if (cluster := self._cluster()) is None:
            return table_of(self)
        light: Self = self._for_workers()
        return cluster.table(partial(light._table_for, table_of), self._held).reset_index()

    def _table_for(
        self, table_of: Callable[[Self], pd.DataFrame], users: Histories
    ) -> pd.DataFrame:
        return table_of(self._holding(users)).set_index("user_id")

    def _predict_by_user(self, method: str, frame: Any) -> list[Lazy] | None:
        """For each partition of a frame of pairs, if there are users on a cluster."""
        if (cluster := self._cluster()) is None:
            return None
        light: Self = self._for_workers()
        predict, times = partial(light._predict_for, method), {"time"} & set(frame.columns)
        return cluster.predict(predict, self._held, partitions_of(frame), list(times))

    def _predict_for(self, method: str, users: Histories, rows: pd.DataFrame) -> Floats:
        return getattr(self._holding(users), method)(rows)

    def _follow_frame(self, X: Any, y: Any) -> Any:
        frame, columns, n_answers = self._log_of(X, y)
        light: Self = self._for_workers()
        blocks = (self._cluster() or Cluster()).predict(
            light._follow_for,
            self._held,
            partitions_of(frame),
            columns,
            sharding.count_shards(n_answers),
        )
        return as_array(blocks, np.empty(0))

    def _follow_for(self, users: Histories, rows: pd.DataFrame) -> Floats:
        return self._predict_for("predict_sequence", users, rows) if len(rows) else np.empty(0)

    # Learning.

    def _learn(self, X: Any, y: Any) -> None:
        if not (is_dask(X) or is_dask(y)):
            return self._learn_in_memory(X, y)
        cluster, item_ids = _deal(*self._log_of(X, y))
        sizes = np.array(cluster.compute(cluster.map("count", len)))
        sample = np.argsort(-sizes, kind="stable")[:_SHARDS_IN_THE_SAMPLE].tolist()
        tables = [cluster.shards[n] for n in sample if sizes[n]]
        self._learn_in_memory(pd.concat(cluster.compute(tables)), None, item_ids)
        self._n_trained_items = 0  # so that every item goes on learning
        self._take_shards(cluster, None, taken=sample)
        self._n_trained_items = len(item_ids)
        return None

    def _fold_in_frame(self, X: Any, y: Any) -> tuple[int, int]:
        """As `_fold_in`."""
        earlier, (frame, columns, n_answers) = self._cluster(), self._log_of(X, y)
        n_held = len(self._item) + sum(earlier.gather(_count_answers) if earlier else [])
        fewest = len(earlier.shards) if earlier else 1
        cluster, item_ids = _deal(frame, columns, n_answers + n_held, fewest)
        self._codes("item", pd.Series(item_ids))  # warns if none is known
        self._add_items(self._items.extended(item_ids))
        return self._take_shards(cluster, earlier)[1:]

    def _log_of(self, X: Any, y: Any) -> tuple[Any, list[Hashable], int]:
        """A Dask frame of what is read, its columns other than the ids, and its length."""
        given = getattr(X, "columns", ())
        order = time_column(given), "time", *candidates(given, "attempt")
        also = *order, *candidates(given, "rater"), *evidence_names(self.evidence)
        frame = sharding.one_frame(X, y, "correct", also)
        ids = [column.name for column in split_pairs(no_rows(frame))]
        require(n_answers := len(frame), "The table is empty: there are no answers.")
        return frame, [name for name in frame.columns if name not in ids], n_answers

    def _take_shards(
        self, cluster: Cluster, earlier: Cluster | None, taken: Sequence[int] = ()
    ) -> Gain:
        """Fold in a cluster's tables, but for those already `taken`, and leave all users there."""
        light: Self = self._for_workers()
        held, n_shards = self._held, len(cluster.shards)
        homes = sharding.shard_of(held.ids.ids, n_shards)
        own = [held.select(np.flatnonzero(homes == n)) for n in range(n_shards)]
        fold, before = partial(light._fold_shard, n_shards, taken), earlier or Cluster()
        cluster.keep(cluster.map("fold", fold, range(n_shards), own, before.repeated(n_shards)))
        gain = cluster.sum(cluster.map("gain", operator.itemgetter(1)))
        cluster.keep(cluster.map("shard", operator.itemgetter(0)))
        cluster.count_users(operator.attrgetter("ids.ids"))
        self.__dict__ = light._without_caches()
        self._totals = self._totals + gain.totals
        self._remote = Remote(sum(cluster.sizes), cluster)
        return gain

    def _fold_shard(
        self,
        n_shards: int,
        taken: Sequence[int],
        table: pd.DataFrame,
        shard: int,
        held: Histories,
        earlier: Histories | None,
    ) -> tuple[Histories, Gain]:
        """`earlier` has the shard's users who were on the cluster before, and may have others."""
        ids = held.ids.ids if earlier is None else held.ids.extended(earlier.ids.ids).ids
        own = held_or_in_shard(ids[sharding.shard_of(ids, n_shards) == shard], held, earlier)
        model: Self = self._holding(own)
        counts = model._fold_in(table, None) if len(table) and shard not in taken else (0, 0)
        return model._held, Gain(model._totals - self._totals, *counts)


def _deal(
    frame: Any, columns: list[Hashable], n_answers: int, fewest_shards: int = 1
) -> tuple[Cluster, pd.Index]:
    """A cluster whose shards are tables, in the order of the frame's rows, and their items."""
    cluster, n_shards = Cluster(), max(sharding.count_shards(n_answers), fewest_shards)
    cluster.deal(frame, partial(sharding.split_by_user, n_shards, columns), pd.concat, n_shards)
    items = Vocabulary.empty()
    for ids in cluster.compute(cluster.map("items", _item_ids)):
        items = items.extended(ids)
    return cluster, items.ids


def _item_ids(table: pd.DataFrame) -> pd.Index:
    return factorize(table["item_id"])[1]


def _count_answers(users: Histories) -> int:
    return len(users.answers.item)
