"""Turns predictors into the residuals of a linear regression, for the sampler or for ALS."""

import numpy as np

from fastcf.arrays import Singles, UInt8s
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.normal import LARGEST_SCORE, exp_single, quantile, uniform, upper_tail
from fastcf.kernels.runtime.simd import (
    SINGLES,
    lane_numbers,
    load,
    load_beside,
    splat,
    store,
    total,
    where,
)
from fastcf.kernels.runtime.special import maximum, minimum


@kernel
def draw_residuals(
    values: Singles, count: int, correct: UInt8s, offset: int, guess: float, seed: np.uint64
) -> float:
    """Replace predictors m by draws of z - m, and return the number of lucky guesses.

    The latent z is N(m, 1). An answer is right if z > 0, and otherwise with probability `guess`.
    One uniform draw inverts the distribution of z given the answer.
    """
    lucky, per_guess = splat(np.float32(0)), 1 / max(guess, 1e-9)
    for first in range(0, count, SINGLES):
        m = maximum(minimum(load(values, first), LARGEST_SCORE), -LARGEST_SCORE)
        right = load_beside(correct, offset + first, m) > 0
        tail = upper_tail(m)
        above, below = where(m > 0.0, 1.0 - tail, tail), where(m > 0.0, tail, 1.0 - tail)
        mass = uniform(seed, offset + first) * where(right, above + below * guess, below)
        guessed = right & (mass > above)
        draw = quantile(where(guessed, above + (mass - above) * per_guess, mass))
        store(values, first, where(right, 0.0 - draw, draw))
        lucky = where(guessed & (lane_numbers(np.float32) < count - first), lucky + 1.0, lucky)
    return total(lucky)


@inline
def working_residuals(values: Singles, count: int, correct: UInt8s, offset: int) -> None:
    """Replace predictors m by 4 * (y - sigmoid(m)), which a bound of curvature 1/4 fits."""
    for first in range(0, count, SINGLES):
        m = maximum(minimum(load(values, first), 30.0), -30.0)
        wrong = 4.0 / (exp_single(m) + 1.0)
        store(values, first, where(load_beside(correct, offset + first, m) > 0, wrong, wrong - 4.0))
