"""One rule each for marks, maxima, blanks, attempts and copies, whatever is given the table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import fastcf
from fastcf import OrdinalIRT, ShortForm, read_marks
from fastcf.cli import main
from fastcf.data.responses import Responses

EXPORTS = Path(__file__).parents[1] / "fixtures" / "exports"
LOG = fastcf.simulate(60, 6, 360, random_state=0).responses
PAIRS, RIGHT = LOG[["user_id", "item_id"]], LOG["correct"].astype(float)
HALF = RIGHT * np.where(LOG["user_id"] % 2, 1, 0.5)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def results(tmp_path):
    def results(table, **options):
        fastcf.write_report(table, tmp_path / "results.csv", **options)
        return pd.read_csv(tmp_path / "results.csv", index_col=0)

    return results


@pytest.mark.parametrize(
    ("table", "shares"),
    [
        (LOG.assign(score=HALF), RIGHT),
        (LOG.assign(score=HALF, max_score=1), HALF),
        (PAIRS.assign(score=RIGHT / 2), RIGHT / 2),
        (PAIRS.assign(score=RIGHT / 2, max_score=0.5), RIGHT),
        (PAIRS.assign(score=3 * HALF), HALF),
        (PAIRS.assign(score=HALF, max_score=4), HALF / 4),
    ],
    ids=["both", "both, with maxima", "top 0.5", "out of 0.5", "top 3", "out of 4"],
)
def test_everything_reads_the_same_marks(table, shares, results):
    assert_allclose(Responses.of_marks(table).share, shares)
    assert_allclose(Responses.of_marks(read_marks(table)).share, shares)
    by_user = shares.groupby(LOG["user_id"]).mean()
    model = OrdinalIRT().fit(table)
    for scorer in model, ShortForm(6).fit(table):
        assert_allclose(scorer.full_scores(table)["score"], by_user, atol=1e-6)
    assert_allclose(results(table)["percent"], 100 * model.users_["proportion_of_marks"], atol=0.06)


def test_a_scale_may_start_below_zero():
    table = PAIRS.assign(score=2 * HALF - 1)
    for scorer in OrdinalIRT(), ShortForm(6):
        scores = scorer.fit(table).full_scores(table)["score"]
        assert_allclose(scores, HALF.groupby(LOG["user_id"]).mean(), atol=1e-6)


def test_a_score_that_is_passed_over_is_named():
    with pytest.warns(UserWarning, match="both 'correct' and 'score'.*add a column max_score"):
        OrdinalIRT().fit(LOG.assign(score=HALF))


def test_a_question_out_of_nothing_was_not_given(results):
    marks = PAIRS.assign(score=HALF, max_score=1.0)
    unset = pd.DataFrame({"user_id": [0, 1], "item_id": 9, "score": [0, np.nan], "max_score": 0})
    both = pd.concat([marks, unset])
    assert_frame_equal(OrdinalIRT().fit(both).items_, OrdinalIRT().fit(marks).items_)
    assert_frame_equal(results(both), results(marks))


def test_the_first_attempt_is_the_earliest(results):
    later = LOG[:100].assign(correct=1 - LOG["correct"], time=2)
    log = pd.concat([later, LOG.assign(time=1)])
    assert_frame_equal(results(log).drop(columns=["best_score", "best_max_score"]), results(LOG))
    side = pd.Series(np.arange(60) % 2).rename_axis("user_id")
    assert_frame_equal(fastcf.dif(log, side), fastcf.dif(LOG, side))


@pytest.mark.parametrize(
    "model", [fastcf.IRT(), OrdinalIRT(), ShortForm(3), fastcf.KNN()], ids=repr
)
def test_every_model_notices_a_row_for_each_skill(model):
    with pytest.warns(UserWarning, match="stand on several rows"):
        model.fit(pd.concat([LOG.assign(skill="a"), LOG.assign(skill="b")]))


@pytest.mark.parametrize("name", ["canvas", "google-forms", "gradescope", "moodle-grades", "riiid"])
def test_a_trip_through_csv_changes_no_mark(name, results, tmp_path):
    marks = read_marks(EXPORTS / f"{name}.csv")
    assert not marks.attrs
    marks.to_csv(tmp_path / "saved.csv", index=False)
    for saved in (
        read_marks(tmp_path / "saved.csv"),
        pd.read_csv(tmp_path / "saved.csv", dtype={"item_id": str}),
    ):
        for blank in None, "wrong":
            assert_frame_equal(results(saved, blank=blank), results(marks, blank=blank))


def test_all_or_nothing_still_leaves_out_what_was_not_given(tmp_path):
    given = ["report", EXPORTS / "canvas.csv", "--partial", "wrong", "-o", tmp_path / "r.csv"]
    assert CliRunner().invoke(main, list(map(str, given))).exit_code == 0
    assert pd.read_csv(tmp_path / "r.csv", index_col=0).loc[4104, "percent"] == 100
    with pytest.warns(UserWarning, match="For a report, use read_marks"):
        fastcf.read_responses(EXPORTS / "canvas.csv")


def test_a_negative_score_does_not_raise_the_others_shares():
    table = pd.DataFrame({"user_id": [1, 2, 3], "item_id": "q", "score": [-99, 0, 1]})
    assert Responses.of_marks(table.assign(max_score=1)).share.tolist() == [0, 0, 1]


def test_a_column_of_options_is_not_taken_for_the_marks():
    table = pd.DataFrame({"user_id": [1, 2], "item_id": "q", "score": [2, 0], "resp": ["A", "B"]})
    assert Responses.of_marks(table).score.tolist() == [2, 0]


def test_a_blank_needs_no_time():
    table = pd.DataFrame(
        {"user_id": 1, "item_id": "q", "score": [np.nan, 0, 1], "time": [np.nan, 5, 3]}
    )
    responses = Responses.of_marks(table, blanks=True)
    assert responses.is_first_attempt.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("columns", "order"),
    [
        ({"attempt": ["Attempt 3", "Attempt 1", "Attempt 2"]}, [1, 2, 0]),
        ({"attempt": [1, 2, 1], "wave": [2, 1, 1]}, [2, 1, 0]),
        ({"attempt": [2, None, None], "wave": [1, 1, 2]}, [1, 0, 2]),
        ({"user_id": ["a", "b", "b"], "timestamp": [9, None, 5]}, [0, 1, 2]),
    ],
)
def test_a_table_and_its_file_are_in_one_order(columns, order, tmp_path):
    table = pd.DataFrame({"user_id": "a", "item_id": "q", "score": [0, 1, 2]} | columns)
    table.to_csv(tmp_path / "marks.csv", index=False)
    assert Responses.of_marks(table).order().tolist() == order
    assert read_marks(tmp_path / "marks.csv")["score"].tolist() == order
