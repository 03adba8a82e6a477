"""Partial credit, keys, blanks, times and the other columns that travel with answers."""

import pickle

import numpy as np
import pandas as pd
import pytest

from fastcf import read_marks, read_responses
from fastcf.data.readers import read_facts


@pytest.fixture
def write(tmp_path):
    def write(content):
        (tmp_path / "table.csv").write_text(content, encoding="utf-8")
        return tmp_path / "table.csv"

    return write


def rows(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize(
    "content",
    [
        "user,item,score,max_score\na,Q1,1,1\na,Q2,2.5,4\nb,Q2,4,4\n",
        "user;item;correct;points;Out of\na;Q1;1;1;1\na;Q2;0;2,5;4\nb;Q2;1;4;4\n",
        "student,Q1,Q2\nMax points,1,4\na,1,2.5\nb,,4\n",
        "student,Q1 (1 mark),Q2 /4\na,1,2.5\nb,NA,4\n",
    ],
)
def test_marks_with_their_maxima(write, content):
    marks = read_marks(write(content))
    assert list(marks) == ["user_id", "item_id", "score", "max_score"]
    assert rows(marks.drop(columns="item_id")) == [["a", 1, 1], ["a", 2.5, 4], ["b", 4, 4]]
    pd.testing.assert_frame_equal(read_marks(marks), marks)
    assert read_responses(write(content), partial="wrong")["correct"].tolist() == [1, 0, 1]


def test_a_maximum_that_is_not_stated(write):
    path = write("student,Q1,Q2\na,0.5,2\nb,0,3\n")
    assert read_marks(path)["max_score"].isna().all()
    with pytest.warns(UserWarning, match="highest score"):
        assert read_responses(path, partial="wrong")["correct"].tolist() == [0, 0, 0, 1]
    with pytest.raises(ValueError, match=r"line 2, column 'Q1': '0.5'.*partial=.*read_marks"):
        read_responses(path)


SHEET = "a,1,2,0,3\nb,2,2,1,5\nc,0,1,1,2\nd,2,0,2,4\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,item,score,max_score\na,Q1,3,2\n", "line 2.*'3' is above the maximum of 2"),
        ("student,Q1\nOut of,2\na,2.5\n", "line 3.*above the maximum"),
        ("student,Q1,age\na,2,14\n", r'exclude=\["age"\]'),
        ("student,Q1 /2,Total /2\na,2,2\n", r'exclude=\["Total /2"\]'),
        ("student,Q1,Q2,Q3,Yhteensä\n" + SHEET, "'Yhteensä' is the sum"),
        ("student,Q1,Q2,Q3,Q4\n" + SHEET + "e,0,0,0,1\nRazem,5,5,4,15\n", "line 7.*totals"),
        ("student,Q1,Q2,Q3,Q4\nMax,2,2,2,5\n" + SHEET, "user or the maximum"),
        ("student,Q1\na,good\n", "'good' is not a number"),
        ("user,item,grade\na,Q1,3\n", 'score="grade"'),
    ],
)
def test_what_is_not_a_mark_is_refused(write, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        read_marks(write(content))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_negative_mark_may_be_a_code(write):
    with pytest.warns(UserWarning, match="'-9' is read as a negative mark"):
        assert read_marks(write("student,Q1\na,-9\n"))["score"].tolist() == [-9]


@pytest.mark.parametrize("either", ["A or B", "a OR b", "A, B", "A/B", "['A', 'B']", ["B", "A"]])
def test_a_key_may_accept_either(write, either):
    marks = read_marks(
        write("student,Q1\nann,a\nbob,B\ncy,C\ndi,\n"), key={"Q1": either}, blank="wrong"
    )
    assert rows(marks[["score", "choice"]]) == [[1, "A"], [1, "B"], [0, "C"], [0, None]]
    assert set(marks["key"].str.upper()) == {"A OR B"}


def test_ticking_several_is_not_either(write):
    path = write('student,Q1\nann,"A,B"\nbob,A\n')
    assert read_responses(path, key={"Q1": "A,B"})["correct"].tolist() == [1, 0]


@pytest.mark.parametrize(
    "content",
    [
        ",B,D\nstudent,Q1,Q2\nann,B,C\nbob,A,D\n",
        "Key,B,D\nstudent,Q1,Q2\nann,B,C\nbob,A,D\n",
        "student,Q1,Q2\nann,B,C\nbob,A,D\nAnswer key,B or E,D\n",
        "user,item,answer,key\nann,Q1,B,B\nann,Q2,C,D\nbob,Q1,A,B\nbob,Q2,d,D\n",
    ],
)
def test_a_key_in_the_sheet(write, content):
    marks = read_marks(write(content))
    assert rows(marks[["user_id", "score"]]) == [["ann", 1], ["ann", 0], ["bob", 0], ["bob", 1]]


def test_blanks_in_a_long_table(write):
    path = write("user,item,correct\na,1,1\na,2,\n")
    assert rows(read_responses(path)[["correct"]]) == [[1], [None]]
    assert read_responses(path, blank="wrong")["correct"].tolist() == [1, 0]
    assert read_responses(write("user,item\na,1\n"), blank="wrong")["correct"].isna().all()


def timed(write, *times):
    lines = "".join(f'a,Q1,1,"{time}"\n' for time in times)
    return read_responses(write("user,item,correct,when\n" + lines), time="when")["time"]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2", "1777885200000000001"], [2, 1777885200000000001]),
        (["1.5", " 2"], [1.5, 2]),
        (["2026-05-04", "2026-05-13T09:30:00.5"], ["2026-05-04", "2026-05-13 09:30:00.5"]),
        (["04/05/2026", "13/05/2026 9:30"], ["2026-05-04", "2026-05-13 09:30"]),
        (["5/4/26 9:00 PM", "5/13/26"], ["2026-05-04 21:00", "2026-05-13"]),
        (["04.05.2026 09:00"], ["2026-05-04 09:00"]),
        (["4 May 2026  9:02 AM", "May 05 2026 01:00 PM"], ["2026-05-04 09:02", "2026-05-05 13:00"]),
        (["2026/05/04 9:10:00 AM CET"], ["2026-05-04 09:10"]),
        (["2026/05/04 9:10:00 AM GMT+2"], ["2026-05-04 07:10Z"]),
        (
            ["2026-05-04 09:10:00 +0200", "2026-05-04 08:00:00 UTC"],
            ["2026-05-04 07:10Z", "2026-05-04 08:00Z"],
        ),
    ],
)
def test_times_are_numbers_or_datetimes(write, times, expected):
    truth = [pd.Timestamp(time) if isinstance(time, str) else time for time in expected]
    assert timed(write, *times).tolist() == truth


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2026", "04/05/2026"], "line 3.*'04/05/2026' is ambiguous"),
        (["13/05/2026", "05/13/2026"], "line 3.*month first"),
        (["2026-05-04", "17"], "line 3.*all numbers or all dates"),
        (["1", ""], "line 3.*where the time should be"),
        (["1", "nan"], "line 3.*where the time should be"),
        (["2026-05-04 09:00", "2026-05-04 09:00+02:00"], "line 3.*time zone"),
        (["09:30"], "not a number or a date"),
        (["2026-13-04"], "not a number or a date"),
        (["2026-02-30"], "not a number or a date"),
    ],
)
def test_unclear_times_are_refused(write, times, message):
    with pytest.raises(ValueError, match=message):
        timed(write, *times)


