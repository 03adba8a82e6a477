"""Finds the new answers that a model holds already, as when a job is run twice."""

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.data.copies import is_past_chance
from fastcf.kernels.tracing.layout import Sequences
from fastcf.models.tracer.sequences import last_times

_BASE = np.uint64(0x9E3779B97F4A7C15)  # any odd number would do


def already_known(history: Sequences, new: Sequences, times_tell: bool) -> Array:
    """A mask of the new rows. Both hold the same users.

    Where times tell a user's answers apart, a row is known if the history has its twin. If not,
    a user's first rows must repeat a run of the history, and for too long to be chance.
    """
    if not times_tell:
        return _start_with_runs(history, new)
    have_twins = _have_twins(history, new)
    if have_twins.any() and (np.diff(_signatures(history, slice(None))) == 0).any():
        # Retries can share a stamp in this log, so a twin of the very last answer may be a new one.
        last = last_times(history, np.arange(len(new.lengths))).repeat(new.lengths)
        return (have_twins & (new.time < last)) | _start_with_runs(history, new)
    return have_twins


def _start_with_runs(history: Sequences, new: Sequences) -> Array:
    lengths, is_latest = _repeated_runs(history, new)
    user = np.arange(len(lengths)).repeat(new.lengths)
    is_in_run = np.arange(len(user)) - new.start[user] < lengths[user]
    n_wrong = np.bincount(user, is_in_run & (new.correct == 0), len(lengths))
    # In a drill, any one answer is likely to stand somewhere in the history.
    n_telling = (lengths - ~is_latest).clip(min=0)
    if lengths[history.lengths > 0].all() and is_past_chance(n_telling.sum(), n_wrong.sum()):
        return is_in_run
    # One user among many needs twice the evidence, since some will resit a quiz just as before.
    return is_in_run & is_past_chance(n_telling / 2, n_wrong / 2)[user]


def _have_twins(history: Sequences, new: Sequences) -> Array:
    def keys(answers: Sequences, rows: Array) -> pd.MultiIndex:
        user = answers.start.searchsorted(rows, "right")
        table = pd.DataFrame({"user": user, "answer": _signatures(answers, rows)})
        return pd.MultiIndex.from_frame(table.assign(copy=table.groupby([*table]).cumcount()))

    first_new = new.time[new.start[:-1]].repeat(history.lengths)
    if not len(rows := np.flatnonzero(history.time >= first_new)):
        return np.zeros(len(new.item), bool)
    return keys(new, np.arange(len(new.item))).isin(keys(history, rows))


def _repeated_runs(history: Sequences, new: Sequences) -> tuple[Array, Array]:
    """By user: how many of the first new rows repeat a run, and whether it ends the history.

    A run must last until the history or the new rows end. Runs are compared by polynomial hashes,
    as in Rabin and Karp's search.
    """
    powers = np.full(max(len(history.item), len(new.item)), _BASE).cumprod()
    old_sums, new_sums = (
        np.append(
            np.uint64(0), (_signatures(each, slice(None)) * powers[: len(each.item)]).cumsum()
        )
        for each in (history, new)
    )
    user, row = np.arange(len(new.lengths)).repeat(history.lengths), np.arange(len(history.item))
    first, left = new.start[user], history.start[user + 1] - row
    length = np.minimum(left, new.lengths[user])
    theirs, ours = (
        old_sums[row + length] - old_sums[row],
        new_sums[first + length] - new_sums[first],
    )
    is_same = theirs * powers[first] == ours * powers[row]
    best = np.zeros(len(new.lengths), np.int64)
    np.maximum.at(best, user[is_same], (2 * length + (length == left))[is_same])
    return best // 2, best % 2 == 1


def _signatures(answers: Sequences, rows: Array | slice) -> Array:
    """A hash of each row's item, answer and any time."""
    hashes = pd.util.hash_array(2 * answers.item[rows].astype(np.int64) + answers.correct[rows] + 1)
    return hashes * _BASE + pd.util.hash_array(answers.time[rows]) if len(answers.time) else hashes
