"""The leaderboard's table."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from fastcf.arrays import Array, Floats
from fastcf.checks import check_choice, check_number, warn
from fastcf.data.ids import UNSEEN, listed
from fastcf.data.skills import Skills
from fastcf.numerics import wilson_interval
from fastcf.scores.leaderboard.noise import Noise, surely_apart
from fastcf.scores.leaderboard.scoring import Examination, TaskScores, UnlinkedJudgesError
from fastcf.scores.leaderboard.tasks import Benchmark, present

COLUMNS = [
    *("score", "low", "high", "rank", "rank_low", "rank_high", "gap", "gap_low", "gap_high"),
    *("n_items", "items_to_settle"),
]
_FOR_POWER = stats.norm.ppf(0.975) + stats.norm.ppf(0.8)


def leaderboard(
    marks: Any,
    baseline: Any = None,
    skills: Any = None,
    *,
    average: str = "tasks",
    settle: float = 0.01,
) -> pd.DataFrame:
    """Rank users, such as language models, by their share of the marks.

    The 95% intervals say what would happen on other items of the same tasks. Several samples of an
    item count as one item, with their mean mark. Where users had different raters, each score is
    for the whole panel.

    Parameters
    ----------
    marks : DataFrame[user_id, item_id, correct or score]
        With a column `task`, each task gets a column of scores. Whoever lacks one has no rank.
    baseline : a user's id, optional
        Gaps are from this user, and by default from the best who has a usual number of items.
    skills : DataFrame[item_id, skill], optional
        Passages, or other sets of items. Each is resampled whole, and gets a column of scores.
    average : {"tasks", "items"}
        Whether each task counts alike, or by its marks.
    settle : float
        A gap, as a share of the marks. `items_to_settle` is how many items would show a true gap of
        this size from the best, or from the baseline, four times in five.

    Returns
    -------
    DataFrame, by user id, best first
        `score`, `low`, `high`; `rank`, `rank_low`, `rank_high`; `gap`, `gap_low`, `gap_high`;
        `n_items` and `items_to_settle`; and with a baseline, `verdict`. The intervals of ranks, and
        of gaps from the best, all hold at once, since the best was picked from among many.

    Examples
    --------
    >>> from fastcf import simulate
    >>> board = leaderboard(simulate(8, 500, 4000, random_state=0).responses)
    >>> board["rank"].tolist()[:3]
    [1, 2, 3]
    """
    check_number("settle", settle, 1e-6, 1)
    check_choice("average", average, ["tasks", "items"])
    benchmark = Benchmark.of(marks)
    tags, ids = Skills.among(skills, benchmark.items), benchmark.users.ids.rename("user_id")
    is_ranked = _have_every_task(benchmark)
    place = None if baseline is None else _place(baseline, benchmark, is_ranked)

    total, by_task = _over_tasks(benchmark, tags, is_ranked, average)
    total.warn_of_gaps(ids)

    table = pd.DataFrame(np.nan, ids, COLUMNS)
    if total.noise is not None:
        figures = total.scores / total.weight, total.noise.scaled(1 / total.weight)
        span = 1 - benchmark.floor
        table = _ranking(*figures, total.n_items[is_ranked], place, settle / span)
        table[["score", "low", "high", "gap", "gap_low", "gap_high"]] *= span
        table[["score", "low", "high"]] += benchmark.floor
        table = table.set_axis(ids[is_ranked]).reindex(ids)
    table["n_items"] = total.n_items
    if baseline is not None:
        table["verdict"] = _verdicts(table, ids[is_ranked][place], settle)
    by_skill = np.where(_has_answered(benchmark, tags), total.by_skill(), np.nan)
    parts = {"task": by_task if len(by_task) > 1 else {}}
    parts["skill"] = dict(zip(tags.names.ids, by_skill.T, strict=True))
    for kind, columns in parts.items():
        names = [f"{name} ({kind})" if name in table else name for name in columns]
        shares = np.reshape(list(columns.values()), (len(names), len(ids))).T
        table = table.join(
            pd.DataFrame(benchmark.floor + (1 - benchmark.floor) * shares, ids, names)
        )
    return table.sort_values("rank", kind="stable")


def _have_every_task(benchmark: Benchmark) -> Array:
    ids = benchmark.users.ids
    if len(benchmark.tasks) == 1:
        return np.ones(len(ids), bool)
    has = np.array([present(results.user, len(ids)) for results in benchmark.tasks.values()])
    if not has.all():
        rarest = has.sum(axis=1).argmin()
        warn(
            f"{(~has.all(axis=0)).sum():,} of {len(ids):,} users lack a task, as "
            f"{ids[~has[rarest]].tolist()[0]!r} lacks {list(benchmark.tasks)[rarest]!r}, so they "
            "have no overall score or rank. To rank them too, leave such tasks out."
        )
    return np.asarray(has.all(axis=0))


def _place(baseline: Any, benchmark: Benchmark, is_ranked: Array) -> int:
    """Among the users who are ranked."""
    (code,), ids = benchmark.users.encode(listed([baseline], "baseline")), benchmark.users.ids
    if code == UNSEEN:
        raise ValueError(
            f"The baseline {baseline!r} is not among the users, such as {ids[:3].tolist()}."
        )
    if not is_ranked[code]:
        raise ValueError(
            f"The baseline {baseline!r} lacks a task, so it has no score to compare with."
        )
    return int(is_ranked[:code].sum())


def _over_tasks(
    benchmark: Benchmark, tags: Skills, is_ranked: Array, average: str
) -> tuple["_Total", dict[Any, Floats]]:
    """Those who lack a task have no part in the others' figures."""
    examination = Examination(benchmark, tags, is_ranked)
    total, by_task = _Total(len(is_ranked), len(tags.names)), {}
    for seed, (name, results) in enumerate(benchmark.tasks.items()):
        by_task[name], parts = np.full(len(is_ranked), np.nan), {True: results}
        if not is_ranked.all() and not (is_theirs := is_ranked[results.user]).all():
            parts = {True: results.take(is_theirs), False: results}
        for is_counted, part in parts.items():
            if not len(part.user):
                continue
            try:
                users, task = examination.scores(part, seed)
            except UnlinkedJudgesError:
                if not is_counted:
                    continue
                raise ValueError(
                    f"The users had different raters{f' on the task {name!r}' * (name is not None)}"
                    ", and too few had two or more to tell a harsh rater from a weak user. Have "
                    "more of them judged by several, or leave the raters out if they mark alike."
                ) from None
            is_own = is_ranked[users] == is_counted
            by_task[name][users[is_own]] = task.scores[is_own]
            total.add(users, task, is_own, is_counted * (1 if average == "tasks" else task.out_of))
    return total, by_task


