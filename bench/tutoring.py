"""Whether Tracer's mastery and forgetting come true.

`python -m bench.tutoring` prints the figures of docs/next-answer.md.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import fastcf
from bench import data
from bench.exams import print_table
from fastcf.models.tracer.mastery import FEWEST_ANSWERS, MASTERED, RIGHT_IN_A_ROW

DAY, BREAK = 86_400, 1800
DELAYS = np.array([1, 7, 30, 365])


def mastery_before(tracer: fastcf.Tracer, test: pd.DataFrame, skills: pd.DataFrame) -> pd.DataFrame:
    """A row for each skill of each of new users' answers, with its mastery just before.

    With times, only a sitting's first answer in each skill, with its mastery after the one before.
    """
    model, start = tracer.without_users().fold_in(test), tracer.session().mastery
    step = test.groupby("user_id").cumcount()
    if "time" in test:
        is_in_sitting = test.groupby("user_id")["time"].diff() <= BREAK
        step = step.mask(is_in_sitting).groupby(test["user_id"]).ffill().astype(int)
    rows = test.assign(step=step).merge(skills)
    for user, own in rows.groupby("user_id"):
        path = np.vstack([start, model.trajectory(user)])
        rows.loc[own.index, "mastery"] = path[own["step"], start.index.get_indexer(own["skill"])]
    answers = rows.groupby(["user_id", "skill"])["correct"]
    is_on_a_run = (
        sum(answers.shift(back) for back in range(1, RIGHT_IN_A_ROW + 1)) == RIGHT_IN_A_ROW
    )
    is_mastered = (
        (rows["mastery"] >= MASTERED) & (answers.cumcount() >= FEWEST_ANSWERS) & is_on_a_run
    )
    rows = rows.assign(is_new=answers.cumcount() == 0, mastered=is_mastered)
    return rows.drop_duplicates(["user_id", "skill", "step"])


def mean_gap(rows: pd.DataFrame) -> float:
    """Between mastery and the share right, over the fifths of mastery."""
    fifths = rows.groupby(pd.qcut(rows["mastery"].rank(method="first"), 5, labels=False))
    return float((fifths["mastery"].mean() - fifths["correct"].mean()).abs().mean())


def mastery() -> Iterator[dict[str, Any]]:
    for name in data.TUTOR_LOGS:
        train, test, skills = data.tutor_log(name)
        rows = mastery_before(fastcf.Tracer(skills, random_state=0).fit(train), test, skills)
        yield {
            "Log": name,
            "Mean gap": f"{mean_gap(rows):.3f}",
            "On skills not yet practised": f"{mean_gap(rows[rows['is_new']]):.3f}",
            "Answers in mastered skills": f"{rows['mastered'].mean():.0%}",
            "Of those, right": f"{rows['correct'][rows['mastered']].mean():.1%}",
        }


def true_recall(days: Any) -> Any:
    return 0.2 + 0.78 * np.exp(-days / 15)


def fading_log(seed: int, n_users: int = 60) -> pd.DataFrame:
    """On 40 of 200 days, each user meets 15 of 60 items, whose recall follows `true_recall`."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(n_users):
        last_met = np.full(60, -np.inf)
        for day in np.sort(rng.choice(200, 40, replace=False)):
            items = rng.choice(60, 15, replace=False)
            correct = rng.random(15) < true_recall(day - last_met[items])
            rows += zip(
                [user] * 15, items, 1 * correct, day * DAY + 10 * np.arange(15), strict=True
            )
            last_met[items] = day
    return pd.DataFrame(rows, columns=["user_id", "item_id", "correct", "time"])


def recall_after(tracer: fastcf.Tracer, log: pd.DataFrame) -> np.ndarray:
    """The mean chance on each user's last item, at each of DELAYS."""
    last = log.groupby("user_id").tail(1)
    asked = [last.assign(time=last["time"] + days * DAY) for days in DELAYS]
    return np.array([tracer.predict_proba(pairs)[:, 1].mean() for pairs in asked])


def forgetting() -> Iterator[dict[str, Any]]:
    logs = [fading_log(seed) for seed in range(10, 15)]  # on which nothing was tuned
    found = np.array([recall_after(fastcf.Tracer(random_state=0).fit(log), log) for log in logs])
    for days, chances in zip(DELAYS, found.T, strict=True):
        ours = f"{chances.min():.2f} to {chances.max():.2f}"
        yield {
            "Days": str(days),
            "True recall": f"{true_recall(days):.2f}",
            "`Tracer`, on five logs": ours,
        }


def badges() -> Iterator[dict[str, Any]]:
    """How many of the skills that algebra05's test users end up mastering still are, later."""
    train, test, skills = data.tutor_log("algebra05")
    tracer = fastcf.Tracer(skills, random_state=0).fit(train).fold_in(test)
    last = test.groupby("user_id")["time"].max()
    waits = {
        "At once": 0,
        "An hour": 3600,
        "A week": 7 * DAY,
        "A month": 30 * DAY,
        "A year": 365 * DAY,
    }
    yield {
        label: sum(
            tracer.session(user).mastery_at(time + wait)["mastered"].sum()
            for user, time in last.items()
        )
        for label, wait in waits.items()
    }


if __name__ == "__main__":
    for table in mastery, forgetting, badges:
        print_table(table())
