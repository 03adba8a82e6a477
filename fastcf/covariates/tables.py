"""Tables by user id or by item id, and the labels and numbers in their columns.

A table's `name` is that of its parameter, which starts with "item" if it is by item.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.cells import NUMBER, SPREADSHEET_ERRORS
from fastcf.data.columns import candidates
from fastcf.data.frames import as_pandas, bare
from fastcf.data.ids import UNSEEN, Vocabulary, refuse_row_numbers
from fastcf.data.labels import unified

MISSING = "(missing)"
FEW_USERS = 10  # a smaller group or level leans on the others, and would tell of its members
MOST_NUMBERED_LEVELS = 15  # as of grades or a rating. More are measurements, or ids
_MOST_STRAYS = 3
_AS_NUMBERS = {"False": "0", "True": "1"}


def role_of(name: str) -> str:
    return "item" if name.startswith("item") else "user"


def indexed_by_id(table: Any, name: str) -> pd.DataFrame:
    """A Series, dict or frame by id, as a frame with the ids in its index."""
    table, role = as_pandas(table), role_of(name)
    if isinstance(table, dict):
        table = pd.Series(table, dtype=object).rename_axis(f"{role}_id")
    table = table.to_frame(table.name or name) if isinstance(table, pd.Series) else table
    if not isinstance(table, pd.DataFrame):
        raise ValueError(
            f"{name} must be a Series or a DataFrame by {role} id; got {type(table).__name__}. "
            f"A plain sequence does not say which value belongs to which {role}."
        )
    if not table.columns.is_unique:
        raise ValueError(f"{name} has two columns of one name.")
    if table.shape[1] > 1 and f"{role}_id" in table:
        return table.set_index(f"{role}_id")
    if table.shape[1] > 1 and table.index.name is None:
        return table.set_index(ids[0]) if (ids := candidates(table.columns, role)) else table
    return table


def trusted(table: Any, ids: Vocabulary, name: str) -> pd.DataFrame:
    """Checked against all the ids, and named, so that it then serves for any part of them."""
    table = indexed_by_id(table, name)
    refuse_row_numbers(table.index, ids, name, role_of(name))
    return table.rename_axis(table.index.name or f"{role_of(name)}_id")


def later(table: Any, ids: Vocabulary, name: str) -> pd.DataFrame:
    """The same, after a fit. It may list far more ids than are known, so only its start tells."""
    table = indexed_by_id(table, name)
    if table.index.name is None and table.index.dtype.kind in "iu":
        refuse_row_numbers(table.index[table.index == 0], ids, name, role_of(name))
    return table.rename_axis(table.index.name or f"{role_of(name)}_id")


def used_by_id(table: Any, name: str = "") -> Any:
    """Every column is used. An index beside a column of ids is not."""
    if isinstance(table, pd.Series):
        return bare(table.to_frame(0), [0], table.index)[0].rename(table.name)
    if not isinstance(table, pd.DataFrame) or not table.columns.is_unique:
        return table
    table = indexed_by_id(table, name)
    return bare(table, table.columns, table.index)


USED_COVARIATES = {
    name: partial(used_by_id, name=name) for name in ("covariates", "item_covariates")
}


def ids_in(table: Any, name: str) -> pd.Series:
    """Of a table that may be None."""
    index = [] if table is None else indexed_by_id(table, name).index
    return pd.Series(index, name=f"{name}' index")


def by_id(table: Any, ids: Vocabulary, name: str, strict: bool = True) -> pd.DataFrame:
    """One row for each of `ids`. Only the table of a fit, which is `strict`, must match some."""
    table, role = trusted(table, ids, name) if strict else indexed_by_id(table, name), role_of(name)
    codes = ids.encode(ids_in(table, name))
    rows = np.flatnonzero(codes != UNSEEN)
    if strict and not len(rows):
        raise ValueError(
            f"None of the {role}s in {name} has an answer. Is it indexed by {role} id?"
        )
    if len(again := rows[pd.Index(codes[rows]).duplicated()]):
        raise ValueError(f"{name} lists the {role} {table.index[again].tolist()[0]!r} twice.")
    table = table if len(rows) == len(table) else table.iloc[rows]
    return table.set_axis(codes[rows]).reindex(range(len(ids)))


def check_matches(table: Any, ids: Vocabulary, name: str) -> None:
    by_id(indexed_by_id(table, name).iloc[:, :0], ids, name)


def with_rows(table: Any, more: pd.DataFrame, name: str) -> pd.DataFrame:
    """A table that may be None, with more rows. They replace any that have their ids."""
    if table is None:
        return more
    old = rows_beyond(indexed_by_id(table, name), Vocabulary.of(ids_in(more, name))[0], name)
    more = more.set_axis(old.columns, axis=1) if more.shape[1] == old.shape[1] == 1 else more
    more = more.rename(columns={str(column): column for column in old})
    both = pd.concat([old, more.reindex(columns=old.columns)]).rename_axis(more.index.name)
    return both.astype(dict.fromkeys(old.select_dtypes("category"), "category"))


def rows_beyond(table: pd.DataFrame, known: Vocabulary, name: str) -> pd.DataFrame:
    return table[known.encode(ids_in(table, name)) == UNSEEN]


def column_by_id(column: Any, ids: Vocabulary, name: str, strict: bool = True) -> pd.Series:
    table = by_id(column, ids, name, strict)
    if table.shape[1] != 1:
        raise ValueError(f"{name} must be one column by user id; it has {list(table.columns)}.")
    return table.iloc[:, 0]


def crossed_labels(table: Any, users: Vocabulary, name: str) -> tuple[pd.Index, Array]:
    """The combinations of its columns' labels that users have, in order, and each user's code."""
    columns = by_id(table, users, name)
    levels = [pd.Index(levels_of(each)) for _, each in columns.items()]
    codes = [
        own.get_indexer(texts(columns[each])) for own, each in zip(levels, columns, strict=True)
    ]
    present, code = np.unique(codes, axis=1, return_inverse=True)
    names = pd.MultiIndex(levels, list(present), names=list(columns))
    return names if len(levels) > 1 else names.get_level_values(0).rename("group"), code.ravel()


def texts(values: pd.Series, known: Iterable[str] = ()) -> pd.Series:
    """Labels as text, so that 1, 1.0 and "1" are the same, and a blank is MISSING.

    Each has one spelling, which is that of the `known` labels if it is one of them.
    """
    codes, distinct = pd.factorize(values)
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in distinct.tolist()]
    words = np.array([*(str(x).strip() or MISSING for x in whole), MISSING], object)
    if (known := list(known)) and len(are_whole := np.flatnonzero([type(x) is int for x in whole])):
        # A file's "028" or True may have been read as a number this time.
        aliases = {_AS_NUMBERS.get(word, word.lstrip("0") or "0"): word for word in known}
        aliases |= {word: word for word in known}
        words[are_whole] = [aliases.get(word, word) for word in words[are_whole]]
    labels = pd.Series(words[codes], dtype=object)
    is_settled = values.dtype.kind in "iufb" or {MISSING, *known}.issuperset(words)
    return labels if is_settled else unified(labels, "labels", known)


def levels_of(values: pd.Series, known: Iterable[str] = ()) -> list[str]:
    """Those present, in a categorical's own order or else the natural one, and MISSING last."""
    present = texts(values, known).drop_duplicates()
    _refuse_errors(values, present)
    if isinstance(values.dtype, pd.CategoricalDtype):
        ordered = texts(values.cat.categories.to_series(), present).drop_duplicates()
    else:
        ordered = pd.Series(Vocabulary.of(present)[0].ids)
    levels = ordered[ordered.isin(present) & (ordered != MISSING)].tolist()
    return levels + [MISSING] * (MISSING in present.array)


