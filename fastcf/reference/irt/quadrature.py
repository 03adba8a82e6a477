"""The steps of EM for marginal IRT, on a plain grid of abilities.

A *cell* is an item with an outcome, numbered 2 * item + correct. `answers` is a sparse matrix of
counts, [user, cell]. Parameters are [slope, intercept, guess] by item.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]


def answer_matrix(
    users: Integers, items: Integers, correct: Integers, n_users: int, n_items: int
) -> csr_array:
    entries = np.ones(len(users)), (users, 2 * items.astype(np.int64) + correct)
    return csr_array(entries, shape=(n_users, 2 * n_items))


def log_table(parameters: Floats, nodes: Floats) -> Floats:
    """The log-probability of each cell at each node."""
    slope, intercept, guess = parameters[:, :, None]
    odds = np.exp(slope * nodes + intercept)
    softplus = np.log1p(odds)
    wrong, right = np.log1p(-guess) - softplus, np.log(guess + odds) - softplus
    return np.stack([wrong, right], axis=1).reshape(-1, len(nodes))


def posteriors(answers: csr_array, table: Floats, nodes: Floats) -> tuple[Floats, Floats]:
    """Weights as [user, node] under a standard normal prior, and [log-likelihood, mean, variance].

    The grid must be finer than the narrowest posterior.
    """
    logs = answers @ table - nodes**2 / 2
    peak = logs.max(axis=1)
    weights = np.exp(logs - peak[:, None])
    mass = weights.sum(axis=1)
    weights /= mass[:, None]
    log_likelihood = peak + np.log(mass / np.exp(-(nodes**2) / 2).sum())
    mean = weights @ nodes
    return weights, np.array([log_likelihood, mean, weights @ nodes**2 - mean**2])


def expected_counts(answers: csr_array, weights: Floats) -> Floats:
    """The sum of its users' weights for each cell."""
    return answers.T @ weights


def expectations(weights: Floats, table: Floats, users: Integers, rows: Integers) -> Floats:
    """For each pair, the mean of `table[row]` under the posterior `weights[user]`."""
    return np.einsum("ij,ij->i", weights[users], table[rows])


def item_derivatives(
    parameters: Floats, nodes: Floats, counts: Floats
) -> tuple[Floats, Floats, Floats]:
    """The gradient, minus the Hessian and the Fisher information of sum(counts * log_table).

    They are in the slope, the intercept and the logit of the guess; the item is the last axis.
    """
    slope, intercept, g = parameters[:, :, None]
    wrong, right = counts[::2], counts[1::2]
    n, known = wrong + right, expit(slope * nodes + intercept)
    chance = g + (1 - g) * known
    lucky = g * (1 - known) / chance
    powers = np.vander(nodes, 3)  # z ** 2, z, 1

    def matrix(in_x: Floats, mixed: Floats, in_guess: Floats) -> Floats:
        xx, xg, gg = (in_x @ powers).T, (mixed @ powers).T, in_guess.sum(axis=1)
        return np.array([[xx[0], xx[1], xg[1]], [xx[1], xx[2], xg[2]], [xg[1], xg[2], gg]])

    by_x = ((right * (1 - lucky) - n * known) @ powers[:, 1:]).T
    by_guess = (right * lucky * (1 - g) - wrong * g).sum(axis=1)
    mixed, misses = right * lucky * (1 - lucky), n * (1 - chance) / chance
    in_guess = (right * lucky + wrong) * g * (1 - g) - mixed * (1 - g) ** 2
    return (
        np.vstack([by_x, by_guess]),
        matrix(n * known * (1 - known) - mixed, mixed * (1 - g), in_guess),
        matrix(misses * known**2, misses * known * g, misses * g**2),
    )
