"""The array types that the layers hand to each other."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
UInt8s = NDArray[np.uint8]
Int8s = NDArray[np.int8]
Codes = NDArray[np.uint32]
Words = NDArray[np.uint64]


class Rows(NamedTuple):
    """A sparse table whose row `r` holds the entries `start[r]:start[r + 1]`.

    Columns ascend within a row. Unlike in a sparse matrix, a column may repeat and a zero is an
    entry like any other.
    """

    start: Codes
    column: Codes
    value: Array

    @property
    def n_rows(self) -> int:
        return len(self.start) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.start).astype(np.int64)

    @property
    def row(self) -> Codes:
        """The row of each entry."""
        return np.repeat(np.arange(self.n_rows, dtype=np.uint32), self.lengths)

    @property
    def repeats(self) -> NDArray[np.bool_]:
        """Whether each entry has the row and column of the one before it, and one more False."""
        repeats = np.zeros(len(self.column) + 1, bool)
        repeats[1:-1] = self.column[1:] == self.column[:-1]
        repeats[self.start] = False
        return repeats

    def padded(self, n_rows: int) -> "Rows":
        """The table with empty rows after its own, up to `n_rows`."""
        return self._replace(start=np.pad(self.start, (0, n_rows - self.n_rows), "edge"))

    def select(self, rows: Array) -> "Rows":
        """The table of the given rows, in the given order."""
        lengths = self.lengths[rows]
        start = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.arange(start[-1]) + np.repeat(self.start[rows] - start[:-1], lengths)
        return Rows(start.astype(np.uint32), self.column[entries], self.value[entries])
