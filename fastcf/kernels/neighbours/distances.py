"""NaN-aware distances between rows, by popcounts for 0/1 data and in tiles for any other.

A distance here is the mean squared difference over the columns that two rows share, and NaN when
they share none. It is one exact division, so equal fractions tie exactly.
"""

from typing import Any

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.kernels.neighbours.bitsets import TILE, Bits, padded
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import (
    DOUBLES,
    VECTOR_BYTES,
    Lanes,
    convert,
    load,
    popcount,
    splat,
    store,
    view,
    where,
)

_COLUMNS_IN_CACHE = 64  # of a tile: 16 KB


def tile(matrix: Array) -> Array:
    """A float matrix as [tile, column, row within the tile], padded with NaN."""
    (n_rows, n_columns), size = matrix.shape, TILE * 4 // matrix.itemsize
    tiles = aligned((padded(n_rows) // size, n_columns, size), matrix.dtype)
    whole, rest = divmod(n_rows, size)
    tiles[:whole] = matrix[: whole * size].reshape(whole, size, n_columns).transpose(0, 2, 1)
    tiles[whole:] = np.nan
    tiles[whole : whole + 1, :, :rest] = matrix[whole * size :].T
    return tiles


@inline
def as_floats(counts: Lanes, dtype: Any = np.float64) -> Lanes:
    """Counts below 2**31, by the one conversion that every CPU has."""
    return convert(view(convert(counts, np.uint32), np.int32), dtype)


@inline
def _compare(
    counts: tuple[Lanes, Lanes], donors: Bits, at: tuple[int, int], seen: int, right: int
) -> tuple[Lanes, Lanes]:
    """Add one word's shared columns, and those of them that differ, to `counts`."""
    both = load(donors.seen, at) & seen
    return counts[0] + popcount(both), counts[1] + popcount((load(donors.right, at) ^ right) & both)


@kernel
def bit_distances(receivers: Bits, rows: Array, donors: Bits) -> Floats:
    """The distances from the given rows of a 0/1 matrix to every donor. Donors are by word."""
    n_words, n_donors = donors.seen.shape
    out, zero = np.empty((len(rows), n_donors)), splat(np.uint64(0))
    for first in range(0, n_donors, 2 * DOUBLES):
        for r in range(len(rows)):
            low = high = zero, zero
            for word in range(n_words):
                seen, right = receivers.seen[rows[r], word], receivers.right[rows[r], word]
                low = _compare(low, donors, (word, first), seen, right)
                high = _compare(high, donors, (word, first + DOUBLES), seen, right)
            store(out, (r, first), as_floats(low[1]) / as_floats(low[0]))
            store(out, (r, first + DOUBLES), as_floats(high[1]) / as_floats(high[0]))
    return out


@inline
def add_square(total: Lanes, difference: Lanes) -> Lanes:
    """NaN adds nothing. Clearing the difference is quicker than choosing between two totals."""
    difference = where(difference == difference, difference, 0.0)
    return total + difference * difference


@kernel
def float_distances(
    receivers: Array, seen: Array, tiles: Array, donors_seen: Array, out: Array
) -> None:
    """Write the distances from each receiver to every donor. `donors_seen` is by word.

    It works in double or in single precision, with bit sets in words as wide as the floats.
    Differences are taken before squaring, since the shortcut through a matrix product cancels
    catastrophically between large, nearly equal rows.
    """
    n_receivers, n_columns = receivers.shape
    n_blocks = -(-n_columns // _COLUMNS_IN_CACHE)
    observed = np.empty((n_receivers, n_columns), np.uint32)
    block_start = np.zeros((n_receivers, n_blocks + 1), np.uint32)
    for r in range(n_receivers):
        count = 0
        for column in range(n_columns):
            observed[r, count] = column
            count += not np.isnan(receivers[r, column])
            block_start[r, column // _COLUMNS_IN_CACHE + 1] = count

    lanes, zero = VECTOR_BYTES // tiles.itemsize, splat(tiles.dtype.type(0))
    for t in range(len(tiles)):
        first = 4 * lanes * t
        for block in range(n_blocks):
            for r in range(n_receivers):
                s0 = s1 = s2 = s3 = zero
                if block:
                    s0, s1 = load(out, (r, first)), load(out, (r, first + lanes))
                    s2, s3 = load(out, (r, first + 2 * lanes)), load(out, (r, first + 3 * lanes))
                for entry in range(block_start[r, block], block_start[r, block + 1]):
                    column = observed[r, entry]
                    x = receivers[r, column]
                    s0 = add_square(s0, load(tiles, (t, column, 0)) - x)
                    s1 = add_square(s1, load(tiles, (t, column, lanes)) - x)
                    s2 = add_square(s2, load(tiles, (t, column, 2 * lanes)) - x)
                    s3 = add_square(s3, load(tiles, (t, column, 3 * lanes)) - x)
                store(out, (r, first), s0)
                store(out, (r, first + lanes), s1)
                store(out, (r, first + 2 * lanes), s2)
                store(out, (r, first + 3 * lanes), s3)
        for r in range(n_receivers):
            for donor in range(first, first + 4 * lanes, lanes):
                shared = popcount(load(donors_seen, (0, donor)) & seen[r, 0])
                for word in range(1, len(donors_seen)):
                    shared += popcount(load(donors_seen, (word, donor)) & seen[r, word])
                store(out, (r, donor), load(out, (r, donor)) / as_floats(shared, tiles.dtype.type))
