"""A session's state as one string. Each request unpacks and packs it, so both are quick."""

import base64
import json
import struct
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastcf.arrays import Array, Floats
from fastcf.checks import require
from fastcf.kernels.tracing.layout import TALLY

NAMED = -1  # in place of the code of an item that is listed by its id

_ZSTD, _BEST_RATIO = pa.Codec("zstd", 1), 2**16
_LARGEST = 1e32
_SIZES = struct.Struct("<6I")  # of the parts, in bytes
_DTYPES: tuple[Any, ...] = "<u4", TALLY, "<f8", "<i4", "<f8"


class Stored(NamedTuple):
    """Unpacked arrays are flat."""

    rows: Array  # of the tallies that have counted any answer
    tallies: Array
    notes: Floats
    items: Array  # the code of each record's item, or NAMED
    records: Floats
    ids: list[str]  # of the named items

    def packed(self) -> str:
        arrays = map(np.ascontiguousarray, self[:-1], _DTYPES)
        parts: list[Any] = [
            *(array.ravel().view(np.uint8) for array in arrays),
            json.dumps(self.ids).encode(),
        ]
        data = _SIZES.pack(*map(len, parts)) + _ZSTD.compress(b"".join(parts), asbytes=True)
        return base64.b64encode(data).decode()


def is_moderate(numbers: Floats) -> bool:
    """Whether each could be a time, and so stays finite in the kernels' single precision."""
    return bool(numbers.min(initial=0) > -_LARGEST and numbers.max(initial=0) < _LARGEST)


def unpacked(text: str) -> Stored:
    data = base64.b64decode(text)
    sizes = _SIZES.unpack_from(data)
    require(sum(sizes) <= _BEST_RATIO * len(data), "it has the wrong size")
    whole = np.frombuffer(_ZSTD.decompress(memoryview(data)[_SIZES.size :], sum(sizes)), np.uint8)
    *parts, ids = (
        whole[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)
    )
    rows, tallies, notes, items, records = map(np.frombuffer, parts, _DTYPES)
    return Stored(rows, tallies, notes, items, records, json.loads(ids.tobytes()))
