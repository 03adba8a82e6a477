"""Scores under a bootstrap of whole users."""

import numpy as np
from numpy.typing import NDArray

from fastcf.reference.bootstrap.counts import bootstrap_counts


def bootstrap_scores(
    users: NDArray[np.integer],
    correct: NDArray[np.integer],
    chances: NDArray[np.float64],
    losses: NDArray[np.float64],
    seeds: NDArray[np.uint64],
) -> NDArray[np.float64]:
    """[log loss, AUC, accuracy] by replicate, with whole users resampled."""
    order = np.argsort(chances)
    ties = np.flatnonzero(np.diff(chances[order], prepend=-1))
    terms = None, losses, (chances >= 0.5) == correct
    counts = bootstrap_counts(seeds, int(users.max()) + 1).astype(np.float64)
    size, loss, hits = (counts @ np.bincount(users, term) for term in terms)
    users, is_right, auc = users[order].astype(np.intp), 1.0 * correct[order], []
    for replicate in counts:
        weights = replicate[users]
        right = weights * is_right
        wrong = weights - right
        if len(ties) < len(users):
            right, wrong = np.add.reduceat(right, ties), np.add.reduceat(wrong, ties)
        below = wrong.cumsum()
        auc.append((right @ below - right @ wrong / 2) / (right.sum() * below[-1]))
    return np.array([loss / size, auc, hits / size])