class _Total:
    """Weighted sums over the tasks. The scores and their noise are of the ranked users."""

    def __init__(self, n_users: int, n_skills: int) -> None:
        self.weight, self.scores = 0.0, np.zeros(1)
        self.noise: Noise | None = None
        self.n_items, self._has_gaps = np.zeros(n_users, int), np.zeros(n_users, bool)
        self._skill_sums, self._skill_weights = np.zeros((2, n_users, n_skills))
        self._n_left_out, self._is_linked = 0, True

    def add(self, users: Array, task: TaskScores, is_own: Array, weight: float) -> None:
        """The weight is 0 for users who are not ranked."""
        users = users[is_own]
        self.n_items[users] += task.n_answered[is_own]
        self._skill_sums[users] += task.out_of * task.skill_sums[is_own]
        self._skill_weights[users] += task.out_of * task.skill_weights
        if weight:
            self.weight, self.scores = self.weight + weight, self.scores + weight * task.scores
            noise = task.noise.scaled(weight)
            self.noise = noise if self.noise is None else self.noise.plus(noise)
            self._has_gaps[users] |= task.has_gaps
            self._n_left_out += task.n_left_out
            self._is_linked &= task.is_linked

    def by_skill(self) -> Floats:
        return (self._skill_sums / np.where(self._skill_weights, self._skill_weights, np.nan)).clip(
            0, 1
        )

    def warn_of_gaps(self, ids: pd.Index) -> None:
        if not self._has_gaps.any():
            return
        outcome = "Their scores allow for how hard the others found those items."
        if self._n_left_out:
            outcome = f"All are compared without those {self._n_left_out:,}."
        if not self._is_linked:
            outcome += " Some users share no item with the others, so they cannot be ranked apart."
        lacking = ids[self._has_gaps].tolist()
        warn(f"{len(lacking):,} users, such as {lacking[0]!r}, lack some items. {outcome}")


