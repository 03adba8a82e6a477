"""Item parameters that the user gives."""

import re
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.frames import as_pandas
from fastcf.data.ids import Vocabulary, refuse_row_numbers
from fastcf.data.responses import full_marks
from fastcf.irt.model.categories import Scale
from fastcf.irt.model.families import BINARY, GRADED, PARTIAL_CREDIT
from fastcf.models.irt.bank_columns import ceilings, refuse_unknown, with_our_names

_RANGES = {"discrimination": (-100, 100), "guess": (0, 1 - 1e-9)}
_RANGE_OF_ABILITY = -1e6, 1e6


class Bank:
    """A table by item id, such as `fixed_items`."""

    def __init__(self, table: Any) -> None:
        table = as_pandas(table)
        if not isinstance(table, pd.DataFrame):
            raise ValueError(
                "A table of items, such as fixed_items, must be a DataFrame like IRT.items_; "
                f"got {type(table).__name__}."
            )
        self.table = with_our_names(table)
        by_index = pd.Series(self.table.index, name="fixed_items' index")
        self.ids: pd.Series = self.table.get("item_id", by_index)

    def check_ids(self, answered: Vocabulary) -> None:
        """A bank may list far more items than a test has, so only its start tells."""
        if "item_id" not in self.table and self.table.index.dtype.kind in "iu":
            index = self.table.index
            refuse_row_numbers(index[index == 0], answered, "fixed_items", "item")

    def codes(self, items: Vocabulary) -> Array:
        self._refuse_ceilings()
        refuse_unknown(self.table)
        codes = items.encode(self.ids)
        if (repeated := pd.Index(codes).duplicated()).any():
            raise ValueError(
                f"fixed_items lists the item {self.ids[repeated].tolist()[0]!r} twice."
            )
        return codes

    def _refuse_ceilings(self) -> None:
        for name, neutral in ceilings(self.table).items():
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

    def optional(self, name: str) -> Floats:
        """NaN where a cell is blank, or the table has no such column."""
        return self.numbers(name, True) if name in self.table else np.full(len(self.table), np.nan)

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


class GivenItems(NamedTuple):
    parameters: Floats  # as reported, without the guesses: [parameter, item]
    guess: Floats
    families: Array
    scales: list[Scale]

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros((0, 0)), np.zeros(0), np.zeros(0, np.uint8), [])


def ordinal_items(bank: Bank, is_graded: Array, slopes_are_optional: bool) -> GivenItems:
    """`is_graded` is by row, and counts unless the table has its own column `graded`."""
    steps = [_first_thresholds(bank)]
    while (name := f"threshold_{len(steps) + 1}") in bank.table:
        steps.append(bank.numbers(name, may_be_blank=True))
    read = {f"threshold_{k + 1}" for k in range(len(steps))}
    if stray := [c for c in bank.table if re.fullmatch(r"threshold_\d+", str(c)) and c not in read]:
        raise ValueError(f"fixed_items has {stray[0]!r}, but thresholds count from 1, with no gap.")
    slopes, thresholds = bank.slopes(slopes_are_optional), np.array(steps)
    blank = np.isnan(thresholds)
    bank.refuse((blank[:-1] & ~blank[1:]).any(axis=0), "item {} has a blank between its thresholds")
    guess, sizes = np.nan_to_num(bank.optional("guess")), 1 + (~blank).sum(axis=0)
    bank.refuse((guess > 0) & (sizes > 2), "item {} has both a guess and partial credit")
    is_graded = bank.optional("graded") > 0 if "graded" in bank.table else is_graded
    crossed = (np.diff(thresholds, axis=0) * np.sign(slopes) <= 0).any(axis=0)
    bank.refuse(crossed & is_graded, "the thresholds of item {} must rise, in a graded model")
    families = np.select([guess > 0, is_graded], [BINARY, GRADED], PARTIAL_CREDIT)

    def marks(prefix: str, default: Floats) -> Floats:
        if f"{prefix}_0" not in bank.table:
            return default
        values = np.array([bank.numbers(f"{prefix}_{k}", True) for k in range(len(steps) + 1)])
        bad = (~(np.diff(values, axis=0) > 0) & ~blank).any(axis=0)
        bank.refuse(bad, f"the {prefix}s of item {{}} must rise, one for each category")
        return values

    scores = marks("score", np.tile(np.arange(len(steps) + 1.0)[:, None], len(slopes)))
    floors, tops = marks("floor", scores), bank.optional("max_score")
    maxima = full_marks(scores[sizes - 1, np.arange(len(sizes))], tops)
    scales = [
        Scale(scores[:size, item], floors[:size, item], maxima[item], True)
        for item, size in enumerate(sizes)
    ]
    parameters = np.vstack([slopes, thresholds[: sizes.max(initial=2) - 1]])
    return GivenItems(parameters, guess, families, scales)


def _first_thresholds(bank: Bank) -> Floats:
    """A right/wrong item may have its `difficulty` instead."""
    if "difficulty" not in bank.table:
        return bank.numbers("threshold_1")
    first = bank.optional("threshold_1")
    first = np.where(
        np.isnan(first), bank.numbers("difficulty", "threshold_1" in bank.table), first
    )
    bank.refuse(np.isnan(first), "item {} has neither a difficulty nor a threshold_1")
    return first
