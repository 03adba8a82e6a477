"""Small numerical steps that several analyses share."""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize.elementwise import find_root
from scipy.stats import false_discovery_control

from fastcf.arrays import Array, Floats
from fastcf.checks import check_choice

FLAGS = True, False, np.True_, np.False_


def check_flag(name: str, value: Any) -> None:
    check_choice(name, value, FLAGS)


def check_numbers(name: str, values: Any) -> Floats:
    """Return `values`, which must be a finite number or a sequence of them, as an array."""
    with suppress(TypeError, ValueError):
        numbers = np.atleast_1d(np.asarray(values, float))
        if numbers.ndim == 1 and np.isfinite(numbers).all():
            return numbers
    raise ValueError(f"{name} must be a finite number, or a sequence of them.")


def benjamini_hochberg(p_values: Floats, false_discovery_rate: float) -> Array:
    """Which tests to reject. A NaN is no test."""
    is_test, rejected = ~np.isnan(p_values), np.zeros(len(p_values), bool)
    rejected[is_test] = false_discovery_control(p_values[is_test]) <= false_discovery_rate
    return rejected


def rank_bins(
    values: Floats, n_bins: Any, groups: Array | None = None, ties: str = "average"
) -> Array:
    """Each value's bin, counted from 0, when its group is cut into `n_bins` of about equal size.

    `n_bins` is one number, or one for each value. `ties` is as in pandas' `rank`: equal values
    stay together, unless it is "first". A bin may be left empty.
    """
    groups = np.zeros(len(values), np.intp) if groups is None else groups
    ranks = pd.Series(values.round(9)).groupby(groups).rank(ties).to_numpy()
    below = ranks - (0.5 if ties == "average" else 1)
    return (below * n_bins // np.bincount(groups)[groups]).astype(np.intp)


def falling_root(function: Callable[[Floats], Array], low: Floats, high: Floats) -> Floats:
    """Where each entry of an elementwise `function` falls through 0, or else the nearer bound."""
    trial = np.array(low, float)

    def of_unsettled(x: Floats, places: Array) -> Floats:
        trial.flat[places] = x
        return function(trial).ravel()[places]

    places = np.arange(trial.size).reshape(trial.shape)
    found = find_root(of_unsettled, (low, high), args=(places,), tolerances={"xatol": 1e-9})
    return np.where(found.success, found.x, np.where(found.f_bracket[0] > 0, high, low))


def wilson_interval(share: Floats, n: Floats, z: Floats | float) -> Floats:
    """[low or high, ...] for a share of `n` trials, where `z` is the normal quantile."""
    centre, reach = (
        share + z**2 / (2 * n),
        z * np.sqrt(share * (1 - share) / n + (z / (2 * n)) ** 2),
    )
    return (np.stack([centre - reach, centre + reach]) / (1 + z**2 / n)).clip(0, 1)


def add(parts: list[Any]) -> Any:
    """The sum of numbers or arrays, or of tuples of them, field by field."""
    first, *others = parts
    if isinstance(first, tuple):
        sums = [add(list(field)) for field in zip(*parts, strict=True)]
        return first._make(sums) if hasattr(first, "_make") else tuple(sums)
    return reduce(operator.iadd, others[1:], first + others[0]) if others else first


def ramp(value: float, start: float, end: float) -> float:
    """0 up to `start`, and 1 from `end`: a weight that stands in for a test, with no cliff."""
    return float(np.clip((value - start) / (end - start), 0, 1))
