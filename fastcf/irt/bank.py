"""Item parameters that the user gives."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.columns import USUAL_NAMES, simplified
from fastcf.data.frames import as_pandas, bare
from fastcf.data.ids import Vocabulary, refuse_row_numbers
from fastcf.data.responses import full_marks
from fastcf.irt.categories import Scale

_RANGES = {"discrimination": (-100, 100), "guess": (0, 1 - 1e-9)}
_RANGE_OF_ABILITY = -1e6, 1e6
# What other programs call the columns that a table may leave out.
_OTHER_NAMES = {
    "discrimination": {"discrimination", "discrim", "slope", "a", "a1"},
    "guess": {"guess", "guessing", "c", "g"},
    "item_id": USUAL_NAMES["item"] | {"id"},
}
# And the ceiling of a curve, with the value that leaves it at 1.
_CEILINGS = {"upper": 1, "upperasymptote": 1, "u": 1, "slip": 0}
_USED = re.compile(
    r"item_id|graded|discrimination|difficulty|guess|max_score|(threshold|score|floor)_\d+"
)


def used_parameters(table: Any) -> Any:
    if not isinstance(table, pd.DataFrame) or not table.columns.is_unique:
        return table
    table = _with_our_names(table)
    names = [name for name in table if _USED.fullmatch(str(name)) or simplified(name) in _CEILINGS]
    return bare(table, names, pd.RangeIndex(len(table)) if "item_id" in table else table.index)


def _with_our_names(table: pd.DataFrame) -> pd.DataFrame:
    has_ids = table.index.name is not None or not isinstance(table.index, pd.RangeIndex)
    for name, others in _OTHER_NAMES.items():
        found = [column for column in table if simplified(column) in others]
        if found and name not in table and not (name == "item_id" and has_ids):
            table = table.rename(columns={found[0]: name})
    return table


class Bank:
    """A table by item id, such as `fixed_items`."""

    def __init__(self, table: Any) -> None:
        table = as_pandas(table)
        if not isinstance(table, pd.DataFrame):
            raise ValueError(
                "A table of items, such as fixed_items, must be a DataFrame like IRT.items_; "
                f"got {type(table).__name__}."
            )
        self.table = _with_our_names(table)
        by_index = pd.Series(self.table.index, name="fixed_items' index")
        self.ids: pd.Series = self.table.get("item_id", by_index)

    @property
    def is_graded(self) -> bool:
        return "graded" in self.table and bool(
            (self.numbers("graded", may_be_blank=True) > 0).any()
        )

    def check_ids(self, answered: Vocabulary) -> None:
        """A bank may list far more items than a test has, so only its start tells."""
        if "item_id" not in self.table and self.table.index.dtype.kind in "iu":
            index = self.table.index
            refuse_row_numbers(index[index == 0], answered, "fixed_items", "item")

    def codes(self, items: Vocabulary) -> Array:
        self._refuse_ceilings()
        codes = items.encode(self.ids)
        if (repeated := pd.Index(codes).duplicated()).any():
            raise ValueError(
                f"fixed_items lists the item {self.ids[repeated].tolist()[0]!r} twice."
            )
        return codes

    def _refuse_ceilings(self) -> None:
        for name in self.table:
            if (neutral := _CEILINGS.get(simplified(name))) is not None:
                problem = f"item {{}} has a ceiling in {name!r}, but every curve here rises to 1"
                self.refuse(self.numbers(name) != neutral, problem, self.table[name])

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


def ordinal_items(
    bank: Bank, graded: bool, slopes_are_optional: bool
) -> tuple[Floats, list[Scale]]:
    """The reported parameters as [parameter, item], and the categories, of a table of items."""
    first = "difficulty" if "difficulty" in bank.table and "threshold_1" not in bank.table else None
    steps = [bank.numbers(first or "threshold_1")]
    while (name := f"threshold_{len(steps) + 1}") in bank.table:
        steps.append(bank.numbers(name, may_be_blank=True))
    read = {f"threshold_{k + 1}" for k in range(len(steps))}
    if stray := [c for c in bank.table if re.fullmatch(r"threshold_\d+", str(c)) and c not in read]:
        raise ValueError(f"fixed_items has {stray[0]!r}, but thresholds count from 1, with no gap.")
    slopes, thresholds = bank.slopes(slopes_are_optional), np.array(steps)
    blank = np.isnan(thresholds)
    bank.refuse((blank[:-1] & ~blank[1:]).any(axis=0), "item {} has a blank between its thresholds")
    if "guess" in bank.table:
        bank.refuse(bank.numbers("guess") > 0, "item {} has a guess, which only IRT can hold")
    if bank.is_graded and not graded and len(steps) > 1:
        raise ValueError("fixed_items is from a graded model, so it needs the model 'graded'.")
    if graded:
        crossed = (np.diff(thresholds, axis=0) * np.sign(slopes) <= 0).any(axis=0)
        bank.refuse(crossed, "the thresholds of item {} must rise, in a graded model")

    def marks(prefix: str, default: Floats) -> Floats:
        if f"{prefix}_0" not in bank.table:
            return default
        values = np.array([bank.numbers(f"{prefix}_{k}", True) for k in range(len(steps) + 1)])
        bad = (~(np.diff(values, axis=0) > 0) & ~blank).any(axis=0)
        bank.refuse(bad, f"the {prefix}s of item {{}} must rise, one for each category")
        return values

    scores = marks("score", np.tile(np.arange(len(steps) + 1.0)[:, None], len(slopes)))
    floors, sizes = marks("floor", scores), 1 + (~blank).sum(axis=0)
    tops = bank.numbers("max_score", True) if "max_score" in bank.table else np.nan * slopes
    maxima = full_marks(scores[sizes - 1, np.arange(len(sizes))], tops)
    scales = [
        Scale(scores[:size, item], floors[:size, item], maxima[item], True)
        for item, size in enumerate(sizes)
    ]
    return np.vstack([slopes, thresholds[: sizes.max(initial=2) - 1]]), scales
