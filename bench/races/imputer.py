"""`KNNImputer.fit_transform` beside scikit-learn's and faiss-imputer's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import impute

import fastcf
from bench import data
from bench.races import Race, race
from fastcf.arrays import Floats
from fastcf.reference.neighbours.knn import distances

TABLES = "flchain", "apipop", "pollution"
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


def enter(label: str, *arguments: Any, slow: bool = True) -> None:
    race("imputer", label, "scikit-learn", *arguments, slow=slow)(imputer)


for name in TABLES:
    enter(f"`{name}`", partial(data.scaled_table, name), 5, False)
enter("Eedi, 542 x 1,774, k = 11", lambda: data.wide(data.eedi("train")), 11, True)
enter("Eedi transposed, k = 11", lambda: data.wide(data.eedi("train")).T.copy(), 11, True)
for *shape, missing in [
    (10_000, 50, 0.2),
    (500, 5000, 0.2),
    (20_000, 8, 0.2),
    (5000, 50, 0.9),
    (10, 3, 0.2),
]:
    enter(
        f"Gaussian {shape[0]:,} x {shape[1]:,}, {missing:.0%} missing",
        lambda shape=shape, missing=missing: data.gaussian(*shape, missing),
        5,
        False,
        slow=shape[0] > 10,
    )


def against_faiss(make: Callable[[], Floats], of_one_row: bool = False) -> Race:
    matrix, peer = make(), pytest.importorskip("faiss_imputer").FaissImputer
    peer = peer(n_neighbors=5, donor_policy="available")
    rows = matrix[np.isnan(matrix).any(axis=1)][:1] if of_one_row else matrix

    def check(ours: Floats, theirs: Floats) -> str:
        is_equal = np.isclose(ours, theirs, atol=1e-4)[np.isnan(rows)]
        assert is_equal.mean() > 0.99
        return "equal" if is_equal.all() else f"equal on {is_equal.mean():.1%} of gaps"

    if of_one_row:
        ours, theirs = fastcf.KNNImputer().fit(matrix), peer.fit(matrix)
        return Race(lambda _: ours.transform(rows), lambda: theirs.transform(rows), check)
    return Race(
        lambda threads: fastcf.KNNImputer(n_jobs=threads).fit_transform(matrix),
        lambda: peer.fit_transform(matrix),
        check,
    )


for name in TABLES:
    table = partial(data.scaled_table, name)
    race("imputer", f"`{name}`, against the fastest peer", "faiss-imputer", table)(against_faiss)
    race("imputer", f"One row of `{name}`", "faiss-imputer", table, True)(against_faiss)
race(
    "imputer", "Gaussian 10,000 x 50, against the fastest peer", "faiss-imputer",
    lambda: data.gaussian(10_000, 50, 0.2), slow=True,
)(against_faiss)  # fmt: skip


@race("imputer", "Five factors, 3,000 x 50 over 30,000 x 50", "ten times the rows", slow=True)
def growth() -> Race:
    small, large = data.factors(3000), data.factors(30_000)

    def check(ours: Floats, theirs: Floats) -> str:
        for matrix, filled in (small, ours), (large, theirs):
            assert_allclose(filled[:50], impute.KNNImputer().fit(matrix).transform(matrix[:50]))
        return "50 rows of each equal scikit-learn's"

    def fill(matrix: Floats, threads: int | None = None) -> Floats:
        return fastcf.KNNImputer(n_jobs=threads).fit_transform(matrix)

    return Race(lambda threads: fill(small, threads), lambda: fill(large), check, lambda: None)
