"""Scores, ranks and gaps, with intervals from a paired bootstrap of the items."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats
from scipy.sparse import csr_array

from fastcf.arrays import Array, Floats, Singles
from fastcf.checks import check_memory, check_number, warn
from fastcf.data.frames import as_frame
from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.data.responses import Responses
from fastcf.data.skills import Skills
from fastcf.kernels.bootstrap.counts import bootstrap_counts
from fastcf.kernels.runtime.threads import even_spans, thread_count
from fastcf.numerics import wilson_interval

_N_RESAMPLES, _CELLS_AT_ONCE = 1000, 2_000_000
_FOR_POWER = stats.norm.ppf(0.975) + stats.norm.ppf(0.8)


def leaderboard(
    marks: Any, baseline: Any = None, skills: Any = None, *, settle: float = 0.01
) -> pd.DataFrame:
    """Rank users, such as language models, by their share of the marks.

    The 95% intervals say what would happen on other items of the same kind. Several samples of an
    item count as one item, with their mean mark.

    Parameters
    ----------
    marks : DataFrame[user_id, item_id, correct or score]
    baseline : a user's id, optional
        Gaps are from this user, and by default from the best.
    skills : DataFrame[item_id, skill], optional
        Tasks or passages. Each is resampled whole, and gets a column of scores.
    settle : float
        A gap, as a share of the marks. `items_to_settle` is how many items would show a true gap of
        this size from the best, or from the baseline, four times in five.

    Returns
    -------
    DataFrame, by user id, best first
        `score`, `low`, `high`; `rank`, `rank_low`, `rank_high`; `gap`, `gap_low`, `gap_high`;
        `n_items` and `items_to_settle`. The intervals of ranks, and of gaps from the best, all hold
        at once, since the best was picked from among many.

    Examples
    --------
    >>> from fastcf import simulate
    >>> board = leaderboard(simulate(8, 500, 4000, random_state=0).responses)
    >>> board["rank"].tolist()[:3]
    [1, 2, 3]
    """
    check_number("settle", settle, 1e-6, 1)
    results = _Results.of(marks).like_with_like()
    tags = Skills.among(skills, results.items)
    shares, weights, users = results.shares, results.weights, results.users
    scores = results.means(weights[:, None])[:, 0]
    best = int(scores.argmax()) if baseline is None else _position(baseline, users)

    clusters = _clusters(tags, len(weights))
    n_clusters = (
        1 / (np.bincount(clusters, weights) ** 2).sum()
    )  # of equal size, to the same effect
    df = max(n_clusters - 1, 1)
    departures = _resampled(shares, scores, weights, clusters) * np.float32(
        np.sqrt(n_clusters / df)
    )
    variances = np.einsum("ur,ur->u", departures, departures).astype(float)
    # Two users who have hardly differed yet may still differ on one more item (Agresti and Min).
    unseen = (1 / results.n_answered**2) / 2

    def gap_errors(some: slice) -> Floats:
        shared = departures[some] @ departures.T
        return np.sqrt(((variances + unseen)[some, None] + variances + unseen - 2 * shared).clip(0))

    n_pairs = max(len(users) * (len(users) - 1) // 2, 1)
    alone, together = stats.t.isf([0.025, 0.025 / n_pairs], df)  # the second is Bonferroni's
    surely_behind, surely_ahead = np.empty((2, len(users)), int)
    for span in even_spans(len(users), max(_CELLS_AT_ONCE // len(users), 1)):
        some = slice(*span)
        lead, reach = scores[some, None] - scores, together * gap_errors(some)
        surely_behind[some], surely_ahead[some] = (
            (lead < -reach).sum(axis=1),
            (lead > reach).sum(axis=1),
        )

    errors = gap_errors(slice(best, best + 1))[0] * (np.arange(len(users)) != best)
    gaps, reach = scores - scores[best], (together if baseline is None else alone) * errors
    # Korn and Graubard's: the answers count as the number of coin flips that would vary as much.
    scores_within = scores.clip(0, 1)
    n_flips = (scores_within * (1 - scores_within) + 1e-9) / (variances + 1e-9 / results.n_answered)
    low, high = wilson_interval(scores_within, n_flips, alone)
    n_needed = np.ceil(results.n_answered * (_FOR_POWER * errors / settle) ** 2).astype(int)
    table = pd.DataFrame({
        "score": scores_within, "low": low, "high": high,
        "rank": stats.rankdata(-scores.round(9), "min").astype(int),
        "rank_low": 1 + surely_behind, "rank_high": len(users) - surely_ahead,
        "gap": gaps, "gap_low": (gaps - reach).clip(-1), "gap_high": (gaps + reach).clip(max=1),
        "n_items": results.n_answered,
        "items_to_settle": n_needed,
    }, users.ids.rename("user_id"))  # fmt: skip
    if skills is not None:
        names = [f"{name} (skill)" if name in table else name for name in tags.names.ids]
        table = table.join(pd.DataFrame(results.by_skill(tags), table.index, names))
    return table.sort_values("rank", kind="stable")


class _Results(NamedTuple):
    users: Vocabulary
    items: Vocabulary
    shares: Singles  # [user, item]
    is_answered: Array
    weights: Floats  # each item's share of all the marks

    @classmethod
    def of(cls, marks: Any) -> Self:
        frame = as_frame(marks)
        if (
            "correct" in frame
            and "max_score" not in frame
            and "score" not in frame
            and not frame["correct"].hasnans
        ):
            responses = Responses.of_answers(frame)  # in an eighth of the memory
            earned, maxima = responses.score, np.ones(len(responses.items))
        else:
            responses = Responses.of_marks(frame, blanks=True)
            responses = responses.where(~responses.is_blank)
            responses.refuse_codes()
            earned, maxima = responses.share, responses.limits[1]
        shape = len(responses.users), len(responses.items)
        if shape[1] < 2:
            raise ValueError("A leaderboard needs at least two items, to tell how much they vary.")
        check_memory(9 * shape[0] * shape[1], "This leaderboard")
        sums, counts = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        for span in even_spans(len(responses), _CELLS_AT_ONCE):
            rows = slice(*span)
            cells = responses.user[rows].astype(np.intp) * shape[1] + responses.item[rows]
            np.add.at(sums.ravel(), cells, earned[rows].astype(np.float32))
            np.add.at(counts.ravel(), cells, np.float32(1))
        np.divide(sums, counts, out=sums, where=(is_answered := counts > 0))
        return cls(responses.users, responses.items, sums, is_answered, maxima / maxima.sum())

    @property
    def n_answered(self) -> Array:
        return np.count_nonzero(self.is_answered, axis=1)

    def like_with_like(self) -> Self:
        """Only the items that everyone has; or, if those are few, all of them with gaps filled."""
        is_common, n_answered = np.asarray(self.is_answered.all(axis=0)), self.n_answered
        if is_common.all():
            return self
        lacking = self.users.ids[n_answered < len(is_common)]
        problem = f"{len(lacking):,} users, such as {lacking.tolist()[0]!r}, lack some items"
        if is_common.sum() < max(n_answered.min() / 2, len(is_common) / 10, 2):
            warn(f"{problem}. Each score allows for how hard the others found that user's items.")
            return self._replace(shares=self._filled())
        warn(f"{problem}. All are compared on the {is_common.sum():,} that everyone has.")
        weights = self.weights[is_common] / self.weights[is_common].sum()
        items = Vocabulary(self.items.ids[is_common])
        return type(self)(
            self.users, items, self.shares[:, is_common], self.is_answered[:, is_common], weights
        )

    def _filled(self) -> Singles:
        """A sum of a user's and an item's effects, plus residuals that stand for the gaps' too.

        The means of these are the scores, and they vary as much as the scores are in doubt.
        """
        answered, n_answered = (
            self.is_answered.astype(np.float32),
            self.n_answered.astype(np.float32),
        )
        by_user, by_item, n_users = (
            self.shares.sum(axis=1),
            self.shares.sum(axis=0),
            answered.sum(axis=0),
        )
        of_users = by_user / n_answered
        for _ in range(200):
            of_items = (by_item - of_users @ answered) / n_users
            of_users = (by_user - answered @ of_items) / n_answered
        fitted = of_users[:, None] + of_items
        # An item's effect takes in some of each of its users' own luck, which is given back.
        answered *= np.sqrt(n_users / (n_users - 1).clip(1)) * (len(n_users) / n_answered)[:, None]
        residuals = (self.shares - fitted) * answered
        return fitted + residuals - residuals.mean(axis=1, keepdims=True)

    def means(self, weights: Any) -> Floats:
        """[user, column of weights], summed in double precision."""
        spans = even_spans(len(self.users), max(_CELLS_AT_ONCE // len(self.items), 1))
        return np.vstack([self.shares[slice(*span)].astype(float) @ weights for span in spans])

    def by_skill(self, tags: Skills) -> Floats:
        """NaN where a user has none of a skill's items."""
        members = csr_array(
            (self.weights[tags.by_item.row], tags.by_item.column, tags.by_item.start),
            (len(self.items), len(tags.names)),
        )
        means = (self.means(members) / members.sum(axis=0).clip(1e-300)).clip(0, 1)
        return np.where(self._replace(shares=self.is_answered).means(members) > 0, means, np.nan)


