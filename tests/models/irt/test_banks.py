"""Models that hold no user, and the full scores that IRT gives."""

import pickle
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit
from sklearn.base import clone

import fastcf
from fastcf import IRT, OrdinalIRT

pytestmark = pytest.mark.filterwarnings("ignore:.*(may lie outside|merged into bands)")

RNG = np.random.default_rng(0)
LOG = fastcf.simulate(300, 24, 7200, random_state=0).responses
LOG = LOG.assign(user_id="pupil-" + LOG["user_id"].astype(str))
MARKS = LOG.groupby(["user_id", LOG["item_id"] // 3])["correct"].sum().rename("score").reset_index()
HALVES = MARKS.assign(score=MARKS["score"].map({0: -1, 1: 0.5, 2: 2, 3: 5}))
ESSAYS = MARKS.assign(score=20 * MARKS["score"] + RNG.integers(20, size=len(MARKS)), max_score=100)
USERS = pd.Index(LOG["user_id"].unique(), name="user_id")
TRAITS = {
    "groups": pd.Series(RNG.choice(["north", "south"], 300), USERS),
    "covariates": pd.DataFrame({"age": RNG.normal(14, 2, 300)}, USERS),
}
CASES = {
    "rasch": (IRT("rasch"), LOG),
    "3pl": (IRT("3pl"), LOG),
    "traits": (IRT(**TRAITS), LOG),
    "pcm": (OrdinalIRT("pcm"), MARKS),
    "uneven scores": (OrdinalIRT("graded"), HALVES),
    "long": (OrdinalIRT(**TRAITS), ESSAYS),
    "bands": (OrdinalIRT(**TRAITS), ESSAYS.assign(score=ESSAYS["score"] + RNG.random(len(MARKS)))),
}


def newcomers(log):
    some = log[log["user_id"].isin(USERS[:9]) & (log["item_id"] % 2 == 0)]
    return some.assign(user_id=some["user_id"].str.replace("pupil", "new"))


def copies(model, path):
    model.save(path)
    return model, fastcf.load(path), pickle.loads(pickle.dumps(model))


@pytest.fixture(scope="module", params=CASES)
def case(request):
    model, log = CASES[request.param]
    return clone(model).fit(log), newcomers(log)


def test_a_copy_without_users_scores_new_ones_alike(case, tmp_path):
    model, new = case
    folded = model.fold_in(new)
    for bank in copies(model.without_users(), tmp_path / "bank"):
        assert bank.users_.empty
        assert_frame_equal(bank.items_, model.items_)
        assert (bank.reliability_, bank.aic_) == (model.reliability_, model.aic_)
        assert_frame_equal(bank.full_scores(new), model.full_scores(new))
        assert_frame_equal(bank.without_users().full_scores(new), model.full_scores(new))
        for again in copies(bank.fold_in(new), tmp_path / "again"):
            assert_allclose(again.predict_proba(new), folded.predict_proba(new))
            assert_frame_equal(again.users_, folded.users_[300:], check_index_type=False)
    assert len(model.users_) == 300


def test_nothing_of_any_user_is_left(case, tmp_path):
    bank = case[0].fold_in(case[1]).without_users()
    bank.save(tmp_path / "bank")
    with zipfile.ZipFile(tmp_path / "bank") as file:
        everything = b"".join(map(file.read, file.namelist())) + pickle.dumps(bank)
    for text in "pupil-", "new-":
        assert all(text.encode(code) not in everything for code in ("utf-8", "utf-32-le"))
    with np.load(tmp_path / "bank") as arrays:
        sizes = [arrays[name].shape for name in arrays if hasattr(arrays[name], "shape")]
    n_outcomes = bank.calibration_.family.n_outcomes
    assert max(length for shape in sizes for length in shape if length != n_outcomes) < 100
    assert (tmp_path / "bank").stat().st_size < 45_000 + 100 * n_outcomes


def test_a_bank_keeps_groups_and_covariates(tmp_path):
    model, new = IRT(**TRAITS).fit(LOG), newcomers(LOG)
    traits = {name: table.rename(lambda id_: "new" + id_[5:]) for name, table in TRAITS.items()}
    for bank in copies(model.without_users(), tmp_path / "bank"):
        assert_frame_equal(bank.groups_, model.groups_)
        assert_frame_equal(bank.coefficients_, model.coefficients_)
        ours, expected = (each.fold_in(new, **traits).users_[-9:] for each in (bank, model))
        assert_allclose(ours["ability"], expected["ability"])
        assert not np.allclose(
            bank.full_scores(new, **traits)["score"], bank.full_scores(new)["score"]
        )


def test_a_published_table_makes_the_same_model(case, tmp_path):
    model, new = case
    (model.items_ if isinstance(model, IRT) else model.parameters_).to_csv(tmp_path / "table.csv")
    kind = [model.model] * isinstance(model, OrdinalIRT)
    table = pd.read_csv(tmp_path / "table.csv")
    made = type(model).from_parameters(table, *kind, population=model.population_)
    for bank in copies(made, tmp_path / "bank"):
        assert_frame_equal(bank.parameters_, model.parameters_)
        assert bank.users_.empty and len(bank.items_) == len(table)
        assert bank.population_ == model.population_
        if model.groups is None:
            assert_allclose(*(each.fold_in(new).predict_proba(new) for each in (bank, model)))
        assert_frame_equal(bank.without_users().full_scores(new), made.full_scores(new))


def test_a_bank_does_not_follow_later_edits_to_its_table(tmp_path):
    table = pd.DataFrame({"difficulty": [0.0, 1.0]}, ["a", "b"])
    bank = IRT.from_parameters(table)
    table["difficulty"] = 9.0
    for each in copies(bank, tmp_path / "bank"):
        assert each.parameters_["difficulty"].tolist() == [0, 1]
        assert each.fixed_items["difficulty"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"a": [1.0], "topic": ["sums"]}), "needs a 'difficulty' column"),
        (pd.DataFrame({"difficulty": [0.0, np.nan]}), "difficulty of item 1"),
        (pd.DataFrame({"discrimination": 1, "difficulty": [0, 1]}, ["a", "a"]), "item 'a' twice"),
        (pd.DataFrame({"difficulty": []}), "no items"),
        ([[1.0, 0.0]], "must be a DataFrame"),
    ],
)
@pytest.mark.parametrize("cls", [IRT, OrdinalIRT])
def test_bad_tables(cls, table, message):
    with pytest.raises(ValueError, match=message.replace("'difficulty'", "'.*'")) as refusal:
        cls.from_parameters(table)
    assert not str(refusal.value).startswith("fixed_items")


