"""Notices a log that has a row for each skill of an answer, as ASSISTments' files do."""

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.columns import candidates

_ROWS_LOOKED_AT = 10_000  # about: the first users' rows stand for a larger log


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
