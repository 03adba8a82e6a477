"""Scores as they lie in a table, on their way to becoming one row for each answer."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.readers import values
from fastcf.data.readers.cells import NOT_A_SCORE, score
from fastcf.data.readers.errors import Option, Part
from fastcf.data.readers.keys import Key
from fastcf.data.readers.table import Table, first_cell


class Request(NamedTuple):
    """What the caller said about the table."""

    user: Hashable
    item: Hashable
    score: Hashable
    score_option: str  # the keyword that names the column of scores: "correct" or "score"
    key: Key | None
    layout: str | None
    takes_partial: bool  # any number is a score, and not only 0 and 1
    extras: Sequence[Hashable]  # the columns that are kept beside the answers


@dataclass(frozen=True)
class Marks:
    """A score for each row of `table` and each of `columns`. A long table has one such column."""

    table: Table
    columns: Sequence[int]
    users: pd.Series  # by row
    items: pd.Series  # by row if `is_long`, and otherwise by column
    scores: Array  # NaN for a blank
    is_long: bool = False
    # Each of these broadcasts against `scores`.
    maxima: Any = None  # NaN where the file does not say
    choices: Array | None = None
    keys: Array | None = None
    absent: Array | None = None  # not given or not yet marked, and so never a wrong answer
    program: str = ""  # the one that exported the file

    def blanks_as_zero(self) -> "Marks":
        if not self.columns:  # pairs to predict have no blanks
            return self
        return replace(self, scores=np.nan_to_num(self.scores, nan=0))

    def check_maxima(self) -> None:
        if self.maxima is not None and (over := self.scores > self.maxima).any():
            most = np.broadcast_to(self.maxima, over.shape)[over][0]
            self.table.refuse(
                self.columns, over, f"is above the maximum of {most:g}. Correct one or the other."
            )

    def right_or_wrong(self, partial: str) -> "Marks":
        """Full marks as 1, and no marks as 0. Partial credit is refused, or else is wrong."""
        if self.scores.dtype == np.int8 and self.maxima is None:
            return self
        full = np.broadcast_to(np.nan if self.maxima is None else self.maxima, self.scores.shape)
        if (is_unstated := np.isnan(full)).any():
            full = np.where(is_unstated, self._highest(), full)
        if partial == "refuse":
            is_partial = (self.scores > 0) & (self.scores < full)
            if self.absent is not None:
                is_partial &= ~self.absent
            self.table.refuse(self.columns, is_partial, "is partial credit. ", *PARTIAL_ADVICE)
        elif (is_unstated & (full > 1)).any():
            warn(
                f"{self.table.source} does not give each item's maximum, "
                "so the highest score that anybody got on it counts as full marks."
            )
        return replace(self, scores=np.where(np.isnan(self.scores), np.nan, self.scores >= full))

    def _highest(self) -> Array:
        """The best score on each cell's item, and at least 1."""
        if self.is_long:
            by_item = pd.Series(self.scores[:, 0]).groupby(pd.factorize(self.items)[0])
            return np.fmax(by_item.transform("max").to_numpy()[:, None], 1)
        return np.fmax.reduce(self.scores, axis=0, initial=1)

    def to_frame(
        self, fields: dict[str, Any], time: int | None, kept: dict[Hashable, int]
    ) -> pd.DataFrame:
        """A row for each answer. A long table's blanks stay, as pairs that can be predicted."""
        shape = self.scores.shape
        listed = np.ones(shape, bool) if self.is_long else ~np.isnan(self.scores)
        if self.absent is not None:
            listed &= ~self.absent
        if not listed.any():
            raise self.table.error(
                "there are no answers. For pairs to predict, pass ",
                Option("user"), " and ", Option("item"), ".",
            )  # fmt: skip
        is_row_for_row = self.is_long and listed.all()
        rows, positions = (slice(None), 0) if is_row_for_row else np.nonzero(listed)
        frame = {
            "user_id": self.users.array[rows],
            "item_id": self.items.array[rows if self.is_long else positions],
        }
        for name, field in fields.items():
            frame[name] = np.broadcast_to(field, shape)[rows, positions]
        extras: dict[Hashable, Any] = {}
        if time is not None or kept:
            # A row with no answer needs no time.
            is_used: Any = listed.any(axis=1)
            table, among_used = self.table.where(is_used), (is_used.cumsum() - 1)[rows]
            if time is not None:
                extras["time"] = values.times(table, time).array[among_used]
            for label, column in kept.items():
                extras[label] = values.facts(table, column).array[among_used]
        columns = {name: _own(column, self.table.in_memory) for name, column in frame.items()}
        return pd.DataFrame(columns | extras, copy=False)


def _own(column: Any, may_be_the_callers: bool) -> pd.Series:
    """A column that can be written to without changing anything else."""
    is_view = isinstance(column, np.ndarray) and not column.flags.writeable
    dtype = None if isinstance(column, np.ndarray) else column.dtype
    if isinstance(column, pd.arrays.NumpyExtensionArray):
        dtype = column.dtype.numpy_dtype
    return pd.Series(column, dtype=dtype, copy=is_view or may_be_the_callers)


PARTIAL_ADVICE = (
    "Pass ",
    Option("partial", "wrong"),
    " to count only full marks as right, or keep the marks with read_marks and OrdinalIRT.",
)


def read_scores(table: Table, columns: Sequence[int]) -> Array:
    """Each cell's `score`, as int8 if all are 0 or 1."""
    codes, distinct = table.distinct(columns)
    scores = np.array([score(value) for value in distinct])
    if codes.dtype == np.uint8 and scores.tolist() == [0, 1]:  # the codes are the scores
        return codes.view(np.int8)
    return (scores.astype(np.int8) if np.isin(scores, (0, 1)).all() else scores)[codes]


def first_stray(
    table: Table, columns: Sequence[int], scores: Array, takes_partial: bool
) -> tuple[int, int, tuple[Part, ...]] | None:
    """The row and column of the first cell that is not a score, and what is wrong with it."""
    if scores.dtype == np.int8:
        return None
    if (is_text := scores == NOT_A_SCORE).any():
        problem = "is not a number. " if takes_partial else "is not 0 or 1. "
        return *first_cell(columns, is_text), (problem,)
    if not takes_partial and (is_other := (scores != 0) & (scores != 1) & (scores == scores)).any():
        is_credit = scores[is_other][0] > 0
        advice = ("Is it partial credit? ", *PARTIAL_ADVICE, " ") if is_credit else ()
        return *first_cell(columns, is_other), ("is not 0 or 1. ", *advice)
    if (is_negative := scores < 0).any():
        message = "is read as a negative mark. If it is a code for no answer, empty such cells."
        warn(str(table.fault(*first_cell(columns, is_negative), message)))
    return None
