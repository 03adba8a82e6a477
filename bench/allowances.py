"""What an IRT fit allows for, against simulated truth: python -m bench.allowances."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import fastcf
from bench.designs import Truth, adaptive
from bench.exams import covered, print_table

Design = tuple[Truth, pd.DataFrame]
Stretch = tuple[int, int]


def years(
    seed: int, n_years: int = 3, gap: float = 1.0, blank: float = 0.0, stray: float = 0.0
) -> Design:
    """Each year has 30 items, and shares half of them with the next. `gap` is between years."""
    truth = Truth.of(600 * n_years, 15 * n_years + 15, seed)
    year, item = np.arange(len(truth.ability)) % n_years, np.arange(len(truth.slope))
    unit = np.sqrt(1 + gap**2 * year.var())
    truth.ability[:] = (truth.ability + gap * (year - year.mean())) / unit
    truth.difficulty[:] = (0.6 * truth.difficulty + gap * (item - item.mean()) / 20) / unit
    truth.slope[:] *= unit
    luck = truth.rng.random((2, len(year), len(item)))
    in_booklet = np.isin(item // 15 - year[:, None], [0, 1])
    return truth, truth.where(in_booklet & (luck[0] >= blank) | (luck[1] < stray))


def placed(seed: int) -> Design:
    """A teacher, whose view correlates 0.8 with ability, picks 20 items to suit each user."""
    truth = Truth.of(2000, 200, seed)
    view = 0.8 * truth.rng.normal(0.8 * truth.ability, 0.6)
    miss = np.abs(view[:, None] - truth.difficulty) + truth.rng.random((2000, 200))
    return truth, truth.where(miss.argsort().argsort() < 20)


def routed(seed: int, length: int = 10, n_routes: int = 2, noise: float = 0.0) -> Design:
    """The total on the first items, plus `noise` of its own spread, picks one set of 15 more."""
    truth = Truth.of(1500, length + 15 * n_routes, seed)
    block = (np.arange(len(truth.slope)) - length) // 15
    truth.difficulty[length:] = 0.6 * truth.difficulty[length:] + np.linspace(
        -1, 1, n_routes
    ).repeat(15)
    log = truth.where(True)
    total = log["correct"].to_numpy().reshape(1500, -1)[:, :length].sum(axis=1)
    total = truth.rng.normal(total, noise * total.std())
    route = np.quantile(total, np.arange(1, n_routes) / n_routes).searchsorted(total)
    return truth, log[((block < 0) | (block == route[:, None])).ravel()]


def stopped(seed: int, run: int = 5) -> Design:
    """Items get harder, until this many in a row are wrong."""
    truth = Truth.of(1500, 40, seed)
    truth.difficulty[:] = 1.3 * np.sort(truth.difficulty)
    log = truth.where(True)
    right = pd.DataFrame(log["correct"].to_numpy().reshape(1500, -1).T)
    is_over = (right.rolling(run).sum() == 0).cummax().shift(fill_value=False)
    return truth, log[~is_over.to_numpy().T.ravel()]


def partly_adaptive(seed: int, n_random: int) -> Design:
    truth = Truth.of(1500, 150, seed)
    return truth, adaptive(truth, 20, n_random)


EXPOSURES: dict[str, Callable[[int], Design]] = {
    "Three years": years,
    "The same, with 70% blank": partial(years, blank=0.7),
    "The same, with 10% stray": partial(years, stray=0.1),
    "Years that do not differ": partial(years, gap=0.0),
    "Eight years": partial(years, n_years=8, gap=0.6),
    "Two years, far apart": partial(years, n_years=2, gap=4.0),
    "Picked by a teacher": placed,
    "Routed by 10 items": routed,
    "Routed by 40 items": partial(routed, length=40),
    "Routed three ways": partial(routed, n_routes=3),
    "Routed by a total with much noise": partial(routed, noise=0.6),
    "Stopped by five wrong": stopped,
    "Adaptive, 10 of 20 at random": partial(partly_adaptive, n_random=10),
}
EFFECTS = "exposure", "thin_log", "repeats", "raters", "second_trait", "long_scales"


def with_effects(seed: int, *effects: str) -> Design:
    """A log with some of EFFECTS. An item's difficulty is where it gives half of its marks."""
    is_thin, is_long = "thin_log" in effects, "long_scales" in effects
    n_users, n_items, length = (2400, 2400, 8) if is_thin else (1200, 36, 12)
    truth, gap = Truth.of(n_users, n_items, seed, 0.0), 1.0 * ("exposure" in effects)
    rng, year, item = truth.rng, np.arange(n_users) % 3, np.arange(n_items)
    unit = np.sqrt(1 + gap**2 * year.var())
    truth.ability[:] = (truth.ability + gap * (year - 1)) / unit
    truth.difficulty[:] = 0.7 * truth.difficulty + gap * (item / n_items - 0.5)
    is_elsewhere = gap * ~np.isin(4 * item // n_items - year[:, None], [0, 1])
    items = (rng.random((n_users, n_items)) + is_elsewhere).argsort()[:, :length].ravel()
    users = np.arange(n_users).repeat(length)
    level = 1.4 * (truth.ability[users] - truth.difficulty[items])
    if "second_trait" in effects:
        level += rng.normal(0, 2, n_users)[users] * (-1) ** items
    if "repeats" in effects:
        level += rng.normal(0, 1.5, len(level))
        users, items, level = (each.repeat(3) for each in (users, items, level))
    log = pd.DataFrame({"user_id": users, "item_id": items})
    if "raters" in effects:
        severity = rng.normal(0, 0.6, 12)
        log["rater"] = rng.integers(12, size=(n_users, 3))[users, np.arange(len(users)) % 3]
        level -= (severity - severity.mean())[log["rater"]]
    level += rng.logistic(size=len(level))
    if is_long:
        return truth, log.assign(score=np.round(21 * expit(level / 2)), max_score=21)
    return truth, log.assign(correct=1 * (level > 0))


def recovered(truth: Truth, log: pd.DataFrame) -> dict[str, float]:
    """The exposure's weight, and the shares of 95% intervals that hold the truth."""
    model = (fastcf.OrdinalIRT("graded") if "score" in log else fastcf.IRT()).fit(log)
    middle = "threshold_11" if "score" in log else "difficulty"
    return {
        "Exposure's weight": model.allowances_["weight"]["exposure"],
        "Ability": covered(model.users_, pd.Series(truth.ability), "ability").mean(),
        "Difficulty": covered(model.items_, pd.Series(truth.difficulty), middle).mean(),
    }


def coverage(designs: dict[str, Callable[[int], Design]], n_logs: int) -> Iterator[dict[str, Any]]:
    for name, make in designs.items():
        found = pd.DataFrame([recovered(*make(seed)) for seed in range(n_logs)]).mean()
        yield {"Design": name, **found.map("{:.0%}".format)}


def largest_step(start: pd.DataFrame, end: pd.DataFrame, n_stops: int = 16) -> float:
    """The most that one answer moves another user's ability, in errors, on the way between logs.

    `end` has the rows of `start`, with other answers or with NaN for none. A stretch of the way is
    halved, towards its larger change, down to one answer. That is done for the changes in
    abilities, and for those in the allowances' weights.
    """
    changed = np.random.default_rng(0).permutation(
        np.flatnonzero(start["correct"] != end["correct"])
    )

    @cache
    def fitted(n_changed: int) -> fastcf.IRT:
        correct = start["correct"].to_numpy(float)
        correct[changed[:n_changed]] = end["correct"].to_numpy()[changed[:n_changed]]
        return fastcf.IRT().fit(start.assign(correct=correct).dropna())

    def moves(stretch: Stretch) -> pd.Series:
        before, after = (fitted(each).users_ for each in stretch)
        return (after["ability"] - before["ability"]).abs() / before["ability_se"]

    def in_weights(stretch: Stretch) -> float:
        before, after = (fitted(each).allowances_["weight"] for each in stretch)
        return float((after - before).abs().sum())

    def narrowed(stretch: Stretch, change: Callable[[Stretch], float]) -> float:
        while (last := stretch[1]) - (first := stretch[0]) > 1:
            stretch = max(pairwise([first, (first + last) // 2, last]), key=change)
        return float(moves(stretch).drop(start["user_id"].iloc[changed[first]]).max())

    stretches = list(pairwise(np.linspace(0, len(changed), n_stops).astype(int).tolist()))
    return max(
        narrowed(stretch, change)
        for change in (lambda each: moves(each).median(), in_weights)
        for stretch in sorted(stretches, key=change)[-2:]
    )


def _towards_a_taste(truth: Truth) -> tuple[pd.DataFrame, pd.DataFrame]:
    truth.slope[:] *= 0.6
    log, luck = truth.where(True), truth.rng.logistic(size=24_000)
    level = (truth.slope * (truth.ability[:, None] - truth.difficulty)).ravel() + luck
    taste = (truth.rng.normal(0, 2.5, (400, 1)) * (-1) ** np.arange(60)).ravel()
    return log.assign(correct=1 * (level > 0)), log.assign(correct=1 * (level > taste))


def paths(seed: int) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    def redrawn(truth: Truth, log: pd.DataFrame) -> pd.DataFrame:
        return truth.answer(log["user_id"].to_numpy(), log["item_id"].to_numpy())

    yield "Years that draw apart", years(seed, gap=0, blank=0.5)[1], years(seed, blank=0.5)[1]
    for name, (truth, log) in {
        "From a routed test to placed users": routed(seed),
        "From an adaptive test to placed users": partly_adaptive(seed, 0),
    }.items():
        yield name, log.reset_index(drop=True), redrawn(truth, log)
    for name, slope_sd in {"A growing taste": 0.3, "The same, with equal true slopes": 0.0}.items():
        yield name, *_towards_a_taste(Truth.of(400, 60, seed, slope_sd))
    log = (truth := Truth.of(300, 20, seed)).where(True)
    twice = pd.concat([log, redrawn(truth, log)], ignore_index=True)
    yield "Repeats that become copies", twice, pd.concat([log, log], ignore_index=True)
    truth = Truth.of(1500, 500, seed)
    log = truth.where(truth.rng.random((1500, 500)) < 0.05)
    is_kept = truth.rng.random(len(log)) < 0.3
    yield "A log that thins", log, log.assign(correct=log["correct"].where(is_kept))


def cliffs(n_paths: int = 3) -> Iterator[dict[str, Any]]:
    steps = [{name: largest_step(*logs) for name, *logs in paths(seed)} for seed in range(n_paths)]
    for name, step in pd.DataFrame(steps).max().items():
        yield {"Path": name, "Largest move, in errors": f"{step:.2f}"}


def pairs() -> dict[str, Callable[[int], Design]]:
    """A second trait is only in right and wrong answers. A thin log has too many long scales."""
    return {
        " and ".join(pair): lambda seed, pair=pair: with_effects(seed, *pair)
        for pair in combinations(EFFECTS, 2)
        if pair[1] != "long_scales" or pair[0] not in ("second_trait", "thin_log")
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_table(coverage(EXPOSURES, 10))
    print_table(coverage(pairs(), 6))
    print_table(cliffs())
