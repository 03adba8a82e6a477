"""Tables with a row for each user and a column for each item."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import check_memory
from fastcf.data.cells import NOT_A_SCORE, NUMBER, folded, is_answer, is_letter, score, text
from fastcf.data.columns import USUAL_NAMES, VAGUE_TIME_NAMES, simplified
from fastcf.data.readers.details import detail_columns, with_tasks
from fastcf.data.readers.errors import NOT_A_TABLE, Option
from fastcf.data.readers.ids import A_TOTAL, ids_in_column, ids_in_header, is_unnamed
from fastcf.data.readers.item_columns import (
    ABOUT_THE_USER,
    IF_LONG,
    NO_KEY,
    PLAINLY_NO_MARKS,
    STATED_MAXIMUM,
    SUMMARY,
    doubts,
    refuse_doubts,
)
from fastcf.data.readers.keys import Key, key_of, mark_by_key
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.repeats import columns_of_repeats, refuse_ignored
from fastcf.data.readers.request import Request
from fastcf.data.readers.scores import checked, own_codes, read_scores
from fastcf.data.readers.table import Table

_KEY_ROW = {"key", "answerkey", "correctanswer", "correctanswers", "answers", "solutions"}
_MAXIMA_ROW = re.compile(
    r"max(imum)?(scores?|points|marks?)|maximum|outof|(points|marks)(possible|available)"
)
_MOST_MARKS = 1e5
_COUNTS = {"freq", "frequency", "count", "counts", "n"}


def read_wide(table: Table, user: int | None, request: Request) -> Marks:
    named = table.all_named(request.items)
    extras = [*table.all_named(request.extras), *named]
    index = table.row_ids
    if user is None and (index is None or (index.dtype.kind == "i" and index.name is None)):
        user = _first_column_as_ids(table.drop(*extras), request.key, is_sure=bool(named))
        user = _repeated_ids(table, extras, request) if user is None else user
    table.note(user, "user")
    if user is None and (counts := _counts_of_patterns(table.drop(*extras))) is not None:
        return _read_patterns(table, counts, request)
    others = table.drop(user, *extras)
    columns = sorted(set(named)) or others.drop(*_details(others, user)).columns
    if not columns and len(table.header) == 1:
        advice = (" Or pass ", Option("delimiter", "|"), ".") if "|" in table.listing() else ()
        raise table.error(NOT_A_TABLE, *advice)
    ids_in_header(replace(table, columns=columns), "item")

    labels = _labels(table, user)
    is_key = labels.map(0, lambda label: simplified(label) in _KEY_ROW, bool)
    is_maxima = labels.map(0, lambda label: bool(_MAXIMA_ROW.fullmatch(simplified(label))), bool)
    own_key = None if request.key else _key_in_sheet(table, columns, is_key)
    top = table.where(is_maxima)
    table, labels = (part.where(~is_key & ~is_maxima) for part in (table, labels))
    key = request.key or own_key or {}
    if user is not None and not named:
        refuse_ignored(table, columns, [table.series(user)], request)
    marked = [column for column in columns if not key.get(table.header.texts[column])]
    scores = read_scores(table, marked, request)
    if marked and not named:
        reasons = doubts(table, marked, scores, request)
        if key:  # beside choices, a column that is not marks must be something else
            is_unmarked: Any = ~(scores > NOT_A_SCORE).any(axis=0)
            is_unmarked &= [not _has_letters(table, column) for column in marked]
            reasons = dict.fromkeys(np.flatnonzero(is_unmarked).tolist(), NO_KEY) | reasons
        # A sheet's own key says which columns are items, unless they may hold marks.
        unused = [
            marked[at]
            for at, why in reasons.items()
            if own_key and why in PLAINLY_NO_MARKS and not _has_letters(table, marked[at])
        ]
        refuse_doubts(
            table, marked, {at: reasons[at] for at in reasons if marked[at] not in unused}, request
        )
        table.note(unused, "not read, since it has no key")
        columns, marked = ([c for c in each if c not in unused] for each in (columns, marked))
        scores = read_scores(table, marked, request) if unused else scores

    users = _users(table, user, labels, request)
    items = ids_in_header(replace(table, columns=marked), "item")
    marks = Marks(table, marked, users, items, scores, maxima=_maxima(top, marked))
    marks = replace(marks, table=table.drop(*columns))  # so that no item is taken for the task
    marks = replace(with_tasks(marks, request), table=table)
    if key:
        return _with_choices(marks, columns, key, request)
    if scores.dtype != np.int8 and (scores > 1).any() and (scores != NOT_A_SCORE).all():
        _refuse_summary_rows(scores, labels)
    return checked(
        marks, own_codes(marks, request), request, *IF_LONG, Option(request.score_option), "."
    )


def _with_choices(marked: Marks, columns: Sequence[int], key: Key, request: Request) -> Marks:
    """A sheet's choices, marked by the key, beside any columns that hold marks already."""
    table = marked.table
    items = ids_in_header(replace(table, columns=columns), "item")
    is_keyed = ~np.isin(columns, marked.columns)
    if not is_keyed.any() or (marked.scores == NOT_A_SCORE).any():
        is_keyed[:] = True  # so that the key is asked for what it lacks
    keyed = np.array(columns)[is_keyed].tolist()
    scores, maxima = np.empty((len(table), len(columns))), np.ones(len(columns))
    choices, keys = np.full((2, *scores.shape), None, object)
    marks = replace(marked, columns=columns, items=items, scores=scores, maxima=maxima)
    marks = replace(marks, choices=choices, keys=keys)
    is_code = own_codes(marks, request)
    scores[:, is_keyed], choices[:, is_keyed], keys[:, is_keyed] = mark_by_key(
        table, keyed, items.to_numpy()[None, is_keyed], is_code[:, is_keyed], key, request
    )
    if marked.columns:
        marked = checked(marked, is_code[:, ~is_keyed], request)
        scores[:, ~is_keyed] = marked.scores
        maxima[~is_keyed] = np.nan if marked.maxima is None else marked.maxima
    total = table.drop(*columns).first_called("numbercorrect")
    if total is not None and not request.items:
        table.note(total, "total, which is checked")
        marks.check_totals(table.map(total, score, float))
    return marks


