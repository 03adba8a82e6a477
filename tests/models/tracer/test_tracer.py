import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone

import fastcf
from fastcf import Tracer, UnseenIdsWarning, simulate
from fastcf.evaluation.metrics import metrics
from fastcf.models.tracer import predictor, training

pytestmark = pytest.mark.filterwarnings("error")


def answers(user, items, correct):
    frame = pd.DataFrame({"user_id": user, "item_id": items, "correct": correct})
    return frame.assign(time=10**9 + 30 * np.arange(len(frame)))


def scores(model, log):
    return metrics(model.predict_sequence(log), log["correct"].to_numpy())


def test_the_networks_add_to_the_ratings_and_are_calibrated(tracer, known, strangers, monkeypatch):
    monkeypatch.setattr(training, "_MOST_EPOCHS", 0)
    ours, rated = scores(tracer, strangers), scores(clone(tracer).fit(known), strangers)
    assert tracer.n_epochs_ > 0
    assert ours["log_loss"] < rated["log_loss"] - 0.005
    assert ours["calibration_error"] < 0.03


def test_nothing_is_learned_from_noise(known, strangers):
    rng = np.random.default_rng(0)
    train, test = (log.assign(correct=rng.random(len(log)) < 0.5) for log in (known, strangers))
    assert scores(Tracer(random_state=0).fit(train), test)["log_loss"] < np.log(2) + 0.005


def test_no_prediction_depends_on_its_own_row_or_a_later_one(tracer, strangers):
    expected, step = tracer.predict_sequence(strangers), strangers.groupby("user_id").cumcount()
    for cut in 0, 1, 17:
        changed = strangers.assign(
            correct=strangers["correct"] ^ (step >= cut),
            item_id=strangers["item_id"].mask(step > cut, 3),
            time=strangers["time"].mask(step > cut, 10**9),
        )
        found = tracer.predict_sequence(changed)
        assert_array_equal(found[step <= cut], expected[step <= cut])
        assert (found[step == cut + 1] != expected[step == cut + 1]).all()


def test_no_prediction_depends_on_another_user(tracer, strangers, monkeypatch):
    log = strangers.assign(item_id=strangers["item_id"].replace({7: 1007, 8: 1008}))
    expected, some = tracer.predict_sequence(log), log["user_id"].isin([5, 31])
    assert_array_equal(tracer.predict_sequence(log[some]), expected[some])
    monkeypatch.setattr(predictor, "_ANSWERS_AT_ONCE", 100)
    assert_array_equal(tracer.predict_sequence(log), expected)


def test_time_sets_the_order_and_rows_break_ties(tracer, known, strangers):
    def shuffled(log):
        return log.iloc[np.argsort(log["time"].to_numpy() % 97, kind="stable")]

    found = clone(tracer).fit(shuffled(known)).predict_sequence(shuffled(strangers))
    expected = pd.Series(tracer.predict_sequence(strangers), strangers.index)
    assert_array_equal(found, expected[shuffled(strangers).index])


def test_dates_are_as_good_as_seconds(tracer, known, strangers):
    def dated(log, **options):
        return log.assign(time=pd.to_datetime(log["time"], unit="s", **options))

    model = clone(tracer).fit(dated(known))
    assert_array_equal(model.predict_sequence(dated(strangers)), tracer.predict_sequence(strangers))
    for other in strangers, dated(strangers, utc=True):
        with pytest.raises(ValueError, match="times are mixed"):
            model.predict_sequence(other)


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (np.nan, "row 1: the time is missing"),
        (np.inf, "row 1: A time must be a finite"),
        ("noon", "row 1.*'noon'"),
        (pd.Timestamp("2024-05-01"), "row 1: the times mix numbers and dates"),
    ],
)
def test_bad_times_are_named_and_change_nothing(tracer, time, message):
    log, before = answers("ann", [1, 2], 1).assign(time=[5, time]), pickle.dumps(tracer._state())
    for method in tracer.fit, tracer.fold_in, tracer.predict_sequence:
        with pytest.raises(ValueError, match=message):
            method(log)
    assert pickle.dumps(tracer._state()) == before


