"""Item fit: observed against expected categories, among users of like standing."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import row_sums, transpose
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.inference.items import TOO_FEW, Slopes, rest_forecasts, rest_sums
from fastcf.irt.inference.totals import total_score_chances
from fastcf.kernels.irt.quadrature import NODES
from fastcf.numerics import benjamini_hochberg

_MOST_MARKS = 200  # past this, totals are spread more finely than the grid can follow
_FEWEST_ANSWERS = 100
_ANSWERS_IN_A_BIN, _MOST_BINS = 30, 20
_FEWEST_EXPECTED = (
    4.0  # in a cell of the table. With fewer, the far tail is heavier than chi-square's
)
_FALSE_DISCOVERIES = 0.025
_NOTICEABLE = 0.05  # in the share of the marks


class _Bins(NamedTuple):
    """Counts as [bin, category], by item and then by rising standing."""

    item: Array
    observed: Floats
    expected: Floats


def item_fit(calibration: Calibration, shard: Shard) -> pd.DataFrame:
    family, _, population = shard.point
    by_total = is_complete(shard) and population.is_one_normal
    by_total &= family.n_outcomes - family.n_items <= _MOST_MARKS
    cells = calibration.coarse_categories
    bins = _by_total_score(shard, cells) if by_total else _by_other_answers(shard, cells)
    n_cells = cells[family.offsets[1:] - 1] + 1
    bounds = np.searchsorted(bins.item, np.arange(family.n_items + 1))
    statistic, df, rmsd = np.full((3, family.n_items), np.nan)
    enough = np.flatnonzero(family.by_item(shard.outcome_counts) >= _FEWEST_ANSWERS)
    for item in enough[np.diff(bounds)[enough] > 1].tolist():
        own = slice(bounds[item], bounds[item + 1]), slice(n_cells[item])
        statistic[item], df[item], rmsd[item] = _pearson(bins.observed[own], bins.expected[own])
    # A long scale's knots are fitted to its marks, and take up far less of its bands.
    df -= calibration.constraints.free.sum(axis=0) // np.where(family.is_long, 3, 1)
    statistic, df, rmsd = np.where(df >= 1, [statistic, df, rmsd], np.nan)
    p_values = chdtrc(df, statistic)
    flag = benjamini_hochberg(p_values, _FALSE_DISCOVERIES)
    tests = [np.isnan(p_values), ~flag, rmsd < _NOTICEABLE]
    return pd.DataFrame({
        "statistic": statistic,
        "df": df,
        "p_value": p_values,
        "rmsd": rmsd,
        "flag": flag,
        "verdict": np.select(tests, [TOO_FEW, "fits", "misfits slightly"], "misfits"),
        "suspicion": Slopes.of(calibration, shard, rest_sums(shard)).suspicion,
    }, calibration.labels)  # fmt: skip


def is_complete(shard: Shard) -> bool:
    """Whether every user answered every item once."""
    answers = shard.answers
    return bool((answers.lengths == len(shard.offsets) - 1).all() and not answers.repeats.any())


def _by_total_score(shard: Shard, cells: Array) -> _Bins:
    """Orlando and Thissen (2000): P(k | total) follows from the totals on the other items."""
    family, answers = shard.point.family, shard.answers
    chances, prior = np.exp(shard.table), np.exp(-(NODES**2) / 2)
    totals = row_sums(answers, answers.value).astype(np.int64)
    shape = family.n_items, family.n_outcomes - family.n_items + 1, cells.max() + 1
    place = np.ravel_multi_index(
        (answers.column, totals[answers.row], cells[shard.by_user.column]), shape
    )
    observed, expected = (
        np.bincount(place, minlength=np.prod(shape)).reshape(shape),
        np.zeros(shape),
    )
    for item in range(family.n_items):
        others = np.delete(np.arange(family.n_items), item)
        rest = total_score_chances(family.offsets, chances, family.category_of_outcome, others)
        for k, outcome in enumerate(range(*family.offsets[item : item + 2])):
            expected[item, k : k + len(rest), cells[outcome]] += rest @ (prior * chances[outcome])
    expected *= observed.sum(axis=2, keepdims=True) / expected.sum(axis=2, keepdims=True).clip(
        1e-300
    )
    inner = slice(1, -1)  # the lowest and the highest total leave nothing to chance
    owner = np.repeat(np.arange(family.n_items), shape[1] - 2)
    return _Bins(
        owner, *(counts[:, inner].reshape(-1, shape[2]) for counts in (observed, expected))
    )


def _by_other_answers(shard: Shard, cells: Array) -> _Bins:
    """Given a user's other answers, the model gives the exact chance of each category."""
    family, answers, size = shard.point.family, shard.answers, cells.max() + 1
    asked = np.zeros((family.n_items, size + 1, len(NODES)))
    np.add.at(asked, (family.item_of_outcome, cells), np.exp(shard.table))
    asked[:, size] = NODES
    forecasts = rest_forecasts(shard, asked)
    bin_, item = strata(answers.column, forecasts[:, size], family.n_items, _ANSWERS_IN_A_BIN)
    observed = np.bincount(bin_ * size + cells[shard.by_user.column], minlength=len(item) * size)
    expected = [np.bincount(bin_, forecasts[:, k], len(item)) for k in range(size)]
    return _Bins(item, observed.reshape(-1, size).astype(np.float64), np.column_stack(expected))


