"""Canvas, classic quizzes: "ID: text" holds the answer, and the next column the points."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import score
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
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
    users = book.identify(table, request, ids, name_columns(table))
    columns = [column + 1 for column in questions]
    items, maxima = zip(*questions.values(), strict=True)
    scores, choices = book.points(table, columns), book.choices(table, list(questions))
    unmarked = np.isnan(scores) & pd.notna(choices)
    _warn_of_essays(table, items, (scores == 0) & (np.array(maxima) > 0), choices)
    return book.gradebook(
        table, users, columns, items, scores, maxima=maxima, unmarked=unmarked, choices=choices,
        totals=book.stated_totals(table, request, "score"),
        left_blank=(scores == 0) & pd.isna(choices) & pd.notna(choices).any(axis=0),
    )  # fmt: skip


def _warn_of_essays(table: Table, items: Sequence[str], is_zero: Array, choices: Any) -> None:
    """An essay that awaits its mark has a 0, but is not counted among the incorrect answers."""
    n_incorrect = table.first_called("nincorrect")
    is_zero = is_zero & pd.notna(choices)
    if n_incorrect is None:
        return
    is_doubtful = is_zero.sum(axis=1) > table.map(n_incorrect, score, float)
    if is_doubtful.any():
        likeliest = items[int(is_zero[is_doubtful].sum(axis=0).argmax())]
        warn(
            f"{table.source}: Canvas writes 0 for an essay that is not marked yet, and on "
            f"{is_doubtful.sum():,} rows a 0 may be that, as on question {likeliest}. They are "
            "read as 0. Finish marking, and export the file again."
        )
