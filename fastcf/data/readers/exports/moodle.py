"""Moodle's quiz reports, of grades and of responses. Other languages keep their shape."""

import math
import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import (
    NOT_A_SCORE,
    choice,
    comparable,
    folded,
    is_missing,
    score,
    text,
)
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks, Request
from fastcf.data.readers.table import Table

_GRADE = rf"[^\d/]+/\s*{book.DECIMAL}|[^\W\d]+\.\d+\.\d\d"
_QUESTION = rf"([^\d/]{{1,20}}\d+[^\d/]{{0,3}}?)\s*/\s*({book.DECIMAL})"
_AS_R_NAMES_IT = r"([^\W\d]+\.+\d+)\.\.(\d+\.\d+)"
_N_ATTEMPT_COLUMNS = 4  # the state, the start, the end and the time taken come before the grade
_UNFINISHED = {"in progress", "overdue", "never submitted", "not yet started"}


def read(table: Table, request: Request) -> Marks | None:
    grade = next(iter(book.matching(table, _GRADE)), None)
    has_own_columns = table.called({"state", "status", "startedon", "timetaken", "emailaddress"})
    if grade is None and not has_own_columns:
        return None
    questions = book.matching(table, _QUESTION) or book.matching(table, _AS_R_NAMES_IT)
    responses = book.matching(table, r"(\D+?)[ .](\d+)")
    if grade is None:
        is_english = any(question[1].startswith("Q.") for question in questions.values())
        is_moodle = is_english or bool(table.called({"rightanswer1"}))
    else:
        responses = {column: name for column, name in responses.items() if column > grade}
        is_english = table.header.simple[grade].startswith("grade")
        is_moodle = is_english or table.columns.index(grade) >= _N_ATTEMPT_COLUMNS
    if not is_moodle or not (questions or responses):
        return None
    first = min(questions or responses) if grade is None else grade
    about = table.drop(*(c for c in table.columns if c >= first or not table.header.texts[c]))
    table = table.where(_is_finished_attempt(about, grade))
    users = _users(table, about.columns, request)
    return _grades(table, users, questions) if questions else _responses(table, users, responses)


def _is_finished_attempt(about: Table, grade: int | None) -> Array:
    kept = np.ones(len(about), bool)
    if grade is not None:
        kept &= about.map(grade, lambda value: text(value) != "-" and not is_missing(value), bool)
    for state in about.called({"state", "status"}):
        kept &= about.map(state, lambda value: folded(value) not in _UNFINISHED, bool)
    # A closing average has at most a label, in the first column, and none of an attempt's facts.
    is_filled = ~about.map(about.columns, is_missing, bool)
    is_average = np.zeros(len(about), bool)
    for facts in (
        is_filled,
        is_filled[:, 1:],
        is_filled[:, max(1, len(about.columns) - _N_ATTEMPT_COLUMNS) :],
    ):
        if facts.any(axis=1).mean() >= 0.5:
            is_average |= ~facts.any(axis=1)
    if about.columns:
        is_average |= about.map(about.columns[0], lambda v: folded(v).endswith(" average"), bool)
    return kept & ~np.logical_and.accumulate(is_average[::-1])[::-1]


def _users(table: Table, about: Any, request: Request) -> pd.Series:
    email = book.email_column(table, about)
    names = book.name_columns(table)
    n_identity = about.index(email) if email is not None else len(about) - _N_ATTEMPT_COLUMNS
    if not names and n_identity >= 2 and not table.called({"idnumber", "username"}):
        names = [about[1], about[0]]  # the surname comes first
    ids = [table.first_called("idnumber"), email, table.first_called("username")]
    return book.identify(table, request, ids, names)


def _grades(table: Table, users: pd.Series, questions: dict[int, re.Match[str]]) -> Marks:
    columns = list(questions)
    scores = table.map(columns, _mark, float)
    unmarked = scores == NOT_A_SCORE  # "Requires grading", in any language
    has_digits = table.map(columns, lambda value: bool(re.search(r"\d", text(value))), bool)
    table.refuse(columns, unmarked & has_digits, "is not a mark. Correct or empty it.")
    maxima = np.array([score(question[2]) for question in questions.values()])
    # Marks and maxima are rounded apart, so full marks can be off by one in the second decimal.
    is_full = (np.abs(scores - maxima) < 0.0101) & (scores > 0.9 * maxima)
    scores = np.where(unmarked, np.nan, np.where(is_full, maxima, scores))
    items = [question[1].replace("..", ". ") for question in questions.values()]
    return book.gradebook(table, users, columns, items, scores, maxima=maxima, unmarked=unmarked)


def _mark(value: Any) -> float:
    return 0.0 if text(value) in ("-", "'-") else score(text(value).removeprefix("'"))


def _responses(table: Table, users: pd.Series, names: dict[int, re.Match[str]]) -> Marks:
    by_number = defaultdict(list)
    for column, name in names.items():
        by_number[name[2]].append(column)
    # Of question, response and right answer, only the response is always there.
    for group in by_number.values():
        words = [folded(names[column][1]) for column in group]
        ends_in_key = len(group) == 2 and (words[0] in words[1] or words[1].startswith("right"))
        if len(group) != 3 and not ends_in_key:
            raise table.error(
                "this is Moodle's report of responses, without the right answers to mark them by. "
                "Export the report of grades instead (Results, then Grades)."
            )
    columns, keys = ([group[n] for group in by_number.values()] for n in (-2, -1))
    wordings = [group[0] for group in by_number.values() if len(group) == 3]
    if any(len(set(wording)) > 1 for wording in table.map(wordings, _stem, object).T):
        warn(
            f"{table.source}: students got different questions under one number. "
            "Each number is read as one item all the same."
        )
    chosen, right = (table.map(part, _parts, object) for part in (columns, keys))
    return book.gradebook(
        table,
        users,
        columns,
        list(by_number),
        np.where(right == "", math.nan, chosen == right),
        maxima=1.0,
        unmarked=right == "",
        choices=table.map(columns, _choice, object),
        keys=table.map(keys, _choice, object),
    )


def _stem(question: Any) -> str:
    """A question's text without its options, which follow a colon in shuffled order."""
    return text(question).partition(":")[0]


def _choice(value: Any) -> str | None:
    return None if text(value) == "-" else choice(value)


def _parts(value: Any) -> str:
    """An answer of several parts, in an order that does not depend on how they were shuffled."""
    return ";".join(sorted(map(comparable, (_choice(value) or "").split(";"))))
