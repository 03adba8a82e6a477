"""What the exports with a row for each student have in common."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import NOT_A_SCORE, choice, folded, is_missing, score, text
from fastcf.data.columns import USUAL_NAMES
from fastcf.data.readers.ids import SPREADSHEET_ERRORS, ids_in_column, typed_ids
from fastcf.data.readers.marks import Marks, Request
from fastcf.data.readers.table import Table
from fastcf.data.readers.wide import refuse_closing_total

DECIMAL = r"\d+(?:[.,]\d+)?"

_NOBODY = {"-", "0", "anonymous", "anonym", "anonyme", "anónimo", "anoniem", "redacted", "removed"}


def matching(table: Table, pattern: str) -> dict[int, re.Match[str]]:
    """The columns whose whole name fits `pattern`."""
    fits, texts = re.compile(pattern, re.DOTALL | re.IGNORECASE).fullmatch, table.header.texts
    return {column: match for column in table.columns if (match := fits(texts[column]))}


def points(table: Table, columns: Sequence[int]) -> Array:
    scores = table.map(columns, score, float)
    table.refuse(columns, scores == NOT_A_SCORE, "is not a number of points. Correct or empty it.")
    return scores


def choices(table: Table, columns: Sequence[int | None]) -> Array | None:
    """What was answered to each question, or None unless every question has such a column."""
    found = [column for column in columns if column is not None]
    return table.map(found, choice, object) if len(found) == len(columns) else None


def email_column(table: Table, columns: Sequence[int]) -> int | None:
    """The first of `columns` that holds addresses, whatever the language of its name."""
    is_address = table.map(columns, lambda v: bool(re.fullmatch(r"\S+@\S+", text(v))), bool)
    return next((c for c, found in zip(columns, is_address.T, strict=True) if found.any()), None)


def name_columns(table: Table) -> list[int]:
    parts = [table.first_called("firstname"), table.first_called("lastname", "surname")]
    whole = [table.first_called("name", "fullname", "studentname", "yourname")]
    return [c for c in parts if c is not None] or [c for c in whole if c is not None]


def identify(
    table: Table, request: Request, ids: Sequence[int | None], names: Sequence[int]
) -> pd.Series:
    """Each row's user: the first of `ids` that all rows have, else the name, else its number."""
    refuse_closing_total(table, next(c for c in table.columns if table.header.texts[c]))
    if request.user is not None:
        return ids_in_column(table, table.named(request.user)[0], "user")
    ids = [*ids, *table.called(USUAL_NAMES["user"])]  # which somebody added in place of names
    by_id = [_labels(table, [column]) for column in ids if column is not None]
    by_name = _labels(table, names)
    for labels in by_id:
        if all(labels):
            return typed_ids(labels)
    if not any(map(any, [*by_id, by_name])):
        return pd.Series(table.rows, dtype=np.int64)
    is_unique = len(set(by_name)) == len(by_name)
    if all(by_name) and is_unique:
        return typed_ids(by_name)
    numbers = [f"row {row}" for row in table.rows]
    labels = [next(filter(None, row)) for row in zip(*by_id, by_name, numbers, strict=True)]
    if shared := [name for name, n in Counter(labels).items() if n > 1 and name in by_name]:
        warn(
            f"{table.source} has no id for {shared[0]!r}, whose name is on several rows. They are "
            "read as one student's attempts. If they are two students, change one name."
        )
    return typed_ids(labels)


def _labels(table: Table, columns: Sequence[int]) -> list[str]:
    """The columns' cells joined by blanks, with "" where the student was not recorded."""

    def label(value: Any) -> str:
        is_nobody = is_missing(value) or folded(value) in _NOBODY
        return "" if is_nobody or text(value) in SPREADSHEET_ERRORS else text(value)

    labels = [" ".join(filter(None, row)) for row in table.map(columns, label, object)]
    is_masked = len(labels) > 3 and len(set(labels)) == 1  # every name replaced by one word
    return [""] * len(labels) if is_masked else labels


def gradebook(
    table: Table,
    users: pd.Series,
    columns: Sequence[int],
    items: Sequence[str],
    scores: Array,
    *,
    maxima: Any = np.nan,
    unmarked: Array | None = None,
    **answers: Array | None,
) -> Marks:
    """Marks in which a cell with no score, or a question worth nothing, is not an answer."""
    maxima = np.asarray(maxima, float)
    is_worthless = np.broadcast_to(maxima == 0, scores.shape)
    if unmarked is not None and (n_unmarked := (unmarked & ~is_worthless).sum()):
        warn(f"{table.source}: {n_unmarked:,} of the answers are not marked yet, and are left out.")
    scores = np.where(np.isclose(scores, maxima), maxima, scores)  # a third, cut at two lengths
    scores = np.where(is_worthless, np.nan, scores)
    if np.isnan(scores).all():
        raise table.error("no answer has been marked.")
    seen: Counter[str] = Counter()
    distinct = []
    for item in items:  # two questions may have one title
        seen[item] += 1
        distinct.append(item if seen[item] == 1 else f"{item} ({seen[item]})")
    return Marks(
        table, columns, users, typed_ids(distinct), scores, maxima=maxima, absent=np.isnan(scores),
        choices=answers.get("choices"), keys=answers.get("keys"),
    )  # fmt: skip
