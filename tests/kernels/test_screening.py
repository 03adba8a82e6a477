"""The screen must never change a result, however hard the data is on them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import impute

from fastcf import KNNImputer
from fastcf.kernels.neighbours import imputation
from fastcf.reference.neighbours import knn as reference

KINDS = {
    "normal": lambda x: x,
    "few levels": lambda x: x.round().clip(-1, 2),
    "decimals": lambda x: (2 * x).round() / 10,
    "far from zero": lambda x: x + 1e9,
    "far clusters": lambda x: x + 1e7 * (np.arange(len(x)) % 3)[:, None],
    "clusters that blur": lambda x: x + 1e6 * (np.arange(len(x)) % 2)[:, None],
    "mixed scales": lambda x: x * np.geomspace(1e-6, 1e6, x.shape[1]),
    "heavy tails": lambda x: x**9,
    "tiny": lambda x: x * 1e-22,
    "factors": lambda x: x[:, :2] @ x[:2] + x / 5,
    "outliers": lambda x: np.where(x > 3.3, 50 * x, x),
    "copies": lambda x: x[np.arange(len(x)) % 7],
}


def matrix(kind, n_columns, missing):
    rng = np.random.default_rng(n_columns)
    values = KINDS[kind](rng.normal(size=(900, n_columns)))
    return np.where(rng.random(values.shape) < missing, np.nan, values)


@pytest.fixture
def screened(monkeypatch):
    """Screens a matrix of any size, and lists the calls."""
    calls, kernel = [], imputation.screened_donors
    monkeypatch.setattr(imputation, "screened_donors", lambda *given: calls.append(kernel(*given)))
    monkeypatch.setattr(imputation, "_DONORS_FOR_A_NEIGHBOUR", 0)
    return calls


@pytest.mark.parametrize(("n_columns", "missing"), [(3, 0.3), (12, 0.6), (70, 0.1), (130, 0.2)])
@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_what_exact_distances_give(kind, n_columns, missing, screened, monkeypatch):
    X, imputer = matrix(kind, n_columns, missing), KNNImputer(n_neighbors=3, weights="distance")
    filled = imputer.fit_transform(X)
    assert screened
    one_way = imputer.transform(X)
    monkeypatch.setattr(imputation, "_screening_pays", lambda *_: False)
    for ours in filled, one_way:
        assert_allclose(ours, imputer.transform(X), rtol=1e-7, atol=1e-12 * np.nanmedian(abs(X)))


def test_it_matches_the_reference(screened):
    X = matrix("few levels", 12, 0.3)
    assert_allclose(KNNImputer().fit_transform(X), reference.knn_impute(X, 5), atol=1e-12)
    assert screened


def test_values_past_single_precision_are_not_screened(screened):
    X = matrix("normal", 12, 0.3)
    filled = KNNImputer().fit_transform(X * 2.0**150)
    assert not screened
    assert_allclose(filled, KNNImputer().fit_transform(X) * 2.0**150)


@pytest.mark.parametrize("kind", ["normal", "factors"])
def test_rows_of_another_matrix(kind, screened):
    X = matrix(kind, 30, 0.2)
    filled = KNNImputer().fit(X[:700]).transform(X[700:])
    assert_allclose(filled, impute.KNNImputer().fit(X[:700]).transform(X[700:]))
    assert screened


@pytest.mark.parametrize("kind", ["normal", "factors", "few levels"])
@pytest.mark.parametrize("n_complete", [200, 600])
def test_it_gives_one_result_on_any_threads(kind, n_complete, screened):
    X = np.vstack([matrix(kind, 30, 0.2), -matrix(kind, 30, 0)[:n_complete], [np.nan] * 30])
    filled = KNNImputer(n_jobs=1).fit_transform(X)
    assert screened
    assert_allclose(filled, reference.knn_impute(X, 5), atol=1e-12)
    assert (filled == KNNImputer(n_jobs=5).fit_transform(X)).all()
