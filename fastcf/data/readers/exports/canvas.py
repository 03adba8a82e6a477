"""Canvas, classic quizzes: "ID: text" holds the answer, and the next column the points."""

import re

import numpy as np
import pandas as pd

from fastcf.data.cells import score
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks, Request
from fastcf.data.readers.table import Table

# The points' column is named by its maximum. R and pandas add to a name that repeats.
_MAXIMUM = re.compile(rf"X?({book.DECIMAL})(?:\.+\d+|_\d+)?")


def read(table: Table, request: Request) -> Marks | None:
    names, present = table.header.texts, set(table.columns)
    titles = {
        column: title[1] or title[2]
        for column, title in book.matching(table, r"(\d+):.*|X(\d+)\..*").items()
        if column + 1 in present and not _MAXIMUM.fullmatch(names[column])
    }
    stated = {column: _MAXIMUM.fullmatch(names[column + 1]) for column in titles}
    questions = {c: (titles[c], score(maximum[1])) for c, maximum in stated.items() if maximum}
    if not questions:
        return None
    if unpaired := [names[column][:60] for column in titles if column not in questions]:
        raise table.error(
            f"the column after {unpaired[0]!r} should hold its points, and be named by their "
            "maximum. Export the file from Canvas again."
        )
    ids = [table.first_called("id"), table.first_called("sisid")]
    users = book.identify(table, request, ids, book.name_columns(table))
    columns = [column + 1 for column in questions]
    items, maxima = zip(*questions.values(), strict=True)
    scores, choices = book.points(table, columns), book.choices(table, list(questions))
    unmarked = np.isnan(scores) & pd.notna(choices)
    return book.gradebook(
        table, users, columns, items, scores, maxima=maxima, unmarked=unmarked, choices=choices
    )
