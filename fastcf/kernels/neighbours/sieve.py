"""Finds the nearest donors by a lower bound in 16-bit integers, and measures the few that pass.

Values are clipped and rounded to whole steps, each square is rounded down, and sums stop at their
largest value. So a rough distance can exceed the true one only by the rounding of the values, which
is one step in each difference. Part of a sum is a lower bound too, and a tile of donors is left as
soon as all are past the row's cut. A row's result is kept only if no donor that was left could have
been as near as those that it took.

Where the rows are the donors themselves, each pair is measured once, and offered to both.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Words
from fastcf.kernels.neighbours.candidates import (
    GIVEN_UP,
    MEAN,
    NO_CUT,
    SATURATED,
    SUM,
    TILE,
    Candidates,
    lower_cut,
    offer,
    set_cut,
    tidy,
)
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
    where,
)
from fastcf.kernels.runtime.special import maximum

LARGEST_STEP = 2**14 - 1  # so that a difference fits
MOST_COLUMNS = 128  # or near donors' sums would overflow, and a tile would not stay in cache
_UNIT = 2.0**16  # a rough square is the square of the steps, over this
_COLUMNS_BETWEEN_LOOKS = 12


class SievedRows(NamedTuple):
    exact: Floats  # with NaN in the gaps, and padded with it to whole vectors
    magnitude: Floats  # the largest absolute value in `exact`
    columns: Codes  # [row, entry]: those that it has, the most unusual first, and then its gaps
    steps: Array  # its value in each of those
    home: Array  # a tile of donors who are likely to be near


class SievedDonors(NamedTuple):
    exact: Floats
    seen: Words
    # [tile, column, 2 * TILE]: the donors' steps, then -1 where they have the column. After the
    # last column comes how many each has.
    tiles: Array
    column_counts: Array
    step: float


@kernel
def count_wanted(k: int, gaps: Words, donors: SievedDonors, wanted: Array) -> None:
    for row in range(len(gaps)):
        wanted[row] = donors_to_rank(k, len(donors.exact), gaps[row], donors.column_counts)


@kernel
def sieve_mutually(
    rows: SievedRows, donors: SievedDonors, found: Candidates, size: int, one: int, other: int
) -> None:
    """Sieve the pairs between two blocks of `size` tiles, which is a power of two.

    The rows are the donors, in their order. Only these blocks' candidates are touched.
    """
    n_rows, scratch = len(rows.exact), np.empty((2, TILE), np.uint16)
    for flipped in range(size):
        for place in range(size):
            own, tile = one * size + place, other * size + (place ^ flipped)
            if own <= tile < len(donors.tiles):
                last = min((own + 1) * TILE, n_rows)
                _try_tile(rows, own * TILE, last, donors.tiles, tile, own < tile, found, scratch)


@kernel
def sieved_donors(
    rows: SievedRows,
    places: Array,
    gaps: Words,
    donors: SievedDonors,
    found: Candidates,
    is_sieved: bool,
    out: Nearest,
) -> Array:
    """Find the k nearest donors of each gap of the rows at `places`.

    Return which of them 16 bits could not settle.
    """
    (n_rows, n_columns), room = rows.columns.shape, found.donor.shape[1]
    scratch, is_unsettled = np.empty((2, TILE), np.uint16), np.ones(len(places), np.bool_)
    if not is_sieved:
        _sieve(rows, np.int64(0), n_rows, donors.tiles, found, scratch)

    ranking, search, first_gap = new_ranking(room), new_search(gaps.shape[1], n_columns), 0
    for own, row in enumerate(places):
        n_gaps = start_search(search, gaps, own, first_gap)
        for is_retry in False, True:
            if found.size[row] == GIVEN_UP:
                break
            if not is_retry:
                lower_cut(found, row)
            count = found.size[row]
            for position in range(count):
                ranking.donor[position] = found.donor[row, position]
            rank_exactly(count, rows.exact[row], donors.exact, ranking)
            merge_ties(ranking, count, rows.magnitude[row], n_columns)
            start_search(search, gaps, own, first_gap)
            farthest = take_donors(ranking, count, donors.exact, donors.seen, n_gaps, search, out)
            needed = _rough_bound(farthest * (1 + WIDEST_TIE), donors.step)
            if needed <= found.cut[row] or found.cut[row] >= NO_CUT:
                share_ties(search, out)
                is_unsettled[own] = False
                break
            if not is_retry:  # a clipped value made donors seem nearer, or a gap is short of them
                set_cut(found, row, min(1.001 * needed, 4 * found.cut[row] + 4))
                found.size[row], found.next_cut_at[row] = 0, room
                _sieve(rows, row, row + 1, donors.tiles, found, scratch)
        first_gap += n_gaps
    return is_unsettled


@inline
def _rough_bound(distance: float, step: float) -> float:
    """The most that the rough distance of a donor at this exact one can be."""
    return 1.0001 * (np.sqrt(distance) / step + 1.01) ** 2 / _UNIT


@inline
def _sieve(
    rows: SievedRows, first: int, last: int, tiles: Array, found: Candidates, scratch: Array
) -> None:
    """Like tiles have like numbers, so flipping ever higher bits works outwards from home."""
    home, n_numbers = rows.home[(first + last) // 2], 1
    while n_numbers < len(tiles):
        n_numbers *= 2
    for flipped in range(n_numbers):
        tile = home ^ flipped
        if tile < len(tiles):
            _try_tile(rows, first, last, tiles, tile, np.bool_(False), found, scratch)


@subroutine
def _try_tile(
    rows: SievedRows,
    first: int,
    last: int,
    tiles: Array,
    tile: int,
    is_mutual: bool,
    found: Candidates,
    scratch: Array,
) -> None:
    """Offer the tile's near donors to some rows and, if it `is_mutual`, those rows to them."""
    for row in range(np.uint64(first), np.uint64(last)):
        n_seen = found.n_seen[row]
        most_low = _limits(found, SUM, row, tile * TILE, is_mutual)
        most_high = _limits(found, SUM, row, tile * TILE + SHORTS, is_mutual)
        low = high = splat(np.uint16(0))
        for begin in range(0, n_seen, _COLUMNS_BETWEEN_LOOKS):
            end = min(begin + _COLUMNS_BETWEEN_LOOKS, n_seen)
            for entry in range(np.uint64(begin), np.uint64(end)):
                column, value = rows.columns[row, entry], rows.steps[row, entry]
                low = _add_squares(low, tiles, (tile, column, 0), value)
                high = _add_squares(high, tiles, (tile, column, SHORTS), value)
            if not any_lane((low <= most_low) | (high <= most_high)):
                break
        else:
            lanes = np.uint64(0)
            for half, sums, most in (0, low, most_low), (SHORTS, high, most_high):
                shared = _shared_columns(rows.columns[row], n_seen, tiles, tile, half)
                means = _limits(found, MEAN, row, tile * TILE + half, is_mutual)
                is_near = sums <= where(most == SATURATED, most, shared * means)
                lanes |= to_bits(is_near & (shared > 0)) << np.uint64(half)
                store(scratch, (0, half), sums)
                store(scratch, (1, half), shared)
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - np.uint64(1)
                distance = np.float32(scratch[0, lane]) / np.float32(scratch[1, lane])
                offer(found, row, tile * TILE + lane, distance)
                if is_mutual:
                    offer(found, np.uint64(tile * TILE + lane), np.int64(row), distance)
            tidy(found, row)
    if is_mutual:
        for donor in range(tile * TILE, min((tile + 1) * TILE, len(found.size))):
            tidy(found, np.uint64(donor))


