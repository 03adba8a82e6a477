"""How each answer sits against the model. Answers are parallel arrays, and items of one size."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]


def fit_sums(owners: Integers, categories: Integers, logs: Floats) -> tuple[Floats, Floats]:
    """Sums by owner, and the residuals. `logs` is [answer, category], at its user's ability."""
    chances, steps = np.exp(logs), np.arange(logs.shape[1])
    residual = categories - chances @ steps
    variance = chances @ steps**2 - (chances @ steps) ** 2
    centred = logs - (chances * logs).sum(axis=1, keepdims=True)
    terms = [
        residual**2,
        variance,
        residual**2 / variance,
        centred[np.arange(len(logs)), categories],
    ]
    terms += [(chances * centred**power).sum(axis=1) for power in (2, 3)]
    return np.column_stack([np.bincount(owners, term) for term in terms]), residual


def rest_forecasts(
    users: Integers,
    items: Integers,
    outcomes: Integers,
    table: Floats,
    weights: Floats,
    asked: Floats,
) -> Floats:
    """For each answer, the means of `asked[item]` under the posterior without it."""
    without = weights[users] * np.exp(-table)[outcomes]
    return np.einsum("aq,akq->ak", without, asked[items]) / without.sum(axis=1, keepdims=True)


def rest_sums(
    users: Integers, outcomes: Integers, size: int, table: Floats, weights: Floats, nodes: Floats
) -> Floats:
    """By outcome: 1, the share of the user's other marks, their mean without it, and squares."""
    others, marks = np.bincount(users)[users] - 1, np.bincount(users, outcomes % size)[users]
    rest = (marks - outcomes % size) / (others * (size - 1)).clip(1)
    mean = rest_forecasts(users, 0 * outcomes, outcomes, table, weights, nodes[None, None])[:, 0]
    terms = 1, rest, rest**2, mean, mean**2
    return np.column_stack(
        [np.bincount(outcomes, term * (others > 0), len(table)) for term in terms]
    )
