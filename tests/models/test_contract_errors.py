"""What every model promises about bad input, degenerate logs and requests that are too large."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

from fastcf import (
    IRT,
    KNN,
    Autoencoder,
    Bagging,
    GradientIRT,
    ItemMean,
    MultiIRT,
    OrdinalIRT,
    ShortForm,
    simulate,
)
from fastcf.checks import TooLargeError
from tests.models.conftest import chances, of_classifiers, of_pairs

GOOD = pd.DataFrame({"user_id": [1, 2, 3], "item_id": [4, 5, 6], "correct": [1, 0, 1]}, [7, 8, 9])
BAD_ANSWERS = {
    "'correct', row 8: found 2": (GOOD.assign(correct=[1, 2, 0]),),
    "'correct', row 9: found 0.5": (GOOD.assign(correct=[1, 0, 0.5]),),
    "'correct', row 7: found 'yes'": (GOOD.assign(correct="yes"),),
    "'correct', row 8: the answer is missing": (GOOD.assign(correct=[1, None, 0]),),
    "'y', row 2: found -1": (GOOD, [1, 1, -1]),
    "differ in length: 3 rows and 2 answers": (GOOD, [1, 0]),
    r"shape \(3, 1\)": (GOOD, [[1], [0], [1]]),
    "one 'correct' column": (GOOD.drop(columns="correct"),),
    "empty": (GOOD[:0],),
}
BAD_PAIRS = {
    "'user_id', row 8: the id is missing": GOOD.assign(user_id=[1, None, 3]),
    "'item_id', row 9: 1.5 is not an id": GOOD.assign(item_id=[1, 2, 1.5]),
    "'item_id', row 7: ' ' is not an id": GOOD.assign(item_id=" "),
    "one 'item_id' column": GOOD.drop(columns="item_id"),
    r"shape \(3, 3\)": GOOD.to_numpy(),
}
DEGENERATE = {
    "one answer": [(1, 1, 1)],
    "one user": [(1, item, item % 2) for item in range(20)],
    "one item": [(user, 1, user % 2) for user in range(20)],
    "all correct": [(user, item, 1) for user, item in np.ndindex(12, 6)],
    "all wrong": [(user, item, 0) for user, item in np.ndindex(12, 6)],
    "one pair, repeated": [(1, 1, n % 3 > 0) for n in range(900)],
    "no overlap": [(n, n, n % 2) for n in range(20)],
    "two groups": [(u, i, (u + i) % 3 > 0) for u, i in np.ndindex(12, 8) if u % 2 == i % 2],
    "perfectly ordered": [(user, item, user > item) for user, item in np.ndindex(10, 10)],
    "ids near 2**63": [(2**63 - 1 - u, i - 2**63, (u + i) % 2) for u, i in np.ndindex(4, 4)],
}
OTHER_VALUES = {"by": "item", "model": "rasch", "protocol": "report", "estimator": ItemMean()}


def methods(model, *names):
    return [getattr(model, name) for name in names if hasattr(model, name)]


def test_bad_answers_are_named(fitted, model):
    for message, data in BAD_ANSWERS.items():
        if (
            isinstance(model, MultiIRT | OrdinalIRT | ShortForm)
            and len(data) == 2
            and "found" in message
        ):
            continue  # any number is a mark
        for method in model.fit, *methods(fitted, "fold_in", "score", "full_scores"):
            with pytest.raises(ValueError, match=message):
                method(*data)


def test_bad_pairs_are_named(fitted, model):
    for message, pairs in BAD_PAIRS.items():
        with pytest.raises(ValueError, match=message):
            model.fit(pairs, [1, 0, 1])
        with pytest.raises(ValueError, match=message):
            chances(fitted, pairs)


@pytest.mark.parametrize(
    "value", [-1.5, np.nan, np.inf, "nonsense", [[1, 2], [3]], np.ones((2, 2))]
)
def test_every_parameter_refuses_nonsense_by_name(model, train, value):
    for name, usual in model.get_params(deep=False).items():
        with pytest.raises(ValueError, match=name):
            model.set_params(**{name: value}).fit(train)
        model.set_params(**{name: usual})


@of_pairs
def test_bad_arguments_are_named(fitted):
    for name, value in {"n": 0, "target": 1.5, "user_id": None}.items():
        with pytest.raises(ValueError, match=name):
            fitted.recommend(**{"user_id": 3, name: value})


@of_classifiers
def test_weights_must_match_the_answers(fitted, held_out):
    with pytest.raises(ValueError, match="inconsistent numbers"):
        fitted.score(held_out, sample_weight=[1, 2])


def test_an_unfitted_model_says_so(model, train):
    asked = "predict", "predict_proba", "score", "fold_in", "recommend", "full_scores"
    for method in methods(model, *asked):
        with pytest.raises(NotFittedError, match="call fit"):
            method(train)
    assert not any(hasattr(model, name) for name in ["classes_", "items_", "users_"])


def test_an_interrupted_fit_leaves_the_model_as_it_was(model, train, held_out, monkeypatch):
    state, finish = pickle.dumps(model.fit(train)), type(model)._learn

    def interrupted(self, *data, **options):
        finish(self, *data, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(type(model), "_learn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(held_out)
    assert pickle.dumps(model) == state


@of_pairs
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_logs_give_probabilities(model, name):
    log = pd.DataFrame(DEGENERATE[name], columns=GOOD.columns)
    users, items = ([*log[key].unique().tolist(), "new"] for key in ["user_id", "item_id"])
    items = items if is_classifier(model) else items[:-1]
    pairs = [[user, item] for user in users for item in items]
    model.fit(log)
    for version in model, model.fold_in(log[:1].assign(user_id="new")):
        found = chances(version, pairs)
        assert ((found >= 0) & (found <= 1)).all()
        if name.startswith("all"):
            assert round(found.mean()) == log["correct"][0]


def test_set_params_after_a_fit_leaves_its_shapes_alone(model, train, held_out):
    def results():
        # A copy has to derive everything again.
        newer = copy.copy(model) if isinstance(model, ShortForm) else model.fold_in(held_out)
        return chances(newer, held_out)

    model.fit(train)
    expected = results()
    for name, value in model.get_params(deep=False).items():
        if isinstance(value, int) and name != "n_neighbors":  # which acts on predictions alone
            model.set_params(**{name: not value if isinstance(value, bool) else 3 * value + 1})
        elif name in OTHER_VALUES:
            model.set_params(**{name: OTHER_VALUES[name]})
    assert_array_equal(results(), expected)


@pytest.mark.parametrize("model", [GradientIRT, Autoencoder])
@pytest.mark.parametrize("rate", [1e3, 1e308])
def test_a_learning_rate_that_diverges_is_an_error(model, rate, train):
    with pytest.raises(ValueError, match="diverged at learning_rate"):
        model(learning_rate=rate, random_state=0).fit(train)


def test_more_rows_than_the_limit_are_refused(model):
    with pytest.raises(TooLargeError, match="past the limit"):
        model.fit(np.broadcast_to(0, (2**31, 2)))


@pytest.mark.parametrize(
    "ask",
    [
        lambda log: Autoencoder(10**5).fit(log),
        lambda log: Bagging(IRT(), 10**5).fit(log),
        lambda log: Bagging(GradientIRT(), 10**5).fit(log),
        lambda log: IRT().fit(log).item_information(np.zeros(10**6)),
        lambda log: KNN().fit(log).score_neighbors(log, n_neighbors=range(1, 10**5)),
        lambda log: simulate(10**6, 10**6, 10**9),
    ],
)
def test_requests_past_the_memory_are_refused(ask, train, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**8))
    with pytest.raises(TooLargeError, match="would need .* GB of memory"):
        ask(pd.concat([train, train.assign(user_id=range(len(train)))]))
