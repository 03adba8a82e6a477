"""Users' own ids, and the dense codes that stand for them."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array

UNSEEN = -1

_ROWS_FOR_ONE_KEPT = 10  # a filtered table keeps its row numbers; sparser ones are taken for ids
_NEARLY_ALL = 0.95
_DIGITS = re.compile(r"([0-9]+)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")


class Vocabulary:
    """Distinct ids in natural order. An id is known by its text, so 7 and "7" are the same."""

    def __init__(self, ids: pd.Index) -> None:
        self.ids = ids

    @classmethod
    def of(cls, values: pd.Series) -> tuple["Vocabulary", Array]:
        """The vocabulary of `values`, and their codes in it."""
        positions, distinct = factorize(values)
        vocabulary = cls._sorted(distinct)
        codes = vocabulary.find(distinct).astype(np.uint32)
        in_order = np.array_equal(codes, np.arange(len(codes)))
        return vocabulary, positions.astype(np.uint32) if in_order else codes.take(positions)

    @classmethod
    def empty(cls) -> "Vocabulary":
        return cls(pd.Index([], dtype=np.int64))

    @classmethod
    def joined(cls, parts: Iterable[pd.Index]) -> "Vocabulary":
        """Of parts that share no id, in their order."""
        return cls(index_of([id_ for part in parts for id_ in part.tolist()]))

    @classmethod
    def _sorted(cls, ids: pd.Index) -> "Vocabulary":
        if ids.dtype == np.int64:
            return cls(ids.sort_values())
        by_text = {str(id_): id_ for id_ in ids[::-1]}  # the first spelling wins
        return cls(index_of([by_text[text] for text in sorted(by_text, key=natural_order)]))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _texts(self) -> pd.Index:
        return pd.Index([str(id_) for id_ in self.ids], dtype=object)

    def find(self, ids: pd.Index) -> Array:
        """The codes of ids that `factorize` has checked, with UNSEEN for strangers."""
        if ids.dtype == self.ids.dtype == np.int64:
            return np.asarray(self.ids.get_indexer(ids))
        return np.asarray(self._texts.get_indexer([str(id_) for id_ in ids]))

    def encode(self, values: pd.Series) -> Array:
        """The code of each value, with UNSEEN for strangers."""
        positions, distinct = factorize(values)
        return self.find(distinct)[positions]

    def extended(self, values: pd.Series | pd.Index) -> "Vocabulary":
        """A vocabulary with the same codes, and the strangers among `values` after them."""
        distinct = factorize(pd.Series(values))[1]
        strangers = self._sorted(distinct[self.find(distinct) == UNSEEN])
        return Vocabulary(index_of([*self.ids, *strangers.ids])) if len(strangers) else self


def listed(ids: Any, name: str) -> pd.Series:
    """One id, or any collection of them, as a column that errors call `name`."""
    return pd.Series(
        list(ids) if pd.api.types.is_list_like(ids) else [ids], name=name, dtype=object
    )


def index_of(ids: list[Any]) -> pd.Index:
    """An index of int64 if all the ids fit one, and otherwise of the ids as they are."""
    fit = all(isinstance(id_, int) and -(2**63) <= id_ < 2**63 for id_ in ids)
    return pd.Index(ids, dtype=np.int64 if fit else object)


def id_like(text: str, example: int | str) -> int | str:
    """An id that was kept as text: an integer again, where it and the example are such."""
    return int(text) if isinstance(example, int) and _INTEGER.fullmatch(text) else text


def factorize(values: pd.Series) -> tuple[Array, pd.Index]:
    """Each value's position among the distinct ids, and those ids, in any order."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and len(values):
        numbers = values.to_numpy()
        if numbers.min() >= 0 and (top := numbers.max()) < 2 * len(numbers):
            present = np.zeros(int(top) + 1, bool)  # a table beats hashing
            present[numbers] = True
            positions = numbers if present.all() else (present.cumsum() - 1).take(numbers)
            return positions, pd.Index(np.flatnonzero(present))
    try:
        positions, distinct = pd.factorize(values)
    except TypeError as error:
        raise ValueError(
            f"Column {values.name!r} must hold integers or strings: {error}."
        ) from None
    if len(positions) and positions.min() < 0:
        raise ValueError(f"{locate(values, positions.argmin())}: the id is missing.")
    if isinstance(distinct.dtype, np.dtype) and distinct.dtype.kind == "i":
        return positions, distinct.astype(np.int64)
    refuse_rounded_ids(values)
    ids = [_as_id(value) for value in distinct.tolist()]
    if None in ids:
        row = int(np.argmax(positions == ids.index(None)))
        raise ValueError(
            f"{locate(values, row)}: {distinct.tolist()[ids.index(None)]!r} is not an id. "
            "Ids are integers or strings that are not blank."
        )
    return positions, index_of(ids)


