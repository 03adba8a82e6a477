"""Synthetic logs, with the parameters that made them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from fastcf.arrays import Array, Floats
from fastcf.checks import check_count, check_memory, check_number

_ANSWERS_AT_ONCE = 1_000_000
_DAY = 86_400  # seconds
_MOST_LEARNED = 3.0  # in ability


class Simulation(NamedTuple):
    """A simulated log and its truth."""

    responses: pd.DataFrame  # user_id, item_id, correct, in random order; or with time, in order
    users: pd.DataFrame  # ability, by user id
    items: pd.DataFrame  # discrimination, difficulty and guess, by item id
    skills: pd.DataFrame  # item_id, skill


def simulate(
    n_users: int = 1000,
    n_items: int = 200,
    n_answers: int | None = None,
    *,
    guess: float = 0.0,
    discrimination_sd: float = 0.3,
    unevenness: float = 1.0,
    n_skills: int = 1,
    skill_sd: float = 0.6,
    targeting: float = 0.0,
    learning: float = 0.0,
    forgetting: float = 0.0,
    random_state: Any = None,
) -> Simulation:
    """Simulate a log in which no user answers an item twice.

    P(correct) = guess + (1 - guess) * sigmoid(discrimination * (ability - difficulty)), with
    standard normal abilities and difficulties.

    Parameters
    ----------
    n_users, n_items : int
    n_answers : int, optional
        By default a fifth of all pairs, up to 100 a user.
    guess : float
    discrimination_sd : float
        Spread of the log discriminations; 0 gives the Rasch model.
    unevenness : float
        Spread of the users' log activity and the items' log popularity; 0 makes all alike.
    n_skills : int
        Each item tests one skill.
    skill_sd : float
        With several skills, how far a user's ability in one strays from their overall ability.
    targeting : float
        From 0 to below 1: how closely the items that users are given follow their ability.
    learning : float
        How much an answer first adds to the user's ability in its skill. The gains level off at 3
        in all. `users` has the abilities before any learning.
    forgetting : float
        The rate a day at which practice fades, exponentially. With this or `learning`, the answers
        come in sittings of about ten, days apart, and the log has a column `time`, in seconds.
    random_state : int, optional

    Returns
    -------
    Simulation
        A named tuple of the frames `responses`, `users`, `items` and `skills`.

    Examples
    --------
    >>> simulate(50, 20, 400, random_state=0).responses.shape
    (400, 3)
    """
    n_pairs = check_count("n_users", n_users) * check_count("n_items", n_items)
    if n_answers is None:
        n_answers = max(min(n_pairs // 5, 100 * n_users), 1)
    check_count("n_answers", n_answers, high=min(n_pairs, 2**31 - 1))
    check_count("n_skills", n_skills)
    check_number("guess", guess, high=1)
    check_number("discrimination_sd", discrimination_sd, high=10)
    check_number("unevenness", unevenness, high=10)
    check_number("skill_sd", skill_sd)
    check_number("targeting", targeting, high=1)
    check_number("learning", learning, high=10)
    check_number("forgetting", forgetting)
    is_timed = learning > 0 or forgetting > 0
    check_memory(
        (80 if is_timed else 40) * n_answers + 16 * n_users * (n_skills + 3) + 80 * n_items,
        "This simulation",
    )

    rng = np.random.default_rng(random_state)
    ability, difficulty = rng.normal(size=n_users), rng.normal(size=n_items)
    discrimination = rng.lognormal(0, discrimination_sd, n_items)
    skill = rng.integers(n_skills, size=n_items)
    by_skill = ability[:, None] + (n_skills > 1) * rng.normal(0, skill_sd, (n_users, n_skills))
    counts = _activity(rng.lognormal(0, unevenness, n_users), n_answers, n_items, rng)
    popularity = rng.lognormal(0, unevenness, n_items)
    items = _choose_items(counts, popularity, ability, difficulty, targeting, rng)

    order = rng.permutation(n_answers)
    users, items = np.repeat(np.arange(n_users, dtype=np.int32), counts)[order], items[order]
    del order
    if is_timed:
        users, items, time = _schedule(users, items, rng)
        gain = learned(users, skill[items], time, learning, forgetting)
    correct = np.empty(n_answers, np.int8)
    for first in range(0, n_answers, _ANSWERS_AT_ONCE):
        part = slice(first, first + _ANSWERS_AT_ONCE)
        u, i = users[part], items[part]
        level = by_skill[u, skill[i]] + (gain[part] if is_timed else 0)
        known = expit(discrimination[i] * (level - difficulty[i]))
        correct[part] = rng.random(len(u)) < guess + (1 - guess) * known

    responses = {"user_id": users.astype(int), "item_id": items.astype(int), "correct": correct}
    if is_timed:
        responses["time"] = time
    parameters = {"discrimination": discrimination, "difficulty": difficulty, "guess": float(guess)}
    return Simulation(
        pd.DataFrame(responses, copy=False),
        pd.DataFrame({"ability": ability}).rename_axis("user_id"),
        pd.DataFrame(parameters).rename_axis("item_id"),
        pd.DataFrame({"item_id": np.arange(n_items), "skill": skill}),
    )


def learned(users: Array, skills: Array, time: Array, learning: float, forgetting: float) -> Floats:
    """The ability gained before each answer. The rows are in the order of time."""
    pair = users.astype(np.int64) * (skills.max() + 1) + skills
    order = np.argsort(pair, kind="stable")
    follows = np.append(np.diff(pair[order]) == 0, False)  # whether the next is of the same pair
    practice, at = np.zeros(len(order)), np.flatnonzero(follows & ~np.roll(follows, 1))
    while len(at):  # every pair's second answer, then every third, and so on
        before, now = order[at], order[at + 1]
        kept = np.exp(-forgetting * (time[now] - time[before]) / _DAY)
        practice[now] = (practice[before] + 1) * kept
        at = at[follows[at + 1]] + 1
    return -_MOST_LEARNED * np.expm1(-learning * practice / _MOST_LEARNED)


def _schedule(users: Array, items: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """The answers in the order of time, and their times: half a minute apart, or about two days."""
    by_user, counts = np.argsort(users, kind="stable"), np.bincount(users)
    firsts = (np.cumsum(counts) - counts)[counts > 0]
    is_break = rng.random(len(users)) < 0.1
    is_break[firsts] = True
    gaps = (1 + rng.exponential(np.where(is_break, 2 * _DAY, 30))).astype(np.int64)
    time = np.cumsum(gaps)
    time -= (time - gaps)[firsts].repeat(counts[counts > 0])
    order = np.argsort(time, kind="stable")
    return users[by_user[order]], items[by_user[order]], time[order]


def _activity(weights: Floats, n_answers: int, n_items: int, rng: np.random.Generator) -> Array:
    """Each user's number of answers: at most `n_items`, and at least one where there are enough."""
    counts = np.full(len(weights), int(n_answers >= len(weights)))
    while left := n_answers - counts.sum():
        room = weights * (counts < n_items)
        share = left * room / room.sum()
        whole = share.astype(int)
        counts += whole if whole.any() else rng.multinomial(left, share / left)
        counts = np.minimum(counts, n_items)
    return counts


