"""`read_skills`: which skills each item needs."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.data.cells import is_answer, score, text
from fastcf.data.columns import simplified
from fastcf.data.frames import as_pandas
from fastcf.data.labels import unified
from fastcf.data.readers.errors import Option, ReadError
from fastcf.data.readers.exports import datashop
from fastcf.data.readers.ids import (
    ids_in_column,
    ids_in_header,
    is_unnamed,
    refuse_closing_total,
    typed_ids,
)
from fastcf.data.readers.item_columns import SUMMARY
from fastcf.data.readers.sources import Format, open_table
from fastcf.data.readers.table import Header, Table

LIST_ENTRY = r"""\s*(?:"([^"]*)"|'([^']*)'|([^,\[\]"'][^,\[\]]*))\s*(?:,|$)"""


def read_skills(
    source: Any,
    *,
    item: Hashable = None,
    skill: Hashable = None,
    names: Any = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
) -> pd.DataFrame:
    """Read the skills that each item needs.

    Parameters
    ----------
    source : path, DataFrame, mapping or Series
        A table with an item column and a skill column, whose cells hold one skill or a list
        such as ``[0, 1, 5]``; a Q-matrix, with a 0/1 column for each skill; a DataShop export;
        or a mapping from each item to its skill or skills.
    item, skill : str, optional
        The columns to use, where they do not have a usual name.
    names : path, DataFrame, mapping or Series, optional
        A name for each skill id. Skills that share a name get their id after it, in brackets.
    sheet : str or int, optional
        The sheet of `source`, by name or by position from 0.
    encoding : str
        The encoding of `source` and `names`, where they are text files.
    delimiter : str, optional
        The character between the cells of `source`, if it is not a comma, semicolon or tab.

    Returns
    -------
    DataFrame
        ``item_id`` and ``skill``, with one row for each pair. An item with no skill has no row.

    Examples
    --------
    >>> read_skills({"Q1": ["add", "carry"], "Q2": "add"})
      item_id  skill
    0      Q1    add
    1      Q1  carry
    2      Q2    add
    """
    source = as_pandas(source)
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["item_id", "skill"])
    table = open_table(source, Format(sheet, encoding, delimiter), (item, skill))
    table = table.without_blank_rows()
    if not len(table):
        raise table.error("there are no skills. Expected a header row with rows under it.")
    if item is None and (listed := datashop.skills(table, skill)) is not None:
        table, skill = listed, None
    skill_column = table.find("skill", skill, "skill")
    item_column = table.drop(skill_column).find("item", item, "item")
    if item_column is None:
        table, item_column = _unnamed_items(table)
    refuse_closing_total(table, item_column)
    items = ids_in_column(table, item_column, "item")
    if skill_column is None:
        rows, skills = _from_q_matrix(table.drop(item_column))
    else:
        rows, skills = _from_lists(table, skill_column)
    if not len(rows):
        raise table.error("no item has a skill.")
    skills = skills if names is not None else unified(skills, "skills")
    pairs = pd.DataFrame({"item_id": items.array.take(rows), "skill": skills.array})
    pairs = pairs.drop_duplicates(ignore_index=True)
    return pairs if names is None else pairs.assign(skill=_named(pairs["skill"], names, encoding))


def _unnamed_items(table: Table) -> tuple[Table, int]:
    """Item ids from a first column of row labels, or else from a DataFrame's index."""
    first = table.columns[0]
    if is_unnamed(table.header[first]) or simplified(table.header[first]) == "id":
        return table, first
    index = table.row_ids
    if index is None or (
        index.name is None
        and index.equals(pd.RangeIndex(len(index)))
        and not table.map(first, is_answer, bool).all()
    ):
        raise table.error(
            f"none of {table.listing()} is a usual name for the item column. Name it with ",
            Option("item"),
            ".",
        )
    cells = table.cells.copy()
    added = len(table.header)
    cells[added] = index.take(table.rows)
    header, columns = Header([*table.header, "index"]), [*table.columns, added]
    return replace(table, header=header, cells=cells, columns=columns), added


def _from_q_matrix(table: Table) -> tuple[np.ndarray, pd.Series]:
    if not table.names:
        raise table.error("there is no skill column.")
    skills = ids_in_header(table, "skill")
    for name in table.names:
        if simplified(name).startswith("total") and SUMMARY.fullmatch(simplified(name)):
            raise table.error(f"the column {name!r} looks like a total. Delete or rename it.")
    table.refuse(
        table.columns,
        ~table.map(table.columns, is_answer, bool),
        "is not 0 or 1. A Q-matrix holds only those. If a column names the skills, pass it as ",
        Option("skill"),
        ".",
    )
    rows, columns = np.nonzero(table.map(table.columns, score, float) == 1)
    return rows, skills.take(columns)


def _entries(cell: Any) -> list[Any] | None:
    """The skills in a cell, or None if it is a broken list."""
    if pd.api.types.is_list_like(cell):
        return sorted(cell, key=text) if isinstance(cell, set | frozenset) else list(cell)
    word = text(cell)
    if not word.startswith("["):
        if re.fullmatch(r"\d+(\s*[,;]\s*\d+)+", word):  # a list or a decimal number
            return None
        return [] if word in ("NA", "NaN") else [cell]
    if not word.endswith("]") or re.sub(LIST_ENTRY, "", word[1:-1]).strip():
        return None
    if re.fullmatch(r"\[[\d\s]+\]", word):  # as NumPy prints an array
        return list(word[1:-1].split())
    return list(typed_ids(["".join(parts).strip() for parts in re.findall(LIST_ENTRY, word[1:-1])]))


def _from_lists(table: Table, column: int) -> tuple[np.ndarray, pd.Series]:
    is_text = not isinstance(table.cells, pd.DataFrame)
    cells = table.map(column, text, object) if is_text else table.series(column)
    lists = [_entries(cell) for cell in cells]
    broken = [entries is None for entries in lists]
    table.refuse(column, broken, "is not a skill or a list. Write a list as [1, 2], in brackets.")
    pairs = [
        (row, skill) for row, found in enumerate(lists) for skill in found or () if text(skill)
    ]
    skills = [skill for _, skill in pairs]
    rows = np.array([row for row, _ in pairs], dtype=np.intp)
    return rows, pd.Series(skills) if table.in_memory else typed_ids(list(map(text, skills)))


def _named(skills: pd.Series, source: Any, encoding: str) -> pd.Series:
    source = as_pandas(source)
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["skill_id", "name"])
    table = open_table(source, Format(encoding=encoding)).without_blank_rows()
    name_column = table.find("name")
    id_column = table.drop(name_column).find("skill")
    if id_column is None and len(table.names) == 2:
        id_column = table.drop(name_column).columns[0]
    if name_column is None and id_column is not None and len(table.names) == 2:
        name_column = table.drop(id_column).columns[0]
    if id_column is None or name_column is None:
        raise table.error(
            f"skill names need the columns 'skill_id' and 'name', not {table.listing()}."
        )
    ids, words = (
        ids_in_column(table, id_column, "skill").map(text),
        table.map(name_column, text, object),
    )
    names = dict(zip(ids, words, strict=True))
    table.refuse(id_column, ids.map(names).to_numpy() != words, "has two names. Keep one.")
    used = skills.map(text)
    if unnamed := [skill for skill in used.unique() if not names.get(skill)]:
        raise ReadError(Option("names"), f" has no name for the skill {unnamed[0]!r}. Add one.")
    counts = Counter(names[skill] for skill in used.unique())
    return used.map(lambda s: names[s] if counts[names[s]] == 1 else f"{names[s]} ({s})")
