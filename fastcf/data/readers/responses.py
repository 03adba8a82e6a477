"""`read_responses`: tell a table's layout, and read it as one row for each answer."""

import os
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from fastcf.data.columns import simplified
from fastcf.data.readers.cells import NOT_AN_ANSWER, answer
from fastcf.data.readers.scoring import marks, marks_by_key, read_key
from fastcf.data.readers.sources import open_table
from fastcf.data.readers.sparse import read_npz, read_sparse
from fastcf.data.readers.table import Table
from fastcf.data.readers.wide import read_wide, refuse_summary_rows


def read_responses(
    source: Any,
    *,
    user: Hashable = None,
    item: Hashable = None,
    correct: Hashable = None,
    exclude: str | Iterable[Hashable] = (),
    key: Any = None,
    layout: str | None = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read right and wrong answers from a file, a DataFrame or a matrix.

    Parameters
    ----------
    source : path, DataFrame, 2-D array or sparse matrix
        A long table (a row for each answer) or a wide one (a row for each user, a column for
        each item). Files may be CSV, TSV, either of them gzipped, xlsx, Parquet, py-irt's
        JSON Lines or a SciPy sparse ``.npz``.
    user, item, correct : str, optional
        The columns to use, where they do not have a usual name.
    exclude : list of str
        Columns to leave out, such as the totals of a wide table.
    key : path, mapping or Series, optional
        The right choice for each item, when `source` holds the letters that users chose.
    layout : {"long", "wide"}, optional
        Told from the columns' names by default.
    sheet : str or int, optional
        A sheet's name, or its position from 0. Needed if several sheets hold data.
    encoding : str
        The encoding of `source` and `key`, where they are text files.

    Returns
    -------
    DataFrame
        ``user_id``, ``item_id`` and ``correct``, in the input's order. ``correct`` is int8, or
        float with NaN where a long table has no answer. A file's ids are int64 if all in the
        column are plain integers, and otherwise text as typed.

    Raises
    ------
    ValueError
        If the input is damaged or ambiguous. The message names the place and the way out.

    Examples
    --------
    >>> read_responses([[1, 0], [float("nan"), 1]])
       user_id  item_id  correct
    0        0        0        1
    1        0        1        0
    2        1        1        1
    """
    if layout not in (None, "long", "wide"):
        raise ValueError(f'layout must be "long" or "wide", not {layout!r}.')
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    is_npz = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz"
    if is_npz or scipy.sparse.issparse(source):
        if (
            exclude
            or layout == "long"
            or any(x is not None for x in (user, item, correct, key, sheet))
        ):
            raise ValueError("A sparse matrix is read as users by items, and takes no options.")
        return read_npz(Path(source).expanduser()) if is_npz else read_sparse(source, "the matrix")

    id_names = [name for name in (user, item) if name is not None]
    table = open_table(source, sheet, encoding, id_names, infer_types=key is None and not exclude)
    table = table.without_blank_rows()
    table = table.drop(*table.all_named(exclude))
    if table.cells.empty:
        raise table.error("there are no answers. Expected a header row with rows under it.")
    right_choices = None if key is None else read_key(key, encoding)
    # A column that an option claims cannot play another role by its name.
    claimed = table.all_named(name for name in (user, item, correct) if name is not None)
    unclaimed = table.drop(*claimed)

    def find(role: str, given: Hashable, option: str) -> int | None:
        return (unclaimed if given is None else table).find(role, given, option)

    if len(set(claimed)) < len(claimed):
        raise table.error("user=, item= and correct= must name different columns.")
    user_column = find("user", user, "user")
    if layout == "wide":
        if item is not None or correct is not None:
            raise table.error('item= and correct= are for long tables, not for layout="wide".')
        return read_wide(table, user_column, right_choices)
    item_column = find("item", item, "item")
    if layout is None and item_column is None and correct is None:
        return read_wide(table, user_column, right_choices)
    if user_column is None or item_column is None:
        role = "user" if user_column is None else "item"
        raise table.error(
            f"none of {table.listing()} is a usual name for the {role} column. Name it with "
            f'{role}=, or pass layout="wide" if each row is a user and each column an item.'
        )
    answer_column = find("correct" if key is None else "choice", correct, "correct")
    if user is None:
        _refuse_row_numbers(table, user_column)
    return _read_long(table, user_column, item_column, answer_column, right_choices)


def _refuse_row_numbers(table: Table, user: int) -> None:
    """A column called "id" is the user in some exports, and the row's own number in others."""
    is_vague = simplified(table.header[user]) == "id" and len(table.names) > 3
    if is_vague and len(table.cells) > 1 and table.cells[user].is_unique:
        raise table.error(
            f"{table.header[user]!r} differs in every row, so it may number the rows. "
            f"Name the user column with user=. The columns are {table.listing()}."
        )


def _read_long(
    table: Table, user: int, item: int, correct: int | None, key: dict[str, str] | None
) -> pd.DataFrame:
    refuse_summary_rows(replace(table, cells=table.cells.tail(1)), user)
    users, items = table.ids(user, "user"), table.ids(item, "item")
    if correct is None:
        others = table.drop(user, item)
        for column, name in zip(others.cells, others.names, strict=True):
            found = others.map(column, answer, np.float32)
            if key is not None or (found >= 0).sum() > (found == NOT_AN_ANSWER).sum():
                raise table.error(
                    f'if {name!r} holds the answers, pass correct="{name}"; '
                    f'if not, pass exclude=["{name}"]. The columns are {table.listing()}.'
                )
        values = np.full(len(users), np.nan)
    elif key is None:
        advice = (
            "Mark each answer right or wrong, choose another column with correct=, or pass key=."
        )
        values = marks(table, correct, advice)
    else:
        values = marks_by_key(table, correct, items, key)
    if values.dtype != np.int8:
        values = values.astype(np.float64 if np.isnan(values).any() else np.int8)
    answers = {"user_id": users, "item_id": items, "correct": values}
    return pd.DataFrame(answers, copy=table.in_memory)
