import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastcf import IRT, KNN, Bagging, GradientIRT, ItemMean
from fastcf.reference.bootstrap.counts import bootstrap_counts


@pytest.mark.parametrize(
    ("member", "tolerance"),
    [
        (KNN(), 1e-12),
        (KNN(by="item"), 1e-12),
        (IRT("rasch"), 1e-12),
        # Members start from other random values, so they agree only once they have converged.
        (GradientIRT(learning_rate=0.05, n_iter=600), 1e-3),
    ],
    ids=repr,
)
def test_it_equals_members_fitted_to_explicit_resamples(
    member, tolerance, train, held_out, monkeypatch
):
    # A plain fit would count a resample's copies once.
    monkeypatch.setattr("fastcf.irt.fit.repeat_correlation.allow_for", lambda fit: fit)
    log = train.sort_values(["user_id", "item_id"])
    seeds = np.random.default_rng(0).integers(2**63, size=18, dtype=np.uint64)  # two batches
    samples = (log.loc[log.index.repeat(counts)] for counts in bootstrap_counts(seeds, len(log)))
    rates = log.groupby("user_id")["correct"].transform("mean")
    asked = held_out[held_out["user_id"].isin(log["user_id"][rates.between(0.35, 0.65)])]
    chances = [clone(member).fit(sample).predict_proba(asked)[:, 1] for sample in samples]
    model = Bagging(member, 18, random_state=0).fit(log)
    assert_allclose(model.predict_proba(asked)[:, 1], np.mean(chances, axis=0), atol=tolerance)
    assert_allclose(model.predict_std(asked), np.std(chances, axis=0), atol=tolerance)


def test_a_list_weighs_its_models_equally():
    pairs, correct = [[0, 0]] * 3, [1] * 3  # every resample of these is the same
    low, high = (m.fit(pairs, correct).predict_proba(pairs)[0, 1] for m in (ItemMean(), KNN()))
    model = Bagging([ItemMean(), KNN()], 20).fit(pairs, correct)
    assert_allclose(model.predict_proba(pairs)[:, 1], (low + high) / 2)
    assert_allclose(model.predict_std(pairs), (high - low) / 2)


def test_compiled_members_share_one_copy_of_the_answers(train, held_out):
    model = Bagging([KNN(), GradientIRT()], 40).fit(train)
    for version in model, model.fold_in(held_out):
        assert [batch._answers is version._answers for batch in version._batches] == [True] * 6


def test_workers_do_not_change_the_result(train, held_out):
    model = Bagging([GradientIRT(), IRT("rasch")], random_state=0)
    expected = model.fit(train).predict_proba(held_out)
    with joblib.parallel_config("threading", n_jobs=2):
        assert_array_equal(model.fit(train).predict_proba(held_out), expected)


@pytest.mark.parametrize("estimator", [[], KNN, [KNN(), None]])
def test_only_models_can_be_bagged(estimator, train):
    with pytest.raises(ValueError, match="estimator must be a fastcf model"):
        Bagging(estimator).fit(train)


def test_accuracy_on_eedi(eedi):
    assert Bagging(KNN(), random_state=0).fit(eedi[0]).score(eedi[1]) == pytest.approx(
        0.667, abs=0.01
    )


def test_predict_std_reflects_training_answers_and_not_folded_in_ones(train):
    theirs, pairs = train.query("user_id == 3")[:5], [[3, item] for item in range(40)]
    model, others = Bagging(IRT("rasch"), 12, random_state=0), train.query("user_id != 3")
    folded = model.fit(others).fold_in(theirs).predict_std(pairs).mean()
    fitted = model.fit(train.loc[[*others.index, *theirs.index]]).predict_std(pairs).mean()
    assert fitted > 1.3 * folded
