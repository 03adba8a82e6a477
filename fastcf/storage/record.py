"""What a file holds."""

from typing import Any, NamedTuple, Protocol, runtime_checkable


class Record(NamedTuple):
    """An object as named values. What they mean, in each version, is its own class's business."""

    kind: str
    version: int
    parameters: dict[str, Any]
    state: dict[str, Any]


@runtime_checkable
class Recordable(Protocol):
    """An object that a record may hold, as an ensemble holds its members."""

    def __record__(self) -> Record: ...


class NewerVersionError(ValueError):
    """A record is of a version that only a later release knows."""
