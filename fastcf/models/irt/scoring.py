"""Other ways from answers to abilities than the posterior mean."""

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import TooLargeError, warn
from fastcf.data.grouping import answer_matrix
from fastcf.kernels.runtime.threads import even_spans
from fastcf.models.irt.expectation import Point
from fastcf.models.irt.families import Family

_SEARCHED = np.linspace(-9, 9, 184)  # in the grid's units
_CUBIC = np.linalg.inv(np.vander([-1.0, 0, 1, 2]))  # from four values to the powers' coefficients
_NUDGE = 1e-5
_FINE = np.linspace(-6.3, 6.3, 512)
_FINEST_FRACTION, _ROUNDED_TO = 100, 10  # parts of a mark
_MOST_TOTALS = 5000


def weighted_likelihood(point: Point, by_user: Rows) -> tuple[Floats, Floats]:
    """Warm's (1989) estimates and their errors, from each user's cells. NaN with no answers.

    They solve  d log L / d ability + J / (2 I) = 0,  where I is the information, and J is the sum
    of P' P'' / P over the categories. The error follows from the slope of the left side.
    """
    family, items, population = point
    abilities = population.grid[0] + population.grid[1] * _SEARCHED
    chances, score = (
        np.exp(family.log_table(items, abilities)),
        family.ability_scores(items, abilities),
    )
    bend = (
        family.ability_scores(items, abilities + _NUDGE)
        - family.ability_scores(items, abilities - _NUDGE)
    ) / (2 * _NUDGE)
    of_items = chances * score**2, chances * score * (score**2 + bend)
    tables = score, *(family.by_item(terms)[family.item_of_cell] for terms in of_items)

    matrix = answer_matrix(by_user, family.n_cells)
    estimates = np.empty((2, by_user.n_rows))
    for first, last in even_spans(by_user.n_rows, 5000):
        slope, information, third = (matrix[first:last] @ table for table in tables)
        position, fall = _highest_root(slope + third / (2 * information.clip(1e-300)))
        estimates[0, first:last] = np.interp(position, np.arange(len(abilities)), abilities)
        estimates[1, first:last] = np.sqrt((abilities[1] - abilities[0]) / fall.clip(1e-12))
    ability, error = np.where(by_user.lengths > 0, estimates, np.nan)
    return ability, error


def _highest_root(slopes: Floats) -> tuple[Floats, Floats]:
    """Where each row's integral peaks, in steps, by a cubic; and how fast the row falls there."""
    rows, last = np.arange(len(slopes)), slopes.shape[1] - 3
    left = (slopes.cumsum(axis=1)).argmax(axis=1).clip(1, last)
    stencil = rows[:, None], left[:, None] + np.arange(-1, 3)
    cubic = _CUBIC @ slopes[stencil].T
    t, step = np.full(len(rows), 0.5), 0.5
    while (step := step / 2) > 1e-7:
        t += step * np.sign(np.polyval(cubic, t))
    return left + t, -np.polyval(cubic[:3] * [[3], [2], [1]], t)


def total_score_chances(family: Family, chances: Floats, marks: Array, items: Array) -> Floats:
    """P(total | ability) as [total, ability], by Lord and Wingersky's (1984) recursion.

    `chances` is [cell, ability], and `marks` holds whole numbers from 0 by cell.
    """
    totals = np.ones((1, chances.shape[1]))
    for item in items.tolist():
        cells = range(family.offsets[item], family.offsets[item + 1])
        grown = np.zeros((len(totals) + marks[cells[-1]], chances.shape[1]))
        for cell in cells:
            grown[marks[cell] : marks[cell] + len(totals)] += totals * chances[cell]
        totals = grown
    return totals


def _in_whole_steps(gains: Floats, tops: Array) -> tuple[Array, int, int]:
    """Whole numbers n, and the step and the parts of a mark, where a gain is n * step / parts."""
    for parts in range(1, _FINEST_FRACTION + 1):
        whole = np.round(gains * parts).astype(np.int64)
        if np.allclose(gains * parts, whole):
            step = int(np.gcd.reduce(whole))
            if parts <= _ROUNDED_TO or whole[tops].sum() // step < _MOST_TOTALS:
                return whole // step, step, parts
    warn("The totals are approximate: each category's score is rounded to a tenth of a mark.")
    return np.round(gains * _ROUNDED_TO).astype(np.int64), 1, _ROUNDED_TO


def score_table(point: Point, scores: Floats, items: Array) -> pd.DataFrame:
    """The posterior mean and deviation of ability, given only the total on `items`."""
    family, parameters = point.family.select(items), point.items[:, items]
    scores = scores[point.family.cells_of(items)]
    lowest = scores[family.offsets[:-1]]
    gains = scores - lowest[family.item_of_cell]
    marks, step, parts = _in_whole_steps(gains, family.offsets[1:] - 1)
    if (n_totals := marks[family.offsets[1:] - 1].sum() + 1) > _MOST_TOTALS:
        raise TooLargeError(
            f"These items have {n_totals:,} possible totals, past the limit of {_MOST_TOTALS:,}. "
            "Name the items of one form."
        )
    abilities = point.population.pooled[0] + point.population.pooled[1] * _FINE
    chances, prior = np.exp(family.log_table(parameters, abilities)), np.exp(-(_FINE**2) / 2)
    joint = total_score_chances(family, chances, marks, np.arange(len(items))) * prior / prior.sum()
    possible = np.flatnonzero(joint.sum(axis=1) > 0)
    share = joint[possible].sum(axis=1)
    posterior = joint[possible] / share[:, None]
    mean = posterior @ abilities
    error = np.sqrt((posterior * (abilities - mean[:, None]) ** 2).sum(axis=1))
    totals = lowest.sum() + possible * step / parts
    index = pd.Index(totals.astype(np.int64) if (totals % 1 == 0).all() else totals, name="score")
    percentile = 100 * (share.cumsum() - share / 2)
    return pd.DataFrame({"ability": mean, "ability_se": error, "percentile": percentile}, index)
