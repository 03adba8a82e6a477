"""Tables of groups and covariates, wherever a model goes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from bench.exams import exam
from fastcf import IRT, Bagging, ItemMean, UserKFold, compare, load

MARKS, USERS, _ = exam(400, 8, sizes=(2,), gap=1.5)
LOG, SIDE = MARKS[["user_id", "item_id"]].assign(correct=MARKS["score"]), USERS["side"]


@pytest.mark.parametrize("name", ["groups", "covariates"])
def test_a_label_that_the_fit_never_saw_is_typical_and_named(name):
    model, answer = IRT(**{name: SIDE}).fit(LOG), LOG[:1].assign(user_id=-1)

    def chance(label):
        table = pd.Series([label], [-1], name="side")
        return model.fold_in(answer, **{name: table}).predict_proba([[-1, 3]])[0, 1]

    with pytest.warns(UserWarning, match="never saw, such as 'z'"):
        misspelt = chance("z")
    with warnings.catch_warnings(action="error"):
        assert chance("a") < misspelt == chance(None) < chance("b")


def test_a_user_id_column_outranks_a_named_index():
    table = SIDE.rename_axis("user_id").sort_values().reset_index().rename_axis("row")
    expected = IRT(covariates=SIDE).fit(LOG).coefficients_
    assert_frame_equal(IRT(covariates=table).fit(LOG).coefficients_, expected)


def test_a_file_keeps_the_order_of_categories(tmp_path):
    model = IRT(groups=SIDE.astype(pd.CategoricalDtype(["c", "b", "a"]))).fit(LOG)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").fit(LOG).groups_.index.tolist() == ["b", "a"]


def test_an_ensemble_predicts_a_stranger_from_their_group():
    known, pairs = LOG[LOG["user_id"] > 1], [[0, 3], [1, 3]]
    alone = IRT(groups=SIDE).fit(known).predict_proba(pairs)[:, 1]
    bagged = Bagging([IRT(groups=SIDE), ItemMean()], random_state=0).fit(known)
    assert_allclose(np.diff(bagged.predict_proba(pairs)[:, 1]), np.diff(alone) / 2, rtol=0.3)
    assert bagged.predict_std(pairs).shape == (2,)


def test_compare_predicts_held_out_users_from_their_group():
    models = {"groups": IRT(groups=SIDE), "plain": IRT()}
    board = compare(LOG, models=models, cv=UserKFold(2, random_state=0))
    assert board.loc["plain", "log_loss_gap"] > 0.02
