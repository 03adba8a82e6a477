"""A table of marks as tasks, and the users' scores on each."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.frames import as_frame, split_pairs
from fastcf.data.ids import Vocabulary
from fastcf.data.labels import unified
from fastcf.data.responses import Responses
from fastcf.data.skills import Skills
from fastcf.data.tasks import told_apart
from fastcf.scores.leaderboard.judges import Cards, WholePanel
from fastcf.scores.leaderboard.noise import Noise, effective_number, luck, resampled
from fastcf.scores.leaderboard.sheets import Tally

_USERS_FOR_MAXIMA = 30
_NO_TASK = "(none)"


class Results(NamedTuple):
    """An entry for each mark."""

    user: Array
    item: Array
    share: Array  # from 0, which stands for the `floor`, to 1
    judge: Array | None

    def take(self, marks: Array) -> Self:
        judge = None if self.judge is None else self.judge[marks]
        return type(self)(self.user[marks], self.item[marks], self.share[marks], judge)


class Benchmark(NamedTuple):
    users: Vocabulary
    items: Vocabulary
    maxima: Floats  # by item
    floor: float  # 0, or the worst penalty as a share of its item's maximum
    tasks: dict[Any, Results]

    @classmethod
    def of(cls, marks: Any) -> Self:
        frame, task = as_frame(marks), None
        if "task" in frame:
            task = unified(frame["task"], "tasks").astype(object).replace("", None).fillna(_NO_TASK)
            ids = split_pairs(frame)[1]
            frame = frame.assign(**{str(ids.name): told_apart(task, ids), "task": task})
        responses, share, maxima = _shares(frame)
        if len(responses.items) < 2:
            raise ValueError("A leaderboard needs at least two items, to tell how much they vary.")
        if floor := min(float(share.min()), 0):
            share = (share - floor) / (1 - floor)
        judge = responses.raters[1] if responses.raters and responses.has_raters else None
        results = Results(responses.user, responses.item, share, judge)
        tasks = {None: results}
        if task is not None:
            names, code = Vocabulary.of(responses.details["task"])
            parts = np.split(np.argsort(code, kind="stable"), np.bincount(code).cumsum()[:-1])
            tasks = dict(zip(names.ids, map(results.take, parts), strict=True))
        return cls(responses.users, responses.items, maxima, floor, tasks)


def _shares(frame: pd.DataFrame) -> tuple[Responses, Array, Floats]:
    """With each mark as a share of its maximum, and each item's maximum."""
    is_plain = "correct" in frame and not {"score", "max_score"} & set(frame)
    if is_plain and not frame["correct"].hasnans:
        responses = Responses.of_answers(frame)  # in an eighth of the memory
        return responses, responses.score, np.ones(len(responses.items))
    responses = Responses.of_marks(frame, blanks=True)
    responses = responses.where(~responses.is_blank)
    responses.refuse_codes()
    maxima = responses.limits[1]
    is_guessed = np.isnan(responses.stated_maximum).any() and np.ptp(maxima) > 0
    if is_guessed and len(responses.users) < _USERS_FOR_MAXIMA:
        raise ValueError(
            "So few users do not show what each item is out of. Add a column max_score."
        )
    return responses, (responses.score / responses.maximum).clip(max=1), maxima


def present(codes: Array, size: int) -> Array:
    is_present = np.zeros(size, bool)
    is_present[codes] = True
    return is_present


class TaskScores:
    """Of the users who have any of these results, in the order of their codes."""

    def __init__(self, results: Results, benchmark: Benchmark, tags: Skills, seed: int) -> None:
        is_whole = results is benchmark.tasks.get(None)  # and so has every code
        self.users, user = _recoded(results.user, len(benchmark.users), is_whole)
        items, item = _recoded(results.item, len(benchmark.items), is_whole)
        cards, row = None, user
        if results.judge is not None:
            cards, card = Cards.of(user, results.judge, len(self.users))
            cards, row = (None, user) if cards.are_even else (cards, card)
        if cards is not None:
            cards.refuse_unlinked()
        n_rows = len(self.users) if cards is None else len(cards.by_user.value)
        tally = Tally.of(row, item, results.share, (n_rows, len(items)))
        self.items, self.n_left_out = items[tally.items], int((~tally.items).sum())
        self.out_of = benchmark.maxima[self.items].sum()
        weights = benchmark.maxima[self.items] / self.out_of
        scorer, skills = tally.scorer(weights), tags.by_item.select(self.items)

        self.scores = scorer.sums(weights[:, None])[:, 0]
        members = csr_array(
            (weights[skills.row], skills.column, skills.start), (len(weights), len(tags.names))
        )
        self.skill_weights, self.skill_sums = members.sum(axis=0), np.zeros((n_rows, 0))
        if len(tags.names):
            self.skill_sums = scorer.sums(members)

        clusters, single = _clusters(skills, len(tags.names)), np.arange(len(weights))
        ways = [single] if clusters.max() == single[-1] else [clusters, single]
        departures = [resampled(scorer, n_rows, weights, each, seed) for each in ways]
        self.is_linked = not (sets := tally.linked_sets()).any()
        if (misfit := scorer.misfit).any() or not self.is_linked:
            rng = np.random.default_rng([seed, 1])
            more = luck(n_rows, rng) * misfit[:, None].astype(np.float32) + _between(sets, rng)
            departures = [each + more for each in departures]
        self.n_answered, self.has_gaps = tally.n_answered, tally.has_gaps
        df = np.minimum(effective_number(weights, clusters), self.n_answered) - 1
        # Users who have hardly differed yet may still differ on one more item (Agresti and Min).
        self.noise = Noise(departures, 0.5 / self.n_answered**2, df.clip(min=1))
        if cards is not None:
            panel = WholePanel(cards, self.scores, self.noise)
            self.scores, self.noise = panel.means(self.scores[:, None])[:, 0], panel.noise()
            self.skill_sums = panel.means(self.skill_sums)
            is_used = tally.items[item]
            pairs = np.unique(user[is_used].astype(np.int64) * len(items) + item[is_used])
            self.n_answered = np.bincount(pairs // len(items))
            self.has_gaps = np.bincount(cards.by_user.row, tally.has_gaps) > 0
        self.scores = self.scores.clip(0, 1)


def _recoded(codes: Array, size: int, has_all: bool) -> tuple[Array, Array]:
    """Those that are present, and each one's place among them."""
    is_present = np.ones(size, bool) if has_all else present(codes, size)
    places = codes if is_present.all() else (is_present.cumsum() - 1).astype(np.uint32)[codes]
    return np.flatnonzero(is_present), places


def _clusters(skills: Rows, n_skills: int) -> Array:
    """Each item's first skill. An item with none stands alone, as all do if one skill has all."""
    clusters, tagged = n_skills + np.arange(skills.n_rows), skills.lengths > 0
    clusters[tagged] = skills.column[skills.start[:-1][tagged]]
    clusters = np.unique(clusters, return_inverse=True)[1]
    return clusters if clusters.any() else np.arange(skills.n_rows)


def _between(sets: Array, rng: np.random.Generator) -> Array:
    """Departures so large that sets which share no item are never told apart."""
    sizes = np.bincount(sets)
    is_apart = 2 * sizes <= len(sets)  # most users' scores keep their own intervals
    return (luck(len(sizes), rng) * is_apart[:, None])[sets]
