"""Simulated exams with partial credit, and how IRT's intervals and checks fare on them.

`python -m bench.exams` prints the figures of docs/exams.md.
"""

import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import fastcf
from bench import data


class Exam(NamedTuple):
    marks: pd.DataFrame
    users: pd.DataFrame  # ability, side ("a" or "b") and age
    items: pd.DataFrame  # as `parameters_`


def exam(
    n_users: int,
    n_items: int,
    model: str = "gpcm",
    *,
    sizes: tuple[int, ...] = (2, 3, 4),
    share: float = 1.0,
    gap: float = 0.0,
    spread: float = 1.0,
    by_age: float = 0.0,
    shift: Callable[[np.ndarray, np.ndarray, pd.DataFrame], Any] = lambda *_: 0,
    seed: int = 0,
) -> Exam:
    """Side "b" has the mean `gap` and the given `spread`. Each pair is seen with chance `share`.

    `shift(user, item, users)` is added to the ability behind each answer.
    """
    rng = np.random.default_rng(seed)
    is_b, age = np.arange(n_users) % 2, rng.normal(size=n_users)
    ability = gap * is_b + by_age * (age - age.mean()) + spread**is_b * rng.normal(size=n_users)
    users = pd.DataFrame({"ability": ability, "side": np.where(is_b, "b", "a"), "age": age})
    slope = rng.lognormal(0, 0.3 * (model != "pcm"), n_items)
    size, steps = np.resize(sizes, n_items)[:, None], np.arange(1, max(sizes))
    thresholds = rng.normal(size=(n_items, 1)) + (steps - size / 2)
    thresholds += rng.uniform(-0.3, 0.3, thresholds.shape)
    thresholds[steps >= size] = np.nan

    user, item = np.nonzero(rng.random((n_users, n_items)) < share)
    level = ability[user] + shift(user, item, users)
    logits = np.nan_to_num(slope[item, None] * (level[:, None] - thresholds[item]), nan=-100)
    reach = expit(logits)
    if model != "graded":
        chances = softmax(np.pad(logits, [(0, 0), (1, 0)]).cumsum(axis=1), axis=1)
        reach = 1 - chances.cumsum(axis=1)[:, :-1]
    score = (rng.random((len(user), 1)) < reach).sum(axis=1)
    items = pd.DataFrame(thresholds, columns=[f"threshold_{k}" for k in steps])
    items.insert(0, "discrimination", slope)
    return Exam(pd.DataFrame({"user_id": user, "item_id": item, "score": score}), users, items)


def covered(estimates: pd.DataFrame, truth: Any, name: str) -> np.ndarray:
    """Whether each 95% interval holds the truth, where something was estimated."""
    gaps, errors = (estimates[name] - truth).reindex(estimates.index), estimates[f"{name}_se"]
    return (gaps.abs() < 1.96 * errors)[(errors > 0) & gaps.notna()].to_numpy()


DENSE = {"n_users": 1000, "n_items": 15}
SPARSE = {"n_users": 2000, "n_items": 120, "share": 0.15}
CLASS = {"n_users": 60, "n_items": 15}


def coverage() -> Iterator[dict[str, Any]]:
    for name, design, n_logs in ("Dense", DENSE, 100), ("Sparse", SPARSE, 100):
        for model in "pcm", "gpcm", "graded":
            hits = defaultdict(list)
            for seed in range(n_logs):
                marks, users, items = exam(
                    **design, model=model, gap=0.6, spread=1.2, by_age=0.4, seed=seed
                )
                fit = fastcf.OrdinalIRT(
                    model, groups=users["side"], covariates=users[["age"]], n_jobs=1
                ).fit(marks)
                whole = items.notna().sum(axis=1) == fit.categories_.groupby("item_id").size()
                for column in items:
                    kind = column.partition("_")[0].capitalize()
                    hits[kind] += [*covered(fit.items_[whole], items[column], column)]
                hits["Ability"] += [*covered(fit.users_, users["ability"], "ability")]
                if seed < 5:
                    hits["WLE"] += [*covered(fit.abilities("wle"), users["ability"], "ability")]
                hits["Groups"] += [*covered(fit.groups_, [0, 0.6], "mean")]
                hits["Groups"] += [*covered(fit.groups_, [1, 1.2], "sd")]
                hits["Coefficient"] += [*covered(fit.coefficients_, 0.4, "coefficient")]
            shares = {
                kind: f"{100 * np.mean(hit):.1f}" if hit else "" for kind, hit in hits.items()
            }
            yield {"Exam": f"{name}, {n_logs} times", "Model": model} | shares


