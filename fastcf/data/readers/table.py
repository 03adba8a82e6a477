"""A table of raw cells that can say where each came from."""

import csv
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fastcf.arrays import Array
from fastcf.data.cells import folded, text
from fastcf.data.columns import (
    FALLBACK_NAMES,
    TIME_NAMES,
    USUAL_NAMES,
    VAGUE_TIME_NAMES,
    simplified,
)
from fastcf.data.readers import text_columns
from fastcf.data.readers.errors import Option, Part, ReadError

Columns = int | Sequence[int]  # one column gives 1-D results, and a list of them 2-D ones


class Header(tuple[Hashable, ...]):
    """The columns' names. A table may have 100,000, so each form of them is worked out once."""

    @cached_property
    def texts(self) -> list[str]:
        return [text(name) for name in self]

    @cached_property
    def simple(self) -> list[str]:
        return [simplified(name) for name in self]


@dataclass(frozen=True)
class Table:
    """Cells under a header. Rows and columns keep their positions when others are dropped."""

    source: str
    header: Header
    cells: pa.Table | pd.DataFrame  # Arrow holds a text file's cells, as they were typed
    rows: pd.Index
    columns: Sequence[int]
    locate: Callable[[int], str]  # a row's position -> "line 7"
    row_ids: pd.Index | None = None  # a DataFrame's index
    in_memory: bool = False
    delimiter: str = ""
    above: Sequence[Sequence[str]] = ()  # the rows before the header
    cut_short: tuple[tuple[int, int], ...] = ()  # each short row's position and number of cells
    roles: dict[int, str] = field(default_factory=dict)  # by column; its smaller tables share this

    @classmethod
    def of(
        cls, source: str, names: Iterable[Hashable], cells: Any, locate: Any, **details: Any
    ) -> "Table":
        rows, columns = pd.RangeIndex(cells.shape[0]), range(cells.shape[1])
        return cls(source, Header(names), cells, rows, columns, locate, **details)

    def __len__(self) -> int:
        return len(self.rows)

    # Columns by name

    @property
    def names(self) -> list[Hashable]:
        return [self.header[column] for column in self.columns]

    def called(self, simple_names: Collection[str]) -> list[int]:
        """The columns with any of these names, whatever their case and punctuation."""
        simple = self.header.simple
        return [column for column in self.columns if simple[column] in simple_names]

    def first_called(self, *simple_names: str) -> int | None:
        """The column with the first of these names that the table has."""
        found = self.called(set(simple_names))
        return min(found, key=lambda c: simple_names.index(self.header.simple[c]), default=None)

    def usual(self, role: str) -> list[int]:
        return self.called(USUAL_NAMES[role])

    def times(self) -> list[int]:
        """The columns that may say when an answer was given."""
        return self.called({*TIME_NAMES, *VAGUE_TIME_NAMES})

    def only(self, role: str) -> int | None:
        """The column with a usual name for `role`, if there is just one."""
        found = self.usual(role)
        return found[0] if len(found) == 1 else None

    def named(self, name: Hashable) -> list[int]:
        """The columns called `name`, exactly or else in another case."""
        texts, word = self.header.texts, text(name)
        exact = [column for column in self.columns if texts[column] == word]
        found = exact or [c for c in self.columns if folded(texts[c]) == folded(word)]
        if not found:
            raise self.error(f"there is no column {name!r}. The columns are {self.listing()}.")
        return found

    def all_named(self, names: str | Iterable[Hashable]) -> list[int]:
        """A name that no column has may be several, with commas between them."""
        columns = []
        for name in [names] if isinstance(names, str) else names:
            is_one = "," not in text(name) or folded(name) in map(folded, self.header.texts)
            parts = [name] if is_one else next(csv.reader([text(name)], skipinitialspace=True))
            columns += [column for part in parts for column in self.named(part)]
        return columns

    def find(self, role: str, given: Hashable = None, option: str = "") -> int | None:
        """The one column that plays `role`: the `given` one, or the one with a usual name."""
        if given is None:
            found = self.usual(role) or self.called(FALLBACK_NAMES.get(role, ()))
        else:
            found = self.named(given)
        names = [self.header[column] for column in found]
        if len(set(names)) < len(names):
            raise self.error(f"two columns are called {names[0]!r}. Rename or delete one.")
        if len(found) > 1:
            choose = "Choose one, as in ", Option(option, text(names[0])), "."
            raise self.error(
                f"{' and '.join(map(repr, names))} could each be the {role}. ",
                *(choose if option else ["Keep only one."]),
            )
        return found[0] if found else None

    def note(self, columns: Columns | None, role: str) -> None:
        """Record what these columns are read as. The first role stands."""
        for column in [columns] if isinstance(columns, int) else columns or ():
            self.roles.setdefault(column, role)

    # Cells

    def cell(self, row: int, column: int) -> Any:
        """The cell in the `row`th of the rows that are left."""
        if isinstance(self.cells, pa.Table):
            return self.cells.column(column)[row].as_py()
        return self.cells.iat[row, column]

    def series(self, column: int) -> pd.Series:
        if isinstance(self.cells, pa.Table):
            return self.cells.column(column).to_pandas().rename(None)
        return self.cells.iloc[:, column].reset_index(drop=True)

    def distinct(self, columns: Columns) -> tuple[Array, list[Any]]:
        """Each cell's position among the distinct values, and those values."""
        is_one = isinstance(columns, int)
        chosen = [columns] if isinstance(columns, int) else list(columns)
        encode = _encode_text if isinstance(self.cells, pa.Table) else _encode_frame
        codes, values = encode(self.cells, chosen)
        return codes if is_one else codes.reshape(len(chosen), len(self)).T, values

    def map(self, columns: Columns, meaning: Callable[[Any], Any], dtype: Any) -> Array:
        """`meaning` of every cell, worked out once for each distinct value."""
        codes, values = self.distinct(columns)
        return np.array([meaning(value) for value in values], dtype=dtype)[codes]

    def is_blank(self, column: int) -> Array:
        if isinstance(self.cells, pa.Table):
            return text_columns.are_blank(self.cells.column(column))
        if (cells := self.series(column)).dtype.kind in "iufbM":
            return cells.isna().to_numpy()
        return ~self.map(column, lambda value: bool(text(value)), bool)

    # Smaller tables

    def drop(self, *columns: int | None) -> "Table":
        dropped = set(columns)
        return replace(self, columns=[c for c in self.columns if c not in dropped])

    def where(self, kept: Array) -> "Table":
        if kept.all():
            return self
        cells = self.cells.filter(kept) if isinstance(self.cells, pa.Table) else self.cells[kept]
        return replace(self, cells=cells, rows=self.rows[kept])

    def take(self, rows: Array) -> "Table":
        return replace(self, cells=self.cells.take(rows), rows=self.rows[rows])

    def without_blank_columns(self) -> "Table":
        # An empty first column is kept: it may be where the ids should be.
        unnamed = [column for column in self.columns if column and not self.header.texts[column]]
        is_filled = self.map(unnamed, lambda value: bool(text(value)), bool).any(axis=0)
        return self.drop(*np.array(unnamed)[~is_filled].tolist())

    def without_blank_rows(self) -> "Table":
        blank = np.array(
            self.is_blank(self.columns[0]) if self.columns else np.ones(len(self), bool)
        )
        if blank.any():
            is_filled = self.where(blank).map(self.columns, lambda value: bool(text(value)), bool)
            blank[blank.copy()] = ~is_filled.any(axis=1)
        return self.where(~blank)

    # Refusals

    def listing(self) -> str:
        more = ", ..." if len(self.columns) > 12 else ""
        return ", ".join(repr(self.header.texts[c][:40]) for c in self.columns[:12]) + more

    def error(self, *message: Part) -> ReadError:
        return ReadError(f"{self.source}: ", *message)

    def fault(self, row: int, column: int, *message: Part) -> ReadError:
        """An error that opens with a cell's place and value."""
        value = text(self.cell(row, column))
        name = self.header[column] if self.header.texts[column] else column + 1
        return ReadError(
            f"{self.source}, {self.locate(int(self.rows[row]))}, column {name!r}: "
            f"{repr(value[:60]) if value else 'an empty cell'} ",
            *message,
        )

    def refuse(self, columns: Columns, bad: Any, *message: Part) -> None:
        """Raise for the first cell at which `bad` holds, if there is one."""
        if np.any(bad):
            raise self.fault(*first_cell(columns, bad), *message)

    def refuse_short_rows(self) -> None:
        for row, n_cells in self.cut_short:
            if row in self.rows:
                raise ragged(
                    self.source, self.locate(row), len(self.header), n_cells, self.delimiter
                )


