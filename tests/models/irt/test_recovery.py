"""Estimates and intervals against the truth of simulated logs, and predictions on real ones."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastcf import IRT, evaluate, read_responses, simulate
from fastcf.irt.inference import errors as standard_errors


def covered(estimates, truth, name):
    return (estimates[name] - truth[name]).abs() < 1.96 * estimates[f"{name}_se"]


@pytest.mark.parametrize("priors", [True, False])
@pytest.mark.parametrize(("kind", "n_anchors"), [("rasch", 0), ("2pl", 0), ("2pl", 6)])
def test_95_percent_intervals_cover(kind, n_anchors, priors, monkeypatch):
    names, hits = ["difficulty"] + ["discrimination"] * (kind == "2pl"), {}
    for seed in range(40):
        log, users, items, _ = simulate(
            500, 30, 15_000, discrimination_sd=0.3 * (kind == "2pl"), random_state=seed
        )
        model = IRT(kind, priors=priors, fixed_items=items[:n_anchors] if n_anchors else None)
        model.fit(log)
        for method, most in {"whole matrix": 1000, "blocks": 0}.items():
            monkeypatch.setattr(standard_errors, "_MOST_PARAMETERS", most)
            estimates = copy.copy(model).items_  # a copy forgets the table
            for name in names:
                hits.setdefault((method, name), []).append(
                    covered(estimates, items, name)[n_anchors:]
                )
        hits.setdefault("ability", []).append(covered(model.users_, users, "ability"))
    coverage = {key: np.mean(values) for key, values in hits.items()}
    assert coverage == pytest.approx(dict.fromkeys(coverage, 0.95), abs=0.02)


def test_priors_neither_stretch_an_anchored_scale_nor_narrow_the_slopes_intervals():
    log, users, items, _ = simulate(600, 1500, 50_000, unevenness=0.5, random_state=0)
    model = IRT(fixed_items=items[:300]).fit(log)
    assert model.population_[1] == pytest.approx(users["ability"].std(), abs=0.05)
    assert covered(model.items_, items, "discrimination")[300:].mean() > 0.93


@pytest.mark.parametrize(("kind", "guess"), [("2pl", 0), ("3pl", 0.1), ("3pl", 0.3)])
def test_parameters_are_recovered(kind, guess):
    log, users, items, _ = simulate(3000, 40, 120_000, guess=guess, random_state=0)
    model = IRT(kind).fit(log)
    errors = (model.items_[items.columns] - items).abs().mean()
    assert (errors < [0.13, 0.15, 0.04]).all()
    assert model.users_["ability"].corr(users["ability"]) > 0.83


@pytest.mark.parametrize("model", [IRT(), IRT("3pl"), IRT(guess=0.25)], ids=repr)
def test_learned_priors_settle_quickly_on_20_answers_an_item(model):
    assert model.fit(simulate(600, 1500, 30_000, guess=0.2, random_state=0).responses).n_iter_ < 40


def test_users_with_2000_answers_match_a_very_fine_grid():
    log = simulate(60, 2000, 120_000, random_state=0).responses
    model, grid = IRT().fit(log), np.linspace(-6, 6, 2401)
    a, b = model.items_[["discrimination", "difficulty"]].to_numpy().T[:, :, None]
    matrix, x = log.pivot(index="user_id", columns="item_id").to_numpy(), a * (grid - b)
    logs = matrix @ x - np.logaddexp(0, x).sum(axis=0) - grid**2 / 2
    totals = np.logaddexp.reduce(logs, axis=1)
    weights = np.exp(logs - totals[:, None])
    mean = weights @ grid
    assert_allclose(model.users_["ability"], mean, atol=1e-5)
    assert_allclose(model.users_["ability_se"], np.sqrt(weights @ grid**2 - mean**2), rtol=1e-4)
    expected = (totals + np.log((grid[1] - grid[0]) / np.sqrt(2 * np.pi))).sum()
    assert model.log_likelihood_ == pytest.approx(expected, abs=0.001)
    chances = model.predict_proba([[user, 0] for user in range(60)])[:, 1]
    assert_allclose(chances, weights @ (1 / (1 + np.exp(-x[0]))), atol=1e-5)


@pytest.mark.parametrize("model", [IRT("3pl"), IRT(guess=0.25)], ids=repr)
def test_log_loss_on_eedi(eedi, model):
    assert evaluate(model.fit(eedi[0]), eedi[2])["log_loss"] <= 0.550


def test_30_answers_predict_a_language_models_score_on_gsm8k(data_dir):
    log = read_responses(data_dir / "gsm8k-llms" / "responses.csv")
    held_out = pd.factorize(log["user_id"])[0] % 10 == 0
    model, full = IRT().fit(log[~held_out]), log[held_out]
    seen = full.groupby("user_id").sample(30, random_state=0)
    predicted = full.assign(correct=model.fold_in(seen).predict_proba(full)[:, 1])
    truth, ours, raw = (part.groupby("user_id").correct.mean() for part in (full, predicted, seen))
    assert model.converged_
    assert (ours - truth).abs().mean() < 0.9 * (raw - truth).abs().mean()
