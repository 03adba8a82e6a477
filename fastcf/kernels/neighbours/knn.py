"""Nearest-neighbour predictions for chosen pairs of a sparse 0/1 table.

Every answer carries a count for each ensemble member: how often that member drew it. A pair's
value is the counted mean of its answers, and a pair whose counts are all zero is missing.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats, Rows, UInt8s, Words
from fastcf.kernels.neighbours.bitsets import WORD, Bits, by_word, empty_sets, word_count
from fastcf.kernels.neighbours.distances import bit_distances
from fastcf.kernels.neighbours.ranking import Ranking, new_ranking, sort
from fastcf.kernels.neighbours.votes import COUNTERS, shared_mean, vote_bits
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.threads import balanced_spans, run

_STEPS_IN_A_CHUNK = 2e6
_ROWS_AT_ONCE = 8  # share each load of the donors' bits
_TIE_GRID = 2.0**40  # means of repeats are inexact, so distances are rounded to this before ties


class Ballots(NamedTuple):
    """The answers by row and by column, with counts[member, answer] for each of their roles."""

    rows: Rows
    columns: Rows
    asking: UInt8s  # by row: describe the row that is asked about
    compared: UInt8s  # by column: describe the rows that it is compared with
    voting: UInt8s  # by column: are averaged into predictions


def knn_predict(table: Ballots, pairs: Rows, ks: Array, threads: int) -> Floats:
    """The mean vote and the number of votes, each [member, index of k, `pairs.value`].

    `ks` ascend. The mean is NaN where no donor counts.
    """
    rows, columns = table.rows, table.columns
    n_members, n_rows, n_words = len(table.asking), rows.n_rows, word_count(columns.n_rows)
    out = np.empty((2, n_members, len(ks), len(pairs.value)))
    sizes = columns.lengths
    asked = pairs.lengths > 0
    walk_steps = _sum_by_row(rows, sizes) * asked + 4 * _sum_by_row(pairs, sizes)
    bit_steps = asked * n_rows * (2 + n_words / 8) + pairs.lengths * len(ks) * 50

    if (
        n_rows * n_words <= 2 * len(rows.value)  # bit sets are no larger than the answers allow
        and bit_steps.sum() < walk_steps.sum()
        and not _has_mixed_pairs(rows)
    ):
        bits = empty_sets(3, 2, n_members, n_rows, columns.n_rows)
        _pack(rows, table.asking, True, bits[0])
        _pack(columns, table.compared, False, bits[1])
        _pack(columns, table.voting, False, bits[2])
        roles = bits[0], by_word(bits[1], columns.n_rows), bits[2]
        steps = bit_steps

        def task(first: int, last: int) -> None:
            asked_rows = first + np.flatnonzero(asked[first:last])
            _predict_by_bits(*roles, sizes, pairs, ks, asked_rows, out)

    else:
        steps, has_repeats = walk_steps, np.zeros(columns.n_rows, bool)
        has_repeats[columns.start.searchsorted(np.flatnonzero(columns.repeats), "right") - 1] = True

        def task(first: int, last: int) -> None:
            _predict_by_walk(table, has_repeats, pairs, ks, first, last, out)

    budget = max(_STEPS_IN_A_CHUNK / 8, min(steps.sum() / 16, 10 * _STEPS_IN_A_CHUNK))
    run(task, balanced_spans(steps * n_members, budget), threads, "Neighbours")
    return out


@kernel
def _sum_by_row_kernel(start: Array, column: Array, sizes: Array, out: Array) -> None:
    for row in range(len(out)):
        for entry in range(start[row], start[row + 1]):
            out[row] += sizes[column[entry]]


def _sum_by_row(rows: Rows, sizes: Array) -> Array:
    out = np.zeros(rows.n_rows, np.int64)
    _sum_by_row_kernel(rows.start, rows.column, sizes, out)
    return out


def _has_mixed_pairs(rows: Rows) -> bool:
    """Whether some pair has both a right and a wrong answer."""
    repeats = np.flatnonzero(rows.repeats)
    return bool((rows.value[repeats] != rows.value[repeats - 1]).any())


@kernel
def _pack(answers: Rows, counts: UInt8s, by_row: bool, out: Words) -> None:
    """Set the bits [seen or right, member, row, word]."""
    for member in range(len(counts)):
        for major in range(len(answers.start) - 1):
            for entry in range(answers.start[major], answers.start[major + 1]):
                minor = np.int64(answers.column[entry])
                row, column = (major, minor) if by_row else (minor, major)
                bit = np.uint64(counts[member, entry] > 0) << np.uint64(column % WORD)
                out[0, member, row, column // WORD] |= bit
                out[1, member, row, column // WORD] |= bit * answers.value[entry]


@kernel
def _predict_by_bits(
    asking: Words,
    compared: Words,
    voting: Words,
    sizes: Array,
    pairs: Rows,
    ks: Array,
    rows: Array,
    out: Floats,
) -> None:
    n_words = voting.shape[3]
    means, wanted = np.empty((len(ks), 2, n_words * WORD)), np.empty(n_words, np.uint64)
    ranking, counters = new_ranking(compared.shape[3]), np.empty(COUNTERS, np.uint64)
    for member in range(out.shape[1]):
        own, others = (
            Bits(asking[0, member], asking[1, member]),
            Bits(compared[0, member], compared[1, member]),
        )
        donors = Bits(voting[0, member], voting[1, member])
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[first : first + _ROWS_AT_ONCE]
            distances = bit_distances(own, some, others)
            for r in range(len(some)):
                row_pairs = range(pairs.start[some[r]], pairs.start[some[r] + 1])
                for word in range(n_words):
                    wanted[word] = 0
                for pair in row_pairs:
                    column = pairs.column[pair]
                    wanted[column // WORD] |= np.uint64(1) << np.uint64(column % WORD)
                vote_bits(distances[r], donors, sizes, wanted, ks, ranking, counters, means)
                for pair in row_pairs:
                    for index in range(len(ks)):
                        for part in range(2):
                            vote = means[index, part, pairs.column[pair]]
                            out[part, member, index, pairs.value[pair]] = vote


@inline
def _read_pair(answers: Rows, counts: UInt8s, entry: int, stop: int) -> tuple[float, float, int]:
    """The pair that starts at `entry`: 1 if it is present, its value, and the next pair's start."""
    weight = counts[entry]
    if entry + 1 == stop or answers.column[entry + 1] != answers.column[entry]:
        return np.float64(weight > 0), np.float64(answers.value[entry]), entry + 1
    column, total, right = answers.column[entry], 0.0, 0.0
    while entry < stop and answers.column[entry] == column:
        total += counts[entry]
        right += counts[entry] * answers.value[entry]
        entry += 1
    return np.float64(total > 0), right / max(total, 1.0), entry


