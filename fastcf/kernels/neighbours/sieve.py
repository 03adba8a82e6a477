"""Finds the nearest donors by a lower bound in 16-bit integers, and measures the few that pass.

Values are clipped and rounded to whole steps, each square is rounded down, and sums stop at their
largest value. So a rough distance can exceed the true one only by the rounding of the values, which
is one step in each difference. Part of a sum is a lower bound too, and a tile of donors is left as
soon as all are past the row's cut. A row's result is kept only if no donor that was left could have
been as near as those that it took.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles, Words
from fastcf.kernels.neighbours.donors import (
    WIDEST_TIE,
    Nearest,
    merge_ties,
    new_search,
    share_ties,
    start_search,
    take_donors,
)
from fastcf.kernels.neighbours.ranking import donors_to_rank, new_ranking
from fastcf.kernels.neighbours.screening import rank_exactly
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.simd import (
    SHORTS,
    Lanes,
    add_saturated,
    any_lane,
    convert,
    load,
    lowest_bit,
    splat,
    store,
    to_bits,
    view,
)
from fastcf.kernels.runtime.special import minimum

TILE = 2 * SHORTS
LARGEST_STEP = 2**14 - 1  # so that a difference fits
MOST_COLUMNS = 128  # or near donors' sums would overflow, and a tile would not stay in cache
_UNIT = 2.0**16  # a rough square is the square of the steps, over this
_COLUMNS_BETWEEN_LOOKS = 8
_NO_CUT = 1e9
_GIVEN_UP = -1


class SievedRows(NamedTuple):
    exact: Floats  # with NaN in the gaps, and padded with it to whole vectors
    magnitude: Floats  # the largest absolute value in `exact`
    columns: Codes  # [row, entry]: those that it has, the most unusual first, and then its gaps
    steps: Array  # its value in each of those
    n_seen: Array
    home: Array  # a tile of donors who are likely to be near


class SievedDonors(NamedTuple):
    exact: Floats
    seen: Words
    # [tile, column, 2 * TILE]: the donors' steps, then -1 where they have the column. After the
    # last column comes how many each has.
    tiles: Array
    column_counts: Array
    step: float


class _Candidates(NamedTuple):
    """By row, the donors that are roughly within its cut, which falls as nearer ones are found."""

    donor: Codes
    distance: Singles
    size: Array  # or _GIVEN_UP
    cut: Singles
    wanted: Array
    next_cut_at: Array  # a count
    sums: Array  # room for one tile's, and for its counts of shared columns


@kernel
def sieved_donors(rows: SievedRows, gaps: Words, donors: SievedDonors, out: Nearest) -> Array:
    """Find the k nearest donors of each gap. Return which rows 16 bits could not settle."""
    n_rows, n_columns = rows.columns.shape
    wanted = np.empty(n_rows, np.int64)
    for row in range(n_rows):
        wanted[row] = donors_to_rank(
            out.value.shape[1], len(donors.exact), gaps[row], donors.column_counts
        )
    room = 8 * wanted.max() + 3 * TILE
    found = _Candidates(
        np.empty((n_rows, room), np.uint32),
        np.empty((n_rows, room), np.float32),
        np.zeros(n_rows, np.int64),
        np.full(n_rows, _NO_CUT, np.float32),
        wanted,
        wanted.copy(),
        np.empty((2, TILE), np.uint16),
    )
    _sieve(rows, donors, 0, n_rows, found)

    ranking, search, first_gap = new_ranking(room), new_search(gaps.shape[1], n_columns), 0
    is_unsettled = np.ones(n_rows, np.bool_)
    for row in range(n_rows):
        n_gaps = start_search(search, gaps, row, first_gap)
        for is_retry in False, True:
            if found.size[row] == _GIVEN_UP:
                break
            if not is_retry:
                _lower_cut(found, row)
            count = found.size[row]
            for position in range(count):
                ranking.donor[position] = found.donor[row, position]
            rank_exactly(count, rows.exact[row], donors.exact, ranking)
            merge_ties(ranking, count, rows.magnitude[row], n_columns)
            start_search(search, gaps, row, first_gap)
            farthest = take_donors(ranking, count, donors.exact, donors.seen, n_gaps, search, out)
            needed = _rough_bound(farthest * (1 + WIDEST_TIE), donors.step)
            if needed <= found.cut[row] or found.cut[row] >= _NO_CUT:
                share_ties(search, out)
                is_unsettled[row] = False
                break
            if not is_retry:  # a clipped value made donors seem nearer, or a gap is short of them
                found.cut[row] = min(1.001 * needed, 4 * found.cut[row] + 4)
                found.size[row], found.next_cut_at[row] = 0, room
                _sieve(rows, donors, row, row + 1, found)
        first_gap += n_gaps
    return is_unsettled


@inline
def _rough_bound(distance: float, step: float) -> float:
    """The most that the rough distance of a donor at this exact one can be."""
    return 1.0001 * (np.sqrt(distance) / step + 1.01) ** 2 / _UNIT


@subroutine
def _sieve(
    rows: SievedRows, donors: SievedDonors, first: int, last: int, found: _Candidates
) -> None:
    """Like tiles have like numbers, so flipping ever higher bits works outwards from home."""
    n_tiles, home, n_numbers = len(donors.tiles), rows.home[(first + last) // 2], 1
    while n_numbers < n_tiles:
        n_numbers *= 2
    for flipped in range(n_numbers):
        tile = home ^ flipped
        if tile < n_tiles:
            for row in range(first, last):
                if found.size[row] != _GIVEN_UP:
                    _try_tile(rows, donors, row, tile, found)


@inline
def _add_squares(sums: Lanes, tiles: Array, at: tuple[int, int, int], value: int) -> Lanes:
    has_column = load(tiles, (at[0], at[1], at[2] + TILE))
    difference = convert((load(tiles, at) - value) & has_column, np.int32)
    return add_saturated(sums, view(convert(difference * difference >> 16, np.int16), np.uint16))


@inline
def _try_tile(
    rows: SievedRows, donors: SievedDonors, row: int, tile: int, found: _Candidates
) -> None:
    n_seen, tiles = rows.n_seen[row], donors.tiles
    whole_cut = np.int64(found.cut[row]) + 1
    most = np.uint16(min(whole_cut * n_seen, 65535))  # if a donor shared every column
    low = high = splat(np.uint16(0))
    for first in range(0, n_seen, _COLUMNS_BETWEEN_LOOKS):
        for entry in range(
            np.uint64(first), np.uint64(min(first + _COLUMNS_BETWEEN_LOOKS, n_seen))
        ):
            column, value = rows.columns[row, entry], rows.steps[row, entry]
            low = _add_squares(low, tiles, (tile, column, 0), value)
            high = _add_squares(high, tiles, (tile, column, SHORTS), value)
        if not any_lane(minimum(low, high) <= most):
            return
    lanes = np.uint64(0)
    for half, sums in (0, low), (SHORTS, high):
        shared = _shared_columns(rows, row, tiles, tile, half)
        most_of_each = splat(most) if most == 65535 else shared * whole_cut
        lanes |= to_bits((sums <= most_of_each) & (shared > 0)) << np.uint64(half)
        store(found.sums, (0, half), sums)
        store(found.sums, (1, half), shared)
    if lanes:
        _add_candidates(lanes, row, tile, found)


@inline
def _shared_columns(rows: SievedRows, row: int, tiles: Array, tile: int, half: int) -> Lanes:
    """With each donor. It counts over the row's columns, or over its gaps if those are fewer."""
    n_seen, n_columns = rows.n_seen[row], rows.columns.shape[1]
    by_gaps, less = 2 * n_seen > n_columns, splat(np.int16(0))
    for entry in range(np.uint64(n_seen * by_gaps), np.uint64(n_columns if by_gaps else n_seen)):
        less += load(tiles, (tile, rows.columns[row, entry], TILE + half))
    return view(load(tiles, (tile, n_columns, half)) + less if by_gaps else 0 - less, np.uint16)


@subroutine
def _add_candidates(lanes: np.uint64, row: int, tile: int, found: _Candidates) -> None:
    count, cut = np.uint64(found.size[row]), found.cut[row]
    while lanes:
        lane = np.uint64(lowest_bit(lanes))
        lanes &= lanes - np.uint64(1)
        distance = np.float32(found.sums[0, lane]) / np.float32(found.sums[1, lane])
        found.donor[row, count], found.distance[row, count] = tile * TILE + np.int64(lane), distance
        count += np.uint64(distance <= cut)
    found.size[row] = count
    if count >= found.next_cut_at[row]:
        _lower_cut(found, row)
    if found.size[row] + TILE > found.donor.shape[1]:
        found.size[row] = _GIVEN_UP


@subroutine
def _lower_cut(found: _Candidates, row: int) -> None:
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
    found.cut[row], found.size[row], found.next_cut_at[row] = cut, kept, 2 * kept