def _details(table: Table, user: int | None) -> list[int]:
    """A word such as "judge" may name an item too, so its values or repeated users must agree."""
    has_repeats = user is not None and table.series(user).duplicated().any()

    def is_like_marks(column: int) -> bool:
        numbers = table.map(column, score, float)
        return bool((numbers > NOT_A_SCORE).any() and not (np.abs(numbers) > _MOST_MARKS).any())

    named = [*detail_columns(table), *table.called(VAGUE_TIME_NAMES)]
    is_sure = table.called(USUAL_NAMES["attempt"] - {"wave"}) + detail_columns(table) * bool(
        has_repeats
    )
    return [column for column in named if column in is_sure or not is_like_marks(column)]


def _has_letters(table: Table, column: int) -> bool:
    is_choice = table.map(column, lambda value: is_letter(text(value)), bool)
    return bool(is_choice.any()) and table.header.simple[column] not in ABOUT_THE_USER


def _counts_of_patterns(table: Table) -> int | None:
    """The column that says how many users gave each row's answers, as textbooks print them."""
    found = table.called(_COUNTS)
    counts = table.map(found, score, float)
    is_counted = len(found) == 1 and counts.min() >= 0 and counts.max() > 1
    return found[0] if is_counted and not (counts % 1).any() else None


def _read_patterns(table: Table, column: int, request: Request) -> Marks:
    table.note(column, "number of users")
    counts = table.map(column, score, float)
    check_memory(100 * counts.sum() * len(table.columns), "A row for each counted user")
    table = table.drop(column).take(np.repeat(range(len(table)), counts.astype(int)))
    return replace(read_wide(table, None, request), users=pd.Series(range(len(table))))


def _first_column_as_ids(table: Table, key: Key | None, is_sure: bool) -> int | None:
    """The first column if it plainly holds ids, None if it is to be read as an item.

    With `is_sure`, the caller has named the items, and it is not one of them.
    """
    if not table.columns:
        return None
    first, texts = table.columns[0], table.header.texts
    name = texts[first]
    if is_unnamed(name) or table.header.simple[first] in ("sid", "pid"):
        return first
    others = table.columns[1:]
    if (
        not is_sure
        and not table.in_memory
        and all(texts[c] and is_answer(texts[c]) for c in others or [first])
    ):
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
    if len(set(words)) < len(words) or table.header.simple[first] in _COUNTS:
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


