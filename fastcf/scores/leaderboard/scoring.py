"""The users' scores on one task, with their noise."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from fastcf.arrays import Array, Floats, Rows, Singles
from fastcf.data.grouping import group, without_repeats
from fastcf.data.skills import Skills
from fastcf.scores.leaderboard.judges import Cards, WholePanel
from fastcf.scores.leaderboard.noise import Noise, effective_number, luck, resampled
from fastcf.scores.leaderboard.sheets import Tally
from fastcf.scores.leaderboard.tasks import Benchmark, Results, present
from fastcf.scores.leaderboard.two_way import linked_sets

_LEAST_DF = 8  # of one task among several. Marks are bounded, so a tiny one cannot swamp the rest


class UnlinkedJudgesError(ValueError):
    """A harsh judge cannot be told from a weak user."""


class TaskScores(NamedTuple):
    """By row, which is a user or a card."""

    scores: Floats
    noise: Noise
    skill_sums: Floats  # [row, skill]: of the shares, by the items' weights
    skill_weights: Floats
    n_answered: Array
    has_gaps: Array
    out_of: float
    n_left_out: int
    is_linked: bool = True

    def of_whole_panel(self, cards: Cards, marked: Rows, n_items: int, n_tasks: int) -> Self:
        """From cards to users, each of whom had the items in `marked`."""
        panel = WholePanel(cards, self.scores, self.noise, self.n_answered)
        return self._replace(
            scores=panel.means(self.scores[:, None])[:, 0],
            noise=panel.noise(n_tasks),
            skill_sums=panel.means(self.skill_sums),
            n_answered=marked.lengths,
            has_gaps=marked.lengths < n_items,
        )


class Examination:
    """Scores each task of one benchmark."""

    def __init__(self, benchmark: Benchmark, tags: Skills, is_ranked: Array) -> None:
        self._benchmark, self._tags, self._n_tasks = benchmark, tags, len(benchmark.tasks)
        # An item's passage is its first skill. One with none stands alone.
        by_item, tagged = tags.by_item, tags.by_item.lengths > 0
        passages = len(tags.names) + np.arange(by_item.n_rows)
        passages[tagged] = by_item.column[by_item.start[:-1][tagged]]
        self._passages = np.unique(passages, return_inverse=True)[1]
        # One task may have too few marks to show that users had different judges.
        self._judges_differ = False
        if next(iter(benchmark.tasks.values())).judge is not None and is_ranked.any():
            user, *_, judge = map(np.concatenate, zip(*benchmark.tasks.values(), strict=True))
            users, rows = _recoded(user[is_ranked[user]], len(is_ranked), False)
            self._judges_differ = not Cards.of(rows, judge[is_ranked[user]], len(users))[0].are_even

    def scores(self, results: Results, seed: int) -> tuple[Array, TaskScores]:
        """The codes of the users who have any of these results, and their scores."""
        is_whole = results is self._benchmark.tasks.get(None)  # and so has every code
        users, user = _recoded(results.user, len(self._benchmark.users), is_whole)
        items, item = _recoded(results.item, len(self._benchmark.items), is_whole)
        cards, card = None, user
        if results.judge is not None:
            cards, card = Cards.of(user, results.judge, len(users))
        if cards is None or (cards.are_even and not (self._judges_differ and cards.are_linked)):
            shape = len(users), len(items)
            tally = Tally.of(user, item, results.share, shape, may_leave_out=self._n_tasks == 1)
            found, marked = self._of_rows(tally, items, seed), tally.cells
        elif cards.are_linked:
            shape = len(cards.by_user.value), len(items)
            tally = Tally.of(card, item, results.share, shape, may_leave_out=False)
            marked = without_repeats(group(user, item, results.share, len(users), len(items)))
            found = self._of_rows(tally, items, seed)
            found = found.of_whole_panel(cards, marked, len(items), self._n_tasks)
        else:
            raise UnlinkedJudgesError
        if isinstance(marked, Rows) and (sets := linked_sets(marked, len(items))).any():
            found = found._replace(noise=found.noise.widened(_between(sets, seed)), is_linked=False)
        return users, found._replace(scores=found.scores.clip(0, 1))

    def _of_rows(self, tally: Tally, items: Array, seed: int) -> TaskScores:
        items, n_rows, n_skills = items[tally.items], len(tally.n_answered), len(self._tags.names)
        maxima, skills = self._benchmark.maxima[items], self._tags.by_item.select(items)
        scorer = tally.scorer(weights := maxima / maxima.sum())
        members = csr_array(
            (weights[skills.row], skills.column, skills.start), (len(items), n_skills)
        )

        clusters = np.arange(len(items))
        departures = [resampled(scorer, n_rows, weights, clusters, len(items), seed)]
        df = np.minimum(effective_number(weights, clusters), tally.n_answered) - 1
        df = df.clip(min=_LEAST_DF if self._n_tasks > 1 else 1)
        if 1 < len(np.unique(passages := self._passages[items])) < len(items):
            # Tasks may share passages, so all take the same draws of them.
            n_passages = self._passages.max() + 1
            departures.insert(0, resampled(scorer, n_rows, weights, passages, n_passages, 0))
            df = df.clip(max=max(effective_number(weights, passages) - 1, 1))
        # Users who have hardly differed yet may still differ on one more item (Agresti and Min).
        noise = Noise(departures, 0.5 / tally.n_answered**2, df, np.zeros(n_rows))
        if (misfit := scorer.misfit.astype(np.float32)).any():
            noise = noise.widened(misfit[:, None] * luck(n_rows, np.random.default_rng([seed, 1])))
        return TaskScores(
            scorer.sums(weights[:, None])[:, 0],
            noise,
            scorer.sums(members) if n_skills else np.zeros((n_rows, 0)),
            members.sum(axis=0),
            tally.n_answered,
            tally.has_gaps,
            maxima.sum(),
            int((~tally.items).sum()),
        )


def _recoded(codes: Array, size: int, has_all: bool) -> tuple[Array, Array]:
    """Those that are present, and each one's place among them."""
    is_present = np.ones(size, bool) if has_all else present(codes, size)
    places = codes if is_present.all() else (is_present.cumsum() - 1).astype(np.uint32)[codes]
    return np.flatnonzero(is_present), places


def _between(sets: Array, seed: int) -> Singles:
    """Departures so large that sets which share no item are never told apart."""
    sizes = np.bincount(sets)
    is_apart = 2 * sizes <= len(sets)  # most users' scores keep their own intervals
    return (luck(len(sizes), np.random.default_rng([seed, 2])) * is_apart[:, None])[sets]
