"""Columns that travel with the answers: times, and facts such as a school or an age."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import MISSING, NUMBER, folded, is_missing, text
from fastcf.data.readers.table import Table
from fastcf.data.readers.text_columns import as_integers

_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<mark>[., '])\d{3}((?P=mark)\d{3})*(?!(?P=mark))([.,]\d+)?"
)
_CODE = re.compile(r"0\d|\d{16}")  # such as 007, or too long for a float: not a quantity
_YEAR_LAST = r"^(\d{1,2})([./-])\s?(\d{1,2})[./-]\s?(\d{4}|\d{2})\b,?(.*)$"
_WHOLE_DATE = re.compile(r"%Y(.)%m\1%d|%[md]([/-])%[md]\2%Y|%d\.%m\.%Y")
_ZONE_NAME = r"\s(?!AM|PM|UTC|GMT)([A-Z]{3,5})$"
_AS_ISO = "Write dates as 2026-05-04 09:30, or parse them yourself and pass a DataFrame."


def numbers(table: Table, column: int, codes: Array, words: list[str]) -> Array:
    """A column's folded `words` as floats, with NaN for those that are missing."""
    # Semicolons go with decimal commas, where a point may separate thousands.
    foreign, usual = ".," if table.delimiter == ";" else ",."
    words = ["" if word in MISSING else word for word in words]
    marked = [word for word in words if foreign in word]
    if marked and (any(usual in word for word in words) or all(map(_THOUSANDS.fullmatch, marked))):
        table.refuse(
            column,
            np.array([foreign in word for word in words])[codes],
            f"is ambiguous: {foreign!r} could mark decimals or thousands. "
            "Save the file with commas between cells, decimal points and no thousands marks.",
        )
    return np.array([float(word.replace(",", ".") or "nan") for word in words])[codes]


def facts(table: Table, column: int) -> pd.Series:
    """A column as integers, or else as numbers, or else as text. A blank is missing."""
    if (typed := _already_typed(table, column)) is not None:
        return typed
    if table.in_memory:
        return table.series(column)
    codes, values = table.distinct(column)
    words = _without_thousands_marks([folded(value) for value in values])
    is_number = np.array([bool(NUMBER.fullmatch(w)) and not _CODE.match(w) for w in words])
    is_text = ~is_number & np.array([word not in MISSING for word in words])
    if not is_text.any():
        return _whole_if_possible(numbers(table, column, codes, words))
    is_stray = is_text & np.array([not word.isdigit() for word in words])
    if is_stray.any() and is_number.sum() > 2 * is_text.sum():
        message = "is not a number, so the whole column is read as text."
        warn(str(table.fault(int(is_stray[codes].argmax()), column, message)))
    return pd.Series(
        pd.Series([None if is_missing(v) else text(v) for v in values]).array.take(codes)
    )


def _without_thousands_marks(words: list[str]) -> list[str]:
    """A cell such as 1,200.5 or 1 200 shows the column's mark. 1,200 alone may be a decimal."""
    grouped = {word: found["mark"] for word in words if (found := _GROUPED.fullmatch(word))}
    marks = {mark for word, mark in grouped.items() if not NUMBER.fullmatch(word)}
    return [w.replace(grouped[w], "") if grouped.get(w) in marks else w for w in words]


def times(table: Table, column: int) -> pd.Series:
    """A column as numbers or as datetimes, which are in UTC if they have offsets."""
    missing = "where the time should be. Fill it in or delete the row."
    if (typed := _already_typed(table, column)) is not None:
        table.refuse(column, typed.isna(), missing)
        return typed
    if isinstance(table.cells, pa.Table):  # the usual forms, at Arrow's speed
        for kind in pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"):
            with suppress(pa.ArrowInvalid):
                table.cells.column(column)[:1000].cast(kind)  # a cast is slow to fail
                typed = table.cells.column(column).cast(kind).to_pandas().rename(None)
                if typed.dtype.kind == "M" or (np.isfinite(typed).all() and table.delimiter != ";"):
                    return typed
    if len(found := readings(table, column)) == 1:
        return found[0]
    codes, values = table.distinct(column)
    words = [folded(value) for value in values]
    table.refuse(column, np.array([word in MISSING for word in words])[codes], missing)
    is_number = np.array([bool(NUMBER.fullmatch(word)) for word in words])
    if is_number.all():
        return _whole_if_possible(numbers(table, column, codes, words))
    table.refuse(
        column,
        is_number[codes] != is_number[codes[0]],
        "is not of the first row's kind. Times must be all numbers or all dates.",
    )
    return pd.Series(_dates(table, column, codes, pd.Series(map(text, values))).array.take(codes))


