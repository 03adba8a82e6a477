"""Correlations between the residuals of pairs of items."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def closest_pairs(residuals: Floats, n: int, fewest: int) -> tuple[NDArray[np.integer], Floats]:
    """From a [user, item] matrix with NaN for gaps: each item's partners, and their measures."""
    seen, x = ~np.isnan(residuals) * 1.0, np.nan_to_num(residuals)
    count, sums, squares, products = seen.T @ seen, x.T @ seen, (x**2).T @ seen, x.T @ x
    with np.errstate(invalid="ignore", divide="ignore"):
        variances = squares - sums**2 / count
        correlation = (products - sums * sums.T / count) / np.sqrt(variances * variances.T)
        measures = np.dstack([count, correlation, products / np.sqrt((x**2).T @ x**2)])
    keys = np.where(np.triu(count >= fewest, 1), correlation * np.sqrt(count), -np.inf)
    partner = np.argsort(-keys, axis=1, kind="stable")[:, :n]
    found = np.take_along_axis(keys, partner, 1) > -np.inf
    measures = np.take_along_axis(measures, partner[:, :, None], 1)
    return np.where(found, partner, -1), np.where(found[:, :, None], measures, 0)
