"""What the exports with a row for each student have in common."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import (
    NOT_A_SCORE,
    SPREADSHEET_ERRORS,
    choice,
    folded,
    is_missing,
    score,
    text,
)
from fastcf.data.columns import USUAL_NAMES
from fastcf.data.readers.errors import Option
from fastcf.data.readers.ids import (
    ids_in_column,
    refuse_closing_total,
    typed_ids,
)
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table
from fastcf.remarks import remarks

DECIMAL = r"\d+(?:[.,]\d+)?"

_MOST_ATTEMPTS = 10
_MASK = re.compile(r"(?i)[x*#_ ]+|(\S+) \1|student|name|hidden|private|(anon|redact|x+@)\S*( \S+)?")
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
    if len(found) < len(columns):
        return None
    table.note(found, "choice")
    return table.map(found, choice, object)


def email_column(table: Table, columns: Sequence[int]) -> int | None:
    """The first of `columns` that holds addresses, whatever the language of its name."""
    is_address = table.map(columns, lambda v: bool(re.fullmatch(r"\S+@\S+", text(v))), bool)
    return next((c for c, found in zip(columns, is_address.T, strict=True) if found.any()), None)


def identify(
    table: Table,
    request: Request,
    ids: Sequence[int | None],
    names: Sequence[int],
    *,
    has_many_rows: bool = False,
    last_resort: int | None = None,
) -> pd.Series:
    """Each row's user: the first of `ids` that all rows have, else the name.

    Failing those it is the `last_resort`, or the row's number. Where a user `has_many_rows`,
    a row's number cannot stand for them.
    """
    refuse_closing_total(table, next(c for c in table.columns if table.header.texts[c]))
    if request.user is not None:
        return ids_in_column(table, table.named(request.user)[0], "user")
    ids = [*ids, *table.called(USUAL_NAMES["user"])]  # which somebody added in place of names
    if has_many_rows:
        for columns in [*([column] for column in ids if column is not None), names]:
            if all(labels := _labels(table, columns)):
                table.note(columns, "user")
                return typed_ids(labels)
        raise table.error(
            "no column names the student on every row. Choose one with ", Option("user"), "."
        )
    found = [column for column in ids if column is not None]
    by_id = [_unless_masked(_labels(table, [column])) for column in found]
    by_name = _unless_masked(_labels(table, names))
    for column, labels in zip(found, by_id, strict=True):
        if all(labels):
            table.note(column, "user")
            return typed_ids(labels)
    if not any(map(any, [*by_id, by_name])):
        if last_resort is not None and all(labels := _unless_masked(_labels(table, [last_resort]))):
            table.note(last_resort, "user")
            return typed_ids(labels)
        return pd.Series(table.rows, dtype=np.int64)
    is_unique = len(set(by_name)) == len(by_name)
    table.note(names, "user")
    if all(by_name) and is_unique:
        return typed_ids(by_name)
    table.note(found, "user")
    numbers = [f"row {row}" for row in table.rows]
    labels = [next(filter(None, row)) for row in zip(*by_id, by_name, numbers, strict=True)]
    if shared := [name for name, n in Counter(labels).items() if n > 1 and name in by_name]:
        warn(
            f"{table.source} has no id for {shared[0]!r}, whose name is on several rows. They are "
            "read as one student's attempts. If they are two students, change one name."
        )
    return typed_ids(labels)


def remark_on_absent(table: Table, ids: Sequence[int | None], names: Sequence[int]) -> None:
    """Name these rows' students for the report, under each id by which it may know them."""
    columns = [[column] for column in ids if column is not None]
    labels = [_labels(table, each) for each in [names, *columns] if each and len(table)]
    for row in zip(*labels, strict=True):
        if known := tuple(filter(None, row)):
            remarks().absent[known] = known[0]


def _labels(table: Table, columns: Sequence[int]) -> list[str]:
    """The columns' cells joined by blanks, with "" where the student was not recorded."""

    def label(value: Any) -> str:
        is_nobody = is_missing(value) or folded(value) in _NOBODY
        return "" if is_nobody or text(value) in SPREADSHEET_ERRORS else text(value)

    return [" ".join(filter(None, row)) for row in table.map(columns, label, object)]


def _unless_masked(labels: list[str]) -> list[str]:
    """Every name may have been replaced by one word. A few rows may be one student's attempts."""
    is_one = len(set(labels)) == 1
    is_masked = is_one and (len(labels) > _MOST_ATTEMPTS or _MASK.fullmatch(labels[0]))
    return [""] * len(labels) if is_masked else labels


def stated_totals(table: Table, request: Request, *names: str) -> Array | None:
    """Each row's total as the file gives it, unless the caller has taken columns out."""
    column = table.first_called(*names)
    if column is None or request.exclude:
        return None
    table.note(column, "total, which is checked")
    return table.map(column, lambda value: score(text(value).partition("/")[0]), float)


def distinct(titles: Sequence[str]) -> list[str]:
    """Two questions may have one title."""
    seen: Counter[str] = Counter()
    names = []
    for title in titles:
        seen[title] += 1
        names.append(title if seen[title] == 1 else f"{title} ({seen[title]})")
    return names


def warn_of_unmarked(table: Table, users: pd.Series, unmarked: Array, scores: Array) -> None:
    if not unmarked.any():
        return
    is_marked = pd.Series(~np.isnan(scores).all(axis=1)).groupby(users.to_numpy()).transform("any")
    waiting = users[unmarked.any(axis=1) & ~is_marked.to_numpy()].unique().tolist()
    message = f"{unmarked.sum():,} of the answers are not marked yet, and are left out."
    if waiting:
        message += f" {len(waiting):,} of the students, such as {waiting[0]!r}, have no mark yet."
    warn(f"{table.source}: {message}")


def gradebook(
    table: Table,
    users: pd.Series,
    columns: Sequence[int],
    items: Sequence[str],
    scores: Array,
    *,
    maxima: Any = np.nan,
    unmarked: Array | None = None,
    totals: Array | None = None,
    **cells: Any,
) -> Marks:
    """Marks in which a cell with no score, or a question worth nothing, is not an answer."""
    maxima = np.asarray(maxima, float)
    is_worthless = np.broadcast_to(maxima == 0, scores.shape)
    scores = np.where(np.isclose(scores, maxima), maxima, scores)  # a third, cut at two lengths
    marks = Marks(table, columns, users, typed_ids(distinct(items)), scores, maxima=maxima, **cells)
    if totals is not None:
        marks.check_totals(totals)
    scores = np.where(is_worthless, np.nan, scores)
    if np.isnan(scores).all():
        raise table.error("no answer has been marked.")
    if unmarked is not None:
        warn_of_unmarked(table, users, unmarked := unmarked & ~is_worthless, scores)
    return replace(marks, scores=scores, absent=np.isnan(scores), unmarked=unmarked)
