"""Answer keys, and marking choices against them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.data.cells import NUMBER, choice, comparable, is_letter, text
from fastcf.data.frames import as_pandas
from fastcf.data.readers.errors import Option, ReadError
from fastcf.data.readers.ids import ids_in_column
from fastcf.data.readers.request import Request
from fastcf.data.readers.sources import Format, open_table
from fastcf.data.readers.table import Table

Key = dict[str, tuple[str, ...]]  # by item: its right choices, usually one

_BLANK, _SEVERAL = {"blank", "omit", "omitted", "-"}, {"mult", "multi", "multiple", "*"}
_LETTERS = re.compile(r"\[?\s*['\"]?[^\W\d]['\"]?(\s*[,;/|]\s*['\"]?[^\W\d]['\"]?)+\s*\]?")
_BUBBLES = re.compile(r"[a-z]([ +&]+[a-z])+|(?=..)a?b?c?d?e?f?")  # such as "a b" and "ab"


def read_key(source: Any, encoding: str) -> Key:
    source = as_pandas(source)
    if isinstance(source, Mapping | pd.Series):
        return key_of(source.items())
    table = open_table(source, Format(encoding=encoding)).without_blank_rows()
    item = table.find("item")
    if item is None and len(table) == 1:
        return key_of((table.header[column], table.cell(0, column)) for column in table.columns)
    right = table.drop(item).find("key")
    if len(table.columns) == 2:
        item = table.drop(right).columns[0] if item is None else item
        right = table.drop(item).columns[0]
    if item is None or right is None:
        raise table.error(f"a key needs the columns 'item' and 'key', not {table.listing()}.")
    return key_of(zip(ids_in_column(table, item, "item"), table.series(right), strict=True))


def key_of(pairs: Iterable[tuple[Any, Any]]) -> Key:
    key: Key = {}
    for item, entry in pairs:
        entries = entry if pd.api.types.is_list_like(entry) else [entry]
        right = tuple(sorted(filter(None, map(choice, entries))))
        earlier = key.setdefault(text(item), right)
        if list(map(comparable, earlier)) != list(map(comparable, right)):
            raise ReadError(
                f"The key gives two answers for item {text(item)!r}. Keep one, or accept either "
                "by writing them in one cell, as in 'A or B'."
            )
    return key


def mark_by_key(
    table: Table, columns: Sequence[int], items: Array, is_code: Array, key: Key, request: Request
) -> tuple[Array, ...]:
    """The score, choice and key of each cell. `items` broadcasts against the cells."""
    item_codes, names = pd.factorize(items.ravel())
    if unknown := [item for item in map(text, names) if not key.get(item)]:
        raise table.error(
            f"the key has no answer for {unknown[0]!r}. Add it to the key, or name the items with ",
            Option("items"),
            ".",
        )
    codes, values = table.distinct(columns)
    values = [None if comparable(value) in request.codes else value for value in values]
    if is_code.any():
        used, codes = np.unique(np.where(is_code, -1, codes.astype(np.intp)), return_inverse=True)
        values = [None if code < 0 else values[code] for code in used]
    chosen = [comparable(value) for value in values]
    accepted = {item: _alternatives(right, set(chosen)) for item, right in key.items()}
    _refuse_other_kinds(table, columns, codes, chosen, accepted, request)
    is_right = {comparable(option) for options in accepted.values() for option in options}
    shown = [
        None if word in _BLANK - is_right else v for word, v in zip(chosen, values, strict=True)
    ]

    # Each distinct pair of item and choice is marked once.
    item_codes = np.broadcast_to(item_codes.reshape(items.shape), codes.shape)
    pair_codes, pairs = pd.factorize((item_codes * len(values) + codes.astype(np.int64)).ravel())
    right = [accepted[text(name)] for name in names]
    allowed = [set(map(comparable, options)) for options in right]
    scores = [
        chosen[value] in allowed[item] if chosen[value] else np.nan
        for item, value in zip(*np.divmod(pairs, len(values)), strict=True)
    ]
    return (
        np.array(scores, float)[pair_codes].reshape(codes.shape),
        np.array([choice(value) for value in shown], object)[codes],
        np.array([" or ".join(options) for options in right], object)[item_codes],
    )


def _alternatives(right: tuple[str, ...], chosen: set[str]) -> tuple[str, ...]:
    """Split "A or B" and "A, B", unless users answer in that form, as when ticking several."""
    if len(right) != 1 or comparable(right[0]) in chosen:
        return right
    if _LETTERS.fullmatch(right[0]) and not any(map(_LETTERS.fullmatch, chosen)):
        return tuple(re.findall(r"[^\W\d]", right[0].upper()))
    options = re.split(r",?\s+or\s+", right[0], flags=re.IGNORECASE)
    if len(options) > 1 and _LETTERS.fullmatch(options[0]):  # A, B or C
        options[:1] = re.findall(r"[^\W\d]", options[0])
    return tuple(filter(None, map(choice, options)))


def _is_spoilt(word: str) -> bool:
    """Whether a scanner saw no bubble filled, or several."""
    is_several = _LETTERS.fullmatch(word.strip("()")) or _BUBBLES.fullmatch(word)
    return word in _BLANK or word in _SEVERAL or bool(is_several)


def _kind(word: str) -> str:
    return "number" if NUMBER.fullmatch(word) else "letter" if is_letter(word) else "word"


def _refuse_other_kinds(
    table: Table,
    columns: Sequence[int],
    codes: Array,
    chosen: list[str],
    key: Key,
    request: Request,
) -> None:
    """Without this check, a table that is already marked would come out as all wrong."""
    kinds = {_kind(comparable(option)) for options in key.values() for option in options}
    is_other = np.array(
        [bool(word) and _kind(word) not in kinds and not _is_spoilt(word) for word in chosen]
    )
    if "word" not in kinds and is_other.any():
        table.refuse(
            columns,
            is_other[codes],
            f"is not a {' or '.join(sorted(kinds))}, as the key's answers are. Correct the cell, "
            "pass ",
            request.also("missing", [chosen[codes[is_other[codes]][0]]]),
            " if it means no answer, or leave out ",
            Option("key"),
            " if the answers are already marked.",
        )
