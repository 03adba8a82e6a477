"""A table of raw cells that can say where each came from."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from fastcf.data.columns import FALLBACK_NAMES, USUAL_NAMES, candidates, simplified
from fastcf.data.readers.cells import NUMBER, folded, is_integer, text

KNOWN_NAMES = set().union(*USUAL_NAMES.values(), *FALLBACK_NAMES.values())


@dataclass(frozen=True)
class Table:
    """Cells under a header. Rows and columns keep their positions when others are dropped."""

    source: str
    header: Sequence[Hashable]
    cells: pd.DataFrame  # its index and its columns are positions
    locate: Callable[[int], str]  # a row's position -> "line 7"
    row_ids: pd.Index | None = None  # a DataFrame's index
    in_memory: bool = False
    delimiter: str = ""
    above: Sequence[Sequence[str]] = ()  # the rows before the header
    is_stripped: bool = False  # text columns are known to need no cleaning

    @property
    def names(self) -> list[Hashable]:
        return [self.header[column] for column in self.cells]

    def error(self, message: str) -> ValueError:
        return ValueError(f"{self.source}: {message}")

    def refuse(self, column: int, bad: Any, message: str) -> None:
        """Raise for the first cell of `column` at which `bad` holds, if there is one."""
        if np.any(bad):
            row = int(np.argmax(bad))
            value = text(self.cells[column].iloc[row])
            raise ValueError(
                f"{self.source}, {self.locate(int(self.cells.index[row]))}, "
                f"column {self.header[column] if text(self.header[column]) else column + 1!r}: "
                f"{repr(value[:60]) if value else 'an empty cell'} {message}"
            )

    def listing(self) -> str:
        more = ", ..." if len(self.names) > 12 else ""
        return ", ".join(repr(text(name)[:40]) for name in self.names[:12]) + more

    def named(self, name: Hashable) -> list[int]:
        """The columns called `name`, exactly or else in another case."""
        exact = [column for column in self.cells if text(self.header[column]) == text(name)]
        found = exact or [c for c in self.cells if folded(self.header[c]) == folded(name)]
        if not found:
            raise self.error(f"there is no column {name!r}. The columns are {self.listing()}.")
        return found

    def find(self, role: str, given: Hashable = None, option: str = "") -> int | None:
        """The one column that plays `role`: the `given` one, or the one with a usual name."""
        names = candidates(self.names, role) if given is None else [given]
        found = sorted({column for name in names for column in self.named(name)})
        if len({self.header[column] for column in found}) < len(found):
            raise self.error(f"two columns are called {names[0]!r}. Rename or delete one.")
        if len(found) > 1:
            fix = f'Choose one, as in {option}="{names[0]}".' if option else "Keep only one."
            raise self.error(f"{' and '.join(map(repr, names))} could each be the {role}. {fix}")
        return found[0] if found else None

    def drop(self, *columns: int | None) -> "Table":
        kept = {column: self.cells[column] for column in self.cells if column not in columns}
        return replace(self, cells=pd.DataFrame(kept, index=self.cells.index, copy=False))

    def all_named(self, names: str | Iterable[Hashable]) -> list[int]:
        return [
            c for name in ([names] if isinstance(names, str) else names) for c in self.named(name)
        ]

    def map(self, column: int, meaning: Callable[[Any], Any], dtype: Any) -> np.ndarray:
        """`meaning` of every cell, worked out once for each distinct value."""
        codes, values = self.distinct(column)
        return np.array([meaning(value) for value in values], dtype=dtype)[codes]

    def distinct(self, column: int) -> tuple[np.ndarray, list[Any]]:
        cells = self.cells[column]
        try:
            codes, values = pd.factorize(cells)
        except (TypeError, NotImplementedError):  # cells that hold lists
            codes, values = pd.factorize(cells.astype(object).map(text))
        # The code of a missing cell is -1, which picks the last value.
        return codes, values.tolist() + ([None] if (codes < 0).any() else [])

    def without_blank_columns(self) -> "Table":
        # An empty first column is kept: it may be where the ids should be.
        unnamed = [column for column in self.cells if column and not text(self.header[column])]
        return self.drop(*(c for c in unnamed if not any(map(text, self.distinct(c)[1]))))

    def without_blank_rows(self) -> "Table":
        if any(dtype.kind in "iub" and isinstance(dtype, np.dtype) for dtype in self.cells.dtypes):
            return self
        blank = self
        for column in reversed(self.cells.columns):
            blank = replace(
                self, cells=blank.cells[~blank.map(column, lambda v: bool(text(v)), bool)]
            )
        return replace(self, cells=self.cells.drop(blank.cells.index)) if len(blank.cells) else self

    def ids(self, column: int, role: str) -> pd.Series:
        """A column as ids: int64 if all are plain integers, else text; as given if in memory."""
        cells = self.cells[column].reset_index(drop=True)
        if cells.dtype == np.int64 or (self.is_stripped and not cells.eq("").any()):
            return cells
        codes, values = self.distinct(column)
        words = [text(value) for value in values]
        if "" in words:
            blank = np.array([not word for word in words])[codes]
            self.refuse(
                column, blank, f"where the {role} id should be. Fill it in or delete the row."
            )
        return (
            cells if self.in_memory else pd.Series(typed_ids(words).array.take(codes), copy=False)
        )

    def column_ids(self, role: str) -> pd.Series:
        """The header as ids."""
        words = [text(name) for name in self.names]
        if "" in words:
            position = self.cells.columns[words.index("")] + 1
            raise self.error(
                f'column {position} has no {role} name. Name it, or pass exclude=[""].'
            )
        if (repeated := pd.Index(words).duplicated()).any():
            raise self.error(
                f"two columns are called {words[repeated.argmax()]!r}. "
                "The first row must give each column a name of its own."
            )
        return pd.Series(self.names) if self.in_memory else typed_ids(words)


def typed_ids(words: list[str]) -> pd.Series:
    if all(map(is_integer, words)):
        return pd.Series([int(word) for word in words], dtype=np.int64)
    _warn_of_look_alikes(words)
    return pd.Series(words)


def _warn_of_look_alikes(words: list[str]) -> None:
    first_spelling: dict[str, str] = {}
    for word in words:
        other = first_spelling.setdefault(" ".join(normalize("NFC", word).split()), word)
        if other != word:
            warnings.warn(
                f"The ids {other!a} and {word!a} look alike, but differ in their spaces or in how "
                "an accent is stored, so they count as two. Retype one if they are the same.",
                stacklevel=2,
            )
            return


def header_position(rows: Sequence[Sequence[str]]) -> int:
    """Which of a table's first rows is its header: titles and notes may come before it."""
    filled = [[cell for cell in map(folded, row) if cell] for row in rows]
    widest = 1
    for position, cells in enumerate(filled[:30]):
        named = any(simplified(cell) in KNOWN_NAMES for cell in cells)
        if named and len(cells) > widest and not {"0", "1"}.issuperset(cells[1:]):
            return position
        # Nothing that could be a row of data, or the header itself, is passed over.
        if (named and len(cells) > 1) or (cells and NUMBER.fullmatch(cells[-1])):
            break
        widest = max(widest, len(cells))
    for position, (row, cells) in enumerate(zip(rows, filled, strict=True)):
        is_title = len(cells) == 1 and row[0].strip() and not NUMBER.fullmatch(cells[0])
        is_note = cells and cells[0].startswith("#") and len(row) < len(rows[-1])
        if cells and not is_title and not is_note:
            return position
    return next((position for position, cells in enumerate(filled) if cells), 0)


@contextmanager
def refusing_damage(source: str, kind: str) -> Iterator[None]:
    """Parsers of binary formats raise almost any type of exception on a damaged file."""
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"{source} is damaged or is not {kind} ({error}). Save it again."
        ) from error