def test_kept_columns(write):
    path = write(
        "student,school,zip,age,day,Q1,Q2\nann,North,007,14,3,1,0\nbob,,12,NA,4,,1\ncy,,,,,,\n"
    )
    log = read_responses(path, time="day", keep=["school", "zip", "age"])
    assert list(log) == ["user_id", "item_id", "correct", "time", "school", "zip", "age"]
    assert rows(log)[1:] == [
        ["ann", "Q2", 0, 3, "North", "007", 14],
        ["bob", "Q2", 1, 4, None, "12", None],
    ]
    pd.testing.assert_frame_equal(
        read_responses(log, time="time", keep=["school", "zip", "age"]), log
    )
    with pytest.raises(ValueError, match="column 'correct' of its own"):
        read_responses(log, keep="correct")


def test_the_result_does_not_share_the_callers_memory():
    given = pd.DataFrame({"user_id": [1], "item_id": [2], "correct": np.int8([1]), "time": [5]})
    log = read_responses(given, time="time")
    log.iloc[0] = 0
    assert rows(given) == [[1, 2, 1, 5]]


def test_a_table_of_users(write):
    users = read_facts(write("Student ID;school;age\n007;North;13,5\n8;NA;\n"), "user")
    assert rows(users.reset_index()) == [["007", "North", 13.5], ["8", None, None]]
    with pytest.warns(UserWarning, match="line 5.*'about 9' is not a number"):
        read_facts(write("user,age\n1,7\n2,8\n3,9\n4,about 9\n"), "user")
    with pytest.raises(ValueError, match="line 3.*two rows"):
        read_facts(write("user,sex\n1,f\n1,m\n"), "user")


