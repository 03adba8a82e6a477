import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastcf
from bench.abilities import battery, recovery
from fastcf import IRT, MultiIRT, OrdinalIRT, plots, read_marks


@pytest.fixture(scope="module")
def truth():
    return battery(0, 2000, 3, 6)


@pytest.fixture(scope="module")
def model(truth):
    return MultiIRT(skills=truth.skills).fit(truth.answers)


@pytest.mark.parametrize(("length", "share"), [(5, 1), (20, 0.3)])
def test_the_truth_is_recovered(length, share):
    runs = pd.DataFrame(recovery(battery(seed, 2000, 4, length, share)) for seed in range(6)).mean()
    assert abs(runs["Slopes' bias"]) < 0.04 and abs(runs["Correlations' bias"]) < 0.02
    assert runs.filter(like="covered").between(0.88, 1).all()


def test_one_dimension_is_the_graded_model(truth):
    marks = truth.answers.groupby(["user_id", truth.answers["item_id"] // 2])["correct"].sum()
    marks = marks.rename("score").reset_index()
    one, graded = (
        MultiIRT(1, priors=False).fit(marks),
        OrdinalIRT("graded", priors=False).fit(marks),
    )
    assert one.log_likelihood_ == pytest.approx(graded.log_likelihood_, abs=0.5)
    assert one.bic_ == pytest.approx(graded.bic_, abs=1)
    assert_allclose(one.loadings_["F1"], graded.parameters_["discrimination"], rtol=0.02)
    assert_allclose(one.loadings_se_["F1"], graded.items_["discrimination_se"], rtol=0.2)
    assert_allclose(one.predict_proba(marks), graded.predict_proba(marks), atol=0.02)
    assert_allclose(one.predict(marks), graded.predict(marks), atol=0.02)
    assert one.score(marks) == pytest.approx(graded.score(marks), abs=0.005)
    assert one.overall_fit() == pytest.approx(graded.overall_fit(), rel=0.02)
    with pytest.raises(ValueError, match="MultiIRT predicts marks"):
        fastcf.evaluate(one, marks)
    with pytest.warns(fastcf.UnseenIdsWarning, match="NaN"):
        assert np.isnan(one.predict([[0, "new"]])).all()


def test_exploring_finds_the_skills(truth, model):
    assert IRT().fit(truth.answers).dimensionality()["n_dimensions"] == 3
    found = MultiIRT(3).fit(truth.answers)
    homes = found.loadings_.idxmax(axis=1).to_numpy().reshape(3, 6)
    assert (homes == homes[:, :1]).all() and len(set(homes[:, 0])) == 3
    missed = (found.correlations_ - 0.5).to_numpy()[np.triu_indices(3, 1)]
    assert (abs(missed) < 3 * found.correlations_se_.max().max()).all()
    assert 0.02 < found.correlations_se_.max().max() < 0.06
    assert model.bic_ < found.bic_


def test_overall_fit_passes_only_the_true_model(truth, model):
    right, wrong = model.overall_fit(), IRT().fit(truth.answers).overall_fit()
    assert right["p_value"] > 0.01 and right["df"] == 171 - 39
    assert right["srmsr"] < 1.2 * right["srmsr_by_chance"] < wrong["srmsr"] / 2
    assert wrong["p_value"] < 1e-9 and wrong["df"] == 171 - 36
    assert IRT("rasch").fit(truth.answers).overall_fit()["df"] == 171 - 19
    assert np.isnan(IRT().fit(truth.answers[::2]).overall_fit()["m2"])


def test_subscores_and_reliability_come_true(truth, model):
    true = expit(
        truth.abilities[:, [0]] * truth.slopes[:6] + model.items_["intercept_1"][:6].to_numpy()
    )
    wide = truth.answers.pivot(index="user_id", columns="item_id", values="correct")
    own, total = (
        np.corrcoef(true.sum(axis=1), part.sum(axis=1))[0, 1] ** 2
        for part in (wide.iloc[:, :6], wide)
    )
    assert_allclose(
        model.subscores().iloc[0][["from_subscore", "from_total"]].astype(float),
        [own, total],
        atol=0.04,
    )
    assert model.omega_[0] == pytest.approx(own, abs=0.04)
    found = model.abilities().corrwith(pd.DataFrame(truth.abilities)) ** 2
    assert_allclose(model.reliability_, found, atol=0.03)
    alike = battery(1, 1000, 3, 6, correlation=1)
    assert not MultiIRT(skills=alike.skills).fit(alike.answers).subscores()["adds_value"].any()


def test_passages_and_an_item_without_one():
    truth = battery(2, 3000, 5, 6)
    model = MultiIRT(skills=truth.skills[:-1], general=True).fit(truth.answers)
    assert model.passages_["variance"].mean() == pytest.approx(1, abs=0.15)
    assert (model.loadings_.iloc[-1, 1:] == 0).all()
    assert_array_equal(model.correlations_, np.eye(6))
    assert model.reliability_["general"] < IRT().fit(truth.answers).reliability_ + 0.02


def test_reversed_items_change_only_their_signs(truth, model):
    is_turned = truth.answers["item_id"].isin([0, 1, 7])
    turned = truth.answers.assign(correct=truth.answers["correct"] ^ is_turned)
    plain, other = (
        MultiIRT(skills=truth.skills, priors=False).fit(x) for x in (truth.answers, turned)
    )
    assert_allclose(other.loadings_.abs(), plain.loadings_, atol=0.02)
    assert (other.loadings_.sum(axis=1) < 0).sum() == 3
    assert_allclose(other.omega_, plain.omega_, atol=0.005)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.assign(skill=s["skill"].mask(s["item_id"] == 0, 9)), "9 has one item"),
        (lambda s: pd.concat([s, s[:6].assign(skill=9)]), r"\[0, 9\] have the same items"),
        (lambda s: s[1:], "1 items have no skill"),
        (
            lambda s: pd.concat([s.assign(skill=s["skill"] + 3 * k) for k in range(99)]),
            "297 skills",
        ),
        (lambda s: s.assign(item_id=s["item_id"] + 99), "Do their ids match"),
    ],
)
def test_skills_that_cannot_be_fitted_are_named(truth, change, message):
    with pytest.raises(ValueError, match=message):
        MultiIRT(skills=change(truth.skills)).fit(truth.answers)


