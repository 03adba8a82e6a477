"""Recovery and coverage of `IRT` on awkward designs: python -m bench.designs."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import fastcf
from bench.exams import covered, print_table


class Truth(NamedTuple):
    """Standard normal abilities and difficulties, and log-normal discriminations."""

    rng: np.random.Generator
    ability: np.ndarray
    slope: np.ndarray
    difficulty: np.ndarray

    @classmethod
    def of(cls, n_users: int, n_items: int, seed: int, slope_sd: float = 0.3) -> "Truth":
        rng = np.random.default_rng(seed)
        return cls(
            rng,
            rng.normal(size=n_users),
            rng.lognormal(0, slope_sd, n_items),
            rng.normal(size=n_items),
        )

    def answer(self, users: np.ndarray, items: np.ndarray) -> pd.DataFrame:
        chances = expit(self.slope[items] * (self.ability[users] - self.difficulty[items]))
        correct = (self.rng.random(len(users)) < chances).astype(int)
        return pd.DataFrame({"user_id": users, "item_id": items, "correct": correct})

    def where(self, given: Any) -> pd.DataFrame:
        return self.answer(
            *np.nonzero(np.broadcast_to(given, (len(self.ability), len(self.slope))))
        )


def adaptive(truth: Truth, length: int, n_random: int = 0) -> pd.DataFrame:
    """Each item is about the nearest unseen one to the running posterior mean."""
    grid, users = np.linspace(-4, 4, 41), np.arange(len(truth.ability))
    logs, rounds = np.tile(-(grid**2) / 2, (len(users), 1)), []
    penalty = np.zeros((len(users), len(truth.slope)))
    for step in range(length):
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        miss = np.abs((weights @ grid / weights.sum(axis=1))[:, None] - truth.difficulty)
        items = (miss * (step >= n_random) + penalty + 0.3 * truth.rng.random(miss.shape)).argmin(
            axis=1
        )
        penalty[users, items] = np.inf
        rounds.append(truth.answer(users, items))
        logits = truth.slope[items, None] * (grid - truth.difficulty[items, None])
        logs -= np.logaddexp(0, logits * (1 - 2 * rounds[-1][["correct"]].to_numpy()))
    return pd.concat(rounds, ignore_index=True)


def booklets(truth: Truth, n_blocks: int = 6, width: int = 2) -> pd.DataFrame:
    """Each user gets `width` blocks in a row."""
    first, block = np.arange(len(truth.ability)), np.arange(len(truth.slope))
    return truth.where((block - first[:, None]) % n_blocks < width)


def by_year(truth: Truth, named: bool) -> pd.DataFrame:
    """Five school years, half a logit apart, each with two of six blocks of rising difficulty."""
    year = np.arange(len(truth.ability)) % 5
    truth.ability[:] += year / 2
    truth.difficulty[:] = np.sort(truth.difficulty) + 1
    if not named:  # then the scale is that of all the users together
        mean, spread = 1.0, np.sqrt(1.5) if truth.slope.std() else 1.0
        truth.ability[:] = (truth.ability - mean) / spread
        truth.difficulty[:] = (truth.difficulty - mean) / spread
        truth.slope[:] *= spread
    block = np.arange(len(truth.slope)) * 6 // len(truth.slope)
    log = truth.where(np.isin(block - year[:, None], [0, 1]))
    return log.assign(year=year[log["user_id"]]) if named else log


def skewed(truth: Truth) -> pd.DataFrame:
    truth.ability[:] = (truth.rng.gamma(4, size=len(truth.ability)) - 4) / 2  # skewness 1
    return truth.where(True)


def repeats(truth: Truth) -> pd.DataFrame:
    users = np.arange(len(truth.ability)).repeat(60)
    return truth.answer(users, truth.rng.integers(len(truth.slope), size=len(users)))


def thin(truth: Truth, length: int) -> pd.DataFrame:
    draws = [truth.rng.choice(len(truth.slope), length, replace=False) for _ in truth.ability]
    return truth.answer(np.arange(len(draws)).repeat(length), np.concatenate(draws))


# Users, items, logs, and who is given what.
DESIGNS: dict[str, tuple[int, int, int, Callable[[Truth], pd.DataFrame]]] = {
    "Complete": (1000, 30, 20, lambda t: t.where(True)),
    "Sparse, 30 answers each": (3000, 200, 8, lambda t: t.where(t.rng.random((3000, 200)) < 0.15)),
    "Adaptive, 25 answers each": (3000, 300, 4, lambda t: adaptive(t, 25)),
    "Adaptive, 12 answers each": (3000, 300, 4, lambda t: adaptive(t, 12)),
    "Adaptive, 5 of 25 at random": (3000, 300, 4, lambda t: adaptive(t, 25, 5)),
    "Booklets, in rotation": (1800, 60, 10, booklets),
    "Booklets by school year": (1800, 60, 40, lambda t: by_year(t, named=False)),
    "The same, with `groups=year`": (1800, 60, 40, lambda t: by_year(t, named=True)),
    "Two forms with no link": (1000, 40, 10, lambda t: booklets(t, 2, 1)),
    "Thin, 7 answers each": (5000, 5000, 4, lambda t: thin(t, 7)),
    "Thin, 3 answers each": (5000, 5000, 4, lambda t: thin(t, 3)),
    "Few users": (5, 2000, 20, lambda t: t.where(True)),
    "One class": (25, 20, 100, lambda t: t.where(True)),
    "Few items": (1000, 5, 60, lambda t: t.where(True)),
    "Skewed abilities": (1000, 30, 20, skewed),
    "60 answers each, with repeats": (500, 10, 40, repeats),
}


def recovery() -> Iterator[dict[str, Any]]:
    for name, (n_users, n_items, n_logs, make) in DESIGNS.items():
        for model in "2pl", "rasch":
            found = defaultdict(list)
            for seed in range(n_logs):
                truth = Truth.of(n_users, n_items, seed, 0.3 * (model == "2pl"))
                log = make(truth)
                years = log.groupby("user_id")["year"].first() if "year" in log else None
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    fit = fastcf.IRT(model, groups=years, n_jobs=1).fit(log)
                    items, users = fit.items_, fit.users_
                found["r"].append(items["difficulty"].corr(pd.Series(truth.difficulty)))
                found["Ability"] += [*covered(users, pd.Series(truth.ability), "ability")]
                found["Difficulty"] += [*covered(items, pd.Series(truth.difficulty), "difficulty")]
                found["Discrimination"] += [
                    *covered(items, pd.Series(truth.slope), "discrimination")
                ]
                found["Warned"].append(bool(caught))
            row = {"Design": name, "Size": f"{n_users:,} x {n_items:,}", "Model": model}
            row["Correlation"] = f"{np.mean(found.pop('r')):.2f}"
            yield row | {key: f"{np.mean(hits):.0%}" if hits else "" for key, hits in found.items()}


if __name__ == "__main__":
    print_table(recovery())