def test_real_exams(data_dir):
    exams = data_dir / "exams"
    for name, top in ("timss", 2), ("science", 3):
        marks, sheet = (
            read_marks(exams / f"{name}.csv"),
            pd.read_csv(exams / f"{name}.csv", index_col=0),
        )
        np.testing.assert_array_equal(marks["score"], sheet.stack().dropna())
        assert marks["score"].max() == top and marks["max_score"].isna().all()
    fims = read_marks(exams / "fims-choices.csv", key=exams / "fims-key.csv", blank="wrong")
    assert len(fims) == 6371 * 14
    np.testing.assert_array_equal(fims["score"], fims["choice"] == fims["key"])


@pytest.mark.parametrize("layout", ["wide", "long"])
@pytest.mark.parametrize(
    ("cells", "options", "scores"),
    [
        ("1,9,9,2", {"key": {"Q1": 1, "Q2": 2}, "missing": {"Q2": 9}}, [1, 0, 1]),
        ("A,skip,B,B", {"key": {"Q1": "A", "Q2": "B"}, "missing": {"Q2": "skip"}}, [1, 0, 1]),
        ("3,3,5,4", {"scale": [1, 2, 3, 4, 5], "missing": {"Q2": 3}}, [2, 4, 3]),
        ("3,9,5,4", {"scale": [1, 2, 3, 4, 5], "missing": {"Q2": 9}}, [2, 4, 3]),
    ],
)
def test_an_items_own_code_is_a_cell_and_not_a_score(write, layout, cells, options, scores):
    form = {
        "wide": "student,Q1,Q2\nann,{},{}\nbob,{},{}",
        "long": "student,item,resp\nann,Q1,{}\nann,Q2,{}\nbob,Q1,{}\nbob,Q2,{}",
    }
    marks = read_marks(write(form[layout].format(*cells.split(","))), **options)
    assert marks["score"].tolist() == scores


def test_an_items_own_word_does_not_hide_a_typo(write):
    path = write("student,item,score\nann,Q1,skipped\nbob,Q1,1\ncy,Q1,l\ndi,Q1,0")
    with pytest.raises(ValueError, match="'l'"):
        read_marks(path, missing={"Q1": "skipped"})


def test_raters_who_are_taken_as_the_items_are_not_raters_too(write):
    marks = read_marks(write("student,rater,score\nann,x,1\nann,y,2\nbob,x,3"), item="rater")
    assert "rater" not in marks and marks["item_id"].tolist() == ["x", "y", "x"]


def test_the_count_of_unmarked_answers_survives_saving(write):
    path = write("user_id,item_id,score,n_unmarked\nann,Q1,1,0\nbob,Q1,0,2")
    assert read_marks(path)["n_unmarked"].tolist() == [0, 2]


@pytest.mark.parametrize(
    "cells",
    [
        ('"1,200.5"', '"1,300"', "2.25"),
        ("1.200,5", "1.300", "2,25"),
        ("1 200,5", "1\u202f300", "2,25"),
        ("1'200.5", "1'300", "2.25"),
    ],
)
def test_facts_with_thousands_marks_are_numbers(write, cells):
    delimiter = ";" if "," in cells[-1] else ","
    rows = [("user", "income"), *zip("abc", cells, strict=True)]
    users = read_facts(write("\n".join(map(delimiter.join, rows))), "user")
    assert users["income"].tolist() == [1200.5, 1300, 2.25]
