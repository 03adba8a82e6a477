"""The mean of the k nearest 0/1 donors' values, with ties shared, from ranked donors.

Donors tied at the k-th distance split the places that the nearer ones leave. A donor without a
distance is never ranked, so it never counts.

A block of columns is counted at once, in bit-sliced counters: digit d of a counter is a bit set,
which holds that binary digit of every column's count. Adding a donor is then a few logical
operations on words, which are quick on any CPU.
"""

from typing import Any

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Words
from fastcf.kernels.neighbours.bitsets import WORD, Bits
from fastcf.kernels.neighbours.distances import as_floats
from fastcf.kernels.neighbours.ranking import Ranking, donors_to_rank, new_ranking, rank_nearest
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.simd import (
    BLOCK_WORDS,
    SINGLES,
    Lanes,
    any_lane,
    lane_numbers,
    load_words,
    splat,
    store,
    where,
)
from fastcf.kernels.runtime.special import maximum

# The donors that have a column and those with a 1 in it; then the same without the last tie.
_SEEN, _ONES, _NEARER_SEEN, _NEARER_ONES = range(4)
COUNTERS = 4, 32, BLOCK_WORDS  # the shape of the scratch space: [counter, digit, word]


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
def _digits_for(number: int, at_least: int) -> int:
    while number >> at_least:
        at_least += 1
    return at_least


@inline
def _full_adder(a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes]:
    return a ^ b ^ c, (a & b) | (c & (a ^ b))


@inline
def _add_digit(counters: Words, counter: int, digit: int, a: Lanes, b: Lanes) -> Lanes:
    """Add two bits of each column to one digit, and return the carry."""
    total, carry = _full_adder(load_words(counters, (counter, digit, 0)), a, b)
    store(counters, (counter, digit, 0), total)
    return carry


@inline
def _add_four(
    counters: Words, counter: int, sets: Words, word: int, order: Codes, first: int, masks: Any
) -> Lanes:
    """Add four donors to the two lowest digits, and return the carry."""

    def bits(n: int) -> Lanes:
        return load_words(sets, (order[np.uint64(first + n)], word)) & masks[n]

    twos = _add_digit(counters, counter, 0, bits(0), bits(1))
    return _add_digit(
        counters, counter, 1, twos, _add_digit(counters, counter, 0, bits(2), bits(3))
    )


@inline
def _count_block(
    donors: Bits, short: Lanes, word: int, order: Codes, ends: Codes, k: int, counters: Words
) -> tuple[Lanes, int, int]:
    """Count donors, a tie at a time, in each of the `short` columns until it has k of them.

    The count of donors starts k below a power of two, so a carry into that digit says that a column
    has enough. Return the columns that are still short, that digit, and the digits in use.
    """
    top, none = _digits_for(k - 1, 2), short & 0
    start, n_digits, first = (1 << top) - k, top + 1, 0
    for digit in range(_digits_for((1 << top) + (ends[-1] if len(ends) else 0), top)):
        for counter in range(len(counters)):
            is_set = start >> digit & 1 if counter in (_SEEN, _NEARER_SEEN) else 0
            store(counters, (counter, digit, 0), none - is_set)

    for end in ends:
        needed = _digits_for((1 << top) + end - first - 1, top + 1)
        n_digits = max(n_digits, needed)
        for at in range(first, end, 4):
            left = end - at  # past the end of the tie, a donor is masked out
            masks = short, short & -(left > 1), short & -(left > 2), short & -(left > 3)
            seen = _add_four(counters, _SEEN, donors.seen, word, order, at, masks)
            ones = _add_four(counters, _ONES, donors.right, word, order, at, masks)
            for digit in range(2, needed):
                seen = _add_digit(counters, _SEEN, digit, seen, none)
                ones = _add_digit(counters, _ONES, digit, ones, none)
        for digit in range(top, needed):
            short ^= short & load_words(counters, (_SEEN, digit, 0))
        if not any_lane(short > 0):
            break
        for digit in range(top):
            for counter, nearer in (_SEEN, _NEARER_SEEN), (_ONES, _NEARER_ONES):
                old = load_words(counters, (nearer, digit, 0))
                new = load_words(counters, (counter, digit, 0))
                store(counters, (nearer, digit, 0), old ^ ((old ^ new) & short))
        first = end
    return short, top, n_digits


