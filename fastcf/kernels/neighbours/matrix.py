"""A float matrix with gaps, summed up in one pass."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastcf.arrays import Array, Floats, Words
from fastcf.kernels.neighbours.bitsets import WORD, Bits, empty_sets, has_bit, unpack
from fastcf.kernels.runtime.jit import kernel
from fastcf.kernels.runtime.simd import DOUBLES
from fastcf.kernels.runtime.threads import even_spans

_CELLS_AT_ONCE = 2**17


class Matrix:
    """`values`, in which NaN and `marker` are gaps. It remembers them after they are filled."""

    def __init__(self, values: Array, marker: float = np.nan) -> None:
        self.values = values
        n_rows, n_columns = values.shape
        self.bits = Bits(empty_sets(n_rows, n_columns), empty_sets(n_rows, n_columns))
        self.column_counts, sums = np.zeros(n_columns, np.int64), np.zeros(n_columns)
        self.marker, self.is_binary = float(values.dtype.type(marker)), True
        for span in even_spans(n_rows, _CELLS_AT_ONCE // n_columns):
            rows = slice(*span)
            sets = self.bits.seen[rows], self.bits.right[rows]
            self.is_binary &= _scan(
                doubles(values[rows]), self.marker, *sets, self.column_counts, sums
            )
        self.column_means = sums / np.maximum(self.column_counts, 1)

    def to_pickle(self) -> dict[str, Any]:
        names = "values", "marker", "is_binary", "column_counts", "column_means"
        return {name: getattr(self, name) for name in names} | {"bits": tuple(self.bits)}

    @classmethod
    def restored(
        cls, bits: tuple[Words, Words], column_counts: Array, column_means: Floats, **others: Any
    ) -> Self:
        """A matrix from its pickled attributes."""
        matrix = object.__new__(cls)
        # joblib sends large arrays to workers read-only, and kernels would compile again for them.
        vars(matrix).update(others, bits=Bits(*(empty_sets(*others["values"].shape) for _ in bits)))
        for sets, saved in zip(matrix.bits, bits, strict=True):
            sets[:, : saved.shape[1]] = saved  # the first release padded its rows to fewer words
        matrix.column_counts, matrix.column_means = np.array(column_counts), np.array(column_means)
        return matrix

    @cached_property
    def columns_seen(self) -> Words:
        return np.bitwise_or.reduce(self.bits.seen)

    @cached_property
    def largest(self) -> float:
        """Absolute value, apart from NaN."""
        return max(abs(float(end.reduce(self.values, axis=None))) for end in (np.fmin, np.fmax))

    def detached(self) -> Self:
        """The same matrix, safe from changes to `values`. Its gaps may hold anything."""
        twin, n_columns = copy.copy(self), self.values.shape[1]
        twin.values = unpack(self.bits.right, n_columns) if self.is_binary else self.values.copy()
        return twin

    def with_gaps(self, marker: float, rows: Array | slice = slice(None)) -> Floats:
        """A float64 copy of some rows, with `marker` in the gaps."""
        values = np.array(self.values[rows], np.float64, order="C")
        np.putmask(values, unpack(~self.bits.seen[rows], values.shape[1]), marker)
        return values

    def padded(self, rows: Array | slice) -> Floats:
        """The same with NaN in the gaps, and more of it up to whole vectors."""
        values, n_columns = self.values[rows], self.values.shape[1]
        padded = np.empty((len(values), n_columns + -n_columns % DOUBLES))
        _pad(doubles(values), self.bits.seen[rows], padded)
        return padded


def magnitudes(values: Array) -> Floats:
    """Each row's largest absolute value, apart from NaN."""
    return np.fmax.reduce(np.abs(values), axis=1, initial=0).astype(np.float64)


def doubles(values: Array) -> Floats:
    """`values` in the one type and layout that the kernels are compiled for, copied if need be."""
    return np.require(values, np.float64, ["C", "W", "A"])


@kernel
def _pad(values: Floats, seen: Words, out: Floats) -> None:
    for row in range(len(out)):
        for column in range(out.shape[1]):
            is_seen = column < values.shape[1] and has_bit(seen, row, column)
            out[row, column] = values[row, column] if is_seen else np.nan


@kernel
def _scan(
    values: Floats, marker: float, seen: Words, right: Words, counts: Array, sums: Floats
) -> bool:
    """Set the bits, add to the columns' counts and sums, and say if every value is 0 or 1."""
    n_rows, n_columns = values.shape
    binary = True
    for row in range(n_rows):
        for word in range(-(-n_columns // WORD)):
            present = ones = np.uint64(0)
            for bit in range(np.uint64(min(WORD, n_columns - word * WORD))):
                column = np.uint64(word * WORD) + bit
                x = values[row, column]
                is_seen = (x == x) & (x != marker)
                x = x if is_seen else 0.0
                present |= np.uint64(is_seen) << bit
                ones |= np.uint64(x == 1) << bit
                binary &= (x == 0) | (x == 1)
                counts[column] += is_seen
                sums[column] += x
            seen[row, word], right[row, word] = present, ones
    return binary
