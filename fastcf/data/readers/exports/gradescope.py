"""Gradescope: a column such as "1.1: Title (3.0 pts)" for each question."""

import re

import numpy as np

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import folded, score
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table
from fastcf.remarks import remarks

_QUESTION = rf"(\d+(?:\.\d+)*(?=:)|.+?)(?::.*)?\s*\(({book.DECIMAL}) pts?\)"
_AS_R_NAMES_IT = r"X(\d+(?:\.\d+)*)\.\.(?:.*\.\.)?(\d+(?:\.\d+)?)\.pts?\."
_OWN_COLUMNS = {"sid", "email", "totalscore", "maxpoints", "status", "submissionid"}


def read(table: Table, request: Request) -> Marks | None:
    if not table.called(_OWN_COLUMNS):
        return None
    questions = book.matching(table, _QUESTION) or book.matching(table, _AS_R_NAMES_IT)
    if not questions:
        return None
    columns = list(questions)
    ids, names = [table.first_called("sid"), table.first_called("email")], name_columns(table)
    if (status := table.first_called("status")) is not None:
        is_missing = table.map(status, folded, object) == "missing"
        book.remark_on_absent(table.where(is_missing), ids, names)
        table = table.where(~is_missing)
    users = book.identify(
        table, request, ids, names, last_resort=table.first_called("submissionid")
    )
    for column, question in questions.items():
        wording = re.fullmatch(r"[\d.]+:\s*(.*?)\s*\([^(]*\)", table.header.texts[column])
        remarks().questions[question[1]] = wording[1] if wording else ""
    scores = book.points(table, columns)
    if status is not None:
        scores = _without_unmarked(table, scores, table.map(status, folded, object) == "ungraded")
    return book.gradebook(
        table,
        users,
        columns,
        [question[1] for question in questions.values()],
        scores,
        maxima=[score(question[2]) for question in questions.values()],
        unmarked=np.isnan(scores),
        totals=book.stated_totals(table, request, "totalscore"),
    )


def _without_unmarked(table: Table, scores: Array, is_ungraded: Array) -> Array:
    """Until a paper is finished, a question with no mark may show 0."""
    is_doubtful = (scores == 0) & (is_ungraded & ~np.isnan(scores).any(axis=1))[:, None]
    if is_ungraded.mean() > 0.5:
        # A class is marked one question at a time, and to keep only its successes would flatter it.
        is_begun = (scores[is_ungraded] > 0).any(axis=0)
        if (is_doubtful & is_begun).any():
            warn(
                f"{table.source}: most papers are not finished. A 0 is read as a mark on each "
                "question that has other marks, so finish any question that is half marked."
            )
        is_doubtful &= ~is_begun
    return np.where(is_doubtful, np.nan, scores)
