import warnings

import numpy as np
import pandas as pd
import pytest

from fastcf import (
    IRT,
    KNN,
    ItemMean,
    TimeSplit,
    Tracer,
    UserKFold,
    WithinUserKFold,
    compare,
    simulate,
)
from fastcf.evaluation.metrics import metrics


@pytest.fixture(scope="module")
def log():
    return simulate(120, 30, 2400, n_skills=3, learning=0.3, random_state=0).responses


@pytest.fixture(scope="module")
def row_per_skill(log):
    skills = [(item, skill) for item in range(30) for skill in range(1 + item % 3)]
    table = log.drop(columns="time").merge(pd.DataFrame(skills, columns=["item_id", "skill_id"]))
    return table.sort_values("skill_id", kind="stable")


def test_a_pairs_repeats_stay_in_one_fold(row_per_skill):
    pair = row_per_skill.groupby(["user_id", "item_id"]).ngroup().to_numpy()
    for train, test in WithinUserKFold(3).split(row_per_skill):
        assert len(set(pair[test])) == 800 and not set(pair[train]) & set(pair[test])


def test_folds_without_repeats_are_as_they_were():
    pairs = [[user, item] for item in range(3) for user in "bac"]
    assert [test.tolist() for _, test in WithinUserKFold(2).split(pairs)] == [
        [1, 3, 4, 5, 8],
        [0, 2, 6, 7],
    ]


@pytest.mark.parametrize("dropped", [[], ["skill_id"]])
def test_copies_are_warned_of_and_do_not_leak(log, row_per_skill, dropped):
    table = row_per_skill.drop(columns=dropped)
    for model in ItemMean(), Tracer():
        with pytest.warns(UserWarning, match="a row for each skill"):
            model.fit(table)
    with pytest.warns(UserWarning, match="a row for each skill") as caught:
        copied = compare(table, models=[KNN(by="item")])["auc"].item()
    assert [warning.filename for warning in caught] == [__file__]
    assert copied < compare(log, models=[KNN(by="item")])["auc"].item() + 0.03


@pytest.mark.parametrize("columns", [{}, {"skill": 1}])
def test_true_retries_are_not_copies(log, columns):
    again = log.assign(correct=log["correct"] ^ (np.arange(len(log)) % 8 == 0))
    with warnings.catch_warnings(action="error"):
        ItemMean().fit(pd.concat([log, again]).assign(**columns))


@pytest.mark.parametrize("cv", [UserKFold(2), TimeSplit(2)])
def test_next_scores_predictions_in_sequence(log, cv):
    log, model = log.sample(frac=1, random_state=0), Tracer(random_state=0)
    folds = [(log.iloc[train], log.iloc[test]) for train, test in cv.split(log)]
    chances = np.concatenate([model.fit(train).predict_sequence(test) for train, test in folds])
    expected = metrics(chances, np.concatenate([test["correct"] for _, test in folds]))
    board = compare(log, models=[model, ItemMean()], protocol="next", cv=cv)
    assert board.loc["Tracer", "log_loss"] == pytest.approx(expected["log_loss"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "last"}, "'random', 'next'"),
        ({"protocol": "next", "models": [KNN()]}, "KNN cannot predict answers in sequence"),
        ({"protocol": "next", "models": [Tracer()], "cv": WithinUserKFold()}, "come after"),
    ],
)
def test_unfair_comparisons_are_refused(log, options, message):
    with pytest.raises(ValueError, match=message):
        compare(log, **options)


@pytest.mark.parametrize(
    "time", [range(12), [0] * 9 + [1, 2, 3], [3] * 9 + [2, 1, 0], [1, 2, 0, 3] * 3]
)
def test_time_folds_train_on_all_of_the_past_and_none_of_the_future(time):
    log = pd.DataFrame({"user_id": 1, "item_id": 1, "time": pd.to_datetime(list(time), unit="D")})
    folds = list(TimeSplit(3).split(log))
    for train, test in folds:
        assert train.tolist() == np.flatnonzero(log["time"] < log["time"][test].min()).tolist()
    assert sorted([*folds[0][0], *np.concatenate([test for _, test in folds])]) == list(range(12))


def test_time_folds_are_even_and_fall_back_on_rows(log):
    assert [len(test) for _, test in TimeSplit(3).split(log)] == [600] * 3
    assert next(TimeSplit(3).split(log.drop(columns="time")))[1].tolist() == [*range(600, 1200)]
    with pytest.raises(ValueError, match="3 folds need 4 different times; there are 1"):
        next(TimeSplit(3).split(log.assign(time=5)))


def test_by_default_next_ranks_tracer_irt_and_the_baseline():
    settings = {"n_skills": 3, "learning": 0.4, "forgetting": 0.3, "random_state": 0}
    log, _, _, skills = simulate(300, 80, 12_000, **settings)
    with warnings.catch_warnings(action="error"):
        board = compare(log, protocol="next", skills=skills, cv=2)
    assert board["verdict"].to_dict() == {"Tracer": "best", "IRT": "worse", "ItemMean": "worse"}


def test_weights_are_checked_against_the_whole_log(log):
    models = {"weighted": IRT(weights=pd.Series(np.ones(120))), "plain": IRT()}
    losses = compare(log, models=models, protocol="next", random_state=0)["log_loss"]
    assert losses["weighted"] == pytest.approx(losses["plain"])


def test_dates_reach_a_compared_tracer_as_dates(log):
    gaps = np.where(log["user_id"] < 80, 10, 86_400)
    seconds = log.groupby("user_id").cumcount() * gaps
    dated = log.assign(time=pd.Timestamp("2026-01-01") + pd.to_timedelta(seconds, "s"))
    folds = [(np.flatnonzero(gaps == 10), np.flatnonzero(gaps > 10))]
    table = compare(dated, models=[Tracer()], cv=folds, protocol="next", random_state=0)
    assert table["auc"].iloc[0] > 0.6
