"""Splits the rows of a Dask frame into shards, so that each user's are all in one."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.columns import KNOWN_NAMES, simplified
from fastcf.data.frames import split_pairs
from fastcf.data.ids import factorize
from fastcf.data.tasks import refuse_shared_ids
from fastcf.models.base.partitions import is_dask, no_rows, with_column

# Enough to outweigh a task's work on the items, and few enough to sort in about 200 MB.
MOST_ANSWERS_IN_A_SHARD = 4_000_000
_DIGITS = 18  # that always fit an int64


def one_frame(X: Any, y: Any, answer_column: str, also: Iterable[Hashable] = ()) -> Any:
    """A Dask frame of only the columns that may be read: ids, marks, and `also` these."""
    if not is_dask(X) or X.ndim != 2 or not (y is None or (is_dask(y) and y.ndim == 1)):
        raise ValueError("With Dask, X must be a Dask frame, and y None or a Dask series.")
    if {"task", "item_id"} <= set(X.columns):
        pairs = X[["task", "item_id"]].drop_duplicates().compute()
        refuse_shared_ids(pairs["task"], pairs["item_id"])
    kept = {*(column.name for column in split_pairs(no_rows(X))), *also}
    names = {"maxscore"} | (KNOWN_NAMES | {"score"} if y is None else set())
    frame = X[[name for name in X.columns if name in kept or simplified(name) in names]]
    return frame if y is None else with_column(frame, answer_column, y)


def count_shards(n_answers: int) -> int:
    """A power of two, which most clusters can share evenly.

    With twice as many shards, each takes its users from one of the old ones.
    """
    return 1 << (max(n_answers - 1, 0) // MOST_ANSWERS_IN_A_SHARD).bit_length()


def shard_of(ids: pd.Index, n_shards: int) -> Array:
    """An id is known by its text, so text that spells an integer goes where that integer does."""
    if ids.dtype == np.int64:
        keys = np.abs(ids.to_numpy()).astype(np.uint64) % 10**_DIGITS
    else:
        texts = pd.Series(ids).astype("string")
        keys = pd.util.hash_array(texts.to_numpy(object), categorize=False)
        is_integer = texts.str.fullmatch("-?[0-9]+").to_numpy(bool)
        keys[is_integer] = texts[is_integer].str.lstrip("-").str[-_DIGITS:].astype(np.uint64)
    return (pd.util.hash_array(keys) % n_shards).astype(np.uint16)


def rows_by_shard(positions: Array, ids: pd.Index, n_shards: int) -> list[Array]:
    """In their order. The first two are as `factorize` gives them, of the rows' users."""
    shards = shard_of(ids, n_shards)[positions]
    bounds = np.bincount(shards, minlength=n_shards).cumsum()[:-1]
    return np.split(np.argsort(shards, kind="stable"), bounds)


def split_by_user(n_shards: int, also: list[Hashable], table: pd.DataFrame) -> list[pd.DataFrame]:
    """Each shard's pairs, with `also` these columns, indexed by their position in the table."""
    user_ids, item_ids = split_pairs(table)
    columns = {name: table[name] for name in also} | {"user_id": user_ids, "item_id": item_ids}
    rows = pd.DataFrame(
        {name: _narrowed(column).array for name, column in columns.items()},
        index=np.arange(len(table), dtype=np.uint32),
    )
    return [rows.iloc[own] for own in rows_by_shard(*factorize(user_ids), n_shards)]


def split_with_labels(
    n_shards: int, also: list[Hashable], table: pd.DataFrame
) -> list[pd.DataFrame]:
    """The same, with the table's own index, so that an error can name a row."""
    labels = pd.Index(_narrowed(table.index.to_series()).array)
    return [rows.set_axis(labels[rows.index]) for rows in split_by_user(n_shards, also, table)]


def _narrowed(column: pd.Series) -> pd.Series:
    """Integers in the fewest bytes that hold them with a sign."""
    if column.dtype != np.int64 or column.empty:
        return column
    return column.astype(np.min_scalar_type(min(int(column.min()), -max(int(column.max()), 0) - 1)))


def collect_predictions(pieces: list[tuple[Array, Floats]]) -> Floats:
    """Undo `split_by_user`, from each shard's positions and predictions."""
    positions, predictions = map(np.concatenate, zip(*pieces, strict=True))
    in_order = np.empty_like(predictions)
    in_order[positions] = predictions
    return in_order
