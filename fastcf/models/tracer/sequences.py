"""Puts answers in each user's order, and checks them against what came before."""

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Singles, UInt8s
from fastcf.kernels.tracing.layout import Sequences

_TOO_LONG_FOR_CHANCE = 10  # answers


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
    )
    return answers, order, users


def _never_falling(user: Array, time: Floats) -> Floats:
    """A later attempt that has an earlier time follows without a pause."""
    goes_back = (np.diff(time) < 0) & (user[1:] == user[:-1])
    return pd.Series(time).groupby(user).cummax().to_numpy(copy=True) if goes_back.any() else time


def last_times(history: Sequences, users: Array) -> Floats:
    """When each user last answered, or minus infinity for one past the last."""
    times, known = np.full(len(users), -np.inf), users < len(history.start) - 1
    times[known] = history.time[history.start[users[known] + 1] - 1]
    return times


def n_repeated_histories(history: Sequences, new: Sequences) -> int:
    """How many users' new rows start with the whole of their history, answer for answer."""
    users = np.flatnonzero(
        (history.lengths >= _TOO_LONG_FOR_CHANCE) & (new.lengths >= history.lengths)
    )
    start, rows = history.rows_of(users)
    again = rows + (new.start[users].astype(np.int64) - history.start[users]).repeat(np.diff(start))
    same = (history.item[rows] == new.item[again]) & (history.correct[rows] == new.correct[again])
    return int(np.logical_and.reduceat(same, start[:-1]).sum())