@inline
def _limits(found: Candidates, kind: int, row: int, first_donor: int, is_mutual: bool) -> Lanes:
    """For half a tile. A pair that is offered to both must be past the limits of both."""
    own = splat(found.limits[kind, row])
    return maximum(load(found.limits, (kind, first_donor)), own) if is_mutual else own


@inline
def _add_squares(sums: Lanes, tiles: Array, at: tuple[int, int, int], value: int) -> Lanes:
    has_column = load(tiles, (at[0], at[1], at[2] + TILE))
    difference = convert((load(tiles, at) - value) & has_column, np.int32)
    return add_saturated(sums, view(convert(difference * difference >> 16, np.int16), np.uint16))


@inline
def _shared_columns(columns: Codes, n_seen: int, tiles: Array, tile: int, half: int) -> Lanes:
    """With each donor. It counts over the row's columns, or over its gaps if those are fewer."""
    n_columns = len(columns)
    by_gaps, less = 2 * n_seen > n_columns, splat(np.int16(0))
    for entry in range(np.uint64(n_seen * by_gaps), np.uint64(n_columns if by_gaps else n_seen)):
        less += load(tiles, (tile, columns[entry], TILE + half))
    return view(load(tiles, (tile, n_columns, half)) + less if by_gaps else 0 - less, np.uint16)
