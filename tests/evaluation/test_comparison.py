import os

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import cross_val_predict, cross_val_score

import fastcf
from fastcf import IRT, KNN, Bagging, FactorModel, GradientIRT, ItemMean, compare
from fastcf.evaluation.metrics import metrics
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.workers import run_fits


@pytest.fixture(scope="module")
def log():
    return fastcf.simulate(120, 30, 2400, random_state=0).responses.sort_values("user_id")


def test_the_default_table(log):
    table = compare(log, cv=2)
    assert len(table) == 7
    assert table["log_loss"].is_monotonic_increasing
    assert table["verdict"].iloc[0] == "best"
    assert table.loc["ItemMean", "verdict"] == "worse"
    for metric in "log_loss", "auc", "accuracy":
        gap = f"{metric}_gap"
        assert table[gap].between(table[f"{gap}_low"], table[f"{gap}_high"]).all()
    assert len(fastcf.plots.calibration(table).get_legend().texts) >= 7


def test_scores_are_those_of_the_pooled_predictions(log):
    cv = fastcf.WithinUserKFold(3)
    chances = cross_val_predict(IRT(), log, log["correct"], cv=cv, method="predict_proba")[:, 1]
    expected = pd.Series(metrics(chances, log["correct"].to_numpy())).drop("brier")
    row = compare(log, models=[IRT(), DummyClassifier()], cv=cv).loc["IRT"]
    assert row[expected.index].tolist() == pytest.approx(expected.tolist())


def test_noise_is_not_a_win(log):
    models = {seed: GradientIRT(n_iter=100, random_state=seed) for seed in range(3)}
    assert compare(log, models=models)["verdict"].tolist() == ["best", "tied", "tied"]


def test_intervals_resample_users_rather_than_answers(log):
    def width(answers):
        row = compare(answers, models=[ItemMean(), DummyClassifier()]).iloc[1]
        return row["log_loss_gap_high"] - row["log_loss_gap_low"]

    assert width(pd.concat([log] * 9)) > 0.7 * width(log)


def test_too_few_users_give_no_intervals(log):
    table = compare(log.query("user_id < 5"), models=[ItemMean(), IRT()])
    assert table["auc_gap_low"].isna().all()
    assert table["verdict"].tolist() == ["best", "tied"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": []}, "at least one"),
        ({"models": [IRT]}, "instance"),
        ({"models": [KNN(), KNN()]}, "dict"),
        ({"models": [KNN(0)]}, "n_neighbors"),
        ({"cv": 1}, "n_splits"),
        ({"cv": 5000}, "5000 folds"),
        ({"skills": "tags.csv"}, "read_skills"),
    ],
)
def test_bad_arguments_are_named(log, options, message):
    with pytest.raises(ValueError, match=message):
        compare(log, **options)


def test_answers_are_held_out_evenly_within_users(log):
    tests = [test for _, test in fastcf.WithinUserKFold(4).split(log)]
    assert sorted(np.concatenate(tests)) == list(range(len(log)))
    shares = pd.concat([log["user_id"].iloc[test].value_counts() for test in tests], axis=1).fillna(
        0
    )
    assert (shares.max(axis=1) - shares.min(axis=1)).max() == 1


def test_whole_users_are_held_out(log):
    for train, test in fastcf.UserKFold(4).split(log):
        assert log["user_id"].iloc[test].nunique() == 30
        assert not set(log["user_id"].iloc[train]) & set(log["user_id"].iloc[test])
    with pytest.warns(fastcf.UnseenIdsWarning):
        assert len(cross_val_score(IRT(), log, log["correct"], cv=fastcf.UserKFold(3))) == 3


def test_a_dask_cluster_gives_the_local_results_on_one_thread_a_worker(log):
    from distributed import Client, LocalCluster

    def results():
        models = [FactorModel(n_sweeps=20), Bagging(KNN(), 20)]
        table = compare(log, models=models, cv=3).drop(columns="seconds")
        bag = Bagging([IRT("rasch"), clone(models[0])], random_state=0).fit(log)
        return table, bag.predict_proba(log)

    local = results()
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = results()
        places = run_fits(lambda: (os.getpid(), thread_count(None)), [()] * 40, "")
    pd.testing.assert_frame_equal(remote[0], local[0], check_exact=True)
    np.testing.assert_array_equal(remote[1], local[1])
    assert os.getpid() not in dict(places)
    assert {threads for _, threads in places} == {1}
