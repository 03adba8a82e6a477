"""How good a set of predictions is."""

import math
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from fastcf.arrays import Array, Floats
from fastcf.data.frames import correct_answers
from fastcf.losses import losses
from fastcf.models.choices import ChoiceModel
from fastcf.models.irt import MultiIRT, OrdinalIRT

CALIBRATION_BINS = 10


def evaluate(model: Any, X: Any, y: Any = None) -> dict[str, float]:
    """Score a fitted model on answers.

    Returns
    -------
    dict
        `accuracy`, where a probability of at least 0.5 predicts a right answer; `auc`, which is NaN
        when the answers are all alike; `log_loss`, with probabilities held to at least 1e-15;
        `brier`; and `calibration_error`, the mean gap between predicted and observed rates over ten
        equal-width bins, weighted by their answers. For a `ChoiceModel`, the log loss and the
        accuracy are of the option, and the rest of the key.

    Examples
    --------
    >>> from fastcf import KNN, simulate
    >>> log = simulate(random_state=0).responses
    >>> sorted(evaluate(KNN().fit(log[1000:]), log[:1000]))
    ['accuracy', 'auc', 'brier', 'calibration_error', 'log_loss']
    """
    if isinstance(model, ChoiceModel):
        judged = model.judged(X, y)
        return metrics(judged["of_key"].to_numpy(), judged["is_key"].to_numpy(np.uint8)) | {
            "accuracy": float(judged["is_likeliest"].mean()),
            "log_loss": float(-np.log(judged["of_choice"]).mean()),
        }
    refuse_partial_credit(model, "evaluate")
    correct = correct_answers(X, y)
    return metrics(model.predict_proba(X)[:, 1], correct)


def predicts_marks(model: Any) -> bool:
    if isinstance(model, MultiIRT) and model.__sklearn_is_fitted__():
        return not model.calibration_.is_right_or_wrong
    return isinstance(model, OrdinalIRT)


def refuse_partial_credit(model: Any, caller: str) -> None:
    """Its second column is the chance of an item's second category, and not of a right answer."""
    if predicts_marks(model):
        raise ValueError(
            f"{caller} judges predictions of right or wrong, and this {type(model).__name__} "
            "predicts marks. Judge it by its score method on held-out marks, or use IRT for "
            "right/wrong answers."
        )


def metrics(chances: Floats, correct: Array) -> dict[str, float]:
    expected, observed, count = calibration_curve(chances, correct).T
    return {
        "accuracy": float(np.mean((chances >= 0.5) == correct)),
        "auc": float(roc_auc_score(correct, chances)) if 0 < correct.mean() < 1 else math.nan,
        "log_loss": float(losses(chances, correct).mean()),
        "brier": float(np.mean((chances - correct) ** 2)),
        "calibration_error": float(np.average(np.abs(expected - observed), weights=count)),
    }


def calibration_curve(chances: Floats, correct: Array) -> Floats:
    """The mean chance, the observed rate and the number of answers, for each bin that has any."""
    bins = np.minimum(chances * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.uint8)
    expected, right, count = (np.bincount(bins, term) for term in (chances, correct, None))
    used = count > 0
    return np.column_stack([expected[used] / count[used], right[used] / count[used], count[used]])
