"""What a fit allows for: alone, together, and with no cliffs."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bench import allowances
from bench.designs import Truth, by_year, thin
from bench.exams import covered
from fastcf import IRT, MultiIRT, OrdinalIRT, load, read_marks, read_responses

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def with_idle_raters(log):
    return log.assign(rater=np.random.default_rng(0).integers(5, size=len(log)))


def test_a_thin_log_keeps_its_spread_beside_raters_who_are_all_alike():
    truth = Truth.of(3000, 3000, 0, 0)
    truth.ability[:] *= 1.5
    assert IRT("rasch").fit(with_idle_raters(thin(truth, 5))).population_[1] == pytest.approx(
        1.5, abs=0.12
    )


def test_so_do_booklets_their_lead():
    log = by_year(Truth.of(1800, 60, 0), named=False)
    plain, rated = (IRT().fit(each).users_["ability"] for each in (log, with_idle_raters(log)))
    assert (plain - rated).abs().max() < 0.1


def test_and_a_taste_is_no_ability():
    truth = Truth.of(600, 60, 0)
    taste = truth.rng.normal(0, 2.5, (600, 1)) * np.tile([-1, 1], 30)
    right = truth.rng.logistic(size=taste.shape) < truth.ability[:, None] / 2 + taste
    log = read_marks(pd.DataFrame(1 * right), layout="wide").rename(columns={"score": "correct"})
    users = IRT().fit(with_idle_raters(log.drop(columns="max_score"))).users_
    assert users["ability"].corr(users["proportion_correct"]) > 0.98


def test_papers_that_every_rater_marks_tell_their_severities():
    """Each criterion has a large luck of its own, which all the raters see."""
    gains = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        severity, ability = rng.normal(0, 0.4, 30), rng.normal(0, 2.5, 330)
        is_marked = rng.random((330, 30)).argsort() < np.where(np.arange(330) < 30, 30, 2)[:, None]
        user, rater, item = np.nonzero(is_marked[:, :, None] * np.ones(4))
        level = ability[user] - severity[rater] + rng.normal(0, 1.6, (330, 4))[user, item]
        score = pd.Series(np.digitize(level + rng.logistic(size=len(user)), [-2.5, 0, 2.5]))
        marks = pd.DataFrame({"user_id": user, "item_id": item, "rater": rater, "score": score})
        plain = (score.groupby(user).transform("mean") - score).groupby(rater).mean()
        ours, truth = OrdinalIRT().fit(marks).raters_["severity"], pd.Series(severity)
        gains.append(ours.corr(truth) - plain.corr(truth))
    assert np.mean(gains) > -0.002


def close_raters(seed, n_essays=3):
    """Marks out of 10 by two of eight raters, who all but agree apart from their severities."""
    rng = np.random.default_rng(seed)
    ability, severity = rng.normal(size=400), rng.normal(0, 0.4, 8)
    user, item, turn = np.indices((400, n_essays, 2)).reshape(3, -1)
    rater = rng.random((400, 8)).argsort()[user, turn]
    level = ability[user] - severity[rater] + rng.normal(0, 0.5, (400, n_essays))[user, item]
    score = (5.5 + 1.6 * (level + rng.normal(0, 0.1, len(user)))).round().clip(0, 10)
    marks = pd.DataFrame({"user_id": user, "item_id": item, "rater": rater, "score": score})
    return marks.assign(max_score=10), severity - severity.mean()


def test_sharp_severities_still_allow_for_doubt_about_the_unit():
    hits = [
        covered(OrdinalIRT().fit(marks).raters_, severity, "severity")
        for marks, severity in map(close_raters, range(12))
    ]
    assert np.mean(hits) > 0.9


def test_one_essay_with_two_raters_is_no_weak_design(recwarn):
    OrdinalIRT().fit(close_raters(0, n_essays=1)[0])
    assert not any("needs at least" in str(each.message) for each in recwarn)


def test_partial_credit_has_no_two_classes():
    assert not hasattr(MultiIRT(1).fit(close_raters(0)[0].drop(columns="rater")), "classes_")


def lead(model, year):
    means = model.users_["ability"].groupby(year).mean()
    return (means.iloc[-1] - means.iloc[0]) / model.population_[1]


@pytest.mark.parametrize(
    "name", [name for name in allowances.EXPOSURES if "noise" not in name and "far" not in name]
)
def test_priors_follow_exposure_only_where_answers_did_not_choose_it(name):
    found = pd.DataFrame(
        [allowances.recovered(*allowances.EXPOSURES[name](seed)) for seed in range(4)]
    ).mean()
    is_ignorable = name.startswith(("Routed", "Stopped", "Adaptive")) or "not differ" in name
    assert found["Exposure's weight"] == pytest.approx(1 - is_ignorable, abs=0.02)
    assert found["Ability"] > 0.92 and found["Difficulty"] > 0.87


@pytest.mark.parametrize("name", allowances.pairs())
def test_allowances_combine(name):
    found = allowances.recovered(*allowances.pairs()[name](0))
    assert 0.91 < found["Ability"] < 0.98 and found["Difficulty"] > 0.85


@pytest.mark.parametrize("path", [0, 3, 4, 5, 6])
def test_no_answer_flips_the_model(path):
    _, start, end = list(allowances.paths(0))[path]
    assert allowances.largest_step(start, end, n_stops=8) < 0.1


@pytest.mark.parametrize("table", ["groups", "covariates", "clusters"])
def test_an_idle_column_leaves_real_school_years_their_lead(table, data_dir):
    sheet = pd.read_csv(data_dir / "exams" / "school-years.csv", index_col=0).rename_axis("user_id")
    year = sheet.pop("grade")
    log = sheet.stack().dropna().rename_axis(["user_id", "item_id"]).reset_index(name="correct")
    idle = pd.Series(np.random.default_rng(0).integers(2, size=len(year)), year.index)
    named = lead(IRT(groups=year).fit(log), year)
    assert lead(IRT(**{table: idle}).fit(log), year) == pytest.approx(named, abs=0.03)


def test_groups_keep_their_whole_spread_and_their_errors_beside_exposure():
    log = allowances.years(0, gap=1.5)[1]
    group = pd.Series(np.random.default_rng(0).integers(2, size=1800)).rename_axis("user_id")
    other = IRT(groups=group).fit(log).groups_.iloc[1]
    assert other["sd"] == pytest.approx(1, abs=0.08)
    assert 1 < other["mean_se"] / np.sqrt(2 / 900) < 1.15  # as of two means of known abilities


@pytest.mark.parametrize("place", [lambda log: log, lambda log: dd.from_pandas(log, 3)])
def test_a_newcomer_has_the_population_s_prior_whatever_they_were_given(place, tmp_path):
    log = allowances.years(0)[1]
    model, new = IRT().fit(place(log)), log.query("user_id == 2").assign(user_id=9000)
    model.without_users().save(tmp_path / "bank")
    session = model.session()
    for item, correct in zip(new["item_id"], new["correct"], strict=True):
        session.update(item, correct)
    for version in model, load(tmp_path / "bank"), IRT.from_parameters(model.parameters_):
        users = version.fold_in(new).abilities()
        users = users.compute() if isinstance(users, dd.DataFrame) else users
        assert_allclose(users.loc[9000], [session.ability, session.ability_se], atol=1e-6)
    assert_allclose(load(tmp_path / "bank").allowances_, model.allowances_)


def test_a_fit_with_exposure_is_stored_whole(tmp_path):
    model = IRT().fit(allowances.years(0, blank=0.5)[1])
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").users_.equals(model.users_)
    assert model.session(5).ability == pytest.approx(model.users_["ability"][5])


@pytest.mark.parametrize("n_items", [30, 120])
def test_any_part_of_musr_ranks_models_by_their_accuracy(n_items, data_dir):
    log, rng = read_responses(data_dir / "benchmarks" / "musr.csv.gz"), np.random.default_rng(7)
    for _ in range(8):
        part = log[log["item_id"].isin(rng.choice(log["item_id"].unique(), n_items, replace=False))]
        users = IRT().fit(part).users_
        assert users["ability"].corr(users["proportion_correct"]) > 0.85


def test_reversed_keys_are_no_second_trait():
    truth = Truth.of(500, 30, 0)
    truth.slope[:10] *= -1
    model = IRT().fit(truth.where(True))
    assert not model.allowances_["weight"].any()
    assert model.users_["ability"].corr(pd.Series(truth.ability)) > 0.9


def test_nor_are_they_on_a_real_exam(data_dir):
    log = read_responses(data_dir / "ecpe" / "responses.csv")
    reversed_ = log["item_id"].unique()[:8]
    model = IRT().fit(log.assign(correct=log["correct"] ^ log["item_id"].isin(reversed_)))
    assert set(model.items_.query("flag == 'probably mis-keyed'").index) == set(reversed_)


def with_a_taste(strength):
    truth = Truth.of(400, 60, 0)
    taste = truth.rng.normal(0, strength, (400, 1)) * np.tile([-1, 1], 30)
    level = 0.6 * truth.slope * (truth.ability[:, None] - truth.difficulty) + taste
    return truth.where(True).assign(
        correct=1 * (truth.rng.logistic(size=taste.shape) < level).ravel()
    )


def test_a_taste_is_no_ability_with_guesses_or_a_half_mark_either(tmp_path):
    log = with_a_taste(1.5)
    marks = log.drop(columns="correct").assign(score=log["correct"].mask(log.index == 0, 0.5))
    for model in IRT("3pl").fit(log), OrdinalIRT().fit(marks):
        model.save(tmp_path / "model")
        users = load(tmp_path / "model").users_
        assert users["ability"].corr(log.groupby("user_id")["correct"].mean()) > 0.95


def test_slopes_that_are_partly_drawn_keep_their_errors_and_their_good_name():
    models = [IRT().fit(with_a_taste(strength)) for strength in np.linspace(0.5, 0.8, 16)]
    partly = [each for each in models if 0 < each.allowances_["weight"]["second_trait"] < 1]
    assert partly
    for model in partly:
        assert (model.items_["discrimination_se"] > 0.05).all()
        assert not model.items_["flag"].str.contains("keyed|against").any()


def test_a_summary_by_what_exposure_follows_has_its_spreads():
    year = pd.Series(np.arange(1800) % 3).rename_axis("user_id")
    table = IRT().fit(allowances.years(0, blank=0.3)[1]).population_summary(by=year)
    assert_allclose(table["sd"], 0.6**0.5, atol=0.07)
    assert table["sd_se"].max() < 0.04


def test_a_taste_is_found_among_independent_repeats():
    log = with_a_taste(1.5)
    model = IRT().fit(pd.concat([log, log.sample(30, random_state=0)]))
    assert model.allowances_["weight"]["second_trait"] == 1
    assert model.users_["n_answers"].sum() == len(log) + 30
