"""From cells to scores, with a refusal for what is no score or may be a code for none."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import check_number, warn
from fastcf.data.cells import NOT_A_SCORE, NUMBER, comparable, folded, is_letter, score, text
from fastcf.data.codes import far_scores, tally
from fastcf.data.ids import listed
from fastcf.data.readers.errors import KEEPING_MARKS, Option, Part, ReadWarning
from fastcf.data.readers.marks import PARTIAL_ADVICE, Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table, first_cell

_MOST_LABELS, _MOST_GAPS = 12, 0.4


def read_scores(table: Table, columns: Sequence[int], request: Request) -> Array:
    """Each cell's score, as int8 if all are 0 or 1."""
    codes, distinct = table.distinct(columns)
    if worths := request.worths:
        scores = np.array(
            [worths.get(w, NOT_A_SCORE) if (w := comparable(v)) else math.nan for v in distinct]
        )
    else:
        scores = np.array([score(value) for value in distinct])
    if missing := request.codes:
        scores[[comparable(value) in missing for value in distinct]] = math.nan
    if codes.dtype == np.uint8 and scores.tolist() == [0, 1]:  # the codes are the scores
        return codes.view(np.int8)
    return (scores.astype(np.int8) if np.isin(scores, (0, 1)).all() else scores)[codes]


def own_codes(marks: Marks, request: Request) -> Array:
    """Which cells hold a code for no answer that is given for their item alone."""
    by_item = [
        entry for entry in (*request.missing, *request.omitted) if isinstance(entry, Mapping)
    ]
    return _cells_with(marks, by_item, "missing" if request.missing else "omitted")


def _cells_with(marks: Marks, codes: Sequence[Any], option: str) -> Array:
    is_code = np.zeros(marks.scores.shape, bool)
    if not codes:
        return is_code
    cells, distinct = marks.table.distinct(marks.columns)
    words = pd.Index(map(_as_code, distinct), dtype=object)
    for by_item in (entry for entry in codes if isinstance(entry, Mapping)):
        for item, own in by_item.items():
            is_among_them = words.isin([*map(_as_code, listed(own, option))])
            is_code |= is_among_them[cells] & marks.is_among([item], option)
    plain = [_as_code(code) for code in codes if not isinstance(code, Mapping)]
    return is_code | words.isin(plain)[cells]


def _as_code(value: Any) -> str:
    """So that "." and "NA", which are both no answer, may still stand for different ones."""
    return comparable(value) or folded(value)


def with_omissions(marks: Marks, request: Request) -> Marks:
    """An omitted question is a blank that scores 0. Beside those, a missing one was not given."""
    if not request.omitted or not marks.columns:
        return marks
    is_omitted = _cells_with(marks, request.omitted, "omitted")
    is_missing = _cells_with(marks, request.missing, "missing")
    marks.table.refuse(
        marks.columns, is_omitted & is_missing,
        "is in both ", Option("missing"), " and ", Option("omitted"), ". Keep it in one.",
    )  # fmt: skip
    is_unread = np.isnan(marks.scores) & (request.blank == "skip" and not marks.is_long)
    marks = marks.without(is_missing | is_unread)
    return replace(
        marks,
        scores=np.where(is_omitted, 0.0, marks.scores),
        absent=None if marks.absent is None else marks.absent & ~is_omitted,
        left_blank=is_omitted,
        is_export=True,
    )


def with_maxima(marks: Marks, request: Request, *, has_all_items: bool = True) -> Marks:
    """Those of `max_score=`, wherever the file states none."""
    if (given := request.max_score) is None:
        return marks
    if request.column_of_maxima:
        maxima = maxima_in(marks.table, marks.table.named(given)[0])
    elif isinstance(given, Mapping | pd.Series):
        maxima = np.full(marks.scores.shape, np.nan)
        for most, items in pd.Series(given).groupby(lambda item: given[item]):
            is_among = marks.is_among(items.index.tolist(), "max_score" if has_all_items else None)
            maxima[is_among] = check_number("max_score", most, exclusive=True)
    else:
        maxima = np.array(check_number("max_score", given, exclusive=True))
    stated = np.array(np.nan if marks.maxima is None else marks.maxima)
    is_by_key = np.zeros(1, bool) if marks.keys is None else pd.notna(marks.keys)
    differs = (np.abs(stated - maxima) > 0) & (stated > 0)
    is_exempt = is_by_key & ~is_by_key.all() & (not isinstance(given, Mapping))  # beside essays
    if (differs & ~is_exempt).any():
        raise marks.table.error(
            "it states other maxima itself, or its key does. Leave those out of ",
            Option("max_score"),
            ".",
        )
    return replace(marks, maxima=np.where(np.isnan(stated), maxima, stated))


def maxima_in(table: Table, column: int) -> Array:
    """[row, 1]."""
    table.note(column, "maximum")
    maxima = table.map([column], score, float)
    table.refuse([column], maxima < 0, "is not a maximum score. Correct or empty it.")
    return maxima


