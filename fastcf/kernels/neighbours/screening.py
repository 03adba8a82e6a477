"""Finds the nearest donors by screening all in single precision, and measuring the few that pass.

The result is that of exact distances, since the screen's error has a bound. Let r be the root of a
distance over n columns, m the receiver's largest value, and e the epsilon of single precision.
Rounding two values moves their difference by at most e * (m + |difference|), and the sum and its
division move r by at most e * r * n / 2. So the screen's r is within e * (m + r * (n + 4)) of the
true one. Columns are centred first, which keeps m small.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles, Words
from fastcf.kernels.neighbours.distances import add_square, float_distances
from fastcf.kernels.neighbours.donors import (
    WIDEST_TIE,
    Nearest,
    merge_ties,
    new_search,
    share_ties,
    start_search,
    take_donors,
)
from fastcf.kernels.neighbours.ranking import Ranking, donors_to_rank, new_ranking, sort
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.simd import (
    DOUBLES,
    SINGLES,
    load,
    lowest_bit,
    splat,
    store,
    to_bits,
    total,
    where,
)
from fastcf.kernels.runtime.special import minimum

LARGEST_VALUE = 1e15  # once centred; sums of its squares stay finite in single precision
_EPSILON = float(np.finfo(np.float32).eps)
_UNDERFLOW = 1e-18  # a difference below this may square to zero
_FARTHEST = float(np.finfo(np.float32).max)
_ROWS_AT_ONCE = 16  # share each tile, while their distances stay in cache


class Receivers(NamedTuple):
    """Rows with NaN in their gaps."""

    exact: Floats  # padded with NaN to whole vectors
    rough: Singles  # centred
    seen: Codes
    magnitude: Floats  # the largest absolute value in `exact`
    rough_magnitude: Floats


class Donors(NamedTuple):
    exact: Floats
    seen: Words
    tiles: Singles  # the centred rows, as `float_distances` takes them
    seen_by_word: Codes
    column_counts: Array


@kernel
def screened_donors(receivers: Receivers, gaps: Words, donors: Donors, out: Nearest) -> None:
    """Find the k nearest donors of each gap, as `nearest_donors` does from exact distances."""
    (n_rows, n_columns), k = receivers.rough.shape, out.value.shape[1]
    n_donors = len(donors.tiles) * donors.tiles.shape[2]
    ranking, search, first_gap = new_ranking(n_donors), new_search(gaps.shape[1], n_columns), 0
    rough, scratch = np.empty((_ROWS_AT_ONCE, n_donors), np.float32), np.empty(n_donors, np.float32)
    for row in range(n_rows):
        if row % _ROWS_AT_ONCE == 0:
            some = slice(row, row + _ROWS_AT_ONCE)
            float_distances(
                receivers.rough[some],
                receivers.seen[some],
                donors.tiles,
                donors.seen_by_word,
                rough,
            )
        distances = rough[row % _ROWS_AT_ONCE]
        to_rank = donors_to_rank(k, n_donors, gaps[row], donors.column_counts)
        while True:
            bound = _bound_for(distances, to_rank, scratch, ranking)
            cut, complete = _widened(bound, receivers.rough_magnitude[row], n_columns)
            count = _within(distances, cut, ranking)
            rank_exactly(count, receivers.exact[row], donors.exact, ranking)
            n_gaps = start_search(search, gaps, row, first_gap)
            merge_ties(ranking, count, receivers.magnitude[row], n_columns)
            farthest = take_donors(ranking, count, donors.exact, donors.seen, n_gaps, search, out)
            if bound == _FARTHEST or farthest * (1 + WIDEST_TIE) < complete:
                break
            to_rank = 4 * max(count, to_rank)
        share_ties(search, out)
        first_gap += n_gaps


@inline
def _bound_for(distances: Singles, wanted: int, nearest: Singles, ranking: Ranking) -> float:
    """A distance within which lie at least `wanted` donors: so many groups have one that near."""
    n_groups = (2 * wanted // SINGLES + 1) * SINGLES
    if n_groups > len(distances):
        return _FARTHEST
    for group in range(0, n_groups, SINGLES):
        least = splat(np.float32(_FARTHEST))
        for first in range(group, len(distances), n_groups):
            least = minimum(load(distances, first), least)
        store(nearest, group, least)
    for group in range(n_groups):
        ranking.distance[group] = nearest[group]
    sort(ranking, n_groups)
    return ranking.distance[wanted - 1]


@inline
def _widened(bound: float, magnitude: float, n_columns: int) -> tuple[float, float]:
    """A rough distance to cut at, and an exact one, past `bound`, within which all donors pass."""
    absolute, relative = _EPSILON * magnitude + _UNDERFLOW, 1 + _EPSILON * (n_columns + 4)
    complete = (np.sqrt(bound) + 2 * absolute) * relative**2
    return min((complete * relative + absolute) ** 2, _FARTHEST), complete**2


@inline
def _within(rough: Singles, cut: float, ranking: Ranking) -> int:
    """List the donors that are roughly within `cut`, and return their number."""
    count = 0
    for first in range(0, len(rough), SINGLES):
        within = to_bits(load(rough, first) <= cut)
        while within:
            ranking.donor[count] = first + lowest_bit(within)
            within &= within - np.uint64(1)
            count += 1
    return count


@subroutine
def rank_exactly(count: int, receiver: Floats, donors: Floats, ranking: Ranking) -> None:
    """Sort the first `count` donors of `ranking` by their exact distance."""
    for position in range(count):
        squares = shared = splat(0.0)
        for column in range(0, len(receiver), DOUBLES):
            difference = load(donors, (ranking.donor[position], column)) - load(receiver, column)
            squares = add_square(squares, difference)
            shared += where(difference == difference, splat(1.0), 0.0)
        ranking.distance[position] = total(squares) / total(shared)
    sort(ranking, count)
