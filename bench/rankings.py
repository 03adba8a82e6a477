"""`leaderboard` against simulated truth and real sets: `python -m bench.rankings 200`."""

import sys
import warnings
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import rankdata, spearmanr

import fastcf
from bench import data
from bench.exams import print_table

DESIGNS = {
    "300 items": {},
    "40 items": {"n_items": 40},
    "5 samples of each": {"n_samples": 5},
    "30 passages": {"n_tasks": 30},
    "6 passages": {"n_tasks": 6},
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


def easy_and_hard_halves(rng):
    """Even models ran the easier items and odd ones the harder, with 200 of 1,500 in common."""
    chances = expit(np.repeat([0, 1.5, 3], 4)[:, None] - np.sort(rng.normal(0, 1.5, 1500)))
    return _in_halves(_long(rng.random(chances.shape) < chances)), pd.Series(chances.mean(axis=1))


def equals_judged(rng):
    """Ten equal models, each marked from 0 to 3 by two of four judges."""
    severity, steps = np.array([-0.5, -0.15, 0.15, 0.5]), np.array([-1, 0, 1])
    user, item, turn = np.indices((10, 300, 2)).reshape(3, -1)
    levels = rng.normal(size=300)[item] - severity[judge := (user + turn) % 4]
    score = np.digitize(levels + rng.logistic(0, 1 / 1.5, len(user)), steps)
    marks = {"user_id": user, "item_id": item, "judge": judge, "score": score, "max_score": 3}
    truth = expit(1.5 * (rng.normal(size=(10**5, 1, 1)) - severity[:, None] - steps)).mean()
    return pd.DataFrame(marks), pd.Series(truth, range(10))


def _long(sheet):
    user, item = np.indices(sheet.shape).reshape(2, -1)
    return pd.DataFrame({"user_id": user, "item_id": item, "score": 1.0 * sheet.ravel()})


def _in_halves(marks):
    place = marks["item_id"] / marks["item_id"].nunique()
    return marks[np.where(marks["user_id"] % 2, place >= 13 / 30, place < 17 / 30)]


@cache
def real(name):
    return fastcf.read_marks(data.folder("benchmarks") / f"{name}.csv.gz")


def redrawn(marks, rng):
    """Each task's items with replacement, so that the whole set is their population."""
    items = marks.drop_duplicates("item_id").filter(["item_id", "task"])
    drawn = items.groupby(items.get("task", 0 * items.index)).sample(
        frac=1, replace=True, random_state=rng
    )
    return marks.merge(drawn[["item_id"]].assign(new=range(len(drawn)))).assign(
        item_id=lambda t: t["new"]
    )


def real_tasks(rng, share_lacking=0.0):
    marks = real("tasks")
    truth = marks.groupby(["user_id", "task"])["score"].mean().groupby("user_id").mean()
    pair = marks.groupby(["user_id", "task"]).ngroup()
    is_run = rng.random(pair.max() + 1) >= share_lacking
    return redrawn(marks[is_run[pair]], rng), truth


def real_gaps(rng, name, n_models, kept=None):
    """Each answer is `kept` with this chance, or else the models ran the easy or the hard half."""
    sheet = real(name).pivot(index="user_id", columns="item_id", values="score").to_numpy()
    chosen, others = np.split(rng.permutation(sheet), [n_models])
    items = rng.integers(sheet.shape[1], size=sheet.shape[1])
    marks = _long(chosen[:, items[np.argsort(-others.mean(axis=0)[items], kind="stable")]])
    marks = _in_halves(marks) if kept is None else marks[rng.random(len(marks)) < kept]
    return marks, pd.Series(chosen.mean(axis=1))


def real_judges(rng, n_each):
    marks = real("judged")
    truth = (marks["score"] / marks["max_score"]).groupby(marks["user_id"]).mean()
    user, judge = (pd.factorize(marks[name])[0] for name in ("user_id", "rater"))
    is_asked = rng.random((user.max() + 1, judge.max() + 1)).argsort(axis=1) < n_each
    return redrawn(marks[is_asked[user, judge]], rng), truth


DRAWS = {
    "Simulated easy and hard halves": easy_and_hard_halves,
    "Simulated equals, two of four judges": equals_judged,
    "`tasks`": real_tasks,
    "`tasks`, a tenth of the runs missing": partial(real_tasks, share_lacking=0.1),
    "`judged`, two of six judges": partial(real_judges, n_each=2),
    "`judged`, three of six": partial(real_judges, n_each=3),
    "`legalbench`, 12 models, 30% at random": partial(
        real_gaps, name="legalbench", n_models=12, kept=0.3
    ),
    "`ifeval`, 200 models, 5% at random": partial(
        real_gaps, name="ifeval", n_models=200, kept=0.05
    ),
    "`legalbench`, 12 models, easy and hard halves": partial(
        real_gaps, name="legalbench", n_models=12
    ),
    "`musr`, 30 models, easy and hard halves": partial(real_gaps, name="musr", n_models=30),
    "`ifeval`, 40 models, easy and hard halves": partial(real_gaps, name="ifeval", n_models=40),
}


def on_draws(draw, n_trials):
    """Coverage, and how the order agrees with the truth, beside that of each model's plain mean."""
    rows = []
    for rng in map(np.random.default_rng, range(n_trials)):
        marks, truth = draw(rng)
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # judges not linked
            board = fastcf.leaderboard(marks).dropna(subset="score")
            baseline = rng.choice(board.index)
            paired = fastcf.leaderboard(marks, baseline).loc[board.index.drop(baseline)]
            truth, plain = truth[board.index], marks.groupby("user_id")["score"].mean()[board.index]
            best, worst = (truth.rank(method=tie, ascending=False) for tie in ("min", "max"))
            gaps = truth.drop(baseline) - truth[baseline]
            rows.append({
                "Scores": truth.between(board["low"], board["high"]).mean(),
                "Ranks": ((board["rank_low"] <= worst) & (best <= board["rank_high"])).mean(),
                "From a baseline": gaps.between(paired["gap_low"], paired["gap_high"]).mean(),
                "Rank correlation": spearmanr(board["score"], truth)[0],
                "Of plain means": spearmanr(plain, truth)[0],
            })  # fmt: skip
    return pd.concat([pd.DataFrame(rows).mean(), pd.Series({"Refused": 1 - len(rows) / n_trials})])


if __name__ == "__main__":
    print_table(
        {"Design": name} | rates(int(sys.argv[1]), **design).map("{:.1%}".format).to_dict()
        for name, design in DESIGNS.items()
    )
    for_people = dict.fromkeys(["Rank correlation", "Of plain means"], "{:.2f}")
    print_table(
        {"Design": name}
        | {
            column: for_people.get(column, "{:.1%}").format(value).replace("nan", "")
            for column, value in on_draws(draw, int(sys.argv[1]) // 2).items()
        }
        for name, draw in DRAWS.items()
    )
