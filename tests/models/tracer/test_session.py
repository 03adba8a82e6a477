import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from fastcf import Tracer, UnseenIdsWarning, simulate
from fastcf.models.base.session import _checksum
from fastcf.models.tracer.packing import unpacked

pytestmark = pytest.mark.filterwarnings("error")


def play(session, log):
    chances = []
    for row in log.itertuples():
        time = getattr(row, "time", None)
        chances.append(session.predict(row.item_id, time))
        session.update(row.item_id, row.correct, time)
    return chances


@pytest.fixture
def ann(strangers):
    return strangers.query("user_id == 5")


@pytest.fixture
def session(tracer, ann):
    play(session := tracer.session(), ann)
    return session


def test_a_session_agrees_with_predict_sequence_and_fold_in(tracer, ann, session):
    expected = tracer.predict_sequence(ann)
    assert_allclose(play(tracer.session("ann"), ann), expected, atol=1e-6)
    assert_allclose(play(tracer.fold_in(ann[:9]).session(5), ann[9:]), expected[9:], atol=1e-6)
    newer = tracer.fold_in(ann)
    assert newer.session("5").state() == session.state()
    assert session.mastery.tolist() == newer.trajectory(5).iloc[-1].tolist()
    assert session.predict(np.int64(3)) == pytest.approx(newer.predict_proba([[5, "3"]])[0, 1])


def test_the_state_stays_small_and_exact_through_a_long_history(untimed):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"item_id": rng.integers(4000, size=6000), "user_id": "ann"})
    log["correct"], session, chances, sizes = rng.integers(2, size=6000), untimed.session(), [], []
    for part in log[:1500], log[1500:]:
        with pytest.warns(UnseenIdsWarning):
            chances += play(session, part)
        sizes.append(len(text := json.dumps(session.state())))
        session = untimed.session(state=json.loads(text))
    assert_allclose(chances, untimed.predict_sequence(log), atol=1e-6)
    assert sizes[1] < 1.1 * sizes[0] < 35_000


def test_a_state_survives_a_database_and_a_redeployment(tracer, ann, strangers):
    deployed, state, chances = tracer.fold_in(strangers[:50]).without_users(), None, []
    for row in range(len(ann)):
        session = (tracer if row % 2 else deployed).session(state=state)
        chances += play(session, ann[row : row + 1])
        state = json.loads(json.dumps(session.state(), sort_keys=True), parse_int=float)
    assert chances == play(tracer.session(), ann)


def test_another_model_refuses_the_state(tracer, known, session):
    with pytest.raises(ValueError, match="different model"):
        clone(tracer).set_params(random_state=1).fit(known).session(state=session.state())
    with pytest.raises(ValueError, match="not both"):
        tracer.session(70, state=session.state())


def test_a_damaged_state_is_refused(tracer, session):
    state = session.state()
    user, damaged = unpacked(state["user"]), ["{", [], {}, 7, state | {"model": "0"}]
    damaged += [{key: state[key] for key in state if key != lost} for lost in state]
    records = user.records.reshape(len(user.items), -1)

    def with_column(column, value):
        return np.where(np.arange(records.shape[1]) == column, value, records)

    changes = [
        {"rows": user.rows + 10**6},
        {"tallies": user.tallies[1:]},
        {"tallies": np.frombuffer(b"\xff" * user.tallies.nbytes, user.tallies.dtype)},
        {"items": user.items + 80},
        {"items": 0 * user.items},
        {"ids": ["spare"]},
        {"notes": user.notes - 10**6},
        {"records": user.records[1:]},
        *(
            {"records": with_column(*edit)}
            for edit in [(3, 10**6), (4, -9), (6, 1e15), (9, np.nan), (19, 1e300)]
        ),
    ]
    texts = [user._replace(**change).packed() for change in changes]
    for text in *texts, state["user"][:-40], "/" * 80, None:
        edited = {key: state[key] for key in ("version", "model")} | {"user": text}
        damaged += [state | edited, edited | {"checksum": _checksum(edited)}]
    for each in damaged:
        with pytest.raises(ValueError, match="state is damaged"):
            tracer.session(state=each)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 2, 1e9), "must be 0 or 1; got 2"),
        ((1, 0.5, 1e9), "must be 0 or 1"),
        ((1, "1", 1e9), "must be 0 or 1"),
        ((1, np.nan, 1e9), "must be 0 or 1"),
        ((True, 1, 1e9), "not an item id"),
        (([1], 1, 1e9), "not an item id"),
        ((None, 1, 1e9), "not an item id"),
        ((1, 1), "time is missing"),
        ((1, 1, np.nan), "finite"),
        ((1, 1, pd.NaT), "finite"),
        ((1, 1, -(10**6)), "goes back"),
        ((1, 1, pd.Timestamp("2030-01-01")), "mixed"),
    ],
)
def test_a_bad_update_changes_nothing(session, arguments, message):
    before = session.state(), session.predict(1)
    with pytest.raises(ValueError, match=message):
        session.update(*arguments)
    assert (session.state(), session.predict(1)) == before


def test_what_a_model_lacks_is_named(untimed):
    with pytest.raises(ValueError, match="fitted without times"):
        untimed.session().update(1, 1, time=5)
    with pytest.raises(AttributeError, match="skills="):
        untimed.session().mastery  # noqa: B018
    with pytest.warns(UnseenIdsWarning, match="'odd'"):
        untimed.session().predict("odd")


def test_next_item_aims_at_the_target(session, ann):
    chances = pd.Series({item: session.predict(item) for item in range(80)})
    fresh = chances.drop(ann["item_id"].unique())
    assert session.next_item() == (fresh - 0.7).abs().idxmin()
    assert session.next_item(0.1) == (fresh - 0.1).abs().idxmin()
    assert session.next_item(1, among=ann["item_id"]) == chances[ann["item_id"]].idxmax()
    for options in {"target": 2}, {"among": []}, {"among": "7"}, {"among": [1, "odd"]}:
        with pytest.raises(ValueError, match="target|among|'odd'"):
            session.next_item(**options)


def test_a_session_is_done_when_every_item_is_answered(untimed):
    session, asked = untimed.session(), []
    while not session.done:
        asked.append(session.next_item())
        session.update(asked[-1], True)
    assert sorted(asked) == list(range(80)) and type(asked[0]) is int
    with pytest.raises(ValueError, match="every item"):
        session.next_item()


def test_ability_intervals_cover_the_truth():
    log, users, _, skills = simulate(400, 100, 10_000, n_skills=5, random_state=0)
    model = Tracer(skills, random_state=0).fit(log)
    sessions = [model.session(user) for user in users.index]
    errors = np.array(
        [(s.ability - users["ability"][u]) / s.ability_se for u, s in enumerate(sessions)]
    )
    assert 0.88 < (np.abs(errors - errors.mean()) < 1.96).mean() < 0.98


def test_a_session_can_be_copied_to_try_an_answer(session):
    before, twin = session.state(), copy.deepcopy(session)
    twin.update(1, 1, 1e9)
    assert session.state() == before != twin.state()


def test_threads_may_share_a_model(tracer, strangers):
    model, logs = tracer.without_users(), [log for _, log in strangers.groupby("user_id")]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda log: play(model.session(), log), logs))
    assert found == [play(tracer.session(), log) for log in logs]