@inline
def _read(counters: Words, counter: int, n_digits: int, word: int, shift: int) -> Lanes:
    """The counts of the sixteen columns that start at a bit of a word."""
    counts = splat(np.uint32(0))
    for digit in range(n_digits - 1, -1, -1):
        bits = counters[counter, np.uint64(digit), word] >> shift
        counts += counts + (bits >> lane_numbers(np.uint32) & 1)
    return counts


@inline
def _write_means(
    counters: Words, n_digits: int, top: int, k: int, wanted: Words, word: int, out: Floats
) -> None:
    """Turn the counters back into numbers, a vector of columns at a time."""
    for column in range(0, BLOCK_WORDS * WORD, SINGLES):
        at, shift = np.uint64(column // WORD), np.uint64(column % WORD)
        if not np.uint16(wanted[word + column // WORD] >> shift):
            continue
        seen = _read(counters, _SEEN, n_digits, at, shift)
        ones = _read(counters, _ONES, n_digits, at, shift)
        nearer = _read(counters, _NEARER_SEEN, top, at, shift)
        nearer_ones = _read(counters, _NEARER_ONES, top, at, shift)
        tied, tied_ones = as_floats(seen - nearer), as_floats(ones - nearer_ones)
        n_nearer = as_floats(nearer - ((1 << top) - k))
        places = where(tied > 0, k, n_nearer)  # a column that stayed short has no last tie
        mean = shared_mean(places, n_nearer, as_floats(nearer_ones), maximum(tied, 1), tied_ones)
        store(out, (0, word * WORD + column), mean)
        store(out, (1, word * WORD + column), places)


@subroutine
def vote_bits(
    distances: Floats,
    donors: Bits,
    column_counts: Array,
    wanted: Words,
    ks: Array,
    ranking: Ranking,
    counters: Words,
    out: Floats,
) -> None:
    """Write `out[index of k, :, column]` for each column in `wanted`.

    That is the mean, which is NaN if no donor counts, and the number of places that donors fill.
    """
    to_rank = donors_to_rank(ks[-1], len(distances), wanted, column_counts)
    while True:
        count, everyone = rank_nearest(distances, to_rank, ranking)
        ends = ranking.bucket_end[: _find_ties(ranking, count, ranking.bucket_end)]
        order, enough = ranking.donor, True
        for position in range(count, count + 3):
            order[position] = 0  # read by the last group of four, which masks it out
        for word in range(0, len(wanted), BLOCK_WORDS):
            if not any_lane(load_words(wanted, word) > 0):
                continue
            for index in range(len(ks)):
                k, block = min(ks[index], count + 1), load_words(wanted, word)
                short, top, n_digits = _count_block(donors, block, word, order, ends, k, counters)
                _write_means(counters, n_digits, top, k, wanted, word, out[index])
                enough &= not any_lane(short > 0)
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
    means, ks = np.empty((1, 2, gaps.shape[1] * WORD)), np.empty(1, np.int64)
    ranking, counters, ks[0] = new_ranking(distances.shape[1]), np.empty(COUNTERS, np.uint64), k
    for r in range(len(rows)):
        vote_bits(distances[r], donors, column_counts, gaps[r], ks, ranking, counters, means)
        row = out[rows[r]]
        for word in range(gaps.shape[1]):
            first, bits = np.uint64(word * WORD), gaps[r, word]
            for bit in range(np.uint64(max(min(WORD, len(row) - word * WORD), 0))):
                mean = means[0, 0, first + bit]
                estimate = mean if mean == mean else column_means[first + bit]
                row[first + bit] = estimate if bits >> bit & np.uint64(1) else row[first + bit]
