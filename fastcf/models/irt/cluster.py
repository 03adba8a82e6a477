"""A `Sample` whose shards stay on Dask's workers.

No task changes a shard, so tasks may overlap, and Dask may move a shard, spill it or build it
again. The shards and the order of their sums follow from the answers alone. So the result is the
same however the rows were partitioned, on any number of workers, and after the loss of one.
"""

import copy
import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Codes, Floats, Rows
from fastcf.data.columns import KNOWN_NAMES, simplified
from fastcf.data.frames import split_pairs
from fastcf.data.ids import UNSEEN, Vocabulary, factorize, index_of
from fastcf.irt.fit.expectation import Point, Shard
from fastcf.irt.model.categories import Categories
from fastcf.irt.model.population import Background
from fastcf.irt.model.users import Users
from fastcf.kernels.irt.quadrature import node_array
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.base.model import warn_of_unknown_items
from fastcf.models.base.partitions import (
    Lazy,
    each,
    exchange,
    is_dask,
    no_rows,
    tree_reduce,
    with_column,
)
from fastcf.models.irt import sharding
from fastcf.models.irt.sharding import Inventory
from fastcf.numerics import add

T = TypeVar("T")
Predict = Callable[[Users, pd.DataFrame], Floats]

# Enough to outweigh a task's work on the items, and few enough to sort in about 200 MB.
MOST_ANSWERS_IN_A_SHARD = 4_000_000
_PARTITIONS_FOR_A_SHARD = 2  # at most, since each partition sends a piece to each shard


class _LeanShard(Shard):
    """Works out its items from its outcomes when asked, which an EM cycle never does."""

    @cached_property
    def answers(self) -> Rows:  # type: ignore[override]
        items = np.arange(len(self.offsets) - 1, dtype=np.uint32).repeat(np.diff(self.offsets))
        return self.by_user._replace(column=items.take(self.by_user.column))


class Resident:
    """A shard as a worker keeps it: its users, and their answers laid out for the E-step."""

    def __init__(
        self, offsets: Codes, answers: tuple[pd.Index, Rows], background: Background | None
    ) -> None:
        self.ids, rows = answers
        self._layout = _LeanShard(rows, offsets, background or Background.alike(len(self.ids)), 1)
        if len(self.ids):
            self._layout.outcome_counts = self._layout.outcomes.sizes
            if (repeats := self._layout.repeats) is not None:
                repeats.layout = repeats.layout  # once, and not in every task
        del self._layout.answers, self._layout.table, self._layout.weights

    def shard(self, threads: int = 1) -> Shard:
        """With buffers of its own, which last only as long as the task."""
        shard = copy.copy(self._layout)
        shard.table, shard.weights = node_array(shard.n_outcomes), node_array(len(self.ids))
        shard.threads = threads
        return shard

    def __sizeof__(self) -> int:
        """Dask spills and places by this."""
        return 10 * len(self._layout.by_user.value) + self.ids.memory_usage(deep=True)

    @property
    def users(self) -> Users:
        return Users(Vocabulary(self.ids), self.shard().answers, self._layout.background)


