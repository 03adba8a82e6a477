"""One test may have items of several families."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from bench.programmes import mixed_items, sit
from fastcf import IRT, OrdinalIRT, load, read_marks

RNG = np.random.default_rng(0)
ITEMS = mixed_items(16, RNG)
MARKS = sit(ITEMS, RNG.normal(size=4000), RNG)
PARAMETERS = ["discrimination", "threshold_1", "threshold_2", "threshold_3", "guess"]


@pytest.fixture(scope="module")
def exam():
    return OrdinalIRT(ITEMS["model"]).fit(MARKS)


def test_the_truth_is_recovered_within_its_errors(exam):
    items = exam.items_
    z = (items[PARAMETERS] - ITEMS[PARAMETERS]) / items[[f"{n}_se" for n in PARAMETERS]].to_numpy()
    assert exam.converged_ and (items["graded"] == ITEMS["graded"]).all()
    assert z.notna().sum().tolist() == [16, 16, 4, 4, 10]
    assert np.nanmax(np.abs(z)) < 3.5 and 0.5 < np.nanstd(z) < 1.3


def test_it_agrees_with_mirt(data_dir):
    marks = read_marks(data_dir / "exams" / "timss.csv")
    models = "3pl 2pl gpcm graded 3pl 2pl gpcm graded 3pl 2pl 3pl"
    ids = marks["item_id"].unique()
    exam = OrdinalIRT(dict(zip(ids, models.split(), strict=True)), priors=False).fit(marks)
    assert exam.log_likelihood_ == pytest.approx(-10411.448, abs=0.005)
    expected = [
        [1.2532, -0.6203, np.nan, 0.1430],
        [0.6123, -0.0702, np.nan, 0],
        [1.2518, 0.8188, -2.2024, 0],
        [5.1881, -0.0983, -0.0049, 0],
    ]
    assert_allclose(exam.parameters_.loc[ids[:4]].iloc[:, :4], expected, atol=1e-3)


def test_banks_anchors_files_and_sessions_carry_each_family(exam, tmp_path):
    exam.items_.to_csv(tmp_path / "bank.csv")
    exam.save(tmp_path / "exam")
    table, some = pd.read_csv(tmp_path / "bank.csv"), MARKS[MARKS["user_id"] < 5]
    for model in (
        OrdinalIRT.from_parameters(table).fold_in(some),
        OrdinalIRT("graded", fixed_items=table).fit(some),
        load(tmp_path / "exam"),
    ):
        assert_allclose(model.abilities()[:5], exam.abilities()[:5], atol=1e-9)
        assert_frame_equal(model.parameters_, exam.parameters_)
    anchored = OrdinalIRT(ITEMS["model"][8:], fixed_items=table[:8]).fit(MARKS)
    assert_allclose(anchored.parameters_, exam.parameters_, atol=0.12)

    session = exam.without_users().session()
    for item, score in some[some["user_id"] == 0][["item_id", "score"]].to_numpy():
        session = exam.session(state=session.state())
        session.update(item, score)
    assert session.ability == pytest.approx(exam.users_["ability"][0])


def test_a_table_may_give_right_or_wrong_items_a_difficulty(exam):
    table, is_binary = exam.parameters_, ITEMS["threshold_2"].isna()
    first = table["threshold_1"]
    table = table.assign(difficulty=first.where(is_binary), threshold_1=first.mask(is_binary))
    assert_frame_equal(OrdinalIRT.from_parameters(table).parameters_, exam.parameters_)


def test_3pl_for_a_whole_test_gives_only_right_or_wrong_items_a_floor():
    is_binary = ITEMS["threshold_2"].isna()
    assert ((OrdinalIRT("3pl").fit(MARKS).parameters_["guess"] > 0) == is_binary).all()
    log = MARKS[is_binary[MARKS["item_id"]].to_numpy()]
    doubled = OrdinalIRT("3pl").fit(log.assign(score=2 * log["score"]))
    plain = IRT("3pl").fit(log, log["score"])
    assert_allclose(doubled.users_, plain.users_)


def test_a_held_slope_sets_the_unit_and_costs_no_fit():
    free = OrdinalIRT(priors=False).fit(MARKS)
    held = OrdinalIRT({6: "rasch"}, priors=False).fit(MARKS)
    assert held.log_likelihood_ == pytest.approx(free.log_likelihood_, abs=0.01)
    assert held.population_[1] == pytest.approx(free.parameters_["discrimination"][6], abs=0.01)


def test_alpha_without_an_item_is_alpha_of_the_others(exam):
    for marks in MARKS, MARKS.sample(frac=0.7, random_state=0):
        rest = OrdinalIRT().fit(marks[marks["item_id"] != 3]).alpha_
        assert OrdinalIRT().fit(marks).items_["alpha_without"][3] == pytest.approx(rest)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({3: "3pl"}, "Item 3 has 4 possible scores"),
        ({0: "4pl"}, "The model of item 0 must be one of"),
        ({"Q1": "3pl"}, "names none of the items"),
        (["3pl"] * 16, "model must be one of"),
    ],
)
def test_models_that_cannot_be_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        OrdinalIRT(model).fit(MARKS)


def test_a_misspelt_item_is_noticed():
    with pytest.warns(UserWarning, match="'Essay', which is not an item"):
        OrdinalIRT({0: "3pl", "Essay": "graded"}).fit(MARKS)
