import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import impute, metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastcf import KNNImputer, nan_euclidean_distances
from fastcf.reference.neighbours import knn as reference

nan = np.nan


def matrix(seed, levels=None):
    """A random shape and share of gaps, of normal values or of a few whole numbers."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([3, 33, 150, 700]), rng.choice([2, 9, 64, 70, 140])
    values = rng.normal(size=shape) if levels is None else 1.0 * rng.integers(levels, size=shape)
    values[rng.random(shape) < rng.choice([0.03, 0.3, 0.9])] = nan
    values[0] = np.nan_to_num(values[0]) if levels else rng.normal(size=shape[1])
    return values, int(rng.choice([1, 2, 5, 40, 300]))


@parametrize_with_checks([KNNImputer(), KNNImputer(weights="distance", add_indicator=True)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d * d)])
@pytest.mark.parametrize("seed", range(16))
def test_untied_data_gives_scikit_learns_result(seed, weights):
    X, k = matrix(seed)
    new = np.where(
        np.isnan(X[::-3]), nan, np.random.default_rng(seed).normal(size=X[::-3].shape) + 0.1
    )
    ours, theirs = (
        kind(n_neighbors=k, weights=weights) for kind in (KNNImputer, impute.KNNImputer)
    )
    assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-5)
    assert_allclose(ours.transform(new), theirs.transform(new), atol=1e-5)


@pytest.mark.parametrize("levels", [2, 4])
@pytest.mark.parametrize("seed", range(16))
def test_ties_are_shared_whatever_the_order_of_the_rows(seed, levels):
    X, k = matrix(seed, levels)
    filled = KNNImputer(n_neighbors=k).fit_transform(X)
    assert_allclose(filled, reference.knn_impute(X, k), atol=1e-12)
    order = np.random.default_rng(seed).permutation(len(X))
    assert_allclose(KNNImputer(n_neighbors=k).fit_transform(X[order]), filled[order], atol=1e-12)


@pytest.mark.parametrize("levels", [2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_both_libraries_lie_within_what_a_tie_allows(seed, levels):
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((60, 12)) < 0.3, nan, rng.integers(levels, size=(60, 12)))
    results = [kind().fit_transform(X) for kind in (KNNImputer, impute.KNNImputer)]
    distance, n_untied = reference.distances(X, X), 0
    for row, column in np.argwhere(np.isnan(X)):
        donors = ~np.isnan(X[:, column] + distance[row])
        values, near = X[donors, column], distance[row, donors]
        low, high = (values[np.lexsort((sign * values, near))[:5]].mean() for sign in (1, -1))
        assert all(low - 1e-12 <= result[row, column] <= high + 1e-12 for result in results)
        n_untied += low == high
    assert 0 < n_untied < np.isnan(X).sum()


@pytest.mark.parametrize("levels", [None, 2])
@pytest.mark.parametrize("seed", range(8))
def test_distances_are_scikit_learns(seed, levels):
    X = matrix(seed, levels)[0]
    for Y in None, X[::2]:
        expected = metrics.nan_euclidean_distances(X, Y, squared=True)
        ours = nan_euclidean_distances(X, Y, squared=True)
        assert_allclose(ours, expected, atol=1e-9)
        assert_allclose(nan_euclidean_distances(X, Y), np.sqrt(ours))


@pytest.mark.parametrize(
    ("X", "options", "expected"),
    [
        pytest.param([[1, nan], [nan, nan], [3, nan]], {}, [[1], [2], [3]], id="empty column"),
        pytest.param(
            [[1, nan], [3, nan]], {"keep_empty_features": True}, [[1, 0], [3, 0]], id="kept"
        ),
        pytest.param([[1], [nan], [5]], {}, [[1], [3], [5]], id="one column"),
        pytest.param([[1, nan], [nan, 2], [nan, 6]], {}, [[1, 4], [1, 2], [1, 6]], id="no overlap"),
        pytest.param([[1, nan], [2, 3], [9, 5]], {}, [[1, 4], [2, 3], [9, 5]], id="few donors"),
        pytest.param([[1, nan], [2, 3], [nan, 50]], {}, [[1, 3], [2, 3], [2, 50]], id="stranger"),
        pytest.param(
            [[1, nan], [1, 3], [2, 9]], {"weights": "distance"}, [[1, 3], [1, 3], [2, 9]], id="zero"
        ),
        pytest.param([[1, -1], [2, 3]], {"missing_values": -1}, [[1, 3], [2, 3]], id="marker"),
        pytest.param(
            [[1, 0], [1, 1], [0, 1]], {"missing_values": 0}, np.ones((3, 2)), id="marker 0"
        ),
        pytest.param(
            [[1, nan], [2, 3]], {"add_indicator": True}, [[1, 3, 1], [2, 3, 0]], id="indicator"
        ),
    ],
)
def test_edge_cases(X, options, expected):
    assert_array_equal(KNNImputer(**options).fit_transform(X), expected)
    assert_allclose(impute.KNNImputer(**options).fit_transform(X), expected)


def test_large_nearly_equal_rows_keep_their_distances():
    X = 1e8 + np.array([[0, 0, nan], [0.25, 0, 1], [0, 0.5, 2]])
    assert_array_equal(nan_euclidean_distances(X, squared=True)[0], [0, 1.5 / 16, 1.5 / 4])
    assert KNNImputer(n_neighbors=1).fit_transform(X)[0, 2] == 1e8 + 1


@pytest.mark.parametrize("function", [KNNImputer().fit_transform, nan_euclidean_distances])
def test_infinity_is_refused(function):
    with pytest.raises(ValueError, match="infinity"):
        function([[1, np.inf], [nan, 2]])


@pytest.mark.parametrize("levels", [None, 2])
@pytest.mark.parametrize("copy", [True, False])
def test_layout_and_precision_make_no_difference(levels, copy):
    X = matrix(5, levels)[0].astype(np.float32).astype(float)
    expected, frozen = KNNImputer().fit_transform(X), X.copy()
    frozen.flags.writeable = False
    for given in frozen, np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], X.astype(np.float32):
        filled = KNNImputer(copy=copy).fit_transform(given)
        assert_allclose(filled, expected, atol=1e-6)
        assert filled.dtype == given.dtype
        assert np.isnan(given).any() == (copy or given is frozen)


def test_a_callable_metric():
    def manhattan(x, y, missing_values):
        return np.nansum(np.abs(x - y)) + 1e-3 * np.nansum(y)

    X = np.where(np.eye(12, 5), nan, np.random.default_rng(0).random((12, 5)))
    options = {"metric": manhattan, "weights": "distance", "n_neighbors": 3}
    assert_allclose(
        KNNImputer(**options).fit_transform(X), impute.KNNImputer(**options).fit_transform(X)
    )


def test_frames_pipelines_and_pickles():
    frame = pd.DataFrame({"a": [1, nan, 3, 4], "b": nan, "c": [2, 4, 7, nan]}, index=list("wxyz"))
    ours, theirs = (
        make_pipeline(kind(n_neighbors=2, add_indicator=True), StandardScaler())
        .set_output(transform="pandas")
        .fit(frame)
        for kind in (KNNImputer, impute.KNNImputer)
    )
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(ours)).transform(frame), theirs.transform(frame)
    )


@pytest.mark.parametrize("levels", [None, 2])
def test_threads_change_nothing_and_all_distances_are_never_held(levels):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 12)) if levels is None else rng.integers(2, size=(5000, 12))
    X = np.where(rng.random(X.shape) < 0.2, nan, X)
    expected = KNNImputer(n_jobs=8).fit_transform(X)
    tracemalloc.start()
    filled = KNNImputer(n_jobs=1).fit_transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(filled, expected)
    assert peak < 8 * len(X) ** 2 / 10


@pytest.mark.parametrize(
    "options", [{"n_neighbors": 0}, {"weights": "near"}, {"metric": "l1"}, {"n_jobs": 0}]
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        KNNImputer(**options).fit([[1.0]])


def test_distances_that_cannot_fit_are_refused():
    with pytest.raises(ValueError, match="GB of memory"):
        nan_euclidean_distances(np.zeros((3_000_000, 1)))


def test_progress_can_be_asked_for(capsys):
    KNNImputer(progress=True).fit_transform([[1, nan], [2, 3]])
    assert "Imputing" in capsys.readouterr().err


def test_callable_weights_see_no_more_neighbours_than_a_column_has():
    X = [[1, 2, 1], [2, nan, 3], [4, 5, nan], [9, 7, 8]]
    options = {"weights": lambda d: np.exp(-d) / np.exp(-d).sum(axis=1, keepdims=True)}
    filled = KNNImputer(**options).fit_transform(X)
    assert filled[1, 1] == pytest.approx(2.980, abs=1e-3)
    assert_allclose(filled, impute.KNNImputer(**options).fit_transform(X))


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1.0 + np.isinf(d)])
def test_an_infinitely_far_donor_comes_last_and_counts(weights):
    def metric(x, y, missing_values):
        return np.inf if abs(x[0] - y[0]) > 2 else abs(x[0] - y[0])

    X = [[0, nan], [1, 10], [2, 20], [9, 90], [40, nan]]
    options = {"metric": metric, "weights": weights, "n_neighbors": 3}
    filled = KNNImputer(**options).fit_transform(X)
    assert_allclose(filled[0], impute.KNNImputer(**options).fit(X).transform(X[:1])[0])
    assert filled[4, 1] == pytest.approx(40)


@pytest.mark.parametrize("offset", [0, 20, 100_000])
def test_decimals_tie_as_whole_numbers_do(offset):
    X = np.array([[0.1, 0], [0.3, 10], [0.2, nan]]) + np.array([offset, 0])
    assert KNNImputer(n_neighbors=1).fit_transform(X)[2, 1] == 5
    for seed in range(8):
        whole, k = matrix(seed, levels=4)
        filled = KNNImputer(n_neighbors=k).fit_transform(whole / 10 + offset)
        assert_allclose((filled - offset) * 10, reference.knn_impute(whole, k), atol=1e-6)


def test_distances_that_barely_differ_do_not_tie():
    X = [[1, 0], [3 + 1e-13, 10], [2, nan]]
    assert KNNImputer(n_neighbors=1).fit_transform(X)[2, 1] == 0


def test_weights_that_return_none_are_equal_weights():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((40, 6)) < 0.2, np.nan, rng.normal(size=(40, 6)))
    found = KNNImputer(weights=lambda distances: None).fit_transform(X)
    np.testing.assert_allclose(found, KNNImputer().fit_transform(X))
