"""Items whose scales a sample does not show in full, or shows the wrong way round."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from bench.exams import exam
from fastcf import IRT, OrdinalIRT, read_marks, read_responses, write_report
from fastcf.cli import main

MARKS, USERS, _ = exam(500, 5, sizes=(4,))
IS_FIRST = MARKS["item_id"] == 0

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_an_anchor_that_is_not_on_the_test_plays_no_part():
    bank = OrdinalIRT().fit(MARKS).parameters_.set_axis([0, 1, 97, 98, 99]).rename_axis("item_id")
    model, plain = (OrdinalIRT(fixed_items=each).fit(MARKS) for each in (bank, bank[:2]))
    assert_allclose(model.score_table(), plain.score_table(), atol=1e-3)
    assert_allclose(model.test_information([0]), plain.test_information([0]), atol=1e-3)


@pytest.mark.parametrize("kind", ["pcm", "gpcm", "graded"])
def test_a_top_mark_that_nobody_got_stays_possible(kind):
    marks = MARKS.assign(
        score=MARKS["score"].mask(IS_FIRST, MARKS["score"].clip(0, 2)), max_score=3
    )
    model = OrdinalIRT(kind).fit(marks)
    assert model.score_table().index.tolist() == [*range(16)]
    assert OrdinalIRT(kind, fixed_items=model.parameters_[:1]).fit(MARKS).converged_


def test_equal_totals_get_equal_abilities_though_a_mark_is_unseen():
    marks = MARKS.assign(score=MARKS["score"].mask(IS_FIRST & (MARKS["score"] == 1), 0))
    abilities = OrdinalIRT("pcm").fit(marks).users_["ability"]
    assert abilities.groupby(marks.groupby("user_id")["score"].sum()).agg(np.ptp).max() < 1e-9


def test_an_essay_has_a_row_for_each_whole_mark():
    noise = np.random.default_rng(0).normal(size=500)
    essay = (10 + 3 * (USERS["ability"] + noise)).round().clip(0, 20)
    essay = pd.DataFrame({"user_id": range(500), "item_id": 5, "score": essay, "max_score": 20})
    table = OrdinalIRT().fit(pd.concat([MARKS, essay])).score_table()
    assert table.index.tolist() == [*range(36)] and table["ability"].is_monotonic_increasing


def test_a_graded_table_says_so(tmp_path):
    model = OrdinalIRT("graded").fit(MARKS)
    model.parameters_.to_csv(tmp_path / "bank.csv")
    bank = pd.read_csv(tmp_path / "bank.csv")
    assert_allclose(OrdinalIRT.from_parameters(bank).fold_in(MARKS).users_, model.users_)
    assert_allclose(OrdinalIRT(fixed_items=bank).fit(MARKS).users_, model.users_)


def test_a_ceiling_is_refused():
    bank = pd.DataFrame({"difficulty": [0.0], "upper": 1})
    IRT.from_parameters(bank)
    with pytest.raises(ValueError, match="ceiling in 'upper'"):
        IRT.from_parameters(bank.assign(upper=0.8))


@pytest.mark.parametrize("lowest", [0, 1])
@pytest.mark.parametrize("is_wide", [True, False])
def test_neither_of_two_opposed_sets_is_accused(lowest, is_wide, tmp_path):
    turned = MARKS["score"].mask(MARKS["item_id"] > 1, 3 - MARKS["score"])
    table = MARKS.assign(score=turned + lowest)
    with pytest.warns(UserWarning, match="3 items.* run against 2 others.*reverse="):
        assert set(OrdinalIRT().fit(table).items_["flag"]) == {"runs against other items"}
    write_report(table, tmp_path / "page.html")
    assert "two sets" in (tmp_path / "page.html").read_text()
    table = table.pivot(index="user_id", columns="item_id", values="score") if is_wide else table
    found = read_marks(table, reverse=[2, 3, "4"]).set_index(["user_id", "item_id"])["score"]
    assert (found - MARKS.set_index(["user_id", "item_id"])["score"] == lowest).all()
    with pytest.raises(ValueError, match="'Q9', which is not an item"):
        read_marks(table, reverse="Q9")


def test_both_raters_count_in_any_order(tmp_path):
    table = pd.concat([MARKS.assign(rater="a"), MARKS.assign(rater="b", score=3.0)])
    for rows in table, table[::-1]:
        write_report(read_marks(rows), tmp_path / "results.csv")
        totals = pd.read_csv(tmp_path / "results.csv", index_col=0)["score"].sort_index()
        assert_allclose(totals, (MARKS.groupby("user_id")["score"].sum() + 15) / 2)


def test_a_long_table_with_no_ids_is_told_what_it_lacks():
    with pytest.raises(ValueError, match="looks like the answers.*name for the user and the item"):
        read_responses(pd.DataFrame({"who": [1, 1], "what": [1, 0], "correct": [0, 1]}))


def test_fit_names_the_model_for_partial_credit(tmp_path):
    MARKS.to_csv(tmp_path / "marks.csv", index=False)
    result = CliRunner().invoke(
        main, ["fit", str(tmp_path / "marks.csv"), "-o", str(tmp_path / "m")]
    )
    assert "--model ordinal-irt" in result.output
