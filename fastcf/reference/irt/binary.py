"""Right/wrong items. Parameters are [slope, intercept, guess] by item."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Floats = NDArray[np.float64]


def log_table(parameters: Floats, nodes: Floats) -> Floats:
    """The log-probability of each outcome at each node."""
    slope, intercept, guess = parameters[:, :, None]
    odds = np.exp(slope * nodes + intercept)
    softplus = np.log1p(odds)
    wrong, right = np.log1p(-guess) - softplus, np.log(guess + odds) - softplus
    return np.stack([wrong, right], axis=1).reshape(-1, len(nodes))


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
