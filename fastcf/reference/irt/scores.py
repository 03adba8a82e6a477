"""Sums of scores under the users' posteriors. `scores` is [outcome, parameter, node]."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]


def score_products(users: Integers, outcomes: Integers, weights: Floats, scores: Floats) -> Floats:
    """For each outcome, the sum over its users of the mean score times its transpose."""
    means = np.einsum("aq,apq->ap", weights[users], scores[outcomes])
    out = np.zeros((len(scores), scores.shape[1], scores.shape[1]))
    np.add.at(out, outcomes, means[:, :, None] * means[:, None])
    return out


def score_covariance(
    users: Integers, outcomes: Integers, weights: Floats, scores: Floats, positions: Integers
) -> Floats:
    """The sum over users of their total score's covariance: what the coefficients square to."""
    totals = np.zeros((len(weights), positions.max() + 2, weights.shape[1]))
    np.add.at(totals, (users[:, None], positions[outcomes]), scores[outcomes])
    centred = totals[:, :-1] - np.einsum("upq,uq->up", totals[:, :-1], weights)[:, :, None]
    return np.einsum("upq,urq->pr", centred * weights[:, None], centred, optimize=True)
