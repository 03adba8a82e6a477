"""A `Tracer` whose users stay on Dask's workers.

Users are independent, so a worker gives a copy of the model one shard's users, and runs what runs
in memory. What they say of the items is a sum. A fit learns the rest from a sample of the shards,
on the client, and then folds the others in.
"""

import copy
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import require, warn
from fastcf.data.columns import candidates, time_column
from fastcf.data.frames import split_pairs
from fastcf.data.ids import UNSEEN, Vocabulary, factorize
from fastcf.kernels.tracing.layout import Sequences
from fastcf.models.base import sharding
from fastcf.models.base.cluster import Cluster, held_or_in_shard, if_reached
from fastcf.models.base.partitions import Lazy, as_array, as_blocks, is_dask, no_rows, partitions_of
from fastcf.models.tracer.evidence import evidence_names
from fastcf.models.tracer.fitted import Remote
from fastcf.models.tracer.learning import LearningTracer

_SHARDS_IN_THE_SAMPLE = 2  # up to 8 million answers, which the client fits in about 2 GB
# A rerun, or a wrong unit of time, shows only in some hundreds of rows. So a frame with fewer than
# this for each shard is worked on whole, by the client.
FEWEST_ROWS_FOR_A_SHARD = 2000


class Histories(NamedTuple):
    """Some users and their answers. It serves as a shard."""

    ids: Vocabulary
    answers: Sequences

    @property
    def users(self) -> Self:
        return self

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        ids = Vocabulary.joined(part.ids.ids for part in parts)
        start = np.concatenate([[0], *(part.answers.lengths for part in parts)]).cumsum()
        columns = map(np.concatenate, zip(*(part.answers[1:] for part in parts), strict=True))
        return cls(ids, Sequences(start.astype(np.uint32), *columns))

    def select(self, users: Array) -> Self:
        return type(self)(Vocabulary(self.ids.ids[users]), self.answers.of(users))


class Gain(NamedTuple):
    """What a shard's new answers bring. It adds over shards."""

    totals: Floats  # by slot
    n_known: int  # which the model held already
    n_answers: int


