"""What a reader notices that has no place in its table, for the report to show.

It is not kept with the table, where a student's name could outlive the column that was dropped.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Remarks:
    source: str = ""  # the path that was read
    warnings: list[str] = field(default_factory=list)
    # The name on each row that has no marks, by its student's name and ids.
    absent: dict[tuple[str, ...], str] = field(default_factory=dict)
    questions: dict[str, str] = field(default_factory=dict)  # by id, the wording


_CURRENT: ContextVar[Remarks] = ContextVar("remarks")


def remarks() -> Remarks:
    """Where to make them. Unless somebody is listening, they are thrown away."""
    return _CURRENT.get(Remarks())


def is_listening() -> bool:
    return _CURRENT.get(None) is not None


@contextmanager
def listening() -> Iterator[Remarks]:
    """Gather the remarks of this block, with those of any block that it stands in."""
    token = _CURRENT.set(remarks())
    try:
        yield remarks()
    finally:
        _CURRENT.reset(token)
