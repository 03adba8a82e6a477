"""Finds the nearest donors by screening them in single precision, and measuring the few that pass.

Each gap keeps the k least rough distances of donors that have its column, which give it a *cut*. A
tile of donors is passed over if its box, or a part of its sums, is beyond all of a row's cuts.

The result is that of exact distances, since the screen's error has a bound. Let r be the root of a
distance over n columns, m the receiver's largest value, and e the epsilon of single precision.
Rounding two values moves their difference by at most e * (m + |difference|), and the sum and its
division move r by at most e * r * n / 2. So the screen's r is within e * (m + r * (n + 4)) of the
true one. Columns are centred first, which keeps m small.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles, Words
from fastcf.kernels.neighbours.bitsets import TILE, has_bit
from fastcf.kernels.neighbours.distances import add_square, as_floats
from fastcf.kernels.neighbours.donors import (
    Nearest,
    merge_ties,
    new_search,
    share_ties,
    start_search,
    take_donors,
)
from fastcf.kernels.neighbours.ranking import Ranking, new_ranking, sort
from fastcf.kernels.neighbours.tiling import Donors
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.simd import (
    DOUBLES,
    SINGLES,
    Lanes,
    any_lane,
    load,
    lowest_bit,
    popcount,
    splat,
    store,
    to_bits,
    total,
    where,
)
from fastcf.kernels.runtime.special import maximum, minimum

_EPSILON = float(np.finfo(np.float32).eps)
_UNDERFLOW = 1e-18  # a difference below this may square to zero
_FARTHEST = np.finfo(np.float32).max
_ROWS_AT_ONCE = 8  # share each tile while it is in cache
_FIRST_TILES = 8  # about a row's own place, which set its first cuts
_COLUMNS_BETWEEN_LOOKS = 16


class Receivers(NamedTuple):
    """Rows with NaN in their gaps."""

    exact: Floats  # padded with NaN to whole vectors
    rough: Singles  # centred
    seen: Codes
    gaps: Words


class _Screen(NamedTuple):
    """By row of a batch."""

    columns: Codes  # those that it has, and from the end those of its gaps
    counts: Array  # of those columns, of the gaps, and of the donors that have passed
    floors: Singles  # by tile: the least sum of squares that it allows, or NaN once it is seen
    least: Singles  # [row, gap, rank]
    cuts: Singles  # by gap
    widest: Singles  # of those
    limit: Singles  # a sum of squares past which no cut can be met
    magnitude: Floats
    passed: Codes
    distances: Singles  # of those
    scratch: Singles


_SEEN, _GAPS, _PASSED = range(3)


def screened_donors(receivers: Receivers, donors: Donors, out: Nearest) -> None:
    """Find the k nearest donors of each gap, as `nearest_donors` does from exact distances."""
    n, n_columns = min(len(receivers.gaps), _ROWS_AT_ONCE), receivers.rough.shape[1]
    most_gaps, n_donors = int(np.bitwise_count(receivers.gaps).sum(axis=1).max()), len(donors.exact)
    screen = _Screen(
        np.empty((n, n_columns), np.uint32),
        np.empty((n, 3), np.int64),
        np.empty((n, donors.boxes.shape[2]), np.float32),
        np.empty((n, most_gaps, out.value.shape[1]), np.float32),
        np.empty((n, most_gaps), np.float32),
        np.empty(n, np.float32),
        np.empty(n, np.float32),
        np.empty(n),
        np.empty((n, n_donors), np.uint32),
        np.empty((n, n_donors), np.float32),
        np.empty(SINGLES, np.float32),
    )
    _screen(receivers, donors, screen, out)


@kernel
def _screen(receivers: Receivers, donors: Donors, screen: _Screen, out: Nearest) -> None:
    (n_rows, n_columns), gaps, first_gap = receivers.rough.shape, receivers.gaps, 0
    ranking, search = new_ranking(len(donors.exact)), new_search(gaps.shape[1], n_columns)
    for first in range(0, n_rows, _ROWS_AT_ONCE):
        batch = range(min(_ROWS_AT_ONCE, n_rows - first))
        _screen_batch(receivers, first, len(batch), donors, screen)
        for own in batch:
            count = _rank_exactly(receivers.exact[first + own], donors, screen, own, ranking)
            n_gaps = start_search(search, gaps, first + own, first_gap)
            merge_ties(ranking, count, _largest(receivers.exact[first + own]), n_columns)
            take_donors(ranking, count, donors.exact, donors.seen, n_gaps, search, out)
            share_ties(search, out)
            first_gap += n_gaps


@subroutine
def _screen_batch(
    receivers: Receivers, first: int, n_rows: int, donors: Donors, screen: _Screen
) -> None:
    n_tiles = len(donors.tiles)
    for own in range(n_rows):
        home = _begin(receivers, first + own, donors, screen, own)
        for flipped in range(_FIRST_TILES):  # like tiles have like numbers
            tile = min(home ^ flipped, n_tiles - 1)
            if screen.floors[own, tile] <= screen.limit[own]:
                _try_tile(receivers, first + own, donors, tile, screen, own)
    for tile in range(n_tiles):
        for own in range(n_rows):
            if screen.floors[own, tile] <= screen.limit[own]:
                _try_tile(receivers, first + own, donors, tile, screen, own)


@inline
def _largest(values: Array) -> float:
    size = 0.0
    for value in values:
        size = abs(value) if abs(value) > size else size
    return size


@subroutine
def _begin(receivers: Receivers, row: int, donors: Donors, screen: _Screen, own: int) -> int:
    """Start a row's screen, and return the tile whose box is nearest."""
    n_columns, n_seen, n_gaps = receivers.rough.shape[1], 0, 0
    for column in range(n_columns):
        if has_bit(receivers.gaps, row, column):
            screen.columns[own, n_columns - 1 - n_gaps] = column
            screen.cuts[own, n_gaps] = _FARTHEST
            for rank in range(screen.least.shape[2]):
                screen.least[own, n_gaps, rank] = _FARTHEST
            n_gaps += 1
        elif not np.isnan(receivers.rough[row, column]):
            screen.columns[own, n_seen] = column
            n_seen += 1
    screen.counts[own, _SEEN], screen.counts[own, _GAPS], screen.counts[own, _PASSED] = (
        n_seen,
        n_gaps,
        0,
    )
    screen.widest[own] = screen.limit[own] = _FARTHEST
    screen.magnitude[own] = _largest(receivers.rough[row])

    for tile in range(0, donors.boxes.shape[2], SINGLES):
        sums = splat(np.float32(0))
        for entry in range(n_seen):
            column = screen.columns[own, entry]
            x = receivers.rough[row, column]
            below, above = (
                load(donors.boxes, (0, column, tile)) - x,
                x - load(donors.boxes, (1, column, tile)),
            )
            apart = maximum(maximum(below, above), 0.0)
            sums += apart * apart
        store(screen.floors, (own, tile), sums)
    home = 0
    for tile in range(len(donors.tiles)):
        home = tile if screen.floors[own, tile] < screen.floors[own, home] else home
    return home


