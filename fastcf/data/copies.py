"""Notices answers that stand twice: on a row for each skill, or in a table that comes again."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Rows
from fastcf.checks import warn
from fastcf.data.columns import candidates

_ROWS_LOOKED_AT = 10_000  # about: the first users' rows stand for a larger log
# Someone who repeats four answers in five gets so many the same, errors and all, once in 100 times.
_TOO_MANY_ALIKE, _TOO_MANY_ERRORS = 20, 3


class CopiedRowsWarning(UserWarning):
    """One answer seems to stand on several rows."""


def warn_of_copies(user: Array, item: Array, score: Array, details: pd.DataFrame) -> None:
    """Warn if some rows are copies but for the skill. `details` may have the skill and the time."""
    rows = np.flatnonzero(user <= (int(user.max()) + 1) * _ROWS_LOOKED_AT // len(user))
    pairs = user[rows].astype(np.int64) << 32 | item[rows]
    if np.diff(np.sort(pairs)).all():
        return
    details = details.iloc[rows]
    table = pd.DataFrame({"pair": pairs, "item": item[rows], "score": score[rows], "time": 0})
    if "time" in details:
        table["time"] = pd.factorize(details[["time"]].iloc[:, 0])[0]
    if skills := candidates(details.columns, "skill"):
        skill = details[skills].iloc[:, 0].astype(str).to_numpy()
        copies = table.duplicated() & ~table.assign(skill=skill).duplicated()
        found = copies.mean() > 0.01
    else:
        found = _repeats_never_differ(table)
    if found:
        warn(
            "Some answers seem to stand on several rows, as when a log has a row for each skill. "
            "IRT allows for that, but copies distort other models and any test of one. Keep "
            "one row for each answer, with drop_duplicates, and give the skills as skills=.",
            CopiedRowsWarning,
        )


def _repeats_never_differ(table: pd.DataFrame) -> bool:
    """Whether the items that every user answers twice get the same answer far beyond chance."""
    pairs = table.groupby(["item", "pair", "time"])["score"].agg(["size", "min", "max"])
    twice = pairs[pairs.groupby("item")["size"].transform("min") > 1]
    by_chance = len(twice) * (1 - (table["score"].value_counts(normalize=True) ** 2).sum())
    return bool(by_chance >= 10 and (twice["min"] < twice["max"]).sum() < by_chance / 10)


def is_past_chance(n_answers: Any, n_errors: Any) -> Any:
    """Whether so many answers, all just as before, are a copy and not a resit."""
    return (n_answers >= _TOO_MANY_ALIKE) & (n_errors >= _TOO_MANY_ERRORS)


def warn_of_known_answers(n_known: int, n_answers: int) -> None:
    warn(
        f"{n_known:,} of these {n_answers:,} answers repeat ones that the model already holds, so "
        "they are left out. Was this table folded in before?",
        CopiedRowsWarning,
    )


def are_held(held: Rows, user: Array, item: Array, category: Array) -> bool:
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
    if not new[:_TOO_MANY_ALIKE].isin(old).all():
        return False
    spare = old.value_counts().sub(new.value_counts(), fill_value=0)
    tells = ~(new // 256).isin(spare.index[spare > 0] // 256).to_numpy()
    n_errors = (tells & (category < category.max())).sum()
    if is_copy := bool((spare >= 0).all() and is_past_chance(tells.sum(), n_errors)):
        warn_of_known_answers(len(user), len(user))
    return is_copy
