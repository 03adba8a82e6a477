"""Item parameters that the user gives."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Floats
from fastcf.data.ids import Vocabulary

_RANGES = {"discrimination": (-100, 100), "difficulty": (-1e6, 1e6), "guess": (0, 1 - 1e-9)}


def bank_ids(bank: Any) -> pd.Series:
    if not isinstance(bank, pd.DataFrame):
        raise ValueError(
            f"fixed_items must be a DataFrame like IRT.items_; got {type(bank).__name__}."
        )
    return (
        bank["item_id"] if "item_id" in bank else pd.Series(bank.index, name="fixed_items' index")
    )


def given_parameters(bank: pd.DataFrame | None, items: Vocabulary, rasch: bool) -> Floats:
    """Discrimination, difficulty and guess as [3, item], with NaN where they are not given."""
    given = np.full((3, len(items)), np.nan)
    if bank is None:
        return given
    ids = bank_ids(bank)
    codes = items.encode(ids)
    if (repeated := pd.Index(codes).duplicated()).any():
        raise ValueError(f"fixed_items lists the item {ids[repeated].tolist()[0]!r} twice.")
    if rasch:
        given[0, codes] = 1.0
    for row, (name, (low, high)) in enumerate(_RANGES.items()):
        if name in bank:
            values = pd.to_numeric(bank[name], errors="coerce").to_numpy(float, na_value=np.nan)
            if (bad := ~((low <= values) & (values <= high))).any():
                raise ValueError(
                    f"fixed_items: the {name} of item {ids[bad].tolist()[0]!r} must be a number "
                    f"from {low:g} to {high:g}; got {bank[name][bad].tolist()[0]!r}."
                )
            given[row, codes] = values
        elif name == "difficulty" or (name == "discrimination" and not rasch):
            raise ValueError(f"fixed_items needs a {name!r} column; it has {list(bank.columns)}.")
    return given
