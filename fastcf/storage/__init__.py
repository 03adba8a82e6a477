"""The file format: a JSON header and plain arrays in one npz, with no pickle. It knows no model."""

from collections.abc import Callable
from os import PathLike
from typing import Any, TypeVar

from fastcf.storage.archive import as_damage, read_archive, write_archive
from fastcf.storage.decoding import decode
from fastcf.storage.encoding import encode
from fastcf.storage.record import NewerVersionError, Record

__all__ = ["NewerVersionError", "Record", "read", "write"]

T = TypeVar("T")


def write(path: str | PathLike[str], record: Record, revive: Callable[[Record], Any]) -> None:
    """Write to `path`, exactly as named. A failure leaves any old file whole."""
    contents, arrays = encode(record)
    decode(contents, arrays, revive)  # never replace a good file with one that `read` would refuse
    write_archive(path, contents, arrays)


def read(path: str | PathLike[str], revive: Callable[[Record], T]) -> T:
    """What `revive` makes of the file's record. Whatever it refuses is reported as damage."""
    contents, arrays = read_archive(path)
    with as_damage(path):
        try:
            return decode(contents, arrays, revive)
        except NewerVersionError as error:
            newer = error
    raise NewerVersionError(f"{path} is from fastcf {contents.get('written_by')}. {newer}")
