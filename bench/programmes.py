"""Simulated forms, surveys and ratings, with their truth."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, softmax
from scipy.stats import norm

_STEPS = ["threshold_1", "threshold_2", "threshold_3"]


def mixed_items(n_items: int, rng: np.random.Generator) -> pd.DataFrame:
    """Mostly multiple choice. Of every eight items, one has partial credit and one is graded."""
    kind = np.resize(["3pl"] * 3 + ["gpcm"] + ["3pl"] * 2 + ["2pl", "graded"], n_items)
    has_steps = np.isin(kind, ["gpcm", "graded"])[:, None]
    steps = rng.normal(0, 0.8, (n_items, 1)) + np.where(has_steps, [-1, 0, 1], [0, np.nan, np.nan])
    return pd.DataFrame(steps, columns=_STEPS).assign(
        discrimination=rng.lognormal(0.2, 0.25, n_items),
        guess=np.where(kind == "3pl", rng.uniform(0.12, 0.25, n_items), 0),
        graded=1 * (kind == "graded"),
        model=kind,
    )


def chances_of_reaching(items: pd.DataFrame, abilities: np.ndarray) -> np.ndarray:
    """[row, step], for one ability and one item in each row."""
    slope, guess, graded = items[["discrimination", "guess", "graded"]].to_numpy().T[:, :, None]
    logits = np.nan_to_num(slope * (abilities[:, None] - items[_STEPS].to_numpy()), nan=-100)
    chances = softmax(np.pad(logits, [(0, 0), (1, 0)]).cumsum(axis=1), axis=1)
    reach = np.where(graded > 0, expit(logits), 1 - chances.cumsum(axis=1)[:, :-1])
    reach[:, :1] = guess + (1 - guess) * reach[:, :1]
    return reach


def drawn_scores(items: pd.DataFrame, abilities: np.ndarray, rng: np.random.Generator) -> Any:
    return (rng.random((len(items), 1)) < chances_of_reaching(items, abilities)).sum(axis=1)


def sit(items: pd.DataFrame, abilities: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Everybody's marks on every item."""
    user, item = np.indices((len(abilities), len(items))).reshape(2, -1)
    score = drawn_scores(items.drop(columns="model").iloc[item], abilities[user], rng)
    return pd.DataFrame({"user_id": user, "item_id": items.index[item], "score": score})


def expected_total(items: pd.DataFrame, ability: float) -> float:
    return float(chances_of_reaching(items, np.full(len(items), ability)).sum())


class Years(NamedTuple):
    new: pd.DataFrame  # marks
    old: pd.DataFrame
    new_items: pd.DataFrame
    old_items: pd.DataFrame

    def true_score(self, total: float) -> float:
        """What a total on the new form is worth on the old one."""
        ability = brentq(lambda x: expected_total(self.new_items, x) - total, -9, 9)
        return expected_total(self.old_items, ability)


NEW_COHORT, DRIFTED = (0.3, 1.1), 29


def two_years(seed: int, n_users: int = 4000, drift: Any = 0.0) -> Years:
    """Forms of 40 items that share 13. A number is one anchor's drift, and an array every one's."""
    rng = np.random.default_rng(seed)
    items = mixed_items(67, rng)
    old, new = items.iloc[:40], items.iloc[27:].copy()
    if np.ndim(drift):
        new.loc[27:39, _STEPS] += np.asarray(drift)[:, None]
    else:
        new.loc[DRIFTED, _STEPS] += drift
    abilities = rng.normal(*NEW_COHORT, n_users), rng.normal(size=n_users)
    return Years(sit(new, abilities[0], rng), sit(old, abilities[1], rng), new, old)


class Survey(NamedTuple):
    marks: pd.DataFrame
    users: pd.DataFrame  # ability, side, school, weight, zone and half
    items: pd.DataFrame


SIDE_GAP = 0.4


def survey(seed: int, n_schools: int = 100, size: int = 20, between: float = 0.2) -> Survey:
    """Each side's abilities have variance 1, of which schools make the share `between`.

    Able schools and able pupils are sampled more often, and weigh less.
    """
    rng, n_users = np.random.default_rng(seed), n_schools * size
    of_school, of_pupil = rng.normal(0.4, 1, n_schools), rng.normal(0.3, 1, n_users)
    school, side = np.arange(n_users) // size, rng.integers(2, size=n_users)
    ability = (
        np.sqrt(between) * of_school[school] + np.sqrt(1 - between) * of_pupil + SIDE_GAP * side
    )
    users = pd.DataFrame({
        "ability": ability,
        "side": np.array(["a", "b"])[side],
        "school": school,
        "weight": 25 * np.exp(-0.4 * of_school[school] * (between > 0) - 0.3 * of_pupil),
        "zone": school // 2,
        "half": school % 2,
    }).rename_axis("user_id")  # fmt: skip
    items = mixed_items(16, rng).assign(guess=0.0)
    return Survey(sit(items, ability, rng), users, items)


def true_population(cut: float) -> pd.DataFrame:
    """Of a `survey`, by side."""
    mean = np.array([0, SIDE_GAP])
    columns = {"mean": mean, "sd": 1.0, "percentile_25": mean + norm.ppf(0.25), "gap": mean}
    return pd.DataFrame(columns | {f"above_{cut:g}": norm.sf(cut - mean)}, ["a", "b"])


class Rated(NamedTuple):
    marks: pd.DataFrame
    ability: np.ndarray
    severity: np.ndarray


def rated(
    n_users: int,
    n_raters: int,
    n_items: int,
    n_each: int,
    *,
    essay_luck: float = 0.0,
    halo: float = 0.0,
    by_item: bool = False,
    seed: int = 0,
) -> Rated:
    """`n_each` raters give marks from 0 to 3 on all of a user's items, or on each `by_item`.

    Abilities have a standard deviation of 1, and severities 0.6. `essay_luck` is that of a user's
    day on an item, and `halo` that of a rater's impression of a user.
    """
    rng = np.random.default_rng(seed)
    ability, severity = rng.normal(size=n_users), rng.normal(0, 0.6, n_raters)
    user, item, turn = np.indices((n_users, n_items, n_each)).reshape(3, -1)
    gaps = rng.integers(1, max(n_raters // n_each, 1) + 1, (n_users, n_items, n_each))
    teams = (rng.integers(n_raters, size=(n_users, n_items, 1)) + gaps.cumsum(axis=2)) % n_raters
    rater = teams[user, item * by_item, turn]
    level = ability[user] - (severity - severity.mean())[rater]
    level += essay_luck * rng.normal(size=(n_users, n_items))[user, item]
    level += halo * rng.normal(size=teams.shape)[user, item * by_item, turn]
    steps = rng.normal(0, 0.4, (n_items, 1)) + np.array([-1.3, 0, 1.3])
    items = pd.DataFrame(steps, columns=_STEPS).assign(discrimination=1.3, guess=0.0, graded=0)
    score = drawn_scores(items.iloc[item], level, rng)
    names = "R" + pd.Series(rater).astype(str).str.zfill(5)
    marks = pd.DataFrame({"user_id": user, "item_id": item, "rater": names, "score": score})
    return Rated(marks, ability, severity - severity.mean())
