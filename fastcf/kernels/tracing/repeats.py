"""What a user did the last times that they met an item."""

from typing import Any

import numpy as np

from fastcf.arrays import Array, Codes, UInt8s
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.tracing.layout import UNANSWERED

# An item counts as new again once this many answers have passed without it. That bounds the size
# of a session's state.
HORIZON = 1000

# Of the earlier tries: their number, how many were right, the last one's answer, the answers since
# that one and including it, and how many of them came just now, with no other item between.
TRIES, N_RIGHT, LAST_ANSWER, LAG, IN_A_ROW = range(5)
Repeat = tuple[int, int, int, int, int]
NEVER: Repeat = 0, 0, 0, 0, 0


def repeats(start: Codes, item: Codes, correct: UInt8s) -> Array:
    """A `Repeat` for each row."""
    out = np.zeros((len(item), 5), np.int32)
    _repeats(start, item, correct, np.zeros(int(item.max(initial=0)) + 1, np.uint32), out)
    return out


@inline
def as_repeat(row: Array) -> Any:
    return np.int64(row[0]), np.int64(row[1]), np.int64(row[2]), np.int64(row[3]), np.int64(row[4])


@kernel
def _repeats(start: Codes, item: Codes, correct: UInt8s, after_last: Codes, out: Array) -> None:
    for user in range(len(start) - 1):
        now = np.int64(start[user])  # questions come after a user's answers, and do not move this
        for row in range(start[user], start[user + 1]):
            last = np.int64(after_last[item[row]]) - 1
            if last >= start[user] and now - last <= HORIZON:
                out[row, TRIES] = out[last, TRIES] + 1
                out[row, N_RIGHT] = out[last, N_RIGHT] + correct[last]
                out[row, LAST_ANSWER] = correct[last]
                out[row, LAG] = now - last
                out[row, IN_A_ROW] = out[last, IN_A_ROW] + 1 if now - last == 1 else 0
            if correct[row] != UNANSWERED:
                now += 1
                after_last[item[row]] = now
