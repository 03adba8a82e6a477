"""Scores as they lie in a table, on their way to becoming one row for each answer."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import NOT_A_SCORE, score
from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.data.readers import values
from fastcf.data.readers.errors import KEEPING_MARKS, Option, Part, ReadError
from fastcf.data.readers.table import Table, first_cell
from fastcf.data.responses import BLANKS_SCORED, full_marks


class Request(NamedTuple):
    """What the caller said about the table."""

    score_option: str  # the keyword that names the column of scores: "correct" or "score"
    takes_partial: bool  # any number is a score, and not only 0 and 1
    user: Hashable = None
    item: Hashable = None
    score: Hashable = None
    key: Any = None  # as it was given, and then as a `Key`
    layout: str | None = None
    blank: str = "skip"
    time: Hashable = None
    keep: Sequence[Hashable] = ()
    exclude: Sequence[Hashable] = ()
    reverse: Sequence[Hashable] = ()

    @property
    def extras(self) -> list[Hashable]:
        """The columns that are returned beside the answers."""
        return [name for name in (self.time, *self.keep) if name is not None]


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
    raters: Array | None = None
    absent: Array | None = None  # not given or not yet marked, and so never a wrong answer
    is_export: bool = False  # a program has scored the blanks, so what has no row was not given

    def blanks_as_zero(self) -> "Marks":
        if not self.columns:  # pairs to predict have no blanks
            return self
        return replace(self, scores=np.nan_to_num(self.scores, nan=0))

    def reversed(self, item_ids: Sequence[Hashable]) -> "Marks":
        """With these items' scales turned round. They share one, unless their maxima are given.

        A scale starts at 1 if no score in the table is lower, as ratings do.
        """
        if not item_ids:
            return self
        items, codes = Vocabulary.of(self.items)
        wanted = items.encode(listed(item_ids, "reverse"))
        if UNSEEN in wanted:
            raise self.table.error(
                Option("reverse"),
                f" names {item_ids[int(wanted.argmin())]!r}, which is not an item.",
            )
        is_turned = np.isin(codes, wanted)[:, None] if self.is_long else np.isin(codes, wanted)
        scores = self.scores.astype(float)
        turned = np.where(is_turned, scores, np.nan)
        lowest, highest = min(np.nanmin(scores), 1), np.nanmax(turned)
        stated = np.nan if self.maxima is None else self.maxima
        ends = lowest + np.where(np.isnan(stated), highest, stated)
        return replace(self, scores=np.where(is_turned, ends - scores, scores))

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
        scores = np.where(np.isnan(self.scores), np.nan, self.scores >= full)
        return replace(self, scores=scores, maxima=1.0)

    def _highest(self) -> Array:
        """What each cell's item is out of, if the file does not say."""
        if self.is_long:
            by_item = pd.Series(self.scores[:, 0]).groupby(pd.factorize(self.items)[0])
            return full_marks(by_item.transform("max").to_numpy()[:, None], np.nan)
        return full_marks(np.fmax.reduce(self.scores, axis=0), np.nan)

    def to_marks(self, request: Request) -> pd.DataFrame:
        fields = {
            "score": self.scores.astype(float),
            "max_score": np.nan if self.maxima is None else self.maxima,
            "choice": self.choices,
            "key": self.keys,
            "rater": None if "rater" in request.keep else self.raters,
            BLANKS_SCORED: True if self._has_gaps else None,
        }
        return self._to_frame({n: f for n, f in fields.items() if f is not None}, request)

    def to_answers(self, request: Request) -> pd.DataFrame:
        answers = self._to_frame({"correct": self.scores}, request)
        if answers["correct"].dtype != np.int8 and answers["correct"].notna().all():
            answers["correct"] = answers["correct"].astype(np.int8)
        if self._has_gaps and not self.is_long:
            warn(
                f"{self.table.source}: questions that were not given, or are not marked, have no "
                "row. For a report, use read_marks, which keeps them from counting as blanks."
            )
        return answers

    @property
    def _has_gaps(self) -> bool:
        if self.is_long or self.absent is None:
            return self.is_export
        is_used = ~self.absent.all(axis=1, keepdims=True) & ~self.absent.all(axis=0)
        return self.is_export and bool((self.absent & is_used).any())

    def _to_frame(self, fields: dict[str, Any], request: Request) -> pd.DataFrame:
        """A row for each answer. A long table's blanks stay, as pairs that can be predicted."""
        taken = {"user_id", "item_id", *fields, *["time"] * (request.time is not None)}
        if clashes := [name for name in request.keep if name in taken]:
            raise ReadError(
                f"The result has a column {clashes[0]!r} of its own, so it cannot be kept."
            )
        kept = {name: self.table.named(name)[0] for name in request.keep}
        time = None if request.time is None else self.table.named(request.time)[0]
        shape = self.scores.shape
        has_row = np.ones(shape, bool) if self.is_long else ~np.isnan(self.scores)
        if self.absent is not None:
            has_row &= ~self.absent
        if not has_row.any():
            raise self.table.error(
                "there are no answers. For pairs to predict, pass ",
                Option("user"), " and ", Option("item"), ".",
            )  # fmt: skip
        is_row_for_row = self.is_long and has_row.all()
        rows, positions = (slice(None), 0) if is_row_for_row else np.nonzero(has_row)
        frame = {
            "user_id": self.users.array[rows],
            "item_id": self.items.array[rows if self.is_long else positions],
        }
        for name, field in fields.items():
            frame[name] = np.broadcast_to(field, shape)[rows, positions]
        extras: dict[Hashable, Any] = {}
        if request.extras:
            # A row with no answer needs no time.
            is_used: Any = has_row.any(axis=1)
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
    " to count only full marks as right, or keep the marks with ",
    KEEPING_MARKS,
    ".",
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
