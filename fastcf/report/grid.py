"""Every student's answer to every question."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.report.sitting import Sitting

_MOST_CELLS, _MOST_QUESTIONS = 100_000, 200
# Columns that fit across a printed page: of ticks and letters, and of marks such as 0.75.
_MOST_TICKS, _MOST_MARKS = 40, 24


class Cell(NamedTuple):
    kind: str  # a class in the style sheet
    text: str
    score: float


class Block(NamedTuple):
    questions: list[Any]
    rows: list[tuple[Any, list[Cell | None]]]  # a row of the table of students, and its cells


def answer_grid(sitting: Sitting, students: pd.DataFrame, questions: pd.DataFrame) -> list[Block]:
    """The grid in blocks of columns; none if it is too large to read."""
    responses = sitting.responses
    if len(questions) > _MOST_QUESTIONS or len(students) * len(questions) > _MOST_CELLS:
        return []
    choices = [None] * len(responses.user) if responses.choice is None else responses.choice
    grid: list[list[Cell | None]] = [[None] * len(questions) for _ in range(len(students))]
    entries = (
        responses.user,
        responses.item,
        responses.score,
        responses.share,
        sitting.is_blank,
        choices,
    )
    for user, item, *answer in zip(*map(list, entries), strict=True):
        grid[user][item] = grid[user][item] or _cell(*answer)  # the first attempt

    widest = _MOST_MARKS if questions["has_partial"].any() else _MOST_TICKS
    columns, rows = list(questions.itertuples()), list(students.itertuples())
    blocks = np.array_split(range(len(columns)), math.ceil(len(columns) / widest))
    spans = [slice(block[0], block[-1] + 1) for block in blocks]
    return [
        Block(columns[span], [(row, cells[span]) for row, cells in zip(rows, grid, strict=True)])
        for span in spans
    ]


def _cell(score: float, share: float, is_blank: bool, choice: str | None) -> Cell:
    if is_blank:
        return Cell("blank", "\N{MIDDLE DOT}", score)
    if share == 1:
        return Cell("high", "\N{CHECK MARK}", score)
    if score > 0:
        return Cell("mid", f"{score:.3g}", score)
    return Cell("low", choice if choice and len(choice) <= 2 else "\N{MULTIPLICATION SIGN}", score)
