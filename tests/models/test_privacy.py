"""A stored model keeps only what it uses of its tables, and a shipped one nothing of any user."""

import pickle
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from fastcf import IRT, Bagging, FactorModel, OrdinalIRT, ShortForm, Tracer, load, simulate
from tests.models.conftest import MODELS

LOG = simulate(120, 12, 1440, random_state=0).responses
WIDE = LOG.assign(skill=LOG["item_id"] % 3, guess=0.1, note="SECRET")
WIDE = WIDE.set_axis([f"SECRET{row}" for row in WIDE.index])
WIDE.attrs["source"] = "SECRET"
USERS = pd.DataFrame(
    {"user_id": range(120), "side": ["a", "b"] * 60}, [f"SECRET{n}" for n in range(120)]
)
USERS["side"] = pd.Categorical(USERS["side"], ["a", "b", "SECRET"])
BANK = pd.DataFrame({"item_id": [0, 1], "discrimination": 1.0, "difficulty": 0.0, "by": "SECRET"})
TABLES = {
    "skills": WIDE,
    "groups": USERS,
    "covariates": USERS,
    "fixed_items": BANK,
    "guess": WIDE.set_index("item_id")["guess"],
}
TAKERS = {
    f"{type(model).__name__}-{name}": type(model)(**{name: table})
    for model in MODELS.values()
    for name, table in TABLES.items()
    if name in model.get_params(deep=False)
} | {"Bagging": Bagging(FactorModel(skills=WIDE), 2), "ShortForm-skills": ShortForm(6, skills=WIDE)}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def mentions(model, word, path):
    model.save(path)
    with ZipFile(path) as archive:
        stored = b"".join(map(archive.read, archive.namelist())) + pickle.dumps(model)
    return any(word.encode(encoding) in stored for encoding in ("utf-8", "utf-32-le"))


@pytest.mark.parametrize("name", TAKERS)
def test_unused_parts_of_a_table_are_not_stored(name, tmp_path):
    model = TAKERS[name].fit(LOG)
    assert not mentions(model, "SECRET", tmp_path / "model")
    assert len(pickle.dumps(load(tmp_path / "model").fit(LOG))) < 1.2 * len(pickle.dumps(model))


@pytest.mark.parametrize("kind", [Tracer, ShortForm])
def test_a_log_given_as_skills_is_not_shipped(kind, tmp_path):
    log = WIDE.assign(user_id="pupil" + WIDE["user_id"].astype(str))
    model = kind(skills=log, **({"n_items": 6} if kind is ShortForm else {})).fit(log)
    assert model.without_users().skills.shape == (12, 2)
    assert not mentions(model.without_users(), "pupil", tmp_path / "model")


@pytest.mark.parametrize("kind", [IRT, OrdinalIRT])
@pytest.mark.parametrize("table", ["groups", "covariates"])
@pytest.mark.parametrize("n_named", [2, 120])
def test_a_rare_label_is_not_shipped(kind, table, n_named, tmp_path):
    labels = pd.Series([f"Pupil{n}" if n < n_named else "xy"[n % 2] for n in range(120)])
    model = kind(**{table: labels}).fit(LOG)
    assert mentions(model, "Pupil", tmp_path / "model")
    assert not mentions(model.without_users(), "Pupil", tmp_path / "model")
    shipped = load(tmp_path / "model")
    assert len(shipped.groups_ if table == "groups" else shipped.coefficients_) == (
        (n_named == 2) * (2 if table == "groups" else 1)
    )
    abilities = shipped.fold_in(LOG).users_["ability"]
    assert abilities.corr(kind().fit(LOG).users_["ability"]) > 0.95


@pytest.mark.parametrize("table", ["groups", "covariates"])
def test_a_team_that_is_named_after_a_user_is_not_shipped(table, tmp_path):
    ids = [f"pupil{n}" for n in range(120)]
    teams = pd.Series(["pupil0", "pupil1", "staff"] * 40, pd.Index(ids, name="user_id"))
    model = IRT(**{table: teams}).fit(LOG.assign(user_id=np.take(ids, LOG["user_id"])))
    assert not mentions(model.without_users(), "pupil", tmp_path / "model")
    assert mentions(model.without_users(), "staff", tmp_path / "model")


def test_nor_is_a_student_number_or_a_column_of_their_name(tmp_path):
    ids = pd.Index(20231000 + np.arange(120), name="user_id")
    teams = pd.Series(["20231000", "20231001", "2024"] * 40, ids)
    model = IRT(groups=teams, covariates=pd.DataFrame({"20231002": np.arange(120) % 2}, ids))
    shipped = model.fit(LOG.assign(user_id=ids[LOG["user_id"]])).without_users()
    assert not mentions(shipped, "2023100", tmp_path / "model")
    assert shipped.groups_.index.tolist() == ["2024"]


def test_a_short_form_ships_without_its_users_answers():
    rng = np.random.default_rng(0)
    parents = rng.random((60, 80)) < rng.uniform(0.2, 0.8, (60, 1))
    right = parents.repeat(12, axis=0) ^ (rng.random((720, 80)) < 0.02)
    log = (
        pd.DataFrame(right * 1)
        .stack()
        .rename_axis(["user_id", "item_id"])
        .reset_index(name="correct")
    )
    form = ShortForm(12).fit(log)
    shipped = form.without_users()
    assert len(form._pattern_marks) and not len(shipped._pattern_marks)
    assert shipped.items_.equals(form.items_) and shipped.error_ > form.error_
    scores, truth = shipped.full_scores(log), right.mean(axis=1)
    assert ((scores["low"] <= truth) & (truth <= scores["high"])).mean() > 0.93
