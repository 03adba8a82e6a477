"""Filling a whole table's gaps from the nearest rows, with a check of how well that works."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats

_HIDDEN, _MOST_HIDDEN = 0.1, 1000  # of a column's values
_FEWEST_TO_JUDGE = 10


def filled(
    numbers: pd.DataFrame, impute: Callable[[Floats], Floats]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table with no gaps; and for each column that had some, the errors on hidden values.

    Every column has a value. Distances are in standard deviations, so that no unit outweighs the
    others. Where the nearest rows do worse than the mean, their fills are drawn towards it.
    """
    values = numbers.to_numpy(float)
    is_gap, largest = np.isnan(values), np.nanmax(np.abs(values), axis=0).clip(min=1e-300)
    mean, spread = (largest * f(values / largest, axis=0) for f in (np.nanmean, np.nanstd))
    unit = np.where(spread > 0, spread, 1)
    standard, is_binary = (values - mean) / unit, (np.isin(values, (0, 1)) | is_gap).all(axis=0)

    def in_own_units(fills: Floats) -> Floats:
        fills = mean + unit * fills
        return np.where(is_binary, fills >= 0.5, fills)

    def error(fills: Floats) -> Floats:
        missed = np.where(is_hidden, (in_own_units(fills) - values) / unit, 0)
        return np.sqrt((missed**2).sum(axis=0) / np.where(n_hidden, n_hidden, np.nan))

    is_hidden = _hidden(is_gap)
    n_hidden, truth = is_hidden.sum(axis=0), np.where(is_hidden, standard, 0)
    guesses = is_hidden * impute(np.where(is_hidden, np.nan, standard))
    of_mean = error(0 * guesses)
    is_worse = (error(guesses) > of_mean) & (n_hidden >= _FEWEST_TO_JUDGE)
    slope = (guesses * truth).sum(axis=0) / (guesses**2).sum(axis=0).clip(min=1e-300)
    trust = np.where(is_worse, slope.clip(0, 1) * ~is_binary, 1)

    fills = in_own_units(trust * impute(standard))
    columns = {"gaps": is_gap.sum(axis=0), "error": error(trust * guesses), "of_mean": of_mean}
    errors = pd.DataFrame(columns | {"trust": trust}, numbers.columns)
    return numbers.mask(is_gap, fills), errors[is_gap.any(axis=0)]


def _hidden(is_gap: Array) -> Array:
    """Some known cells of each column that has gaps."""
    is_hidden, rng = np.zeros_like(is_gap), np.random.default_rng(0)
    for column in np.flatnonzero(is_gap.any(axis=0)):
        known = np.flatnonzero(~is_gap[:, column])
        n = min(round(_HIDDEN * len(known)), _MOST_HIDDEN)
        is_hidden[rng.choice(known, n, replace=False), column] = True
    return is_hidden
