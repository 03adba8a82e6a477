"""PrairieLearn's "instance questions": a row for each question of each student's sitting."""

import numpy as np

from fastcf.arrays import Array
from fastcf.data.cells import folded, score
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.ids import ids_in_column
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

_OWN_COLUMNS = "question", "questionpoints", "maxpoints", "assessmentinstance", "numberattempts"
_MANUAL = "maxmanualpoints", "manualpoints", "lastmanualgrader"
_STAFF = {"staff", "instructor", "ta", "none"}


def read(table: Table, request: Request) -> Marks | None:
    found = [c for name in _OWN_COLUMNS if (c := table.first_called(name)) is not None]
    if len(found) < len(_OWN_COLUMNS):
        return None
    question, points, maximum, sitting, n_submissions = found
    if (role := table.first_called("role")) is not None:
        is_student = ~table.map(role, lambda value: folded(value) in _STAFF, bool)
        table = table.where(is_student) if is_student.any() else table
    ids = [table.first_called(name) for name in ("username", "uid", "groupname", "uin")]
    if ids[0] is not None and ids[1] is not None:  # two institutions may share a username
        ids = ids[len(table.distinct(ids[0])[1]) < len(table.distinct(ids[1])[1]) :]
    users = book.identify(table, request, ids, name_columns(table), has_many_rows=True)
    scores, maxima = book.points(table, [points]), book.points(table, [maximum])
    is_blank = (table.map([n_submissions], score, float) == 0) & (scores == 0)
    by_hand, unmarked = _marked_by_hand(table)
    scores = np.where(unmarked, np.nan, scores)
    book.warn_of_unmarked(table, users, unmarked, scores)
    table.note(maximum, "maximum")
    table.note(sitting, "attempt")
    table.note(n_submissions, "tells blanks")
    return Marks(
        table, [points], users, ids_in_column(table, question, "item"), scores, is_long=True,
        maxima=maxima, absent=np.isnan(scores) | (maxima == 0),
        left_blank=is_blank & ~by_hand, unmarked=unmarked,
        details={"attempt": np.fmax(table.map(sitting, score, float), 1).astype(int)},
    )  # fmt: skip


def _marked_by_hand(table: Table) -> tuple[Array, Array]:
    """Which rows are, and which of those have had no grader yet. Their attempts are not counted."""
    most, earned, grader = map(table.first_called, _MANUAL)
    if most is None or earned is None or grader is None:
        return np.zeros((len(table), 1), bool), np.zeros((len(table), 1), bool)
    table.note([most, earned, grader], "tells what is not marked yet")
    by_hand = table.map([most], score, float) > 0
    has_points = table.map([earned], score, float) > 0
    return by_hand, by_hand & ~has_points & table.is_blank(grader)[:, None]
