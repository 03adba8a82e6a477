"""Scores, ranks and gaps, with intervals from a paired bootstrap of the items."""

from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats
from scipy.sparse import csr_array
from scipy.stats.contingency import association, chi2_contingency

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
_USERS_FOR_MAXIMA = 30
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
        Gaps are from this user, and by default from the best who has a usual number of items.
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
    users, n_answered = results.users, results.n_answered
    scores = results.means(results.weights[:, None])[:, 0].clip(0, 1)
    best = int(np.where(n_answered >= np.median(n_answered) / 2, scores, -1).argmax())
    best = best if baseline is None else _position(baseline, users)

    noise = _Noise(results, _clusters(tags, len(results.items)))
    n_pairs = max(len(users) * (len(users) - 1) // 2, 1)
    alone, together = stats.t.isf([0.025, 0.025 / n_pairs], noise.df)  # the second is Bonferroni's
    surely_behind, surely_ahead = np.empty((2, len(users)), int)
    for span in even_spans(len(users), max(_CELLS_AT_ONCE // len(users), 1)):
        some = slice(*span)
        lead, reach = scores[some, None] - scores, together * noise.of_gaps(some)
        surely_behind[some] = (lead < -reach).sum(axis=1)
        surely_ahead[some] = (lead > reach).sum(axis=1)

    errors = noise.of_gaps(slice(best, best + 1))[0] * (np.arange(len(users)) != best)
    gaps, reach = scores - scores[best], (together if baseline is None else alone) * errors
    n_needed = np.ceil(
        n_answered * (_FOR_POWER * errors * (1 - results.floor) / settle) ** 2
    ).astype(int)
    low, high = wilson_interval(scores, noise.as_coin_flips(scores), alone)
    table = pd.DataFrame({
        "score": scores, "low": low, "high": high,
        "rank": stats.rankdata(-scores.round(9), "min").astype(int),
        "rank_low": 1 + surely_behind, "rank_high": len(users) - surely_ahead,
        "gap": gaps, "gap_low": (gaps - reach).clip(-1), "gap_high": (gaps + reach).clip(max=1),
        "n_items": n_answered,
        "items_to_settle": n_needed,
    }, users.ids.rename("user_id"))  # fmt: skip
    table[["score", "low", "high", "gap", "gap_low", "gap_high"]] *= 1 - results.floor
    table[["score", "low", "high"]] += results.floor
    if skills is not None:
        names = [f"{name} (skill)" if name in table else name for name in tags.names.ids]
        table = table.join(
            pd.DataFrame(
                results.floor + (1 - results.floor) * results.by_skill(tags), table.index, names
            )
        )
    return table.sort_values("rank", kind="stable")


class _Results(NamedTuple):
    users: Vocabulary
    items: Vocabulary
    shares: Singles  # [user, item]
    is_answered: Array
    weights: Floats  # each item's share of all the marks
    floor: float  # what a share of 0 stands for. With penalties, it is the worst of them

    @classmethod
    def of(cls, marks: Any) -> Self:
        frame = as_frame(marks)
        is_plain = "correct" in frame and not {"score", "max_score"} & set(frame)
        if is_plain and not frame["correct"].hasnans:
            responses = Responses.of_answers(frame)  # in an eighth of the memory
            earned, maxima = responses.score, np.ones(len(responses.items))
        else:
            responses = Responses.of_marks(frame, blanks=True)
            responses = responses.where(~responses.is_blank)
            responses.refuse_codes()
            earned, maxima = (responses.score / responses.maximum).clip(max=1), responses.limits[1]
            is_guessed = np.isnan(responses.stated_maximum).any() and np.ptp(maxima) > 0
            if is_guessed and len(responses.users) < _USERS_FOR_MAXIMA:
                raise ValueError(
                    "So few users do not show what each item is out of. Add a column max_score."
                )
        if responses.has_raters and not _share_their_raters(responses):
            responses.refusing_raters("A leaderboard whose users had different raters")
        if floor := min(float(earned.min()), 0):
            earned = (earned - floor) / (1 - floor)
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
        return cls(
            responses.users, responses.items, sums, is_answered, maxima / maxima.sum(), floor
        )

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
        if is_common.sum() < max(n_answered.min() / 2, len(is_common) / 4, 2):
            warn(f"{problem}. Each score allows for how hard the others found that user's items.")
            return self._replace(shares=self._filled())
        warn(f"{problem}. All are compared on the {is_common.sum():,} that everyone has.")
        weights = self.weights[is_common] / self.weights[is_common].sum()
        items = Vocabulary(self.items.ids[is_common])
        return type(self)(
            self.users,
            items,
            self.shares[:, is_common],
            self.is_answered[:, is_common],
            weights,
            self.floor,
        )

    def _filled(self) -> Singles:
        """A sum of a user's and an item's effects, plus residuals that stand for the gaps' too.

        The means of these are the scores, and they vary as much as the scores are in doubt.
        """
        answered = self.is_answered.astype(np.float32)
        n_answered, n_users = answered.sum(axis=1), answered.sum(axis=0)
        by_user, by_item = self.shares.sum(axis=1), self.shares.sum(axis=0)
        of_users = by_user / n_answered
        for _ in range(200):  # one imagined user more keeps luck out of a rare item's effect
            of_items = (by_item - of_users @ answered) / (n_users + 1)
            of_users = (by_user - answered @ of_items) / n_answered
        fitted = of_users[:, None] + of_items
        # Each residual is from the effect that the item's other users give.
        answered *= (n_users + 1) / n_users * (len(n_users) / n_answered)[:, None]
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


class _Noise:
    """How the scores vary over resamples. A few clusters may agree by luck, so no error is taken
    to be less than that of resampling single items."""

    def __init__(self, results: _Results, clusters: Array) -> None:
        self._n_answered, single = results.n_answered, np.arange(len(clusters))
        ways = [clusters] if clusters.max() == single[-1] else [clusters, single]
        self._departures = [_resampled(results, each) for each in ways]
        self._variances = [
            np.einsum("ur,ur->u", each, each).astype(float) for each in self._departures
        ]
        # Users who have hardly differed yet may still differ on one more item (Agresti and Min).
        self._unseen = 0.5 / self._n_answered**2
        self.df = max(_effective_number(results.weights, clusters) - 1, 1)

    def of_gaps(self, some: slice) -> Floats:
        """[one of some, any user]: standard errors."""
        each = (
            variances[some, None] + variances - 2 * departures[some] @ departures.T
            for departures, variances in zip(self._departures, self._variances, strict=True)
        )
        return np.sqrt(reduce(np.maximum, each).clip(0) + self._unseen[some, None] + self._unseen)

    def as_coin_flips(self, scores: Floats) -> Floats:
        """The number that would vary as much as each score does (Korn and Graubard)."""
        of_one = scores * (1 - scores)
        variances = np.max([*self._variances, 8 * of_one * self._unseen], axis=0)
        return (of_one + 1e-9) / (variances + 1e-9 / self._n_answered)


def _effective_number(weights: Floats, clusters: Array) -> float:
    """Of equal clusters that would give the same precision."""
    return float(1 / (np.bincount(clusters, weights) ** 2).sum())


def _resampled(results: _Results, clusters: Array) -> Singles:
    """[user, resample]: departures from the scores, scaled so that products sum to covariances."""
    seeds = np.random.default_rng(0).integers(2**63, size=_N_RESAMPLES, dtype=np.uint64)
    counts = bootstrap_counts(seeds, int(clusters.max()) + 1, thread_count(None))
    weights, n = results.weights.astype(np.float32), _effective_number(results.weights, clusters)
    drawn = counts[:, clusters] * weights
    drawn -= drawn.mean(axis=0)
    drawn -= drawn.sum(axis=1, keepdims=True) * weights  # a score is a share of the marks drawn
    return results.shares @ drawn.T * np.float32(np.sqrt(n / max(n - 1, 1) / (_N_RESAMPLES - 1)))


def _share_their_raters(responses: Responses) -> bool:
    """All marked everything, or were drawn at random. Their severities then favour nobody."""
    assert responses.raters is not None
    counts = pd.crosstab(responses.user, responses.raters[1])
    if len(counts) == 1:
        return True
    return bool(chi2_contingency(counts).pvalue > 0.001 and association(counts) < 0.7)
