"""Weights, clusters, plausible values and figures about populations."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.linalg import hadamard
from scipy.special import log_expit, softmax

from bench import programmes
from bench.exams import covered
from fastcf import IRT, OrdinalIRT, load, read_marks, simulate
from fastcf.irt.fit.guessing import with_guessing
from fastcf.irt.inference import errors
from fastcf.models.base import sharding

MARKS, USERS, ITEMS = programmes.survey(0, n_schools=32, size=25)
DESIGN = {"weights": USERS["weight"], "clusters": USERS["school"]}


@pytest.fixture(scope="module")
def model():
    return OrdinalIRT(**DESIGN).fit(MARKS)


@pytest.fixture(scope="module")
def austria(data_dir):
    folder = data_dir / "timss-austria"
    return read_marks(folder / "responses.csv"), pd.read_csv(folder / "users.csv", index_col=0)


def test_a_weight_of_two_is_two_users_and_a_weight_of_zero_none():
    weight = USERS["school"] % 3
    copies = [MARKS[weight[MARKS["user_id"]].to_numpy() > k] for k in (0, 1)]
    copies = pd.concat([copies[0], copies[1].assign(user_id=copies[1]["user_id"] + 1000)])
    ours = OrdinalIRT(priors=False, weights=7 * weight[::-1], tol=1e-7).fit(MARKS)
    theirs = OrdinalIRT(priors=False, tol=1e-7).fit(copies)
    columns = [*ours.parameters_, "proportion_of_marks", "alpha_without"]
    assert_allclose(ours.items_[columns], theirs.items_[columns], atol=1e-5)
    assert ours.alpha_ == pytest.approx(theirs.alpha_)
    assert ours.reliability_ == pytest.approx(theirs.reliability_, abs=1e-3)
    assert len(ours.users_) == len(USERS)


def test_a_weighted_fit_agrees_with_mirt(austria):
    marks, users = austria
    model = OrdinalIRT(weights=users["weight"], priors=False).fit(marks)
    assert model.log_likelihood_ == pytest.approx(-62542.656, abs=0.005)
    expected = [[1.7046, -0.9181], [2.6396, 0.6127], [2.3398, 0.9112]]
    assert_allclose(
        model.parameters_.loc[["M031346A", "M031346B", "M031346C"]], expected, atol=1e-3
    )


def test_means_by_sex_agree_with_tam_and_survey(austria):
    marks, users = austria
    model = OrdinalIRT(weights=users["weight"]).fit(marks)
    with pytest.warns(UserWarning, match="Fit it with clusters= too"):
        table = model.population_summary(users["sex"], replicates=users)
    assert_allclose(table["mean"], [-0.0784, 0.0747], atol=0.007)
    assert_allclose(table["mean_se"], [0.0373, 0.0455], rtol=0.1)


def test_clusters_may_be_worked_out_from_the_ids():
    log = simulate(100, 8, 800, random_state=0).responses
    schools = pd.RangeIndex(100, name="user_id").to_series() // 5
    named, renamed = (OrdinalIRT(clusters=each).fit(log) for each in (schools, schools.rename("s")))
    assert named.items_.equals(renamed.items_)


@pytest.mark.parametrize("most_parameters", [1000, 0], ids=["whole", "blocks"])
def test_copies_in_one_cluster_add_no_precision(most_parameters, monkeypatch):
    monkeypatch.setattr(errors, "_MOST_PARAMETERS", most_parameters)
    copies = pd.concat(MARKS.assign(user_id=4 * MARKS["user_id"] + k) for k in range(4))
    original = pd.Series(np.arange(4 * len(USERS)) // 4).rename_axis("user_id")
    once = OrdinalIRT(priors=False, groups=USERS["side"]).fit(MARKS)
    sides = original.map(USERS["side"])
    four = OrdinalIRT(priors=False, groups=sides, clusters=original).fit(copies)
    for name in "discrimination_se", "threshold_1_se":
        assert (four.items_[name] / once.items_[name]).median() == pytest.approx(1, abs=0.04)
    assert_allclose(
        four.groups_[["mean_se", "sd_se"]], once.groups_[["mean_se", "sd_se"]], rtol=0.1
    )


def test_random_halves_of_real_schools_do_not_differ(austria):
    marks, users = austria
    alarms = {"clusters": [], "none": []}
    for seed in range(12):
        schools = np.random.default_rng(seed).permutation(users["school"].unique())
        half = users["school"].isin(schools[::2])
        for name, clusters in ("clusters", users["school"]), ("none", None):
            groups = OrdinalIRT(groups=half, clusters=clusters).fit(marks).groups_
            alarms[name].append(groups["mean"].iloc[1] / groups["mean_se"].iloc[1])
    assert 0.6 < np.std(alarms["clusters"]) < 1.4 < np.std(alarms["none"])


def test_figures_are_unbiased_and_their_errors_hold():
    truth, z = programmes.true_population(1.5), []
    for seed in range(30):
        marks, users, items = programmes.survey(seed, size=10)
        model = OrdinalIRT(fixed_items=items, weights=users["weight"], clusters=users["school"])
        table = model.fit(marks).population_summary(users["side"], 1.5)
        z.append((table[[*truth]] - truth) / table[[f"{n}_se" for n in truth]].to_numpy())
    z = pd.concat(z)
    assert (z.mean().abs() < 0.5).all() and z.std().between(0.7, 1.35).all()


def test_every_scheme_of_replicates_gives_the_same_errors(model):
    zone, sign = (USERS[name].to_numpy()[:, None] for name in ("zone", "half"))
    sign, paired = 2 * sign - 1, (zone == np.arange(16)) * (2 * sign - 1)
    balanced = sign * hadamard(32)[zone[:, 0] + 1]
    by_zones = model.population_summary(replicates=USERS)
    for change in paired, np.hstack([paired, -paired]), balanced, balanced / 2:
        for base in USERS[["weight"]].to_numpy(), 1:
            table = model.population_summary(
                replicates=pd.DataFrame(base * (1 + change), USERS.index)
            )
            assert_allclose(table, by_zones, rtol=0.1)
    dropped = (
        (USERS[["school"]].to_numpy() != np.arange(32)) * USERS[["weight"]].to_numpy() * 32 / 31
    )
    table = model.population_summary(replicates=pd.DataFrame(dropped, USERS.index))
    assert_allclose(table, model.population_summary(), rtol=0.07)  # which widens for few clusters


@pytest.mark.parametrize("n_items", [6, 1500], ids=["skewed", "narrow"])
def test_plausible_values_follow_the_exact_posterior(n_items):
    rng, abilities = np.random.default_rng(0), np.linspace(-6, 6, 4001)
    bank = pd.DataFrame(
        {"discrimination": 2.5, "difficulty": rng.normal(size=n_items), "guess": 0.2}
    )
    truth = rng.normal(size=600)
    slope, difficulty = bank.to_numpy().T[:2, :, None]
    right = rng.random((n_items, 600)) < 0.2 + 0.8 * np.exp(log_expit(slope * (truth - difficulty)))
    item, user = np.indices(right.shape).reshape(2, -1)
    log = pd.DataFrame({"user_id": user, "item_id": item, "correct": right.ravel()})
    draws = IRT(fixed_items=bank).fit(log).plausible_values(20, random_state=0)
    wrong = np.log(0.8) + log_expit(-slope * (abilities - difficulty))
    logs = right.T @ np.log1p(-np.exp(wrong)) + ~right.T @ wrong - abilities**2 / 2
    below = softmax(logs, axis=1).cumsum(axis=1)
    ranks = [
        np.interp(own, abilities, shares)
        for own, shares in zip(draws.to_numpy(), below, strict=True)
    ]
    levels = np.array([0.02, 0.25, 0.5, 0.75, 0.98])
    assert_allclose(np.quantile(ranks, levels), levels, atol=0.025)


def test_plausible_values_are_seeded_and_cover_users_who_were_folded_in(model):
    more = model.fold_in(MARKS[:16].assign(user_id=-1))
    draws = more.plausible_values(3, random_state=1)
    assert_frame_equal(draws, more.plausible_values(3, random_state=1))
    assert draws.shape == (len(USERS) + 1, 3) and draws.notna().all().all()
    assert_frame_equal(more.population_summary(), model.population_summary())


def test_a_gap_is_not_shrunk_by_a_model_that_lacks_the_groups():
    log, users, _, _ = simulate(4000, 6, 24_000, random_state=0)
    side = users["ability"] + np.random.default_rng(0).normal(0, 2, 4000) > 0
    table = IRT().fit(log).population_summary(side)
    assert covered(table, users["ability"].groupby(side).mean().diff().to_numpy(), "gap").all()


def test_a_group_within_one_cluster_has_no_finite_error():
    alone = USERS["school"] == 3
    model = OrdinalIRT(groups=alone, **DESIGN).fit(MARKS)
    assert np.isinf(model.groups_["mean_se"]["True"])
    assert np.isinf(model.population_summary(alone)["mean_se"]).tolist() == [False, True]


def test_checks_of_fit_are_not_misled_by_weights():
    marks, users, items = programmes.survey(1, n_schools=200)
    model = OrdinalIRT(items["model"].replace("3pl", "2pl"), weights=users["weight"]).fit(marks)
    assert model.overall_fit()["p_value"] > 0.01 and not model.item_fit()["flag"].any()


@pytest.mark.parametrize("names", [["weights"], ["clusters"], [*DESIGN]])
def test_dask_gives_the_same(names, monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", 4000)
    given = {name: DESIGN[name] for name in names} | {"groups": USERS["side"]}
    with dask.config.set(scheduler="synchronous"):
        spread = OrdinalIRT(**given).fit(dd.from_pandas(MARKS, npartitions=3))
    whole = OrdinalIRT(**given).fit(MARKS)
    assert_frame_equal(spread.items_, whole.items_, atol=1e-6)
    assert_frame_equal(spread.groups_, whole.groups_, atol=1e-6)
    with pytest.raises(ValueError, match="needs users' answers in memory"):
        spread.population_summary()


def test_the_design_is_saved_but_not_shipped(model, tmp_path):
    model.save(tmp_path / "model")
    assert_frame_equal(load(tmp_path / "model").population_summary(), model.population_summary())
    named = OrdinalIRT(clusters="school " + USERS["school"].astype(str)).fit(MARKS)
    assert b"school 1" not in pickle.dumps(named.without_users())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"weights": USERS["weight"].mask(USERS.index == 5, -1)}, "negative for 1 .* such as 5"),
        ({"weights": USERS["weight"].drop(7)}, "weights has no value for 1 .* such as 7"),
        ({"weights": USERS["side"]}, "other than a finite number"),
        ({"weights": 0 * USERS["weight"]}, "all 0"),
        ({"weights": USERS["weight"].to_numpy()}, "does not say which value"),
        ({"clusters": 0 * USERS["school"]}, "every user in one cluster"),
        ({"clusters": USERS["school"].drop(7)}, "clusters has no value for 1 .* such as 7"),
    ],
)
def test_bad_designs_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        OrdinalIRT(**given).fit(MARKS)


@pytest.mark.parametrize(
    ("replicates", "message"),
    [
        (USERS[["weight"]], "two or more replicates"),
        (USERS[["school", "zone"]], "do not average out"),
        (USERS[["zone", "half"]][1:], "no zone or half"),
        (USERS.assign(half=USERS["school"] % 3), "half must have two values"),
    ],
)
def test_bad_replicates_are_refused(model, replicates, message):
    with pytest.raises(ValueError, match=message):
        model.population_summary(replicates=replicates)


def test_small_groups_get_no_figure_that_they_cannot_give():
    log, users, _, _ = simulate(2000, 20, 40_000, random_state=0)
    table = IRT().fit(log).population_summary(users.index.to_series() // 10, 1.645)
    assert table["percentile_95"].isna().all() and table["percentile_50"].notna().all()
    assert covered(table, 0.05, "above_1.645").mean() > 0.9


def test_a_group_with_no_weight_is_refused():
    weights = USERS["weight"] * (USERS["side"] == "a")
    for name in "groups", "covariates":
        with pytest.raises(ValueError, match="leave no users to estimate '(side=)?b'"):
            OrdinalIRT(weights=weights, **{name: USERS["side"]}).fit(MARKS)


def test_a_bootstrap_may_be_short_or_miss_a_small_group(model):
    counts = np.random.default_rng(0).multinomial(32, np.full(32, 1 / 32), 200).T[USERS["school"]]
    replicates = pd.DataFrame(counts * USERS[["weight"]].to_numpy(), USERS.index)
    for table in replicates, replicates.iloc[:, :10]:
        assert np.isfinite(
            model.population_summary(USERS["school"] < 3, replicates=table)["mean_se"]
        ).all()


def test_one_newcomers_plausible_values_are_their_posterior(model):
    one = model.without_users().fold_in(MARKS[:16].assign(user_id=-1))
    draws, user = one.plausible_values(1000, random_state=0).iloc[0], one.users_.iloc[0]
    assert_allclose(
        [draws.mean(), draws.std()], user[["ability", "ability_se"]].tolist(), atol=0.04
    )
    with pytest.raises(ValueError, match="folded in lack"):
        one.population_summary()


def test_checks_of_a_weighted_model_are_those_of_the_plain_one():
    log = simulate(3000, 15, 45_000, random_state=0).responses
    marks = log.groupby("user_id")["correct"].mean()
    weighted, plain = IRT(weights=np.exp(4 * marks)).fit(log), IRT().fit(log)
    assert_allclose(weighted.overall_fit()["srmsr"], plain.overall_fit()["srmsr"], rtol=0.05)
    assert with_guessing(weighted.calibration_, weighted._training("this test")) is None