def test_too_many_dimensions(truth):
    with pytest.raises(ValueError, match="18 items show at most 12"):
        MultiIRT(13).fit(truth.answers)
    one = battery(0, 1000, 1, 20).answers
    three, enough = MultiIRT(3).fit(one), MultiIRT(1).fit(one)
    assert three.bic_ > enough.bic_ and three.reliability_.min() < 0.4
    assert abs(three.predict_proba(one) - enough.predict_proba(one)).mean() < 0.04


def test_it_ships_without_its_users(truth, model, tmp_path):
    model.without_users().save(tmp_path / "model.npz")
    shipped = fastcf.load(tmp_path / "model.npz")
    assert shipped.abilities().empty and shipped.log_likelihood_ == model.log_likelihood_
    pd.testing.assert_frame_equal(shipped.loadings_se_, model.loadings_se_)
    assert_array_equal(shipped.fold_in(truth.answers).abilities(), model.abilities())


def test_a_dask_frame_gives_the_same_fit(truth, model):
    frame = pytest.importorskip("dask.dataframe").from_pandas(truth.answers, npartitions=3)
    spread = MultiIRT(skills=truth.skills).fit(frame)
    assert_allclose(spread.loadings_se_, model.loadings_se_, atol=1e-6)
    assert_allclose(spread.abilities().compute().sort_index(), model.abilities(), atol=1e-6)
    expected = model.predict_proba(frame.compute())
    assert_allclose(spread.predict_proba(frame).compute(), expected, atol=1e-6)


def test_the_figures_show_the_estimates(model):
    from matplotlib.figure import Figure

    image = plots.loadings(model, ax=Figure().subplots()).images[0].get_array()
    assert_allclose(np.sort(image, axis=None), np.sort(model.standardised_loadings_, axis=None))
    points = plots.profile(model, 5, ax=Figure().subplots()).containers[0].lines[0]
    assert_allclose(points.get_xdata().astype(float), model.abilities().loc[5])


def test_real_tests_agree_with_r(data_dir):
    """The figures are from mirt 1.46."""
    fit = (
        IRT(priors=False)
        .fit(fastcf.read_responses(data_dir / "irt-reference" / "SAT12.csv"))
        .overall_fit()
    )
    assert (fit["m2"], fit["df"], fit["srmsr"]) == pytest.approx((683.96, 464, 0.045), rel=0.005)
    marks, skills = (
        read_marks(data_dir / "bfi" / "responses.csv"),
        pd.read_csv(data_dir / "bfi" / "skills.csv"),
    )
    assert_allclose(
        MultiIRT(skills=skills).fit(marks).correlations_.iloc[0],
        [1, 0.38, 0.7, -0.23, 0.35],
        atol=0.02,
    )
    two = MultiIRT(2, priors=False).fit(marks)
    assert two.log_likelihood_ == pytest.approx(-104_812, abs=1)
    assert_allclose(two.standardised_loadings_[:2], [[-0.23, 0.124], [0.598, 0.027]], atol=0.005)


def test_overall_fit_allows_for_groups_and_ignores_constant_items():
    rng, group = np.random.default_rng(0), np.arange(3000) % 2
    sheet = pd.DataFrame(
        rng.random((3000, 12)) < expit(rng.normal(2 * group - 1)[:, None] + rng.normal(size=12))
    )
    log = (
        sheet.rename_axis(index="user_id", columns="item_id")
        .stack()
        .rename("correct")
        .reset_index()
    )
    model = IRT(groups=pd.Series(group).rename_axis("user_id"))
    fit = model.fit(log).overall_fit()
    assert fit["p_value"] > 0.01 and fit["srmsr"] < 0.02
    assert (
        model.fit(log[(log["item_id"] < 11) | (log["user_id"] % 2 == 1)]).overall_fit()["srmsr"]
        < 0.02
    )
    constant = log[log["item_id"] < 3].assign(
        item_id=lambda rows: rows["item_id"] + 50, correct=True
    )
    assert model.fit(pd.concat([log, constant])).overall_fit()["df"] == fit["df"]


def test_overlapping_skills_all_rise_with_the_total(data_dir):
    log = fastcf.read_responses(data_dir / "fraction-subtraction" / "responses.csv")
    skills = fastcf.read_skills(data_dir / "fraction-subtraction" / "question_meta.csv")
    abilities = MultiIRT(skills=skills).fit(log).abilities()
    assert abilities.corrwith(log.groupby("user_id")["correct"].mean()).min() > 0.5
