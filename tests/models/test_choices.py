"""ChoiceModel keeps the other models' contract, on a table of options."""

import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pandas.testing import assert_frame_equal
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastcf
from fastcf.cli import main

PLANTED = set(range(10))


def choices(pull, n_users=800, n_items=30):
    """A third of the users are drawn to one wrong option of each planted item."""
    rng = np.random.default_rng(0)
    user, item = np.divmod(np.arange(n_users * n_items), n_items)
    is_right = rng.random(len(user)) < expit(1.3 * rng.normal(size=n_users)[user])
    appeal = rng.normal(0, 0.5, (n_items, 3))[item]
    appeal[np.arange(len(user)), item % 3] += pull * (user % 3 == 0) * (item < len(PLANTED))
    wrong = 1 + (rng.random((len(user), 1)) > softmax(appeal, axis=1).cumsum(axis=1)).sum(axis=1)
    chosen = np.array([*"ABCD"])[wrong * ~is_right]
    table = pd.DataFrame({"user_id": user, "item_id": item, "choice": chosen, "key": "A"})
    return table.sample(frac=0.9, random_state=0)


TRAIN, HELD_OUT = choices(3)[3000:], choices(3)[:3000]
SMALL = TRAIN[TRAIN["user_id"] < 60]
TEMPLATE = fastcf.ChoiceModel(4, n_sweeps=60, random_state=0)


@pytest.fixture(scope="module")
def chooser():
    return clone(TEMPLATE).fit(TRAIN)


def test_chances_add_up_and_beat_each_items_shares(chooser):
    chances = chooser.predict_proba(HELD_OUT)
    assert np.allclose(chances.sum(axis=1), 1) and chances.index.equals(HELD_OUT.index)
    assert (chooser.predict(HELD_OUT) == chances.idxmax(axis=1)).all()
    pairs = pd.MultiIndex.from_frame(HELD_OUT[["item_id", "choice"]])
    shares = TRAIN.groupby("item_id")["choice"].value_counts(normalize=True)[pairs]
    assert chooser.score(HELD_OUT) > np.log(shares).mean() + 0.08
    assert fastcf.evaluate(chooser, HELD_OUT)["log_loss"] == pytest.approx(-chooser.score(HELD_OUT))


def test_it_is_saved_and_pickled_whole(chooser, tmp_path):
    chooser.save(tmp_path / "model.npz")
    late = HELD_OUT.assign(user_id=HELD_OUT["user_id"] + 500)
    for twin in fastcf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(chooser)):
        assert_frame_equal(twin.predict_proba(HELD_OUT), chooser.predict_proba(HELD_OUT))
        assert_frame_equal(*(each.fold_in(late).predict_proba(late) for each in (twin, chooser)))


def test_threads_and_the_ids_type_change_nothing():
    named = SMALL.assign(user_id=SMALL["user_id"].map("u{:03}".format))
    one = clone(TEMPLATE).set_params(n_jobs=1).fit(SMALL).predict_proba(SMALL)
    assert_frame_equal(one, clone(TEMPLATE).set_params(n_jobs=2).fit(named).predict_proba(named))


def test_a_newcomers_leaning_is_learned_without_a_refit(chooser):
    before, items = chooser.predict_proba(HELD_OUT), np.arange(1, 10)
    lured = pd.DataFrame({"user_id": -1, "item_id": items, "choice": np.array([*"BCD"])[items % 3]})
    other = lured.assign(user_id=-2, choice=np.array([*"CDB"])[items % 3])
    chances = chooser.fold_in(pd.concat([lured, other])).predict_proba([[-1, 0], [-2, 0]])
    assert chances["B"][0] > chances["B"][1] + 0.2
    assert_frame_equal(chooser.predict_proba(HELD_OUT), before)


def test_items_keep_their_own_options():
    words = SMALL.assign(choice=SMALL["choice"] + "!", key="A!")[SMALL["item_id"] == 0]
    model = clone(TEMPLATE).fit(pd.concat([words, SMALL[SMALL["item_id"] > 0]]))
    with pytest.warns(UserWarning, match="99"):
        chances = model.predict_proba([[1, 0], [1, 1], [1, 99]])
    assert chances.loc[0, [*"ABCD"]].sum() == 0 == chances.loc[1, ["A!", "B!"]].sum()
    assert chances.loc[2].isna().all()


def test_what_cannot_be_learned_is_refused():
    with pytest.raises(NotFittedError):
        clone(TEMPLATE).predict_proba(SMALL)
    with pytest.raises(ValueError, match="'choice'"):
        clone(TEMPLATE).fit(SMALL.drop(columns="choice").assign(correct=1))
    with pytest.raises(ValueError, match="key"):
        clone(TEMPLATE).fit(SMALL.drop(columns="key"))


def test_a_planted_misconception_is_found_with_its_holders(chooser):
    options, users = chooser.misconceptions()
    found = set(zip(options["item_id"], options["choice"], strict=True))
    planted = {(item, "BCD"[item % 3]) for item in PLANTED}
    assert planted <= found and len(found - planted) <= 2 and list(users) == [1]
    assert np.corrcoef(users[1], users.index % 3 == 0)[0, 1] > 0.6


def test_none_is_found_where_none_was_planted():
    assert clone(TEMPLATE).fit(choices(0)).misconceptions().options.empty


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spoilt = SMALL.assign(key=SMALL["key"].mask(SMALL["item_id"] == 20, "C"))
    spoilt.to_csv("marks.csv", index=False)

    def run(command):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
        return result.stdout.splitlines()

    assert run("suspects marks.csv")[1].split(",")[::3][:2] == ["20", "A"]
    run("fit marks.csv --model choice-model -o model.npz")
    assert len(run("predict model.npz marks.csv")) == 1 + len(SMALL)
    assert run("misconceptions model.npz")[0].startswith("misconception,item_id,choice")
    assert "choice-model" in "".join(run("compare marks.csv --model choice-model --folds 2"))


def test_a_key_may_accept_two_options_or_be_unknown():
    marks = SMALL.assign(key=SMALL["key"].mask(SMALL["item_id"] == 0, "A or B"))
    judged = clone(TEMPLATE).fit(marks).judged(first := marks[marks["item_id"] == 0])
    assert judged["is_key"].tolist() == first["choice"].isin([*"AB"]).tolist()
    chances = fastcf.suspect_items(marks.assign(key=marks["key"].mask(marks["item_id"] == 1)))
    assert chances["wrong_key"][0] < 0.05 and np.isnan(chances["wrong_key"][1])
