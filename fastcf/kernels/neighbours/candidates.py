"""By row, the donors that are roughly within its cut, which falls as nearer ones are found."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Singles
from fastcf.kernels.runtime.jit import inline, subroutine
from fastcf.kernels.runtime.simd import SHORTS

TILE = 2 * SHORTS  # donors, who are measured together
NO_CUT = 1e9
GIVEN_UP = -1
SATURATED = 2**16 - 1
MEAN, SUM = range(2)  # the rows of `Candidates.limits`


class Candidates(NamedTuple):
    donor: Codes
    distance: Singles
    size: Array  # or GIVEN_UP
    cut: Singles
    # The cut in 16 bits, for a mean square and for a sum over all of the row's columns. They are
    # padded to whole tiles, and are 0 for a row that takes no more.
    limits: Array
    n_seen: Array
    wanted: Array
    next_cut_at: Array  # a count


def room_for(wanted: Array) -> int:
    return 6 * int(wanted.max()) + 2 * TILE


def no_candidates(wanted: Array, n_seen: Array) -> Candidates:
    """A row that wants none is given up from the start."""
    shape, limits = (len(wanted), room_for(wanted)), np.zeros((2, len(wanted) + TILE), np.uint16)
    limits[:, : len(wanted)] = SATURATED * (wanted > 0)
    return Candidates(
        np.empty(shape, np.uint32),
        np.empty(shape, np.float32),
        np.where(wanted > 0, 0, GIVEN_UP),
        np.full(len(wanted), NO_CUT, np.float32),
        limits,
        n_seen,
        wanted,
        wanted.copy(),
    )


@inline
def set_cut(found: Candidates, row: int, cut: float) -> None:
    found.cut[row] = cut
    whole = np.int64(found.cut[row]) + 1
    found.limits[MEAN, row] = min(whole, SATURATED)
    found.limits[SUM, row] = min(whole * found.n_seen[row], SATURATED)


@inline
def offer(found: Candidates, row: int, donor: int, distance: float) -> None:
    """There is room for a tile of offers between calls of `tidy`."""
    if found.size[row] != GIVEN_UP:
        count = np.uint64(found.size[row])
        found.donor[row, count], found.distance[row, count] = donor, distance
        found.size[row] += distance <= found.cut[row]


@inline
def tidy(found: Candidates, row: int) -> None:
    """Lower the cut when that is due. A row that has too many equally near is given up."""
    most = found.donor.shape[1] - TILE
    if found.size[row] >= min(found.next_cut_at[row], most):
        lower_cut(found, row)
        if found.size[row] >= most:
            found.size[row], found.limits[MEAN, row], found.limits[SUM, row] = GIVEN_UP, 0, 0


@subroutine
def lower_cut(found: Candidates, row: int) -> None:
    """Bisect for a distance that holds the wanted number, and drop those well past it."""
    count, distance, donor = np.uint64(found.size[row]), found.distance[row], found.donor[row]
    if count < found.wanted[row]:
        return
    low = high = np.float32(0)
    for position in range(count):
        high = max(high, distance[position])
    for _ in range(7):
        middle, n_within = (low + high) * np.float32(0.5), np.int32(0)
        for position in range(count):
            n_within = np.int32(n_within + (distance[position] <= middle))
        low, high = (low, middle) if n_within >= found.wanted[row] else (middle, high)
    cut = min(np.float32(1.01 * high + 1), found.cut[row])  # each square lost less than 1
    kept = np.uint64(0)
    for position in range(count):
        donor[kept], distance[kept] = donor[position], distance[position]
        kept += np.uint64(distance[position] <= cut)
    found.size[row], found.next_cut_at[row] = kept, 2 * kept
    set_cut(found, row, cut)
