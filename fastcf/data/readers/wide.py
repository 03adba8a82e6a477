"""Tables with a row for each user and a column for each item."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.data.cells import NUMBER, folded, is_answer, is_letter, score, text
from fastcf.data.columns import USUAL_NAMES, simplified
from fastcf.data.readers.errors import NOT_A_TABLE, Option, Part
from fastcf.data.readers.ids import ids_in_column, ids_in_header
from fastcf.data.readers.keys import Key, key_of, mark_by_key
from fastcf.data.readers.marks import Marks, Request, first_stray, read_scores
from fastcf.data.readers.table import Table

SUMMARY = re.compile(
    r"(grand|class|sub|overall|raw|final|test|number|num|n|percent|is)?"
    r"(totals?|sum|summe|gesamt|mean|average|avg|scores?|correct|percent|percentage)+(points|marks)?"
)
ABOUT_THE_USER = {"pass", "passed", "result", "grade", "points", "marks", "resp", "response"}
ABOUT_THE_USER |= {"gender", "sex", "male", "female", "group", "treat", "treatment", "class"}

# Where any number is a score, only its name gives such a column away.
_NUMBERS_ABOUT_THE_USER = {"age", "year", "school", "section", "attempt", "rank", "weight", "id"}
_NUMBERS_ABOUT_THE_USER |= {"time", "timestamp", "duration", "date", "sid", "mark", "number", "no"}
_KEY_ROW = {"key", "answerkey", "correctanswer", "correctanswers"}
_MAXIMA_ROW = re.compile(
    r"max(imum)?(scores?|points|marks?)|maximum|outof|(points|marks)(possible|available)"
)
_STATED_MAXIMUM = re.compile(
    r"(?:\s/\s?|\bout of |\bmax\.? )(\d+(?:[.,]\d+)?)[)\]]?$"
    r"|[(\[](\d+(?:[.,]\d+)?) ?(?:pts?|points?|marks?)[)\]]$"
)
_IF_LONG = (
    "If each row is one answer, name the columns with ",
    Option("user"), ", ", Option("item"), " and ",
)  # fmt: skip
_COLUMNS_IF_LONG = 2  # beside the users: a wide table has more items
_A_TOTAL = "looks like a row of totals. Delete the row, or change the id if it is a real one."


def read_wide(table: Table, user: int | None, request: Request) -> Marks:
    extras = table.all_named(request.extras)
    index = table.row_ids
    if user is None and (index is None or (index.dtype.kind == "i" and index.name is None)):
        user = _first_column_as_ids(table.drop(*extras), request.key)
    columns = table.drop(user, *extras).columns
    if not columns and len(table.header) == 1:
        advice = (" Or pass ", Option("delimiter", "|"), ".") if "|" in table.listing() else ()
        raise table.error(NOT_A_TABLE, *advice)
    items = ids_in_header(replace(table, columns=columns), "item")

    labels = _labels(table, user)
    is_key = labels.map(0, lambda label: simplified(label) in _KEY_ROW, bool)
    is_maxima = labels.map(0, lambda label: bool(_MAXIMA_ROW.fullmatch(simplified(label))), bool)
    key = request.key or _key_in_sheet(table, columns, is_key)
    maxima = _maxima(table, columns, is_maxima)
    table, labels = (part.where(~is_key & ~is_maxima) for part in (table, labels))
    users = _users(table, user, labels)
    if key is not None:
        scores, choices, keys = mark_by_key(table, columns, items.to_numpy()[None], key)
        return Marks(table, columns, users, items, scores, maxima=1.0, choices=choices, keys=keys)

    scores = read_scores(table, columns)
    _refuse_columns_about_users(table, columns, (scores > 1).any(axis=0), request)
    if stray := first_stray(table, columns, scores, request.takes_partial or maxima is not None):
        row, column, problem = stray
        name = table.header.texts[column]
        as_ids = ("If it holds the ids, pass ", Option("user", name), ". ") if user is None else ()
        raise table.fault(
            row, column, *problem, *_leave_out(name), *as_ids, "Letters need ", Option("key"), ". ",
            *_IF_LONG, Option(request.score_option), ".",
        )  # fmt: skip
    if scores.dtype != np.int8 and (scores > 1).any():
        _refuse_sums(table, columns, scores, labels)
    return Marks(table, columns, users, items, scores, maxima=maxima)


def is_unnamed(name: Hashable) -> bool:
    """Whether a name is one that R or pandas gives to a column of row labels."""
    return text(name) in ("", "#", "Unnamed: 0", "index")


def refuse_closing_total(table: Table, column: int) -> None:
    if len(table) and SUMMARY.fullmatch(simplified(table.cell(len(table) - 1, column))):
        raise table.fault(len(table) - 1, column, _A_TOTAL)


def _first_column_as_ids(table: Table, key: Key | None) -> int | None:
    """The first column if it plainly holds ids, None if it is to be read as an item."""
    if not table.columns:
        return None
    first, texts = table.columns[0], table.header.texts
    name = texts[first]
    if is_unnamed(name):
        return first
    others = table.columns[1:]
    if not table.in_memory and all(texts[c] and is_answer(texts[c]) for c in others or [first]):
        raise table.error("the first row holds answers. Add a header row that names the items.")
    stem = re.sub(r"\d+", "#", folded(name))
    is_in_a_series = any(re.sub(r"\d+", "#", folded(texts[c])) == stem for c in others)
    if is_in_a_series or (key is not None and name in key):  # Q1 beside Q2
        return None
    words = list(table.map(first, folded, object))
    if words == ["0", "1"]:
        raise table.error(
            f"{name!r} could hold ids or answers. Pass ", Option("user", name),
            " if it holds ids; otherwise add a column of ids.",
        )  # fmt: skip
    if len(set(words)) < len(words):
        return None
    # Short numbers could be marks out of ten, unless they count the rows, and letters choices.
    counts_rows = len(words) > 3 and words == [str(n + 1) for n in range(len(words))]
    looks_like_id = [
        len(word) > 2 if word.isdigit() else len(word) > 1 and not NUMBER.fullmatch(word)
        for word in words
        if not is_answer(word)
    ]
    n_answers = sum(score(word) in (0, 1) for word in words)
    return first if counts_rows or sum(looks_like_id) > n_answers else None


def _labels(table: Table, user: int | None) -> Table:
    """A table of one column: each row's user, from its cell, its index or its number."""
    if user is not None:
        name, labels = table.header[user], table.series(user)
        labels = labels if table.in_memory else table.map(user, text, object)
    else:
        name = "index"
        labels = table.rows if table.row_ids is None else table.row_ids.take(table.rows)
    cells = pd.DataFrame({0: labels})
    return replace(
        Table.of(table.source, [name], cells, table.locate),
        rows=table.rows,
        in_memory=table.in_memory,
    )


