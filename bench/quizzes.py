"""Simulated multiple-choice quizzes, for measuring the report's false alarms and its power.

`python -m bench.quizzes 500` prints the table in docs/report.md, from 500 quizzes of each kind.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

from fastcf import option_counts
from fastcf.measurement.options import count_options
from fastcf.report.model import fit_model
from fastcf.report.sitting import sitting_of
from fastcf.report.suspects import with_better_keys
from fastcf.report.tables import questions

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


def rates(n_quizzes: int, guess: float, evenness: float, n_users: int = 25) -> list[float]:
    """The shares of quizzes with: a question accused without the choices and with them, a
    false key, and the true key found."""
    outcomes = []
    for seed in range(10_000, 10_000 + n_quizzes):  # seeds on which nothing was tuned
        sitting = sitting_of(quiz(seed, n_users, guess, evenness, miskeyed=False), None)
        flagged = questions(sitting, fit_model(sitting.responses).items)
        options = count_options(sitting.responses)
        accused = [with_better_keys(flagged, o)["is_suspect"].any() for o in (None, options)]
        spoilt = option_counts(quiz(seed, n_users, guess, evenness, miskeyed=True))
        is_found = spoilt["better_key"].get((0, "A"), False)
        outcomes.append([*accused, options["better_key"].any(), is_found])
    return np.mean(outcomes, axis=0).tolist()


if __name__ == "__main__":
    for kind in sys.argv[2:] or KINDS:
        shares = rates(int(sys.argv[1]), *KINDS[kind])
        print(f"| {kind} |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)
