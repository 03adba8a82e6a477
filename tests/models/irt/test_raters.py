"""Marks that raters gave."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from bench.exams import covered
from bench.programmes import mixed_items, rated, sit
from fastcf import OrdinalIRT, load, read_marks
from fastcf.irt.fit.raters import network
from fastcf.irt.inference import weighted_likelihood

MARKS, ABILITY, SEVERITY = rated(400, 12, 4, 2)


@pytest.fixture(scope="module")
def model():
    return OrdinalIRT().fit(MARKS)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((2000, 40, 5, 2), {}),
        ((2000, 40, 5, 2), {"halo": 0.6}),
        ((2000, 40, 3, 2), {"essay_luck": 0.7, "by_item": True}),
        ((6000, 1800, 1, 3), {}),
    ],
    ids=["plain", "halo", "essays", "peers"],
)
def test_intervals_and_reliability_hold(sizes, options):
    marks, ability, severity = rated(*sizes, **options)
    model, truth = OrdinalIRT().fit(marks), (ability - ability.mean()) / ability.std()
    assert 0.93 < covered(model.users_, truth, "ability").mean() < 0.97
    assert covered(model.abilities("wle"), truth, "ability").mean() > 0.93
    assert (
        covered(model.raters_, severity[model.raters_.index.str[1:].astype(int)], "severity").mean()
        > 0.87
    )
    assert model.reliability_ == pytest.approx(
        np.corrcoef(model.users_["ability"], truth)[0, 1] ** 2, abs=0.03
    )
    assert (model.raters_["flag"] == "").all() and abs(model.raters_["infit"].mean() - 1) < 0.15


def test_essays_agree_with_tam(data_dir):
    tam = [
        0.83,
        0.39,
        0.37,
        -0.72,
        -0.18,
        0.27,
        -0.08,
        1.3,
        -0.25,
        -0.72,
        0.18,
        0,
        -0.96,
        0.74,
        -0.37,
        -0.8,
    ]
    marks = read_marks(data_dir / "essays" / "ratings.csv")
    for name in "pcm", "gpcm":
        assert np.corrcoef(OrdinalIRT(name).fit(marks).raters_["severity"], tam)[0, 1] > 0.97


def test_fair_scores_no_longer_follow_the_raters(model):
    luck = MARKS["rater"].map(model.raters_["severity"]).groupby(MARKS["user_id"]).mean()
    users = model.users_
    assert_allclose(users["raw_score"], MARKS.groupby("user_id")["score"].sum() / 2)
    assert users["raw_score"].corr(luck) < -0.2 and abs(users["fair_score"].corr(luck)) < 0.08


def test_agreement_counts_pairs_of_marks(model):
    pairs = MARKS.merge(MARKS.set_axis(["user_id", "item_id", "other", "theirs"], axis=1))
    pairs = pairs[pairs["rater"] != pairs["other"]]
    gaps = (pairs["score"] - pairs["theirs"]).abs()
    for name, most in ("agreement", 0), ("near_agreement", 1):
        assert_allclose(model.raters_[name], (gaps <= most).groupby(pairs["rater"]).mean())


def test_an_essay_does_not_outweigh_multiple_choice_by_being_marked_often():
    rng = np.random.default_rng(0)
    ability, items = rng.normal(size=1500), mixed_items(20, rng).assign(guess=0.0)
    essay = sit(items.iloc[[3]], ability, rng).assign(item_id=99)
    choices = sit(items[items["threshold_2"].isna()], ability, rng)
    once = OrdinalIRT().fit(pd.concat([choices, essay]))
    thrice = OrdinalIRT().fit(pd.concat([choices, *(essay.assign(rater=name) for name in "abc")]))
    assert_allclose(thrice.abilities(), once.abilities(), atol=0.1)
    assert thrice.reliability_ == pytest.approx(once.reliability_, abs=0.01)


def test_later_marks_are_scored_for_their_raters(model, tmp_path):
    model.without_users().save(tmp_path / "bank")
    bank, some = load(tmp_path / "bank"), MARKS[MARKS["user_id"] < 20]
    assert_frame_equal(bank.raters_, model.raters_)
    scored = bank.fold_in(some[::2]).fold_in(some[1::2])
    assert_allclose(scored.abilities(), model.abilities()[:20])
    assert_frame_equal(bank.full_scores(some), model.full_scores(some))
    for unknown in some.assign(rater=some["rater"] + "?"), some.drop(columns="rater"):
        assert (
            bank.fold_in(unknown).users_["ability_se"] > 1.1 * scored.users_["ability_se"]
        ).all()


def test_neither_the_rows_order_nor_a_file_changes_anything(model, tmp_path):
    model.save(tmp_path / "model")
    wide = MARKS.pivot(index=["user_id", "rater"], columns="item_id", values="score")
    wide.reset_index().rename(columns={"rater": "Marker"}).to_csv(
        tmp_path / "wide.csv", index=False
    )
    shuffled = OrdinalIRT(n_jobs=1).fit(MARKS.sample(frac=1, random_state=0))
    for other in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), shuffled:
        assert_frame_equal(other.users_, model.users_, check_exact=True)
    assert_frame_equal(OrdinalIRT().fit(read_marks(tmp_path / "wide.csv")).raters_, model.raters_)


def test_the_methods_for_many_raters_agree_with_those_for_few(model, monkeypatch):
    expected = model.abilities("wle")
    monkeypatch.setattr(network, "_FEW_CELLS", 0)
    monkeypatch.setattr(weighted_likelihood, "_MOST_OUTCOMES", 100)
    iterated = OrdinalIRT().fit(MARKS)
    assert_frame_equal(iterated.raters_, model.raters_, atol=1e-3)
    assert_frame_equal(iterated.abilities("wle"), expected, atol=1e-3)


def test_given_items_still_leave_the_raters_to_be_measured(model):
    scored = OrdinalIRT(fixed_items=model.parameters_).fit(MARKS)
    assert_allclose(scored.raters_["severity"], model.raters_["severity"], atol=0.01)


def test_checks_do_not_blame_items_for_their_raters():
    model = OrdinalIRT().fit(rated(3000, 10, 6, 2).marks)
    assert not model.item_fit()["flag"].any() and not model.person_fit()["flag"].any()
    assert (model.items_["flag"] == "").all()


def test_a_rater_who_always_gives_one_mark_is_left_out(model):
    lazy = MARKS[MARKS["user_id"] < 30].drop_duplicates(["user_id", "item_id"])
    with pytest.warns(UserWarning, match=r"give everybody the same mark: \['lazy'\]"):
        with_lazy = OrdinalIRT().fit(pd.concat([MARKS, lazy.assign(rater="lazy", score=2)]))
    assert with_lazy.raters_["flag"]["lazy"] == "always gives one mark"
    assert_allclose(with_lazy.abilities(), model.abilities(), atol=0.03)


def test_a_rater_who_marks_at_random_is_flagged():
    noise = np.random.default_rng(0).integers(4, size=len(MARKS))
    marks = MARKS.assign(score=MARKS["score"].mask(MARKS["rater"] == "R00003", noise))
    flags = OrdinalIRT().fit(marks).raters_["flag"]
    assert flags[flags != ""].to_dict() == {"R00003": "inconsistent"}


def test_raters_who_share_no_user_get_a_warning():
    with pytest.warns(UserWarning, match="not linked: they fall into 8 sets"):
        OrdinalIRT().fit(rated(200, 8, 4, 1).marks)


def test_one_rater_or_none_is_the_plain_model():
    once = MARKS.drop_duplicates(["user_id", "item_id"])
    plain = OrdinalIRT().fit(once.drop(columns="rater"))
    for rater in "ann", None, "":
        model = OrdinalIRT().fit(once.assign(rater=rater))
        assert_frame_equal(model.users_, plain.users_)
        assert not hasattr(model, "raters_")


@pytest.mark.parametrize(("n_users", "n_raters"), [(300, 100), (9, 9), (200, 3)])
def test_users_who_marked_each_other_are_not_shipped(n_users, n_raters):
    marks = rated(n_users, n_raters, 2, 3).marks
    marks = marks.assign(user_id="pupil-" + marks["user_id"].astype(str))
    number = marks["rater"].str[1:].astype(int)
    marks["rater"] = ("Pupil-" + number.astype(str)).mask(number == 0, "teacher")
    with warnings.catch_warnings(action="ignore"):
        model = OrdinalIRT().fit(marks)
    with pytest.warns(UserWarning, match="raters have a user's id"):
        bank = model.without_users()
    assert b"upil-" not in pickle.dumps(bank) and bank.raters_.index.tolist() == ["teacher"]
    assert len(bank.fold_in(marks[:6]).users_) == 1


def test_what_cannot_allow_for_raters_says_so(model):
    with pytest.raises(ValueError, match="need the marks in memory"):
        OrdinalIRT().fit(dd.from_pandas(MARKS, npartitions=2))
    with pytest.raises(ValueError, match="since raters gave them"):
        model.session(0)


def by_site(seed, gap):
    """Two sites have two raters each, and all four mark one student in a hundred."""
    rng = np.random.default_rng(seed)
    user, item, rater = np.indices((600, 3, 4)).reshape(3, -1)
    level = rng.normal(size=600)[user] + gap * (user // 300) - rng.normal(0, 0.5, 4)[rater]
    score = np.digitize(level + rng.normal(0, 0.7, len(user)), [-1, 0, 1])
    marks = pd.DataFrame({"user_id": user, "item_id": item, "rater": rater, "score": score})
    site = pd.Series(np.arange(600) // 300).rename_axis("user_id")
    return marks[(rater // 2 == user // 300) | (user % 100 == 0)], site


def test_a_gap_between_sites_is_only_as_sure_as_the_link_between_their_raters():
    z = []
    for seed in range(20):
        marks, site = by_site(seed, 0.6)
        groups = OrdinalIRT(groups=site).fit(marks).groups_.iloc[1]
        summary = OrdinalIRT().fit(marks).population_summary(site).iloc[1]
        z.append(
            [
                (groups["mean"] - 0.6) / groups["mean_se"],
                (summary["gap"] / summary["sd"] - 0.6) / summary["gap_se"],
            ]
        )
    assert (np.abs(np.mean(z, axis=0)) < 0.9).all() and (np.std(z, axis=0) < 1.35).all(), z


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("noise", [0.1, 0.01])
def test_raters_who_all_but_agree(noise):
    rng, (user, item, turn) = np.random.default_rng(0), np.indices((300, 3, 2)).reshape(3, -1)
    ability, rater = rng.normal(size=300), (user + turn) % 6
    level = ability[user] - rng.normal(0, 0.5, 6)[rater] + rng.normal(0, noise, len(user))
    marks = pd.DataFrame({"user_id": user, "item_id": item, "rater": rater})
    model = OrdinalIRT().fit(marks, (5 + 2 * level).round().clip(0, 10))
    assert np.corrcoef(model.users_["ability"], ability)[0, 1] > 0.99


def test_raw_scores_are_the_marks_themselves_where_those_are_banded():
    marks = MARKS.assign(score=25 * MARKS["score"] + np.arange(len(MARKS)) % 26 / 1.01)
    with pytest.warns(UserWarning, match="merged into bands"):
        users = OrdinalIRT().fit(marks).users_
    assert_allclose(users["raw_score"], marks.groupby("user_id")["score"].sum() / 2)


def test_a_stranger_may_mark_a_fitted_user_again(model):
    again = model.fold_in(MARKS[:4].assign(rater="newcomer"))
    assert_allclose(again.population_summary()["sd"], model.population_summary()["sd"], atol=0.02)


def test_two_marks_for_each_essay_do_not_hide_a_choice_of_essays():
    item = pd.factorize(MARKS["item_id"])[0]
    chosen = MARKS[(item + MARKS["user_id"]) % 4 < 2]
    with pytest.warns(UserWarning, match="answered only 2"):
        OrdinalIRT().fit(chosen).classification([4])
