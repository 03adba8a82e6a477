"""Every student's answer to every question."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.report.choices import Version, keys_by_answer
from fastcf.report.sitting import Sitting

_MOST_CELLS, _MOST_QUESTIONS, _MOST_PAPERS = 100_000, 200, 6
# Ticks that fit across a printed page. A mark such as 0.75 is wider.
_UPRIGHT, _SIDEWAYS, _WIDTH_OF_A_MARK = 40, 75, 1.7


class Cell(NamedTuple):
    kind: str  # a class in the style sheet
    text: str
    score: float
    key: str = ""  # the student's own, where a question has several and they missed it


class AnswerGrid(NamedTuple):
    questions: list[Any]
    rows: list[tuple[Any, list[Cell]]]  # a row of the table of students, and its cells
    versions: list[int]  # by student, from 1; 0 if it cannot be told. Empty if there is only one
    keys: list[list[str]]  # by version, then by question
    paper: str  # "upright" or "sideways", or "unprinted" where it fits neither


_NOT_GIVEN, _UNMARKED = Cell("", "", math.nan), Cell("unmarked", "?", math.nan)
_BLANK = Cell("blank", "\N{MIDDLE DOT}", math.nan)


def answer_grid(
    sitting: Sitting,
    students: pd.DataFrame,
    questions: pd.DataFrame,
    versions: dict[Any, list[Version]],
) -> AnswerGrid | None:
    """None if it is too large to read."""
    responses = sitting.responses
    if len(questions) > _MOST_QUESTIONS or len(students) * len(questions) > _MOST_CELLS:
        return None
    choices = [None] * len(responses) if responses.choice is None else responses.choice
    entries = responses.user, responses.item, responses.score, responses.share, sitting.is_blank
    by_item = [versions.get(item, []) for item in questions.index]
    usual = [own[0].shown_key if len(own) == 1 else "" for own in by_item]
    own_keys = np.full((len(students), len(questions)), "", object)
    own_keys[responses.user, responses.item] = keys_by_answer(responses, versions)
    own_keys[:, [len(own) < 2 for own in by_item]] = ""
    cells: dict[tuple[int, int], Cell] = {}
    keyed = [*entries, choices, own_keys[responses.user, responses.item]]
    for user, item, *answer in zip(*map(list, keyed), strict=True):
        cells.setdefault((user, item), _cell(*answer))  # the first attempt
    cells = dict.fromkeys(zip(*sitting.skipped, strict=True), _BLANK) | cells

    rows = []
    for user, student in enumerate(students.itertuples()):
        found = [cells.get((user, item)) for item in sitting.item_order]
        gap = _UNMARKED if found.count(None) <= student.n_unmarked else _NOT_GIVEN
        rows.append((student, [cell or gap for cell in found]))
    width = len(questions) * (_WIDTH_OF_A_MARK if questions["has_partial"].any() else 1)
    paper = "upright" if width <= _UPRIGHT else "sideways" if width <= _SIDEWAYS else "unprinted"
    sat, papers = _papers(own_keys)
    keys = [np.where(each == "", usual, each)[sitting.item_order].tolist() for each in papers]
    return AnswerGrid(list(questions.iloc[sitting.item_order].itertuples()), rows, sat, keys, paper)


def _papers(keys: Array) -> tuple[list[int], list[Array]]:
    """From each student's keys, with "" for a gap: the paper that they sat, and each one's keys."""

    def fitting(own: Array) -> list[int]:
        agree = [((own == paper) | (own == "") | (paper == "")).all() for paper in papers]
        return np.flatnonzero(agree).tolist()

    papers: list[Array] = []
    for own in keys[np.argsort((keys == "").sum(axis=1), kind="stable")]:
        if not (found := fitting(own)):
            papers.append(own)
        elif len(found) == 1:
            papers[found[0]] = np.where(own == "", papers[found[0]], own)
        if len(papers) > _MOST_PAPERS:  # each question's version was drawn apart
            return [], [np.full(keys.shape[1], "", object)]
    sat = [found[0] + 1 if len(found) == 1 else 0 for found in map(fitting, keys)]
    return sat if len(papers) > 1 else [], papers


def _cell(score: float, share: float, is_blank: bool, choice: str | None, key: str) -> Cell:
    if is_blank:
        return _BLANK
    if share == 1:
        return Cell("high", "\N{CHECK MARK}", score)
    if score > 0:
        return Cell("mid", f"{score:.3g}", score)
    shown = choice if choice and len(choice) <= 2 else "\N{MULTIPLICATION SIGN}"
    return Cell("low", shown, score, key)
