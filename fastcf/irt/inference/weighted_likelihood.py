"""Warm's estimate of ability, which is not drawn towards the population's mean."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from fastcf.arrays import Floats
from fastcf.irt.fit.expectation import Point
from fastcf.kernels.runtime.threads import balanced_spans, even_spans
from fastcf.numerics import falling_root

_SEARCHED = np.linspace(-9, 9, 184)  # in the grid's units
_CUBIC = np.linalg.inv(np.vander([-1.0, 0, 1, 2]))  # from four values to the powers' coefficients
_NUDGE = 1e-5
_MOST_OUTCOMES = 20_000  # past this, a few users at a time get tables of just their own items


def weighted_likelihood(point: Point, evidence: csr_array) -> tuple[Floats, Floats]:
    """Warm's (1989) estimates and their errors, from [user, outcome]. NaN with no answers.

    They solve  d log L / d ability + J / (2 I) = 0,  where I is the information, and J is the sum
    of P' P'' / P over the categories. The error follows from the slope of the left side.
    """
    family, items, population = point
    if family.n_outcomes <= _MOST_OUTCOMES:
        return _weighted_likelihood(point, evidence)
    parts = []
    for first, last in balanced_spans(np.diff(evidence.indptr) + 1, _MOST_OUTCOMES // 4):
        met = np.union1d(family.item_of_outcome[evidence[first:last].indices], [0])
        own = Point(family.select(met), items[:, met], population)
        parts.append(_weighted_likelihood(own, evidence[first:last][:, family.outcomes_of(met)]))
    ability, error = np.concatenate(parts, axis=1)
    return ability, error


def _weighted_likelihood(point: Point, evidence: csr_array) -> tuple[Floats, Floats]:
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

    estimates = np.empty((2, evidence.shape[0]))
    for first, last in even_spans(evidence.shape[0], 5000):
        slope, information, third = (evidence[first:last] @ table for table in tables)
        position, fall = _highest_root(slope + third / (2 * information.clip(1e-300)))
        estimates[0, first:last] = np.interp(position, np.arange(len(abilities)), abilities)
        error = np.sqrt((abilities[1] - abilities[0]) / fall.clip(1e-12))
        is_at_end = np.minimum(position - 1, len(abilities) - 2 - position) < 1e-3
        estimates[1, first:last] = np.where(is_at_end, population.grid.unit * _SEARCHED[-1], error)
    ability, error = np.where(np.diff(evidence.indptr) > 0, estimates, np.nan)
    return ability, error


def _highest_root(slopes: Floats) -> tuple[Floats, Floats]:
    """Where each row's integral peaks, in steps, by a cubic; and how fast the row falls there."""
    rows, last = np.arange(len(slopes)), slopes.shape[1] - 3
    left = (slopes.cumsum(axis=1)).argmax(axis=1).clip(1, last)
    stencil = rows[:, None], left[:, None] + np.arange(-1, 3)
    cubic = _CUBIC @ slopes[stencil].T
    t = falling_root(partial(np.polyval, cubic), np.zeros(len(rows)), np.ones(len(rows)))
    return left + t, -np.polyval(cubic[:3] * [[3], [2], [1]], t)
