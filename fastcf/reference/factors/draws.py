"""Predictions averaged over posterior draws."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]


def average_chances(
    users: Floats, items: Floats, guess: Floats, user: Integers, item: Integers
) -> Floats:
    """The mean and standard deviation of P(correct), from vectors as [row, lane, draw]."""
    out = np.empty((2, len(user)))
    for first in range(0, len(user), 128):  # pieces that stay in cache
        part = slice(first, first + 128)
        chances = guess + (1 - guess) * ndtr(
            np.einsum("pld,pld->pd", users[user[part]], items[item[part]])
        )
        out[:, part] = chances.mean(axis=1), chances.std(axis=1)
    return out