def strata(items: Array, standing: Floats, n_items: int, size: int) -> tuple[Array, Array]:
    """Split each item's answers by standing, about `size` to a bin. Also return each bin's item."""
    counts = np.bincount(items, minlength=n_items)
    n_bins = (counts // size).clip(1, _MOST_BINS)
    order, bins = standing.round(9).argsort(kind="stable"), np.empty(len(items), np.intp)
    by_item = transpose(
        Rows(np.arange(len(items) + 1, dtype=np.uint32), items[order].astype(np.uint32), order),
        n_items,
    )
    item, rank = by_item.row, np.arange(len(items)) - by_item.start[:-1].repeat(counts)
    bins[by_item.value] = (n_bins.cumsum() - n_bins)[item] + rank * n_bins[item] // counts[item]
    return bins, np.repeat(np.arange(n_items), n_bins)


def _pearson(observed: Floats, expected: Floats) -> tuple[float, int, float]:
    """Chi-square, its free cells and the root mean square gap, with thin cells merged."""
    shares = np.linspace(0, 1, observed.shape[1])
    # A bin needs a second category that is well filled. Then its thin categories are merged.
    starts = _runs(expected.tolist(), lambda cells: sum(cells) - max(cells))
    seen, due = (np.add.reduceat(each, starts) for each in (observed, expected))
    seen, due = (each[seen.any(axis=1)] for each in (seen, due))
    n = seen.sum(axis=1)
    variances = due @ shares**2 - (due @ shares) ** 2 / n
    squares = ((((seen - due) @ shares) ** 2 - variances) / n).sum()
    is_thin = due.min(axis=1) < _FEWEST_EXPECTED
    cells = [np.stack([seen[~is_thin], due[~is_thin]]).reshape(2, -1)]
    for both in np.stack([seen, due], axis=1)[is_thin]:
        cells.append(np.add.reduceat(both, _runs(both[1, :, None].tolist(), sum), axis=1))
    seen, due = np.hstack(cells)
    statistic = ((seen - due) ** 2 / due).sum()
    return statistic, len(due) - len(n), np.sqrt(max(squares, 0) / max(n.sum(), 1))


def _runs(expected: list[list[float]], fill: Callable[[list[float]], float]) -> list[int]:
    """Where runs start that each `fill` to the fewest expected. What is left joins the last."""
    starts, nothing = [0], [0.0] * len(expected[0])
    held = nothing
    for position, cells in enumerate(expected):
        if fill(held := list(map(operator.add, held, cells))) >= _FEWEST_EXPECTED:
            starts, held = [*starts, position + 1], nothing
    return starts[:-1] or [0]
