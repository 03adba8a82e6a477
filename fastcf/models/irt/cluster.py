"""A `Sample` whose shards stay on Dask's workers."""

import copy
import operator
from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from fastcf.arrays import Codes, Rows
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.irt.fit.expectation import Point, Shard
from fastcf.irt.model.categories import Categories
from fastcf.irt.model.population import Background
from fastcf.irt.model.users import Users
from fastcf.kernels.irt.quadrature import node_array
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.base.cluster import Cluster
from fastcf.models.base.model import warn_of_unknown_items
from fastcf.models.base.partitions import each, tree_reduce
from fastcf.models.base.sharding import count_shards
from fastcf.models.irt import sharding
from fastcf.models.irt.sharding import Inventory

T = TypeVar("T")


class _LeanShard(Shard):
    """Works out its items from its outcomes when asked, which an EM cycle never does."""

    @cached_property
    def answers(self) -> Rows:  # type: ignore[override]
        items = np.arange(len(self.offsets) - 1, dtype=np.uint32).repeat(np.diff(self.offsets))
        return self.by_user._replace(column=items.take(self.by_user.column))


class Resident:
    """A shard as a worker keeps it: its users, and their answers laid out for the E-step."""

    def __init__(
        self, offsets: Codes, answers: tuple[Vocabulary, Rows], background: Background | None
    ) -> None:
        self.ids, rows = answers[0].ids, answers[1]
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
        n_layouts = 1 if vars(self._layout).get("repeats") is None else 2
        return 10 * n_layouts * len(self._layout.by_user.value) + self.ids.memory_usage(deep=True)

    @property
    def users(self) -> Users:
        return Users(Vocabulary(self.ids), self.shard().answers, self._layout.background)


class ClusterSample(Cluster):
    """The answers of a Dask frame."""

    e_step = None

    def __init__(self, n_jobs: int | None) -> None:
        super().__init__()
        self.n_jobs, self.threads = n_jobs, thread_count(n_jobs)

    def inventory(self, frame: Any, read: sharding.Reader) -> Inventory:
        inventories = each("inventory", partial(Inventory.of, read), frame.to_delayed())
        inventory = self.compute(tree_reduce(Inventory.merge, inventories))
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
        split = partial(sharding.split_answers, read, items, categories, n_shards)
        self.deal(frame, split, partial(sharding.collect_answers, items), n_shards)
        self.seal()

    def user_ids(self) -> Vocabulary:
        """Of the split answers, shard by shard."""
        parts = self.compute(self.map("ids", operator.itemgetter(0)))
        return Vocabulary.joined(users.ids for users in parts)

    def of_answers(self, function: Callable[[Rows], T]) -> list[T]:
        """Of each shard's split answers, before they are settled."""
        return self.compute(self.map("answers", partial(_of_answers, function)))

    def settle(self, offsets: Codes, background: Background) -> None:
        """Lay the answers out. `background` follows `user_ids`, or is empty if all are alike."""
        spans = pairwise(np.cumsum([0, *self.sizes]))
        own = [background.select(slice(*span)) if len(background.group) else None for span in spans]
        self.keep(self.map("shard", partial(Resident, offsets), own))

    def total(self, function: Callable[..., T], point: Point | None, *arguments: Any) -> T:
        parts = self.map(function.__name__, partial(_part, self.n_jobs, function, point, arguments))
        return self.sum(self.filled(parts))

    def of_one_shard(self, function: Callable[..., T], point: Point, *arguments: Any) -> T:
        parts = self.map(function.__name__, partial(_part, self.n_jobs, function, point, arguments))
        return self.compute(parts[np.argmax(self.sizes)])

    def unrated(self) -> Self:
        return self

    def raters_effects(self) -> None:
        return None

    def describe(self, background_of: Callable[[Shard], Background]) -> None:
        self.keep(self.map("describe", partial(_with_background, background_of)))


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
    return Resident(shard.offsets, (Vocabulary(resident.ids), shard.answers), background_of(shard))


def _of_answers(function: Callable[[Rows], T], answers: tuple[Vocabulary, Rows]) -> T:
    return function(answers[1])


def _part(
    n_jobs: int | None,
    function: Callable[..., T],
    point: Point | None,
    arguments: tuple[Any, ...],
    resident: Resident,
) -> T:
    return resident.shard(thread_count(n_jobs)).total(function, point, *arguments)
