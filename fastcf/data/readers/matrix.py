"""`read_matrix`: a table of measurements with gaps, for imputation."""

import os
import re
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from fastcf.data.cells import MISSING, NUMBER, folded, text
from fastcf.data.columns import candidates
from fastcf.data.readers.errors import Option
from fastcf.data.readers.ids import ids_in_header, is_unnamed, refuse_closing_total
from fastcf.data.readers.sources import Format, open_table
from fastcf.data.readers.table import Header, Table
from fastcf.data.readers.values import numbers


def read_matrix(
    path: str | os.PathLike[str],
    *,
    exclude: str | Iterable[Hashable] = (),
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
        Columns to keep as text, besides a leading column of ids.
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
    table = _with_first_row(open_table(path, Format(sheet, encoding, delimiter)))
    if not len(table):
        raise table.error("there are no numbers. Expected a header row with rows under it.")
    labels = set(table.all_named(exclude))
    first = table.columns[0]
    name = table.header[first]
    is_text = table.map(first, lambda value: not _is_number(value), bool)
    is_filled = table.map(first, lambda value: folded(value) not in MISSING, bool)
    has_id_name = is_unnamed(name) or candidates([name], "user") or candidates([name], "item")
    if (
        has_id_name
        or re.search(r"(^|[\W_])id$", folded(name))
        or 2 * is_text.sum() > is_filled.sum()
    ):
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
        raise table.error(
            f"the first row ({table.listing()}) could be a header or data. "
            "Start with a header of names, in which a column of ids is called id."
        )
    ids_in_header(table.drop(first if is_unnamed(name) else None), "column")
    columns = {
        table.header[c]: table.map(c, text, object) if c in labels else _numbers(table, c)
        for c in table.columns
    }
    return pd.DataFrame(columns)


def _is_number(value: object) -> bool:
    return folded(value) in MISSING or bool(NUMBER.fullmatch(folded(value)))


def _with_first_row(table: Table) -> Table:
    """Put a first row of numbers back among the data, and number the columns."""
    header = [text(name) for name in table.header]
    count = [str(n) for n in range(len(header))]
    if len(header) > 2 and header == ["", *count[:-1]]:  # pandas' labels, with the index
        return table
    if table.row_ids is not None or not all(map(_is_number, header)):
        return table
    rows = [row for row in table.above if len(row) == len(header) and all(map(_is_number, row))]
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


def _numbers(table: Table, column: int) -> np.ndarray:
    if (
        isinstance(table.cells, pd.DataFrame)
        and (cells := table.series(column)).dtype.kind in "iuf"
    ):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, distinct = table.distinct(column)
        words = [folded(value) for value in distinct]
        table.refuse(
            column,
            np.array([word not in MISSING and not NUMBER.fullmatch(word) for word in words])[codes],
            "is not a number. Correct or empty it, or keep the column as text with ",
            Option("exclude", [table.header.texts[column]]),
            ".",
        )
        values = numbers(table, column, codes, words)
    table.refuse(column, np.isinf(values), "is not a finite number. Correct or empty it.")
    return values
