"""Tells a table that is folded in for a second time from a resit."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Rows
from fastcf.checks import warn

# Someone who repeats four answers in five gives so many just as before once in 100 times. That does
# not hold for one who gets everything right, or everything wrong.
_TOO_MANY_ALIKE, _FEWEST_OF_EACH = 20, 3


def is_past_chance(n_answers: Any, n_errors: Any) -> Any:
    """Whether so many answers, all just as before, are a copy and not a resit."""
    is_mixed = np.minimum(n_errors, n_answers - n_errors) >= _FEWEST_OF_EACH
    return (n_answers >= _TOO_MANY_ALIKE) & is_mixed


def warn_of_known_answers(n_known: int, n_answers: int) -> None:
    warn(
        f"{n_known:,} of these {n_answers:,} answers repeat ones that the model already holds, so "
        "they are left out. Was this table folded in before?"
    )


def are_held(held: Rows, user: Array, item: Array, category: Array, is_error: Array) -> bool:
    """Whether all these answers are copies of some in a table that keeps no order. If so, warn.

    Only pairs with no other answers tell: in a drill, any answer may well have come before.
    """
    if len(user) < _TOO_MANY_ALIKE or user.max() >= held.n_rows:
        return False
    users, user = np.unique(user, return_inverse=True)
    held = held.select(users)
    n_items = 1 + int(max(item.max(), held.column.max(initial=0)))

    def keys(rows: Array, columns: Array, values: Array) -> pd.Series:
        return pd.Series((rows.astype(np.int64) * n_items + columns) * 256 + values)

    old, new = keys(held.row, held.column, held.value), keys(user, item, category)
    if not old.isin(new[:1]).any():
        return False
    spare = old.value_counts().sub(new.value_counts(), fill_value=0)
    tells = ~(new // 256).isin(spare.index[spare > 0] // 256).to_numpy()
    is_copy = bool((spare >= 0).all() and is_past_chance(tells.sum(), (tells & is_error).sum()))
    if is_copy:
        warn_of_known_answers(len(user), len(user))
    return is_copy
