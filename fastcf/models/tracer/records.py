"""A session's record of each item that its user has met: see `kernels/tracing/live.py`."""

from typing import Any

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.checks import require
from fastcf.data.ids import id_like
from fastcf.kernels.tracing import memory
from fastcf.kernels.tracing.candidates import UNMET
from fastcf.kernels.tracing.live import N_REPEAT
from fastcf.kernels.tracing.repeats import HORIZON, LAG
from fastcf.models.tracer.packing import NAMED, Stored, is_moderate
from fastcf.tracking import Catalogue

_SPARE = 16  # rows, for items yet to be met


class Records:
    """In the order of first meeting. *Strangers* are items that the model does not know.

    The first `n_fitted` items have the same codes in every copy of the model. Others may not.
    """

    def __init__(self, catalogue: Catalogue, n_fitted: int, width: int) -> None:
        self._catalogue, self._n_fitted = catalogue, n_fitted
        self.strangers: dict[str, int] = {}  # their codes, which lie past the catalogue's
        self.table = np.zeros((1 + _SPARE, width))
        self._items = np.zeros(len(self.table), np.int64)  # by place
        self._places = np.zeros(1, np.int32)  # by item, up to one that has not been met
        self._count = 0

    def hold(self, items: Array, records: Floats) -> None:
        """These, in place of any that it had."""
        self._count, held = len(items), slice(1, len(items) + 1)
        self.table = np.zeros((1 + len(items) + _SPARE, records.shape[1]))
        self._items = np.zeros(len(self.table), np.int64)
        self._places = np.zeros(items.max(initial=0) + 2, np.int32)
        self.table[held], self._items[held] = records, items
        self._places[items] = np.arange(held.start, held.stop)

    def __len__(self) -> int:
        return self._count

    def place(self, item: int) -> int:
        return self._places.item(item) if item < len(self._places) else UNMET

    def places(self, items: Array) -> Array:
        return self._places.take(items, mode="clip")

    def to_write(self, item: int) -> Floats:
        if (place := self.place(item)) == UNMET:
            place = self._count = self._count + 1
            if place == len(self.table):
                self.table, self._items = _grown(self.table, place), _grown(self._items, place)
            if item + 1 >= len(self._places):
                self._places = _grown(self._places, item + 1)
            self._items[place], self._places[item] = item, place
        return self.table[place]

    def met(self, since: int = 0) -> tuple[Array, Floats]:
        """The items whose last try was at this step or later, and their records."""
        items, records = self._items[1 : len(self) + 1], self.table[1 : len(self) + 1]
        kept = records[:, LAG] >= since if since > 0 else slice(None)
        return items[kept], records[kept]

    def forget_idle_strangers(self) -> None:
        if len(self.strangers) > len(self) + 2 * HORIZON:  # most were only asked about
            self.strangers = {id_: item for id_, item in self.strangers.items() if self.place(item)}

    def stranger(self, text: str) -> int:
        latest = next(reversed(self.strangers.values()), len(self._catalogue.ids))
        return self.strangers.setdefault(text, latest + 1)

    def ids(self, items: Array) -> list[Any]:
        known = self._catalogue.ids
        strangers = {item: text for text, item in self.strangers.items()}
        return [
            known[item] if item < len(known) else id_like(strangers[item], known[0])
            for item in items.tolist()
        ]

    def save(self, since: int) -> tuple[Array, Floats, list[str]]:
        """The items, records and ids of a `Stored`."""
        items, records = self.met(since)
        is_named = items >= self._n_fitted
        return np.where(is_named, NAMED, items), records, list(map(str, self.ids(items[is_named])))

    def restore(self, stored: Stored, n_answers: int, last_time: float) -> None:
        items, known = stored.items.astype(np.int64), self._catalogue.codes
        require(((items >= NAMED) & (items < self._n_fitted)).all(), "an item is out of range")
        named = [known[id_] if id_ in known else self.stranger(str(id_)) for id_ in stored.ids]
        require(len(named) == (items == NAMED).sum(), "the ids do not match the items")
        items[items == NAMED] = named
        self.hold(items, stored.records.reshape(len(items), self.table.shape[1]))
        records = self.met()[1]
        require(np.count_nonzero(self._places) == len(items), "an item is listed twice")
        require(is_moderate(records), "a record is out of range")
        require(_are_tries(records[:, :N_REPEAT], n_answers), "a try is out of range")
        if records.shape[1] > N_REPEAT:
            require(memory.are_sound(records[:, N_REPEAT:], last_time), "a memory is out of range")


def _grown(array: Array, place: int) -> Array:
    """With zeros up to `place`, and a quarter as far again."""
    grown = np.zeros((place + place // 4 + _SPARE, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def _are_tries(repeats: Floats, n_answers: int) -> bool:
    tries, n_right, answer, step, in_a_row = repeats.T
    are_counts = (answer >= 0) & (answer <= np.minimum(n_right, 1)) & (n_right <= tries)
    are_steps = (in_a_row >= 1) & (in_a_row <= tries) & (tries <= step + 1) & (step < n_answers)
    return bool((are_counts & are_steps).all())
