"""`read_matrix`: a table of measurements with gaps, for imputation."""

import math
import os
import re
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from fastcf.data.columns import candidates
from fastcf.data.readers.cells import MISSING, NUMBER, folded, text
from fastcf.data.readers.sources import open_file
from fastcf.data.readers.table import Table
from fastcf.data.readers.wide import is_unnamed, refuse_summary_rows

THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def read_matrix(
    path: str | os.PathLike[str],
    *,
    exclude: str | Iterable[Hashable] = (),
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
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

    Returns
    -------
    DataFrame
        The whole table: numbers as float64 with NaN for the gaps, and labels as text.
    """
    table = _with_first_row(open_file(path, sheet, encoding)).without_blank_columns()
    if table.cells.empty:
        raise table.error("there are no numbers. Expected a header row with rows under it.")
    labels = set(table.all_named(exclude))
    first = table.cells.columns[0]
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
        refuse_summary_rows(replace(table, cells=table.cells.tail(1)), first)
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
    table.drop(first if is_unnamed(name) else None).column_ids("column")
    columns = {
        table.header[c]: table.map(c, text, object) if c in labels else _numbers(table, c)
        for c in table.cells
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
    top = pd.DataFrame(rows, index=range(-len(rows), 0), dtype=object)
    cells = pd.concat([top, table.cells.astype(object)])
    return replace(table, header=range(len(header)), cells=cells)


def _numbers(table: Table, column: int) -> np.ndarray:
    cells = table.cells[column]
    if cells.dtype.kind in "iuf":
        numbers = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        name = table.header[column]
        advice = f'Correct or empty it, or keep the column as text with exclude=["{name}"].'
        codes, values = table.distinct(column)
        words = [folded(value) for value in values]
        stray = np.array([word not in MISSING and not NUMBER.fullmatch(word) for word in words])
        table.refuse(column, stray[codes], f"is not a number. {advice}")
        # Semicolons go with decimal commas, where a point may separate thousands.
        foreign = "." if table.delimiter == ";" else ","
        marked = [word for word in words if foreign in word and word not in MISSING]
        is_mixed = any(
            word not in MISSING and {".": ",", ",": "."}[foreign] in word for word in words
        )
        if marked and (is_mixed or all(map(THOUSANDS.fullmatch, marked))):
            table.refuse(
                column,
                np.array([foreign in word and word not in MISSING for word in words])[codes],
                f"is ambiguous: {foreign!r} could mark decimals or thousands. "
                "Save the file with commas between cells, decimal points and no thousands marks.",
            )
        parsed = [math.nan if word in MISSING else float(word.replace(",", ".")) for word in words]
        numbers = np.array(parsed)[codes]
    table.refuse(column, np.isinf(numbers), "is not a finite number. Correct or empty it.")
    return numbers
