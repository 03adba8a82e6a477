"""The order of a user's answers: by attempt, then by time, and then as the rows stand."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.cells import NOT_A_SCORE, score, text
from fastcf.data.times import EARLIEST_EPOCH

_LABEL = re.compile(r"^[^\W\d]+[ #_]*(?=\d+$)")  # as in "Attempt 2"
_FEWEST_FALLS = 6  # in a row, which durations give once in 5,000 times


def attempt_number(cell: Any) -> float:
    return score(_LABEL.sub("", text(cell)))


def joint_attempts(numbers: Floats, names: Sequence[str]) -> Array | None:
    """From a column of `attempt_number`s for each name. A wave and an attempt in it are ranked.

    There, a blank counts as the first.
    """
    numbers = numbers[:, sorted(range(len(names)), key=lambda column: names[column] != "wave")]
    numbers = numbers[:, ~(numbers == NOT_A_SCORE).any(axis=0) & ~np.isnan(numbers).all(axis=0)]
    if not numbers.size:
        return None
    if numbers.shape[1] > 1:
        numbers = np.where(np.isnan(numbers), np.nanmin(numbers, axis=0).clip(max=1), numbers)
        return np.unique(numbers, axis=0, return_inverse=True)[1].ravel() + 1
    is_whole = not np.isnan(numbers).any() and not (numbers % 1).any()
    return numbers[:, 0].astype(np.int64 if is_whole else float)


def attempt_order(user: Array, *keys: Array | None) -> Array:
    """The rows user by user; within a user by each of `keys` in turn, and then as they stand."""
    order, given = np.argsort(user, kind="stable"), [key for key in keys if key is not None]
    is_same_user = np.diff(user[order]) == 0 if given else None
    if all(((np.diff(key[order]) >= 0) | ~is_same_user).all() for key in given):  # type: ignore[operator]
        return order
    return np.lexsort((*given[::-1], user))


def rounds(user: Array, item: Array, attempt: Floats | None, time: Array | None) -> Floats | None:
    """What must be sorted on before the time, so that attempts come in order. None if nothing.

    A tutor numbers the attempts at each item, so sorting on that number would put every retry
    after every first try. It decides only for users whose times or rows contradict it.
    """
    if attempt is None or not np.nanmax(attempt, initial=0) > np.nanmin(attempt, initial=np.inf):
        return None
    attempt = np.where(np.isnan(attempt), np.nanmin(attempt), attempt)
    rows = pd.DataFrame({"user": user, "item": item, "attempt": attempt})
    # A number that comes round again is a count that restarts, or a second rater's.
    rows = rows.iloc[attempt_order(user, time)].drop_duplicates()
    goes_back = rows.groupby(["user", "item"], sort=False)["attempt"].diff() < 0
    if not goes_back.any():
        return None
    return np.where(np.isin(user, rows["user"][goes_back]), attempt, attempt.min())


def are_moments(user: Array, times: Array) -> bool:
    """Whether numbers under a vague name, such as "time", say when and not for how long."""
    if times.min() >= EARLIEST_EPOCH:
        return True
    steps = pd.Series(times).groupby(user).diff()
    return bool((steps < 0).sum() >= _FEWEST_FALLS and not (steps > 0).any() and np.ptp(times) > 1)
