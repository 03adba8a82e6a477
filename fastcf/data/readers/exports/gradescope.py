"""Gradescope: a column such as "1.1: Title (3.0 pts)" for each question."""

import numpy as np

from fastcf.data.cells import folded, score
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks, Request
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
    users = book.identify(table, request, ids, book.name_columns(table))
    scores = book.points(table, columns)
    return book.gradebook(
        table,
        users,
        columns,
        [question[1] for question in questions.values()],
        scores,
        maxima=[score(question[2]) for question in questions.values()],
        unmarked=np.isnan(scores),
    )
