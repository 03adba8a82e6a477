"""Columns of text in Arrow's memory, with short cuts for the forms that large logs have."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.arrays import Array

_SAMPLE = 1000


def encode(chunks: Sequence[pa.Array]) -> tuple[Array, list[str]]:
    """Each cell's position among the distinct values, and those values."""
    cells = pa.chunked_array(chunks, pa.string())
    if not len(cells):
        return np.empty(0, np.intp), []
    with suppress(pa.ArrowInvalid):  # a byte in each cell, as answers have, needs no hashing
        characters = [chunk.cast(pa.binary(1)).view(pa.uint8()) for chunk in cells.chunks]
        joined = np.concatenate(characters).tobytes()
        present = bytes(code for code in range(128) if code in joined)
        positions = joined.translate(bytes.maketrans(present, bytes(range(len(present)))))
        return np.frombuffer(positions, np.uint8), list(present.decode())
    encoded = cells.dictionary_encode().chunks
    # The parser honours a quote only straight after a delimiter, and people type a blank between.
    values = pc.replace_substring_regex(encoded[-1].dictionary, r'^ +"(.*)" *$', r"\1")
    return np.concatenate([chunk.indices for chunk in encoded]), values.to_pylist()


def are_blank(cells: pa.ChunkedArray) -> Array:
    if are_plain(cells):
        return np.zeros(len(cells), bool)
    return pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)).to_numpy()


def are_plain(cells: pa.ChunkedArray) -> bool:
    """Whether every cell is filled, with ASCII and no blank, quote or #, so needs no cleaning."""
    # Those characters all sort before "$", and so does anything past ASCII once it is signed.
    # One look at the buffer of text is ten times as quick as Arrow's functions of strings.
    return all(
        pc.min(pc.binary_length(chunk)).as_py() > 0
        and np.frombuffer(chunk.buffers()[2], np.int8).min() >= ord("$")
        for chunk in cells.chunks
        if len(chunk)
    )


def as_integers(cells: pa.ChunkedArray) -> pd.Series | None:
    """None unless every cell is exactly how an int64 prints, which 007 and 0x7 are not."""
    numbers = np.empty(len(cells), np.int64)

    def convert(chunk: pa.Array, start: int) -> bool:
        converted = chunk.cast(pa.int64())
        numbers[start : start + len(chunk)] = converted
        # Only what starts with 0 or a minus sign can be spelt in a second way.
        doubtful = pc.less(chunk, "1")
        return bool(converted.filter(doubtful).cast(pa.string()).equals(chunk.filter(doubtful)))

    starts = np.cumsum([0, *map(len, cells.chunks)])
    with suppress(pa.ArrowInvalid):
        cells[:_SAMPLE].cast(pa.int64())  # a cast is slow to fail
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            each = pool.map if cells.num_chunks > 1 else map
            are_exact = all(each(convert, cells.chunks, starts))
        return pd.Series(numbers, copy=False) if are_exact else None
    return None
