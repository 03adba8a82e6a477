"""Marks and banks as people really keep them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bench.exams import exam
from fastcf import IRT, OrdinalIRT, compare, evaluate

MARKS = exam(300, 6, "pcm", sizes=(3,))[0][["user_id", "item_id", "score"]]
SCORE = MARKS["score"]


def test_rounding_errors_make_no_category():
    clean = MARKS.assign(score=SCORE.map({0: 0, 1: 0.3, 2: 0.7}))
    summed = clean["score"].mask((SCORE == 1) & (MARKS["user_id"] % 2 == 0), 0.1 + 0.2)
    model = OrdinalIRT().fit(clean)
    assert_allclose(OrdinalIRT().fit(clean.assign(score=summed)).parameters_, model.parameters_)
    assert model.score(clean.astype({"score": np.float32})) == model.score(clean)


def test_an_item_with_two_maxima_is_named():
    worth = 1 + (MARKS["item_id"] == 4) * (MARKS["user_id"] % 2)
    with pytest.warns(UserWarning, match="more than one max_score, such as 4 with 2 and 4"):
        OrdinalIRT().fit(MARKS.assign(score=SCORE * worth, max_score=2 * worth))


def test_shares_are_of_full_marks_that_nobody_had():
    model = OrdinalIRT().fit(MARKS.assign(max_score=5))
    for table, by in (model.items_, "item_id"), (model.users_, "user_id"):
        assert_allclose(table["proportion_of_marks"], MARKS.groupby(by)["score"].mean() / 5)
    asked = model.without_users().fold_in(MARKS[:1]).recommend(MARKS["user_id"].iloc[0])
    assert asked["expected_share"].between(0, 2 / 5).all()


@pytest.mark.parametrize("unit", [1 / 3, 0.125, 0.33, 500])
def test_a_score_table_has_the_totals_that_can_occur(unit):
    table = OrdinalIRT().fit(MARKS.assign(score=SCORE * unit)).score_table()
    assert_allclose(table.index, unit * np.arange(13))
    assert_allclose(table, OrdinalIRT().fit(MARKS).score_table())


def test_a_score_table_says_when_it_rounds():
    with pytest.warns(UserWarning, match="totals are approximate"):
        OrdinalIRT().fit(MARKS.assign(score=np.sqrt(SCORE))).score_table()


@pytest.mark.parametrize(
    ("column", "meant"),
    [("Discrimination", "discrimination"), ("guessing", "guess"), ("Item", "item_id")],
)
def test_a_bank_may_have_other_programs_names(column, meant):
    table = pd.DataFrame({"difficulty": [0, 1], column: ["a", "b"] if column == "Item" else 0.2})
    ours = IRT.from_parameters(table.rename(columns={column: meant}))
    assert IRT.from_parameters(table).parameters_.equals(ours.parameters_)


@pytest.mark.parametrize("stray", ["threshold_0", "threshold_3"])
def test_thresholds_count_from_one(stray):
    with pytest.raises(ValueError, match=f"The table has '{stray}'"):
        OrdinalIRT.from_parameters(pd.DataFrame({"threshold_1": [0.0], stray: 1.0}), "pcm")


def test_the_chance_of_half_marks_is_not_judged_as_that_of_a_right_answer():
    answers = MARKS[["user_id", "item_id"]].assign(correct=SCORE == 2)
    with pytest.raises(ValueError, match="evaluate judges predictions of right or wrong"):
        evaluate(OrdinalIRT().fit(MARKS), answers)
    with pytest.raises(ValueError, match="compare judges predictions of right or wrong"):
        compare(MARKS, models=[OrdinalIRT()])