class ClusterSample:
    """The answers of a Dask frame, on the scheduler that is current when it is made."""

    e_step = None

    def __init__(self, n_jobs: int | None) -> None:
        from dask import base, threaded

        self.n_jobs, self.threads = n_jobs, thread_count(n_jobs)
        self._scheduler = base.get_scheduler() or threaded.get
        self._client = getattr(self._scheduler, "__self__", None)  # if it is a distributed one
        self.shards: list[Lazy] = []

    def inventory(self, frame: Any, read: sharding.Reader) -> Inventory:
        inventories = each("inventory", partial(Inventory.of, read), frame.to_delayed())
        inventory = self._compute(tree_reduce(Inventory.merge, inventories))
        if inventory.tally.empty:
            raise ValueError("The table is empty: there are no answers.")
        return inventory

    def split(
        self,
        frame: Any,
        read: sharding.Reader,
        inventory: Inventory,
        items: Vocabulary,
        categories: Categories,
    ) -> None:
        """Bring each user's answers together."""
        _check_items(inventory, items, categories)
        n_shards = count_shards(int(inventory.tally["count"].sum()))
        if frame.npartitions > (most := max(_PARTITIONS_FOR_A_SHARD * n_shards, 16)):
            frame = frame.repartition(npartitions=most)
        split = partial(sharding.split_answers, read, items, categories, n_shards)
        pieces = exchange(each("split", split, frame.to_delayed()), n_shards)
        collect = partial(sharding.collect_answers, items)
        self._keep(each("collect", collect, pieces, on=self._even_places(n_shards)))
        self.sizes, dtypes = zip(*self._compute(self.map("count", _size_and_type)), strict=True)
        self.has_integer_ids = all(dtype == np.int64 for dtype in dtypes)

    def user_ids(self) -> Vocabulary:
        """Of the split answers, shard by shard."""
        parts = self._compute(self.map("ids", operator.itemgetter(0)))
        return Vocabulary(index_of([id_ for ids in parts for id_ in ids.tolist()]))

    def of_answers(self, function: Callable[[Rows], T]) -> list[T]:
        """Of each shard's split answers, before they are settled."""
        return self._compute(self.map("answers", partial(_of_answers, function)))

    def settle(self, offsets: Codes, background: Background) -> None:
        """Lay the answers out. `background` follows `user_ids`, or is empty if all are alike."""
        spans = pairwise(np.cumsum([0, *self.sizes]))
        own = [background.select(slice(*span)) if len(background.group) else None for span in spans]
        self._keep(self.map("shard", partial(Resident, offsets), own))

    def total(self, function: Callable[..., T], point: Point | None, *arguments: Any) -> T:
        parts = self.map(function.__name__, partial(_part, self.n_jobs, function, point, arguments))
        return self._compute(tree_reduce(add, self.filled(parts)))

    def of_one_shard(self, function: Callable[..., T], point: Point, *arguments: Any) -> T:
        parts = self.map(function.__name__, partial(_part, self.n_jobs, function, point, arguments))
        return self._compute(parts[np.argmax(self.sizes)])

    def unrated(self) -> Self:
        return self

    def raters_effects(self) -> None:
        return None

    def describe(self, background_of: Callable[[Shard], Background]) -> None:
        self._keep(self.map("describe", partial(_with_background, background_of)))

    def gather(self, function: Callable[[Users], T]) -> list[T]:
        """Of each shard's users."""
        return self._compute(self.filled(self.map("gather", partial(_of_users, function))))

    def find(self, ids: pd.Index) -> Users:
        """Fetch those of these users who are here."""
        shards = sharding.shard_of(ids, len(self.shards))
        wanted = [ids[shards == shard] for shard in range(len(self.shards))]
        found = self.map("find", _find, wanted)
        return Users.join(self._compute([found[shard] for shard in np.unique(shards)]))

    def table(self, table_of: Callable[[Users], pd.DataFrame], held: Users) -> Any:
        """A Dask frame by user, with a partition for each shard and one for those `held`."""
        import dask.dataframe

        of_held = table_of(held)
        are_integers = self.has_integer_ids and of_held.index.dtype == np.int64
        id_type = "int64" if are_integers else "string"
        parts = self.filled(self.map("users", partial(_table_at, table_of, held.ids, id_type)))
        of_held = of_held.set_axis(of_held.index.astype(id_type))
        parts += [dask.delayed(of_held)] * bool(len(of_held))
        return dask.dataframe.from_delayed(parts, meta=of_held.iloc[:0], verify_meta=False)

    def predict(self, predict: Predict, held: Users, partitions: list[Lazy]) -> list[Lazy]:
        """Send each pair to its user's shard, and its prediction back to its partition."""
        n_shards = len(self.shards)
        asked = each("split", partial(sharding.split_by_user, n_shards), partitions)
        answered = self.map(
            "predict", partial(_predict_at, predict, held), exchange(asked, n_shards)
        )
        return each("collect", sharding.collect_predictions, exchange(answered, len(partitions)))

    def map(self, label: str, function: Callable[..., Any], *more: Sequence[Any]) -> list[Lazy]:
        """`function(shard, ...)` for each shard, on a worker that has it."""
        return each(label, function, self.shards, *more, on=self._places())

    def filled(self, by_shard: list[Lazy]) -> list[Lazy]:
        """Without those of shards that got no user."""
        return [part for part, size in zip(by_shard, self.sizes, strict=True) if size]

    @property
    def is_alive(self) -> bool:
        return self._client is None or (
            self._client.status == "running"
            and not any(future.cancelled() for future in self._client.futures_of(self.shards))
        )

    def _compute(self, lazy: Any) -> Any:
        import dask

        return dask.compute(lazy, scheduler=self._scheduler)[0]

    def _keep(self, shards: list[Lazy]) -> None:
        import dask

        self.shards = list(dask.persist(*shards, scheduler=self._scheduler))
        if self._client is not None:
            from distributed import wait

            wait(self.shards)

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


