"""Moodle's report of responses, which gives the right answers but only each attempt's grade."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import choice, comparable, folded, text
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.table import Table

_ROUNDING = 0.011  # of the grade


def mark_responses(
    table: Table, users: pd.Series, names: dict[int, re.Match[str]], shares: Array
) -> Marks:
    """`shares` has each row's grade as a share of full marks, or NaN."""
    by_number = defaultdict(list)
    for column, name in names.items():
        by_number[name[2]].append(column)
    for group in by_number.values():
        words = [folded(names[column][1]) for column in group]
        ends_in_key = len(group) == 2 and (words[0] in words[1] or words[0] == "response")
        if len(group) != 3 and not ends_in_key:
            raise table.error(
                "this is Moodle's report of responses, without both the responses and the right "
                "answers. Export the report of grades instead (Results, then Grades)."
            )
    columns, keys = ([group[n] for group in by_number.values()] for n in (-2, -1))
    wordings = [group[0] for group in by_number.values() if len(group) == 3]
    if any(len(set(wording)) > 1 for wording in table.map(wordings, _stem, object).T):
        warn(
            f"{table.source}: students got different questions under one number. "
            "Each number is read as one item all the same."
        )
    chosen, right = (table.map(part, _as_typed, object) for part in (columns, keys))
    is_alike = table.map(columns, _loosely, object) == table.map(keys, _loosely, object)
    has_key = (right != "") & (right != "NA")  # R writes that for a blank, but "N/A" can be a key
    is_blank = (chosen == "") | (chosen == "-")
    scores = _agreeing_with_grades(
        table, (chosen == right) & has_key, is_alike & has_key, shares, has_key
    )
    is_retry = users.eq(users.shift()).to_numpy() & np.isnan(shares)
    is_untried = is_blank & is_retry[:, None]  # another question needed this try
    choices = table.map(columns, _choice, object)
    choices[is_blank] = None
    return book.gradebook(
        table,
        users,
        columns,
        list(by_number),
        np.where(has_key & ~is_untried, scores, np.nan),
        maxima=1.0,
        unmarked=~has_key,
        choices=choices,
        keys=table.map(keys, _choice, object),
        left_blank=is_blank,
    )


def _agreeing_with_grades(
    table: Table, is_same: Array, is_alike: Array, shares: Array, has_key: Array
) -> Array:
    """Whether case and order matter is each question's own setting, which the grades show."""
    scores, is_graded = is_alike.astype(float), ~np.isnan(shares) & has_key.all(axis=1)
    if not is_graded.any():
        return scores
    for item in np.flatnonzero((is_alike != is_same).any(axis=0)):
        strict = scores.copy()
        strict[:, item] = is_same[:, item]
        misfits = [
            _fit_worth(each[is_graded], shares[is_graded], 0.1)[1] for each in (strict, scores)
        ]
        scores = strict if misfits[0] < misfits[1] else scores
    worth = _fit_worth(scores[is_graded], shares[is_graded], 0.01)[0]
    if (differs := np.abs(scores[is_graded] @ worth - shares[is_graded]) > _ROUNDING).any():
        line = table.locate(int(table.rows[is_graded][differs.argmax()]))
        warn(
            f"{table.source}, {line}: the responses, marked right or wrong, do not give the file's "
            f"own total grade. They differ on {differs.sum():,} of {len(differs):,} rows, as when "
            "a question gives partial credit or accepts several answers. Export the report of "
            "grades instead (Results, then Grades)."
        )
    return scores


def _fit_worth(scores: Array, shares: Array, evenness: float) -> tuple[Array, float]:
    """Each question's share of the grade, drawn towards an equal one, and the misfit."""
    from scipy.optimize import nnls

    n_items, heavy = scores.shape[1], 1e3  # the heavy row makes the shares add up to 1
    rows = np.vstack([scores, np.full(n_items, heavy), evenness * np.eye(n_items)])
    worth, misfit = nnls(
        rows, np.concatenate([shares, [heavy], np.full(n_items, evenness / n_items)])
    )
    return worth, misfit


def _stem(question: Any) -> str:
    """A question's text without its options, which follow a colon in shuffled order."""
    return text(question).partition(":")[0]


def _as_typed(value: Any) -> str:
    return " ".join(text(value).split())


def _choice(value: Any) -> str | None:
    return choice(value) or (text(value) if text(value) != "NA" else "") or None


def _loosely(value: Any) -> str:
    """An answer without its case, and its parts in an order that ignores how they were shuffled."""
    return ";".join(sorted(comparable(part) or folded(part) for part in text(value).split(";")))
