"""Simulated and real classes, for measuring the report's false alarms and its power.

`python -m bench.quizzes 150` prints the figures of docs/report.md, from 150 classes of each kind.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.exams import print_table
from fastcf import read_marks
from fastcf.irt.inference.items import MISKEYED
from fastcf.report.choices import versions_by_question
from fastcf.report.model import fit_model
from fastcf.report.sitting import sitting_of
from fastcf.report.suspects import DOUBTED, with_verdicts
from fastcf.report.tables import questions

Class = tuple[pd.DataFrame, pd.DataFrame, Any, str]  # sound marks, spoilt ones, the item, its key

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


def verdicts(marks: pd.DataFrame) -> pd.DataFrame:
    """By question, the page's flag without the choices and with them, and the key's rival."""
    sitting = sitting_of(marks, None)
    flagged = questions(sitting, fit_model(sitting.responses, sitting.ratings).items)
    versions = versions_by_question(sitting.responses)
    without, chosen = (with_verdicts(flagged, each) for each in ({}, versions))
    rivals = {item: version.rival and version.rival.choice for item, (version,) in versions.items()}
    return pd.DataFrame({
        "without": without["flag"].where(without["is_suspect"]),
        "flag": chosen["flag"].where(chosen["is_suspect"]),
        "rival": pd.Series(rivals),
    })  # fmt: skip


def rates(classes: Iterable[Class]) -> dict[str, str]:
    outcomes = []
    for sound, spoilt, item, true_key in classes:
        found, planted = verdicts(sound), verdicts(spoilt).loc[item]
        outcomes.append({
            "Any flag, without choices": found["without"].notna().any(),
            '"Probably mis-keyed"': (found["flag"] == MISKEYED).any(),
            'That, or "check the key"': found["flag"].isin([MISKEYED, DOUBTED]).any(),
            "Wrong key: probably": planted["flag"] == MISKEYED,
            "Under either": planted["flag"] in (MISKEYED, DOUBTED),
            "With the true key named": planted["rival"] == true_key,
        })  # fmt: skip
    return pd.DataFrame(outcomes).mean().map("{:.1%}".format).to_dict()


def simulated(n_quizzes: int, guess: float, evenness: float) -> Iterator[Class]:
    for seed in range(10_000, 10_000 + n_quizzes):  # seeds on which nothing was tuned
        sound, spoilt = (quiz(seed, 25, guess, evenness, miskeyed=m) for m in (False, True))
        yield sound, spoilt, 0, "A"


def real(folder: Path, n_classes: int, size: int = 26, *, shuffled: bool) -> Iterator[Class]:
    """Classes of FIMS's pupils: every other one, since the rest chose the report's thresholds.

    Neighbours in the file are alike, as classmates are.
    """
    exams, rng = folder / "exams", np.random.default_rng(1)
    marks = read_marks(exams / "fims-choices.csv", key=exams / "fims-key.csv", blank="wrong")
    pupils = marks["user_id"].unique()[1::2]
    for start in np.linspace(0, len(pupils) - size, n_classes, dtype=int):
        members = rng.choice(pupils, size, replace=False) if shuffled else pupils[start:][:size]
        sound = marks[marks["user_id"].isin(members)]
        item, true_key = sound[["item_id", "key"]].iloc[rng.integers(len(sound))]
        wrong = rng.choice([letter for letter in "ABCDE" if letter != true_key])
        key = sound["key"].mask(sound["item_id"] == item, wrong)
        yield sound, sound.assign(key=key, score=1.0 * (sound["choice"] == key)), item, true_key


if __name__ == "__main__":
    n, folder = int(sys.argv[1]), Path(os.environ["FASTCF_DATA"])
    classes = {kind: simulated(n, *KINDS[kind]) for kind in KINDS} | {
        "FIMS, neighbours in the file": real(folder, n, shuffled=False),
        "FIMS, at random": real(folder, n, shuffled=True),
        "FIMS, 100 neighbours": real(folder, n // 5, 100, shuffled=False),
    }
    print_table({"Classes": kind} | rates(each) for kind, each in classes.items())
