"""Finds the new answers that a model holds already, as when a job is run twice."""

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.data.reruns import is_past_chance, is_rerun
from fastcf.kernels.tracing.layout import Sequences
from fastcf.models.tracer.clock import Clock
from fastcf.models.tracer.sequences import last_times

_SHORTEST_RUN, _MOST_USERS, _MOST_ROWS = 5, 0.9, 0.75  # a rerun may have picked up stragglers
_BASE = np.uint64(0x9E3779B97F4A7C15)  # any odd number would do


def already_known(history: Sequences, new: Sequences, clock: Clock) -> Array:
    """A mask of the new rows. Both hold the same users.

    Where times tell a user's answers apart, a row is known if the history has its twin. If not,
    a user's first rows must repeat a run of the history, and for too long to be chance.
    """
    if not clock.kind:
        return _start_with_runs(history, new)
    have_twins = _have_twins(history, new)
    if not (clock.is_coarse and have_twins.any()):
        return have_twins
    # Here a twin may be a retry. It is not if all the rows from before the user's last stamp have
    # come again with it, or if that is so of most users who have twins.
    user = np.arange(len(new.lengths)).repeat(new.lengths)
    is_earlier = new.time < last_times(history, user)
    n_earlier, n_again, n_twins = (
        np.bincount(user, rows) for rows in (is_earlier, is_earlier & have_twins, have_twins)
    )
    has_come_again = (n_earlier > 0) & (n_again == n_earlier)
    if has_come_again.sum() > np.count_nonzero(n_twins) / 2:
        return have_twins
    return (have_twins & has_come_again[user]) | _start_with_runs(history, new)


def _start_with_runs(history: Sequences, new: Sequences) -> Array:
    lengths, is_latest = _repeated_runs(history, new)
    user = np.arange(len(lengths)).repeat(new.lengths)
    is_in_run = np.arange(len(user)) - new.start[user] < lengths[user]
    # In a drill, a short run is likely to stand somewhere in the history.
    tells = is_latest | (lengths >= _SHORTEST_RUN)
    n_telling = tells * lengths
    n_wrong = tells * np.bincount(user, is_in_run & (new.correct == 0), len(lengths))
    is_all_again = (
        np.count_nonzero(lengths) >= _MOST_USERS * np.count_nonzero(history.lengths)
        and n_telling.sum() >= _MOST_ROWS * lengths.sum()
        and is_rerun(n_telling.sum(), n_wrong.sum())
    )
    return is_in_run & (tells & (is_all_again | is_past_chance(n_telling, n_wrong)))[user]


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