def test_answers_must_follow_the_known_ones(tracer, untimed, known):
    with pytest.raises(ValueError, match="user 70 goes back in time"):
        tracer.predict_sequence(answers(70, [1], 1).assign(time=0))
    for method in tracer.fold_in, tracer.predict_sequence:
        with pytest.raises(ValueError, match="time is missing"):
            method(answers(70, [1], 1).drop(columns="time"))
    with pytest.warns(UserWarning, match=f"{len(known):,} rows repeat"):
        untimed.predict_sequence(known)


def test_fold_in_moves_users_forward_and_leaves_the_rest(tracer, strangers, known):
    step, before = strangers.groupby("user_id").cumcount(), tracer.predict_proba(known)
    expected = tracer.predict_sequence(strangers)
    newer = tracer.fold_in(strangers[step < 4]).fold_in(strangers[step.between(4, 9)])
    assert_array_equal(newer.predict_sequence(strangers[step >= 10]), expected[step >= 10])
    asked = strangers[step == 10].assign(correct="not read")
    assert_array_equal(newer.predict_proba(asked)[:, 1], expected[step == 10])
    assert_array_equal(newer.predict_proba(known), before)
    assert_array_equal(tracer.predict_sequence(strangers), expected)


def test_a_question_does_not_depend_on_what_else_is_asked(tracer, known):
    rows = [5, 3, 3, 599]
    assert_array_equal(tracer.predict_proba(known.iloc[rows]), tracer.predict_proba(known)[rows])
    assert tracer.predict_proba(known[:0]).shape == (0, 2)
    table = tracer.recommend(70, 100)
    assert set(table["item_id"]) == set(range(80)) - set(known.query("user_id == 70")["item_id"])


def test_a_new_item_starts_from_its_skills_and_is_learned_by_fold_in(tutor, known):
    log = known.assign(
        correct=known["correct"] * ~known["item_id"].isin(tutor[1].query("skill == 0")["item_id"])
    )
    new = pd.DataFrame({"item_id": ["hard", "easy", "both", "both"], "skill": [0, 1, 0, 1]})
    model = Tracer(pd.concat([tutor[1], new]), random_state=0).fit(log)
    asked = answers(70, ["hard", "both", "easy", "unlisted", 9], 0)
    before = model.predict_proba(asked)[:, 1]
    assert before[0] + 0.1 < before[1] < before[2] - 0.1

    lessons = [answers(range(900, 940), item, 0) for item in ("easy", "unlisted", 9)]
    after = model.fold_in(pd.concat(lessons)).predict_proba(asked)[:, 1]
    assert (after[2:4] < before[2:4] - 0.3).all()
    assert_array_equal(after[[0, 1, 4]], before[[0, 1, 4]])


def test_recent_answers_count_for_more(tracer):
    def after(correct):
        model = tracer.fold_in(answers("ann", range(40), correct))
        return model.predict_proba([["ann", item] for item in range(40, 80)])[:, 1].mean()

    assert after([0] * 20 + [1] * 20) > after([1] * 20 + [0] * 20) + 0.05


def test_forgetting_is_learned():
    log, _, _, skills = simulate(500, 80, 20_000, learning=0.3, forgetting=0.5, random_state=0)
    model, last = Tracer(skills, random_state=0).fit(log), log.groupby("user_id").tail(1)
    asked = last.assign(item_id=last["user_id"] % 80)
    soon, late = (model.predict_proba(asked.assign(time=last["time"] + gap)) for gap in (30, 10**6))
    assert soon[:, 1].mean() > late[:, 1].mean() + 0.05


def test_mastery_follows_the_answers(tracer, known, tutor):
    table = tracer.mastery_.set_index(["user_id", "skill"])
    counts = known.merge(tutor[1]).groupby(["user_id", "skill"], sort=False).size()
    assert table["n_answers"][table["n_answers"] > 0].to_dict() == counts.to_dict()
    for user in range(60, 80):
        path = tracer.trajectory(user)
        assert_array_equal(path.iloc[-1], table.loc[user, "mastery"])
        after = [tracer.fold_in(answers(user, [7], c)).trajectory(user).iloc[-1] for c in (0, 1)]
        assert (after[1] > after[0]).all()
    with pytest.raises(ValueError, match="does not know the user 'ann'"):
        tracer.trajectory("ann")


