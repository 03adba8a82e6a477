"""The mean of the k nearest donors' values, with ties shared, from ranked donors.

Donors tied at the k-th distance split the places that the nearer ones leave. A donor without a
distance is never ranked, so it never counts.
"""

from typing import Any

import numpy as np

from fastcf.arrays import Array, Floats, Words
from fastcf.kernels.distances import WORD, Bits
from fastcf.kernels.jit import inline, kernel, subroutine
from fastcf.kernels.ranking import Ranking, donors_to_rank, new_ranking, rank_nearest
from fastcf.kernels.simd import (
    Lanes,
    add_saturating,
    convert,
    from_bits,
    lowest_bit,
    store,
    to_bits,
    where,
)
from fastcf.kernels.special import maximum, minimum

_ONE = np.uint64(1)


@inline
def shared_mean(k: Any, nearer: Any, nearer_sum: Any, tied: Any, tied_sum: Any) -> Any:
    """The mean of k places. It divides once, so that an even split is exactly one half."""
    return (nearer_sum * tied + (k - nearer) * tied_sum) / (k * tied)


@inline
def _tally(
    seen: Words, right: Words, wanted: np.uint64, ranking: Ranking, count: int, k: int, dtype: Any
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """In 64 columns, count donors and ones before and through the tie that fills k places."""
    distance, donor = ranking.distance, ranking.donor
    nearer = nearer_ones = found = ones = convert(from_bits(np.uint64(0)), dtype)
    position = 0
    while position < count:
        unfilled = found < k
        open_columns = to_bits(unfilled) & wanted
        if not open_columns:
            break
        nearer, nearer_ones = where(unfilled, found, nearer), where(unfilled, ones, nearer_ones)
        tie = distance[position]
        while position < count and distance[position] == tie:
            found = add_saturating(
                found, convert(from_bits(seen[donor[position]] & open_columns), dtype)
            )
            ones += convert(from_bits(right[donor[position]] & open_columns), dtype)
            position += 1
    return nearer, nearer_ones, found, ones


@inline
def _write_means(tally: Any, k: int, out: Floats, first: int) -> np.uint64:
    """Write 64 means, NaN where no donor counts, and return the columns short of k donors."""
    nearer, nearer_ones = convert(tally[0], np.float64), convert(tally[1], np.float64)
    found, ones = convert(tally[2], np.float64), convert(tally[3], np.float64)
    tied = maximum(found - nearer, 1.0)
    places = minimum(found, k)
    store(out, first, shared_mean(places, nearer, nearer_ones, tied, ones - nearer_ones))
    return to_bits(found < k)


@subroutine
def vote_bits(
    distances: Floats,
    donors: Bits,
    wanted: Words,
    ks: Array,
    fewest_in_a_column: int,
    ranking: Ranking,
    out: Floats,
) -> None:
    """Write `out[index of k, column]` for each column in the bit set `wanted`."""
    to_rank = donors_to_rank(ks[-1], len(distances), fewest_in_a_column)
    while True:
        count, everyone = rank_nearest(distances, to_rank, ranking)
        short = np.uint64(0)
        for word in range(len(wanted)):
            if not wanted[word]:
                continue
            seen, right = donors.seen[word], donors.right[word]
            for index in range(len(ks)):
                k = ks[index]
                small = _tally(seen, right, wanted[word], ranking, count, min(k, 255), np.uint8)
                if to_bits(small[2] == 255):  # a byte was too narrow
                    large = _tally(seen, right, wanted[word], ranking, count, k, np.uint32)
                else:
                    large = (
                        convert(small[0], np.uint32),
                        convert(small[1], np.uint32),
                        convert(small[2], np.uint32),
                        convert(small[3], np.uint32),
                    )
                short |= _write_means(large, k, out[index], word * WORD) & wanted[word]
        if everyone or not short:
            return
        to_rank = 4 * count


@inline
def _find_gaps(gaps: Array, column_counts: Array, wanted: Words) -> int:
    """Set the bits of a row's gaps, and return the fewest donors that any of them has."""
    fewest = 2**62
    for word in range(len(wanted)):
        bits = np.uint64(0)
        for column in range(word * WORD, min((word + 1) * WORD, len(gaps))):
            bits |= np.uint64(gaps[np.uint64(column)]) << np.uint64(column % WORD)
        wanted[word] = bits
    for column in range(len(gaps)):
        fewest = min(fewest, column_counts[column] if gaps[column] else 2**62)
    return fewest


@kernel
def bit_means(distances: Floats, gaps: Array, donors: Bits, column_counts: Array, k: int) -> Floats:
    """The mean of the k nearest 0/1 donors at each gap, NaN if none counts. The rest is junk."""
    n_words = len(donors.seen)
    out = np.empty((len(gaps), 1, n_words * WORD))
    ranking = new_ranking(distances.shape[1])
    wanted, ks = np.empty(n_words, np.uint64), np.empty(1, np.int64)
    ks[0] = k
    for row in range(len(gaps)):
        fewest = _find_gaps(gaps[row], column_counts, wanted)
        vote_bits(distances[row], donors, wanted, ks, fewest, ranking, out[row])
    return out[:, 0, : gaps.shape[1]]


@kernel
def nearest_places(
    distances: Floats,
    gaps: Array,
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
    n_columns, k = gaps.shape[1], place_value.shape[1]
    ranking = new_ranking(distances.shape[1])
    wanted = np.empty(len(seen), np.uint64)
    gap_of, found = np.empty(n_columns, np.int64), np.empty(n_columns, np.int64)
    overflow = np.empty(n_columns)
    first_gap = 0
    for row in range(len(gaps)):
        to_rank = 0
        while True:
            fewest = _find_gaps(gaps[row], column_counts, wanted)
            to_rank = max(to_rank, donors_to_rank(k, distances.shape[1], fewest))
            count, everyone = rank_nearest(distances[row], to_rank, ranking)
            n_gaps = 0
            for column in range(n_columns):
                gap_of[column], found[column], overflow[column] = first_gap + n_gaps, 0, 0.0
                n_gaps += gaps[row, column]
            unfilled, last_needed = n_gaps, np.inf
            for position in range(count):
                distance, donor = ranking.distance[position], ranking.donor[position]
                if distance > last_needed:
                    break
                for word in range(len(wanted)):
                    hits = seen[word, donor] & wanted[word]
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