def _users(table: Table, user: int | None, labels: Table) -> pd.Series:
    labels.refuse(
        0, labels.map(0, lambda v: bool(SUMMARY.fullmatch(simplified(v))), bool), _A_TOTAL
    )
    users = ids_in_column(labels, 0, "user")
    if user is not None and table.header.simple[user] not in USUAL_NAMES["user"]:
        table.refuse(
            user,
            users.duplicated().to_numpy(),
            "has two rows. Give each user an id of their own or, if these are repeated "
            "attempts, call the column user_id.",
        )
    return users


def _key_in_sheet(table: Table, columns: Sequence[int], is_key: Array) -> Key | None:
    """From a row called KEY, or a row of letters just above the header."""
    names = [table.header[column] for column in columns]
    if is_key.any():
        rows = table.where(is_key).map(columns, text, object)
        return key_of(pair for row in rows for pair in zip(names, row, strict=True))
    above = table.above[-1] if table.above else []
    letters = [above[column].strip() for column in columns if column < len(above)]
    n_letters = sum(is_letter(letter.split(" or ")[0]) for letter in letters)
    if len(letters) == len(columns) > 1 and 2 * n_letters > len(letters):
        has_choices = table.map(columns, lambda value: is_letter(text(value)), bool).any()
        return key_of(zip(names, letters, strict=True)) if has_choices else None
    return None


def _maxima(table: Table, columns: Sequence[int], is_maxima: Array) -> Array | None:
    """From a row such as "Out of", or from names such as "Q1 (3 marks)" and "Q1 /3"."""
    if is_maxima.any():
        row = table.where(is_maxima)
        maxima = row.map(columns, score, float)
        row.refuse(columns, maxima <= 0, "is not a maximum score. Correct or empty it.")
        return maxima[0]
    stated = [_STATED_MAXIMUM.search(table.header.texts[column].lower()) for column in columns]
    maxima = np.array([score(match[1] or match[2]) if match else np.nan for match in stated])
    return maxima if any(stated) and not (maxima <= 0).any() else None


def _leave_out(name: str) -> tuple[Part, ...]:
    return "If the column is not an item, leave it out with ", Option("exclude", [name]), ". "


def _refuse_columns_about_users(
    table: Table, columns: Sequence[int], passes_one: Any, request: Request
) -> None:
    about_numbers = _NUMBERS_ABOUT_THE_USER | USUAL_NAMES["user"]
    for column, has_numbers in zip(columns, passes_one.tolist(), strict=True):
        name, simple = table.header.texts[column], table.header.simple[column]
        if request.takes_partial:
            simple = simplified(_STATED_MAXIMUM.sub("", name.lower()))
        is_a_fact = simple in ABOUT_THE_USER or (has_numbers and simple in about_numbers)
        holds_answers = simple in USUAL_NAMES["correct"] and not has_numbers
        if holds_answers or (simple in USUAL_NAMES["score"] and len(columns) <= _COLUMNS_IF_LONG):
            roles = "item" if table.find("user") is not None else "user and the item"
            raise table.error(
                f"{name!r} looks like the answers in a table with a row for each, but none of "
                f"{table.listing()} is a usual name for the {roles}. Add or rename such columns, "
                "or name them with ", Option("user"), " and ", Option("item"),
                ". If each row is a user, pass ", Option("exclude", [name]), ".",
            )  # fmt: skip
        if is_a_fact or SUMMARY.fullmatch(simple):
            raise table.error(
                f"{name!r} does not look like an item. ", *_leave_out(name),
                "If it is, rename it. ", *_IF_LONG, Option(request.score_option), ".",
            )  # fmt: skip


def _refuse_sums(table: Table, columns: Sequence[int], scores: Array, labels: Table) -> None:
    """Among marks, totals and maxima give themselves away by their values, in any language."""
    filled = np.nan_to_num(scores)
    if min(filled.shape) < 4:
        return
    is_total = np.isclose(2 * filled, filled.sum(axis=1, keepdims=True)).all(axis=0)
    if is_total.any():
        name = table.header.texts[columns[is_total.argmax()]]
        raise table.error(f"{name!r} is the sum of the other columns. ", *_leave_out(name))
    labels.refuse(0, np.isclose(2 * filled, filled.sum(axis=0)).all(axis=1), _A_TOTAL)
    is_max = labels.map(0, lambda label: simplified(label) == "max", bool)
    labels.refuse(
        0,
        is_max & (filled == filled.max(axis=0)).all(axis=1),
        "could be a user or the maximum scores. Call the row 'Out of', or add to the user's name.",
    )