def test_mastery_has_honest_errors():
    log, users, items, skills = simulate(500, 200, 15_000, n_skills=4, skill_sd=0, random_state=0)
    table = Tracer(skills, random_state=0).fit(log).mastery_
    typical = log.merge(skills).join(items, on="item_id").groupby("skill")["difficulty"].mean()
    truth = expit(table["user_id"].map(users["ability"]) - table["skill"].map(typical))
    assert truth.corr(table["mastery"]) > 0.8
    assert ((truth - table["mastery"]).abs() < 1.96 * table["mastery_se"]).mean() > 0.92


def test_without_skills_there_is_one_trajectory_and_no_mastery(untimed):
    assert untimed.trajectory(70).columns.tolist() == ["overall"]
    with pytest.raises(AttributeError, match="skills="):
        untimed.mastery_  # noqa: B018


def test_files_and_pickles(tracer, strangers, tmp_path):
    newer = tracer.fold_in(answers("ann", [1, "unlisted"], 1))
    for model in newer, newer.without_users():
        model.save(tmp_path / "model.npz")
        for revived in fastcf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
            assert_array_equal(
                revived.predict_sequence(strangers), newer.predict_sequence(strangers)
            )
            assert revived.mastery_.equals(model.mastery_)
    assert model.mastery_.empty and not len(model._item) and not len(model._time)
    with pytest.warns(UnseenIdsWarning):
        model.predict([["ann", 1]])


@pytest.mark.parametrize("name", ["_start", "_item", "_tokens", "_time", "_totals", "_weights"])
def test_a_state_that_kernels_could_not_use_is_refused(tracer, name):
    model = pickle.loads(pickle.dumps(tracer))
    getattr(model, name).flat[2] = 10**9
    with pytest.raises(ValueError, match=f"Tracer.{name[1:]}"):
        model._check_state()


@pytest.mark.parametrize("block", [10**6, 25_000])
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(block, monkeypatch):
    monkeypatch.setattr(training, "_ANSWERS_IN_A_BLOCK", block)
    monkeypatch.setattr(training, "_MOST_EPOCHS", 2)
    log = simulate(1100, 300, 60_000, learning=0.1, random_state=0).responses
    train, test = log.query("user_id >= 100"), log.query("user_id < 100")
    one, three, reseeded = (
        Tracer(n_jobs=n_jobs, random_state=seed).fit(train).predict_sequence(test)
        for n_jobs, seed in [(1, 0), (3, 0), (1, 1)]
    )
    assert_array_equal(one, three)
    assert not np.array_equal(one, reseeded)
    assert_allclose(one.mean(), test["correct"].mean(), atol=0.02)


@pytest.mark.parametrize(
    "log",
    [
        answers("a", [1], 1),
        answers("a", [1] * 50, 0),
        answers(range(50), 1, 1),
        answers([1, 2], [1, 2], [0, 1]),
    ],
    ids=["one answer", "one user", "one answer each", "two answers"],
)
def test_tiny_logs_give_modest_chances(log):
    chances = Tracer(random_state=0).fit(log).predict_sequence(answers("new", [1, 2, 1], [1, 0, 1]))
    assert ((chances > 1e-4) & (chances < 1 - 1e-4)).all()


def test_the_plot_draws_the_trajectory(tracer, untimed, known):
    ax = fastcf.plots.mastery(tracer, 70, "algebra", by="time", ax=Figure().subplots())
    assert_array_equal(ax.lines[0].get_ydata(), tracer.trajectory(70)["algebra"])
    mine = known.query("user_id == 70")
    assert_allclose(ax.lines[0].get_xdata(), (mine["time"] - mine["time"].min()) / 86_400)
    wrong, right = fastcf.plots.mastery(untimed, 70, ax=Figure().subplots()).collections
    assert [len(dots.get_offsets()) for dots in (wrong, right)] == np.bincount(
        mine["correct"]
    ).tolist()
    with pytest.raises(ValueError, match="no skill 'art'"):
        fastcf.plots.mastery(tracer, 70, ["art"])
    with pytest.raises(ValueError, match="without times"):
        fastcf.plots.mastery(untimed, 70, by="time")