@pytest.mark.parametrize(
    ("name", "lowest", "highest"), [("3pl", 0, 1), ("uneven scores", -1, 5), ("bands", 0, 100)]
)
def test_whoever_answers_everything_has_their_own_score(name, lowest, highest):
    model, log = CASES[name]
    marks = log.get("score", log.get("correct")).groupby(log["user_id"]).mean()
    scores = clone(model).fit(log).full_scores(log)
    for column in "score", "low", "high":
        assert_allclose(scores[column], (marks[scores.index] - lowest) / (highest - lowest))


def covered(scores, truth):
    return ((scores["low"] - 1e-9 <= truth) & (truth <= scores["high"] + 1e-9)).mean()


def long(sheet):
    return (
        pd.DataFrame(sheet).rename_axis(index="user_id", columns="item_id").stack().rename("score")
    )


@pytest.mark.parametrize(
    ("n_items", "n_asked"), [(12, 4), (40, 30), (200, 1), (200, 20), (900, 500)]
)
def test_intervals_cover(n_items, n_asked):
    rng, items = np.random.default_rng(0), fastcf.simulate(1, n_items, random_state=0).items
    a, b, _ = items.to_numpy().T
    sheet = rng.binomial(1, expit(a * (rng.normal(size=(2000, 1)) - b)))
    scores = IRT.from_parameters(items).full_scores(long(sheet[:, :n_asked]).reset_index())
    assert 0.93 < covered(scores, sheet.mean(axis=1)) < 0.97
    assert abs((scores["score"] - sheet.mean(axis=1)).mean()) < 0.01


def test_intervals_allow_for_items_that_share_their_luck():
    rng = np.random.default_rng(0)
    ability, knack = rng.normal(size=(2, 4000, 1))
    sheet = rng.binomial(1, expit(ability + 1.3 * knack * (np.arange(80) < 16)))
    model = IRT().fit(long(sheet[:2000]).reset_index())
    asked, truth = long(sheet[2000:, :16]).reset_index(), sheet[2000:].mean(axis=1)
    unaware = covered(IRT.from_parameters(model.parameters_).full_scores(asked), truth)
    assert unaware < 0.85 and covered(model.without_users().full_scores(asked), truth) > 0.9


def test_a_user_past_the_fitted_range_brings_a_warning():
    totals = LOG.groupby("user_id")["correct"].transform("mean")
    bank = IRT().fit(LOG[totals < 0.7]).without_users()
    answers = pd.DataFrame({"user_id": "ann", "item_id": range(16), "correct": 1})
    with pytest.warns(UserWarning, match="'ann', may lie outside"):
        bank.full_scores(answers)
    with warnings.catch_warnings(action="error"):
        bank.full_scores(answers.assign(correct=[0, 1] * 8))
