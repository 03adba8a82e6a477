"""DataShop's exports of steps and of transactions. An item is a problem's step."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from fastcf.checks import warn
from fastcf.data.cells import NOT_A_SCORE, folded, is_missing, score, text
from fastcf.data.readers.errors import Option, ReadWarning
from fastcf.data.readers.exports.gradebook import matching
from fastcf.data.readers.ids import ids_in_column
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

_WHICH_ROW = {"problemname", "problemview", "stepname", "transactionid", "time", "stepstarttime"}
_OUTCOMES = {"ok": 1.0, "error": 0.0, "bug": 0.0, "study": math.nan, "unknown": math.nan}


def read(table: Table, request: Request) -> Marks | None:
    if not _has_steps(table):
        return None
    outcome = table.first_called("correctfirstattempt", "firstattempt", "outcome")
    user = table.first_called("anonstudentid") if request.user is None else None
    user = table.find("user", request.user, "user") if user is None else user
    if outcome is None or user is None:
        return None
    table = _without_other_samples(table, user)
    scores = table.map([outcome], _score, float)
    table.refuse([outcome], scores == NOT_A_SCORE, "is not an outcome such as CORRECT or HINT.")
    if table.header.simple[outcome] != "correctfirstattempt":  # whose blanks are to be predicted
        is_answer = ~np.isnan(scores[:, 0])
        table, scores = table.where(is_answer), scores[is_answer]
    users = ids_in_column(table, user, "user")
    return Marks(table, [outcome], users, _items(table), scores, is_long=True, maxima=1.0)


def skills(table: Table, skill: Hashable) -> Table | None:
    """A table of items and their lists of skills, from one of the "KC (model)" columns."""
    models = matching(table, r"KC[ .]?[(.](.*?)[).](?:\.\d+)?")
    if not _has_steps(table) or not models:
        return None
    chosen = next(iter(models)) if skill is None else table.named(skill)[0]
    name = models[chosen][1] if chosen in models else None
    if skill is None and (others := [c for c in models if models[c][1] != name]):
        warn(
            ReadWarning(
                f"{table.source} has several models of skills, and {name!r} is read. "
                "Choose another as in ",
                Option("skill", table.header.texts[others[0]]),
                ".",
            )
        )
    # A transaction with several skills repeats the column.
    columns = [column for column in models if models[column][1] == name] or [chosen]
    cells = table.map(columns, lambda value: "" if is_missing(value) else text(value), object)
    listed = pd.DataFrame({0: _items(table), 1: list(map("~~".join, cells))}).drop_duplicates()
    listed[1] = listed[1].str.split("~~")
    return Table.of(
        table.source,
        ["item_id", "skill"],
        listed,
        lambda row: table.locate(table.rows[listed.index[row]]),
    )


def _has_steps(table: Table) -> bool:
    return len(table.called({"problemname"})) == len(table.called({"stepname"})) == 1


def _without_other_samples(table: Table, user: int) -> Table:
    """An export of several samples repeats a row for each sample that has it."""
    sample = table.first_called("sample", "samplename")
    if sample is None or len(table.distinct(sample)[1]) < 2:
        return table
    identity = [user, *_places(table), *table.called(_WHICH_ROW)]
    rows = pd.DataFrame({column: table.distinct(column)[0] for column in identity})
    rows["repeat"] = rows.groupby([*rows, table.distinct(sample)[0]]).cumcount()
    return table.where(~rows.duplicated().to_numpy())


def _places(table: Table) -> list[int]:
    """The columns that say where in the course a problem stands."""
    return table.called({"problemhierarchy"}) or list(matching(table, r"Level[ .]?[(.].*"))


def _items(table: Table) -> pd.Series:
    """A problem's name is its own only within its unit, which comes first if two share one."""
    (problem,), (step,) = table.called({"problemname"}), table.called({"stepname"})
    table.refuse(problem, table.is_blank(problem), "where the problem's name should be.")
    columns = [*_places(table), problem, step]
    codes = pd.DataFrame({column: table.distinct(column)[0] for column in columns})
    item = codes.groupby(columns, sort=False).ngroup().to_numpy()
    parts = table.take(np.unique(item, return_index=True)[1]).map(columns, text, object)
    place = pd.Series([", ".join(filter(None, row[:-2])) for row in parts])
    is_shared = place.groupby(parts[:, -2]).transform("nunique") > 1
    names = (place + "/").where(is_shared, "") + parts[:, -2] + "/" + parts[:, -1]
    return pd.Series(pd.Series(names.tolist()).array.take(item))


def _score(value: Any) -> float:
    word = folded(value)
    return 0.0 if "hint" in word else _OUTCOMES.get(word, score(word))
