"""Ids as files hold them: int64 if all are plain integers, and otherwise text as typed."""

from collections.abc import Hashable
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from fastcf.checks import warn
from fastcf.data.cells import SPREADSHEET_ERRORS, text
from fastcf.data.columns import simplified
from fastcf.data.ids import refuse_rounded_ids
from fastcf.data.readers.errors import Option
from fastcf.data.readers.item_columns import SUMMARY
from fastcf.data.readers.table import Table
from fastcf.data.readers.text_columns import are_plain, as_integers

A_TOTAL = "looks like a row of totals. Delete the row, or change the id if it is a real one."


def ids_in_column(table: Table, column: int, role: str) -> pd.Series:
    """A column as ids. Those of a table in memory stay as they were given."""
    table.note(column, role)
    if isinstance(table.cells, pa.Table):
        if (integers := as_integers(table.cells.column(column))) is not None:
            return integers
        if are_plain(table.cells.column(column)):
            return table.series(column)
    elif (cells := table.series(column)).dtype == np.int64:
        return cells
    else:
        refuse_rounded_ids(cells)
    codes, values = table.distinct(column)
    words = [text(value) for value in values]
    if faults := {"", *SPREADSHEET_ERRORS}.intersection(words):
        table.refuse(
            column,
            np.array([word in faults for word in words])[codes],
            f"where the {role} id should be. Fill it in or delete the row.",
        )
    if table.in_memory:
        return table.series(column)
    return pd.Series(typed_ids(words).array.take(codes), copy=False)


def ids_in_header(table: Table, role: str) -> pd.Series:
    words = [table.header.texts[column] for column in table.columns]
    if "" in words:
        position = table.columns[words.index("")] + 1
        raise table.error(
            f"column {position} has no {role} name. Name it, or pass ", Option("exclude", [""]), "."
        )
    if (repeated := pd.Index(words).duplicated()).any():
        word = words[repeated.argmax()]
        hint = f" A spreadsheet turns {word}0 into {word} unless the cell is text."
        raise table.error(
            f"two columns are called {word!r}. The first row must give each column a name of its "
            f"own.{hint if word.endswith('.1') else ''}"
        )
    return pd.Series(table.names) if table.in_memory else typed_ids(words)


def typed_ids(words: list[str]) -> pd.Series:
    integers = as_integers(pa.chunked_array([words], pa.string()))
    if integers is not None:
        return integers
    _warn_of_look_alikes(words)
    return pd.Series(words)


def _warn_of_look_alikes(words: list[str]) -> None:
    first_spelling: dict[str, str] = {}
    for word in words:
        other = first_spelling.setdefault(" ".join(normalize("NFC", word).split()), word)
        if other != word:
            warn(
                f"The ids {other!a} and {word!a} look alike, but differ in their spaces or in how "
                "an accent is stored, so they count as two. Retype one if they are the same."
            )
            return


def is_unnamed(name: Hashable) -> bool:
    """Whether a name is one that R or pandas gives to a column of row labels."""
    return text(name) in ("", "#", "Unnamed: 0", "index")


def refuse_closing_total(table: Table, column: int) -> None:
    if len(table) and SUMMARY.fullmatch(simplified(table.cell(len(table) - 1, column))):
        raise table.fault(len(table) - 1, column, A_TOTAL)
