"""Google Forms: "Q" holds the answer, and "Q [Score]" a mark such as "1.00 / 2"."""

import math
import re
from functools import partial
from typing import Any

import numpy as np

from fastcf.data.cells import is_missing, score, text
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

_MARK = re.compile(rf"'?(--|-?{book.DECIMAL})\s*/\s*({book.DECIMAL})")


def read(table: Table, request: Request) -> Marks | None:
    # The word in brackets is translated, so the cells decide. R turns brackets into points.
    titles = book.matching(table, r"(.*?)\s*\[[^\[\]]+\]|(.*)\.\.Score\.(?:\.\d+)?")
    is_mark = table.map(list(titles), lambda value: bool(_MARK.fullmatch(text(value))), bool)
    is_blank = table.map(list(titles), is_missing, bool)
    holds_marks = is_mark.any(axis=0) & (2 * is_mark.sum(axis=0) > (~is_blank).sum(axis=0))
    columns = [column for column, found in zip(titles, holds_marks, strict=True) if found]
    # An answer such as 1/2, to one row of a grid, is followed by its own column of marks.
    names = table.header.texts
    columns = [c for c in columns if c + 1 not in columns or not names[c + 1].startswith(names[c])]
    if not columns:
        return None
    is_stray = table.map(columns, lambda v: not (is_missing(v) or _MARK.fullmatch(text(v))), bool)
    table.refuse(columns, is_stray, "is not a mark such as 1.00 / 2. Correct or empty it.")
    items = [titles[column][1] or titles[column][2] or "Question" for column in columns]
    scores, maxima = (table.map(columns, partial(_part, group=n), float) for n in (1, 2))
    answers = [
        c - 1 if c and names[c - 1] == item else None
        for c, item in zip(columns, items, strict=True)
    ]
    # A name or an address may be asked for as a question with no marks.
    marked = {c - 1 for c, most in zip(columns, maxima.T, strict=True) if (most > 0).any()}
    about = table.drop(*marked, *titles)
    ids = [about.first_called("username", "studentid"), book.email_column(about, about.columns)]
    return book.gradebook(
        table,
        book.identify(table, request, ids, name_columns(about)),
        columns,
        items,
        scores,
        maxima=maxima,
        unmarked=np.isnan(scores) & (maxima > 0),
        choices=book.choices(table, answers),
        totals=book.stated_totals(table, request, "totalscore"),
    )


def _part(value: Any, group: int) -> float:
    mark = _MARK.fullmatch(text(value))
    return score(mark[group]) if mark and mark[group] != "--" else math.nan
