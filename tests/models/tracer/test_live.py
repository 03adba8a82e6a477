"""Live, a Tracer is as good as it is offline, and its due dates make a schedule."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastcf
from bench.live import is_on_a_later_day, replay, shown_times
from fastcf import Tracer
from fastcf.evaluation.metrics import metrics

pytestmark = pytest.mark.filterwarnings("ignore::fastcf.UnseenIdsWarning")

DAY = pd.Timedelta(days=1)


def coin_tosses(seed, pace=3.0):
    """Sixty daily sittings, stamped when each card is answered. Wrong answers take far longer."""
    rng = np.random.default_rng(seed)
    correct = rng.integers(2, size=(60, 50))
    seconds = pace * np.where(correct, 1, 5) * rng.lognormal(0, 0.4, correct.shape)
    time = 1.7e9 + 86_400 * np.arange(60)[:, None] + seconds.cumsum(axis=1)
    columns = {"item_id": rng.integers(120, size=3000), "correct": correct.ravel()}
    return pd.DataFrame(columns).assign(user_id=0, time=time.ravel(), seconds=seconds.ravel())


CLOCKS = {
    "dates": lambda time: pd.to_datetime(time, unit="s"),
    "milliseconds from 1970": lambda time: 1000 * time,
    "seconds from 0": lambda time: time - 1.7e9,
    "days": lambda time: time / 86_400,
    "whole minutes": lambda time: (time - 1.7e9) // 60,
    "dates to the minute": lambda time: pd.to_datetime(time // 60 * 60, unit="s"),
}


@pytest.mark.parametrize(
    ("clock", "pace"), [*((clock, 3) for clock in CLOCKS), ("dates", 150), ("days", 150)]
)
def test_a_coin_toss_is_not_predicted_from_its_own_duration(clock, pace):
    log = coin_tosses(0, pace)
    log["time"] = CLOCKS[clock](log["time"])
    chances = Tracer(random_state=0).fit(log[:2000]).predict_sequence(log[2000:])
    assert metrics(chances, log["correct"][2000:].to_numpy())["auc"] < 0.55


@pytest.mark.parametrize("unit", [1, 60])
def test_nor_is_it_in_single_sittings_that_are_stamped_by_the_minute(unit):
    log = coin_tosses(0).assign(user_id=np.arange(3000) // 50)
    log["time"] = log.groupby("user_id")["seconds"].cumsum() // 60 * unit
    chances = Tracer(random_state=0).fit(log[:2000]).predict_sequence(log[2000:])
    assert metrics(chances, log["correct"][2000:].to_numpy())["auc"] < 0.55


def test_no_chance_or_mastery_moves_with_the_time_that_its_answer_takes(tracer, strangers):
    rows = strangers.query("user_id == 5")
    session, now = tracer.fold_in(rows).session(5), rows["time"].max()
    for item in rows["item_id"].iloc[-1], rows["item_id"].iloc[0], 79:
        last = pd.DataFrame({"user_id": [5], "item_id": item, "correct": 1})
        for seconds in 0, 2, 90, 1500:
            whole = pd.concat([rows, last.assign(time=now + seconds)])
            assert session.predict(item, now + seconds) == session.predict(item)
            assert tracer.predict_sequence(whole)[-1] == pytest.approx(session.predict(item), 1e-5)
    assert session.mastery_at(now + 3600)["mastery"].equals(session.mastery)


def learners(seed, n_users):
    """Forty cards each, whose memories triple with a success and fall to a third with a lapse."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(n_users):
        for card in range(40):
            day, stability, correct = int(rng.integers(30)), 2.0, 1
            while day < 200:
                rows.append((user, card, correct, 86_400 * day + 8 * card))
                wait = max(round(stability * rng.lognormal(0.3, 0.6)), 1)
                correct = int(rng.random() < 1 / (1 + wait / stability / 9))
                day, stability = day + wait, stability * 3 if correct else max(stability / 3, 1)
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "correct", "time"]).sort_values("time")
    return log.assign(time=pd.to_datetime(log["time"] + 1.7e9, unit="s"))


@pytest.fixture(scope="module", params=["learners", "coin tosses", "one sitting"])
def scheduler(request):
    """The last two show nothing of memory, and so test the prior."""
    log = learners(0, 30) if request.param == "learners" else coin_tosses(0)
    if request.param != "learners":
        log["correct"] |= np.arange(len(log)) % 12 > 0
        log["time"] = pd.to_datetime(log["time"], unit="s")
    return Tracer(random_state=0).fit(log[:50] if request.param == "one sitting" else log)


def test_intervals_grow_with_each_success_and_shrink_after_a_lapse(scheduler):
    session, now, intervals = scheduler.session(), pd.Timestamp("2025-01-01"), []
    for correct in 1, 1, 1, 1, 0, 1:
        session = scheduler.session(state=json.dumps(session.state()))
        session.update(9000, correct, now)
        intervals.append(session.due()[9000] - now)
        now += max(intervals[-1], DAY)
    assert (np.sign(np.diff(intervals) / DAY) == [1, 1, 1, -1, 1]).all()
    assert intervals[0] > pd.Timedelta(hours=1)
    assert session.next_item(among=session.due().index) == 9000