def _ranking(
    scores: Floats, noise: Noise, n_items: Array, baseline: int | None, settle: float
) -> pd.DataFrame:
    n_users = len(scores)
    best = int(np.where(n_items >= np.median(n_items) / 2, scores, -1).argmax())
    best = best if baseline is None else baseline
    n_pairs = max(n_users * (n_users - 1) // 2, 1)
    alone, together = noise.quantiles(0.025), noise.quantiles(0.025 / n_pairs)  # by Bonferroni
    ahead, behind = surely_apart(scores, noise, together)

    errors = noise.select(slice(best, best + 1)).of_gaps(noise)[0] * (np.arange(n_users) != best)
    quantiles = together if baseline is None else alone
    gaps, reach = scores - scores[best], np.maximum(quantiles, quantiles[best]) * errors
    # As many coin flips as would vary as much as each score does (Korn and Graubard).
    of_one = scores * (1 - scores)
    variances = np.maximum(noise.variances, 8 * of_one * noise.own)
    n_flips = (of_one + 1e-9) / (variances + 1e-9 * np.sqrt(2 * noise.own))
    # A filled score may be 0 or 1 and still vary.
    at_an_end = np.minimum(n_items, 1 / (spread := np.sqrt(noise.variances) + 1e-12))
    n_flips = np.where(of_one < spread / 2, at_an_end, n_flips)
    columns = [
        *(scores, *wilson_interval(scores, n_flips, alone)),
        *(stats.rankdata(-scores.round(9), "min").astype(int), 1 + ahead, n_users - behind),
        *(gaps, (gaps - reach).clip(-1), (gaps + reach).clip(max=1)),
        *(n_items, _items_to_settle(n_items, errors, noise.lasting + noise.lasting[best], settle)),
    ]
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))


def _items_to_settle(n_items: Array, errors: Floats, lasting: Floats, settle: float) -> Array:
    """Infinite where the judges' taste, or the gaps, leave more doubt than any items could end."""
    lasting = np.minimum(lasting, errors**2)
    room = (settle / _FOR_POWER) ** 2 - lasting
    needed = np.where(
        room > 0, np.ceil(n_items * (errors**2 - lasting) / room.clip(min=1e-300)), np.inf
    )
    return needed.astype(int) if (room > 0).all() else needed


def _verdicts(table: pd.DataFrame, baseline: Any, settle: float) -> Array:
    low, high = table["gap_low"], table["gap_high"]
    words = {
        "baseline": table.index == baseline,
        "lacks a task": low.isna(),
        "better": low > 0,
        "worse": high < 0,
        "about the same": (low > -settle) & (high < settle),
    }
    return np.select(list(words.values()), list(words), "too close to tell")


def _has_answered(benchmark: Benchmark, tags: Skills) -> Array:
    """[user, skill]."""
    has = np.zeros((len(benchmark.users), len(tags.names)), bool)
    for results in benchmark.tasks.values() if len(tags.names) else ():
        of_marks = tags.by_item.select(results.item)
        has[results.user[of_marks.row], of_marks.column] = True
    return has
