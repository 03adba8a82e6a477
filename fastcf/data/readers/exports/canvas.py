"""Canvas, classic quizzes: "ID: text" holds the answer, and the next column the points."""

import re
from collections.abc import Sequence
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import score
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.errors import Option, ReadWarning
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table
from fastcf.remarks import remarks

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
    for column, title in titles.items():
        remarks().questions[title] = shorten(names[column].partition(":")[2], 200, placeholder="…")
    ids = [table.first_called("id"), table.first_called("sisid")]
    users = book.identify(table, request, ids, name_columns(table))
    columns = [column + 1 for column in questions]
    items, maxima = zip(*questions.values(), strict=True)
    scores, choices = book.points(table, columns), book.choices(table, list(questions))
    is_zero = (scores == 0) & (np.array(maxima) > 0)
    scores[_essays_at_zero(table, items, is_zero, pd.notna(choices))] = np.nan
    unmarked = np.isnan(scores) & pd.notna(choices)
    return book.gradebook(
        table, users, columns, items, scores, maxima=maxima, unmarked=unmarked, choices=choices,
        totals=book.stated_totals(table, request, "score"),
        left_blank=(scores == 0) & pd.isna(choices) & pd.notna(choices).any(axis=0),
    )  # fmt: skip


def _essays_at_zero(table: Table, items: Sequence[str], is_zero: Array, is_written: Any) -> Array:
    """Canvas gives 0 to an essay that awaits its mark, but leaves it out of "n incorrect"."""
    if (n_incorrect := table.first_called("nincorrect")) is None:
        return np.zeros_like(is_zero)
    table.note(n_incorrect, "tells essays that are not marked yet")
    n_essays = is_zero.sum(axis=1) - table.map(n_incorrect, score, float)
    # A question that is wrong on a row with no such essay is not one, on any row.
    may_be = is_zero & ~is_zero[n_essays <= 0].any(axis=0)
    is_essay = may_be[may_be.sum(axis=1) == n_essays].any(axis=0)
    found = is_zero & is_essay & is_written
    if found.any():
        warn(ReadWarning(
            f"{table.source}: Canvas writes 0 for an essay that is not marked yet, as on question "
            f"{items[int(found.sum(axis=0).argmax())]}. One that earned 0 looks the same: "
            "if all are marked, pass ", Option("exclude", [table.header.texts[n_incorrect]]), ".",
        ))  # fmt: skip
    unsure = (
        may_be & ~is_essay & is_written & (n_essays > (is_zero & is_essay).sum(axis=1))[:, None]
    )
    if unsure.any():
        raise table.error(
            f"some of the zeros, as on question {items[int(unsure.sum(axis=0).argmax())]}, are "
            "essays that are not marked yet, and the file does not show which. Finish marking and "
            "export it again, or pass ", Option("exclude", [table.header.texts[n_incorrect]]),
            " to count them all as 0.",
        )  # fmt: skip
    return found
