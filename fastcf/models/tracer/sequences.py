"""Puts answers in each user's order, and picks among them."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Singles, UInt8s
from fastcf.kernels.runtime.threads import balanced_spans
from fastcf.kernels.tracing.layout import Sequences, usual_priors


def in_order(
    user: Array, item: Array, correct: UInt8s, time: Floats | None, order: Array, evidence: Singles
) -> tuple[Sequences, Array, Array]:
    """The rows as sequences, their positions in the table, and the code of each sequence's user."""
    order = order[np.argsort(user[order], kind="stable")]  # the users' codes may be another's
    lengths = np.bincount(user)
    users = np.flatnonzero(lengths)
    answers = Sequences(
        np.append(0, lengths[users].cumsum()).astype(np.uint32),
        item[order].astype(np.uint32, copy=False),
        correct[order],
        np.empty(0) if time is None else _never_falling(user[order], time[order]),
        np.zeros(len(order), np.float32),
        evidence.take(order, axis=0),
        usual_priors(len(users)),
    )
    return answers, order, users


def _never_falling(user: Array, time: Floats) -> Floats:
    """A later attempt that has an earlier time follows without a pause."""
    goes_back = (np.diff(time) < 0) & (user[1:] == user[:-1])
    return pd.Series(time).groupby(user).cummax().to_numpy(copy=True) if goes_back.any() else time


def sample_of_users(answers: Sequences, n_answers: int, rng: np.random.Generator) -> Sequences:
    """Random users, with about that many answers between them, or else all."""
    users = rng.permutation(len(answers.lengths))
    return answers.of(users[slice(*balanced_spans(answers.lengths[users], n_answers)[0])])


def last_times(history: Sequences, users: Array) -> Floats:
    """When each user last answered, or minus infinity for one with no answer."""
    times, known = np.full(len(users), -np.inf), users < len(history.start) - 1
    known[known] = history.lengths[users[known]] > 0
    times[known] = history.time[history.start[users[known] + 1] - 1]
    return times


def in_time_order(answers: Sequences) -> Sequences:
    """With each answer that came late moved to its place. The arrays are changed."""
    falls = np.setdiff1d(np.flatnonzero(np.diff(answers.time) < 0) + 1, answers.start)
    if not len(falls):
        return answers
    start, rows = answers.rows_of(np.unique(answers.start.searchsorted(falls, "right") - 1))
    user = np.arange(len(start) - 1).repeat(np.diff(start))
    # Easiness goes by the try, so the earliest answer to an item takes that of the first.
    by_arrival = rows[np.lexsort((answers.item[rows], user))]
    by_time = rows[np.lexsort((answers.time[rows], answers.item[rows], user))]
    answers.easiness[by_time] = answers.easiness[by_arrival]
    order = rows[np.lexsort((answers.time[rows], user))]
    for column in answers[1:-1]:
        column[rows] = column[order]
    return answers


def only(answers: Sequences, kept: Array) -> tuple[Sequences, Array]:
    """The rows that a mask marks, and which of the users still have any."""
    start = np.append(0, kept.cumsum())[answers.start]
    columns: list[Any] = [column[kept] if len(column) else column for column in answers[1:-1]]
    columns.append(answers.prior[has_rows := np.diff(start) > 0])
    return Sequences(np.unique(start).astype(np.uint32), *columns), has_rows
