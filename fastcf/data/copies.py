"""Notices a log that has a row for each skill of an answer, as ASSISTments' files do."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.columns import candidates
from fastcf.data.frames import as_pandas
from fastcf.data.log import Log

_ROWS_LOOKED_AT = 10_000  # about: the first users' rows stand for a larger log


class CopiedRowsWarning(UserWarning):
    """One answer seems to stand on several rows."""


def warn_of_copies(X: Any, log: Log) -> None:
    """Warn if some rows of the table `X`, which `log` codes, are copies but for the skill."""
    rows = np.flatnonzero(log.user <= len(log.users) * _ROWS_LOOKED_AT // len(log.user))
    pairs = log.user[rows].astype(np.int64) * len(log.items) + log.item[rows]
    if np.diff(np.sort(pairs)).all():
        return
    table = pd.DataFrame({"pair": pairs, "item": log.item[rows], "outcome": log.outcome[rows]})
    table["time"] = 0 if log.time is None else log.time[rows]
    if (skill := _skill_column(as_pandas(X), rows)) is not None:
        copies = table.duplicated() & ~table.assign(skill=skill).duplicated()
        found = copies.mean() > 0.01
    else:
        found = _repeats_never_differ(table)
    if found:
        warn(
            "Some answers seem to stand on several rows, as when a log has a row for each skill. "
            "The copies count as separate answers, which distorts a model and its scores. Keep "
            "one row for each answer, with drop_duplicates, and give the skills as skills=.",
            CopiedRowsWarning,
        )


def _skill_column(X: Any, rows: Array) -> Array | None:
    names = candidates(X.columns, "skill") if isinstance(X, pd.DataFrame) else []
    names = [name for name in names if name not in candidates(X.columns, "user")]
    return X[names].iloc[rows, 0].astype(str).to_numpy() if names else None


def _repeats_never_differ(table: pd.DataFrame) -> bool:
    """Whether the items that every user answers twice get the same answer far beyond chance."""
    pairs = table.groupby(["item", "pair", "time"])["outcome"].agg(["size", "min", "max"])
    twice = pairs[pairs.groupby("item")["size"].transform("min") > 1]
    by_chance = len(twice) * (1 - (table["outcome"].value_counts(normalize=True) ** 2).sum())
    return bool(by_chance >= 10 and (twice["min"] < twice["max"]).sum() < by_chance / 10)
