"""What a total score says of ability."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from fastcf.arrays import Array, Floats
from fastcf.checks import TooLargeError, warn
from fastcf.data.ids import UNSEEN, listed
from fastcf.irt.calibration import Calibration
from fastcf.irt.grid import EDGE, honest_error
from fastcf.irt.population import Normal

_FINE = np.linspace(-EDGE, EDGE, 512)
_FINEST_FRACTION, _ROUNDED_TO = 100, 10  # parts of a mark
_MOST_TOTALS = 5000


class _Scores(NamedTuple):
    """Every score that some items allow, item by item."""

    offsets: Array
    values: Floats
    outcomes: Array  # of which it is the score, or one in the band
    shares: Floats  # of that outcome's chance


def score_table(calibration: Calibration, item_ids: Any, cohort: Normal) -> pd.DataFrame:
    """The posterior mean and deviation of ability, given only the total on these items."""
    ids = listed(item_ids, "items").drop_duplicates()
    if not len(items := calibration.items.encode(ids)) or UNSEEN in items:
        raise ValueError(f"items must be known to the model; got {ids[items < 0].tolist()[:3]}.")
    offsets, scores, outcomes, shares = _possible_scores(calibration, items)
    lowest = scores[offsets[:-1]]
    marks, step, parts = _in_whole_steps(scores - lowest.repeat(np.diff(offsets)), offsets[1:] - 1)
    if (n_totals := marks[offsets[1:] - 1].sum() + 1) > _MOST_TOTALS:
        raise TooLargeError(
            f"These items have {n_totals:,} possible totals, past the limit of {_MOST_TOTALS:,}. "
            "Name the items of one form."
        )
    family, parameters = calibration.family.select(items), calibration.parameters[:, items]

    def with_ability(population: Normal) -> Floats:
        """The joint chances: [total, ability]."""
        logs = family.log_table(parameters, population.mean + population.sd * _FINE)
        chances, prior = np.exp(logs[outcomes]) * shares[:, None], np.exp(-(_FINE**2) / 2)
        return (
            total_score_chances(offsets, chances, marks, np.arange(len(items)))
            * prior
            / prior.sum()
        )

    population = calibration.population.pooled
    joint, abilities = with_ability(population), population.mean + population.sd * _FINE
    possible = np.flatnonzero(joint.sum(axis=1) > 0)
    share = joint[possible].sum(axis=1)
    posterior = joint[possible] / share[:, None]
    mean = posterior @ abilities
    if (shares < 1).any():  # a band's even spread is only a guess
        mean = isotonic_regression(mean, weights=share).x
    error = np.sqrt((posterior * (abilities - mean[:, None]) ** 2).sum(axis=1))
    error = population.sd * honest_error(
        (mean - population.mean) / population.sd, error / population.sd
    )
    if cohort != population:
        share = with_ability(cohort)[possible].sum(axis=1)
    totals = lowest.sum() + possible * step / parts
    index = pd.Index(totals.astype(np.int64) if (totals % 1 == 0).all() else totals, name="score")
    percentile = 100 * (share.cumsum() - share / 2)
    return pd.DataFrame({"ability": mean, "ability_se": error, "percentile": percentile}, index)


def _possible_scores(calibration: Calibration, items: Array) -> _Scores:
    """A band is shared evenly among its marks, if its item is marked in steps of some size."""
    categories, offsets = calibration.categories, calibration.family.offsets
    values, outcomes, first = [], [], 0
    for item in items.tolist():
        own = slice(offsets[item], offsets[item + 1])
        scores, floors, top = (
            categories.scores[own],
            categories.floors[own],
            categories.maxima[item],
        )
        category = np.arange(len(scores))
        if (scores != floors).any() and (parts := _parts_of_a_mark(np.append(floors, top))):
            scores = np.arange(round(min(floors[0], 0) * parts), round(top * parts) + 1) / parts
            category = floors[1:].searchsorted(scores + 1e-9)
        values.append(scores)
        outcomes.append(first + category)
        first += len(floors)
    outcome = np.concatenate(outcomes)
    starts = np.cumsum([0, *map(len, values)])
    return _Scores(starts, np.concatenate(values), outcome, 1 / np.bincount(outcome)[outcome])


def _parts_of_a_mark(scores: Floats) -> int | None:
    """The fewest of which every score is a whole number."""
    candidates = range(1, _FINEST_FRACTION + 1)
    return next((n for n in candidates if np.allclose(scores * n, np.round(scores * n))), None)


def _in_whole_steps(gains: Floats, tops: Array) -> tuple[Array, int, int]:
    """Whole numbers n, and the step and the parts of a mark, where a gain is n * step / parts."""
    if parts := _parts_of_a_mark(gains):
        whole = np.round(gains * parts).astype(np.int64)
        step = int(np.gcd.reduce(whole))
        if parts <= _ROUNDED_TO or whole[tops].sum() // step < _MOST_TOTALS:
            return whole // step, step, parts
    warn("The totals are approximate: each category's score is rounded to a tenth of a mark.")
    return np.round(gains * _ROUNDED_TO).astype(np.int64), 1, _ROUNDED_TO


def total_score_chances(offsets: Array, chances: Floats, marks: Array, items: Array) -> Floats:
    """P(total | ability) as [total, ability], by Lord and Wingersky's (1984) recursion.

    `chances` is [outcome, ability], and `marks` holds whole numbers from 0 by outcome.
    """
    totals = np.ones((1, chances.shape[1]))
    for item in items.tolist():
        outcomes = range(offsets[item], offsets[item + 1])
        grown = np.zeros((len(totals) + marks[outcomes[-1]], chances.shape[1]))
        for outcome in outcomes:
            grown[marks[outcome] : marks[outcome] + len(totals)] += totals * chances[outcome]
        totals = grown
    return totals
