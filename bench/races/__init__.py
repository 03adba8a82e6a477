"""The registry of races: the same work done by fastcf and by its rivals."""

from collections.abc import Callable
from typing import Any, NamedTuple

OURS, ONE_THREAD = "fastcf", "fastcf, 1 thread"


class Race(NamedTuple):
    """`ours` takes a number of threads. `check` takes both results, and may return a remark.

    The rival is warmed by one untimed call, or by `warm_up`: the same call on less work.
    """

    ours: Callable[[int], Any]
    rival: Callable[[], Any]
    check: Callable[[Any, Any], str | None]
    warm_up: Callable[[], Any] | None = None


class Entry(NamedTuple):
    table: str
    label: str
    rival: str
    slow: bool  # the rival takes seconds, so it is timed once after its warm-up
    prepare: Callable[[], Race]


ENTRIES: list[Entry] = []


def race(
    table: str, label: str, rival: str, *arguments: Any, slow: bool = False
) -> Callable[[Callable[..., Race]], Callable[..., Race]]:
    """Enter a function that prepares a `Race` from `arguments`."""

    def enter(prepare: Callable[..., Race]) -> Callable[..., Race]:
        ENTRIES.append(Entry(table, label, rival, slow, lambda: prepare(*arguments)))
        return prepare

    return enter
