"""The k nearest donors of each gap in a float matrix, from ranked donors."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats, Words
from fastcf.kernels.neighbours.bitsets import WORD, has_bit
from fastcf.kernels.neighbours.ranking import Ranking, donors_to_rank, new_ranking, rank_nearest
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.simd import lowest_bit

_ONE = np.uint64(1)
_EPSILON = np.finfo(np.float64).eps
WIDEST_TIE = _EPSILON**0.5  # relative to the distance


class Nearest(NamedTuple):
    """Each is [gap, rank], with the gaps in row-major order. A rank without a donor is NaN away."""

    distance: Floats
    value: Floats


class Search(NamedTuple):
    """The state of one row's search. All but `wanted` are by column."""

    wanted: Words  # the gaps that may still take a donor
    gap: Array  # its row in `Nearest`
    found: Array
    overflow: Floats  # the sum of the values that tie with the k-th and come after it


@kernel
def new_search(n_words: int, n_columns: int) -> Search:
    counts = np.empty((2, n_columns), np.int64)
    return Search(np.empty(n_words, np.uint64), counts[0], counts[1], np.empty(n_columns))


@kernel
def nearest_donors(
    distances: Floats,
    magnitudes: Floats,
    gaps: Words,
    values: Floats,
    seen: Words,
    column_counts: Array,
    out: Nearest,
) -> None:
    """Find the k nearest donors of each gap. `magnitudes` bounds the size of each row's values."""
    n_donors, n_columns, k = distances.shape[1], values.shape[1], out.value.shape[1]
    ranking, search, first_gap = new_ranking(n_donors), new_search(gaps.shape[1], n_columns), 0
    for row in range(len(gaps)):
        to_rank = donors_to_rank(k, n_donors, gaps[row], column_counts)
        while True:
            count, everyone = rank_nearest(distances[row], to_rank, ranking)
            n_gaps = start_search(search, gaps, row, first_gap)
            merge_ties(ranking, count, magnitudes[row], n_columns)
            farthest = take_donors(ranking, count, values, seen, n_gaps, search, out)
            if everyone or farthest + WIDEST_TIE * abs(farthest) < ranking.distance[count - 1]:
                break
            to_rank = 4 * count
        share_ties(search, out)
        first_gap += n_gaps


@inline
def start_search(search: Search, gaps: Words, row: int, first_gap: int) -> int:
    """Return the number of gaps in the row."""
    n_gaps = 0
    for word in range(len(search.wanted)):
        search.wanted[word] = gaps[row, word]
    for column in range(len(search.gap)):
        search.gap[column] = first_gap + n_gaps
        search.found[column], search.overflow[column] = 0, 0.0
        n_gaps += has_bit(gaps, row, column)
    return n_gaps


@inline
def merge_ties(ranking: Ranking, count: int, magnitude: float, n_columns: int) -> None:
    """Make equal the distances that only rounding parts, as it does (.2 - .1)² and (.3 - .2)².

    Values of size m are stored to within eps * m, which moves a mean square d by about
    eps * m * sqrt(d). Adding up the squares moves it by up to eps * d for each column.
    """
    distance = ranking.distance
    for position in range(1, count):
        size, gap = abs(distance[position - 1]), distance[position] - distance[position - 1]
        if 0 < gap <= WIDEST_TIE * size:  # seldom, so the root below costs nothing
            rounding = _EPSILON * (4 * magnitude * np.sqrt(size) + (n_columns + 8) * size)
            if gap <= rounding:
                distance[position] = distance[position - 1]


@subroutine
def take_donors(
    ranking: Ranking,
    count: int,
    values: Floats,
    seen: Words,
    n_gaps: int,
    search: Search,
    out: Nearest,
) -> float:
    """Hand ranked donors to the gaps. Return the farthest k-th distance; inf if a gap is short."""
    wanted, found, k = search.wanted, search.found, out.value.shape[1]
    unfilled, farthest = n_gaps, np.inf
    for position in range(count):
        distance, donor = ranking.distance[position], ranking.donor[position]
        if distance > farthest:
            break
        for word in range(len(wanted)):
            hits = seen[donor, word] & wanted[word]
            while hits:
                bit = lowest_bit(hits)
                hits &= hits - _ONE
                column = word * WORD + bit
                gap, rank = search.gap[column], found[column]
                if rank < k:
                    out.distance[gap, rank], out.value[gap, rank] = distance, values[donor, column]
                    unfilled -= rank == k - 1
                elif distance == out.distance[gap, k - 1]:
                    search.overflow[column] += values[donor, column]
                else:
                    wanted[word] ^= _ONE << np.uint64(bit)
                    continue
                found[column] += 1
        if not unfilled:
            farthest = distance
    return farthest


@subroutine
def share_ties(search: Search, out: Nearest) -> None:
    """Give each rank that ties with the k-th the mean of all the donors at that distance."""
    k = out.value.shape[1]
    for column in range(len(search.found)):
        if search.found[column] > k:
            gap, tied_sum, first = search.gap[column], search.overflow[column], k
            while first > 0 and out.distance[gap, first - 1] == out.distance[gap, k - 1]:
                first -= 1
                tied_sum += out.value[gap, first]
            for rank in range(first, k):
                out.value[gap, rank] = tied_sum / (search.found[column] - first)
