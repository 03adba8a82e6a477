"""Right or wrong: P(right) = guess + (1 - guess) * sigmoid(slope * ability + intercept)."""

from typing import Self

import numpy as np
from scipy.special import expit, logit

from fastcf.arrays import Array, Floats
from fastcf.irt.model.families.family import GUESS, INTERCEPT, SLOPE, Family
from fastcf.kernels.irt import binary

USUAL_GUESS = -1.7  # as a logit
_PRIOR_ANSWERS = 5.0


class Binary(Family):
    """`guess` holds each item's floor, or NaN where that is the third parameter."""

    def __init__(self, guess: Floats) -> None:
        super().__init__(np.full(len(guess), 2), [SLOPE, INTERCEPT, GUESS])
        self.guess, self._learns_guess = guess, np.isnan(guess)

    def select(self, items: Array) -> Self:
        return type(self)(self.guess[items])

    def start(self, outcome_counts: Array) -> Floats:
        wrong, right = outcome_counts.reshape(-1, 2).T
        overall = (right.sum() + 1) / (outcome_counts.sum() + 2)
        rates = (right + _PRIOR_ANSWERS * overall) / (wrong + right + _PRIOR_ANSWERS)
        floor = np.where(self._learns_guess, expit(USUAL_GUESS), self.guess)
        # Averaging over a standard population flattens a curve by about 1.2.
        intercept = 1.2 * logit(((rates - floor) / (1 - floor)).clip(0.03, 0.999))
        return np.stack([np.ones_like(rates), intercept, np.full_like(rates, USUAL_GUESS)])

    def curves(self, items: Floats) -> Floats:
        """Slope, intercept and guess, as the kernels take them."""
        curves = items.copy()
        curves[GUESS] = self.guess
        curves[GUESS, self._learns_guess] = expit(items[GUESS, self._learns_guess])
        return curves

    def write_log_table(self, items: Floats, nodes: Floats, out: Floats, threads: int) -> Floats:
        return binary.log_table(self.curves(items), nodes, out, threads)

    def derivatives(
        self, items: Floats, nodes: Floats, counts: Floats, threads: int
    ) -> binary.Derivatives:
        return binary.item_derivatives(self.curves(items), nodes, counts, threads)

    def level_scores(self, items: Floats, abilities: Floats) -> Floats:
        slope, intercept, guess = self.curves(items)[:, :, None]
        x = slope * abilities + intercept
        known, unknown = expit(x).clip(min=1e-150), expit(-x)
        lucky = guess * unknown / (guess + (1 - guess) * known)  # the share of right answers
        scores = np.empty((2, self.n_items, 2, len(abilities)))
        scores[0, :, 0], scores[0, :, 1] = -known, unknown - lucky
        scores[1, :, 0], scores[1, :, 1] = -guess, lucky * (1 - guess)
        return scores.reshape(2, self.n_outcomes, -1)
