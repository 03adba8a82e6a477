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
from fastcf.data.readers.marks import Marks, Request
from fastcf.data.readers.table import Table

_OUTCOMES = {"ok": 1.0, "error": 0.0, "bug": 0.0, "study": math.nan, "unknown": math.nan}


def read(table: Table, request: Request) -> Marks | None:
    if not _has_steps(table):
        return None
    outcome = table.first_called("correctfirstattempt", "firstattempt", "outcome")
    user = table.first_called("anonstudentid") if request.user is None else None
    user = table.find("user", request.user, "user") if user is None else user
    if outcome is None or user is None:
        return None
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


def _items(table: Table) -> pd.Series:
    (problem,), (step,) = table.called({"problemname"}), table.called({"stepname"})
    table.refuse(problem, table.is_blank(problem), "where the problem's name should be.")
    (problem_codes, problems), (step_codes, steps) = table.distinct(problem), table.distinct(step)
    codes, pairs = pd.factorize(
        problem_codes.astype(np.int64) * len(steps)
        + step_codes.astype(np.int64) % max(len(steps), 1)
    )
    names = [
        f"{text(problems[pair // len(steps)])}/{text(steps[pair % len(steps)])}" for pair in pairs
    ]
    return pd.Series(pd.Series(names).array.take(codes))


def _score(value: Any) -> float:
    word = folded(value)
    return 0.0 if "hint" in word else _OUTCOMES.get(word, score(word))
