"""Which items are linked, directly or not, by users who answered both."""

import numpy as np

from fastcf.arrays import Array, Codes, Rows
from fastcf.kernels.runtime.jit import inline, kernel


def linked_items(answers: Rows, n_items: int) -> Array:
    """For each item, the lowest item that it is linked to."""
    leader = np.arange(n_items)
    _link(answers.start, answers.column, leader)
    return leader


@inline
def _root(leader: Array, item: int) -> int:
    while leader[item] != item:
        leader[item] = leader[leader[item]]
        item = leader[item]
    return item


@kernel
def _link(start: Codes, item: Codes, leader: Array) -> None:
    """Union-find, which stops as soon as all are one."""
    n_sets = len(leader)
    for user in range(len(start) - 1):
        for entry in range(np.int64(start[user]) + 1, np.int64(start[user + 1])):
            one = _root(leader, np.int64(item[entry - 1]))
            other = _root(leader, np.int64(item[entry]))
            leader[max(one, other)] = min(one, other)
            n_sets -= one != other
        if n_sets == 1:
            break
    for each in range(len(leader)):
        leader[each] = _root(leader, each)
