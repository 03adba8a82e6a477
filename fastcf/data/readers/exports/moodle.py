"""Moodle's quiz reports, of grades and of responses. Other languages keep their shape."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.data.cells import NOT_A_SCORE, folded, is_missing, score, text
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.exports.moodle_responses import mark_responses
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

_GRADE = rf"(?!Q\. )[^\d/]+/\s*({book.DECIMAL})|[^\W\d]+\.(\d+\.\d\d)"
# A question has a blank before its maximum, and a subtotal has none. A teacher may rename it.
_QUESTIONS = (
    rf"([^/]{{1,30}}?)\s+/\s*({book.DECIMAL})",
    rf"([^\d/]{{1,20}}\d+[^\d/]{{0,3}}?)/\s*({book.DECIMAL})",
    r"([^\W\d]+\.+\d+)\.\.(\d+\.\d+)",  # as R names it
)
_RESPONSES = r"(Question|Response|Right[ .]answer)[ .](.+)", r"(\D+?)[ .](\d[\w.]*)"
_N_ATTEMPT_COLUMNS = 4  # the state, the start, the end and the time taken come before the grade
_UNFINISHED = {"in progress", "overdue", "never submitted", "not yet started"}


def read(table: Table, request: Request) -> Marks | None:
    grade, heading = next(iter(book.matching(table, _GRADE).items()), (None, None))
    has_own_columns = table.called({"state", "status", "startedon", "timetaken", "emailaddress"})
    if grade is None and not has_own_columns:
        return None
    rest = table if grade is None else table.drop(*range(grade + 1))
    questions, responses = _first_matching(rest, _QUESTIONS), _first_matching(rest, _RESPONSES)
    if grade is None:
        is_english = any(question[1].startswith("Q.") for question in questions.values())
        is_moodle = is_english or bool(table.called({"rightanswer1"}))
    else:
        is_english = table.header.simple[grade].startswith("grade")
        is_moodle = is_english or table.columns.index(grade) >= _N_ATTEMPT_COLUMNS
    if not is_moodle or not (questions or responses):
        return None
    first = min(questions or responses) if grade is None else grade
    about = table.drop(*(c for c in table.columns if c >= first or not table.header.texts[c]))
    is_kept, starts = _finished_attempts(about, grade, has_tries=not questions)
    users, names = _users(about.take(starts[is_kept]), request)
    unfinished = about.where(~is_kept & ~_is_closing_average(about))
    ids = [*about.called({"idnumber", "username"}), book.email_column(about, about.columns)]
    book.remark_on_absent(unfinished, ids, name_columns(about) or list(about.columns[1::-1]))
    is_only_try = (np.bincount(starts)[starts] == 1)[is_kept]
    table = table.where(is_kept)
    grades = np.full(len(table), np.nan) if grade is None else table.map(grade, _mark, float)
    grades[(grades == NOT_A_SCORE) | ~is_only_try | bool(request.exclude)] = np.nan
    out_of = np.nan if heading is None else score(heading[1] or heading[2])
    if questions:
        marks = _grades(table, users, questions, grades, out_of)
    else:
        marks = mark_responses(table, users, responses, grades / out_of)
    return marks if names is None else replace(marks, details={"user_name": names})


def _first_matching(table: Table, patterns: tuple[str, ...]) -> dict[int, re.Match[str]]:
    return next(filter(None, (book.matching(table, pattern) for pattern in patterns)), {})


def _finished_attempts(about: Table, grade: int | None, has_tries: bool) -> tuple[Array, Array]:
    """Which rows belong to one, and the row on which each row's attempt starts.

    A report of responses may have a row for each try. Only the last has the state and the grade,
    and only the first has the address.
    """
    is_open, is_graded = np.zeros(len(about), bool), np.ones(len(about), bool)
    if grade is not None:
        is_open |= about.map(grade, lambda value: text(value) == "-", bool)
        is_graded = ~about.map(grade, is_missing, bool)
    for state in about.called({"state", "status"}):
        is_open |= about.map(state, lambda value: folded(value) in _UNFINISHED, bool)
    rows, goes_on = np.arange(len(about)), np.zeros(len(about), bool)
    if not has_tries:
        is_open |= ~is_graded
    elif about.columns:
        who = about.map(about.columns[:2], text, object)
        goes_on[1:] = (~is_graded & ~is_open)[:-1] & (who[1:] == who[:-1]).all(axis=1)
    starts = np.maximum.accumulate(np.where(goes_on, 0, rows))
    return ~np.isin(starts, starts[is_open]) & ~_is_closing_average(about), starts


def _is_closing_average(about: Table) -> Array:
    """It has at most a label, in the first column, and none of an attempt's facts."""
    is_filled = ~about.map(about.columns, is_missing, bool)
    is_average = np.zeros(len(about), bool)
    for first in 0, 1, max(1, len(about.columns) - _N_ATTEMPT_COLUMNS):
        has_facts: Any = is_filled[:, first:].any(axis=1)
        if has_facts.mean() >= 0.5 or has_facts[: max(len(about) - 2, 1)].all():
            is_average |= ~has_facts
    if about.columns:
        is_average |= about.map(about.columns[0], lambda v: folded(v).endswith(" average"), bool)
    return np.logical_and.accumulate(is_average[::-1])[::-1]