def _repeated_ids(table: Table, extras: list[int], request: Request) -> int | None:
    """Beside raters or attempts: the first other column, if it is named as ids or has each once."""
    others = table.drop(*extras, *(repeats := columns_of_repeats(table, request)))
    if not repeats or len(others.columns) < 2:
        return None
    ids = pd.DataFrame({c: table.distinct(c)[0] for c in (others.columns[0], *repeats)})
    is_each_once = not ids.duplicated().any() and ids[repeats].duplicated().any()
    is_each_once |= bool(re.search(r"^id|id$", table.header.simple[others.columns[0]]))
    is_answers = table.map(others.columns[0], is_answer, bool).all()
    return others.columns[0] if is_each_once and not is_answers else None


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


def _users(table: Table, user: int | None, labels: Table, request: Request) -> pd.Series:
    labels.refuse(0, labels.map(0, lambda v: bool(SUMMARY.fullmatch(simplified(v))), bool), A_TOTAL)
    users = ids_in_column(labels, 0, "user")
    has_repeats = columns_of_repeats(table, request)
    if (
        user is not None
        and table.header.simple[user] not in USUAL_NAMES["user"]
        and not has_repeats
    ):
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
        _refuse_maxima_among_keys(table, columns, rows[0], is_key)
        return key_of(pair for row in rows for pair in zip(names, row, strict=True))
    above = table.above[-1] if table.above else []
    letters = [above[column].strip() for column in columns if column < len(above)]
    n_letters = sum(is_letter(letter.split(" or ")[0]) for letter in letters)
    if len(letters) == len(columns) and n_letters > 1 and 2 * n_letters > sum(map(bool, letters)):
        has_choices = table.map(columns, lambda value: is_letter(text(value)), bool).any()
        # The row's label, such as KEY, may stand above any column that is no item.
        pairs = zip(names, letters, columns, strict=True)
        key = key_of((name, right) for name, right, at in pairs if not _is_label(right, table, at))
        return key if has_choices else None
    return None


def _is_label(entry: str, table: Table, column: int) -> bool:
    is_word = bool(re.fullmatch(r"[^\W\d]{3,}( [^\W\d]{3,})?:?", entry))
    return is_word and folded(entry) not in map(folded, table.distinct(column)[1])


def _refuse_maxima_among_keys(
    table: Table, columns: Sequence[int], keys: Array, is_key: Array
) -> None:
    """Beside letters, a 10 above an essay's marks is its maximum, and not its right answer."""
    for column, key in zip(columns, keys, strict=True):
        if NUMBER.fullmatch(key) and any(map(is_letter, keys)):
            given = table.where(~is_key).map(column, score, float)
            given = np.unique(given[~np.isnan(given)])
            table.refuse(
                column,
                is_key & (len(given) > 2 and given[0] >= 0 and given[-1] <= score(key)),
                "could be the right answer or the maximum. If it is the maximum, move it to a row "
                "called 'Out of'. If not, give all the answers in ", Option("key"), ".",
            )  # fmt: skip


def _maxima(rows: Table, columns: Sequence[int]) -> Array | None:
    """From a row such as "Out of", or from names such as "Q1 (3 marks)" and "Q1 /3"."""
    if len(rows) and columns:
        maxima = rows.map(columns, score, float)
        rows.refuse(columns, maxima <= 0, "is not a maximum score. Correct or empty it.")
        return maxima[0]
    stated = [STATED_MAXIMUM.search(rows.header.texts[column].lower()) for column in columns]
    maxima = np.array([score(match[1] or match[2]) if match else np.nan for match in stated])
    return maxima if any(stated) and not (maxima <= 0).any() else None


def _refuse_summary_rows(scores: Array, labels: Table) -> None:
    """Among marks, totals and maxima give themselves away by their values, in any language."""
    filled = np.nan_to_num(scores)
    if min(filled.shape) < 4:
        return
    labels.refuse(0, np.isclose(2 * filled, filled.sum(axis=0)).all(axis=1), A_TOTAL)
    is_max = labels.map(0, lambda label: simplified(label) == "max", bool)
    labels.refuse(
        0,
        is_max & (filled == filled.max(axis=0)).all(axis=1),
        "could be a user or the maximum scores. Call the row 'Out of', or add to the user's name.",
    )
