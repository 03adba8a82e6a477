"""Correlations between the residuals of pairs of items."""

import math
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Rows, Singles
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.threads import balanced_spans, run


class Pairs(NamedTuple):
    """Each item's closest partners among the later items, closest first, as [item, rank]."""

    partner: Array  # -1 where there are no more
    measures: Floats  # [item, rank, (users, correlation, sum xy / sqrt(sum (xy) ** 2))]
    totals: Floats  # [item, (pairs, sum of correlations)], over all of its later partners


def closest_pairs(by_user: Rows, by_item: Rows, n: int, fewest: int, threads: int) -> Pairs:
    """Rank pairs that have `fewest` users or more by correlation * sqrt(users).

    Both tables hold the same residuals, with no repeats.
    """
    shape = by_item.n_rows, n
    out = Pairs(np.full(shape, -1), np.zeros((*shape, 3)), np.zeros((by_item.n_rows, 2)))
    work = by_item.lengths * (len(by_user.value) / by_user.n_rows) + by_item.n_rows
    spans = balanced_spans(work, 2e7)
    run(lambda *span: _closest_pairs(*by_user, *by_item, fewest, *out, *span), spans, threads)
    return out


def all_pairs(by_user: Rows, by_item: Rows, threads: int) -> Floats:
    """[users or correlation, item, later item], from the same tables. The rest is NaN."""
    out = np.full((2, by_item.n_rows, by_item.n_rows), np.nan)
    spans = balanced_spans(by_item.lengths * np.arange(by_item.n_rows, 0, -1), 2e8)
    run(lambda *span: _all_pairs(*by_user, *by_item, out, *span), spans, threads)
    return out


@inline
def _sum_pairs(
    user_start: Codes, item_of: Codes, residual: Singles, item_start: Codes, user_of: Codes,
    own_residual: Singles, item: int, sums: Floats,
) -> None:  # fmt: skip
    """Add up, for each later item, over the users who answered both."""
    for own in range(item_start[item], item_start[item + 1]):
        user, x = user_of[own], np.float64(own_residual[own])
        entry = np.int64(user_start[user + 1]) - 1
        while item_of[entry] > item:  # the row ascends, and holds this item
            y = np.float64(residual[entry])
            terms = 1.0, x, y, x * x, y * y, x * y, (x * y) ** 2
            for k in range(len(terms)):
                sums[item_of[entry], k] += terms[k]
            entry -= 1


@subroutine
def _take_correlation(sums: Floats) -> float:
    """From one pair's sums, which it clears. It is NaN if either item does not vary."""
    n, x, y, xx, yy, xy = max(sums[0], 1), sums[1], sums[2], sums[3], sums[4], sums[5]
    for k in range(len(sums)):
        sums[k] = 0.0
    spread = (xx - x * x / n) * (yy - y * y / n)
    return (xy - x * y / n) / math.sqrt(spread) if spread > 1e-12 * xx * yy else np.nan


@kernel
def _all_pairs(
    user_start: Codes, item_of: Codes, residual: Singles, item_start: Codes, user_of: Codes,
    own_residual: Singles, out: Floats, first: int, last: int,
) -> None:  # fmt: skip
    sums = np.zeros((out.shape[1], 7))
    for item in range(first, last):
        _sum_pairs(user_start, item_of, residual, item_start, user_of, own_residual, item, sums)
        for other in range(item + 1, len(sums)):
            out[0, item, other] = sums[other, 0]
            out[1, item, other] = _take_correlation(sums[other])


@kernel
def _closest_pairs(
    user_start: Codes,
    item_of: Codes,
    residual: Singles,
    item_start: Codes,
    user_of: Codes,
    own_residual: Singles,
    fewest: int,
    partner: Array,
    measures: Floats,
    totals: Floats,
    first: int,
    last: int,
) -> None:
    sums, keys = np.zeros((len(partner), 7)), np.empty(partner.shape[1])
    for item in range(first, last):
        _sum_pairs(user_start, item_of, residual, item_start, user_of, own_residual, item, sums)

        keys[:] = -np.inf
        for other in range(item + 1, len(partner)):
            n, xy, squares = sums[other, 0], sums[other, 5], sums[other, 6]
            if n == 0:
                continue
            correlation = _take_correlation(sums[other])
            if n < fewest or np.isnan(correlation):
                continue
            totals[item, 0] += 1
            totals[item, 1] += correlation
            key, rank = correlation * math.sqrt(n), len(keys)
            while rank > 0 and key > keys[rank - 1]:
                rank -= 1
                if rank + 1 < len(keys):
                    keys[rank + 1], partner[item, rank + 1] = keys[rank], partner[item, rank]
                    for k in range(3):
                        measures[item, rank + 1, k] = measures[item, rank, k]
            if rank < len(keys):
                keys[rank], partner[item, rank] = key, other
                measures[item, rank, 0], measures[item, rank, 1] = n, correlation
                measures[item, rank, 2] = xy / math.sqrt(squares)
