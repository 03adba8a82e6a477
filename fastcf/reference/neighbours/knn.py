"""Nearest neighbours over dense matrices with NaN."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]


def mean_matrix(
    rows: Integers, columns: Integers, values: Integers, counts: Integers, shape: tuple[int, int]
) -> Floats:
    """Each pair's counted mean, and NaN where nothing is counted."""
    pairs, size = np.ravel_multi_index((rows, columns), shape), shape[0] * shape[1]
    with np.errstate(invalid="ignore"):
        means = np.bincount(pairs, values * counts, size) / np.bincount(pairs, counts, size)
    return means.reshape(shape)


def distances(receivers: Floats, donors: Floats) -> Floats:
    """The mean squared difference over shared columns, and NaN where there are none."""
    x_seen, y_seen = 1.0 * ~np.isnan(receivers), 1.0 * ~np.isnan(donors)
    x, y = np.nan_to_num(receivers), np.nan_to_num(donors)
    squares = (x * x) @ y_seen.T + x_seen @ (y * y).T - 2 * (x @ y.T)
    with np.errstate(invalid="ignore"):
        return squares.clip(min=0) / (x_seen @ y_seen.T)


def shared_means(distance: Floats, values: Floats, ks: Sequence[int]) -> Floats:
    """[index of k, receiver]: the mean of the k nearest `values` with ties shared, or NaN."""
    ordered = np.sort(distance, axis=1)
    available = np.isfinite(distance).sum(axis=1)
    means = np.empty((len(ks), len(distance)))
    for index, k in enumerate(ks):
        places = np.minimum(k, available)
        kth = np.take_along_axis(ordered, places[:, None] - 1, axis=1)
        nearer, tied = distance < kth, distance == kth
        n_tied, left = tied.sum(axis=1), places - nearer.sum(axis=1)
        with np.errstate(invalid="ignore"):
            means[index] = ((nearer @ values) * n_tied + left * (tied @ values)) / (places * n_tied)
    return means


def knn_predict(matrix: Floats, rows: Integers, columns: Integers, ks: Sequence[int]) -> Floats:
    """[index of k, pair] for the given pairs, and NaN where no donor counts."""
    distance = distances(matrix, matrix).round(11)  # repeats' means are inexact, and must still tie
    out = np.full((len(ks), len(rows)), np.nan)
    order = np.argsort(columns, kind="stable")
    distinct, starts = np.unique(columns[order], return_index=True)
    for column, pairs in zip(distinct, np.split(order, starts[1:]), strict=True):
        donors = np.flatnonzero(~np.isnan(matrix[:, column]))
        if len(donors):
            between = distance[np.ix_(rows[pairs], donors)]
            out[:, pairs] = shared_means(between, matrix[donors, column], ks)
    return out


def knn_impute(matrix: Floats, k: int) -> Floats:
    """The matrix with each gap filled, by the column's mean where no donor counts."""
    distance, filled = distances(matrix, matrix), matrix.copy()
    for column, values in enumerate(matrix.T):
        gaps = np.isnan(values)
        if not gaps.all():
            means = shared_means(distance[gaps][:, ~gaps], values[~gaps], [k])[0]
            filled[gaps, column] = np.nan_to_num(means, nan=values[~gaps].mean())
    return filled