def one_frame(X: Any, y: Any, answer_column: str) -> Any:
    """A Dask frame of only the columns that may be read."""
    if not is_dask(X) or X.ndim != 2 or not (y is None or (is_dask(y) and y.ndim == 1)):
        raise ValueError("With Dask, X must be a Dask frame, and y None or a Dask series.")
    ids = [column.name for column in split_pairs(no_rows(X))]
    names = {"maxscore"} | (KNOWN_NAMES | {"score"} if y is None else set())
    frame = X[[name for name in X.columns if name in ids or simplified(name) in names]]
    return frame if y is None else with_column(frame, answer_column, y)


def _check_items(inventory: Inventory, items: Vocabulary, categories: Categories) -> None:
    """What the workers would warn of is found here first, where the user can see it."""
    item, scores, counts, _ = (column.to_numpy() for _, column in inventory.tally.items())
    codes = items.find(inventory.items)[item]
    if not (known := codes != UNSEEN).any():
        raise ValueError("The model knows none of these items.")
    if not known.all():
        warn_of_unknown_items(counts[~known].sum(), counts.sum(), inventory.items[item[~known]])
    categories.encode(codes[known], scores[known], items.ids)


def _with_background(background_of: Callable[[Shard], Background], resident: Resident) -> Resident:
    shard = resident.shard()
    return Resident(shard.offsets, (resident.ids, shard.answers), background_of(shard))


def _of_answers(function: Callable[[Rows], T], answers: tuple[pd.Index, Rows]) -> T:
    return function(answers[1])


def _of_users(function: Callable[[Users], T], shard: Resident) -> T:
    return function(shard.users)


def _find(shard: Resident, ids: pd.Index) -> Users:
    return shard.users.among(ids)


def _table_at(
    table_of: Callable[[Users], pd.DataFrame], held: Vocabulary, id_type: str, shard: Resident
) -> pd.DataFrame:
    table = table_of(shard.users.apart_from(held))
    return table.set_axis(table.index.astype(id_type))


def _predict_at(
    predict: Predict, held: Users, shard: Resident, pieces: list[pd.DataFrame]
) -> list[tuple[Array, Floats]]:
    pairs = pd.concat(pieces)
    found = _find(shard, factorize(pairs["user_id"])[1]).apart_from(held.ids)
    ends = np.cumsum([len(piece) for piece in pieces[:-1]], dtype=int)
    by_piece = np.split(predict(Users.join([held, found]), pairs), ends)
    return [(piece.index.to_numpy(), own) for piece, own in zip(pieces, by_piece, strict=True)]


def count_shards(n_answers: int) -> int:
    """A power of two, which most clusters can share evenly."""
    return 1 << ((n_answers - 1) // MOST_ANSWERS_IN_A_SHARD).bit_length()


def _size_and_type(answers: tuple[pd.Index, Rows]) -> tuple[int, Any]:
    return len(answers[0]), answers[0].dtype


def _part(
    n_jobs: int | None,
    function: Callable[..., T],
    point: Point | None,
    arguments: tuple[Any, ...],
    resident: Resident,
) -> T:
    return resident.shard(thread_count(n_jobs)).total(function, point, *arguments)