def checked(marks: Marks, is_code: Array, request: Request, *advice: Part) -> Marks:
    """With blanks for its `own_codes`. `advice` on the table's layout goes with any refusal."""
    if is_code.any():
        marks = replace(marks, scores=np.where(is_code, np.nan, marks.scores))
    _check(with_maxima(marks, request, has_all_items=False), request, *advice)
    return marks


def _check(marks: Marks, request: Request, *advice: Part) -> None:
    table, columns, scores = marks.table, marks.columns, marks.scores
    if scores.dtype == np.int8:
        return
    if (is_text := scores == NOT_A_SCORE).any():
        table.refuse(columns, is_text, *_about_words(marks, is_text, request), *advice)
    if not request.scale:
        _refuse_codes(marks, request)
    is_other = (scores != 0) & (scores != 1) & ~np.isnan(scores)
    if not request.takes_partial and marks.maxima is None and is_other.any():
        if (scores < 0).any():
            table.refuse(
                columns, scores < 0, "is not 0 or 1. ", *_if_a_code(request, scores[scores < 0][:1])
            )
        # With no zero, the highest number need not be the right answer.
        has_credit = (scores == 0).any() or (scores[is_other] % 1).any()
        guess = ("Is it partial credit? ", *PARTIAL_ADVICE, " ") if has_credit else _IF_NOT_MARKS
        table.refuse(columns, is_other, "is not 0 or 1. ", *guess, *advice)
    if not request.scale and (is_negative := scores < 0).any():
        fault = table.fault(*first_cell(columns, is_negative), "is read as a negative mark. ")
        warn(ReadWarning(*fault.parts, *_if_a_code(request, scores[is_negative][:1])))


_IF_NOT_MARKS = (
    "Options that were chosen need ", Option("key"),
    ". Marks and ratings need ", KEEPING_MARKS, ". ",
)  # fmt: skip


def _plain(scores: Any) -> list[Any]:
    return [int(each) if each % 1 == 0 else each for each in np.unique(scores).tolist()]


def _if_a_code(request: Request, scores: Array | dict[str, Any]) -> tuple[Part, ...]:
    codes = [scores] if isinstance(scores, dict) else _plain(scores)
    return "If it is a code for no answer, pass ", request.also("missing", codes), ". "


def _about_words(marks: Marks, is_text: Array, request: Request) -> tuple[Part, ...]:
    """Advice on text among the scores: a stray word may be a code, and many are labels."""
    row, column = first_cell(marks.columns, is_text)
    word = text(marks.table.cell(row, column))
    if_a_code: tuple[Part, ...] = (
        "If it means no answer, pass ",
        request.also("missing", [word]),
        ". ",
    )
    if is_text.mean() > _MOST_GAPS:  # the word is likelier to be an answer
        if_a_code = ()
    if request.scale:
        return "is not in ", Option("scale"), ". ", *if_a_code, "If not, add it to the scale. "
    problem = "is not a number. " if request.takes_partial else "is not 0 or 1. "
    cells = [text(value) for value in marks.table.distinct(marks.columns)[1]]
    words = [cell for cell in cells if comparable(cell) and not NUMBER.fullmatch(cell)]
    if len(words) > _MOST_LABELS or all(map(is_letter, words)):
        return problem, "Options that were chosen need ", Option("key"), ". "
    if len(words) == 1:
        return problem, *if_a_code
    reader = "" if request.score_option == "score" else f"use {KEEPING_MARKS}, and "
    return (
        problem, f"If {', '.join(map(repr, sorted(words)))} are the steps of a scale, {reader}"
        "list them from the lowest in ", Option("scale"), ". ", *if_a_code,
    )  # fmt: skip


def _refuse_codes(marks: Marks, request: Request) -> None:
    scores = marks.scores
    stated = np.broadcast_to(np.nan if marks.maxima is None else marks.maxima, scores.shape)
    if not (is_judged := np.isnan(stated) & ~np.isnan(scores)).any():
        return
    item = marks.item_codes
    far = far_scores(tally(item[is_judged], scores[is_judged], stated[is_judged]))
    if len(far):
        where = "a column max_score" if marks.is_long else "a row called 'Out of'"
        is_that, codes = np.isin(scores, far["score"]), far["score"].to_numpy()
        is_far = is_that & np.isin(item, far["item"])
        if (is_that & ~is_far).any():  # it is a real mark on other items
            ids = marks.item_ids.tolist()
            codes = {text(ids[each]): _plain(own) for each, own in far.groupby("item")["score"]}
        marks.table.refuse(
            marks.columns,
            is_far,
            "is far from the other marks. ",
            *_if_a_code(request, codes),
            f"If it is a real mark, state each item's maximum in {where}, or pass ",
            Option("max_score"),
            ".",
        )
