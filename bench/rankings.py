"""`leaderboard` against simulated truth: `python -m bench.rankings 200`."""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import rankdata

import fastcf
from bench.exams import print_table

DESIGNS = {
    "300 items": {},
    "40 items": {"n_items": 40},
    "5 samples of each": {"n_samples": 5},
    "30 tasks": {"n_tasks": 30},
    "6 tasks": {"n_tasks": 6},
    "Half missing at random": {"missing": 0.5},
}


def trial(seed, spread, n_items=300, n_samples=1, n_tasks=0, missing=0.0):
    """Ten models. Each has its own luck with an item, and with a task, which samples share."""
    rng = np.random.default_rng(seed)
    ability, task = 0.5 + spread * rng.normal(size=(10, 1)), np.arange(n_items) % max(n_tasks, 1)
    logits = ability + rng.normal(size=n_items) + rng.normal(size=(10, n_items))
    if n_tasks:
        logits += 0.5 * (rng.normal(size=n_tasks) + rng.normal(size=(10, n_tasks)))[:, task]
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    truth = expit(ability + np.sqrt(2 + 0.5 * bool(n_tasks)) * nodes) @ weights / weights.sum()
    user, item = np.repeat(np.nonzero(rng.random(logits.shape) >= missing), n_samples, axis=1)
    correct = rng.random(len(user)) < expit(logits[user, item])
    marks = pd.DataFrame({"user_id": user, "item_id": item, "correct": correct})
    skills = pd.DataFrame({"item_id": range(n_items), "skill": task}) if n_tasks else None
    return marks, skills, truth


def rates(n_trials, **design):
    rows = []
    for seed in range(n_trials):
        marks, skills, truth = trial(seed, 0.4, **design)
        equals = trial(seed, 0, **design)[0]
        with warnings.catch_warnings(action="ignore"):
            board, paired, tied, tied_paired = (
                fastcf.leaderboard(each, baseline, skills).sort_index()
                for each in (marks, equals)
                for baseline in (None, 0)
            )
        ranks, gaps = rankdata(-truth), truth - truth[board["score"].argmax()]
        to_first = truth - truth[0]
        is_covered = (paired["gap_low"] <= to_first) & (to_first <= paired["gap_high"])
        is_apart = tied_paired["gap_low"] * tied_paired["gap_high"] > 0
        rows.append({
            "Scores": np.mean((board["low"] <= truth) & (truth <= board["high"])),
            "Ranks": np.mean((board["rank_low"] <= ranks) & (ranks <= board["rank_high"])),
            "Gaps from the best": np.mean((board["gap_low"] <= gaps) & (gaps <= board["gap_high"])),
            "From a baseline": is_covered[1:].mean(),
            "Any equals ranked apart": (tied["rank_low"] > 1).any(),
            "An equal apart from the baseline": is_apart[1:].mean(),
        })  # fmt: skip
    return pd.DataFrame(rows).mean()


if __name__ == "__main__":
    print_table(
        {"Design": name} | rates(int(sys.argv[1]), **design).map("{:.1%}".format).to_dict()
        for name, design in DESIGNS.items()
    )
