"""A `Sample` whose shards stay on Dask's workers.

No task changes a shard, so tasks may overlap, and Dask may move a shard, spill it or build it
again. The shards and the order of their sums follow from the answers alone. So the result is the
same however the rows were partitioned, on any number of workers, and after the loss of one.
"""

import copy
import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Codes, Rows
from fastcf.data.ids import UNSEEN, Vocabulary, index_of
from fastcf.kernels.irt.quadrature import node_array
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.base.partitions import Lazy, each, exchange, merged
from fastcf.models.irt import dealing
from fastcf.models.irt.expectation import Point, Shard
from fastcf.models.irt.population import Traits

T = TypeVar("T")

# Enough to outweigh a task's work on the items, and few enough to sort in about 200 MB.
MOST_ANSWERS_IN_A_SHARD = 4_000_000
_PARTITIONS_FOR_A_SHARD = 2  # at most, since each partition sends a piece to each shard


class Users(NamedTuple):
    """All that a model holds about some users."""

    ids: pd.Index
    answers: Rows
    traits: Traits

    def select(self, users: Array) -> Self:
        return type(self)(self.ids[users], self.answers.select(users), self.traits.select(users))

    def apart_from(self, others: Vocabulary) -> Self:
        return self.select(np.flatnonzero(others.find(self.ids) == UNSEEN))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        ids, answers, traits = zip(*parts, strict=True)
        start = np.concatenate([[0], *(rows.lengths for rows in answers)]).cumsum()
        _, column, value = map(np.concatenate, zip(*answers, strict=True))
        return cls(
            index_of([id_ for index in ids for id_ in index.tolist()]),
            Rows(start.astype(np.uint32), column, value),
            Traits(*map(np.concatenate, zip(*traits, strict=True))),
        )


class _LeanShard(Shard):
    """Works out its items from its cells when asked, which an EM cycle never does."""

    @cached_property
    def answers(self) -> Rows:  # type: ignore[override]
        items = np.arange(len(self.offsets) - 1, dtype=np.uint32).repeat(np.diff(self.offsets))
        return self.by_user._replace(column=items.take(self.by_user.column))


class Resident:
    """A shard as a worker keeps it: its users, and their answers laid out for the E-step."""

    def __init__(
        self, offsets: Codes, answers: tuple[pd.Index, Rows], traits: Traits | None
    ) -> None:
        self.ids, rows = answers
        self._layout = _LeanShard(rows, offsets, traits or Traits.alike(len(self.ids)), 1)
        if len(self.ids):
            self._layout.cell_counts = self._layout.cells.sizes
        del self._layout.answers, self._layout.table, self._layout.weights

    def shard(self, threads: int = 1) -> Shard:
        """With buffers of its own, which last only as long as the task."""
        shard = copy.copy(self._layout)
        shard.table, shard.weights = node_array(shard.n_cells), node_array(len(self.ids))
        shard.threads = threads
        return shard

    def __sizeof__(self) -> int:
        """Dask spills and places by this."""
        return 10 * len(self._layout.by_user.value) + self.ids.memory_usage(deep=True)

    @property
    def users(self) -> Users:
        return Users(self.ids, self.shard().answers, self._layout.traits)

    def find(self, ids: pd.Index) -> Users:
        codes = Vocabulary(self.ids).find(ids)
        return self.users.select(np.unique(codes[codes != UNSEEN]))


class ClusterSample:
    """The answers of a Dask frame, on the scheduler that is current when it is made."""

    def __init__(self, n_jobs: int | None) -> None:
        from dask import base, threaded

        self.n_jobs, self.threads = n_jobs, thread_count(n_jobs)
        self._scheduler = base.get_scheduler() or threaded.get
        self._client = getattr(self._scheduler, "__self__", None)  # if it is a distributed one
        self.shards: list[Lazy] = []

    def survey(self, frame: Any, read: dealing.Reader) -> dealing.Survey:
        surveys = each("survey", partial(dealing.Survey.of, read), frame.to_delayed())
        survey = self._compute(merged(dealing.Survey.merge, surveys))
        if survey.tally.empty:
            raise ValueError("The table is empty: there are no answers.")
        return survey

    def deal(self, frame: Any, n_answers: int, items: Vocabulary, deal: Callable[..., Any]) -> None:
        """Bring each user's answers together. `deal(n_shards, partition)` makes the pieces."""
        n_shards = count_shards(n_answers)
        if frame.npartitions > (most := max(_PARTITIONS_FOR_A_SHARD * n_shards, 16)):
            frame = frame.repartition(npartitions=most)
        pieces = exchange(each("deal", partial(deal, n_shards), frame.to_delayed()), n_shards)
        collect = partial(dealing.collect_answers, items)
        self._keep(each("collect", collect, pieces, on=self._even_places(n_shards)))
        self.sizes, dtypes = zip(*self._compute(self.map("count", _size_and_type)), strict=True)
        self.has_integer_ids = all(dtype == np.int64 for dtype in dtypes)

    def user_ids(self) -> Vocabulary:
        """Of the dealt answers, shard by shard."""
        parts = self._compute(self.map("ids", operator.itemgetter(0)))
        return Vocabulary(index_of([id_ for ids in parts for id_ in ids.tolist()]))

    def settle(self, offsets: Codes, traits: Traits | None) -> None:
        """Make shards of the dealt answers. `traits` is in the order of `user_ids`."""
        spans = pairwise(np.cumsum([0, *self.sizes]))
        own = [None if traits is None else traits.select(slice(*span)) for span in spans]
        self._keep(self.map("shard", partial(Resident, offsets), own))

    def total(self, function: Callable[..., T], point: Point | None, *arguments: Any) -> T:
        parts = self.map(function.__name__, partial(_part, self.n_jobs, function, point, arguments))
        return self._compute(merged(add, self.filled(parts)))

    def ask_one(self, function: Callable[[Resident], T]) -> T:
        """Of the shard with most users."""
        return self._compute(self.map("ask", function)[np.argmax(self.sizes)])

    def find(self, ids: pd.Index) -> Users:
        """Fetch those of these users who are here."""
        shards = dealing.shard_of(ids, len(self.shards))
        wanted = [ids[shards == shard] for shard in range(len(self.shards))]
        found = self.map("find", Resident.find, wanted)
        return Users.join(self._compute([found[shard] for shard in np.unique(shards)]))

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


def add(parts: list[Any]) -> Any:
    """The sum of numbers or arrays, or of tuples of them, field by field."""
    first, *others = parts
    if isinstance(first, tuple):
        sums = [add(list(field)) for field in zip(*parts, strict=True)]
        return first._make(sums) if hasattr(first, "_make") else tuple(sums)
    return reduce(operator.iadd, others[1:], first + others[0]) if others else first
