"""The one coded table of answers, from which every model, analysis and page starts.

It has one rule for each of these.

- The mark is `y` if that is given, and otherwise the column `correct`, which is out of 1. The
  column `score` takes its place where there is no `correct`, or where a `max_score` goes with it.
- An item is out of its stated maximum. With none, it is out of its highest score, and at least 1.
  Its scale starts at 0, or at its lowest score if that is negative.
- A score is above its maximum only where the column `extra_credit` says so.
- A missing mark is a blank. A question that is out of 0 was not given, and has no entry.
- A user's attempts are in the order of `attempt`, then of the time, and then of the rows.
- Every row counts as an answer, with a warning if some seem to be copies.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Codes, Floats, Rows, UInt8s
from fastcf.checks import warn
from fastcf.data import cells, codes, copies
from fastcf.data.attempts import are_moments, attempt_number, attempt_order, joint_attempts, rounds
from fastcf.data.columns import USUAL_NAMES, VAGUE_TIME_NAMES, candidates, simplified, time_column
from fastcf.data.frames import as_frame, given_marks, numbers, right_or_wrong, split_pairs
from fastcf.data.grouping import group_sorted
from fastcf.data.ids import Vocabulary, locate
from fastcf.data.labels import unified
from fastcf.data.tasks import refuse_shared_ids
from fastcf.data.times import moments, times_of

BLANKS_SCORED = "blanks_scored"  # a column: where it is true, a question with no row was not given
EXTRA_CREDIT = "extra_credit"  # a column: where it is true, the score may pass the maximum
NO_RATER = -1
_DETAILS = "time", "choice", "key", "blank", "n_unmarked", "user_name", "task", BLANKS_SCORED


def full_marks(highest_scores: Any, stated_maxima: Any) -> Any:
    """What items are out of. A maximum that nobody has stated is NaN."""
    return np.fmax(highest_scores, np.where(np.isnan(stated_maxima), 1, stated_maxima))


@dataclass(frozen=True, eq=False)
class Responses:
    """An entry for each answer, in the order of the table's rows."""

    users: Vocabulary
    items: Vocabulary
    user: Codes
    item: Codes
    score: Array  # bytes if all are right or wrong; or else floats, with NaN for a blank
    stated_maximum: Floats  # NaN where the table does not say
    details: pd.DataFrame  # the table's other columns, which are checked only when they are used

    @classmethod
    def of_answers(cls, X: Any, y: Any = None) -> Self:
        """From a table of right and wrong answers, or from pairs `X` with answers `y`."""
        frame = as_frame(X)
        return cls._coded(frame, right_or_wrong(given_marks(frame, y, "correct")), 1.0)

    @classmethod
    def of_marks(cls, X: Any, y: Any = None, *, blanks: bool = False) -> Self:
        """From any marks. A blank is refused, unless `blanks` allows it."""
        frame = as_frame(X)
        names = {simplified(name): name for name in frame}
        if y is None and not _has_scores(frame, names):
            given = given_marks(frame, None, "correct")
            is_blank = given.isna().to_numpy() & blanks
            correct = right_or_wrong(given[~is_blank])
            score = np.full(len(given), np.nan)
            score[~is_blank] = correct
            return cls._coded(frame, score, 1.0)
        given = given_marks(frame, y, names.get("score"))
        score = numbers(given, may_be_missing=blanks or "maxscore" in names)
        if "maxscore" not in names:
            return cls._coded(frame, score, np.nan)
        stated = numbers(frame[names["maxscore"]], may_be_missing=True)
        _check_maxima(frame, given, score, stated)
        is_given = stated != 0
        numbers(given[is_given & np.isnan(score)], may_be_missing=blanks)
        return cls._coded(frame, score, stated).where(is_given)

    @classmethod
    def of_pairs(cls, X: Any) -> Self:
        """From a table whose marks are not wanted, or not there."""
        frame = as_frame(X)
        return cls._coded(frame, np.zeros(len(frame), np.uint8), 1.0)

    @classmethod
    def of_rows(cls, users: Vocabulary, items: Vocabulary, scores: Rows, maxima: Floats) -> Self:
        """From each user's scores, and each item's maximum."""
        stated, details = maxima[scores.column], pd.DataFrame(index=range(len(scores.column)))
        return cls(users, items, scores.row, scores.column, scores.value, stated, details)

    @classmethod
    def _coded(cls, frame: pd.DataFrame, score: Array, stated: Floats | float) -> Self:
        user_ids, item_ids = split_pairs(frame)
        (users, user), (items, item) = Vocabulary.of(user_ids), Vocabulary.of(item_ids)
        if "task" in frame.columns:
            refuse_shared_ids(frame["task"], item_ids)
        roles = "skill", "rater", "attempt"
        others = {name for role in roles for name in candidates(frame.columns, role)}
        others |= {time_column(frame.columns)}
        others -= {*candidates(frame.columns, "user")}
        details = frame.loc[:, frame.columns.isin([*_DETAILS, *others])]
        return cls(users, items, user, item, score, np.broadcast_to(stated, len(score)), details)

    def __len__(self) -> int:
        return len(self.user)

    # Marks

    @cached_property
    def limits(self) -> Floats:
        """The lowest and the highest score that is possible: [2, item]."""
        lowest, highest, stated = np.full((3, len(self.items)), np.nan)
        item, score = self.item.astype(np.intp), self.score.astype(float, copy=False)  # for speed
        np.fmin.at(lowest, item, score)
        np.fmax.at(highest, item, score)
        np.fmax.at(stated, item, self.stated_maximum)
        return np.stack([np.fmin(lowest, 0), full_marks(highest, stated)])

    @cached_property
    def maximum(self) -> Floats:
        """What each answer is out of. The versions of an item may differ."""
        stated = self.stated_maximum
        return np.where(np.isnan(stated), self.limits[1, self.item], stated)

    @cached_property
    def share(self) -> Floats:
        """The share of full marks that each answer earned. A negative score earns none."""
        return (self.score / self.maximum).clip(0, 1)

    @property
    def is_blank(self) -> Array:
        return np.isnan(self.score)

    @property
    def is_partial(self) -> Array:
        return (self.score > 0) & (self.share < 1)

    def tally(self) -> pd.DataFrame:
        rows = ~self.is_blank if self.is_blank.any() else slice(None)
        return codes.tally(self.item[rows], self.score[rows], self.stated_maximum[rows])

    def refuse_codes(self) -> None:
        """For whatever learns its items' scales from these marks."""
        if np.isnan(self.stated_maximum).any():
            codes.refuse_codes(self.tally(), self.items.ids)

    def sum_by_user(self, values: Any = None) -> Array:
        return np.bincount(self.user, values, len(self.users))

    def sum_by_item(self, values: Any = None) -> Array:
        return np.bincount(self.item, values, len(self.items))

    # Attempts

    @cached_property
    def _times(self) -> tuple[Floats, str] | tuple[None, None]:
        details = self.details
        if "time" in details and self.is_blank.any():  # a blank needs no time, and then comes last
            is_untimed = self.is_blank & details["time"].isna().to_numpy()
            details = details.assign(time=details["time"].mask(is_untimed, details["time"].max()))
        return times_of(details)

    @property
    def time(self) -> Floats | None:
        """In seconds."""
        return self._times[0]

    @property
    def clock(self) -> str | None:
        """Which of `CLOCKS` the times were given in."""
        return self._times[1]

    @cached_property
    def moment(self) -> Floats | None:
        """What puts the answers in the order of time: `time`, or a column such as `timestamp`."""
        name = time_column(self.details.columns)
        if self.time is not None or name is None:
            return self.time
        column = self.details[[name]].iloc[:, 0]
        if simplified(name) not in VAGUE_TIME_NAMES or column.dtype.kind == "M":
            return moments(column, self.user)
        with suppress(ValueError):  # such a name is no promise of times
            times, are_numbers = moments(column, self.user), column.dtype.kind in "iufb"
            return None if are_numbers and not are_moments(self.user, times) else times
        return None

    def order_columns(self) -> pd.DataFrame:
        """Those that `order` reads, for another table of the same rows."""
        attempts = self.details[candidates(self.details.columns, "attempt")].reset_index(drop=True)
        if self.time is not None:
            return attempts.assign(time=self.details["time"].array)
        return attempts if self.moment is None else attempts.assign(timestamp=self.moment)

    @cached_property
    def attempt(self) -> Floats | None:
        """The number of each answer's attempt, where the table gives them."""
        columns = self.details.loc[
            :, self.details.columns.isin(candidates(self.details, "attempt"))
        ]
        numbers = np.empty(columns.shape)
        for place, (_, column) in enumerate(columns.items()):
            positions, distinct = pd.factorize(column)
            numbers[:, place] = np.array([*map(attempt_number, distinct), np.nan])[positions]
        joint = joint_attempts(numbers, [simplified(name) for name in columns])
        return None if joint is None else joint.astype(float)

    def order(self) -> Array:
        """The rows user by user, and each user's from the earliest."""
        by_attempt = rounds(self.user, self.item, self.attempt, self.moment)
        return attempt_order(self.user, by_attempt, self.moment)

    @cached_property
    def is_first_attempt(self) -> Array:
        return self._is_first(self._pairs)

    @cached_property
    def is_first_mark(self) -> Array:
        """As `is_first_attempt`, but each rater has a first of their own, of the first attempt."""
        if self.raters is None:
            return self.is_first_attempt
        is_first = self._is_first(
            self._pairs * (len(self.raters[0]) + 1) + self.raters[1] - NO_RATER
        )
        if self.attempt is None:
            return is_first
        earliest = pd.Series(self.attempt).groupby(self._pairs).transform("min").to_numpy()
        return is_first & ~(self.attempt > earliest)

    @property
    def _pairs(self) -> Array:
        return self.user.astype(np.int64) * len(self.items) + self.item

    def _is_first(self, keys: Array) -> Array:
        index, is_first = pd.Index(keys), np.ones(len(self), bool)
        if not index.is_unique:
            order = self.order()
            is_first[order] = ~index[order].duplicated()
        return is_first

    def warn_of_copies(self) -> None:
        if self.raters is None:  # two raters' marks are meant to agree
            copies.warn_of_copies(self.user, self.item, self.score, self.details)

    def is_true(self, name: str) -> Array:
        """Where a column of flags is true. Nowhere, if the table lacks it."""
        return _is_true(self.details, name)

    # Choices

    @cached_property
    def choice(self) -> Array | None:
        """The option that was chosen, as text or None, if the table has such a column."""
        return self._words("choice")

    @cached_property
    def key(self) -> Array | None:
        return self._words("key")

    @property
    def has_choices(self) -> bool:
        return self.choice is not None and bool(pd.notna(self.choice[~self.is_blank]).any())

    def _words(self, name: str) -> Array | None:
        """Each in its first spelling, where only the case differs."""
        if name not in self.details:
            return None
        positions, distinct = pd.factorize(self.details[name])
        spellings: dict[str, str] = {}
        words = [w and spellings.setdefault(w.casefold(), w) for w in map(cells.choice, distinct)]
        return np.array([*words, None], object)[positions]

    # Raters

    @cached_property
    def raters(self) -> tuple[Vocabulary, Array] | None:
        """Their ids and each answer's code, or NO_RATER for a blank. None if nobody is named."""
        if not (names := candidates(self.details.columns, "rater")):
            return None
        positions, distinct = pd.factorize(self.details[names].iloc[:, 0])
        is_named = np.array([not cells.is_missing(name) for name in distinct.tolist()], bool)
        if not is_named.any():
            return None
        codes = np.full(len(distinct) + 1, NO_RATER, np.int32)
        spelled = unified(pd.Series(distinct[is_named], name=names[0]), "raters")
        ids, codes[:-1][is_named] = Vocabulary.of(spelled)
        return ids, codes[positions]

    @property
    def has_raters(self) -> bool:
        """Two or more, who may differ."""
        return self.raters is not None and len(self.raters[0]) > 1

    @property
    def rater_ids(self) -> Array:
        """By answer, with None where nobody is named."""
        assert self.raters is not None
        return np.append(self.raters[0].ids.to_numpy(object), [None])[self.raters[1]]

    def refusing_raters(self, consumer: str) -> Self:
        if self.has_raters:
            raise ValueError(
                f"{consumer} cannot allow for raters, and the column "
                f"{candidates(self.details.columns, 'rater')[0]!r} names several. Fit an IRT "
                "model to these marks, or leave the column out if they all mark alike."
            )
        return self

    # Other tables

    def where(self, kept: Array) -> Self:
        """Only the answers that a mask marks, and only the users and items that they have."""
        if kept.all():
            return self
        if not kept.any():
            raise ValueError("There are no answers: every score is missing, or is out of 0.")
        return self._take(np.flatnonzero(kept))

    def in_order(self) -> Self:
        """With each user's attempts in the order of the rows, which then need no times."""
        has_repeats = not self.is_first_attempt.all()
        ordered = self._take(self.order()) if has_repeats else self
        used = ["time", time_column(self.details.columns), *candidates(self.details, "attempt")]
        return replace(ordered, details=ordered.details.drop(columns=used, errors="ignore"))

    def _take(self, rows: Array) -> Self:
        (users, user), (items, item) = (
            np.unique(each[rows], return_inverse=True) for each in (self.user, self.item)
        )
        return type(self)(
            Vocabulary(self.users.ids[users]),
            Vocabulary(self.items.ids[items]),
            user.astype(np.uint32),
            item.astype(np.uint32),
            self.score[rows],
            self.stated_maximum[rows],
            self.details.iloc[rows],
        )

    def with_raters_averaged(self) -> Self:
        """Different raters' marks for one answer become their mean. One rater's are attempts."""
        if self.raters is None:
            return self
        rater = self.raters[1]
        table = pd.DataFrame({"user": self.user, "item": self.item, "score": self.score})
        table["attempt"] = table.groupby(["user", "item", rater]).cumcount()
        answers = table.groupby(["user", "item", "attempt"])
        averaged = replace(self, score=answers["score"].transform("mean").to_numpy())
        return averaged.where(answers.cumcount().to_numpy() == 0)

    def with_gaps_as_blanks(self) -> Self:
        """Add a blank for each question that a user has no row for, unless it was not given."""
        is_gap = np.ones((len(self.users), len(self.items)), bool)
        is_gap[self.user, self.item] = False
        is_gap[self.user[self.is_true(BLANKS_SCORED)]] = False
        user, item = (each.astype(np.uint32) for each in np.nonzero(is_gap))
        return replace(
            self,
            user=np.append(self.user, user),
            item=np.append(self.item, item),
            score=np.append(self.score, np.full(len(user), np.nan)),
            stated_maximum=np.append(self.stated_maximum, self.limits[1, item]),
            details=self.details.reset_index(drop=True).reindex(range(len(self) + len(user))),
        )

    def by_user(self, values: UInt8s, n_items: int) -> Rows:
        """Each user's items, with a value for each answer and no trace of their order."""
        return group_sorted(self.user, self.item, values, len(self.users), n_items)

    def to_frame(self) -> pd.DataFrame:
        ids = {"user_id": self.users.ids[self.user], "item_id": self.items.ids[self.item]}
        table = pd.DataFrame(ids | {"score": self.score, "max_score": self.stated_maximum})
        return table if self.raters is None else table.assign(rater=self.rater_ids)