def _position(baseline: Any, users: Vocabulary) -> int:
    (position,) = users.encode(listed([baseline], "baseline"))
    if position == UNSEEN:
        raise ValueError(
            f"The baseline {baseline!r} is not among the users, such as {users.ids[:3].tolist()}."
        )
    return int(position)


def _clusters(tags: Skills, n_items: int) -> Array:
    """Each item's first skill. An item with none stands alone, as all do if one skill has all."""
    clusters, tagged = len(tags.names) + np.arange(n_items), tags.by_item.lengths > 0
    clusters[tagged] = tags.by_item.column[tags.by_item.start[:-1][tagged]]
    clusters = np.unique(clusters, return_inverse=True)[1]
    return clusters if clusters.any() else np.arange(n_items)


def _resampled(shares: Singles, scores: Floats, weights: Floats, clusters: Array) -> Singles:
    """[user, resample]: departures from the scores, scaled so that products sum to covariances."""
    seeds = np.random.default_rng(0).integers(2**63, size=_N_RESAMPLES, dtype=np.uint64)
    counts = bootstrap_counts(seeds, int(clusters.max()) + 1, thread_count(None))
    drawn = counts[:, clusters] * weights.astype(np.float32)
    drawn = (drawn - drawn.mean(axis=0)) / np.float32(np.sqrt(_N_RESAMPLES - 1))
    return shares @ drawn.T - np.outer(scores, drawn.sum(axis=1)).astype(np.float32)
