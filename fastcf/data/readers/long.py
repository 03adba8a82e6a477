"""Tables with a row for each answer."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import NOT_A_SCORE, choice, comparable, score
from fastcf.data.columns import USUAL_NAMES
from fastcf.data.readers.details import detail_columns, with_tasks
from fastcf.data.readers.errors import Option
from fastcf.data.readers.ids import ids_in_column, refuse_closing_total
from fastcf.data.readers.keys import mark_by_key
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.scores import checked, maxima_in, own_codes, read_scores
from fastcf.data.readers.table import Table


def read_long(table: Table, user: int, item: int, request: Request) -> Marks:
    if request.user is None:
        _refuse_row_numbers(table, user)
    refuse_closing_total(table, user)
    users, items = ids_in_column(table, user, "user"), ids_in_column(table, item, "item")
    if not table.in_memory and items.dtype.kind == "O":
        _warn_of_merged_tenths(table, items)
    blanks, others = np.broadcast_to(np.nan, (len(table), 1)), table.drop(user, item)
    marks = with_tasks(Marks(table, [], users, items, blanks, is_long=True), request)
    column = _score_column(others, request)
    if column is None:
        return _without_scores(marks, others, request)
    marks = replace(marks, columns=[column])
    if request.items:  # first, since the other items may hold anything
        is_wanted = marks.is_among(request.items, "items")[:, 0]
        ids = marks.item_ids.take(marks.item_codes[is_wanted, 0]).reset_index(drop=True)
        table, users = table.where(is_wanted), users[is_wanted].reset_index(drop=True)
        details = {name: values[is_wanted] for name, values in marks.details.items()}
        marks = Marks(table, [column], users, ids, blanks[is_wanted], True, details=details)
        others = table.drop(user, item)
    is_code = own_codes(marks, request)
    if request.key is not None:
        ids = marks.item_ids.to_numpy()[marks.item_codes]
        scores, choices, keys = mark_by_key(table, [column], ids, is_code, request.key, request)
        marks = replace(marks, scores=scores, maxima=1.0, choices=choices, keys=keys)
    else:
        marks = _with_scores(marks, is_code, others.drop(column), request)
    if request.codes:
        is_code |= table.map([column], lambda value: comparable(value) in request.codes, bool)
    return marks.without(is_code) if request.blank == "skip" else marks


def _with_scores(marks: Marks, is_code: Array, others: Table, request: Request) -> Marks:
    table, (column,) = marks.table, marks.columns
    scores = read_scores(table, [column], request)
    marks = replace(marks, scores=scores)
    is_right_or_wrong = table.header.simple[column] in USUAL_NAMES["correct"] - {"resp"}
    is_stated = request.column_of_maxima or not is_right_or_wrong
    if (
        is_stated
        and (maximum := others.find("maximum", request.column_of_maxima, "max_score")) is not None
    ):
        maxima = maxima_in(table, maximum)
        marks = replace(marks, maxima=maxima, absent=(maxima == 0) & ~(scores > 0))
    if is_right_or_wrong and request.max_score is not None and np.nanmax(scores, initial=0) <= 1:
        raise table.error(
            f"{table.header[column]!r} says right or wrong, so leave out ", Option("max_score"), "."
        )
    advice = "Or choose another column with ", Option(request.score_option), "."
    marks = checked(marks, is_code, request, *advice)
    if request.score_option == "score" and (chosen := others.only("choice")) is not None:
        table.note(chosen, "choice")
        marks = replace(marks, choices=table.map([chosen], choice, object))
        if (right := others.only("key")) is not None:
            table.note(right, "key")
            marks = replace(marks, keys=table.map([right], choice, object))
    return _as_saved(marks, others)


def _as_saved(marks: Marks, others: Table) -> Marks:
    """With the columns that `read_marks` itself adds, where its result was saved."""

    def numbers(name: str) -> Array | None:
        others.note(column := others.first_called(name), "as fastcf saved it")
        return None if column is None else others.map([column], score, float)

    scored, blank, extra, n_unmarked = map(
        numbers, ["blanksscored", "blank", "extracredit", "nunmarked"]
    )
    return replace(
        marks,
        is_export=scored is not None and bool((scored == 1).any()),
        left_blank=None if blank is None else (blank == 1) & (marks.scores == 0),
        extra_credit=None if extra is None else extra == 1,
        details=marks.details
        if n_unmarked is None
        else {**marks.details, "n_unmarked": np.fmax(n_unmarked[:, 0], 0).astype(int)},
    )


def _score_column(table: Table, request: Request) -> int | None:
    if request.score is None and request.key is None:
        # Beside a column of maxima, marks say more than right or wrong does.
        wants_marks = request.score_option == "score" and table.find("maximum") is not None
        wants_marks |= request.max_score is not None
        roles = ("score", "correct") if wants_marks else ("correct", "score")
        for role in roles if request.takes_partial or wants_marks else ["correct"]:
            if (column := table.find(role, None, request.score_option)) is not None:
                return column
        return None
    return table.find("choice", request.score, request.score_option)


def _without_scores(marks: Marks, others: Table, request: Request) -> Marks:
    """Choices beside their keys, or else pairs to predict."""
    answer, key = others.only("choice"), others.only("key")
    if answer is not None and key is not None and request.key is None:
        choices, keys = [answer], [key]
        others.note(key, "key")
        chosen, right = (others.map(columns, comparable, object) for columns in (choices, keys))
        marks = replace(marks, columns=choices)
        chosen[np.isin(chosen, list(request.codes)) | own_codes(marks, request)] = ""
        return replace(
            marks,
            scores=np.where((chosen == "") | (right == ""), np.nan, chosen == right),
            maxima=1.0,
            choices=others.map(choices, choice, object),
            keys=others.map(keys, choice, object),
        )
    details = *marks.table.all_named(request.extras), *detail_columns(others)
    for column in others.drop(*details).columns:
        found, name = others.map(column, score, float), others.header.texts[column]
        is_answer = found > NOT_A_SCORE if request.takes_partial else np.isin(found, (0, 1))
        if request.key is not None or 2 * is_answer.sum() > (~np.isnan(found)).sum():
            raise others.error(
                f"if {name!r} holds the answers, pass ", Option(request.score_option, name),
                "; if not, pass ", request.also("exclude", [name]),
                f". The columns are {marks.table.listing()}.",
            )  # fmt: skip
    return marks


def _refuse_row_numbers(table: Table, user: int) -> None:
    """A column called "id" is the user in some exports, and the row's own number in others."""
    is_vague = table.header.simple[user] == "id" and len(table.columns) > 3
    if is_vague and len(table) > 1 and table.series(user).is_unique:
        raise table.error(
            f"{table.header[user]!r} differs in every row, so it may number the rows. "
            "Name the user column with ", Option("user"), f". The columns are {table.listing()}.",
        )  # fmt: skip


def _warn_of_merged_tenths(table: Table, items: pd.Series) -> None:
    """A spreadsheet stores the item 1.10 as 1.1, which then has twice the answers of 1.9."""
    if not re.fullmatch(r"[\d.]+", items.iloc[0]):
        return
    counts = items.value_counts()
    for ninth in counts.index[counts.index.str.fullmatch(r"\d+\.9")]:
        first = ninth[:-1] + "1"
        if first + "0" not in counts and counts.get(first, 0) >= 1.8 * counts[ninth]:
            warn(
                f"{table.source}: item {first} has twice the answers of {ninth}, and there is no "
                f"{first}0. If a spreadsheet turned {first}0 into {first}, retype those as text."
            )
