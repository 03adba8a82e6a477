"""The k nearest donors of each gap in a float matrix, from ranked donors."""

import numpy as np

from fastcf.arrays import Array, Floats, Words
from fastcf.kernels.neighbours.bitsets import WORD, has_bit
from fastcf.kernels.neighbours.ranking import donors_to_rank, new_ranking, rank_nearest
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.simd import lowest_bit

_ONE = np.uint64(1)


@kernel
def nearest_donors(
    distances: Floats,
    gaps: Words,
    values: Floats,
    seen: Words,
    column_counts: Array,
    place_distance: Floats,
    place_value: Floats,
) -> None:
    """Fill the k places of each gap, in row-major order, with its nearest donors.

    The places of a tie at the k-th distance each get the mean of all the tied donors. Places that
    no donor fills are left as they were.
    """
    n_columns, k = values.shape[1], place_value.shape[1]
    ranking = new_ranking(distances.shape[1])
    wanted = np.empty(gaps.shape[1], np.uint64)
    gap_of, found = np.empty(n_columns, np.int64), np.empty(n_columns, np.int64)
    overflow = np.empty(n_columns)
    first_gap = 0
    for row in range(len(gaps)):
        to_rank = donors_to_rank(k, distances.shape[1], gaps[row], column_counts)
        while True:
            count, everyone = rank_nearest(distances[row], to_rank, ranking)
            n_gaps = 0
            for word in range(len(wanted)):
                wanted[word] = gaps[row, word]
            for column in range(n_columns):
                gap_of[column], found[column], overflow[column] = first_gap + n_gaps, 0, 0.0
                n_gaps += has_bit(gaps, row, column)
            unfilled, last_needed = n_gaps, np.inf
            for position in range(count):
                distance, donor = ranking.distance[position], ranking.donor[position]
                if distance > last_needed:
                    break
                for word in range(len(wanted)):
                    hits = seen[donor, word] & wanted[word]
                    while hits:
                        bit = lowest_bit(hits)
                        hits &= hits - _ONE
                        column = word * WORD + bit
                        gap, place = gap_of[column], found[column]
                        if place < k:
                            place_distance[gap, place] = distance
                            place_value[gap, place] = values[donor, column]
                            unfilled -= place == k - 1
                        elif distance == place_distance[gap, k - 1]:
                            overflow[column] += values[donor, column]
                        else:
                            wanted[word] ^= _ONE << np.uint64(bit)
                            continue
                        found[column] += 1
                if not unfilled:
                    last_needed = distance
            if everyone or not unfilled:
                break
            to_rank = 4 * count
        for column in range(n_columns):
            if found[column] > k:
                gap = gap_of[column]
                _share_tie(place_distance[gap], place_value[gap], found[column], overflow[column])
        first_gap += n_gaps


@inline
def _share_tie(distance: Floats, value: Floats, found: int, overflow: float) -> None:
    first = k = len(value)
    while first > 0 and distance[first - 1] == distance[k - 1]:
        first -= 1
        overflow += value[first]
    for place in range(first, k):
        value[place] = overflow / (found - first)