@inline
def _try_tile(
    receivers: Receivers, row: int, donors: Donors, tile: int, screen: _Screen, own: int
) -> None:
    tiles, n_seen, limit = donors.tiles, screen.counts[own, _SEEN], screen.limit[own]
    screen.floors[own, tile] = np.nan
    s0 = s1 = s2 = s3 = splat(np.float32(0))
    for begin in range(0, n_seen, _COLUMNS_BETWEEN_LOOKS):
        for entry in range(
            np.uint64(begin), np.uint64(min(begin + _COLUMNS_BETWEEN_LOOKS, n_seen))
        ):
            column = screen.columns[own, entry]
            x = receivers.rough[row, column]
            s0 = add_square(s0, load(tiles, (tile, column, 0)) - x)
            s1 = add_square(s1, load(tiles, (tile, column, SINGLES)) - x)
            s2 = add_square(s2, load(tiles, (tile, column, 2 * SINGLES)) - x)
            s3 = add_square(s3, load(tiles, (tile, column, 3 * SINGLES)) - x)
        if not any_lane(minimum(minimum(s0, s1), minimum(s2, s3)) <= limit):
            return
    for part, sums in enumerate((s0, s1, s2, s3)):
        first = tile * TILE + part * SINGLES
        shared = popcount(load(donors.seen_by_word, (0, first)) & receivers.seen[row, 0])
        for word in range(1, len(donors.seen_by_word)):
            shared += popcount(load(donors.seen_by_word, (word, first)) & receivers.seen[row, word])
        means = sums / as_floats(shared, np.float32)
        if any_lane(means <= screen.widest[own]):
            _offer(means, tiles, first, screen, own)


