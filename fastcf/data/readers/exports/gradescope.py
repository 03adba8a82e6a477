"""Gradescope: a column such as "1.1: Title (3.0 pts)" for each question."""

import numpy as np

from fastcf.data.cells import folded, score
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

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
    if (status := table.first_called("status")) is not None:
        table = table.where(table.map(status, folded, object) != "missing")
    ids = [table.first_called("sid"), table.first_called("email")]
    users = book.identify(table, request, ids, name_columns(table))
    scores = book.points(table, columns)
    if status is not None:  # until a paper is finished, a question with no mark shows 0
        is_ungraded = table.map([status], folded, object) == "ungraded"
        scores = np.where(is_ungraded & (scores == 0), np.nan, scores)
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
