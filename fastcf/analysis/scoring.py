"""Other ways from answers to abilities than the posterior mean, and how much items tell."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import TooLargeError, check_memory, warn
from fastcf.data.grouping import to_csr
from fastcf.data.ids import UNSEEN, listed
from fastcf.irt.calibration import Calibration
from fastcf.irt.expectation import Point
from fastcf.irt.families import Family
from fastcf.kernels.runtime.threads import even_spans
from fastcf.numerics import falling_root

_SEARCHED = np.linspace(-9, 9, 184)  # in the grid's units
_CUBIC = np.linalg.inv(np.vander([-1.0, 0, 1, 2]))  # from four values to the powers' coefficients
_NUDGE = 1e-5
_FINE = np.linspace(-6.3, 6.3, 512)
_FINEST_FRACTION, _ROUNDED_TO = 100, 10  # parts of a mark
_MOST_TOTALS = 5000


def weighted_likelihood(point: Point, by_user: Rows) -> tuple[Floats, Floats]:
    """Warm's (1989) estimates and their errors, from each user's outcomes. NaN with no answers.

    They solve  d log L / d ability + J / (2 I) = 0,  where I is the information, and J is the sum
    of P' P'' / P over the categories. The error follows from the slope of the left side.
    """
    family, items, population = point
    abilities = population.grid.abilities(_SEARCHED)
    chances, score = (
        np.exp(family.log_table(items, abilities)),
        family.ability_scores(items, abilities),
    )
    bend = (
        family.ability_scores(items, abilities + _NUDGE)
        - family.ability_scores(items, abilities - _NUDGE)
    ) / (2 * _NUDGE)
    of_items = chances * score**2, chances * score * (score**2 + bend)
    tables = score, *(family.by_item(terms)[family.item_of_outcome] for terms in of_items)

    matrix = to_csr(by_user, family.n_outcomes)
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
    t = falling_root(partial(np.polyval, cubic), np.zeros(len(rows)), np.ones(len(rows)))
    return left + t, -np.polyval(cubic[:3] * [[3], [2], [1]], t)


def total_score_chances(family: Family, chances: Floats, marks: Array, items: Array) -> Floats:
    """P(total | ability) as [total, ability], by Lord and Wingersky's (1984) recursion.

    `chances` is [outcome, ability], and `marks` holds whole numbers from 0 by outcome.
    """
    totals = np.ones((1, chances.shape[1]))
    for item in items.tolist():
        outcomes = range(family.offsets[item], family.offsets[item + 1])
        grown = np.zeros((len(totals) + marks[outcomes[-1]], chances.shape[1]))
        for outcome in outcomes:
            grown[marks[outcome] : marks[outcome] + len(totals)] += totals * chances[outcome]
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


def information_table(calibration: Calibration, abilities: Any) -> pd.DataFrame:
    abilities, family = np.atleast_1d(np.asarray(abilities, float)), calibration.family
    if abilities.ndim > 1 or not np.isfinite(abilities).all():
        raise ValueError("abilities must be a finite number, or a sequence of them.")
    size = len(abilities) * family.n_outcomes * len(family.kinds)
    check_memory(24 * size, "This table of information")
    values = family.information(calibration.parameters, abilities).T
    return pd.DataFrame(values, pd.Index(abilities, name="ability"), calibration.labels)


def score_table(calibration: Calibration, item_ids: Any) -> pd.DataFrame:
    """The posterior mean and deviation of ability, given only the total on these items."""
    ids = listed(item_ids, "items").drop_duplicates()
    if not len(items := calibration.items.encode(ids)) or UNSEEN in items:
        raise ValueError(f"items must be known to the model; got {ids[items < 0].tolist()[:3]}.")
    point, scores = calibration.point, calibration.categories.scores
    family, parameters = point.family.select(items), point.items[:, items]
    scores = scores[point.family.outcomes_of(items)]
    lowest = scores[family.offsets[:-1]]
    gains = scores - lowest[family.item_of_outcome]
    marks, step, parts = _in_whole_steps(gains, family.offsets[1:] - 1)
    if (n_totals := marks[family.offsets[1:] - 1].sum() + 1) > _MOST_TOTALS:
        raise TooLargeError(
            f"These items have {n_totals:,} possible totals, past the limit of {_MOST_TOTALS:,}. "
            "Name the items of one form."
        )
    abilities = point.population.pooled.mean + point.population.pooled.sd * _FINE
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