def first_cell(columns: Columns, bad: Any) -> tuple[int, int]:
    """The row and column of the first cell at which `bad` holds, in reading order."""
    chosen = [columns] if isinstance(columns, int) else columns
    row, position = divmod(int(np.argmax(bad)), len(chosen))
    return row, chosen[position]


def ragged(source: str, line: str, width: int, n_cells: int, delimiter: str) -> ReadError:
    return ReadError(
        f"{source}, {line}: the header has {width} cells, but this line has {n_cells}. "
        f"Complete or delete it, and put quotes round any cell that holds {delimiter!r}."
    )


def _encode_text(cells: pa.Table, columns: list[int]) -> tuple[Array, list[Any]]:
    chunks = [chunk for column in columns for chunk in cells.column(column).chunks]
    is_wide = len(columns) > 1 and chunks  # then one long array is quicker than many short ones
    return text_columns.encode([pa.concat_arrays(chunks)] if is_wide else chunks)


def _encode_frame(cells: pd.DataFrame, columns: list[int]) -> tuple[Array, list[Any]]:
    if len(columns) == 1:
        flat = cells.iloc[:, columns[0]]
    else:
        flat = pd.Series(cells.iloc[:, columns].to_numpy().ravel("F"), copy=False)
    try:
        codes, values = pd.factorize(flat)
    except (TypeError, NotImplementedError):  # cells that hold lists
        codes, values = pd.factorize(flat.astype(object).map(text))
    # The code of a missing cell is -1, which picks the last value.
    return codes, values.tolist() + ([None] if (codes < 0).any() else [])
