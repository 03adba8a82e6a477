"""Users who stay on Dask's workers, in shards.

No task changes a shard, so tasks may overlap, and Dask may move a shard, spill it or build it
again. The shards and the order of their sums follow from the answers alone. So a result is the same
however the rows were partitioned, on any number of workers, and after the loss of one.
"""

import zlib
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow

from fastcf.arrays import Array, Floats
from fastcf.checks import require, warn
from fastcf.covariates.tables import spellings
from fastcf.data.ids import UNSEEN, Vocabulary, factorize
from fastcf.models.base import sharding
from fastcf.models.base.model import UnseenIdsWarning
from fastcf.models.base.partitions import Lazy, each, exchange, tree_reduce
from fastcf.numerics import add

_PARTITIONS_FOR_A_SHARD = 2  # at most, since each partition sends a piece to each shard
# Parameters and the client's users travel inside their tasks, so that Dask can redo lost work.
_LARGE_TASKS = {"distributed.admin.large-graph-warning-threshold": "1 GB"}


class Group(Protocol):
    """Some users, with what a model keeps of them. A shard has its own as `users`."""

    @property
    def ids(self) -> Vocabulary: ...
    @classmethod
    def join(cls, parts: list[Self]) -> Self: ...
    def select(self, users: Array) -> Self: ...


T = TypeVar("T")
G = TypeVar("G", bound=Group)
Predict = Callable[[G, pd.DataFrame], Floats]


