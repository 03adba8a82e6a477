"""Codes for no answer, columns that are no items, and rows that are out of order."""

import ast
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fastcf
from fastcf import read_marks, read_responses
from fastcf.data.codes import far_scores, tally
from fastcf.data.responses import Responses

RNG = np.random.default_rng(0)
LEVEL = RNG.normal(size=(200, 1))
RATINGS = pd.DataFrame(
    np.clip(np.rint(3 + LEVEL + RNG.normal(0, 0.8, (200, 8))), 1, 5).astype(int),
    pd.Index([f"p{n}" for n in range(200)], name="user_id"),
    [f"L{n}" for n in range(8)],
)
LOG = fastcf.simulate(40, 12, 480, learning=0.2, random_state=0).responses.iloc[:, :3]


def far(*items):
    item = np.repeat(range(len(items)), list(map(len, items)))
    found = far_scores(tally(item, np.concatenate(items).astype(float), np.full(len(item), np.nan)))
    return sorted(set(found["score"]))


@pytest.mark.parametrize(
    ("items", "codes"),
    [
        ([[0, 1, 9]], [9]),
        ([[0, 1], [1, 9]], [9]),
        ([[0, 1] * 20 + [7, 8, 9]], [7, 8, 9]),
        ([[0, 1] * 20 + [11]], [11]),
        ([[1, 2, 3, 4, 5, 99]], [99]),
        ([[1, 2, 3, 4, 5] * 9 + [9]], [9]),
        ([[1, 2, 3, 4, 5, -1]], [-1]),
        ([[-2, -1, 0, 1, 2, -99]], [-99]),
        ([[0, 1] * 9 + [9], range(21)], [9]),
        ([[1, 2, 3, 4, 5] * 9 + [33, 55]], [33, 55]),
        ([[1, 2, 3, 4, 5] * 9 + [9], range(11)], [9]),
        ([[0, 1, 2] * 9, [0, 3, 6, 9] * 9], []),
        ([[0, 1], [0, 10]], []),
        ([[0, 1], [0, 1, 5, 5, 5]], []),
        ([[0, 1], [0, 12, 15, 18]], []),
        ([[0, 1], [6, 7, 8, 9]], []),
        ([[2, 3, 5, 6, 9]], []),
        ([[-1, 0, 4] * 9], []),
        ([[-0.25, 0, 1] * 9], []),
        ([[-3, -2, -1, 1, 2, 3] * 9], []),
        ([[-1, 1] * 9], []),
        ([[0, 25, 50, 75, 100] * 9], []),
    ],
)
def test_what_is_far_from_the_other_marks(items, codes):
    assert far(*items) == codes


@pytest.mark.parametrize("code", [99, -1])
def test_a_code_is_refused_wherever_marks_are_learned_from(code, tmp_path):
    marks = read_marks(RATINGS)
    marks.loc[5, "score"] = code
    for use in (
        fastcf.OrdinalIRT().fit,
        lambda table: fastcf.OrdinalIRT().fit(dd.from_pandas(table, 3)),
        fastcf.ShortForm(3).fit,
        lambda table: fastcf.dif(table, pd.Series([0, 1] * 100, RATINGS.index)),
        lambda table: fastcf.write_report(table, tmp_path / "report.html"),
        read_marks,
        lambda table: read_responses(table, partial="wrong"),
    ):
        with pytest.raises(ValueError, match=f"far from the other marks.*missing=.?{code}"):
            use(marks)
    assert len(read_marks(marks, missing=code)) == len(marks) - 1
    assert read_marks(marks, missing=code, blank="wrong")["score"][5] == 0
    fastcf.OrdinalIRT().fit(marks.assign(max_score=99))


def follow_refusals(source, read=read_marks):
    """Take the first option with a value that each refusal offers, until they stop."""
    options = {}
    for _ in range(5):
        try:
            return read(source, **options)
        except ValueError as error:
            name, value = re.search(r"(\w+)=(\[.*?\])", str(error)).groups()
            options[name] = ast.literal_eval(value)
    raise AssertionError(f"still refused with {options}")


def test_following_the_refusals_ends_with_the_right_table():
    gaps = RNG.random(RATINGS.shape)
    messy = RATINGS.mask(gaps < 0.03, 99).mask(gaps < 0.02, -1).astype(object)
    messy = messy.mask(gaps < 0.01, "skipped").assign(
        Bildung=RNG.integers(1, 6, 200),
        Treffer=RNG.integers(60, 100, 200),
        Ort=RNG.choice(["Nord", "Süd"], 200),
        Alter=RNG.integers(12, 19, 200),
    )
    pd.testing.assert_frame_equal(follow_refusals(messy), read_marks(RATINGS.mask(gaps < 0.03)))
    right = (RATINGS > 3) * 1
    truth = read_responses(right.mask(gaps < 0.03))
    pd.testing.assert_frame_equal(
        follow_refusals(right.mask(gaps < 0.03, 9), read_responses), truth
    )


def test_all_the_doubtful_columns_are_named_at_once():
    sheet = RATINGS.assign(Mittel=RATINGS.mean(axis=1).round(2), Yht=RATINGS.sum(axis=1), sex=1)
    with pytest.raises(ValueError, match="'Mittel' is the mean.*'Yht' is the sum.*'sex'"):
        read_marks(sheet)
    assert read_marks(sheet, items=["sex", "L1"])["item_id"].unique().tolist() == ["L1", "sex"]