def _has_scores(frame: pd.DataFrame, names: dict[str, Any]) -> bool:
    """Whether the marks are in the column `score`. In a log, that may be a total or a rating."""
    if "score" not in names:
        return False
    answers = [names[name] for name in names if name in USUAL_NAMES["correct"]]
    # A column such as `resp` may as well hold the option that was chosen.
    answers = [name for name in answers if name == "correct" or _is_right_or_wrong(frame[name])]
    if "maxscore" in names or not answers:
        return True
    score, correct = frame[[names["score"], answers[0]]].dropna().to_numpy().T
    if (score != correct).any():
        warn(
            f"The table has both {answers[0]!r} and {names['score']!r}, and with no max_score the "
            f"first is read. For partial credit, add a column max_score or drop {answers[0]!r}."
        )
    return False


def _is_right_or_wrong(column: pd.Series) -> bool:
    try:
        right_or_wrong(column.dropna())
    except ValueError:
        return False
    return True


def _is_true(frame: pd.DataFrame, name: str) -> Array:
    return frame[name].isin([True]).to_numpy() if name in frame else np.zeros(len(frame), bool)


def _check_maxima(frame: pd.DataFrame, given: pd.Series, score: Floats, stated: Floats) -> None:
    is_above = (score > stated + 1e-9) & ~_is_true(frame, EXTRA_CREDIT)
    if is_above.any() or (is_above := stated < 0).any():
        row = int(is_above.argmax())
        item = split_pairs(frame)[1].iloc[[row]].tolist()[0]
        problem = "has a negative" if stated[row] < 0 else "is above its"
        raise ValueError(
            f"{locate(given, row)}: the score {score[row]:g} on item {item!r} {problem} "
            f"maximum of {stated[row]:g}."
        )
