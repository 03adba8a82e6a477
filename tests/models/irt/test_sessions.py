import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastcf
from fastcf import IRT, OrdinalIRT
from fastcf.models.base.session import _checksum

_, _, ITEMS, SKILLS = fastcf.simulate(1, 120, guess=0.1, n_skills=3, random_state=0)
LOG = fastcf.simulate(400, 40, 12_000, random_state=1).responses
MARKS = LOG.groupby(["user_id", LOG["item_id"] // 2])["correct"].sum().rename("score").reset_index()
MARKS["score"] = MARKS["score"].map({0: 0, 1: 0.5, 2: 4})
GROUPS = pd.Series(np.arange(1000) % 2).map({0: "a", 1: "b"})
AGES = pd.DataFrame({"age": np.random.default_rng(0).normal(size=1000)})


@pytest.fixture(scope="module")
def bank():
    return IRT.from_parameters(ITEMS, population=(0.5, 1.5))


def take(session, answer=lambda item: item % 2):
    asked = {}
    while not session.done:
        item = session.next_item()
        asked[item] = answer(item)
        session.update(item, asked[item])
    return asked


def table(user, asked, name="correct"):
    return pd.DataFrame({"user_id": user, "item_id": list(asked), name: list(asked.values())})


def assert_as_folded_in(session, model, user):
    expected = model.users_.loc[user, ["ability", "ability_se"]].to_numpy(float)
    assert_allclose([session.ability, session.ability_se], expected, atol=1e-10)


@pytest.mark.parametrize("length", [1, 15, 120])
def test_estimates_and_choices_are_those_of_fold_in(bank, length):
    session = bank.session()
    for _ in range(length - 1):
        session.update(item := session.next_item(), item % 2)
    session.update(item := session.next_item(), 1)
    asked = dict(session.state()["user"]["answers"])
    model = bank.fold_in(table("ann", asked))
    assert_as_folded_in(session, model, "ann")
    assert session.predict(3) == pytest.approx(model.predict_proba([["ann", 3]])[0, 1])
    if length < 120:
        assert session.next_item() == model.recommend("ann", by="information")["item_id"][0]
        assert session.next_item(0.8) == model.recommend("ann", target=0.8)["item_id"][0]


def test_a_posterior_narrower_than_the_grid():
    items = pd.DataFrame({"discrimination": 6.0, "difficulty": np.linspace(-1, 1, 300)})
    bank = IRT.from_parameters(items)
    asked = take(session := bank.session(max_items=100), lambda item: int(item < 170))
    assert session.ability_se < 0.05 and set(asked) >= set(range(140, 200))
    assert_as_folded_in(session, bank.fold_in(table(0, asked)), 0)


@pytest.mark.parametrize("kind", ["gpcm", "graded"])
def test_marks_need_not_be_whole(kind):
    model = OrdinalIRT(kind).fit(MARKS)
    asked = take(session := model.session(max_items=8), lambda item: [0, 0.5, 4, 3.5][item % 4])
    folded = model.fold_in(table("ann", asked, "score"))
    assert_as_folded_in(session, folded, "ann")
    assert session.predict(1) == pytest.approx(folded.predict([["ann", 1]])[0])
    for bad in 4.5, -1, np.nan, "4", None:
        with pytest.raises(ValueError, match="must be a score from 0 to 4; got"):
            model.session().update(0, bad)


@pytest.mark.parametrize("user", [int(LOG["user_id"].value_counts().idxmin()), 901, "x", None])
def test_users_start_from_their_traits_and_their_past(user):
    model = IRT(groups=GROUPS, covariates=AGES).fit(LOG)
    asked = take(session := model.session(user, max_items=3))
    assert len(asked) == 3 and not LOG.query("user_id == @user")["item_id"].isin(asked).any()
    assert_as_folded_in(session, model.fold_in(table(user or "x", asked)), user or "x")
    assert model.without_users().session(state=session.state()).ability == session.ability


def test_a_bank_takes_a_new_users_traits():
    bank, traits = IRT(groups=GROUPS).fit(LOG).without_users(), {"groups": {"ann": "b"}}
    asked = take(session := bank.session("ann", max_items=3, **traits))
    assert_as_folded_in(session, bank.fold_in(table("ann", asked), **traits), "ann")


def test_stopping(bank):
    session, errors = bank.session(stop_se=0.4), []
    while not session.done:
        errors.append(session.ability_se)
        session.update(item := session.next_item(), item % 2)
    assert session.ability_se <= 0.4 < min(errors)
    assert len(take(bank.session(stop_se=5, min_items=4))) == 4
    assert len(take(bank.session(stop_se=0.01, max_items=6))) == 6
    lengths = [len(take(bank.session(cut=0, confidence=c), lambda _: 1)) for c in (0.9, 0.9999)]
    assert lengths[0] < lengths[1] < 12
    take(session := bank.session(cut=2), lambda _: 0)
    assert session.ability + 1.96 * session.ability_se < 2
    with pytest.raises(ValueError, match="which side of the cut"):
        session.next_item()


def test_what_is_asked(bank):
    first = list(take(bank.session(max_items=10)))
    assert not set(take(bank.session(exclude=map(str, first)))) & set(first)
    best = bank.recommend("x", 4, by="information")["item_id"]
    assert {bank.session(top=4, random_state=k).next_item() for k in range(60)} == set(best)
    assert bank.session().next_item(among=best[2:]) == best[2]
    for shares, expected in ({0: 0.5, 1: 0.3, 2: 0.2}, [10, 6, 4]), ({2: 1}, [0, 0, 20]):
        asked = take(bank.session(max_items=20, skills=SKILLS, shares=shares, top=3))
        assert np.bincount(SKILLS["skill"][list(asked)]).tolist() == expected
    assert len(take(bank.session(skills=SKILLS, shares={0: 0.3}))) == 120


def test_the_cap_holds_across_threads_for_users_who_are_all_alike(bank):
    def asked(seed):
        return list(take(bank.session(max_items=10, max_exposure=0.2, random_state=seed)))

    with ThreadPoolExecutor(4) as pool:
        tests = list(pool.map(asked, range(3000)))
    assert 0.19 < np.bincount(np.ravel(tests)).max() / 3000 < 0.225
    assert tests[:20] == list(map(asked, range(20)))


def test_a_test_served_across_requests_is_the_same(bank, tmp_path):
    rules = {"max_items": 12, "top": 3, "max_exposure": 0.4, "exposure_for": (0, 1)}
    rules |= {"skills": SKILLS, "exclude": [5], "cut": 0.5, "stop_se": 0.1}
    asked = take(whole := bank.session(**rules, random_state=3))
    bank.save(tmp_path / "bank")
    servers = fastcf.load(tmp_path / "bank"), pickle.loads(pickle.dumps(bank))
    state = json.dumps(bank.session(**rules, random_state=3).state())
    for turn, (item, answer) in enumerate(asked.items()):
        session = servers[turn % 2].session(state=json.loads(state, parse_int=float))
        assert session.next_item() == item
        session.update(item, answer)
        state = json.dumps(session.state(), sort_keys=True)
    assert session.done and session.state() == whole.state() and session.ability == whole.ability
    assert bank.session(state=state, **rules).done
    with pytest.raises(ValueError, match="rules differ"):
        bank.session(state=state, max_items=13)
    with pytest.raises(ValueError, match="different model"):
        IRT.from_parameters(ITEMS).session(state=state)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.update("nope", 1), "does not know the item 'nope'"),
        (lambda s: s.update(4, 1), "item 4 is answered already"),
        (lambda s: s.update(5, 2), "must be 0 or 1; got 2"),
        (lambda s: s.update(5, 0.5), "must be 0 or 1"),
        (lambda s: s.next_item(among=[4, 9]), "answered already, or is excluded"),
    ],
)
def test_a_refusal_leaves_the_session_as_it_was(bank, call, message):
    session = bank.session(exclude=[9], top=3)
    session.update(4, 1)
    before = session.state(), session.ability, session.next_item()
    with pytest.raises(ValueError, match=message):
        call(session)
    assert (session.state(), session.ability, session.next_item()) == before