def refuse_rounded_ids(values: pd.Series) -> None:
    """Past 2 ** 24, single precision has merged neighbouring ids before they come here."""
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    dtype = values.cat.categories.dtype if is_categorical else values.dtype
    if dtype.kind == "f" and dtype.itemsize < 8:
        exact = 2 ** (np.finfo(f"f{dtype.itemsize}").nmant + 1)
        if (is_large := np.abs(values.to_numpy(float, na_value=0)) >= exact).any():
            raise ValueError(
                f"{locate(values, int(is_large.argmax()))}: the ids are float{8 * dtype.itemsize}, "
                f"which cannot tell numbers from {exact:,} up from their neighbours. Read them "
                "again, as integers or as text."
            )


def refuse_row_numbers(index: pd.Index, known: Vocabulary, name: str, role: str) -> None:
    """Refuse a table by id whose index may be only the numbers of its rows.

    Each id would then get a neighbour's value, and nothing in the results would show it.
    """
    is_numbered = index.name is None and index.dtype.kind in "iu" and len(index) > 0
    if not is_numbered or index.min() < 0 or index.max() > _ROWS_FOR_ONE_KEPT * len(index):
        return
    codes = known.find(index.astype(np.int64))
    is_found = codes != UNSEEN
    # If ids ran from 1, only the absence of both the first and the last would leave no sign of it.
    has_a_few_absent = is_found.mean() >= _NEARLY_ALL and not is_found[index == 1].any()
    starts_too_soon = not is_found[index == 0].all() and not has_a_few_absent
    is_shifted = not is_found.all() and is_found.sum() < len(known)
    if starts_too_soon or is_shifted or 3 * is_found.sum() <= len(index):
        raise ValueError(
            f"{name} is looked up by its index, which may be row numbers and not ids: it has no "
            f"name, and {index[~is_found][0]} is no {role}'s id. Give it one row for each {role}, "
            f"indexed with set_index('{role}_id'). If it is right as it is, say so with "
            f"rename_axis('{role}_id')."
        )


def locate(values: pd.Series, position: int) -> str:
    """Where a value stands, for an error message."""
    return f"Column {values.name!r}, row {values.index[position]}"


def _as_id(value: Any) -> int | str | None:
    if isinstance(value, str):
        return str(value) if value.strip() else None
    if isinstance(value, bool | np.bool_):
        return None
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Decimal):  # as databases store whole numbers
        return int(value) if value.is_finite() and value == int(value) else None
    # Past 2**53 a float no longer tells neighbouring integers apart.
    if isinstance(value, Real) and float(value).is_integer() and abs(float(value)) < 2**53:
        return int(float(value))
    return None


def natural_order(text: str) -> tuple[Any, ...]:
    """Integers by value, then other ids with their numbers by value: Q2 before Q10."""
    if _INTEGER.fullmatch(text):
        return 0, int(text)
    return 1, _DIGITS.sub(lambda digits: digits[0].zfill(20), text), text
