"""`read_matrix`: a table of measurements with gaps, for imputation."""

import os
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.data.cells import MISSING, NUMBER, comparable, folded, text
from fastcf.data.columns import candidates, in_words, is_named_as_ids
from fastcf.data.ids import listed
from fastcf.data.readers.errors import Option
from fastcf.data.readers.ids import ids_in_header, is_unnamed, refuse_closing_total
from fastcf.data.readers.request import plain_codes
from fastcf.data.readers.sources import Format, open_table
from fastcf.data.readers.table import Header, Table
from fastcf.data.readers.values import numbers

_DATES_AND_PLACES = re.compile(r"(^| )(zip|zip ?code|post ?code|date|timestamp)$")
_OF_ROWS = re.compile(r"no|nr|code|index|.?num")  # unless it has gaps, as a gas called NO may
_MOST_CODES, _FEWEST_TO_TELL_IDS = 2, 30


def read_matrix(
    path: str | os.PathLike[str],
    *,
    exclude: str | Iterable[Hashable] = (),
    missing: Any = (),
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
) -> pd.DataFrame:
    """Read a table of numbers, some of them missing.

    Parameters
    ----------
    path : path
        A CSV, TSV, xlsx or Parquet file. A first row with only numbers is data, and the columns
        are then labelled 0 to n - 1.
    exclude : list of str
        Columns to keep as text, besides those that hold text, dates or ids.
    missing : value, list or mapping by column
        Codes for a gap, such as "?" or -999.
    sheet : str or int, optional
        A sheet's name, or its position from 0.
    encoding : str
        The encoding of a text file.
    delimiter : str, optional
        The character between cells, if it is not a comma, semicolon or tab.

    Returns
    -------
    DataFrame
        The whole table: numbers as float64 with NaN for the gaps, and labels as text.
    """
    table = open_table(path, Format(sheet, encoding, delimiter))
    table = _with_first_row(table, plain_codes(listed(missing, "missing").tolist()))
    if not len(table):
        raise table.error("there are no numbers. Expected a header row with rows under it.")
    excluded, codes = set(table.all_named(exclude)), _codes_by_column(table, missing)
    labels = excluded | {c for c in table.columns if _holds_labels(table, c, codes[c])}
    first = table.columns[0]
    name = table.header[first]
    has_id_name = _is_named_as_ids(name) or (is_unnamed(name) and isinstance(name, str))
    if has_id_name or first in labels - excluded:
        labels.add(first)
        # Without labels an empty row is one to impute; with them it is spacing.
        table = table.without_blank_rows()
        refuse_closing_total(table, first)
    numbered = [folded(other) for other in table.names if NUMBER.fullmatch(folded(other))]
    is_mostly_numbers = isinstance(name, str) and 2 * len(numbered) >= len(table.names)
    if (
        is_mostly_numbers
        and not has_id_name
        and (first not in labels or not "".join(numbered).isdigit())
    ):
        strays = [word for word in map(text, table.names) if folded(word) not in numbered]
        raise table.error(
            f"the first row ({table.listing()}) could be a header or data. "
            "If a cell in it is a code for a gap, pass ", Option("missing", strays[:1] or None),
            ". If not, start with a header of names, in which a column of ids is called id.",
        )  # fmt: skip
    ids_in_header(table.drop(first if is_unnamed(name) else None), "column")
    columns = {
        table.header[c]: table.map(c, text, object) if c in labels else _numbers(table, c, codes[c])
        for c in table.columns
    }
    return pd.DataFrame(columns)


def _is_named_as_ids(name: Hashable) -> bool:
    return bool(candidates([name], "user") or candidates([name], "item")) or is_named_as_ids(name)


def _codes_by_column(table: Table, missing: Any) -> dict[int, set[str]]:
    entries = [missing] if isinstance(missing, Mapping) else listed(missing, "missing").tolist()
    codes = {column: plain_codes(entries) for column in table.columns}
    for by_name in (entry for entry in entries if isinstance(entry, Mapping)):
        for name, own in by_name.items():
            codes[table.named(name)[0]] |= plain_codes(listed(own, "missing").tolist())
    return codes