def test_a_card_that_is_left_alone_keeps_fading(scheduler):
    session, now = scheduler.session(), pd.Timestamp("2025-01-01")
    session.update("new", 1, now)
    chances = [session.predict("new", now + days * DAY) for days in (1, 7, 30, 365, 3650)]
    assert (np.diff(chances) < 0).all() and chances[-1] < 0.75


def test_forecasts_near_the_usual_target_come_true_for_new_learners():
    tracer, rows = Tracer(random_state=0).fit(learners(0, 30)).without_users(), learners(1, 12)
    forecasts = [
        replay(tracer.session(), own, own["time"]).forecast for _, own in rows.groupby("user_id")
    ]
    forecast, correct = (
        np.concatenate(forecasts),
        rows.sort_values("user_id", kind="stable")["correct"],
    )
    is_near = np.abs(forecast - 0.88) < 0.04
    assert is_near.sum() > 500 and correct[is_near].mean() == pytest.approx(0.88, abs=0.025)


def test_a_bad_sitting_barely_moves_the_other_cards():
    log = learners(0, 30)
    session, now = Tracer(random_state=0).fit(log).session(3), log["time"].max()
    before = session.due() - now
    for step in range(10):
        session.update(f"new {step % 3}", 0, now + pd.Timedelta(seconds=8 * step))
    ahead = before[before > 20 * DAY]
    assert len(ahead) > 10 and ((session.due() - now)[ahead.index] / ahead).median() > 0.7


@pytest.mark.parametrize(("name", "fsrs"), [("reviews.csv", 0.4505), ("anki.csv.gz", 0.4216)])
def test_real_flashcards_live(data_dir, name, fsrs):
    log = fastcf.read_responses(data_dir / "flashcards" / name)
    n_known = int(0.8 * len(log))
    tracer = Tracer(evidence=["rating"], random_state=0).fit(log[:n_known])
    session = tracer.without_users().session()
    live, forecast = replay(session, log, shown_times(log), ["rating"])
    counted = is_on_a_later_day(log) & (np.arange(len(log)) >= n_known)
    correct = log["correct"].to_numpy()[counted]
    offline = tracer.predict_sequence(log[n_known:])[counted[n_known:]]
    live, forecast, offline = (
        metrics(each, correct)["log_loss"] for each in (live[counted], forecast[counted], offline)
    )
    assert live < fsrs and forecast < fsrs + 0.005 and abs(live - offline) < 0.003
    due = session.due()
    assert str(due.dt.tz) == "UTC" and len(due) == log["item_id"].nunique()
    assert due.isna().mean() < 0.02 and (due > log["time"].max() + DAY).mean() > 0.5


@pytest.mark.parametrize("n_known", [100, 200, 400])
def test_a_learners_first_days_do_not_make_it_too_sure(data_dir, n_known):
    log = fastcf.read_responses(data_dir / "flashcards" / "anki.csv.gz")[:15_000]
    tracer, counted = Tracer(random_state=0).fit(log[:n_known]), is_on_a_later_day(log)[n_known:]
    chances, correct = tracer.predict_sequence(log[n_known:]), log["correct"][n_known:]
    assert chances[counted].mean() == pytest.approx(correct[counted].mean(), abs=0.04)


@pytest.mark.parametrize("name", ["tracer", "untimed"])
@pytest.mark.parametrize("pause", [0, 10**6])
def test_many_chances_at_once_are_those_of_each(request, strangers, name, pause):
    rows = strangers.query("user_id == 5")
    session = request.getfixturevalue(name).fold_in(rows).session(5)
    time = rows["time"].max() + pause if name == "tracer" else None
    items = np.random.default_rng(0).integers(80, size=900)
    found = session._tracker._chances(items, session._tracker._when_asked(time))
    assert_allclose(found, [session.predict(item, time) for item in items], atol=1e-6)


def test_items_with_no_skills_are_typical_where_all_others_had_some():
    log, _, _, skills = fastcf.simulate(
        500, 80, 20_000, learning=0.3, forgetting=0.5, random_state=0
    )
    train, test = log.query("user_id >= 100 and item_id >= 20"), log.query("user_id < 100")
    tracer, is_new = (
        Tracer(skills.query("item_id >= 20"), random_state=0).fit(train),
        test["item_id"] < 20,
    )
    chances = pd.Series(tracer.predict_sequence(test), test.index)
    assert chances[is_new].mean() == pytest.approx(train["correct"].mean(), abs=0.04)
    rows, session = test.query("user_id == 5"), tracer.session()
    assert_allclose(replay(session, rows, rows["time"]).live, chances[rows.index], atol=1e-6)
    items = np.array([1000, 1001, 3])  # two strangers that it has not met, and a known item
    each = [session._tracker.predict(item, None) for item in items]
    found = session._tracker._chances(items, session._tracker._when_asked(None))
    assert_allclose(found, each, atol=1e-6)


def test_mastery_fades_past_the_end_of_the_log():
    log, _, _, skills = fastcf.simulate(300, 40, 6000, learning=0.3, random_state=0)
    log["time"] = 20 * log.groupby("user_id").cumcount()  # one sitting each
    tracer = Tracer(skills, random_state=0).fit(log)
    now, hour, month, year = (tracer.mastery_at(days * 86_400) for days in (0, 0.05, 30, 365))
    assert_array_equal(now["mastered"], hour["mastered"])
    assert hour["mastered"].sum() > month["mastered"].sum() > year["mastered"].sum()
