"""Intervals where features meet, against simulated truth and on real data.

`python -m bench.combined` prints the figures of docs/combining.md.
"""

import sys
import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import fastcf
from bench import data
from bench.exams import print_table
from bench.yearly import Rows, shares

GAPS, EFFECTS, CORRELATION = [0.4, -0.2], [0.3, 0.0], 0.6  # on each of two skills
SKILLS = dict(enumerate("a" * 10 + "b" * 10))


class Subscales(NamedTuple):
    answers: pd.DataFrame
    users: pd.DataFrame  # group, books, weight, and a school that lies within one group


def answers(log_odds: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    user, item = np.indices(log_odds.shape).reshape(2, -1)
    correct = rng.random(len(user)) < expit(log_odds.ravel())
    return pd.DataFrame({"user_id": user, "item_id": item, "correct": correct.astype(int)})


def subscales(seed: int, n: int = 1000) -> Subscales:
    rng, school = np.random.default_rng(seed), np.arange(n) // 10
    users = pd.DataFrame({"group": school % 2, "books": rng.normal(size=n), "school": school})
    covariance = CORRELATION + (1 - CORRELATION) * np.eye(2)
    abilities = rng.multivariate_normal([0, 0], 0.8 * covariance, n)
    abilities += rng.multivariate_normal([0, 0], 0.2 * covariance, n // 10)[school]
    abilities += users[["group", "books"]].to_numpy() @ np.array([GAPS, EFFECTS])
    log_odds = rng.uniform(1, 1.8, 20) * (abilities.repeat(10, axis=1) - rng.normal(size=20))
    return Subscales(answers(log_odds, rng), users.assign(weight=rng.uniform(0.5, 2, n)))


def of_design(users: pd.DataFrame, clusters: pd.Series) -> fastcf.MultiIRT:
    return fastcf.MultiIRT(
        skills=SKILLS,
        groups=users["group"],
        covariates=users[["books"]],
        weights=users["weight"],
        clusters=clusters,
    )


def holds(table: pd.DataFrame, name: str, truth: object, error: str = "") -> list[bool]:
    return [*(abs(table[name] - truth) < 1.96 * table[error or f"{name}_se"])]


def several_abilities(n_times: int = 400) -> Rows:
    hits = defaultdict(list)
    for log, users in map(subscales, range(n_times)):
        model = of_design(users, users["school"]).fit(log)
        second, by = model.groups_.iloc[1::2], model.population_summary(users["group"])
        terms = model.regression(users[["group", "books"]]).drop("intercept", level="term")
        hits["Group's mean"] += holds(second, "mean", GAPS)
        hits["Its spread"] += holds(second, "sd", 1)
        hits["Coefficient"] += holds(model.coefficients_, "coefficient", EFFECTS)
        missed = abs(model.correlations_.iloc[0, 1] - CORRELATION)
        hits["Correlation"] += [missed < 1.96 * model.correlations_se_.iloc[0, 1]]
        hits["`gap`"] += holds(by.iloc[1::2], "gap", GAPS)
        hits["`regression`"] += holds(terms, "estimate", np.c_[GAPS, EFFECTS].ravel(), "se")
    yield {"Sample": "1,000 pupils in 100 schools"} | shares(hits)


def real_samples(n_times: int = 100) -> Rows:
    """Drawn with replacement, so that the whole of `bfi` is their population."""
    wide = pd.read_csv(data.folder("bfi") / "responses.csv", index_col=0)
    skills, hits = fastcf.read_skills(data.folder("bfi") / "skills.csv"), defaultdict(list)
    whole = fastcf.MultiIRT(skills=skills).fit(fastcf.read_marks(wide))
    for seed in range(n_times):
        sample = wide.sample(500, replace=True, random_state=seed, ignore_index=True)
        model = fastcf.MultiIRT(skills=skills).fit(fastcf.read_marks(sample.rename_axis("user_id")))
        for name in "loadings", "correlations":
            missed = abs(getattr(model, f"{name}_") - getattr(whole, f"{name}_")).to_numpy()
            errors = getattr(model, f"{name}_se_").to_numpy()
            hits[f"`{name}_`"] += [*(missed < 1.96 * errors)[errors > 0]]
    yield {"Sample": "500 people of `bfi`"} | shares(hits)


def two_forms(seed: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The items, and two logs. The second has items 10 to 29, and users at 0.4 +- 1.1."""
    rng = np.random.default_rng(seed)
    slope, difficulty = rng.uniform(0.8, 1.8, 30), rng.normal(size=30)
    old, new = (
        answers(slope * (rng.normal(*population, (600, 1)) - difficulty), rng)
        for population in ((0, 1), (0.4, 1.1))
    )
    new = new[new["item_id"] >= 10].assign(user_id=lambda log: log["user_id"] + 600)
    items = pd.DataFrame({"discrimination": slope, "difficulty": difficulty})
    return items, old[old["item_id"] < 20], new


def forms(n_times: int = 400) -> Rows:
    hits = defaultdict(list)
    for items, old, new in map(two_forms, range(n_times)):
        line = fastcf.link(fastcf.IRT().fit(new).items_, fastcf.IRT().fit(old).items_)
        hits["`link` of two `items_`"] += [
            abs(line.slope - 1.1) < 1.96 * line.slope_se,
            abs(line.intercept - 0.4) < 1.96 * line.intercept_se,
        ]
        banks = fastcf.IRT().fit(pd.concat([old, new])), fastcf.IRT.from_parameters(items)
        for name, n_items in ("`equate` in one bank", 20), ("With no item shared", 10):
            named = {"items": range(30 - n_items, 30), "old_items": range(n_items)}
            found, truth = (fastcf.equate(bank, bank, **named)[1:-1] for bank in banks)
            hits[name] += holds(found, "equated", truth["equated"])
    yield {"Sample": "Two forms, 600 users each"} | shares(hits)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for table in several_abilities, real_samples, forms:
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(table())
