"""The right values where two features meet."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastcf
from bench import combined
from fastcf import IRT, MultiIRT, OrdinalIRT

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def rated(levels, severity, raters, rng):
    """Marks from 0 to 3. `raters` has a row for each user."""
    user, item, turn = np.indices((*levels.shape, raters.shape[1])).reshape(3, -1)
    rater = raters[user, turn]
    score = rng.binomial(3, expit(1.5 * (levels[user, item] - severity[rater])))
    columns = {"user_id": user, "item_id": item, "score": score, "max_score": 3}
    return pd.DataFrame(columns | {"rater": [f"rater {each}" for each in rater]})


@pytest.fixture(scope="module")
def two_skills():
    rng = np.random.default_rng(0)
    abilities, severity = rng.normal(size=(400, 2)), np.linspace(-1, 1, 8)
    raters = rng.random((400, 8)).argsort(axis=1)[:, :2]
    return rated(abilities.repeat(4, axis=1), severity, raters, rng), abilities, severity


def test_several_abilities_allow_for_raters(two_skills, tmp_path):
    marks, abilities, severity = two_skills
    MultiIRT(skills=dict(enumerate("aaaabbbb"))).fit(marks).save(tmp_path / "model")
    model = fastcf.load(tmp_path / "model")
    missed = model.abilities().to_numpy() - abilities
    assert (
        missed.std() < 0.38 and (abs(missed) < 1.96 * model.abilities_se()).mean(axis=None) > 0.92
    )
    assert np.corrcoef(model.raters_["severity"], severity)[0, 1] > 0.98
    assert_allclose(model.without_users().fold_in(marks).abilities(), model.abilities(), atol=1e-6)


def test_the_report_has_the_rater_models_abilities(two_skills, tmp_path):
    marks = two_skills[0].query("item_id < 4")
    fastcf.write_report(marks, tmp_path / "report.csv")
    found = pd.read_csv(tmp_path / "report.csv", index_col="user_id").sort_index()
    assert_allclose(found["ability"], OrdinalIRT().fit(marks).users_["ability"], atol=0.002)


def test_harsher_raters_are_no_bias():
    rng, group = np.random.default_rng(0), np.arange(800) % 2
    ability = rng.normal(size=(800, 1))
    first = 2 * np.where(rng.random(800) < 0.9, group, 1 - group) + rng.integers(2, size=800)
    essay = rated(ability, np.array([-0.5, -0.4, 0.4, 0.5]), np.c_[first, (first + 2) % 4], rng)
    essay = essay[(essay.index % 2 == 0) | (essay["user_id"] < 150)].assign(item_id=12)
    rest = combined.answers(1.2 * (ability - rng.normal(size=12)), rng)
    marks = pd.concat([rest.rename(columns={"correct": "score"}), essay], ignore_index=True)
    assert not fastcf.dif(marks, pd.Series(group), "gpcm")["flag"][12]
    assert fastcf.dif(marks.drop(columns="rater"), pd.Series(group))["flag"][12]


@pytest.mark.parametrize("method", ["lr", "mh"])
def test_schools_that_differ_by_item_are_no_bias(method):
    rng, school = np.random.default_rng(0), pd.Series(np.arange(1600) // 40)
    log_odds = rng.normal(size=(1600, 1)) + rng.normal(0, 0.6, (40, 12))[school]
    log_odds[:, 0] -= 1.5 * (school % 2)
    log, weights = combined.answers(log_odds, rng), pd.Series(rng.uniform(0.3, 3, 1600))
    found = fastcf.dif(log, school % 2, IRT(weights=weights, clusters=school), method)
    assert found.index[found["flag"]].tolist() == [0]
    plain = fastcf.dif(log, school % 2, IRT(), method)
    assert plain["statistic"][1:].mean() > 1.3 * found["statistic"][1:].mean()


def test_tries_until_right_count_once_and_samples_all_count():
    rng = np.random.default_rng(0)
    log_odds = 1.3 * (rng.normal(size=(600, 2)).repeat(10, axis=1) - rng.normal(size=20))
    first, second = (combined.answers(log_odds, rng) for _ in range(2))
    retried = pd.concat([first, first.query("correct == 0").assign(correct=1)])
    once = MultiIRT(skills=combined.SKILLS).fit(first)
    with pytest.warns(UserWarning, match="only first attempts"):
        model = MultiIRT(skills=combined.SKILLS).fit(retried)
    assert_allclose(model.abilities(), once.abilities())
    assert_allclose(model.without_users().fold_in(retried).abilities(), once.abilities(), atol=1e-6)
    assert IRT().fit(retried).converged_  # everybody met the same items, some of them twice
    twice = MultiIRT(skills=combined.SKILLS).fit(pd.concat([first, second]))
    assert (twice.abilities_se().mean() < 0.85 * once.abilities_se().mean()).all()


@pytest.fixture(scope="module")
def survey():
    log, users = combined.subscales(0, 2000)
    return log, users, combined.of_design(users, users["school"]).fit(log)


def test_a_design_on_several_abilities_is_recovered(survey):
    _, users, model = survey
    assert_allclose(model.groups_["mean"][1::2], combined.GAPS, atol=0.2)
    assert_allclose(model.coefficients_["coefficient"], combined.EFFECTS, atol=0.08)
    terms = model.regression(users[["group", "books"]])
    for term, fitted in ("group", model.groups_[1::2]), ("books", model.coefficients_):
        found = terms.xs(term, level="term")
        assert_allclose(found["estimate"], fitted.iloc[:, 0], atol=0.03)
        assert_allclose(found["se"], fitted.iloc[:, 1], rtol=0.2)
    by = users.assign(reads=users["books"] > 0)[["group", "reads"]]
    assert model.population_summary(by)["n_users"].tolist() == 2 * [
        *by.value_counts(sort=False).sort_index()
    ]


def test_replicates_may_have_another_unit_in_each_group(survey):
    log, users, _ = survey
    design = pd.DataFrame({"zone": users["school"] // 4, "half": users["school"] // 2 % 2})
    total = users["weight"] * (40 + 20 * users["group"])
    replicates = pd.DataFrame({
        zone: total * np.where(design["zone"] == zone, 2 * design["half"], 1) for zone in range(50)
    })  # fmt: skip
    model = IRT(weights=users["weight"]).fit(log)
    found, expected = (
        model.population_summary(users["group"], (), r) for r in (replicates, design)
    )
    assert_allclose(found["mean_se"], expected["mean_se"], rtol=1e-6)


@pytest.fixture(scope="module")
def forms():
    items, old, new = combined.two_forms(0)
    return items, old, new, IRT().fit(pd.concat([old, new]))


def test_tables_of_items_bring_their_errors(forms):
    old, new = (IRT().fit(log) for log in forms[1:3])
    assert_allclose(fastcf.link(new.items_, old.items_)[:4], fastcf.link(new, old)[:4], rtol=0.15)


def test_two_forms_of_one_bank(forms):
    items, _, _, bank = forms
    named, truth = {"items": range(20, 30), "old_items": range(10)}, IRT.from_parameters(items)
    found, expected = (fastcf.equate(each, each, **named)[1:-1] for each in (bank, truth))
    assert found["equated_se"].between(0.02, 0.4).all()
    assert (abs(found["equated"] - expected["equated"]) < 3 * found["equated_se"]).all()
    with pytest.raises(ValueError, match="old_items"):
        fastcf.equate(bank, bank, items=range(10))


def test_a_forms_pass_rate_is_that_of_its_takers(forms):
    *_, new, bank = forms
    passed = (new.groupby("user_id")["correct"].sum() >= 11).mean()
    assert bank.classification([11], range(10, 30))["pass_rate"].item() == pytest.approx(
        passed, abs=0.03
    )


def test_a_table_to_publish(forms):
    model, totals = IRT("rasch").fit(forms[1]), forms[1].groupby("user_id")["correct"].sum()
    table = model.score_table(method="wle", scale=(500, 100))
    assert_allclose(
        table["ability"][totals], 500 + 100 * model.abilities("wle")["ability"], atol=0.1
    )
    halves = [model.test_information([0.5], range(first, 20, 2)) for first in (0, 1)]
    assert_allclose(sum(halves), model.test_information([0.5]))


def test_later_tries_stay_out_with_raters_and_after_the_fit():
    rng = np.random.default_rng(0)
    first = combined.answers(1.5 * (rng.normal(size=(300, 1)) - rng.normal(size=10)), rng)
    later = first.query("correct == 0").assign(correct=1, attempt=2)
    log = pd.concat([first.assign(attempt=1), later])
    log["rater"] = rng.choice(["a", "b"], len(log))
    model = MultiIRT(1).fit(log)
    assert_allclose(model.loadings_, MultiIRT(1).fit(first).loadings_, atol=0.1)
    assert_allclose(model.fold_in(log[len(first) :]).abilities(), model.abilities())


def test_a_term_that_rests_on_one_school_has_no_finite_error(survey):
    _, users, model = survey
    errors = model.regression(users[["books"]].assign(treated=users["school"] == 3))["se"]
    assert np.isinf(errors).tolist() == 2 * [False, False, True]


def test_a_model_without_raters_folds_in_none(two_skills):
    marks = two_skills[0]
    with pytest.raises(ValueError, match="raters"):
        OrdinalIRT().fit(marks.drop(columns="rater")).fold_in(marks)


def test_a_cluster_gives_what_memory_does(survey, forms):
    dd = pytest.importorskip("dask.dataframe")
    log, users, model = survey
    spread = combined.of_design(users, users["school"]).fit(dd.from_pandas(log, 3))
    assert_allclose(spread.groups_, model.groups_, atol=0.005)
    found, expected = (each.population_summary(users["group"]) for each in (spread, model))
    assert_allclose(found[["mean", "mean_se"]], expected[["mean", "mean_se"]], atol=0.015)
    bank = IRT().fit(dd.from_pandas(pd.concat(forms[1:3]), 3))
    assert_allclose(
        *(each.classification([11], range(10, 30)) for each in (bank, forms[3])), atol=0.005
    )


def test_sites_with_their_own_raters_have_a_doubtful_gap():
    rng, site = np.random.default_rng(0), pd.Series(np.arange(300) % 2)
    raters = 5 * site.to_numpy()[:, None] + rng.random((300, 5)).argsort(axis=1)[:, :2]
    marks = rated(rng.normal(size=(300, 2)).repeat(3, axis=1), rng.normal(0, 0.5, 10), raters, rng)
    model = MultiIRT(skills=dict(enumerate("aaabbb")), groups=site).fit(marks)
    errors = model.population_summary(site)["gap_se"][1::2]
    assert_allclose(errors, np.sqrt(2 * 0.5**2 / 5 + 2 / 150), rtol=0.25)  # raters, then users


def test_unsound_populations_are_refused(survey):
    log, users, model = survey
    with pytest.raises(ValueError, match="weights or clusters"):
        model.without_users().fold_in(log).population_summary()
    apart = log[log["user_id"].map(users["group"]) == log["item_id"] % 2]
    with pytest.raises(ValueError, match="No item links"):
        IRT(groups=users["group"]).fit(apart).regression(users[["group"]])


def test_a_group_in_one_cluster_has_no_finite_error(survey):
    log, users, _ = survey
    clusters = users["school"] * users["group"]
    model = combined.of_design(users, clusters).fit(log)
    assert np.isinf(model.groups_["mean_se"][1::2]).all()
    assert np.isinf(model.regression(users[["group"]])["se"]).all()
    with pytest.raises(ValueError, match="two or more clusters"):
        fastcf.dif(log, users["group"], IRT(clusters=clusters))


def test_a_shipped_bank_keeps_what_clusters_do_to_equating():
    rng, school = np.random.default_rng(0), np.arange(1200) // 30
    strengths = rng.normal(0, 0.5, (40, 2))[school].repeat(10, axis=1)
    log = combined.answers(rng.normal(size=(1200, 1)) + strengths - rng.normal(size=20), rng)
    model = IRT(clusters=pd.Series(school)).fit(log)
    exact, shipped = (
        fastcf.equate(bank, bank, items=range(10), old_items=range(10, 20))["equated_se"][2:-2]
        for bank in (model, model.without_users())
    )
    assert_allclose(shipped, exact, rtol=0.1)


@pytest.mark.parametrize("kind", [IRT, MultiIRT])
def test_schools_whose_ids_start_again_are_refused(kind):
    log, users = combined.subscales(0, 400)
    users = users.assign(country=users.index // 240, school=users.index % 240 // 10)
    with pytest.raises(ValueError, match="start again: 0 comes back"):
        kind(clusters=users["school"]).fit(log)
    # Named in full; sorted, to say that they are the same; in no order; and with latecomers.
    late = users["school"].where(users.index < 240, users["school"] + 24).mask(users.index > 385, 3)
    for clusters in (
        users[["country", "school"]],
        users["school"].sort_values(),
        users["school"].sample(frac=1, random_state=0),
        late,
    ):
        assert kind(clusters=clusters).fit(log).converged_


def test_errors_of_a_large_survey_are_those_of_the_whole_curvature(monkeypatch):
    rng, side = np.random.default_rng(0), pd.Series(np.arange(900) % 2, name="side")
    abilities = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 900).repeat(30, axis=1)
    log = combined.answers(1.2 * (abilities - rng.normal(size=60)), rng).sample(
        frac=0.3, random_state=0
    )
    model, errors = MultiIRT(skills=dict(enumerate("a" * 30 + "b" * 30)), covariates=side), []
    for most_work in 0, 1e9:
        monkeypatch.setattr("fastcf.irt.multi.errors._MOST_WORK", int(most_work))
        errors.append(model.fit(log).coefficients_["coefficient_se"])
    assert_allclose(*errors, rtol=0.1)


def test_mirrored_draws_leave_little_luck_in_a_mean():
    survey = MultiIRT(skills=combined.SKILLS).fit(combined.subscales(0, 400).answers)._survey("")
    means = np.array(
        [survey.draws(np.arange(400), 10, np.random.default_rng(k)).mean(axis=2) for k in range(8)]
    )
    assert (
        means.mean(axis=2).std(axis=0).sum() < 0.3 * means[..., :10].mean(axis=2).std(axis=0).sum()
    )


def test_an_adaptive_test_spreads_over_a_bank_whose_items_cluster():
    rng, kind = np.random.default_rng(0), np.arange(240) % 3
    levels = 0.6 * rng.normal(size=(500, 1)) + rng.normal(size=(500, 3))[:, kind]
    log = combined.answers(np.where(kind, 1.3, 2.2) * (levels - rng.normal(0, 0.7, 240)), rng)
    bank, rows = IRT().fit(log[log["user_id"] >= 100]).without_users(), []
    sheet = log["correct"].to_numpy().reshape(500, -1)[:100]
    for user, answers in enumerate(sheet):
        session = bank.session(max_items=32)
        while not session.done:
            session.update(item := session.next_item(), int(answers[item]))
            rows.append((user, item, answers[item]))
    asked = pd.DataFrame(rows, columns=list(log))
    assert np.bincount(kind[asked["item_id"]], minlength=3).min() > 0.15 * len(asked)
    found, truth = bank.full_scores(asked), pd.Series(sheet.mean(axis=1))
    assert truth.between(found["low"], found["high"]).mean() > 0.92
    at_random = np.tile(sheet, (20, 1))[
        np.arange(2000)[:, None], rng.integers(240, size=(2000, 32))
    ]
    missed = abs(at_random.mean(axis=1) - np.tile(truth, 20)).mean()
    assert (found["score"] - truth).abs().mean() < missed


@pytest.mark.parametrize("extrapolate", [True, False])
def test_a_short_form_has_no_item_that_few_users_answered(extrapolate):
    log = fastcf.simulate(400, 60, 24_000, random_state=0).responses
    log = log[(log["item_id"] % 2 == 0) | (log["user_id"] < 5)]
    assert not (fastcf.ShortForm(10, extrapolate=extrapolate).fit(log).items_ % 2).any()
