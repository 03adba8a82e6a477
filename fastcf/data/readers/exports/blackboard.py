"""Blackboard: a test's results, by user or by question and user, and the Grade Center."""

import math
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import NOT_A_SCORE, choice, folded, score, text
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.ids import typed_ids
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

# By user, these come once for each position on the test, with its number after them.
_PARTS = {
    "question": "item",
    "answer": "choice",
    "possiblepoints": "maximum",
    "autoscore": "mark",
    "manualscore": "mark, which overrides the automatic one",
}
_AWAITED = "needs grading", "needs marking", "in progress"
# Such as "Quiz 3 [Total Pts: 10 Score] |664617". A calculated total has "up to".
_ASSIGNMENT = rf"(.+) \[Total Pts: (up to )?({book.DECIMAL})(?: ([^\]]+))?\] ?\|\d+"


def read(table: Table, request: Request) -> Marks | None:
    if book.matching(table, _ASSIGNMENT):
        return _read_grade_center(table, request)
    ends = [match[1] for match in book.matching(table, r"question\W?id\W?(\d*)").values()]
    if not ends or not (first := table.called({f"autoscore{ends[0]}"})[:1]):
        return None
    columns = {part: [table.first_called(part + end) for end in ends] for part in _PARTS}
    for part in "question", "autoscore":
        if None in columns[part]:
            raise table.error("each 'Question ID' needs its 'Question' and its 'Auto Score'.")

    def cells(part: str, meaning: Any, dtype: type) -> Array:
        """Row after row, and in each by position."""
        table.note([column for column in columns[part] if column is not None], _PARTS[part])
        blank: Array = np.full(len(table), meaning(""), dtype)
        each = [blank if c is None else table.map(c, meaning, dtype) for c in columns[part]]
        return np.column_stack(each).ravel()

    for column in filter(
        None, columns["possiblepoints"] + columns["autoscore"] + columns["manualscore"]
    ):
        is_text = table.map(column, _points, float) == NOT_A_SCORE
        table.refuse(column, is_text, "is not a number of points. Correct or empty it.")
    ids = [table.first_called("username")]
    users = book.identify(table, request, ids, name_columns(table), has_many_rows=True)
    texts, answers = cells("question", text, object), cells("answer", choice, object)
    automatic, manual = cells("autoscore", _points, float), cells("manualscore", _points, float)
    scores, maxima = (
        np.where(np.isnan(manual), automatic, manual),
        cells("possiblepoints", _points, float),
    )
    is_blank = answers == "<Unanswered>"
    answers[is_blank], scores[is_blank & np.isnan(scores)] = None, 0

    row, position = np.divmod(np.arange(len(texts)), len(ends))
    sitting = row
    if not ends[0]:  # a user's next attempt starts where a position comes round again
        position = table.distinct(table.called({"questionid"})[0])[0]
        sitting = pd.Series(row).groupby([users, position]).cumcount().to_numpy()
    if not (is_given := texts != "").any():
        raise table.error("no row has a question.")
    asked = pd.DataFrame({"user": users.array[row], "sitting": sitting, "position": position})
    items = _named(table, asked.assign(text=texts)[is_given])
    table, users = table.take(row[is_given]), users.take(row[is_given]).reset_index(drop=True)
    scores, maxima, answers, is_blank = (
        each[is_given, None] for each in (scores, maxima, answers, is_blank)
    )
    unmarked = np.isnan(scores) & (maxima != 0)
    book.warn_of_unmarked(table, users, unmarked, scores)
    return Marks(
        table, first, users, items, scores, is_long=True, maxima=maxima,
        choices=answers, left_blank=is_blank & (scores == 0),
        absent=np.isnan(scores) | (maxima == 0), unmarked=unmarked,
    )  # fmt: skip


def _named(table: Table, asked: pd.DataFrame) -> pd.Series:
    """By their text, since "Question ID" is a position, which may differ by student."""
    if not (is_twin := asked.duplicated(["user", "sitting", "text"])).any():
        return typed_ids(asked["text"].tolist())
    places = asked.drop_duplicates(["position", "text"])
    if not places["position"].is_unique:
        raise table.error(
            f"two questions have the text {asked['text'][is_twin].iloc[0][:60]!r}, and came in "
            "another order for each student, so they cannot be told apart. Give each its own text."
        )
    names = pd.Series(book.distinct(places["text"].tolist()), places["position"])
    return typed_ids(names[asked["position"]].tolist())


def _points(value: Any) -> float:
    return math.nan if folded(value).startswith(_AWAITED) else score(value)


def _read_grade_center(table: Table, request: Request) -> Marks:
    titles = {c: title for c, title in book.matching(table, _ASSIGNMENT).items() if not title[2]}
    scores = table.map(list(titles), _points, float)
    has_points = ~(scores == NOT_A_SCORE).any(axis=0)
    has_points &= [title[4] in (None, "Score") for title in titles.values()]
    if others := [t[1] for t, kept in zip(titles.values(), has_points, strict=True) if not kept]:
        warn(f"{table.source}: assignments that are not shown in points are left out: {others}.")
    columns = np.array(list(titles), int)[has_points].tolist()
    ids = [table.first_called("username"), table.first_called("studentid")]
    return book.gradebook(
        table,
        book.identify(table, request, ids, name_columns(table)),
        columns,
        [titles[column][1] for column in columns],
        scores[:, has_points],
        maxima=[score(titles[column][3]) for column in columns],
        unmarked=table.map(columns, lambda value: folded(value).startswith(_AWAITED), bool),
    )
