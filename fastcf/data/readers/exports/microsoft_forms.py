"""Microsoft Forms: "Q", "Points - Q" and "Feedback - Q". It gives no maxima."""

import numpy as np
import pandas as pd

from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table


def read(table: Table, request: Request) -> Marks | None:
    names = table.header.texts
    labelled = book.matching(table, r"(\w[\w ]{0,20}?)(?: [-\u2013] |\.\.\.)(.+)")
    # In another language, the points are the first of two labelled columns after the question.
    about_question = {column: label[2] for column, label in labelled.items()}
    titles = {
        column: title
        for column, title in about_question.items()
        if labelled[column][1] == "Points"
        or names[column - 1] == title == about_question.get(column + 1)
    }
    is_alone = len(table.columns) <= len(titles) + 1  # a plain table whose names start alike
    if not titles or is_alone:
        return None
    columns = list(titles)
    scores = book.points(table, columns)
    answers = [c - 1 if names[c - 1] == title else None for c, title in titles.items()]
    choices = book.choices(table, answers)
    is_marked = np.isfinite(scores).sum(axis=0) > 0  # unlike a question such as "Your name"
    about = table.drop(
        *labelled, *(c - 1 for c, marked in zip(columns, is_marked, strict=True) if marked)
    )
    users = book.identify(
        table, request, [book.email_column(about, about.columns)], name_columns(about)
    )
    unmarked = None if choices is None else np.isnan(scores) & pd.notna(choices) & is_marked
    return book.gradebook(
        table, users, columns, list(titles.values()), scores, unmarked=unmarked, choices=choices,
        totals=book.stated_totals(about, request, "totalpoints"),
    )  # fmt: skip
