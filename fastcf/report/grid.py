"""Every student's answer to every question."""

import math
from typing import Any, NamedTuple

import pandas as pd

from fastcf.report.sitting import Sitting

_MOST_CELLS, _MOST_QUESTIONS = 100_000, 200
# Ticks that fit across a printed page. A mark such as 0.75 is wider.
_UPRIGHT, _SIDEWAYS, _WIDTH_OF_A_MARK = 40, 75, 1.7


class Cell(NamedTuple):
    kind: str  # a class in the style sheet
    text: str
    score: float


class AnswerGrid(NamedTuple):
    questions: list[Any]
    rows: list[tuple[Any, list[Cell]]]  # a row of the table of students, and its cells
    paper: str  # "upright" or "sideways", or "unprinted" where it fits neither


_NOT_GIVEN, _UNMARKED = Cell("", "", math.nan), Cell("unmarked", "?", math.nan)
_SKIPPED = Cell("blank", "\N{MIDDLE DOT}", math.nan)


def answer_grid(
    sitting: Sitting, students: pd.DataFrame, questions: pd.DataFrame
) -> AnswerGrid | None:
    """None if it is too large to read."""
    responses = sitting.responses
    if len(questions) > _MOST_QUESTIONS or len(students) * len(questions) > _MOST_CELLS:
        return None
    choices = [None] * len(responses) if responses.choice is None else responses.choice
    entries = responses.user, responses.item, responses.score, responses.share, sitting.is_blank
    cells: dict[tuple[int, int], Cell] = {}
    for user, item, *answer in zip(*map(list, [*entries, choices]), strict=True):
        cells.setdefault((user, item), _cell(*answer))  # the first attempt
    cells = dict.fromkeys(zip(*sitting.skipped, strict=True), _SKIPPED) | cells

    rows = []
    for user, student in enumerate(students.itertuples()):
        found = [cells.get((user, item)) for item in sitting.item_order]
        gap = _UNMARKED if found.count(None) <= student.n_unmarked else _NOT_GIVEN
        rows.append((student, [cell or gap for cell in found]))
    width = len(questions) * (_WIDTH_OF_A_MARK if questions["has_partial"].any() else 1)
    paper = "upright" if width <= _UPRIGHT else "sideways" if width <= _SIDEWAYS else "unprinted"
    return AnswerGrid(list(questions.iloc[sitting.item_order].itertuples()), rows, paper)


def _cell(score: float, share: float, is_blank: bool, choice: str | None) -> Cell:
    if is_blank:
        return Cell("blank", "\N{MIDDLE DOT}", score)
    if share == 1:
        return Cell("high", "\N{CHECK MARK}", score)
    if score > 0:
        return Cell("mid", f"{score:.3g}", score)
    return Cell("low", choice if choice and len(choice) <= 2 else "\N{MULTIPLICATION SIGN}", score)
