"""Scores as they lie in a table, on their way to becoming one row for each answer."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.data.readers import values
from fastcf.data.readers.errors import KEEPING_MARKS, Option, ReadError
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table
from fastcf.data.responses import BLANKS_SCORED, EXTRA_CREDIT, full_marks
from fastcf.data.tasks import told_apart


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
    unmarked: Array | None = None  # those of the absent that are still to be marked
    left_blank: Array | None = None  # which a program has scored as zero
    extra_credit: Array | None = None  # may pass the maximum
    is_export: bool = False  # a program has scored the blanks, so what has no row was not given
    lowest: float = np.nan  # score that is possible, where a scale says so
    # By row: columns of the table of marks, such as `rater`, and columns of either result.
    details: Mapping[str, Any] = field(default_factory=dict)
    evidence: Mapping[str, Any] = field(default_factory=dict)
    has_named_tasks: bool = False  # the caller named their column, so they are part of every id
    layout: str = ""  # the program's name, if it is an export
    order: Array | None = None  # of the rows, where the table's own is not the order of time

    @cached_property
    def _cell_items(self) -> tuple[Array, pd.Series, pd.Series]:
        """Each cell's code; and by code, the item's id, and that id without its task."""
        codes, ids = pd.factorize(self.items)
        codes, bare = codes[:, None] if self.is_long else codes[None], pd.Series(ids)
        if "task" not in self.details:
            return codes, bare, bare
        task, names = pd.factorize(self.details["task"])
        cells = task[:, None] * len(ids) + codes
        codes, pairs = pd.factorize(cells.ravel())
        bare = bare.take(pairs % len(ids)).reset_index(drop=True)
        whole = told_apart(names[pairs // len(ids)], bare, self.has_named_tasks)
        return codes.reshape(cells.shape), whole, bare

    @property
    def item_codes(self) -> Array:
        """Of each cell, in `item_ids`."""
        return np.broadcast_to(self._cell_items[0], self.scores.shape)

    @property
    def item_ids(self) -> pd.Series:
        return self._cell_items[1]

    @property
    def has_row(self) -> Array:
        """Which cells become rows of the result. A long table's blanks do."""
        has_row = np.ones(self.scores.shape, bool) if self.is_long else ~np.isnan(self.scores)
        return has_row if self.absent is None else has_row & ~self.absent

    def is_among(self, item_ids: Sequence[Hashable], option: str | None) -> Array:
        """Whether each cell's item is one of those that an option names, with or without its task.

        Each of those must be an item, unless the option is None.
        """
        named = listed(item_ids, option or "items")
        is_named, is_found = np.zeros(len(self.item_ids), bool), np.zeros(len(named), bool)
        for ids in self._cell_items[1:]:
            items, codes = Vocabulary.of(ids)
            is_named |= np.isin(codes, wanted := items.encode(named))
            is_found |= wanted != UNSEEN
        if option and not is_found.all():
            raise self.table.error(
                Option(option), f" names {item_ids[int(is_found.argmin())]!r}, which is not an "
                f"item. The items look like {self.item_ids.tolist()[0]!r}.",
            )  # fmt: skip
        return is_named[self.item_codes]

    def without(self, cells: Array) -> "Marks":
        """With no score and no row for these cells."""
        if not cells.any():
            return self
        absent = cells if self.absent is None else self.absent | cells
        unmarked = None if self.unmarked is None else self.unmarked & ~cells
        scores = np.where(cells, np.nan, self.scores)
        return replace(self, scores=scores, absent=absent, unmarked=unmarked)

    def blanks_as_zero(self) -> "Marks":
        if not self.columns:  # pairs to predict have no blanks
            return self
        return replace(self, scores=np.nan_to_num(self.scores, nan=0))

    def reversed(self, item_ids: Sequence[Hashable]) -> "Marks":
        """With these items' scales turned round.

        Unless a scale or a maximum says otherwise, ratings share the ends that their like reach,
        and start at 1 if none of them is lower.
        """
        if not item_ids:
            return self
        is_turned, scores, item = (
            self.is_among(item_ids, "reverse"),
            self.scores * 1.0,
            self.item_codes,
        )
        by_item = pd.Series(scores.ravel()).groupby(item.ravel())
        lowest, highest = np.fmin(by_item.min().to_numpy(), 1), by_item.max().to_numpy(copy=True)
        if (is_rating := highest > 1).any():
            is_alike = is_rating & (highest < 2 * np.median(highest[is_rating]))
            lowest[is_alike], highest[is_alike] = lowest[is_alike].min(), highest[is_alike].max()
        lowest[~is_rating] = np.fmin(lowest[~is_rating], 0)
        stated = np.nan if self.maxima is None else self.maxima
        ends = np.where(np.isnan(stated), np.fmax(highest, 1)[item], stated)
        ends = ends + (lowest[item] if np.isnan(self.lowest) else self.lowest)
        return replace(self, scores=np.where(is_turned, ends - scores, scores))

    def check_maxima(self, request: Request) -> None:
        if self.maxima is None:
            return
        over = self.scores > self.maxima
        if (over := over if self.extra_credit is None else over & ~self.extra_credit).any():
            most, first = np.broadcast_to(self.maxima, over.shape)[over][0], self.scores[over][0]
            self.table.refuse(
                self.columns, over, f"is above the maximum of {most:g}. Correct one or the other "
                "or, if it is a code for no answer, pass ", request.also("missing", [f"{first:g}"]),
                ".",
            )  # fmt: skip

    def check_totals(self, totals: Array, rounding: float = 0.005) -> None:
        """Warn where a row's marks do not add up to the total that the file gives it."""
        ours = np.nansum(self.scores, axis=1)
        differs = np.abs(ours - totals) > rounding * (len(self.columns) + 1) + 1e-9
        if (differs := differs & np.isfinite(totals)).any():
            row = int(differs.argmax())
            warn(
                f"{self.table.source}, {self.table.locate(int(self.table.rows[row]))}: the marks "
                f"add up to {ours[row]:g}, but the file's own total is {totals[row]:g}. They "
                f"differ on {differs.sum():,} of {len(ours):,} rows. A total may have been "
                "changed by hand, or a question may be missing."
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
        if self.is_long or "task" in self.details:
            by_item = pd.Series(self.scores.ravel()).groupby(self.item_codes.ravel())
            return full_marks(
                by_item.transform("max").to_numpy().reshape(self.scores.shape), np.nan
            )
        return full_marks(np.fmax.reduce(self.scores, axis=0), np.nan)

    def to_marks(self, request: Request) -> pd.DataFrame:
        fields = {
            "score": self.scores.astype(float),
            "max_score": np.nan if self.maxima is None else self.maxima,
            "choice": self.choices,
            "key": self.keys,
            **self._details(request, *self.details),
            "blank": _if_any(self.left_blank),
            "n_unmarked": self._n_unmarked(),
            EXTRA_CREDIT: _if_any(self.extra_credit),
            BLANKS_SCORED: True if self._has_gaps else None,
        }
        return self._to_frame({n: f for n, f in fields.items() if f is not None}, request)

    def _details(self, request: Request, *names: str) -> dict[str, Array]:
        wanted = [name for name in names if name in self.details and name not in request.keep]
        return {name: np.asarray(self.details[name])[:, None] for name in wanted}

    def _n_unmarked(self) -> Array | None:
        """By row, how many of its user's answers are still to be marked."""
        if (unmarked := _if_any(self.unmarked)) is None:
            saved = self.details.get("n_unmarked")
            return None if saved is None else saved[:, None]
        by_user = pd.Series(unmarked.sum(axis=1)).groupby(pd.factorize(self.users)[0])
        return by_user.transform("sum").to_numpy()[:, None]

    def to_answers(self, request: Request) -> pd.DataFrame:
        answers = self._to_frame(
            {"correct": self.scores, **self._details(request, "rater", "task")}, request
        )
        if answers["correct"].dtype != np.int8 and answers["correct"].notna().all():
            answers["correct"] = answers["correct"].astype(np.int8)
        if self._has_gaps and not self.is_long and not request.omitted:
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
        kept = {n: self.table.named(n)[0] for n in request.keep if n not in self.evidence}
        shape, has_row = self.scores.shape, self.has_row
        if not has_row.any():
            raise self.table.error(
                "there are no answers. For pairs to predict, pass ",
                Option("user"), " and ", Option("item"), ".",
            )  # fmt: skip
        rows: Any
        positions: Any
        if self.order is not None:
            rows, positions = np.nonzero(has_row[self.order])
            rows = self.order[rows]
        else:
            is_row_for_row = self.is_long and has_row.all()
            rows, positions = (slice(None), 0) if is_row_for_row else np.nonzero(has_row)
        frame = {
            "user_id": self.users.array[rows],
            "item_id": self.items.array[rows if self.is_long else positions],
        }
        if "task" in self.details:
            frame["item_id"] = self.item_ids.array.take(self.item_codes[rows, positions])
        for name, cells in fields.items():
            frame[name] = np.broadcast_to(cells, shape)[rows, positions]
        extras: dict[Hashable, Any] = {n: v.array[rows] for n, v in self.evidence.items()}
        if kept:
            is_used: Any = has_row.any(axis=1)
            table, among_used = self.table.where(is_used), (is_used.cumsum() - 1)[rows]
            for label, column in kept.items():
                extras[label] = values.facts(table, column).array[among_used]
        columns = {name: _own(column, self.table.in_memory) for name, column in frame.items()}
        return pd.DataFrame(columns | extras, copy=False)


def _if_any(cells: Array | None) -> Array | None:
    return cells if cells is not None and cells.any() else None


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
