"""Puts the nearest donors in order. One ordering then serves every column and every k."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Words
from fastcf.kernels.neighbours.bitsets import WORD
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.simd import (
    DOUBLES,
    largest,
    load,
    lowest_bit,
    smallest,
    splat,
    store,
    to_bits,
)
from fastcf.kernels.runtime.special import maximum, minimum

FARTHEST = np.finfo(np.float64).max  # an infinite distance is ranked as this
_FEW = 16  # insertion sort is the fastest up to here


class Ranking(NamedTuple):
    """Donors and their distances, with the scratch space to sort them."""

    distance: Floats
    donor: Codes
    spare_distance: Floats
    spare_donor: Codes
    bucket: Codes
    bucket_end: Codes
    pending: Codes


@kernel
def new_ranking(n_donors: int) -> Ranking:
    size = n_donors + DOUBLES
    floats, codes = np.empty((2, size)), np.empty((5, size), np.uint32)
    return Ranking(floats[0], codes[0], floats[1], codes[1], codes[2], codes[3], codes[4])


@inline
def _extremes(distance: Floats, first: int, last: int) -> tuple[float, float]:
    """The least and the greatest of at least a vector's worth."""
    lows = highs = load(distance, np.int64(last) - DOUBLES)
    for i in range(np.int64(first), np.int64(last) - DOUBLES, DOUBLES):
        lows, highs = minimum(load(distance, i), lows), maximum(load(distance, i), highs)
    return smallest(lows), largest(highs)


@subroutine
def sort(ranking: Ranking, count: int) -> None:
    """Sort the first `count` entries, which are finite, by distance.

    This is a bucket sort that splits crowded buckets again. It is linear in the usual case, and
    the long runs of ties in 0/1 data cost nothing.
    """
    distance, donor, spare_distance, spare_donor, bucket, bucket_end, pending = ranking
    pending[0], pending[1] = 0, count
    depth = 2 if count > _FEW else 0
    while depth:
        depth -= 2
        first, last = pending[depth], pending[depth + 1]
        low, high = _extremes(distance, first, last)
        n_buckets = min(np.int64(last - first), 256 + np.int64(last - first) // 16)
        scale = (n_buckets - 1) / (high - low)
        if not 0 < scale <= FARTHEST:
            continue
        for b in range(n_buckets):
            bucket_end[b] = 0
        for i in range(first, last):
            spare_distance[i], spare_donor[i] = distance[i], donor[i]
            bucket[i] = np.int32((distance[i] - low) * scale)
        for i in range(first, last):
            bucket_end[bucket[i]] += 1
        start = np.int64(first)
        for b in range(n_buckets):
            size = np.int64(bucket_end[b])
            bucket_end[b] = start
            if size > _FEW:
                pending[depth], pending[depth + 1] = start, start + size
                depth += 2
            start += size
        for i in range(first, last):
            place = bucket_end[bucket[i]]
            bucket_end[bucket[i]] = place + 1
            distance[place], donor[place] = spare_distance[i], spare_donor[i]

    for i in range(1, count):
        if distance[i] < distance[i - 1]:
            moving_distance, moving_donor, place = distance[i], donor[i], i
            while place > 0 and moving_distance < distance[place - 1]:
                distance[place], donor[place] = distance[place - 1], donor[place - 1]
                place -= 1
            distance[place], donor[place] = moving_distance, moving_donor


@inline
def _bound_for(distances: Floats, wanted: int, ranking: Ranking) -> float:
    """A distance within which lie at least `wanted` donors, and seldom many more."""
    n_groups = (2 * wanted // DOUBLES + 1) * DOUBLES
    if 4 * n_groups > len(distances):
        return FARTHEST
    nearest = ranking.distance
    for group in range(0, n_groups, DOUBLES):
        store(nearest, group, splat(FARTHEST))
    for first in range(0, len(distances) - n_groups + 1, n_groups):
        for group in range(0, n_groups, DOUBLES):
            store(nearest, group, minimum(load(distances, first + group), load(nearest, group)))
    sort(ranking, n_groups)
    return nearest[wanted - 1]


@subroutine
def rank_nearest(distances: Floats, wanted: int, ranking: Ranking) -> tuple[int, bool]:
    """Rank at least `wanted` of the nearest donors, never splitting a tie.

    Return how many were ranked, and whether they are all that have a distance.
    """
    bound = _bound_for(distances, wanted, ranking)
    distance, donor = ranking.distance, ranking.donor
    count = 0
    if bound == FARTHEST:
        for candidate in range(len(distances)):
            distance[count], donor[count] = min(distances[candidate], bound), candidate
            count += not np.isnan(distances[candidate])
    else:
        for first in range(0, len(distances), DOUBLES):
            within = to_bits(load(distances, first) <= bound)
            while within:
                candidate = first + lowest_bit(within)
                within &= within - np.uint64(1)
                distance[count], donor[count] = distances[candidate], candidate
                count += 1
    sort(ranking, count)
    return count, bound == FARTHEST


@inline
def donors_to_rank(k: int, n_donors: int, wanted: Words, column_counts: Array) -> int:
    """How many donors are likely to hold k values of even the emptiest column in `wanted`.

    The margin grows with the binomial's spread, and about one gap in ten thousand falls short.
    """
    enough, fewest = k + 1.0, n_donors
    for word in range(len(wanted)):
        columns = wanted[word]
        while columns and fewest > enough:
            fewest = min(fewest, column_counts[word * WORD + lowest_bit(columns)])
            columns &= columns - np.uint64(1)
    enough += (k + 7) * np.sqrt(1 - fewest / n_donors)
    return int(enough * n_donors / max(fewest, enough)) + 1
