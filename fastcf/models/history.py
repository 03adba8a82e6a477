"""Scores on held-out answers while a model trains."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastcf.data.frames import split_answers
from fastcf.losses import losses
from fastcf.models.base import RightWrong


def validation_scorer(model: RightWrong, validation: Any) -> Callable[[], dict[str, float]]:
    """A function that scores `model`, as it then stands, on a frame of answers or on None."""
    if validation is None:
        return dict
    correct = split_answers(validation)[2]
    users, items = model._encode(validation)

    def scores() -> dict[str, float]:
        chances = model._probabilities(users, items)
        return {
            "validation_log_likelihood": -float(losses(chances, correct).sum()),
            "validation_accuracy": float(np.mean((chances >= 0.5) == correct)),
        }

    return scores