def _choose_items(
    counts: Array,
    popularity: Floats,
    ability: Floats,
    difficulty: Floats,
    targeting: float,
    rng: np.random.Generator,
) -> Array:
    """Distinct items for each user in turn, by popularity and by nearness to the user's level."""
    n_levels = 32 if targeting else 1
    level = np.argsort(np.argsort(ability)) * n_levels // len(ability)
    items = np.empty(counts.sum(), np.int32)
    starts = np.cumsum(counts) - counts
    for group in np.unique(level):
        members = np.flatnonzero(level == group)
        gap = difficulty - ability[members].mean()
        pull = np.minimum(targeting / (1 - targeting) * gap**2 / 2, 30)
        weights = popularity * np.exp(-pull)
        cumulative = np.cumsum(weights)
        for user in members:
            items[starts[user] :][: counts[user]] = _draw(counts[user], weights, cumulative, rng)
    return items


def _draw(count: int, weights: Floats, cumulative: Floats, rng: np.random.Generator) -> Array:
    """A weighted sample without replacement, at a cost that follows its size while it is small."""
    if 8 * count < len(weights):
        drawn = pd.unique(cumulative.searchsorted(rng.random(2 * count) * cumulative[-1]))
        if len(drawn) >= count:
            return drawn[:count]
    return np.argpartition(rng.exponential(size=len(weights)) / weights, count - 1)[:count]