class Cluster:
    """On the scheduler that is current when it is made. A user who is also `held` counts as so."""

    def __init__(self) -> None:
        from dask import base, threaded

        self._scheduler = base.get_scheduler() or threaded.get
        self._client = getattr(self._scheduler, "__self__", None)  # if it is a distributed one
        self.shards: list[Lazy] = []

    # Making shards.

    def deal(
        self, frame: Any, split: Callable[..., list[T]], collect: Callable[..., Any], n_shards: int
    ) -> None:
        """`split` cuts a partition into a piece for each shard, and `collect` joins a shard's."""
        if frame.npartitions > (most := max(_PARTITIONS_FOR_A_SHARD * n_shards, 16)):
            frame = frame.repartition(npartitions=most)
        pieces = exchange(each("split", split, frame.to_delayed()), n_shards)
        places = self._even_places(n_shards)
        self.keep(each("collect", partial(_collect, collect), pieces, on=places))

    def keep(self, shards: list[Lazy]) -> None:
        """Work these out, in place of the present ones."""
        import dask

        with dask.config.set(_LARGE_TASKS):
            shards = self.shards = list(dask.persist(*shards, scheduler=self._scheduler))
        if self._client is not None:
            from distributed import wait

            wait(shards)

    def seal(self) -> None:
        """Count the users of shards that are (ids, answers), and make sure that they stay so.

        Dask builds a lost shard again from the source, which may have been overwritten.
        """
        found = self.compute(self.map("count", _contents))
        self.sizes, dtypes, checksums = zip(*found, strict=True)
        self.has_integer_ids = all(dtype == np.int64 for dtype in dtypes)
        self.keep(self.map("sealed", _if_unchanged, checksums))

    # Work on each.

    def map(self, label: str, function: Callable[..., Any], *more: Sequence[Any]) -> list[Lazy]:
        """`function(shard, ...)` for each shard, on a worker that has it."""
        return each(label, function, self.shards, *more, on=self._places())

    def filled(self, by_shard: list[Lazy]) -> list[Lazy]:
        """Without those of shards that got no user."""
        return [part for part, size in zip(by_shard, self.sizes, strict=True) if size]

    def compute(self, lazy: Any) -> Any:
        import dask

        with dask.config.set(_LARGE_TASKS):
            return dask.compute(lazy, scheduler=self._scheduler)[0]

    def sum(self, parts: list[Lazy]) -> Any:
        return self.compute(tree_reduce(add, parts))

    def repeated(self, n_shards: int) -> list[Lazy | None]:
        """For each of that many shards, or more, the present one that has all its users."""
        return [self.shards[n % len(self.shards)] if self.shards else None for n in range(n_shards)]

    # Users.

    def gather(self, function: Callable[[G], T]) -> list[T]:
        """Of each shard's users."""
        return self.compute(self.filled(self.map("gather", partial(_of_users, function))))

    def namesakes(self, labels: Sequence[str]) -> Vocabulary:
        """The users whose ids are among a model's labels, which `without_users` must drop."""
        found = self.gather(partial(_namesakes, spellings(labels))) if len(labels) else []
        return Vocabulary.joined(found)

    def fetch(self, ids: pd.Index, held: G) -> G:
        """The users who are `held`, and then any of these others who are here."""
        shards = sharding.shard_of(ids, len(self.shards))
        found = self.map("find", _find, [ids[shards == n] for n in range(len(self.shards))])
        return held.join([held, *self.compute([found[n] for n in np.unique(shards)])])

    def table(self, table_of: Callable[[G], pd.DataFrame], held: G) -> Any:
        """A Dask frame by user, with a partition for each shard and one for those `held`."""
        import dask.dataframe

        of_held = table_of(held)
        are_integers = self.has_integer_ids and of_held.index.dtype == np.int64
        id_type = "int64" if are_integers else "string"
        parts = self.filled(self.map("users", partial(_table_at, table_of, held.ids, id_type)))
        of_held = of_held.set_axis(of_held.index.astype(id_type))
        parts += [dask.delayed(of_held)] * bool(len(of_held))
        return dask.dataframe.from_delayed(parts, meta=of_held.iloc[:0], verify_meta=False)

    def predict(
        self,
        predict: Predict[G],
        held: G,
        partitions: list[Lazy],
        columns: Sequence[Hashable] = (),
        n_shards: int = 1,
    ) -> list[Lazy]:
        """Send each pair, with its `columns`, to its user's shard, and its prediction back.

        The work is cut into `n_shards` if there are fewer.
        """
        n_shards = max(n_shards, len(self.shards))
        split = partial(sharding.split_by_user, n_shards, list(columns))
        asked = exchange(each("split", split, partitions), n_shards)
        places = self._places() * (n_shards // len(self.shards)) if self.shards else []
        at_shard = partial(_predict_at, predict, held)
        answered = each("predict", at_shard, self.repeated(n_shards), asked, on=places)
        return each("collect", sharding.collect_predictions, exchange(answered, len(partitions)))

    # Workers.

    @property
    def is_alive(self) -> bool:
        return self._client is None or (
            self._client.status == "running"
            and not any(future.cancelled() for future in self._client.futures_of(self.shards))
        )

    def _even_places(self, n_shards: int) -> list[list[str]]:
        """A run of shards for each worker, so that most sums are of neighbours on one worker."""
        threads = {} if self._client is None else self._client.nthreads()
        slots = [worker for worker in sorted(threads) for _ in range(threads[worker])]
        return [[slots[shard * len(slots) // n_shards]] for shard in range(n_shards) if slots]

    def _places(self) -> list[list[str]]:
        """Left to itself, Dask would also copy shards to the worker that holds the parameters."""
        if self._client is None:
            return []
        holders = self._client.who_has(self.shards)
        return [list(holders.get(shard.key, ())) for shard in self.shards]


C = TypeVar("C", bound=Cluster)


def if_reached(cluster: C | None, n_users: int) -> C | None:
    """The cluster on which a model left that many users, or else a warning if they are lost."""
    if cluster is not None and cluster.is_alive:
        return cluster
    if n_users:
        warn(
            f"This model left the answers of {n_users:,} users on a Dask cluster "
            "that it no longer reaches, so it takes them for new users. Give it the answers "
            "that matter with without_users().fold_in(answers), or use without_users() if all "
            "users are new.",
            UnseenIdsWarning,
        )
    return None


def among(users: G, ids: pd.Index) -> G:
    codes = users.ids.find(ids)
    return users.select(np.unique(codes[codes != UNSEEN]))


def apart_from(users: G, others: Vocabulary) -> G:
    return users.select(np.flatnonzero(others.find(users.ids.ids) == UNSEEN))


def held_or_in_shard(ids: pd.Index, held: G, shard: Any) -> G:
    """Those of these users who are `held`, or else in the shard, which may be None."""
    there = [] if shard is None else [apart_from(_find(shard, ids), held.ids)]
    return held.join([among(held, ids), *there])


def _collect(collect: Callable[[list[Any]], T], pieces: list[Any]) -> T:
    pyarrow.default_memory_pool().release_unused()  # or it keeps what reading the files took
    return collect(pieces)


def _contents(shard: tuple[Vocabulary, Any]) -> tuple[int, Any, int]:
    """How many users, the type of their ids, and a checksum of their items and marks."""
    (users, answers), checksum = shard, 0
    for column in answers[:3]:
        checksum = zlib.crc32(np.ascontiguousarray(column).data, checksum)
    return len(users), users.ids.dtype, checksum


def _if_unchanged(shard: tuple[Vocabulary, Any], checksum: int) -> tuple[Vocabulary, Any]:
    require(
        _contents(shard)[2] == checksum,
        "A worker was lost, and the files from which its users came have changed since. Fit "
        "again, and keep every file that a model on a cluster has read.",
    )
    return shard


def _namesakes(labels: pd.Index, users: Group) -> pd.Index:
    return users.ids.ids[spellings(users.ids.ids).isin(labels)]


def _of_users(function: Callable[[G], T], shard: Any) -> T:
    return function(shard.users)


def _find(shard: Any, ids: pd.Index) -> Any:
    return among(shard.users, ids)


def _table_at(
    table_of: Callable[[G], pd.DataFrame], held: Vocabulary, id_type: str, shard: Any
) -> pd.DataFrame:
    table = table_of(apart_from(shard.users, held))
    return table.set_axis(table.index.astype(id_type))


def _predict_at(
    predict: Predict[G], held: G, shard: Any, pieces: list[pd.DataFrame]
) -> list[tuple[Array, Floats]]:
    pairs = pd.concat(pieces)
    users = held_or_in_shard(factorize(pairs["user_id"])[1], held, shard)
    ends = np.cumsum([len(piece) for piece in pieces[:-1]], dtype=int)
    by_piece = np.split(predict(users, pairs), ends)
    return [(piece.index.to_numpy(), own) for piece, own in zip(pieces, by_piece, strict=True)]
