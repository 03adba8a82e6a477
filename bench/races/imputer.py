"""`KNNImputer.fit_transform` beside scikit-learn's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.testing import assert_allclose
from sklearn import impute

import fastcf
from bench import data
from bench.races import Race, race
from fastcf.arrays import Floats
from fastcf.reference.neighbours.knn import distances

_ROWS_TO_WARM_UP = 3000


def untied(matrix: Floats, k: int) -> Any:
    """A mask of the cells whose k-th and next donors are not equally far."""
    distance, mask = distances(matrix, matrix), np.ones(matrix.shape, bool)
    for column, seen in enumerate(~np.isnan(matrix.T)):
        if seen.sum() > k:
            nearest = np.sort(distance[:, seen], axis=1)
            mask[:, column] = seen | (nearest[:, k - 1] != nearest[:, k])
    return mask


def imputer(make: Callable[[], Floats], k: int, has_ties: bool) -> Race:
    matrix = make()

    def check(ours: Floats, theirs: Floats) -> str:
        cells = untied(matrix, k) if has_ties else np.ones(ours.shape, bool)
        assert cells[np.isnan(matrix)].mean() > 0.3
        assert_allclose(ours[cells], theirs[cells], atol=1e-9)
        return (
            f"equal on the {cells[np.isnan(matrix)].mean():.0%} of gaps without a tie"
            if has_ties
            else "equal"
        )

    return Race(
        lambda threads: fastcf.KNNImputer(n_neighbors=k, n_jobs=threads).fit_transform(matrix),
        lambda: impute.KNNImputer(n_neighbors=k).fit_transform(matrix),
        check,
        warm_up=lambda: impute.KNNImputer(n_neighbors=k).fit_transform(matrix[:_ROWS_TO_WARM_UP]),
    )


def enter(label: str, target: float, *arguments: Any, slow: bool = True) -> None:
    race("imputer", label, "scikit-learn", target, *arguments, slow=slow)(imputer)


enter("Eedi, 542 x 1,774, k = 11", 300, lambda: data.wide(data.eedi("train")), 11, True)
enter("Eedi transposed, k = 11", 100, lambda: data.wide(data.eedi("train")).T.copy(), 11, True)
for *shape, missing, target in [
    (10_000, 50, 0.2, 150),
    (500, 5000, 0.2, 1),
    (20_000, 8, 0.2, 1),
    (10_000, 50, 0.01, 1),
    (5000, 50, 0.9, 1),
    (10, 3, 0.2, 1),
]:
    enter(
        f"Gaussian {shape[0]:,} x {shape[1]:,}, {missing:.0%} missing",
        target,
        lambda shape=shape, missing=missing: data.gaussian(*shape, missing),
        5,
        False,
        slow=shape[0] > 10,
    )
