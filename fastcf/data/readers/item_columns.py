"""Which of a wide table's columns may not be items, by their names and by their values."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.data.cells import NOT_A_SCORE, folded, score
from fastcf.data.columns import USUAL_NAMES, in_words, is_named_as_ids, simplified
from fastcf.data.readers.errors import Option, Part
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

SUMMARY = re.compile(
    r"(grand|class|sub|overall|raw|final|test|number|num|n|percent|is|scale)?"
    r"(totals?|sum|summe|gesamt|mean|average|avg|scores?|correct|percent|percentage)+(points|marks)?"
)
STATED_MAXIMUM = re.compile(
    r"(?:\s/\s?|\bout of |\bmax\.? )(\d+(?:[.,]\d+)?)[)\]]?$"
    r"|[(\[](\d+(?:[.,]\d+)?) ?(?:pts?|points?|marks?)[)\]]$"
)
ABOUT_THE_USER = {"pass", "passed", "result", "grade", "points", "marks", "resp", "response"}
ABOUT_THE_USER |= {"gender", "sex", "male", "female", "group", "treat", "treatment", "class"}
IF_LONG = (
    "If each row is one answer, name the columns with ",
    Option("user"), ", ", Option("item"), " and ",
)  # fmt: skip

_A_FACT, _A_TOTAL = "is named like a fact about the user", "is named like a total"
_TEXT, NO_KEY = "holds text", "has no key"
_UNNUMBERED = "is not numbered as the other columns are"
PLAINLY_NO_MARKS = _A_FACT, _A_TOTAL, _TEXT, NO_KEY
_ENDS_IN_TOTAL = re.compile(r"(sub)?total$")

# Where any number is a score, only its name gives such a column away.
_NUMBERS_ABOUT_THE_USER = USUAL_NAMES["user"] | {
    *("age", "year", "school", "section", "rank", "weight", "id", "sid", "mark", "number", "no"),
    *("time", "duration", "date", "seconds", "rt", "accuracy", "education", "educ", "income"),
    *("country", "region", "race", "ethnicity", "ses", "cohort", "condition", "form", "version"),
    *(
        "booklet",
        "language",
        "gpa",
        "schoolid",
        "classid",
        "teacher",
        "teacherid",
        "cluster",
        "wave",
        "rater",
    ),
}
_NUMBERED_FACTS = {"sex", "gender", "age", "booklet", "school", "country", "weight"}  # as in SEX1
_LIKE_AN_ITEM = re.compile(
    r"essay|question|item|task|\bpart(?![a-z]{2})|problem|exercise|writing|bonus|^q\d"
)
_COURSEWORK = re.compile(
    r"\b(exam|midterm|final|project|quiz|lab|test|homework|assignment|oral|paper|presentation)\b"
)
_COLUMNS_IF_LONG = 2  # beside the users: a wide table has more items
_FEWEST_ROWS, _FEWEST_IN_A_SERIES = 4, 4
_MOST_MARKS, _MOST_FRACTIONS = 100, 20
# A survey's own variables, such as pv1math and w_fstuwt.
_OF_A_SURVEY = re.compile(r"^(pv\d+[a-z]{3}|w_f|jk(zone|rep))|wgt")
_MOST_NAMED = 20
_MOST_TO_PAIR = 500  # columns, whose runs are each summed


def doubts(table: Table, columns: Sequence[int], scores: Array, request: Request) -> dict[int, str]:
    """Why each doubtful column is so, by its position among `columns`."""
    names = [table.header.texts[column].lower() for column in columns]
    has_numbers: Any = (scores > 1).any(axis=0)
    reasons, is_numbered = {}, _is_numbered(names)
    for at, name in enumerate(names):
        simple = simplified(STATED_MAXIMUM.sub("", name))
        if not is_numbered[at] and simple.rstrip("0123456789") in _NUMBERED_FACTS:
            simple = simple.rstrip("0123456789")
        is_a_fact = simple in ABOUT_THE_USER or name.startswith("cov_")
        is_a_fact = (
            is_a_fact
            or bool(_OF_A_SURVEY.search(name))
            or is_named_as_ids(table.header[columns[at]])
        )
        if is_a_fact or (has_numbers[at] and simple in _NUMBERS_ABOUT_THE_USER):
            reasons[at] = _A_FACT
        elif SUMMARY.fullmatch(simple) or (has_numbers[at] and _ENDS_IN_TOTAL.search(name)):
            reasons[at] = _A_TOTAL
    is_text = np.zeros(len(names), bool)
    if scores.dtype != np.int8:
        is_text = 2 * (scores == NOT_A_SCORE).sum(axis=0) > (~np.isnan(scores)).sum(axis=0)
    in_series = is_numbered & (is_numbered.sum() >= max(_FEWEST_IN_A_SERIES, len(names) / 2))
    # Text in most columns, or in several numbered ones, is choices or the labels of a scale.
    if 2 * is_text.sum() <= len(names) or in_series.any():
        is_stray = is_text & ~(is_numbered & ((is_text & is_numbered).sum() > 1))
        reasons |= dict.fromkeys(np.flatnonzero(is_stray).tolist(), _TEXT)
    is_sound = ~is_text & ~np.isin(range(len(names)), list(reasons))
    is_odd = ~is_text & ~in_series
    is_vouched = np.array(
        [bool(_LIKE_AN_ITEM.search(n) or STATED_MAXIMUM.search(n)) for n in names]
    )
    found = dict.fromkeys(
        np.flatnonzero(_lacks_a_number(names) & ~is_vouched).tolist(), _UNNUMBERED
    )
    if len(scores) >= _FEWEST_ROWS and (has_numbers.any() or found or scores.dtype != np.int8):
        numbers = np.where(scores == NOT_A_SCORE, np.nan, scores)
        found |= _unlike_marks(numbers, names, is_sound, is_vouched)
        is_part = is_sound & ~np.isin(range(len(names)), list(found))
        found |= _summaries(numbers, is_part, in_series, is_odd)
        found |= _subtotals(np.nan_to_num(numbers))
    has_a_maximum = (
        set(map(folded, request.max_score)) if isinstance(request.max_score, Mapping) else ()
    )
    reasons = {
        at: why for at, why in found.items() if folded(names[at]) not in has_a_maximum
    } | reasons
    return dict(sorted(reasons.items()))


def refuse_doubts(
    table: Table, columns: Sequence[int], reasons: dict[int, str], request: Request
) -> None:
    """One message for them all."""
    if not reasons:
        return
    names = [table.header.texts[column] for column in columns]
    _refuse_a_long_table(table, columns, reasons, request)
    listing = "; ".join(f"{names[at]!r} {why}" for at, why in [*reasons.items()][:_MOST_NAMED])
    doubtful = [names[at] for at in reasons]
    rest = [name for at, name in enumerate(names) if at not in reasons]
    advice: list[Part] = []
    if request.key is not None or any(why == _TEXT for why in reasons.values()):
        advice += ["Letters that users chose need their item in ", Option("key"), ". "]
    if "user" not in table.roles.values():
        advice += ["If one holds the ids, name it with ", Option("user"), ". "]
    raise table.error(
        f"some columns may not be items: {listing}. If they are not, pass ",
        request.also("exclude", doubtful), ". Or name all the items, with ",
        Option("items", rest if 0 < len(rest) <= _MOST_NAMED else None), ". ",
        *advice, *IF_LONG, Option(request.score_option), ".",
    )  # fmt: skip


def _refuse_a_long_table(
    table: Table, columns: Sequence[int], reasons: dict[int, str], request: Request
) -> None:
    for column in (columns[at] for at in reasons):
        name, simple = table.header.texts[column], table.header.simple[column]
        is_few = len(columns) <= _COLUMNS_IF_LONG
        holds_answers = (
            simple in USUAL_NAMES["correct"] and not (table.map(column, score, float) > 1).any()
        )
        if holds_answers or (simple in USUAL_NAMES["score"] and is_few):
            roles = "item" if table.find("user") is not None else "user and the item"
            raise table.error(
                f"{name!r} looks like the answers in a table with a row for each, but none of "
                f"{table.listing()} is a usual name for the {roles}. Add or rename such columns, "
                "or name them with ", Option("user"), " and ", Option("item"),
                ". If each row is a user, pass ", request.also("exclude", [name]), ".",
            )  # fmt: skip


def _stems(names: list[str]) -> list[str]:
    return [re.sub(r"\d.*", "#", folded(name), flags=re.DOTALL) for name in names]


def _is_numbered(names: list[str]) -> Array:
    """Whether each name is numbered like another, as Q1 and Q2 are."""
    counts = Counter(stems := _stems(names))
    return np.array(["#" in stem and counts[stem] > 1 for stem in stems])


def _summaries(numbers: Array, is_sound: Array, in_series: Array, is_odd: Array) -> dict[int, str]:
    """Totals and means give themselves away by their values, in any language."""
    filled, is_filled = np.nan_to_num(numbers), ~np.isnan(numbers)
    found: dict[int, str] = {}
    for is_part in is_sound, is_sound & in_series:
        if is_part.sum() < _FEWEST_IN_A_SERIES - 1:
            continue
        # Of the parts, without the column itself.
        total = filled[:, is_part].sum(axis=1, keepdims=True) - filled * is_part
        count = is_filled[:, is_part].sum(axis=1, keepdims=True) - (is_filled & is_part)
        is_sum = np.isclose(filled, total).all(axis=0) & (filled > 1).any(axis=0)
        is_mean = (np.abs(filled - total / count.clip(1)) < 0.051).all(axis=0)
        is_mean &= is_odd & (filled % 1).any(axis=0)
        found |= dict.fromkeys(np.flatnonzero(is_mean).tolist(), "is the mean of the other columns")
        found |= dict.fromkeys(np.flatnonzero(is_sum).tolist(), "is the sum of the other columns")
    return found


def _subtotals(filled: Array) -> dict[int, str]:
    """The columns that are the sum of a run of others. A random mix of the rows stands for each."""
    if len(filled) < 2 * _FEWEST_ROWS or filled.shape[1] > _MOST_TO_PAIR:
        return {}
    mixed = np.random.default_rng(0).uniform(1, 2, len(filled)) @ filled
    sums, n_used = (np.append(0, np.cumsum(each)) for each in (mixed, mixed != 0))
    first, end = np.nonzero(n_used[None] - n_used[:, None] > 1)
    runs = sums[end] - sums[first]
    return {
        at: "is the sum of other columns"
        for at in np.flatnonzero((filled > 1).any(axis=0)).tolist()
        if (np.isclose(runs, mixed[at], rtol=1e-11, atol=0) & ((at < first) | (at >= end))).any()
    }


def _lacks_a_number(names: list[str]) -> Array:
    """Among names such as Q1 and M032, a plain word is likelier to be a fact about the user."""
    is_coded = np.array([bool(re.search(r"\d|^.$", name)) for name in names])
    is_coursework = np.array([bool(_COURSEWORK.search(in_words(name))) for name in names])
    return ~is_coded & ~is_coursework & (is_coded.sum() >= max(_FEWEST_IN_A_SERIES, len(names) / 2))


def _unlike_marks(
    numbers: Array, names: list[str], is_sound: Array, is_vouched: Array
) -> dict[int, str]:
    """Ids, plausible values and weights, by their size and their decimals beside most columns'.

    The better a name vouches for a column, the more it may differ. No correlation is used, since
    one layout must be read alike whoever sat the test.
    """
    columns = pd.DataFrame(numbers).loc[:, is_sound & ~np.isnan(numbers).all(axis=0)]
    tops = columns.quantile(0.9, interpolation="higher")  # past any stray code
    is_fine = _is_fine(columns)
    if len(tops) < 2:
        return {}
    usual_top, stems = max(tops.quantile(0.6, interpolation="lower"), 1), _stems(names)
    commonest, n_alike = Counter(stems[at] for at in columns).most_common(1)[0]
    is_numbered, found = _is_numbered(names), {}
    for at in tops.index[(tops > usual_top) | is_fine]:
        given = columns[at].dropna()
        is_of_the_test = is_vouched[at] or (stems[at] == commonest and n_alike > 1)
        is_larger = given.median() > 2 * usual_top and not STATED_MAXIMUM.search(names[at])
        if is_vouched[at] or len(tops) <= _FEWEST_IN_A_SERIES or is_numbered[at]:
            # Among ratings, not even a numbered name vouches for a column of ages.
            is_apart = is_numbered[at] and 1 < usual_top < given.min() / 2 and len(tops) > 4
            is_larger &= is_apart or given.median() > _MOST_MARKS
        if is_larger:
            found[at] = f"runs to {given.max():g}, where most columns stop at {usual_top:g}"
        elif is_fine[at] and is_fine.mean() < 0.5 and not is_of_the_test:
            found[at] = "holds measurements, where most columns hold marks"
    return found


def _is_fine(columns: pd.DataFrame) -> pd.Series:
    """Whether each has many different fractions, as halves and thirds of a mark are not."""
    return (columns[:2000] % 1).round(6).nunique() > _MOST_FRACTIONS