def readings(table: Table, column: int) -> list[pd.Series]:
    """A column of dates in one format, with the month first and the day first, where each fits."""
    first, found = text(table.cell(0, column)), []
    with warnings.catch_warnings(action="ignore"):
        formats = {guess_datetime_format(first, dayfirst=is_first) for is_first in (False, True)}
    for form in sorted(filter(None, formats)):
        is_zoned = "%z" in form or first.endswith(" UTC")
        if _WHOLE_DATE.match(form) and ("%Z" in form) == first.endswith(" UTC"):
            with suppress(ValueError, TypeError):
                cells = table.series(column)
                pd.to_datetime(cells[:1000], format=form, utc=is_zoned)  # the rest is slow to fail
                found.append(pd.to_datetime(cells, format=form, utc=is_zoned))
    return [dates for dates in found if dates.notna().all()]


def _already_typed(table: Table, column: int) -> pd.Series | None:
    if isinstance(table.cells, pa.Table):
        return as_integers(table.cells.column(column))
    cells = table.series(column)
    return cells if cells.dtype.kind in "iufbMm" else None


def _whole_if_possible(values: Array) -> pd.Series:
    is_whole = (np.abs(values) < 2**53).all() and not (values % 1).any()
    return pd.Series(values.astype(np.int64) if is_whole else values)


def _dates(table: Table, column: int, codes: Array, words: pd.Series) -> pd.Series:
    def refuse(bad: pd.Series, message: str) -> None:
        table.refuse(column, bad.to_numpy(bool)[codes], f"{message} {_AS_ISO}")

    words = words.astype(object).str.replace(r"\s+", " ", regex=True)
    words = _with_year_first(words, refuse)
    # A name such as CST stands for several zones. One name throughout leaves the order sound.
    zones = words.str.extract(_ZONE_NAME)[0].fillna("")
    refuse(zones != zones[codes[0]], "names another time zone than the first row.")
    words = words.str.replace(_ZONE_NAME, "", regex=True)
    words = words.str.replace(r"(?:GMT|UTC)(?=[+-]\d)", "", regex=True)  # or the sign would flip
    has_offset = words.str.contains(r":\d\d(?:\.\d+)? ?(?:[AP]M )?(?:Z|UTC|GMT|[+-]\d[\d:]*)$")
    refuse(has_offset != has_offset[codes[0]], "and the first row differ in having a time zone.")
    # Without a year, a month and a day, the parser would fill in today's.
    is_whole = words.str.contains(r"^\d{4}[./-]\d\d?[./-]\d|^(?=.*\b\d{4}\b)(?=.*[^\W\d]{3})")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dates = pd.to_datetime(
            words.where(is_whole), format="mixed", errors="coerce", utc=bool(has_offset.any())
        )
    refuse(dates.isna(), "is not a number or a date.")
    return dates


def _with_year_first(words: pd.Series, refuse: Callable[[pd.Series, str], None]) -> pd.Series:
    """Rewrite dates such as 25/12/2026. The whole column must show which part is the day."""
    parts = words.str.extract(_YEAR_LAST)
    is_year_last = parts[0].notna()
    if not is_year_last.any():
        return words
    first, mark, second, year, clock = (parts[n].fillna("") for n in range(5))
    first, second = first.str.zfill(2), second.str.zfill(2)
    # No country writes the month first with points.
    is_day_first = (first > "12").any() or (mark[is_year_last] == ".").all()
    if is_day_first:
        refuse(second > "12", "has its month first, and other dates have their day first.")
    elif not (second > "12").any():
        refuse(first != second, "is ambiguous: the day or the month could come first.")
    day, month = (first, second) if is_day_first else (second, first)
    century = year.map(lambda digits: "" if len(digits) == 4 else "20" if digits < "69" else "19")
    return words.mask(is_year_last, century + year + "-" + month + "-" + day + clock)
