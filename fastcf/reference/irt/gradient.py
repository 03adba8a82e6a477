"""One-parameter IRT with guessing, over triples of user, item and answer."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Triples = tuple[NDArray[np.integer], NDArray[np.integer], NDArray[np.integer]]


def _per_answer(guess: Floats | float, items: NDArray[np.integer]) -> Floats | float:
    return guess[items] if isinstance(guess, np.ndarray) else guess


def irt_gradient(
    answers: Triples,
    counts: NDArray[np.integer],
    guess: Floats | float,
    ability: Floats,
    difficulty: Floats,
    by_user: bool,
) -> Floats:
    users, items, correct = answers
    e = np.exp(ability[users] - difficulty[items])
    slopes = counts * (correct * e / (_per_answer(guess, items) + e) - e / (1 + e))
    if by_user:
        return np.bincount(users, slopes, len(ability)).astype(np.float64, copy=False)
    return -np.bincount(items, slopes, len(difficulty)).astype(np.float64, copy=False)


def irt_scores(
    answers: Triples,
    counts: NDArray[np.integer],
    guess: Floats | float,
    ability: Floats,
    difficulty: Floats,
) -> Floats:
    """The log-likelihood, and the number of answers predicted rightly."""
    users, items, correct = answers
    e = np.exp(ability[users] - difficulty[items])
    chance = (_per_answer(guess, items) + e) / (1 + e)
    log_likelihood = (counts * np.log(np.where(correct, chance, 1 - chance))).sum()
    return np.array([log_likelihood, (counts * ((chance >= 0.5) == correct)).sum()])
