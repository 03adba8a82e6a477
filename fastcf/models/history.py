"""Scores on held-out answers while a model trains."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.data.frames import split_answers
from fastcf.models.base import Model


def log_likelihood(chances: Floats, correct: Array) -> float:
    return float(np.log(np.where(correct, chances, 1 - chances).clip(min=1e-15)).sum())


def validation_scorer(model: Model, validation: Any) -> Callable[[], dict[str, float]]:
    """A function that scores `model`, as it then stands, on a frame of answers or on None."""
    if validation is None:
        return dict
    correct = split_answers(validation)[2]
    users, items = model._encode(validation)

    def scores() -> dict[str, float]:
        chances = model._probabilities(users, items)
        return {
            "validation_log_likelihood": log_likelihood(chances, correct),
            "validation_accuracy": float(np.mean((chances >= 0.5) == correct)),
        }

    return scores