@inline
def _add_difference(sums: Floats, donor: int, shared: float, difference: float) -> None:
    sums[donor, 0] += shared
    sums[donor, 1] += shared * difference * difference


@subroutine
def _walk(table: Ballots, has_repeats: Array, member: int, row: int, sums: Floats) -> None:
    """Add to `sums[donor]` the columns that it shares with `row`, and their squared differences."""
    rows, columns = table.rows, table.columns
    asking, compared = table.asking[member], table.compared[member]
    entry, row_stop = np.int64(rows.start[row]), np.int64(rows.start[row + 1])
    while entry < row_stop:
        column = rows.column[entry]
        present, own, entry = _read_pair(rows, asking, entry, row_stop)
        other, stop = np.int64(columns.start[column]), np.int64(columns.start[column + 1])
        if not present:
            continue
        if has_repeats[column]:
            while other < stop:
                donor = columns.column[other]
                shared, value, other = _read_pair(columns, compared, other, stop)
                _add_difference(sums, donor, shared, own - value)
        else:  # twice as fast
            for at in range(np.uint64(other), np.uint64(stop)):
                shared = np.float64(compared[at] > 0)
                _add_difference(sums, columns.column[at], shared, own - columns.value[at])


@subroutine
def _vote(
    table: Ballots, member: int, column: int, sums: Floats, ks: Array, ranking: Ranking, out: Floats
) -> int:
    """Write the mean of one column's nearest donors for each k, and return how many it has.

    `out` has room for their values.
    """
    columns, voting, distance = table.columns, table.voting[member], ranking.distance
    values, count = out[len(ks) :], 0
    entry, stop = np.int64(columns.start[column]), np.int64(columns.start[column + 1])
    while entry < stop:
        donor = columns.column[entry]
        present, values[count], entry = _read_pair(columns, voting, entry, stop)
        distance[count] = np.rint(sums[donor, 1] / sums[donor, 0] * _TIE_GRID)
        ranking.donor[count] = count
        count += present * sums[donor, 0] > 0
    sort(ranking, count)
    nearer = found = 0
    nearer_sum = found_sum = 0.0
    for index in range(len(ks)):
        k = min(ks[index], count)
        while found < k:
            nearer, nearer_sum = found, found_sum
            while found < count and distance[found] == distance[nearer]:
                found_sum += values[ranking.donor[found]]
                found += 1
        out[index] = shared_mean(k, nearer, nearer_sum, found - nearer, found_sum - nearer_sum)
    return count


@kernel
def _predict_by_walk(
    table: Ballots, has_repeats: Array, pairs: Rows, ks: Array, first: int, last: int, out: Floats
) -> None:
    columns, n_donors = table.columns, len(table.rows.start) - 1
    sums, means = np.zeros((n_donors, 2)), np.empty(len(ks) + n_donors + 1)
    ranking = new_ranking(n_donors)
    for member in range(len(table.asking)):
        for row in range(first, last):
            if pairs.start[row] == pairs.start[row + 1]:
                continue
            # Only these donors' sums are read, so clearing them keeps the cost off the row count.
            for pair in range(pairs.start[row], pairs.start[row + 1]):
                column = pairs.column[pair]
                for entry in range(columns.start[column], columns.start[column + 1]):
                    sums[columns.column[entry], 0] = sums[columns.column[entry], 1] = 0.0
            _walk(table, has_repeats, member, row, sums)
            for pair in range(pairs.start[row], pairs.start[row + 1]):
                count = _vote(table, member, np.int64(pairs.column[pair]), sums, ks, ranking, means)
                for index in range(len(ks)):
                    out[0, member, index, pairs.value[pair]] = means[index]
                    out[1, member, index, pairs.value[pair]] = min(ks[index], count)
