import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from fastcf import GradientIRT, evaluate, simulate
from fastcf.reference.irt.gradient import irt_gradient


@pytest.mark.parametrize("guess", [0.0, 0.25, pd.Series(np.linspace(0, 0.5, 40))])
def test_it_is_the_reports_alternating_ascent(train, guess):
    rng, floors = np.random.default_rng(0), np.zeros(40) + np.asarray(guess)
    given, ability, difficulty = (train.to_numpy().T, 1, floors), rng.random(150), rng.random(40)
    for _ in range(16):
        ability += 0.01 * irt_gradient(*given, ability, difficulty, by_user=True)
        difficulty += 0.01 * irt_gradient(*given, ability, difficulty, by_user=False)
    model = GradientIRT(guess=guess, random_state=0).fit(train)
    assert_allclose(model.users_["ability"], ability)
    assert_allclose(model.items_["difficulty"], difficulty)
    expected = floors[7] + (1 - floors[7]) * expit(ability[3] - difficulty[7])
    assert model.predict_proba([[3, 7]])[0, 1] == pytest.approx(expected)


def test_history_scores_each_iteration_without_changing_the_fit(train, held_out):
    model = GradientIRT(n_iter=5, random_state=0).fit(train, validation=held_out)
    assert model.history_.index.tolist() == list(range(6))
    assert model.history_["train_log_likelihood"].is_monotonic_increasing
    for name, log in {"train": train, "validation": held_out}.items():
        row, scores = (
            model.history_.loc[3],
            evaluate(GradientIRT(n_iter=3, random_state=0).fit(train), log),
        )
        assert row[f"{name}_accuracy"] == pytest.approx(scores["accuracy"])
        assert row[f"{name}_log_likelihood"] == pytest.approx(-len(log) * scores["log_loss"])


def test_guesses_are_matched_by_id(train):
    guess = {str(item): item / 100 for item in range(45, -1, -1)}
    assert_allclose(GradientIRT(guess=guess).fit(train).items_["guess"], np.arange(40) / 100)


@pytest.mark.parametrize(
    ("guess", "message"),
    [
        (1, "below 1"),
        ([0.25] * 40, "which item"),
        ({0: 0.25}, "no value for 39 of the items, such as 1"),
        ({0: np.nan}, "guess for item 0"),
    ],
)
def test_bad_guesses(train, guess, message):
    with pytest.raises(ValueError, match=message):
        GradientIRT(guess=guess).fit(train)


def test_the_default_rate_is_stable_on_very_popular_items():
    log, _, items, _ = simulate(5000, 10, 50_000, discrimination_sd=0, random_state=0)
    model = GradientIRT(random_state=0).fit(log)
    assert model.history_["train_log_likelihood"].is_monotonic_increasing
    assert model.items_["difficulty"].corr(items["difficulty"]) > 0.99


@pytest.mark.parametrize(
    ("settings", "published"),
    [({}, 0.708721), ({"guess": 0.25, "learning_rate": 0.035, "n_iter": 14}, 0.712532)],
)
def test_validation_accuracy_on_eedi(eedi, settings, published):
    scores = [GradientIRT(**settings, random_state=s).fit(eedi[0]).score(eedi[1]) for s in range(5)]
    assert np.mean(scores) == pytest.approx(published, abs=0.006)
