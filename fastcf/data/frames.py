"""Checks the tables and arrays that models are given, and finds their columns."""

from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, UInt8s
from fastcf.checks import TooLargeError
from fastcf.data.columns import candidates
from fastcf.data.ids import locate

COLUMNS = {"user": "user_id", "item": "item_id", "correct": "correct"}
MAX_ANSWERS = 2_000_000_000
_LARGEST_SCORE = 1e9


def as_pandas(table: Any) -> Any:
    """Any library's data frame or series as pandas, with its names. Anything else is unchanged."""
    if isinstance(table, pd.DataFrame | pd.Series | np.ndarray | str | Real | None):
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
    frame = as_frame(X)
    return _column(frame, "user"), _column(frame, "item")


def correct_answers(X: Any, y: Any = None) -> UInt8s:
    """The 0/1 answers alone, for scoring predictions."""
    return right_or_wrong(given_marks(as_frame(X), y, "correct"))


def given_marks(frame: pd.DataFrame, y: Any, name: Hashable) -> pd.Series:
    """`y` if it is given, and otherwise the column `name`."""
    split_pairs(frame)
    y = as_pandas(y)
    if y is None:
        marks = _column(frame, "correct") if name == "correct" else frame[name]
    elif np.ndim(y) != 1:
        raise ValueError(f"y must be one answer for each row of X; got shape {np.shape(y)}.")
    elif len(y) != len(frame):
        raise ValueError(f"X and y differ in length: {len(frame):,} rows and {len(y):,} answers.")
    else:
        marks = pd.Series(y, name="y")
    if frame.empty:
        raise ValueError("The table is empty: there are no answers.")
    return marks


def as_frame(X: Any) -> pd.DataFrame:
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


def right_or_wrong(values: pd.Series) -> UInt8s:
    right = (values == 1).to_numpy(dtype=bool, na_value=False)
    valid = right | (values == 0).to_numpy(dtype=bool, na_value=False)
    _refuse(values, ~valid, "answer", "an answer must be 0 or 1")
    return right.astype(np.uint8)


def numbers(values: pd.Series, may_be_missing: bool, noun: str = "score") -> Floats:
    plain = values.astype(object) if isinstance(values.dtype, pd.CategoricalDtype) else values
    found = pd.to_numeric(plain, errors="coerce").to_numpy(float, na_value=np.nan)
    is_allowed = (np.abs(found) < _LARGEST_SCORE) | (may_be_missing & values.isna().to_numpy())
    _refuse(values, ~is_allowed, noun, f"a {noun} must be a number")
    return found


def _refuse(values: pd.Series, bad: Array, noun: str, rule: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        value = values.iloc[[row]].tolist()[0]
        problem = f"the {noun} is missing (NaN)" if pd.isna(value) is True else f"found {value!r}"
        raise ValueError(f"{locate(values, row)}: {problem}, but {rule}.")


def bare(table: pd.DataFrame, names: Iterable[Hashable], index: pd.Index) -> pd.DataFrame:
    """These columns, with no `attrs` and no categories that they do not use."""
    columns = {name: table[name].array for name in names}
    for name, values in columns.items():
        if isinstance(values, pd.Categorical):
            columns[name] = values.remove_unused_categories()
    if isinstance(index, pd.CategoricalIndex):
        index = index.remove_unused_categories()
    return pd.DataFrame(columns, index)