class DistributedTracer(LearningTracer):
    # Users, wherever they are.

    @property
    def _held(self) -> Histories:
        return Histories(self._users, self._history)

    def _holding(self, users: Histories) -> Self:
        """A copy with these users in memory, in place of its own."""
        model: Self = copy.copy(self)
        model._predictor = self._predictor
        model._hold(users)
        return model

    def _hold(self, users: Histories) -> None:
        self._users = users.ids
        self._remember(users.answers)

    def _emptied(self) -> Self:
        """A copy with no users."""
        model: Self = copy.copy(self)
        model._hold(Histories(Vocabulary.empty(), self._history.of(np.arange(0))))
        model._remote = Remote()
        return model

    def _cluster(self) -> Cluster | None:
        return if_reached(self._remote.cluster, self._remote.n_users)

    def _fetching(self, user_ids: pd.Series) -> Self:
        """The model, or a copy that also holds those of these users who are on the cluster."""
        if not self._remote.n_users or not len(absent := self._absent(user_ids)):
            return self
        cluster = self._cluster()
        return self._holding(cluster.fetch(absent, self._held)) if cluster else self

    def _absent(self, user_ids: pd.Series) -> pd.Index:
        ids = factorize(user_ids)[1]
        return ids[self._users.find(ids) == UNSEEN]

    @property
    def user_ids_(self) -> pd.Index:
        """The users whom it knows, in memory or on a cluster."""
        ids = super().user_ids_
        if cluster := self._cluster():
            there = Vocabulary.joined(cluster.gather(operator.attrgetter("ids.ids")))
            ids = self._users.extended(there.ids).ids.rename("user_id")
        return ids

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, which `fastcf.load` reads."""
        super().save(path)
        if self._remote.cluster is not None:
            warn(f"The file lacks the {self._remote.n_users:,} users who are on the cluster.")

    def _change_users(self, change: Callable[[Histories], Histories]) -> None:
        """Those in memory, and those on any cluster, which stays as it is for other models."""
        self._hold(change(self._held))
        if cluster := copy.copy(self._cluster()):
            cluster.keep(cluster.map("change", change))
            cluster.seal()
            self._remote = Remote(sum(cluster.sizes), cluster) if any(cluster.sizes) else Remote()

    # Results, each from a method that works on the users in memory.

    def _table_of_users(self, table_of: Callable[[Self], pd.DataFrame]) -> Any:
        if (cluster := self._cluster()) is None:
            return table_of(self)
        bare: Self = self._emptied()
        return cluster.table(partial(bare._table_for, table_of), self._held).reset_index()

    def _table_for(
        self, table_of: Callable[[Self], pd.DataFrame], users: Histories
    ) -> pd.DataFrame:
        return table_of(self._holding(users)).set_index("user_id")

    def _predict_by_user(self, method: str, frame: Any) -> list[Lazy] | None:
        """For each partition of a frame of pairs, if there are users on a cluster."""
        if (cluster := self._cluster()) is None:
            return None
        bare: Self = self._emptied()
        predict, times = partial(bare._predict_for, method), {"time"} & set(frame.columns)
        return cluster.predict(predict, self._held, partitions_of(frame), list(times))

    def _predict_for(self, method: str, users: Histories, rows: pd.DataFrame) -> Floats:
        return getattr(self._holding(users), method)(rows)

    def _follow_frame(self, X: Any, y: Any) -> Any:
        (frame, columns, n_answers), cluster = self._log_of(X, y), self._cluster() or Cluster()
        n_shards = max(sharding.count_shards(n_answers), len(cluster.shards))
        if n_answers < FEWEST_ROWS_FOR_A_SHARD * n_shards:
            tables = cluster.compute(partitions_of(frame))
            chances = self.predict_sequence(pd.concat(tables))
            return as_blocks(chances, [len(table) for table in tables])
        bare: Self = self._emptied()
        blocks = cluster.predict(
            bare._follow_for, self._held, partitions_of(frame), columns, n_shards
        )
        return as_array(blocks, np.empty(0))

    def predict_sequence(self, X: Any, y: Any = None) -> Floats:
        raise NotImplementedError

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
        self._n_trained_items = 0  # until the other shards are in, every item goes on learning
        self._take_shards(cluster, None, taken=sample)
        self._n_trained_items = len(item_ids)
        return None

    def _fold_in_frame(self, X: Any, y: Any) -> tuple[int, int]:
        """As `_fold_in`. Users who were in memory stay there, and the others go to the cluster."""
        earlier, (frame, columns, n_answers) = self._cluster(), self._log_of(X, y)
        n_held = len(self._item) + sum(earlier.gather(_count_answers) if earlier else [])
        staying, fewest = self._users, len(earlier.shards) if earlier else 1
        cluster, item_ids = _deal(frame, columns, n_answers + n_held, fewest)
        if n_answers < FEWEST_ROWS_FOR_A_SHARD * len(cluster.shards):
            table = pd.concat(cluster.compute(cluster.shards))
            if earlier:
                self._hold(earlier.fetch(self._absent(table["user_id"]), self._held))
            counts = self._fold_in(table, None)
            self._take_shards(cluster, earlier, taken=range(len(cluster.shards)))
        else:
            self._codes("item", pd.Series(item_ids))  # warns if none is known
            self._add_items(self._items.extended(item_ids))
            counts = self._take_shards(cluster, earlier)[1:]
        returned = cluster.fetch(staying.ids, self._held)
        self._hold(returned.select(returned.ids.find(staying.ids)))
        n_others = self._remote.n_users - len(staying)
        self._remote = replace(self._remote, n_users=n_others) if n_others else Remote()
        return counts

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
        bare: Self = self._emptied()
        held, n_shards = self._held, len(cluster.shards)
        homes = sharding.shard_of(held.ids.ids, n_shards)
        own = [held.select(np.flatnonzero(homes == n)) for n in range(n_shards)]
        fold, before = partial(bare._fold_shard, n_shards, taken), earlier or Cluster()
        cluster.keep(cluster.map("fold", fold, range(n_shards), own, before.repeated(n_shards)))
        # Each table has become a shard's users and their gain, of which only the first stays.
        gain = cluster.sum(cluster.map("gain", operator.itemgetter(1)))
        cluster.keep(cluster.map("shard", operator.itemgetter(0)))
        cluster.seal()
        self._hold(bare._held)
        self._totals = self._totals + gain.totals
        self.__dict__ = self._without_caches()
        namesakes = cluster.namesakes(self._of_users.labels if self._of_users else [])
        self._remote = Remote(sum(cluster.sizes), cluster, namesakes)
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
    cluster.deal(frame, partial(sharding.split_with_labels, n_shards, columns), pd.concat, n_shards)
    items = Vocabulary.empty()
    for ids in cluster.compute(cluster.map("items", _item_ids)):
        items = items.extended(ids)
    return cluster, items.ids


def _item_ids(table: pd.DataFrame) -> pd.Index:
    return factorize(table["item_id"])[1]


def _count_answers(users: Histories) -> int:
    return len(users.answers.item)
