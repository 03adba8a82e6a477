"""Partial credit, groups and covariates."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from bench.exams import covered, exam
from fastcf import IRT, OrdinalIRT, UnseenIdsWarning, load, plots, read_marks, simulate
from fastcf.irt.inference import errors as standard_errors
from fastcf.irt.inference import items as diagnostics

pytestmark = pytest.mark.filterwarnings("error")

KINDS = ["pcm", "gpcm", "graded"]
MARKS, USERS, ITEMS = exam(600, 12, gap=0.8, by_age=0.5)


def real(data_dir, name):
    expected = json.loads((data_dir / "exams" / f"{name}.expected.json").read_text())
    return read_marks(data_dir / "exams" / f"{name}.csv"), expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["timss", "science"])
def test_families_agree_with_mirt(data_dir, name, kind):
    marks, expected = real(data_dir, name)
    model, mirt = OrdinalIRT(kind, priors=False).fit(marks), expected[kind]
    items = model.items_.loc[expected["items"]]
    thresholds = items.filter(regex=r"threshold_\d$").stack().dropna()
    assert model.log_likelihood_ == pytest.approx(mirt["log_likelihood"], abs=0.001)
    assert model.aic_ == pytest.approx(
        2 * mirt["n_parameters"] - 2 * mirt["log_likelihood"], abs=0.01
    )
    assert_allclose(items["discrimination"], mirt["discrimination"], atol=0.001)
    assert_allclose(thresholds, np.concatenate(mirt["thresholds"]), atol=0.001)
    assert_allclose(
        items["discrimination_se"], [x or 0 for x in mirt["discrimination_se"]], rtol=0.01
    )
    for method in "eap", "wle":
        assert_allclose(model.abilities(method)[:50], mirt[f"{method}_first_50"], atol=0.002)


def test_groups_and_regression_agree_with_mirt(data_dir):
    marks, mirt = real(data_dir, "timss")
    users = pd.read_csv(data_dir / "exams" / "timss-users.csv", index_col="user_id")
    model, expected = (
        OrdinalIRT(priors=False, groups=users["country"]).fit(marks),
        mirt["gpcm_by_country"],
    )
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=0.001)
    moments = [[0, 1], [expected["other_mean"], expected["other_variance"] ** 0.5]]
    assert_allclose(model.groups_[["mean", "sd"]], moments, atol=0.001)
    model, expected = OrdinalIRT(priors=False, covariates=users).fit(marks), mirt["gpcm_regression"]
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=0.001)
    assert_allclose(model.coefficients_["coefficient"], expected["coefficients"][1:], atol=0.001)


@pytest.mark.parametrize("most_parameters", [1000, 0], ids=["whole matrix", "blocks"])
def test_a_coefficients_error_agrees_with_its_likelihood_ratio(most_parameters, monkeypatch):
    monkeypatch.setattr(standard_errors, "_MOST_PARAMETERS", most_parameters)
    marks, users, _ = exam(3000, 6, by_age=0.08)
    without, model = (
        OrdinalIRT(priors=False, covariates=x).fit(marks) for x in (None, users[["age"]])
    )
    estimate, error = model.coefficients_.loc["age"]
    gain = model.log_likelihood_ - without.log_likelihood_
    assert estimate / error == pytest.approx(np.sqrt(2 * gain), rel=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_cover(kind):
    hits = {"items": [], "users": [], "population": []}
    for seed in range(25):
        marks, users, items = exam(600, 12, kind, gap=0.6, spread=1.2, by_age=0.4, seed=seed)
        model = OrdinalIRT(kind, groups=users["side"], covariates=users[["age"]]).fit(marks)
        hits["items"] += [x for name in items for x in covered(model.items_, items[name], name)]
        hits["users"] += [*covered(model.users_, users["ability"], "ability")]
        hits["population"] += [
            *covered(model.groups_, [0, 0.6], "mean"),
            *covered(model.groups_, [1, 1.2], "sd"),
            *covered(model.coefficients_, 0.4, "coefficient"),
        ]
    for name, slack in {"items": 0.03, "users": 0.02, "population": 0.06}.items():
        assert np.mean(hits[name]) == pytest.approx(0.95, abs=slack)


@pytest.mark.parametrize(("kind", "binary"), [("pcm", "rasch"), ("gpcm", "2pl"), ("graded", "2pl")])
def test_right_wrong_items_give_what_irt_gives(kind, binary):
    log = simulate(300, 12, 3000, random_state=0).responses
    ordinal, model = OrdinalIRT(kind, tol=1e-7).fit(log), IRT(binary, tol=1e-7).fit(log)
    assert_allclose(ordinal.parameters_, model.parameters_.drop(columns="guess"), atol=1e-5)
    assert_allclose(ordinal.predict_proba(log), model.predict_proba(log), atol=1e-6)
    assert_allclose(ordinal.users_, model.users_, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_categories_are_the_distinct_scores(kind, tmp_path):
    worth = np.array([0, 0.5, 3, 7])
    marks = MARKS.assign(score=worth[MARKS["score"]])
    plain, model = OrdinalIRT(kind).fit(MARKS), OrdinalIRT(kind).fit(marks)
    chances = model.predict_proba(marks)
    assert_allclose(chances, plain.predict_proba(MARKS))
    assert_allclose(model.predict(marks), chances @ worth)
    assert model.score(marks) == pytest.approx(
        np.log(chances[np.arange(len(marks)), MARKS["score"]]).mean()
    )
    model.save(tmp_path / "model")
    bank = OrdinalIRT.from_parameters(model.parameters_, kind, population=model.population_)
    for twin in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), bank.fold_in(marks):
        assert_allclose(twin.predict(marks), model.predict(marks))


def test_an_essay_is_merged_into_bands():
    noise = np.random.default_rng(0).normal(size=600)
    essay = pd.DataFrame(
        {
            "user_id": range(600),
            "item_id": "essay",
            "score": (15 + 4 * (USERS["ability"] + noise)).clip(0, 35),
        }
    )
    with pytest.warns(UserWarning, match="merged into bands.*'essay' into 10"):
        model = OrdinalIRT().fit(pd.concat([MARKS, essay]))
    assert model.predict(essay).mean() == pytest.approx(essay["score"].mean(), abs=0.3)
    bank = OrdinalIRT.from_parameters(model.parameters_)
    assert_frame_equal(bank.categories_, model.categories_)
    assert_frame_equal(OrdinalIRT.from_parameters(model.items_).categories_, model.categories_)


@pytest.mark.parametrize("priors", [True, False])
def test_an_unused_category_and_an_item_with_one_score(priors, recwarn):
    marks = MARKS[(MARKS["item_id"] != 2) | (MARKS["score"] != 1)]
    marks = marks.assign(score=marks["score"].where(marks["item_id"] != 1, 2))
    model = OrdinalIRT(priors=priors).fit(marks)
    assert model.categories_.groupby("item_id")["score"].agg(list)[[1, 2]].tolist() == [
        [0, 2],
        [0, 1, 2, 3] if priors else [0, 2, 3],
    ]
    assert model.items_["flag"][1] == diagnostics.ALL_RIGHT
    assert model.predict([[0, 1]])[0] > 1.9
    assert any("no finite estimate" in str(each.message) for each in recwarn) != priors


def test_bad_marks_are_named():
    for message, marks in {
        "score 3 on item .* is above its maximum of 2": MARKS.assign(max_score=2),
        "the score is missing": MARKS.assign(score=np.nan),
        "found 'B'": MARKS.assign(score="B"),
    }.items():
        with pytest.raises(ValueError, match=message):
            OrdinalIRT().fit(marks)
    late = pd.DataFrame({"user_id": ["new"], "item_id": 2, "score": 4})
    with pytest.raises(ValueError, match="4 on item 2 is outside its range"):
        OrdinalIRT().fit(MARKS.assign(max_score=3)).fold_in(late)
    with pytest.warns(UserWarning, match="counts as the nearest category"):
        model = OrdinalIRT().fit(MARKS).fold_in(late)
    with pytest.warns(UnseenIdsWarning, match="get NaN"):
        assert np.isnan(model.predict([[0, "new"], [0, 1]])).tolist() == [True, False]


def test_a_later_score_between_categories_is_named():
    model = OrdinalIRT().fit(MARKS.assign(score=2 * MARKS["score"]))
    with pytest.warns(UserWarning, match="3.9 on item 2 as 2"):
        model.fold_in(pd.DataFrame({"user_id": ["new"], "item_id": 2, "score": 3.9}))


def test_anchors_put_a_form_on_their_scale():
    marks, _users, items = exam(1500, 12, gap=2.0)
    model = OrdinalIRT(fixed_items=items[:5]).fit(marks[marks["user_id"] % 2 == 1])
    assert_frame_equal(model.parameters_[:5], items[:5], check_names=False, check_index_type=False)
    assert model.population_ == pytest.approx((2, 1), abs=0.15)


def test_missing_values_absent_users_and_new_users():
    users = USERS.assign(age=2005 + 3 * USERS["age"].where(USERS.index % 7 > 0))
    users = users.assign(side=users["side"].where(users.index % 11 > 0)).drop(range(30, 60))
    late = pd.DataFrame({"side": ["a", "b", "c"], "age": [2005, 2011, None]}, ["x", "y", "z"])
    model = OrdinalIRT(covariates=pd.concat([users, late])[["side", "age"]]).fit(MARKS)
    coefficients = model.coefficients_["coefficient"]
    assert list(coefficients.index) == ["side=b", "side=(missing)", "age", "age=(missing)"]
    assert coefficients["age"] == pytest.approx(0.5 / 3, abs=0.04)
    assert len(model.users_) == 600

    answers = pd.DataFrame({"user_id": ["x", "y", "z"], "item_id": 0, "score": 1})
    with pytest.warns(UserWarning, match="never saw, such as 'c'"):
        before, after = model.predict(answers), model.fold_in(answers).users_["ability"]
    assert before[0] + 0.2 < before[1] and after["x"] + 1 < after["y"]
    with pytest.warns(UserWarning, match="never saw"):
        shipped = model.without_users().fold_in(answers, covariates=late)
    assert_allclose(shipped.users_["ability"], after[["x", "y", "z"]])


@pytest.mark.parametrize("priors", [True, False])
def test_a_group_of_one_leans_on_the_others(priors):
    best = MARKS.groupby("user_id")["score"].sum().idxmax()
    groups = USERS["side"].where(USERS.index != best, "Z").drop(7)
    with pytest.warns(UserWarning, match="under 10 users, such as 'Z' with 1"):
        table = OrdinalIRT(priors=priors, groups=groups).fit(MARKS).groups_
    assert table["n_users"].to_dict() == {
        "Z": 1,
        "a": 300 - (best % 2 == 0),
        "b": 299 - best % 2,
        "(missing)": 1,
    }
    assert (
        table.loc["a", "mean"] == 0
        and table.loc["Z", "mean_se"] > 0.4
        and table["mean"].max() < 2.5
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"covariates": USERS[["age"]].assign(months=12 * USERS["age"]), "priors": False},
            "'months' follows from 'age'",
        ),
        (
            {"covariates": USERS[["side"]], "groups": USERS["side"], "priors": False},
            "'side=b' follows from the groups",
        ),
        ({"covariates": USERS[["age"]].assign(age=np.inf)}, "'age' holds .*inf"),
        ({"covariates": USERS["age"].map("a{}".format), "priors": False}, "599 terms"),
        ({"groups": USERS["side"].to_numpy()}, "by user id"),
        ({"groups": USERS["side"].rename("U{}".format)}, "None of the users"),
        ({"groups": USERS["side"].rename({1: 0})}, "lists the user 0 twice"),
    ],
)
def test_bad_tables_of_users(settings, message):
    with pytest.raises(ValueError, match=message):
        OrdinalIRT(**settings).fit(MARKS)


def test_a_table_of_users_may_be_any_frame_with_their_ids(tmp_path):
    import polars as pl

    table = pl.from_pandas(USERS[["side"]].rename_axis("user_id").reset_index()[::-1])
    model = OrdinalIRT(groups=table).fit(MARKS)
    model.save(tmp_path / "model")
    assert_frame_equal(
        load(tmp_path / "model").groups_, OrdinalIRT(groups=USERS["side"]).fit(MARKS).groups_
    )


def test_in_the_partial_credit_model_the_total_says_all():
    model = OrdinalIRT("pcm").fit(MARKS)
    totals, table = MARKS.groupby("user_id")["score"].sum(), model.score_table()
    assert_allclose(table.loc[totals, ["ability", "ability_se"]], model.abilities(), atol=1e-5)
    assert len(model.score_table([0, 2])) == 5


def test_alpha_is_cronbachs():
    matrix = MARKS.pivot(index="user_id", columns="item_id", values="score")
    expected = 12 / 11 * (1 - matrix.var().sum() / matrix.sum(axis=1).var())
    assert OrdinalIRT().fit(MARKS).alpha_ == pytest.approx(expected)


def test_plots_and_recommendations():
    from matplotlib.figure import Figure

    model = OrdinalIRT().fit(MARKS[MARKS.index % 5 > 0])
    ax = plots.response_curves(model, [2], ax=Figure().add_subplot())
    ability, share = ax.collections[0].get_offsets().T
    assert_allclose(np.interp(ability, *ax.lines[0].get_data()), share, atol=0.15)
    assert plots.information(model, ax=Figure().add_subplot()).lines[0].get_ydata().max() > 3
    labels = plots.wright_map(model, ax=Figure().add_subplot()).get_legend_handles_labels()[1]
    assert labels == ["Users (600)", "Thresholds (24)"]
    assert sorted(model.recommend(0)["item_id"]) == [0, 5, 10]
