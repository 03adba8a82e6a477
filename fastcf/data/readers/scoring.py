"""Turn a column of answers into 1, 0 and NaN, with or without an answer key."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastcf.data.readers.cells import MISSING, NOT_AN_ANSWER, NUMBER, answer, folded, text
from fastcf.data.readers.sources import open_table
from fastcf.data.readers.table import Table


def marks(table: Table, column: int, advice: str) -> np.ndarray:
    """Read a column that is already marked right or wrong."""
    cells = table.cells[column]
    if cells.dtype == np.int64 and (cells.to_numpy().view(np.uint64) <= 1).all():
        return cells.to_numpy().astype(np.int8)
    values = table.map(column, answer, np.float32)
    table.refuse(column, values == NOT_AN_ANSWER, f"is not 0 or 1. {advice}")
    return values


def _choice(value: Any) -> str:
    word = folded(value)
    return "" if word in MISSING else word.removesuffix(".0")


def _kind(choice: str) -> str:
    if NUMBER.fullmatch(choice):
        return "number"
    return "letter" if len(choice) == 1 and choice.isalpha() else "word"


def marks_by_key(table: Table, column: int, items: Any, key: dict[str, str]) -> np.ndarray:
    """Mark a column of choices. `items` holds the item of each row, or the one item of all."""
    codes, distinct = pd.factorize(pd.Series(items))
    if unknown := [item for item in distinct if not key.get(text(item))]:
        raise table.error(
            f"the key has no answer for {text(unknown[0])!r}. Add it to the key or, "
            f'if it is a column that is not an item, pass exclude=["{unknown[0]}"].'
        )
    # Without this check, a table that is already marked would come out as all wrong.
    kinds = {_kind(choice) for choice in key.values() if choice}
    if "word" not in kinds:
        table.refuse(
            column,
            table.map(column, lambda v: bool(_choice(v)) and _kind(_choice(v)) not in kinds, bool),
            f"is not a {' or '.join(sorted(kinds))}, as the key's answers are. "
            "Correct or empty the cell, or leave out key= if the answers are already marked.",
        )
    choices = table.map(column, _choice, object)
    right = np.array([key[text(item)] for item in distinct], dtype=object)[codes]
    return np.where(choices == "", np.nan, choices == right).astype(np.float32)


def read_key(source: Any, encoding: str) -> dict[str, str]:
    """The right choice for each item."""
    pairs = (
        source.items() if isinstance(source, Mapping | pd.Series) else _key_pairs(source, encoding)
    )
    key: dict[str, str] = {}
    for item, choice in pairs:
        if key.setdefault(text(item), _choice(choice)) != _choice(choice):
            raise ValueError(f"The key gives two answers for item {text(item)!r}. Keep one.")
    return key


def _key_pairs(source: Any, encoding: str) -> Any:
    table = open_table(source, None, encoding).without_blank_rows()
    item = table.find("item")
    if item is None and len(table.cells) == 1:
        return zip(table.names, table.cells.iloc[0], strict=True)
    right = table.drop(item).find("key")
    if len(table.names) == 2:
        item = table.drop(right).cells.columns[0] if item is None else item
        right = table.drop(item).cells.columns[0]
    if item is None or right is None:
        raise table.error(f"a key needs the columns 'item' and 'key', not {table.listing()}.")
    return zip(table.ids(item, "item"), table.cells[right], strict=True)
