"""Memory that fades, mastery that comes true, evidence, units of time, and running a service."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastcf
from bench.tutoring import (
    DAY,
    DELAYS,
    fading_log,
    mastery_before,
    mean_gap,
    recall_after,
    true_recall,
)
from fastcf import Tracer, UnseenIdsWarning
from fastcf.evaluation.metrics import metrics

pytestmark = pytest.mark.filterwarnings("error")

FADING = fading_log(0)
TOPICS = pd.DataFrame({"item_id": range(60), "skill": np.arange(60) // 2})


@pytest.fixture(scope="module")
def fading():
    return Tracer(TOPICS, random_state=0).fit(FADING)


def loss(model, log):
    return metrics(model.predict_sequence(log), log["correct"].to_numpy())["log_loss"]


def test_recall_and_mastery_fade_with_time(fading):
    assert_allclose(recall_after(fading, FADING), true_recall(DELAYS), atol=0.06)
    session = fading.session()
    session.update(0, 1, 0)
    soon, late = (session.mastery_at(days * DAY)["mastery"][0] for days in (1, 90))
    assert soon > late + 0.25
    assert fading.mastery_at(400 * DAY)["mastery"].mean() < fading.mastery_["mastery"].mean() - 0.15


def test_a_memory_outlasts_any_number_of_answers(fading):
    session = fading.session()
    session.update(0, 1, 0)
    for step in range(2500):
        session.update(10 + step % 50, step % 2, 10 * (step + 1))
    session = fading.session(state=json.dumps(session.state()))
    assert session.predict(0, DAY) > session.predict(2, DAY) + 0.3


def test_an_item_is_due_when_its_chance_reaches_the_target(fading, untimed):
    session = fading.session(7)
    due, now = session.due(0.6), FADING.query("user_id == 7")["time"].max()
    assert due.is_monotonic_increasing and len(due) == 60 and due.iloc[0] == pytest.approx(now)
    ahead = due[due > now + 1]
    assert len(ahead) > 10
    assert_allclose([session.predict(*pair) for pair in ahead.items()], 0.6, atol=1e-3)
    assert session.due(0.001).isna().all() and fading.session().due().empty
    with pytest.raises(ValueError, match="fitted with times"):
        untimed.session().due()


def test_mastery_comes_true_at_the_next_sitting():
    settings = {"n_skills": 4, "learning": 0.3, "forgetting": 0.3, "random_state": 0}
    log, _, _, skills = fastcf.simulate(800, 80, 32_000, **settings)
    tracer = Tracer(skills, random_state=0).fit(log.query("user_id >= 300"))
    rows = mastery_before(tracer, log.query("user_id < 300"), skills)
    assert mean_gap(rows) < 0.03 and rows["correct"][rows["mastered"]].mean() > 0.83


def test_mastered_needs_the_users_own_answers(tracer):
    table = tracer.mastery_
    assert table["mastered"].any() and (table.query("mastered")["n_answers"] >= 3).all()
    assert tracer.session(70).mastered.tolist() == table.query("user_id == 70")["mastered"].tolist()


@pytest.fixture(scope="module")
def hinted():
    """Hints give a user's level away, and even their own answer; some are not recorded."""
    log, users, _, _ = fastcf.simulate(1500, 40, 12_000, random_state=0)
    rng = np.random.default_rng(0)
    hints = rng.poisson(np.exp(1.5 - log["user_id"].map(users["ability"]) - 0.3 * log["correct"]))
    log = log.assign(hints=np.where(rng.random(len(log)) < 0.1, np.nan, hints))
    train, test = log.query("user_id >= 300"), log.query("user_id < 300")
    return Tracer(evidence=["hints"], random_state=0).fit(train), train, test


def test_evidence_informs_later_answers_and_never_its_own(hinted):
    model, train, test = hinted
    assert loss(model, test) < loss(Tracer(random_state=0).fit(train), test) - 0.015
    expected, step = model.predict_sequence(test), test.groupby("user_id").cumcount()
    found = model.predict_sequence(test.assign(hints=test["hints"].mask(step >= 3, 999)))
    assert_array_equal(found[step <= 3], expected[step <= 3])
    assert (found[step == 4] != expected[step == 4]).mean() > 0.95  # some were at the top already


