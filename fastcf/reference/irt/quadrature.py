"""The E-step of marginal IRT, on a plain grid of abilities.

An *outcome* is an item with a right or wrong answer, numbered 2 * item + correct. `answers` is a
sparse matrix of counts, [user, outcome].
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import softmax

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]


def answer_matrix(
    users: Integers, items: Integers, correct: Integers, n_users: int, n_items: int
) -> csr_array:
    entries = np.ones(len(users)), (users, 2 * items.astype(np.int64) + correct)
    return csr_array(entries, shape=(n_users, 2 * n_items))


def posteriors(
    answers: csr_array, table: Floats, nodes: Floats, mean: Any = 0.0, spread: Any = 1.0
) -> tuple[Floats, Floats]:
    """Weights as [user, node] under normal priors, and [log-likelihood, mean, variance].

    The grid must be finer than the narrowest posterior.
    """
    logs = answers @ table - ((nodes - mean) / spread) ** 2 / 2 - np.log(spread)
    peak = logs.max(axis=1)
    weights = np.exp(logs - peak[:, None])
    mass = weights.sum(axis=1)
    weights /= mass[:, None]
    log_likelihood = peak + np.log(mass / np.exp(-(nodes**2) / 2).sum())
    first = weights @ nodes
    return weights, np.array([log_likelihood, first, weights @ nodes**2 - first**2])


def expected_counts(answers: csr_array, weights: Floats) -> Floats:
    """The sum of its users' weights for each outcome."""
    return answers.T @ weights


def expectations(weights: Floats, table: Floats, users: Integers, rows: Integers) -> Floats:
    """For each pair, the mean of `table[row]` under the posterior `weights[user]`."""
    return np.einsum("ij,ij->i", weights[users], table[rows])


def forecasts(
    users: Integers,
    outcomes: Integers,
    rows: Integers,
    table: Floats,
    asked: Floats,
    before: Floats,
) -> Floats:
    """The mean of `asked[row]` given its user's earlier outcomes. `users` ascends."""
    running = table[outcomes].cumsum(axis=0) - table[outcomes]
    logs = before[users] + running - running[np.searchsorted(users, users)]
    return np.einsum("ij,ij->i", softmax(logs, axis=1), asked[rows])
