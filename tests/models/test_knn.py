import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcf import KNN, UnseenIdsWarning, compare, evaluate
from fastcf.reference.neighbours import knn as reference

KS = [1, 6, 11, 16, 21, 26]
TIES_SHARED = {
    "user": ([0.633926, 0.677110, 0.688964, 0.676122, 0.668784, 0.650437], 11, 0.683319),
    "item": ([0.647756, 0.666243, 0.684025, 0.687553, 0.689670, 0.692916], 21, 0.680497),
}


@pytest.mark.parametrize("by", TIES_SHARED)
def test_accuracy_on_eedi(eedi, by):
    (train, valid, test), (on_valid, k, on_test) = eedi, TIES_SHARED[by]
    model = KNN(k, by=by).fit(train)
    assert model.score_neighbors(valid, n_neighbors=KS).round(6).tolist() == on_valid
    assert round(model.score(test), 6) == on_test


@pytest.mark.parametrize("by", ["user", "item"])
def test_it_imputes_the_matrix_of_mean_answers(by, train, held_out):
    log = pd.concat([train, train[:500].assign(correct=1), train[:200].assign(correct=0)])
    axes = ["user_id", "item_id"][:: 1 if by == "user" else -1]
    matrix = log.pivot_table("correct", *axes).to_numpy()
    expected = reference.knn_predict(matrix, *held_out[axes].to_numpy().T, [5])[0]
    assert_allclose(KNN(5, by=by).fit(log).predict_proba(held_out)[:, 1], expected)


def test_without_a_neighbour_it_takes_the_mean_of_the_columns_cells():
    pairs = [["alone", 0], ["a", 1], ["a", 1], ["a", 1], ["a", 1], ["b", 1]]
    model = KNN().fit(pairs, [1, 1, 0, 0, 0, 1])
    assert model.predict_proba([["alone", 1]])[0, 1] == (1 / 4 + 1) / 2


def test_score_neighbors_equals_a_model_for_each_k(train, held_out):
    asked, ks = pd.concat([held_out, held_out[:50].assign(user_id=-1)]), [9, 1, 10**6, 9]
    model = KNN().fit(train)
    scores = model.score_neighbors(asked, n_neighbors=ks)
    assert list(scores.items()) == [(k, KNN(k).fit(train).score(asked)) for k in ks]
    with pytest.warns(UnseenIdsWarning):
        assert model.score_neighbors(asked[-50:], n_neighbors=ks).nunique() == 1


@pytest.mark.parametrize("ks", [[], [0], [1.5], 5])
def test_score_neighbors_needs_a_list_of_counts(train, ks):
    with pytest.raises(ValueError, match="n_neighbors"):
        KNN().fit(train).score_neighbors(train, n_neighbors=ks)


def test_folding_in_a_user_predicts_as_a_refit_would(train, held_out):
    theirs, asked = train["user_id"] == 3, held_out[held_out["user_id"] == 3]
    folded = KNN().fit(train[~theirs]).fold_in(train[theirs])
    assert np.ptp(folded.predict_proba(asked)[:, 1]) > 0
    assert_array_equal(folded.predict_proba(asked), KNN().fit(train).predict_proba(asked))


@pytest.mark.parametrize("by", ["user", "item"])
def test_smoothing_adds_votes_at_the_columns_rate(by):
    """Of the three rows that have column 1, two share a column with the row that is asked about."""
    pairs = np.array([[0, 0], [1, 0], [1, 1], [2, 0], [2, 1], [3, 1]])
    flip = slice(None, None, 1 if by == "user" else -1)
    model = KNN(by=by, smoothing=3).fit(pairs[:, flip], [1, 1, 1, 0, 1, 0])
    rate = (2 + 5 * 5 / 8) / (3 + 5)
    assert model.predict_proba([[0, 1][flip]])[0, 1] == pytest.approx((2 + 3 * rate) / (2 + 3))


def test_smoothing_makes_shares_into_probabilities(train, held_out):
    plain, smooth = (KNN(3, smoothing=s).fit(train) for s in (0, 4))
    assert (
        evaluate(plain, held_out)["log_loss"] > np.log(2) > evaluate(smooth, held_out)["log_loss"]
    )
    assert smooth.score_neighbors(held_out, n_neighbors=[3])[3] == smooth.score(held_out)


def test_compare_smooths_it(log):
    assert compare(log, cv=2).loc["KNN", "log_loss"] < 0.65
