"""Canvas's gradebook: a column such as "Week 1 (501)" for each assignment, under its points."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from fastcf.checks import warn
from fastcf.data.cells import NOT_A_SCORE, folded, score, text
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

_OWN_COLUMNS = {"id", "sisuserid", "sisloginid", "section", "currentscore", "finalscore"}
_THOUSANDS = re.compile(r",(?=(\d{3},)*\d{3}\.\d)")
_WORDS = {"ex": math.nan, "muted": math.nan, "-": math.nan, "incomplete": 0.0, "complete": math.inf}


def read(table: Table, request: Request) -> Marks | None:
    student, titles = table.called({"student"}), book.matching(table, r"(.+) \(\d+\)")
    student = student or table.called({"lastname", "firstname"})  # as one of its settings has it
    if not student or not titles or not table.called(_OWN_COLUMNS):
        return None
    names = np.array([folded(name) for name in _names(table, student)])
    if not (is_maxima := names == "points possible").any():
        return None
    top = int(is_maxima.argmax())  # above it is a row that says which marks are posted
    maxima = table.map(list(titles), _points, float)[top]
    table = table.where((np.arange(len(table)) > top) & (names != "student, test"))
    scores = table.map(list(titles), _points, float)
    has_points = ~(scores == NOT_A_SCORE).any(axis=0) & (maxima >= 0)
    if lettered := [t[1] for t, kept in zip(titles.values(), has_points, strict=True) if not kept]:
        warn(f"{table.source}: assignments that are not marked in points are left out: {lettered}.")
    columns = np.array(list(titles))[has_points].tolist()
    ids = [table.first_called(name) for name in ("id", "sisuserid", "sisloginid")]
    marks = book.gradebook(
        table,
        book.identify(table, request, ids, student),
        columns,
        [titles[column][1] for column in columns],
        np.where(scores == math.inf, maxima, scores)[:, has_points],
        maxima=maxima[has_points],
    )
    table.note(student, "user's name")
    return replace(marks, details={"user_name": np.array(_names(table, student), object)})


def _names(table: Table, columns: list[int]) -> list[str]:
    return [", ".join(filter(None, row)) for row in table.map(columns, text, object)]


def _points(value: Any) -> float:
    return _WORDS.get(folded(value), score(_THOUSANDS.sub("", text(value))))