@pytest.mark.parametrize("rules", [{}, {"exclude": range(100)}])
def test_a_used_up_bank(bank, rules):
    take(session := bank.session(**rules))
    with pytest.raises(ValueError, match="bank is used up"):
        session.next_item()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"max_items": 121}, "may need 121 items, and the bank has 120"),
        ({"max_items": 20, "exclude": range(101)}, "has 19 that are not excluded"),
        ({"max_items": 5, "min_items": 6}, "min_items is 6"),
        ({"max_items": 25, "max_exposure": 0.2}, "need 125 items"),
        ({"stop_se": 0.2, "max_exposure": 0.2}, "would still go to"),
        ({"max_items": 20, "max_exposure": 0.2, "skills": SKILLS, "shares": {0: 1}}, "still go"),
        ({"max_items": 90, "skills": SKILLS, "shares": {0: 0.9}}, "81 items of the skill '0'"),
        ({"skills": SKILLS, "shares": {0: 0.9, 1: 0.2}}, "add up to 1.1"),
        ({"skills": SKILLS, "shares": {"x": 0.9}}, "names the skill 'x'"),
        ({"shares": {0: 1}}, "needs skills="),
        ({"exclude": "abc"}, "list of item ids"),
        ({"exclude": [999]}, "item 999"),
        ({"stop_se": 0}, "stop_se must be"),
        ({"max_exposure": 20}, "max_exposure must be"),
        ({"exposure_for": (0, 1)}, "with max_exposure"),
        ({"confidence": 95}, "confidence must be"),
        ({"groups": {"ann": "a"}}, "need a user_id"),
    ],
)
def test_bad_rules(bank, rules, message):
    with pytest.raises(ValueError, match=message):
        bank.session(**rules)


@pytest.mark.parametrize(
    "change",
    [
        {"answers": [[120, 0]]},
        {"answers": [[-1, 0]]},
        {"answers": [[1, 2]]},
        {"answers": [[1, 0], [1, 0]]},
        {"earlier": [240]},
        {"prior": [0, 0]},
        {"seed": -1},
        {"rules": {"exclude": [120]}},
        {"rules": {"shares": [["a", 0.5, [-1]]]}},
        {"rules": {"top": 0}},
    ],
)
def test_a_damaged_state_is_refused_even_with_a_fitting_checksum(bank, change):
    state = bank.session().state()
    state["user"] |= change | {"rules": state["user"]["rules"] | change.get("rules", {})}
    with pytest.raises(ValueError, match="checksum"):
        bank.session(state=state)
    del state["checksum"]
    with pytest.raises(ValueError, match="state is damaged"):
        bank.session(state=state | {"checksum": _checksum(state)})