def _users(about: Table, request: Request) -> tuple[pd.Series, Array | None]:
    """With their names, where only the columns' places show which they are."""
    if not about.columns:
        return pd.Series(about.rows, dtype=np.int64), None
    columns, email = list(about.columns), book.email_column(about, about.columns)
    n_identity = columns.index(email) if email is not None else len(columns) - _N_ATTEMPT_COLUMNS
    ids = [about.first_called("idnumber"), email, about.first_called("username")]
    if name_columns(about) or n_identity < 2 or about.called({"idnumber", "username"}):
        return book.identify(about, request, ids, name_columns(about)), None
    names = [columns[1], columns[0]]  # the surname comes first
    spelt = [" ".join(row).strip() for row in about.map(names, text, object)]
    return book.identify(about, request, ids, names), np.array(spelt, object)


def _grades(
    table: Table,
    users: pd.Series,
    questions: dict[int, re.Match[str]],
    grades: Array,
    out_of: float,
) -> Marks:
    columns = list(questions)
    scores = table.map(columns, _mark, float)
    unmarked = scores == NOT_A_SCORE  # "Requires grading", in any language
    has_digits = table.map(columns, lambda value: bool(re.search(r"\d", text(value))), bool)
    table.refuse(columns, unmarked & has_digits, "is not a mark. Correct or empty it.")
    maxima = np.array([score(question[2]) for question in questions.values()])
    n_decimals = max(len(re.sub(r"^\d+[.,]?", "", question[2])) for question in questions.values())
    if not n_decimals and (maxima == 0).any() and abs(maxima.sum() - out_of) > 0:
        raise table.error(
            "Moodle has rounded some questions' maxima, and their marks, to 0. In the quiz's "
            "settings, set the decimal places in question grades to 2, and export it again."
        )
    # Marks and maxima are rounded apart, so full marks can be off by one in the second decimal.
    is_full = (np.abs(scores - maxima) < 0.0101) & (scores > 0.9 * maxima)
    scores = np.where(unmarked, np.nan, np.where(is_full, maxima, scores))
    items = [question[1].replace("..", ". ") for question in questions.values()]
    marks = book.gradebook(
        table, users, columns, items, scores, maxima=maxima, unmarked=unmarked,
        left_blank=table.map(columns, _is_dash, bool),
    )  # fmt: skip
    marks.check_totals(grades, rounding=10.0**-n_decimals)
    return marks


def _is_dash(value: Any) -> bool:
    return text(value) in ("-", "'-")


def _mark(value: Any) -> float:
    return 0.0 if _is_dash(value) else score(text(value).removeprefix("'"))
