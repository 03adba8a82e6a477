"""What plain sums of the marks say about each user, with no model."""

import numpy as np

from fastcf.arrays import Floats
from fastcf.data.responses import Responses

_LEAST_SPREAD = 0.02  # of an answer's variance: so that users who seem alike still get a scale


def residuals(responses: Responses) -> Floats:
    """How far each answer's share is above its item's average."""
    averages = responses.sum_by_item(responses.share) / responses.sum_by_item()
    return responses.share - averages[responses.item]


def rest_abilities(responses: Responses) -> Floats:
    """For each answer, its user's ability from their other answers, in standard deviations.

    An answer's residual is its user's true level plus noise. The estimate is the mean of the
    other residuals, shrunk by the two variances (Kelley's formula).
    """
    residual, user = residuals(responses), responses.user
    sums, counts = responses.sum_by_user(residual), responses.sum_by_user()
    total = float(np.mean(residual**2))
    if total == 0:
        return np.zeros(len(user))
    # Two answers of one user have the true level in common, and nothing else.
    n_pairs = max(counts @ (counts - 1), 1)
    between = (sums @ sums - total * len(user)) / n_pairs
    between = np.clip(between, _LEAST_SPREAD * total, (1 - _LEAST_SPREAD) * total)
    weight = counts[user] - 1 + (total - between) / between
    return (sums[user] - residual) / weight / np.sqrt(between)
