"""What a total score says of ability."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from fastcf.arrays import Array, Floats
from fastcf.checks import TooLargeError, check_choice, warn
from fastcf.data.ids import UNSEEN, listed
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.model.grid import EDGE, honest_error
from fastcf.irt.model.population import Normal
from fastcf.kernels.irt.quadrature import NODES
from fastcf.numerics import check_numbers

_FINE = np.linspace(-EDGE, EDGE, 512)
_FINEST_FRACTION, _ROUNDED_TO = 100, 10  # parts of a mark
_LONGEST_RECURSION = 128  # items
_MOST_TOTALS = 5000
_NEARLY_ALL = 0.95
_WIDEST = 15.0  # spreads of the population, within which a weighted likelihood estimate is sought


class _Scores(NamedTuple):
    """Every score that some items allow, item by item."""

    offsets: Array
    values: Floats
    outcomes: Array  # of which it is the score, or one in the band
    shares: Floats  # of that outcome's chance


class Totals:
    """The total scores that some items can add up to."""

    def __init__(self, calibration: Calibration, items: Array) -> None:
        self.family = calibration.family.select(items)
        self.parameters = calibration.parameters[:, items]
        self._scores = offsets, scores, _, shares = _possible_scores(calibration, items)
        lowest, tops = scores[offsets[:-1]], offsets[1:] - 1
        self._marks, step, parts = _in_whole_steps(scores - lowest.repeat(np.diff(offsets)), tops)
        if (n_totals := self._marks[tops].sum() + 1) > _MOST_TOTALS:
            raise TooLargeError(
                f"These items have {n_totals:,} possible totals, past the limit of "
                f"{_MOST_TOTALS:,}. Name the items of one form."
            )
        self.values = lowest.sum() + np.arange(n_totals) * step / parts
        self.has_bands = bool((shares < 1).any())

    def chances(self, abilities: Floats, parameters: Floats | None = None) -> Floats:
        """[total, ability]."""
        offsets, _, outcomes, shares = self._scores
        logs = self.family.log_table(
            self.parameters if parameters is None else parameters, abilities
        )
        chances = np.exp(logs[outcomes]) * shares[:, None]
        return total_score_chances(offsets, chances, self._marks, np.arange(self.family.n_items))

    def index(self, kept: Array) -> pd.Index:
        values = self.values[kept]
        return pd.Index(
            values.astype(np.int64) if (values % 1 == 0).all() else values, name="score"
        )


def items_on_test(calibration: Calibration, item_ids: Any) -> Array:
    """The codes of these items, or by default of those that were on the test."""
    if item_ids is None:
        return np.flatnonzero(calibration.facts.is_on_test)
    ids = listed(item_ids, "items").drop_duplicates()
    if not len(items := calibration.items.encode(ids)) or UNSEEN in items:
        raise ValueError(f"items must be known to the model; got {ids[items < 0].tolist()[:3]}.")
    return items


def warn_of_choice(calibration: Calibration) -> None:
    """For what takes everybody to have sat the whole test."""
    answered, n_items = calibration.facts.answers_each, calibration.facts.is_on_test.sum()
    if 0 < answered < _NEARLY_ALL * n_items:
        warn(
            f"The totals are over all {n_items:,} items, but the average user answered only "
            f"{answered:.3g}. If there were several papers or a choice of questions, name one "
            "paper's items with items=. If blanks are wrong, read the file with blank='wrong'."
        )


def spanning(population: Normal, density: Floats | None = None) -> tuple[Floats, Floats]:
    """Closely spaced abilities, and the share of the users at each.

    `density` has those shares at the nodes of a grid with that centre and unit, if not normal.
    """
    shares = np.exp(-(_FINE**2) / 2) if density is None else np.interp(_FINE, NODES, density)
    return population.mean + population.sd * _FINE, shares / shares.sum()


def score_table(
    calibration: Calibration, item_ids: Any, cohort: Normal, method: str, scale: Any
) -> pd.DataFrame:
    """Ability and its error, given only the total on these items."""
    check_choice("method", method, ["eap", "wle"])
    if len(scale := check_numbers("scale", scale)) != 2 or scale[1] <= 0:
        raise ValueError(
            f"scale is an origin and a positive unit, such as (500, 100); got {scale}."
        )
    totals = Totals(calibration, items_on_test(calibration, item_ids))

    def with_ability(population: Normal) -> Floats:
        """The joint chances: [total, ability]."""
        abilities, shares = spanning(population)
        return totals.chances(abilities) * shares

    population = calibration.population.pooled
    joint, abilities = with_ability(population), spanning(population)[0]
    possible = np.flatnonzero(joint.sum(axis=1) > 0)
    share = joint[possible].sum(axis=1)
    posterior = joint[possible] / share[:, None]
    mean = posterior @ abilities
    if totals.has_bands:  # a band's even spread is only a guess
        mean = isotonic_regression(mean, weights=share).x
    error = np.sqrt((posterior * (abilities - mean[:, None]) ** 2).sum(axis=1))
    error = population.sd * honest_error(
        (mean - population.mean) / population.sd, error / population.sd
    )
    if method == "wle":
        mean, error = _weighted_likelihood(totals, possible, population)
    mean, error = scale[0] + scale[1] * mean, scale[1] * error
    if cohort != population:
        share = with_ability(cohort)[possible].sum(axis=1)
    percentile = 100 * (share.cumsum() - share / 2)
    return pd.DataFrame(
        {"ability": mean, "ability_se": error, "percentile": percentile}, totals.index(possible)
    )


def _weighted_likelihood(
    totals: Totals, possible: Array, population: Normal
) -> tuple[Floats, Floats]:
    """The ability that maximises P(total) * sqrt(the total's information) (Warm 1989)."""
    abilities, step = np.linspace(-_WIDEST, _WIDEST, 1201, retstep=True)
    abilities, step = (
        population.mean + abilities * max(population.sd, 1),
        step * max(population.sd, 1),
    )
    chances = totals.chances(abilities)[possible].clip(min=1e-300)
    logs = np.log(chances)
    information = (chances * np.gradient(logs, step, axis=1) ** 2).sum(axis=0).clip(min=1e-300)
    logs += np.log(information) / 2
    best = logs[:, 1:-1].argmax(axis=1) + 1
    below, at, above = (logs[np.arange(len(best)), best + side] for side in (-1, 0, 1))
    past = (above - below) / (2 * (2 * at - above - below)).clip(min=1e-12)  # a parabola's top
    found = np.maximum.accumulate(abilities[best] + step * past.clip(-1, 1))
    return found, np.interp(found, abilities, information) ** -0.5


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

    `chances` is [outcome, ability], and `marks` holds whole numbers from 0 by outcome. The halves
    of a long test are convolved, without the chances that would only slow that down.
    """
    if len(items) > _LONGEST_RECURSION:
        halves = (
            total_score_chances(offsets, chances, marks, half).T
            for half in np.array_split(items, 2)
        )
        first, second = (np.where(half > 1e-150, half, 0).copy("C") for half in halves)
        return np.column_stack(list(map(np.convolve, first, second)))
    totals = np.ones((1, chances.shape[1]))
    for item in items.tolist():
        outcomes = range(offsets[item], offsets[item + 1])
        grown = np.zeros((len(totals) + marks[outcomes[-1]], chances.shape[1]))
        for outcome in outcomes:
            grown[marks[outcome] : marks[outcome] + len(totals)] += totals * chances[outcome]
        totals = grown
    return totals
