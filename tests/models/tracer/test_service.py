"""What a running service meets: late events, jobs that run twice, and users who leave."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastcf
from fastcf import IRT, FactorModel, Tracer, UnseenIdsWarning

pytestmark = pytest.mark.filterwarnings("error")

LEFT_OUT = "repeat ones that the model already holds"


def test_a_session_takes_a_late_event(tracer):
    late, prompt = tracer.session(), tracer.session()
    for session, time in (late, 4999), (prompt, 5000):
        session.update(1, 1, 5000)
        session.update(2, 0, time)
    assert late.ability == prompt.ability
    assert late.predict(3, 4990) == pytest.approx(prompt.predict(3), abs=1e-3)
    late.update(1, 1, 4000)  # and before this item's own last try
    assert tracer.session(state=late.state()).predict(1, 10**5) == late.predict(1, 10**5) > 0


def test_a_late_review_fades_from_its_own_time(tracer):
    late, prompt = tracer.session(), tracer.session()
    for session, times in (late, (400_000, 100_000)), (prompt, (400_000, 400_000)):
        for item, time in enumerate(times):
            session.update(item, 1, time)
    assert late.predict(1, 410_000) < prompt.predict(1, 410_000)


def test_fold_in_puts_late_rows_in_their_place(tracer, strangers):
    log = strangers.drop_duplicates(["user_id", "time"])
    is_late = np.random.default_rng(0).random(len(log)) < 0.2
    whole, in_parts = tracer.fold_in(log), tracer.fold_in(log[~is_late]).fold_in(log[is_late])
    assert_array_equal(in_parts.predict_proba(log), whole.predict_proba(log))
    in_parts._check_state()


def test_a_row_a_little_late_is_predicted_as_the_next(tracer, known):
    row = known.query("user_id == 70")[-1:].assign(item_id=3)
    late = row.assign(time=row["time"] - 1)
    assert tracer.predict_sequence(late) == tracer.predict_sequence(row)


@pytest.mark.parametrize("clock", ["seconds", "days", "none"])
def test_a_day_that_is_folded_in_twice_counts_once(known, strangers, clock):
    def stamped(log):
        log = log.assign(time=log["time"] // 86_400) if clock == "days" else log
        return log.drop(columns="time") if clock == "none" else log

    step = strangers.groupby("user_id").cumcount()
    first, second, third = (stamped(strangers[step // 5 == day]) for day in range(3))
    model = Tracer(random_state=0).fit(stamped(known)).fold_in(first).fold_in(second)
    expected = model.fold_in(third).predict_proba(first)
    for again in first, second:
        with pytest.warns(UserWarning, match=f"{len(again)} of these {len(again)} answers"):
            assert_array_equal(
                model.fold_in(again).predict_proba(first), model.predict_proba(first)
            )
    with pytest.warns(UserWarning, match=LEFT_OUT):  # an export that runs on from the last
        assert_array_equal(model.fold_in(pd.concat([second, third])).predict_proba(first), expected)


@pytest.mark.parametrize("model", [IRT(), FactorModel(2, random_state=0)], ids=repr)
def test_nor_does_it_move_a_model_that_keeps_no_order(model):
    log = fastcf.simulate(200, 30, 3000, random_state=0).responses
    today, resit = log[:300], log[:300].assign(correct=lambda rows: rows["correct"][::-1].array)
    once = model.fit(log[300:]).fold_in(today)
    with pytest.warns(UserWarning, match=LEFT_OUT):
        assert_array_equal(once.fold_in(today).predict_proba(log), once.predict_proba(log))
    assert (once.fold_in(resit).predict_proba(log) != once.predict_proba(log)).any()


@pytest.mark.parametrize(("n_users", "n_rows"), [(1, 25), (30, 30), (10, 40)])
def test_a_drill_is_never_taken_for_a_copy(n_users, n_rows):
    rng = np.random.default_rng(0)

    def drill(n):
        rows = {"item_id": rng.integers(4, size=n), "correct": 1 * (rng.random(n) < 0.8)}
        return pd.DataFrame(rows).assign(user_id=np.arange(n) % n_users)

    log = drill(3000)
    tracer, unordered = Tracer(random_state=0).fit(log), fastcf.ItemMean().fit(log)
    for _ in range(40):
        tracer, unordered = tracer.fold_in(batch := drill(n_rows)), unordered.fold_in(batch)
    assert len(tracer._item) == len(unordered.responses_) == 3000 + 40 * n_rows


def test_a_rerun_that_has_picked_up_a_straggler(untimed, strangers, known):
    day = strangers[strangers.groupby("user_id").cumcount() < 4].drop(columns="time")
    straggler = pd.DataFrame({"user_id": [70], "item_id": "new", "correct": 1})
    once = untimed.fold_in(day)
    with pytest.warns(UserWarning, match=LEFT_OUT):
        assert len(once.fold_in(pd.concat([day, straggler]))._item) == len(once._item) + 1


def test_what_may_well_happen_twice_counts_twice(tracer, untimed):
    stuck = pd.DataFrame({"user_id": ["ann"] * 50, "item_id": 3, "correct": 0})
    assert len(untimed.fold_in(stuck).fold_in(stuck)._item) == len(untimed._item) + 100
    quiz = pd.DataFrame({"user_id": "ann", "item_id": range(25), "correct": np.arange(25) % 2})
    with pytest.warns(UserWarning, match="could be a resit, and they count again"):
        assert len(untimed.fold_in(quiz).fold_in(quiz)._item) == len(untimed._item) + 50
    retry = stuck[:1].assign(time=500)  # the log of the fit has retries within one second
    assert len(tracer.fold_in(retry).fold_in(retry)._item) == len(tracer._item) + 2

    marks = fastcf.simulate(100, 24, 2400, random_state=0).responses.rename(
        columns={"correct": "score"}
    )
    marks["score"] += (marks["item_id"] == 0) * (marks["user_id"] % 3)
    perfect = marks.groupby("item_id", as_index=False)["score"].max().assign(user_id="ann")
    resat = fastcf.OrdinalIRT().fit(marks).fold_in(perfect).fold_in(perfect)
    assert resat.users_["n_answers"]["ann"] == 48


def test_a_model_without_users_cannot_carry_on_with_one(tracer, known):
    with pytest.raises(ValueError, match="holds no users.*'ann'.*state="):
        tracer.without_users().session("ann")
    bank = IRT().fit(known.drop_duplicates(["user_id", "item_id"])).without_users()
    with pytest.warns(UnseenIdsWarning, match="holds no users"):
        bank.session("ann")


@pytest.mark.parametrize("n_own", [1, 2000])
def test_a_deleted_users_extreme_evidence_goes_too(known, n_own):
    log = known.assign(seconds=np.arange(len(known)) % 40)
    own = log[:n_own].assign(user_id=999, seconds=987_654.0 + np.arange(n_own) % 2)
    tracer = Tracer(evidence=["seconds"], random_state=0).fit(pd.concat([log, own]))
    for copy in tracer.without_users([999]), tracer.without_users():
        assert np.float64(987_654).tobytes() not in pickle.dumps(copy)
        assert copy._evidence_quantiles[0, 0].max() == 39
        later = log[:50].assign(user_id=-1, seconds=np.arange(50) ** 3)
        assert_array_equal(copy.predict_sequence(later), tracer.predict_sequence(later))


def test_so_does_a_column_that_only_they_had(known):
    log = known.assign(seconds=(987_654.0 + known["correct"]).where(known["user_id"] == 70))
    with pytest.warns(UserWarning, match="'seconds' varies in too few users"):
        tracer = Tracer(evidence=["seconds"], random_state=0).fit(log)
    assert np.float64(987_654).tobytes() not in pickle.dumps(tracer.without_users([70]))


def test_so_it_does_from_a_model_of_an_earlier_release():
    stored = fastcf.load(Path(__file__).parents[2] / "fixtures/tutoring-2.1/tracer.npz")
    state = stored._state()
    state["evidence_quantiles"][0, :, -1] = 987_654, 1.73
    state["recall"] = state.pop("in_practice")
    old = Tracer(evidence=["seconds"])
    old._restore(state, 3)
    table = old.without_users([7])._evidence_quantiles
    assert table.max() < 20 and old._evidence_quantiles.max() == 987_654
    assert_allclose(table[0, :, :-1], old._evidence_quantiles[0, :, :-1])