@inline
def _offer(means: Lanes, tiles: Singles, first: int, screen: _Screen, own: int) -> None:
    """The distances of a vector of donors, from the `first`, to each of a row's gaps."""
    n_columns, passed, widest = screen.columns.shape[1], np.uint64(0), np.float32(0)
    store(screen.scratch, 0, means)
    for gap in range(screen.counts[own, _GAPS]):
        values = load(
            tiles, (first // TILE, screen.columns[own, n_columns - 1 - gap], first % TILE)
        )
        within = to_bits((means <= screen.cuts[own, gap]) & (values == values))
        if within:
            passed |= within
            _lower_cut(screen, own, gap, within)
        widest = max(widest, screen.cuts[own, gap])
    while passed:
        at, lane = screen.counts[own, _PASSED], lowest_bit(passed)
        screen.passed[own, at], screen.distances[own, at] = first + lane, screen.scratch[lane]
        screen.counts[own, _PASSED] += 1
        passed &= passed - np.uint64(1)
    limit = widest * screen.counts[own, _SEEN] * (1 + _EPSILON * (n_columns + 4))
    screen.widest[own], screen.limit[own] = widest, min(limit, _FARTHEST)


@inline
def _lower_cut(screen: _Screen, own: int, gap: int, lanes: np.uint64) -> None:
    """Take lanes of the scratch into a gap's least. Its cut passes all who may be as near."""
    least = screen.least[own, gap]
    while lanes:
        moving = screen.scratch[lowest_bit(lanes)]
        lanes &= lanes - np.uint64(1)
        for rank in range(len(least)):
            least[rank], moving = min(least[rank], moving), max(least[rank], moving)
    absolute = _EPSILON * screen.magnitude[own] + _UNDERFLOW
    relative = 1 + _EPSILON * (screen.columns.shape[1] + 4)
    screen.cuts[own, gap] = min(((np.sqrt(least[-1]) + 3 * absolute) * relative**3) ** 2, _FARTHEST)


@subroutine
def _rank_exactly(
    receiver: Floats, donors: Donors, screen: _Screen, own: int, ranking: Ranking
) -> int:
    """Sort by their exact distance the donors that are still within a cut. Return their number."""
    count, last = 0, screen.columns.shape[1] - 1
    for at in range(screen.counts[own, _PASSED]):
        donor, is_wanted = screen.passed[own, at], False
        for gap in range(screen.counts[own, _GAPS]):
            is_near = screen.distances[own, at] <= screen.cuts[own, gap]
            is_wanted |= is_near & (
                has_bit(donors.seen, donor, screen.columns[own, last - gap]) > 0
            )
        if is_wanted:
            squares = shared = splat(0.0)
            for column in range(0, len(receiver), DOUBLES):
                difference = load(donors.exact, (donor, column)) - load(receiver, column)
                squares = add_square(squares, difference)
                shared += where(difference == difference, splat(1.0), 0.0)
            ranking.donor[count], ranking.distance[count] = donor, total(squares) / total(shared)
            count += 1
    sort(ranking, count)
    return count