def test_an_item_with_a_name_or_a_scale_of_its_own_is_still_one():
    essay = np.clip(np.rint(10 + 3 * LEVEL[:, 0]), 0, 20)
    sheet = RATINGS.assign(Essay=essay, F1=RATINGS["L0"])
    assert read_marks(sheet)["item_id"].nunique() == 10


def test_items_of_a_long_table():
    assert set(read_responses(LOG, items=[3, "4"])["item_id"]) == {3, 4}
    with pytest.raises(ValueError, match="items= names 99"):
        read_responses(LOG, items=[99])


def test_reversing_on_a_scale_whose_lowest_step_nobody_chose():
    sheet = pd.DataFrame({"user": ["a", "b"], "Q1": ["Often", "always"], "Q2": ["often", "often"]})
    for scale, turned in (
        (["never", "often", "always"], [1, 0]),
        ({"never": 1, "often": 3, "always": 4}, [2, 1]),
    ):
        assert read_marks(sheet, scale=scale, reverse="Q1")["score"][::2].tolist() == turned


STEP = LOG.groupby("user_id").cumcount()
WHEN = pd.Timestamp("2026-03-02") + pd.to_timedelta(STEP, "h")


@pytest.mark.parametrize(
    "column",
    [{"timestamp": STEP}, {"created_at": WHEN}, {"Date": WHEN.astype(str)}, {"ts": STEP + 17e8}],
    ids=lambda column: next(iter(column)),
)
def test_a_log_is_not_learned_backwards(column, tmp_path):
    backwards = LOG.assign(**column)[::-1]
    backwards.to_csv(tmp_path / "log.csv", index=False)
    forwards = fastcf.Tracer(random_state=0).fit(LOG).predict_proba(LOG)
    for log in backwards, read_responses(tmp_path / "log.csv"):
        np.testing.assert_array_equal(
            fastcf.Tracer(random_state=0).fit(log).predict_proba(LOG), forwards
        )


def test_seconds_taken_are_no_order():
    log = LOG.assign(time=RNG.integers(60, size=len(LOG)))
    pd.testing.assert_frame_equal(read_responses(log), read_responses(LOG))


@pytest.mark.parametrize(
    ("attempts", "order"),
    [
        ([1, 2, 1, 3, 2], [0, 1, 2, 3, 4]),  # a tutor's: retries stay where they were
        ([1, 2, 1, 1, 1], [0, 1, 2, 3, 4]),  # a count that restarts
        ([3, 2, 2, 1, 1], [3, 4, 1, 2, 0]),  # the newest first
    ],
)
def test_attempts_decide_only_where_the_rows_contradict_them(attempts, order):
    log = pd.DataFrame({"user_id": 1, "item_id": list("aabab"), "correct": 1, "attempt": attempts})
    assert Responses.of_answers(log).order().tolist() == order
    assert read_marks(log)["attempt"].tolist() == [attempts[row] for row in order]


def test_a_wide_file_with_a_row_for_each_rating(data_dir):
    marks = read_marks(data_dir / "essays" / "ratings.csv")
    assert marks["rater"].nunique() == 16 and marks["item_id"].nunique() == 5


def test_a_code_on_one_item_may_be_a_mark_on_another():
    sheet = ((RATINGS > 3) * 1).assign(Essay=np.arange(200) % 11)
    sheet.iloc[0, 1] = 9
    with pytest.raises(ValueError, match=re.escape('missing=[{"L1": [9]}]')):
        read_marks(sheet)
    marks = read_marks(sheet, missing={"L1": 9})
    assert len(marks) == sheet.size - 1 and (marks["score"] == 9).sum() == 18


def test_subtotals_are_doubted_and_items_with_a_details_name_are_kept():
    parts = {"Part A": RATINGS.iloc[:, :4].sum(axis=1), "Part B": RATINGS.iloc[:, 4:].sum(axis=1)}
    pd.testing.assert_frame_equal(follow_refusals(RATINGS.assign(**parts)), read_marks(RATINGS))
    words = ((RATINGS.iloc[:, :3] > 3) * 1).set_axis(["judge", "name", "wave"], axis=1)
    assert read_responses(words)["item_id"].nunique() == 3


def test_a_reversed_item_turns_on_the_scale_of_its_like():
    sheet = RATINGS.assign(L0=RATINGS["L0"].clip(upper=3), L8=(RATINGS["L1"] > 3) * 1)
    turned = read_marks(sheet, reverse=["L0", "L8"]).groupby("item_id")["score"].agg(list)
    assert turned["L0"] == list(6 - sheet["L0"]) and turned["L8"] == list(1 - sheet["L8"])


@pytest.mark.parametrize(
    "column",
    [
        {"Date Submitted": ["03/15/2026 09:10:11 PM", "03/15/2026 10:10:11 AM"]},
        {"date": ["3/5/2026 10:00", "3/5/2026 9:00"]},
        {"completed_at": ["2026-03-15 09:10:11 UTC", "2026-03-14 09:10:11 UTC"]},
        {"attempt": ["Attempt 2", "Attempt 1"]},
        {"attempt": [1, 2], "wave": [2, 1]},
    ],
)
def test_the_older_row_comes_first(column):
    wide = pd.DataFrame({"student": "ann", **column, "Q1": [1, 0]})
    for table in wide, wide.rename(columns={"Q1": "correct"}).assign(item="Q1"):
        assert read_responses(table)["correct"].tolist() == [0, 1]


def test_a_maximum_in_the_row_of_keys_is_refused():
    sheet = pd.DataFrame({"student": ["KEY", *"abc"], "Q1": list("AABA"), "Essay": [10, 4, 7, 9]})
    with pytest.raises(ValueError, match="right answer or the maximum"):
        read_marks(sheet)