def test_evidence_in_a_session_a_file_and_a_comparison(hinted, tmp_path):
    model, train, test = hinted
    rows, state, chances = test[test["user_id"] == test["user_id"].mode()[0]], None, []
    for row in rows.itertuples():
        session = model.session(state=state)
        chances.append(session.predict(row.item_id))
        session.update(row.item_id, row.correct, evidence={"hints": row.hints})
        state = json.dumps(session.state())
    model.fold_in(rows[:4]).save(tmp_path / "model")
    assert_allclose(
        fastcf.load(tmp_path / "model").predict_sequence(rows[4:]), chances[4:], atol=1e-6
    )
    for evidence in {"hint": 1}, {"hints": "two"}, 3:
        with pytest.raises(ValueError, match="vidence must be"):
            session.update(1, 1, evidence=evidence)
    with pytest.raises(ValueError, match="no column 'hints'"):
        model.predict_sequence(test.drop(columns="hints"))
    with pytest.raises(ValueError, match="cannot be evidence"):
        Tracer(evidence="correct").fit(train)
    board = fastcf.compare(
        train, models={"with": model, "without": Tracer()}, protocol="next", cv=2
    )
    assert board.index[0] == "with"


@pytest.mark.parametrize("unit", [1000, 1 / DAY])
def test_any_unit_of_time_will_do_but_not_a_change_of_unit(tracer, known, strangers, unit):
    def converted(log):
        return log.assign(time=log["time"] * unit)

    model = clone(tracer).fit(converted(known))
    assert loss(model, converted(strangers)) == pytest.approx(loss(tracer, strangers), abs=0.002)
    for method in tracer.predict_sequence, tracer.fold_in:
        with pytest.raises(ValueError, match="another unit"):
            method(converted(strangers))


@pytest.mark.parametrize("start", [0, 1.7e9])
def test_one_time_in_milliseconds_is_refused_and_blocks_nothing(start):
    log = FADING.query("user_id < 10").eval(f"time = time + {start}")
    session, now = Tracer(random_state=0).fit(log).session(3), start + 200 * DAY
    with pytest.raises(ValueError, match="another unit"):
        session.update(1, 1, 1000 * now)
    session.update(1, 1, now + 365 * DAY)


def test_new_items_are_tagged_without_a_refit_and_get_their_turn(tracer, strangers, tmp_path):
    tags = pd.DataFrame({"item_id": range(100, 180), "skill": [0, 1, 2, "art"] * 20})
    state = tracer.fold_in(strangers).session(5).state()
    tracer.fold_in(skills=tags).save(tmp_path / "model")
    model = fastcf.load(tmp_path / "model")
    assert_array_equal(model.predict_sequence(strangers), tracer.predict_sequence(strangers))
    assert len(model.skills) == len(tracer.skills) + 80
    session, picks = model.session(state=state), []
    before = session.predict(100), session.predict(101)
    for step in range(40):
        picks.append(session.next_item())
        session.update(picks[-1], 1 * (picks[-1] % 4 != 0 or picks[-1] < 100), 5e6 + 30 * step)
    assert 15 < sum(item >= 100 for item in picks) < 38 and before[0] != before[1]
    assert "art" in session.mastery
    with pytest.warns(UserWarning, match="keep their skills"):
        tracer.fold_in(skills=pd.DataFrame({"item_id": [70], "skill": ["art"]}))


def test_some_users_can_be_deleted(tracer, known):
    fewer, others = tracer.without_users([70, "71"]), known.query("user_id > 71")
    assert len(fewer.user_ids_) == 238 and 70 not in fewer.user_ids_
    assert len(fewer._item) == len(known.query("user_id not in (70, 71)"))
    assert_array_equal(fewer.predict_proba(others), tracer.predict_proba(others))
    with pytest.warns(UnseenIdsWarning, match="'nobody'"):
        tracer.without_users(["nobody"])
