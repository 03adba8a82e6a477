import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, log_loss

from fastcf import ItemMean, evaluate, simulate
from fastcf.evaluation.metrics import metrics


def test_a_case_worked_by_hand():
    result = metrics(np.array([0.5, 0.2, 0.25, 1.0]), np.array([1, 1, 0, 1], np.uint8))
    assert result == pytest.approx({
        "accuracy": 3 / 4,
        "auc": 2 / 3,
        "log_loss": -np.log(0.5 * 0.2 * 0.75) / 4,
        "brier": (0.5**2 + 0.8**2 + 0.25**2) / 4,
        "calibration_error": (0.5 + abs(0.2 + 0.25 - 1)) / 4,
    })  # fmt: skip


def test_certain_mistakes_cost_a_finite_loss_and_one_outcome_has_no_auc():
    result = metrics(np.zeros(2), np.ones(2, np.uint8))
    assert result["log_loss"] == pytest.approx(-np.log(1e-15))
    assert np.isnan(result["auc"])


def test_evaluate_agrees_with_scikit_learn_in_either_form():
    log = simulate(50, 20, 400, random_state=0).responses
    model = ItemMean().fit(log)
    result, chances = evaluate(model, log), model.predict_proba(log)[:, 1]
    assert result["log_loss"] == pytest.approx(log_loss(log["correct"], chances))
    assert result["brier"] == pytest.approx(brier_score_loss(log["correct"], chances))
    assert result == evaluate(model, log.to_numpy()[:, :2], log["correct"].tolist())
