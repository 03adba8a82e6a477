"""Keys as a table of marks writes them, where "A or B" accepts either."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Floats
from fastcf.data.cells import comparable


def marks_by_key(choices: Any, keys: Any) -> Floats:
    """1 where the key accepts the choice and 0 where it does not. NaN if either is missing."""
    (choice, chosen), (key, stated) = (pd.factorize(np.asarray(c, object)) for c in (choices, keys))
    is_given = (choice >= 0) & (key >= 0)
    pair, pairs = pd.factorize(choice[is_given] * len(stated) + key[is_given])
    marks = np.full(len(choice), np.nan)
    distinct = [_mark(chosen[at // len(stated)], stated[at % len(stated)]) for at in pairs]
    marks[is_given] = np.take(distinct, pair)
    return marks


def _mark(choice: Any, key: Any) -> float:
    if not comparable(choice) or not comparable(key):
        return np.nan
    return comparable(choice) in map(comparable, [key, *str(key).split(" or ")])