def fairness() -> Iterator[dict[str, Any]]:
    binary = {"n_users": 2000, "n_items": 20, "sizes": (2,)}
    cases = {
        "1,000 a group x 20, right/wrong": (binary, ["lr", "mh"], 40),
        "500 a group x 15, partial credit": (DENSE, ["lr"], 40),
        "1,000 a group x 120, 15% seen": (SPARSE | {"sizes": (2,)}, ["lr", "mh"], 30),
        "30 a group x 15, partial credit": (CLASS, ["lr"], 60),
    }
    for name, (design, methods, n_logs) in cases.items():
        for method in methods:
            sound, biased = [], []
            for seed in range(n_logs):
                for tables, bias in (sound, 0), (biased, 0.6):
                    marks, users, _ = exam(
                        **design,
                        gap=0.6,
                        seed=seed,
                        shift=lambda u, i, _, bias=bias: -bias * (u % 2) * (i == 0),
                    )
                    tables.append(fastcf.dif(marks, users["side"], method=method))
            found = f"{np.mean([table['flag'][0] for table in biased]):.0%}"
            yield {"Exam": name, "Method": method} | _false_alarms(sound) | {"Bias found": found}
    if os.environ.get("FASTCF_DATA"):
        folder = data.folder("eedi-csc311")
        log = fastcf.read_responses(folder / "train_data.csv")
        gender = pd.read_csv(folder / "student_meta.csv", index_col="user_id")["gender"]
        gender = gender[gender > 0]
        shuffles = [gender.sample(frac=1, random_state=n).set_axis(gender.index) for n in range(10)]
        for method in "lr", "mh":
            tables = [fastcf.dif(log, groups, method=method) for groups in shuffles]
            yield {"Exam": "Eedi, genders shuffled", "Method": method} | _false_alarms(tables)


def _false_alarms(tables: list[pd.DataFrame]) -> dict[str, str]:
    p_values = pd.concat(tables)["p_value"].dropna()
    return {
        "p under 0.05": f"{(p_values < 0.05).mean():.1%}",
        "Exams with a flag": f"{sum(table['flag'].any() for table in tables)} of {len(tables)}",
    }


def two_traits(seed: int, **design: Any) -> pd.DataFrame:
    """The odd items measure an unrelated trait."""
    other = np.random.default_rng([seed, 1]).normal(size=design["n_users"])
    return exam(
        **design,
        seed=seed,
        shift=lambda u, i, users: i % 2 * (other - users["ability"].to_numpy())[u],
    ).marks


def with_copy(marks: pd.DataFrame) -> pd.DataFrame:
    """Item -1 is item 0 again."""
    return pd.concat([marks, marks[marks["item_id"] == 0].assign(item_id=-1)])


def with_random_users(marks: pd.DataFrame, n_users: int, seed: int) -> pd.DataFrame:
    """The first users pick any category."""
    top = marks.groupby("item_id")["score"].transform("max")
    picks = np.random.default_rng([seed, 2]).integers(top + 1)
    return marks.assign(score=np.where(marks["user_id"] < n_users, picks, marks["score"]))


def checks() -> Iterator[dict[str, Any]]:
    binary = {"n_users": 1000, "n_items": 40, "sizes": (2,)}
    cases = {
        "1,000 x 40, right/wrong": binary,
        "1,000 x 15": DENSE,
        "2,000 x 120, 15% seen": SPARSE,
        "60 x 15": CLASS,
    }
    fit = lambda marks: fastcf.OrdinalIRT(n_jobs=1).fit(marks)  # noqa: E731
    for name, design in cases.items():
        hits = defaultdict(list)
        for seed in range(60):
            marks = exam(**design, seed=seed).marks
            sound = fit(marks)
            for check in "item_fit", "person_fit", "local_dependence", "dimensionality":
                hits[f"`{check}`"].append(np.any(getattr(sound, check)()["flag"]))
            if seed < 10:
                hits["Two traits"].append(fit(two_traits(seed, **design)).dimensionality()["flag"])
                worst = fit(with_copy(marks)).local_dependence().iloc[0]
                hits["A copy"].append(
                    worst["flag"] and {worst["item_1"], worst["item_2"]} == {-1, 0}
                )
                n_random = design["n_users"] // 20
                people = fit(with_random_users(marks, n_random, seed)).person_fit()
                hits["Random users"].append(people["flag"].iloc[:n_random].mean())
        yield {"Exam": name} | {kind: f"{np.mean(hit):.0%}" for kind, hit in hits.items()}


def print_table(rows: Iterator[dict[str, Any]]) -> None:
    table = pd.DataFrame(rows).fillna("")
    for cells in [table.columns, ["---"] * table.shape[1], *table.to_numpy()]:
        print("|", " | ".join(map(str, cells)), "|")
    print()


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for table in coverage, fairness, checks:
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(table())