def _holds_labels(table: Table, column: int, codes: set[str]) -> bool:
    """Text, dates or ids, between which there is no distance, and of which there is no mean."""
    cells, values = table.distinct(column)
    words = pd.Series([_word(value, codes) for value in values], dtype=str)
    is_given = (words != "").to_numpy()
    is_text = is_given & ~words.str.fullmatch(NUMBER.pattern).to_numpy()
    if is_text.any():  # a stray word or two among numbers may be codes for a gap, however common
        n_numbers, has_digits = (is_given & ~is_text).sum(), words[is_text].str.contains(r"\d")
        is_few = is_text.sum() <= _MOST_CODES and not has_digits.any() and n_numbers > is_text.sum()
        return bool(2 * is_text[cells].sum() > is_given[cells].sum() and not is_few)
    if not is_given.any() or not words[is_given].str.fullmatch(r"\d+").all():
        return False
    name, lengths = in_words(table.header[column]), words[is_given].str.len()
    if (
        _is_named_as_ids(name)
        or _DATES_AND_PLACES.search(name)
        or (_OF_ROWS.fullmatch(name) and is_given.all())
    ):
        return True
    if words.str.match(r"0\d{2}|\d{16}").any() or (lengths.min() > 8 and np.ptp(lengths) < 2):
        return True
    if len(words) < max(len(table), _FEWEST_TO_TELL_IDS) or not is_given.all():
        return False
    return bool(np.ptp(words.astype(np.int64)) < 1.2 * len(words))


def _word(value: object, codes: set[str]) -> str:
    """Empty for a gap."""
    return (
        "" if (word := folded(value)) in MISSING or (codes and comparable(word) in codes) else word
    )


def _with_first_row(table: Table, codes: set[str]) -> Table:
    """Put a first row of numbers back among the data, and number the columns."""

    def is_number(value: object) -> bool:
        return not (word := _word(value, codes)) or bool(NUMBER.fullmatch(word))

    header = [text(name) for name in table.header]
    count = [str(n) for n in range(len(header))]
    if len(header) > 2 and header == ["", *count[:-1]]:  # pandas' labels, with the index
        return table
    if table.row_ids is not None or not all(map(is_number, header)):
        return table
    rows = [row for row in table.above if len(row) == len(header) and all(map(is_number, row))]
    if len(header) > 2 and header == count:
        raise table.error("the first row, 0, 1, 2..., could be a header or data. Name the columns.")
    # Empty rows under a title are spacing; at the very top they are rows with every value missing.
    rows = [*(rows if len(rows) == len(table.above) else []), header]
    cells = pd.DataFrame(
        np.vstack([np.array(rows, object), table.map(range(len(header)), text, object)])
    )
    return replace(
        table,
        header=Header(range(len(header))),
        cells=cells,
        rows=pd.RangeIndex(-len(rows), len(table)),
        columns=range(len(header)),
    )


def _numbers(table: Table, column: int, codes: set[str]) -> np.ndarray:
    is_typed = isinstance(table.cells, pd.DataFrame) and table.series(column).dtype.kind in "iuf"
    if is_typed and not codes:
        values = table.series(column).to_numpy(np.float64, na_value=np.nan)
    else:
        cells, distinct = table.distinct(column)
        words = [_word(value, codes) for value in distinct]
        is_text = np.array([bool(word) and not NUMBER.fullmatch(word) for word in words])[cells]
        table.refuse(
            column, is_text, "is not a number. If it is a code for a gap, pass ",
            Option("missing", [*sorted(codes), text(distinct[cells[is_text.argmax()]])]),
            ". If not, correct it, or keep the column as text with ",
            Option("exclude", [table.header.texts[column]]), ".",
        )  # fmt: skip
        values = numbers(table, column, cells, words)
    table.refuse(column, np.isinf(values), "is not a finite number. Correct or empty it.")
    return values
