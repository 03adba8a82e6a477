"""Tells a table that is folded in for a second time from a resit."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Rows
from fastcf.checks import warn

# Someone who repeats 19 answers in 20 gives so many just as before once in 170 times. That does not
# hold for one who gets everything right, or everything wrong.
_TOO_MANY_ALIKE, _FEWEST_OF_EACH = 100, 3
_SUSPICIOUS = 20


def is_past_chance(n_answers: Any, n_errors: Any, fewest: int = _TOO_MANY_ALIKE) -> Any:
    """Whether so many answers, all just as before, are a copy and not a resit."""
    return (n_answers >= fewest) & (np.minimum(n_errors, n_answers - n_errors) >= _FEWEST_OF_EACH)


def is_rerun(n_answers: int, n_errors: int) -> bool:
    """The same of a whole table, with a warning where it cannot be told."""
    is_copy = bool(is_past_chance(n_answers, n_errors))
    if not is_copy and is_past_chance(n_answers, n_errors, _SUSPICIOUS):
        warn(
            f"{n_answers:,} answers are just like some that the model holds. So few could be a "
            "resit, and they count again. If this table came before, keep the earlier model."
        )
    return is_copy


def warn_of_known_answers(n_known: int, n_answers: int) -> None:
    warn(
        f"{n_known:,} of these {n_answers:,} answers repeat ones that the model already holds, so "
        "they are left out. Was this table folded in before?"
    )


def are_held(held: Rows, user: Array, item: Array, category: Array, is_error: Array) -> bool:
    """Whether all these answers are copies of some in a table that keeps no order. If so, warn.

    Only pairs with no other answers tell: in a drill, any answer may well have come before.
    """
    if len(user) < _SUSPICIOUS or user.max() >= held.n_rows:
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
    is_copy = bool((spare >= 0).all()) and is_rerun(tells.sum(), (tells & is_error).sum())
    if is_copy:
        warn_of_known_answers(len(user), len(user))
    return is_copy
