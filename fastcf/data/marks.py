"""Checks the tables of marks that models are given."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Floats
from fastcf.data.columns import simplified
from fastcf.data.frames import as_pandas, split_answers, split_pairs
from fastcf.data.ids import locate

_LARGEST = 1e9


def split_marks(X: Any, y: Any = None) -> tuple[pd.Series, pd.Series, Floats, Floats | None]:
    """The users, items, scores and any maxima of a frame, or of pairs `X` with scores `y`.

    A table of right and wrong answers is one of marks out of 1.
    """
    X, y = as_pandas(X), as_pandas(y)
    columns = {simplified(name): name for name in X} if isinstance(X, pd.DataFrame) else {}
    if y is None and "score" not in columns:
        users, items, correct = split_answers(X)
        return users, items, correct.astype(np.float64), np.ones(len(correct))
    users, items = split_pairs(X)
    if y is not None and np.shape(y) != (len(users),):
        raise ValueError(f"y must be one score for each row of X; got shape {np.shape(y)}.")
    if not len(users):
        raise ValueError("The table is empty: there are no answers.")
    given = X[columns["score"]] if y is None else pd.Series(y, name="y")
    scores = _numbers(given, may_be_missing=False)
    if "maxscore" not in columns:
        return users, items, scores, None
    maxima = _numbers(X[columns["maxscore"]], may_be_missing=True)
    if (above := scores > maxima + 1e-9).any():
        row = int(above.argmax())
        raise ValueError(
            f"{locate(given, row)}: the score {scores[row]:g} on item "
            f"{items.iloc[[row]].tolist()[0]!r} is above its maximum of {maxima[row]:g}."
        )
    return users, items, scores, maxima


def _numbers(values: pd.Series, may_be_missing: bool) -> Floats:
    plain = values.astype(object) if isinstance(values.dtype, pd.CategoricalDtype) else values
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := ~(np.abs(numbers) < _LARGEST) & ~(may_be_missing & values.isna().to_numpy())).any():
        row = int(bad.argmax())
        value = values.iloc[[row]].tolist()[0]
        problem = "the score is missing (NaN)" if pd.isna(value) is True else f"found {value!r}"
        raise ValueError(f"{locate(values, row)}: {problem}, but a score must be a number.")
    return numbers
