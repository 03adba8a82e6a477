"""The order of a user's answers: by attempt, then by time, and then as the rows stand."""

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats

_EARLIEST_EPOCH = 1e8  # seconds since 1970, in 1973: no answer takes this long
_FEWEST_FALLS = 6  # in a row, which durations give once in 5,000 times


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
    if times.min() >= _EARLIEST_EPOCH:
        return True
    steps = pd.Series(times).groupby(user).diff()
    return bool((steps < 0).sum() >= _FEWEST_FALLS and not (steps > 0).any() and np.ptp(times) > 1)
