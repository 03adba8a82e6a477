"""Bagged KNN under two readings of "a bootstrap sample"."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from fastcf import KNN, Bagging
from fastcf.progress import track
from reproduce.results import Result, near
from reproduce.study import Splits

SEEDS = range(20)
N_MEMBERS, K = 3, 11
TOLERANCE = 0.01
PUBLISHED = {"validation": 0.6065481230595541, "test": 0.6130397967823878}
ANSWERS_RESAMPLED = {"validation": 0.667, "test": 0.663}  # found by a separate NumPy program


def run(splits: Splits, out: Path) -> Iterator[Result]:
    scores = pd.DataFrame(_scores(splits, seed) for seed in track(SEEDS, "Bagging", show=True))
    for reading, expected in ("Rows", PUBLISHED), ("Answers", ANSWERS_RESAMPLED):
        for split, published in PUBLISHED.items():
            target = near(expected[split], TOLERANCE)
            yield Result(f"{reading} resampled, {split}", scores[reading, split], published, target)


def resample_rows(train: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """The mistake: each user's id now stands for the answers of a user drawn at random."""
    users = np.unique(train["user_id"])
    draws = pd.DataFrame({"user_id": users, "drawn": rng.choice(users, len(users))})
    return draws.merge(train.rename(columns={"user_id": "drawn"})).drop(columns="drawn")


def _scores(splits: Splits, seed: int) -> dict[tuple[str, str], float]:
    rng = np.random.default_rng(seed)
    members = [KNN(K).fit(resample_rows(splits.train, rng)) for _ in range(N_MEMBERS)]
    bagged = Bagging(KNN(K), N_MEMBERS, random_state=seed).fit(splits.train)
    scores = {}
    for split, answers in splits.held_out.items():
        majority = np.mean([member.predict(answers) for member in members], axis=0) >= 0.5
        scores["Rows", split] = float(np.mean(majority == answers["correct"]))
        scores["Answers", split] = bagged.score(answers)
    return scores
