"""What a user did the last times that they met an item."""

from typing import Any

import numpy as np

HORIZON = 1000


def repeats(start: Any, item: Any, correct: Any) -> Any:
    """For answered rows alone."""
    user = np.arange(len(start) - 1).repeat(np.diff(start))
    rows = np.lexsort((item, user))
    answer, lag = correct[rows].astype(int), np.diff(rows, prepend=0)
    again = (np.diff(user[rows], prepend=-1) == 0) & (item[rows] == np.roll(item[rows], 1))
    again &= lag <= HORIZON

    def since_break(continues: Any, values: Any) -> Any:
        before = np.cumsum(values) - values
        return before - np.maximum.accumulate(np.where(continues, 0, before))

    ones, out = np.ones_like(answer), np.empty((len(rows), 5), np.int32)
    out[rows] = np.column_stack([
        since_break(again, ones),
        since_break(again, answer),
        again * np.roll(answer, 1),
        again * lag,
        since_break(again & (lag == 1), ones),
    ])  # fmt: skip
    return out
