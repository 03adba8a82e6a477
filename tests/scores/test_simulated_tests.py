import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastcf
from fastcf import IRT, OrdinalIRT, simulate_tests
from fastcf.irt.adaptive import plan
from fastcf.irt.adaptive.rules import Rules
from fastcf.kernels.irt import adaptive
from fastcf.kernels.irt.quadrature import NODES
from fastcf.reference.irt import adaptive as plain

_, _, ITEMS, SKILLS = fastcf.simulate(1, 150, guess=0.1, n_skills=3, random_state=0)
STEPS = ITEMS[["discrimination"]].assign(
    threshold_1=ITEMS["difficulty"], threshold_2=ITEMS["difficulty"][::2] + 1
)
ABILITIES = np.random.default_rng(0).normal(size=6000)


@pytest.fixture(scope="module")
def bank():
    return IRT.from_parameters(ITEMS)


@pytest.mark.parametrize("kind", ["binary", "graded", "gpcm"])
@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"top": 4, "stop_se": 0.5, "exclude": range(0, 150, 7)},
        {"max_exposure": 0.1, "cut": 0.3, "min_items": 3, "top": 2},
        {"skills": SKILLS, "shares": {0: 0.5, 2: 0.25}, "max_exposure": 0.3},
    ],
)
def test_the_kernel_matches_its_twin(bank, kind, rules):
    model = bank if kind == "binary" else OrdinalIRT.from_parameters(STEPS, kind)
    ready, truth = (
        model.examiner_.plan(Rules.of(model._items, {"max_items": 12} | rules)),
        ABILITIES[:300],
    )
    family, items, _ = model.calibration_.point
    seeds = np.random.default_rng(0).integers(2**64, size=300, dtype=np.uint64)
    given = ready.pool, family.offsets, ready.eligibility, ready.log_prior
    answers, means, variances = adaptive.simulate(*given, truth, seeds, 2)
    chances = np.exp(family.log_table(items, truth).T)
    asked, categories, *moments = plain.simulate(*given, NODES, chances, seeds)
    same = np.isclose(means, moments[0], atol=1e-7)  # a near tie can go either way
    assert same.mean() > 0.97
    assert_allclose(variances[same], moments[1][same], atol=1e-7)
    ours, kept = answers.select(np.flatnonzero(same)), same[:, None] & (asked >= 0)
    assert (ours.column == asked[kept]).mean() > 0.99
    assert (ours.value == categories[kept]).mean() > 0.99


def test_the_log_is_what_sessions_would_have_made(bank):
    rules, truth = {"stop_se": 0.45, "skills": SKILLS}, pd.Series([-1, 0.2, 2], ["c", "a", "b"])
    tests = simulate_tests(bank, truth, **rules, random_state=0)
    for user, log in tests.responses.groupby("user_id"):
        session = bank.session(**rules)
        for item, correct in log[["item_id", "correct"]].to_numpy():
            assert session.next_item() == item
            session.update(item, correct)
        expected = truth[user], session.ability, session.ability_se, len(log)
        assert session.done and tuple(tests.users.loc[user]) == pytest.approx(expected)


def test_answers_and_errors_are_as_the_model_says(bank):
    tests = simulate_tests(bank, ABILITIES, max_items=15, random_state=0)
    users, log = tests.users, tests.responses
    a, b, guess = ITEMS.loc[log["item_id"]].to_numpy().T
    chances = guess + (1 - guess) * expit(a * (ABILITIES[log["user_id"]] - b))
    assert abs((log["correct"] - chances).mean()) < 0.005
    assert tests.rmse == pytest.approx(np.sqrt((users["ability_se"] ** 2).mean()), rel=0.03)
    bands = tests.by_ability
    assert np.average(bands["rmse"] ** 2, weights=bands["n_users"]) == pytest.approx(tests.rmse**2)
    again = simulate_tests(bank, ABILITIES, max_items=15, random_state=0, n_jobs=1)
    assert_array_equal(again.responses, log)


def test_exposure_and_overlap_follow_from_the_log(bank):
    tests = simulate_tests(bank, np.repeat([-1, 1], 20), max_items=10, top=3)
    asked = pd.crosstab(tests.responses["user_id"], tests.responses["item_id"])
    assert_allclose(tests.items["exposure"][asked.columns], asked.mean())
    shared = (asked @ asked.T).to_numpy()[~np.eye(40, dtype=bool)]
    assert tests.overlap == pytest.approx(shared.mean() / 10)
    assert tests.by_ability.index.tolist() == [-1, 1]


@pytest.mark.parametrize("length", [15, 30])
@pytest.mark.parametrize("abilities", [ABILITIES, 0 * ABILITIES + 1], ids=["usual", "alike"])
def test_the_cap_holds_for_anyone(bank, abilities, length):
    tests = simulate_tests(bank, abilities, max_items=length, max_exposure=0.2, random_state=0)
    assert 0.19 < tests.items["exposure"].max() < 0.225 and (tests.users["n_items"] == length).all()


def test_a_cap_for_a_known_population_costs_less(bank):
    rules = {"max_items": 10, "max_exposure": 0.2, "random_state": 0}
    tuned = simulate_tests(bank, ABILITIES, exposure_for=(0, 1), **rules)
    assert tuned.items["exposure"].max() < 0.22
    assert tuned.rmse < 0.97 * simulate_tests(bank, ABILITIES, **rules).rmse
    with pytest.warns(UserWarning, match="not like exposure_for"):
        simulate_tests(bank, ABILITIES + 1, exposure_for=(0, 1), **rules)


def test_a_cap_that_can_be_met_is_not_refused_for_noise_in_its_tuning(bank, monkeypatch):
    monkeypatch.setattr(plan, "_FINE_ROUNDS", [100])
    monkeypatch.setattr(plan, "allowed_exposure", lambda cap, _: cap + 0.02)
    rules = {"max_items": 11, "max_exposure": 0.2, "exposure_for": (0, 1), "random_state": 0}
    assert simulate_tests(bank, ABILITIES, **rules).items["exposure"].max() < 0.235


def test_marks_are_logged_as_scores():
    model = OrdinalIRT.from_parameters(STEPS.assign(score_0=0, score_1=2.5, score_2=4))
    tests = simulate_tests(model, ABILITIES[:50], max_items=5, random_state=0)
    assert set(tests.responses["score"]) == {0, 2.5, 4}
    assert_allclose(model.fold_in(tests.responses).users_["ability"], tests.users["ability"])


@pytest.mark.parametrize("abilities", [1000, [], [[0, 1]], ["a"], [np.nan], [500]])
def test_bad_abilities(bank, abilities):
    with pytest.raises(ValueError, match="abilities must be"):
        simulate_tests(bank, abilities, max_items=5)


def test_the_plot(bank):
    results = {name: simulate_tests(bank, ABILITIES[:300], stop_se=name) for name in (0.4, 0.6)}
    for show, column in ("error", "rmse"), ("length", "n_items"):
        lines = fastcf.plots.adaptive_tests(results, show).lines
        assert_array_equal(lines[1].get_ydata(), results[0.6].by_ability[column])
    assert fastcf.plots.adaptive_tests(results[0.4], "exposure").lines[0].get_ydata()[0] == 1
    plt.close("all")
