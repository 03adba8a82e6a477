"""NaN-aware distances between rows, by popcounts for 0/1 data and in tiles for any other.

A distance here is the mean squared difference over the columns that two rows share, and NaN when
they share none. It is one exact division, so equal fractions tie exactly.
"""

import numpy as np

from fastcf.arrays import Array, Floats, Words
from fastcf.kernels.neighbours.bitsets import TILE, Bits, padded
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import (
    DOUBLES,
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


def tile(matrix: Array) -> Floats:
    """A matrix as [tile, column, row within the tile], padded with NaN."""
    n_rows, n_columns = matrix.shape
    whole, rest = divmod(n_rows, TILE)
    tiles = aligned((padded(n_rows) // TILE, n_columns, TILE), np.float64)
    tiles[:whole] = matrix[: whole * TILE].reshape(whole, TILE, n_columns).transpose(0, 2, 1)
    tiles[whole:, :, :rest] = matrix[whole * TILE :].T
    tiles[whole:, :, rest:] = np.nan
    return tiles


@inline
def _as_floats(counts: Lanes) -> Lanes:
    return convert(view(convert(counts, np.uint32), np.int32), np.float64)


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
            store(out, (r, first), _as_floats(low[1]) / _as_floats(low[0]))
            store(out, (r, first + DOUBLES), _as_floats(high[1]) / _as_floats(high[0]))
    return out


@inline
def _add_square(total: Lanes, difference: Lanes) -> Lanes:
    return where(difference == difference, total + difference * difference, total)


@kernel
def float_distances(receivers: Floats, seen: Words, tiles: Floats, donors_seen: Words) -> Floats:
    """The distances from each receiver to every donor. `donors_seen` is by word.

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

    out = np.empty((n_receivers, len(tiles) * TILE))
    sums = np.zeros((n_receivers, TILE))
    for t in range(len(tiles)):
        for block in range(n_blocks):
            for r in range(n_receivers):
                s0, s1 = load(sums, (r, 0)), load(sums, (r, DOUBLES))
                s2, s3 = load(sums, (r, 2 * DOUBLES)), load(sums, (r, 3 * DOUBLES))
                for entry in range(block_start[r, block], block_start[r, block + 1]):
                    column = observed[r, entry]
                    x = receivers[r, column]
                    s0 = _add_square(s0, load(tiles, (t, column, 0)) - x)
                    s1 = _add_square(s1, load(tiles, (t, column, DOUBLES)) - x)
                    s2 = _add_square(s2, load(tiles, (t, column, 2 * DOUBLES)) - x)
                    s3 = _add_square(s3, load(tiles, (t, column, 3 * DOUBLES)) - x)
                store(sums, (r, 0), s0)
                store(sums, (r, DOUBLES), s1)
                store(sums, (r, 2 * DOUBLES), s2)
                store(sums, (r, 3 * DOUBLES), s3)
        for r in range(n_receivers):
            for lane in range(0, TILE, DOUBLES):
                shared = splat(np.uint64(0))
                for word in range(len(donors_seen)):
                    shared += popcount(load(donors_seen, (word, t * TILE + lane)) & seen[r, word])
                store(out, (r, t * TILE + lane), load(sums, (r, lane)) / _as_floats(shared))
                store(sums, (r, lane), splat(0.0))
    return out
