"""Checks the tables and arrays that models are given, and finds their columns."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from fastcf.arrays import UInt8s
from fastcf.checks import TooLargeError
from fastcf.data.columns import candidates
from fastcf.data.ids import locate

COLUMNS = {"user": "user_id", "item": "item_id", "correct": "correct"}
MAX_ANSWERS = 2_000_000_000


def as_pandas(table: Any) -> Any:
    """Any library's data frame or series as pandas, with its names. Anything else is unchanged."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table
    wrapped = nw.from_native(table, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        return wrapped.to_pandas()
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):  # such as a record batch
        return nw.from_arrow(table, backend="pyarrow").to_pandas()
    return table


def split_pairs(X: Any) -> tuple[pd.Series, pd.Series]:
    """The user and item columns of a frame, or of an (n, 2) array."""
    frame = _as_frame(X)
    return _column(frame, "user"), _column(frame, "item")


def split_answers(X: Any, y: Any = None) -> tuple[pd.Series, pd.Series, UInt8s]:
    """The users, items and 0/1 answers of a frame, or of pairs `X` with answers `y`."""
    frame, y = _as_frame(X), as_pandas(y)
    users, items = _column(frame, "user"), _column(frame, "item")
    if y is None:
        correct = _column(frame, "correct")
    elif np.ndim(y) != 1:
        raise ValueError(f"y must be one answer for each row of X; got shape {np.shape(y)}.")
    elif len(y) != len(frame):
        raise ValueError(f"X and y differ in length: {len(frame):,} rows and {len(y):,} answers.")
    else:
        correct = pd.Series(y, name="y")
    if frame.empty:
        raise ValueError("The table is empty: there are no answers.")
    return users, items, _binary(correct)


def _as_frame(X: Any) -> pd.DataFrame:
    X = as_pandas(X)
    if not isinstance(X, pd.DataFrame):
        pairs = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise ValueError(
                "X must be a DataFrame with the columns user_id and item_id, or an (n, 2) array of "
                f"user and item; got {type(X).__name__} of shape {pairs.shape}. "
                "fastcf.read_responses turns a file or a matrix into such a frame."
            )
        _check_length(len(pairs))
        X = pd.DataFrame(pairs)
    _check_length(len(X))
    is_unnamed = X.columns.tolist() in ([0, 1], ["column_0", "column_1"])  # by pandas, or polars
    return X.set_axis(["user_id", "item_id"], axis=1) if is_unnamed else X


def _check_length(n_rows: int) -> None:
    if n_rows > MAX_ANSWERS:
        raise TooLargeError(f"{n_rows:,} rows are past the limit of {MAX_ANSWERS:,}.")


def _column(frame: pd.DataFrame, role: str) -> pd.Series:
    names: list[Hashable] = [name for name in frame.columns.tolist() if name == COLUMNS[role]]
    names = names or candidates(frame.columns, role)
    if len(names) != 1:
        advice = "pass the answers as y" if role == "correct" else "use fastcf.read_responses"
        raise ValueError(
            f"The table needs exactly one {COLUMNS[role]!r} column, and its columns are "
            f"{list(frame.columns[:12])}. Rename one, or {advice}."
        )
    return frame[names[0]]


def _binary(values: pd.Series) -> UInt8s:
    right = (values == 1).to_numpy(dtype=bool, na_value=False)
    valid = right | (values == 0).to_numpy(dtype=bool, na_value=False)
    if not valid.all():
        row = int(valid.argmin())
        value = values.iloc[row : row + 1].tolist()[0]
        problem = "the answer is missing (NaN)" if pd.isna(value) is True else f"found {value!r}"
        raise ValueError(f"{locate(values, row)}: {problem}, but an answer must be 0 or 1.")
    return right.astype(np.uint8)
