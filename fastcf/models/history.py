"""Scores on held-out answers while a model trains."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.data.frames import correct_answers
from fastcf.losses import losses


def validation_scorer(
    validation: Any,
    encode: Callable[[Any], tuple[Array, Array]],
    predict: Callable[[Array, Array], Floats],
) -> Callable[[], dict[str, float]]:
    """A function that scores a model, as it then stands, on a frame of answers or on None."""
    if validation is None:
        return dict
    correct, pairs = correct_answers(validation), encode(validation)

    def scores() -> dict[str, float]:
        chances = predict(*pairs)
        return {
            "validation_log_likelihood": -float(losses(chances, correct).sum()),
            "validation_accuracy": float(np.mean((chances >= 0.5) == correct)),
        }

    return scores
