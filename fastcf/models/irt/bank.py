"""Item parameters that the user gives."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.columns import USUAL_NAMES, simplified
from fastcf.data.frames import as_pandas
from fastcf.data.ids import Vocabulary

_RANGES = {"discrimination": (-100, 100), "guess": (0, 1 - 1e-9)}
_RANGE_OF_ABILITY = -1e6, 1e6
# What other programs call the columns that a table may leave out.
_OTHER_NAMES = {
    "discrimination": {"discrimination", "discrim", "slope", "a", "a1"},
    "guess": {"guess", "guessing", "c", "g"},
    "item_id": USUAL_NAMES["item"] | {"id"},
}


class Bank:
    """A table by item id, such as `fixed_items`."""

    def __init__(self, table: Any) -> None:
        self.table = as_pandas(table)
        if not isinstance(self.table, pd.DataFrame):
            raise ValueError(
                "A table of items, such as fixed_items, must be a DataFrame like IRT.items_; "
                f"got {type(table).__name__}."
            )
        by_index = pd.Series(self.table.index, name="fixed_items' index")
        self.ids: pd.Series = self.table.get("item_id", by_index)

    def codes(self, items: Vocabulary) -> Array:
        self._warn_of_misnamed_columns()
        codes = items.encode(self.ids)
        if (repeated := pd.Index(codes).duplicated()).any():
            raise ValueError(
                f"fixed_items lists the item {self.ids[repeated].tolist()[0]!r} twice."
            )
        return codes

    def _warn_of_misnamed_columns(self) -> None:
        present = {*self.table, *["item_id"] * (not isinstance(self.table.index, pd.RangeIndex))}
        for column in self.table:
            for name, others in _OTHER_NAMES.items():
                if name not in present and simplified(column) in others:
                    warn(f"The items' column {column!r} is ignored. Should it be named {name!r}?")

    def numbers(self, name: str, may_be_blank: bool = False) -> Floats:
        if name not in self.table:
            raise ValueError(f"fixed_items needs a {name!r} column; it has {list(self.table)}.")
        column, (low, high) = self.table[name], _RANGES.get(name, _RANGE_OF_ABILITY)
        values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        bad = ~((low <= values) & (values <= high)) & ~(may_be_blank & column.isna().to_numpy())
        self.refuse(
            bad, f"the {name} of item {{}} must be a number from {low:g} to {high:g}", column
        )
        return values

    def slopes(self, are_optional: bool) -> Floats:
        if are_optional and "discrimination" not in self.table:
            return np.ones(len(self.table))
        return self.numbers("discrimination")

    def refuse(self, bad: Any, problem: str, values: pd.Series | None = None) -> None:
        if bad.any():
            got = "" if values is None else f"; got {values[bad].tolist()[0]!r}"
            raise ValueError(
                f"fixed_items: {problem.format(repr(self.ids[bad].tolist()[0]))}{got}."
            )