def typed(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """With text for its columns' names, and numbers in any text that holds measurements."""
    table = table.infer_objects().rename(columns=str)
    for column, dtype in table.dtypes.items():
        if dtype.kind in "mM":
            raise ValueError(
                f"{name}: {column!r} holds dates. Turn them into numbers, such as ages."
            )
        is_text = dtype.kind == "O" and not isinstance(dtype, pd.CategoricalDtype)
        if is_text and _holds_measurements(table[column]):
            table[column] = numbers_in(table[[column]], name)[:, 0]
    return table


def numbers_in(table: pd.DataFrame, name: str, dtype: type = float) -> Floats:
    """[row, column], with NaN for a gap."""
    for column in table.columns[[each.kind not in "iufb" for each in table.dtypes]]:
        values = table[column].astype(object).replace(r"^\s*$", None, regex=True)
        numbers = pd.to_numeric(values, errors="coerce")
        if len(words := values[numbers.isna() & values.notna()]):
            raise ValueError(f"{name}: {column!r} holds {words.iloc[0]!r}, not a number.")
        table = table.assign(**{column: numbers})
    numbers = table.to_numpy(dtype, na_value=np.nan)
    if (is_endless := np.isinf(numbers).any(axis=0)).any():
        raise ValueError(f"{name}: {table.columns[is_endless][0]!r} holds inf, not a number.")
    return numbers


def _holds_measurements(values: pd.Series) -> bool:
    """One "unknown" among incomes must not make a label of them. Grades K to 12 are a label."""
    levels = [word for each in values.dropna().unique() if (word := str(each).strip())]
    words = [level for level in levels if not NUMBER.fullmatch(level.lower())]
    _refuse_errors(values, words)
    has_fractions = any(isinstance(each, float) and each % 1 for each in values.unique())
    if len(levels) - len(words) <= MOST_NUMBERED_LEVELS * (not has_fractions):
        return False
    has_fractions |= not all(level.isdigit() for level in {*levels} - {*words})
    is_stray = len(words) <= _MOST_STRAYS and not any(map(str.isdigit, "".join(words)))
    if words and (is_stray or (has_fractions and 2 * len(words) < len(levels))):
        _refuse_cell(values, words[0], "no number, as its other values are")
    return has_fractions and not words


def _refuse_errors(values: pd.Series, words: Iterable[str]) -> None:
    if errors := [word for word in words if word in SPREADSHEET_ERRORS]:
        _refuse_cell(values, errors[0], "a spreadsheet's error")


def _refuse_cell(values: pd.Series, word: str, fault: str) -> None:
    raise ValueError(
        f"The column {values.name!r} holds {word!r}, which is {fault}. Correct it, or leave it "
        "empty where the value is unknown. If it is a label, make it one with astype('category')."
    )


def is_named_after(labels: Any, users: Vocabulary) -> Array:
    """Which labels are a user's id. A class called 2024 is not named after that user."""
    ids = spellings(users.ids)
    return np.asarray(spellings(labels).isin(ids[~ids.str.fullmatch(r"\d{1,5}")]))


def spellings(ids: Any) -> pd.Index:
    """An address gives its owner away in any case."""
    return pd.Index(ids).astype(str).str.strip().str.lower()
