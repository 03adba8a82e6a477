"""Simulated multiple-choice quizzes, for measuring the report's false alarms and its power."""

import numpy as np
import pandas as pd
from scipy.special import expit

LETTERS = np.array(list("ABCD"))

# name: the chance of a lucky guess, and how evenly wrong answers spread (Dirichlet's parameter)
KINDS = {
    "Even wrong options": (0.0, 1000.0),
    "Uneven wrong options": (0.0, 2.0),
    "Guessing, even": (0.25, 1000.0),
    "Guessing, uneven": (0.25, 2.0),
}


def quiz(
    seed: int, n_users: int, guess: float, evenness: float, *, n_items: int = 20, miskeyed: bool
) -> pd.DataFrame:
    """Marks of a class. A is always right, and with `miskeyed` the key to item 0 says B."""
    rng = np.random.default_rng(seed)
    ability = rng.normal(size=(n_users, 1))
    slope, difficulty = rng.lognormal(0, 0.3, n_items), rng.normal(size=n_items)
    chance = guess + (1 - guess) * expit(slope * (ability - difficulty))
    bounds = rng.dirichlet([evenness] * 3, n_items).cumsum(axis=1)[:, :2]
    wrong = 1 + (rng.random((n_users, n_items, 1)) > bounds).sum(axis=2)
    choice = LETTERS[np.where(rng.random(chance.shape) < chance, 0, wrong)].ravel()
    user, item = np.divmod(np.arange(choice.size), n_items)
    key = np.where(miskeyed & (item == 0), "B", "A")
    marks = {"user_id": user, "item_id": item, "score": 1.0 * (choice == key), "max_score": 1.0}
    return pd.DataFrame(marks | {"choice": choice, "key": key})
