import numpy as np
import pandas as pd
import pytest

from bench.quizzes import quiz
from fastcf import option_counts, read_marks


def better_keys(marks):
    options = option_counts(marks)
    return options.index[options["better_key"]].tolist()


def test_counts_abilities_and_keys():
    marks = quiz(0, 400, 0.2, 2.0, miskeyed=True)
    options = option_counts(marks)
    assert options["n_answers"].to_dict() == marks.groupby(["item_id", "choice"]).size().to_dict()
    np.testing.assert_allclose(options["proportion"], options["n_answers"] / 400)
    assert options.index[options["is_key"]].tolist() == [
        (0, "B"),
        *((n, "A") for n in range(1, 20)),
    ]
    assert (options["ability"].xs("A", level="choice") > 0).all()
    assert better_keys(marks) == better_keys(marks.drop(columns="key")) == [(0, "A")]


def test_a_key_that_nobody_chose_is_listed_and_blanks_are_not():
    sheet = pd.DataFrame({"student": ["KEY", "a", "b", "c"], "Q1": ["D", "a", "A", None]})
    options = option_counts(read_marks(sheet, blank="wrong")).loc["Q1"]
    assert options[["n_answers", "is_key"]].T.to_dict("list") == {"A": [2, False], "D": [0, True]}


def test_versions_with_different_keys_get_no_verdict():
    marks = quiz(0, 200, 0.2, 2.0, miskeyed=True)
    marks.loc[(marks["user_id"] < 20) & (marks["choice"] == "A"), "score"] = 1.0
    assert not better_keys(marks)


def test_a_class_of_25_finds_most_wrong_keys_and_few_sound_ones():
    found, accused = (
        [better_keys(quiz(seed, 25, 0.25, 1000, miskeyed=miskeyed)) for seed in range(30)]
        for miskeyed in (True, False)
    )
    assert sum((0, "A") in keys for keys in found) >= 23 and sum(map(bool, accused)) <= 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda marks: marks.drop(columns="choice"), "needs a column 'choice'"),
        (lambda marks: marks.assign(score=2), "above its maximum of 1"),
        (lambda marks: marks.assign(score="good"), "found 'good'"),
        (lambda marks: marks.assign(choice=None), "needs a column 'choice'"),
        (lambda marks: marks[:0], "empty"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ValueError, match=message):
        option_counts(change(quiz(0, 5, 0, 2.0, miskeyed=False)))


def test_a_real_exam(data_dir):
    sheet, key = (data_dir / "exams" / f"fims-{name}.csv" for name in ("choices", "key"))
    assert not better_keys(read_marks(sheet, key=key, blank="wrong"))
    spoilt = pd.read_csv(key, index_col="item")["key"].to_dict() | {"M1PTI2": "E"}
    assert better_keys(read_marks(sheet, key=spoilt)) == [("M1PTI2", "C")]
