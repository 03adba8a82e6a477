"""The mean of the k nearest donors' values, with ties shared, from ranked donors.

Donors tied at the k-th distance split the places that the nearer ones leave. A donor without a
distance is never ranked, so it never counts.
"""

from typing import Any

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Words
from fastcf.kernels.neighbours.bitsets import WORD, Bits
from fastcf.kernels.neighbours.ranking import Ranking, donors_to_rank, new_ranking, rank_nearest
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.simd import (
    DOUBLES,
    MASK_WORDS,
    Lanes,
    add_saturating,
    any_lane,
    convert,
    from_bits,
    load_beside,
    load_words,
    splat,
    store,
    view,
    where,
)
from fastcf.kernels.runtime.special import maximum

_LANES = WORD * MASK_WORDS
TALLIES = 5, _LANES  # the shape of the scratch space that `vote_bits` takes


@inline
def shared_mean(k: Any, nearer: Any, nearer_sum: Any, tied: Any, tied_sum: Any) -> Any:
    """The mean of k places. It divides once, so that an even split is exactly one half."""
    return (nearer_sum * tied + (k - nearer) * tied_sum) / (k * tied)


@inline
def _find_ties(ranking: Ranking, count: int, ends: Codes) -> np.uint64:
    """Write where each run of equal distances ends, and return the number of runs."""
    n_ties = np.uint64(0)
    ranking.distance[count] = np.nan
    for position in range(count):
        ends[n_ties] = position + 1
        n_ties += np.uint64(ranking.distance[position] != ranking.distance[position + 1])
    return n_ties


@inline
def _add(counts: Lanes, bits: Lanes, amount: int) -> Lanes:
    return where(from_bits(bits), add_saturating(counts, amount), counts)


@inline
def _full_adder(a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes]:
    return a ^ b ^ c, (a & b) | (c & (a ^ b))


@inline
def _add_seven(counts: Lanes, sets: Words, word: int, order: Codes, first: int) -> Lanes:
    """Widening bits is the dear step, so seven donors are first added into three binary digits."""

    def bits(n: int) -> Lanes:
        return load_words(sets, (order[np.uint64(first + n)], word))

    ones, first_twos = _full_adder(bits(0), bits(1), bits(2))
    ones, second_twos = _full_adder(ones, bits(3), bits(4))
    ones, third_twos = _full_adder(ones, bits(5), bits(6))
    twos, fours = _full_adder(first_twos, second_twos, third_twos)
    return _add(_add(_add(counts, ones, 1), twos, 2), fours, 4)


@inline
def _tally(
    donors: Bits, wanted: Words, word: int, order: Codes, ends: Codes, k: int, dtype: Any
) -> tuple[Any, Any]:
    """The arguments of `shared_mean` for one mask of columns, and those short of k donors."""
    short = from_bits(load_words(wanted, word))
    nearer = nearer_ones = tied = tied_ones = zero = convert(short, dtype) & 0
    first = 0
    for end in ends:
        count = ones = zero
        while first + 7 <= end:
            count = _add_seven(count, donors.seen, word, order, first)
            ones = _add_seven(ones, donors.right, word, order, first)
            first += 7
        while first != end:
            count = _add(count, load_words(donors.seen, (order[np.uint64(first)], word)), 1)
            ones = _add(ones, load_words(donors.right, (order[np.uint64(first)], word)), 1)
            first += 1
        tied, tied_ones = where(short, count, tied), where(short, ones, tied_ones)
        short &= add_saturating(nearer, count) < k
        nearer = where(short, nearer + count, nearer)
        nearer_ones = where(short, nearer_ones + ones, nearer_ones)
        if not any_lane(short):
            break
    return (where(short, nearer, k), nearer, nearer_ones, maximum(tied, 1), tied_ones), short


@inline
def _write_means(tally: Any, scratch: Array, out: Floats, first: int) -> None:
    for index in range(len(tally)):
        store(scratch, (index, 0), view(convert(tally[index], np.uint32), np.int32))

    def term(index: int, lane: int) -> Any:
        return convert(load_beside(scratch, (index, lane), splat(0.0)), np.float64)

    for i in range(0, _LANES, DOUBLES):
        mean = shared_mean(term(0, i), term(1, i), term(2, i), term(3, i), term(4, i))
        store(out, first + i, mean)


@subroutine
def vote_bits(
    distances: Floats,
    donors: Bits,
    column_counts: Array,
    wanted: Words,
    ks: Array,
    ranking: Ranking,
    tallies: Array,
    out: Floats,
) -> None:
    """Write `out[index of k, column]` for each column in `wanted`; NaN if no donor counts."""
    to_rank = donors_to_rank(ks[-1], len(distances), wanted, column_counts)
    while True:
        count, everyone = rank_nearest(distances, to_rank, ranking)
        ends = ranking.bucket_end[: _find_ties(ranking, count, ranking.bucket_end)]
        order, enough = ranking.donor, True
        for word in range(0, len(wanted), MASK_WORDS):
            if not any_lane(from_bits(load_words(wanted, word))):
                continue
            for index in range(len(ks)):
                k = ks[index]
                small, short = _tally(donors, wanted, word, order, ends, min(k, 255), np.uint8)
                if k < 255 and not any_lane(small[3] == 255):
                    _write_means(small, tallies, out[index], word * WORD)
                else:  # a byte is too narrow
                    large, short = _tally(donors, wanted, word, order, ends, k, np.uint32)
                    _write_means(large, tallies, out[index], word * WORD)
                enough &= not any_lane(short)
        if everyone or enough:
            return
        to_rank = 4 * count


@kernel
def fill_from_bits(
    distances: Floats,
    gaps: Words,
    donors: Bits,
    column_counts: Array,
    column_means: Floats,
    k: int,
    rows: Array,
    out: Floats,
) -> None:
    """Write the mean of the k nearest 0/1 donors, or else the column's, into the `rows`' gaps."""
    means, ks = np.empty((1, gaps.shape[1] * WORD)), np.empty(1, np.int64)
    ranking, tallies, ks[0] = new_ranking(distances.shape[1]), np.empty(TALLIES, np.int32), k
    for r in range(len(rows)):
        vote_bits(distances[r], donors, column_counts, gaps[r], ks, ranking, tallies, means)
        row = out[rows[r]]
        for word in range(gaps.shape[1]):
            first, bits = np.uint64(word * WORD), gaps[r, word]
            for bit in range(np.uint64(max(min(WORD, len(row) - word * WORD), 0))):
                mean = means[0, first + bit]
                estimate = mean if mean == mean else column_means[first + bit]
                row[first + bit] = estimate if bits >> bit & np.uint64(1) else row[first + bit]
