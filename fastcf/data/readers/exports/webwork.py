"""WeBWorK's scoring files. Rows above the header give each column's set, problem and value."""

import numpy as np

from fastcf.data.cells import folded, score, text
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table


def read(table: Table, request: Request) -> Marks | None:
    padding = [""] * len(table.header)
    above = {folded(row[0]): [*map(text, row), *padding] for row in table.above if len(row)}
    if not {"set name", "prob number", "prob value"} <= above.keys():
        return None
    sets, numbers, values = above["set name"], above["prob number"], above["prob value"]
    ids = [table.first_called("studentid"), table.first_called("loginid")]
    users = book.identify(table, request, ids, name_columns(table))
    problems, totals = table.called({"status"}), table.called({"total"})
    if not problems:  # the file of totals, whose items are the sets
        maxima = np.array([score(values[column]) for column in totals])
        titles = [sets[column] for column in totals]
        return book.gradebook(
            table, users, totals, titles, book.points(table, totals), maxima=maxima
        )

    # In a just-in-time set, problem 2.1 earns nothing itself, but adjusts the status of problem 2.
    problems = [column for column in problems if "." not in numbers[column]]
    adjusted = table.called({"adjstatus"})
    columns = [column + (column + 1 in adjusted) for column in problems]
    maxima = np.array([score(values[column]) for column in problems])
    has_several_sets = len({sets[column] for column in problems}) > 1
    items = [f"{sets[c]}/{numbers[c]}" if has_several_sets else numbers[c] for c in problems]
    scores = book.points(table, columns) * maxima  # a status is a share of the value
    stated = book.points(table, totals).sum(axis=1) if totals and not request.exclude else None
    wrong_tries = [column + 2 for column in columns if column + 2 in table.called({"incorr"})]
    is_untried = None
    if len(wrong_tries) == len(columns):
        is_untried = (book.points(table, wrong_tries) == 0) & (scores == 0)
    return book.gradebook(
        table, users, columns, items, scores, maxima=maxima, totals=stated, left_blank=is_untried
    )
