"""The arrays that the tracing kernels share."""

from typing import Any, NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles, UInt8s
from fastcf.kernels.runtime.threads import Span, balanced_spans

_ANSWERS_IN_A_CHUNK = 20_000

DAY = 86_400.0  # kernels take times in seconds
UNANSWERED = 2  # in place of 0 or 1: a question to predict, which teaches nothing

# What is kept of some of a user's answers. All zeros is a user with no answer.
TALLY = np.dtype(
    [
        ("time", "<f8"),  # of the last answer
        ("step", "<u4"),  # how many answers of any kind came before the last one
        ("item", "<u4"),  # of the last answer
        ("count", "<u4"),
        ("streak", "<i4"),  # right answers in a row, or minus the wrong ones
        ("surprise", "<f4", 4),  # running means of answer - chance, from quick to slow
        ("success", "<f4"),  # running means of the answer as 1 or -1,
        ("easiness", "<f4"),  # of the item's easiness,
        ("pace", "<f4"),  # and of the log of the seconds since the answer before
        ("level", "<f4"),  # these three are a rating: see ratings.py
        ("variance_change", "<f4"),
        ("coupling", "<f4"),
    ],
    align=True,
)
FIRST_MEAN = 6  # if a tally is viewed as singles, the place of its `surprise`
Tally = Any  # one record, as the kernels' annotations name it

# A user's state is an array of tallies. These are its rows.
ALL = 0
RUN = 1  # the latest unbroken run of items with the same skills
RETRIES = 2  # answers to the same item as the one before
VISITS = 3  # to an item, once left: the last answer, and in `surprise` the log of the tries
BY_TRY = 4  # first tries in a row at an item, then second, third, and later ones
BY_SKILL = 8


class Course(NamedTuple):
    """The items. The last is a stand-in, with no skill, for any that came after the fit."""

    skill_start: Codes  # an item's skills are skill[skill_start[item]:skill_start[item + 1]]
    skill: Codes
    skill_set: Codes  # the same for items with the same skills
    tokens: Codes  # [item, column]: see features.py
    n_skills: int


class Sequences(NamedTuple):
    """Answers in order. User `u` has the rows `start[u]:start[u + 1]`."""

    start: Codes
    item: Codes
    correct: UInt8s
    time: Floats  # empty if the log has none
    easiness: Singles  # the log odds of a right answer from an average user
    evidence: Singles  # [answer, column], standardised: what else is known once it is given
    prior: Singles  # [user, 2]: the `level` and `variance_change` with which their rating starts

    @property
    def lengths(self) -> Array:
        return np.diff(self.start).astype(np.int64)

    def spans(self) -> list[Span]:
        """Of users, to share among threads."""
        return balanced_spans(self.lengths, _ANSWERS_IN_A_CHUNK)

    def between(self, first: int, last: int) -> "Sequences":
        """A span of users, whose rows keep their numbers."""
        return self._replace(start=self.start[first : last + 1], prior=self.prior[first:last])

    def rows_of(self, users: Array) -> tuple[Codes, Array]:
        """The `start` of these users on their own, and their rows. One past the last has none."""
        first, last = (self.start.take(users + end, mode="clip").astype(np.int64) for end in (0, 1))
        start = np.concatenate([[0], np.cumsum(last - first)])
        rows = np.arange(start[-1]) + (first - start[:-1]).repeat(last - first)
        return start.astype(np.uint32), rows

    def of(self, users: Array) -> "Sequences":
        start, rows = self.rows_of(users)
        time = self.time[rows] if len(self.time) else self.time
        columns = self.item[rows], self.correct[rows], time, self.easiness[rows]
        return Sequences(start, *columns, self.evidence.take(rows, axis=0), self.priors_of(users))

    def priors_of(self, users: Array) -> Singles:
        priors, is_known = usual_priors(len(users)), users < len(self.prior)
        priors[is_known] = self.prior[users[is_known]]
        return priors


def usual_priors(n_users: int) -> Singles:
    return np.zeros((n_users, 2), np.float32)


def new_state(n_skills: int) -> Array:
    return np.zeros(BY_SKILL + n_skills, TALLY)
