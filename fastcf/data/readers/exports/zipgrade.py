"""ZipGrade, from the phone and from the web. The points decide, since keys differ by version."""

import numpy as np
import pandas as pd

from fastcf.data.cells import folded
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

_OWN_COLUMNS = {"quizname", "quizclass", "zipgradeid", "keyversion", "percentcorrect", "stu1"}


def read(table: Table, request: Request) -> Marks | None:
    if not table.called(_OWN_COLUMNS):
        return None

    def numbered(pattern: str) -> dict[str, int]:
        return {
            match[match.lastindex or 0]: c for c, match in book.matching(table, pattern).items()
        }

    earned = numbered(r"(?:EarnedPt|Points)(\d+)|#(\d+) Points Earned")
    if not earned:
        return None

    def beside(pattern: str) -> list[int | None]:
        found = numbered(pattern)
        return [found.get(number) for number in earned]

    columns = list(earned.values())
    scores = book.points(table, columns)
    choices = book.choices(table, beside(r"Stu(\d+)|#(\d+) Student Response"))
    keys = book.choices(table, beside(r"(?:Pri)?Key(\d+)|#(\d+) Primary Answer"))
    possible = [c for c in beside(r"PossPt(\d+)") if c is not None]
    verdicts = [c for c in beside(r"Mark(\d+)|#(\d+) Mark") if c is not None]
    maxima = np.full(len(columns), np.nan)
    if len(possible) == len(columns):
        maxima = book.points(table, possible)
    elif len(verdicts) == len(columns):  # an answer marked C has the full points
        is_correct = table.map(verdicts, folded, object) == "c"
        maxima = np.fmax.reduce(np.where(is_correct, scores, np.nan), axis=0)
    if keys is not None:  # a slot of the sheet that the quiz does not use
        scores[:, pd.isna(keys).all(axis=0) & ~(scores > 0).any(axis=0)] = np.nan
    ids = [
        table.first_called("zipgradeid", "studentid"),
        table.first_called("externalid", "customid"),
    ]
    users = book.identify(table, request, ids, name_columns(table))
    return book.gradebook(
        table, users, columns, list(earned), scores, maxima=maxima, choices=choices, keys=keys,
        totals=book.stated_totals(table, request, "earnedpts", "earnedpoints"),
    )  # fmt: skip
