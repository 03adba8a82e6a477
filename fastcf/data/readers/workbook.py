"""Excel workbooks. Only cells that hold something are kept, however far the formatting reaches."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fastcf.checks import refusing_damage
from fastcf.data.cells import text
from fastcf.data.columns import candidates
from fastcf.data.readers.errors import SAVE_AGAIN, Option, ReadError
from fastcf.data.readers.header import SAMPLE_ROWS, header_position
from fastcf.data.readers.table import Table
from fastcf.extras import import_extra

MOST_CELLS = 50_000_000

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell\s+ref="([A-Z]+[0-9]+:[A-Z]+[0-9]+)"')

Cells = dict[tuple[int, int], str]  # by row and column, from 1


def read_workbook(data: bytes, source: str, sheet: str | int | None) -> Table:
    openpyxl = import_extra("openpyxl", "excel")
    with _reading(source):
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True)
        openings = {page.title: list(islice(_filled_rows(page), 30)) for page in book.worksheets}
    page = book[_chosen(book, openings, source, sheet)]
    with _reading(source):
        found = [cell for row in _filled_rows(page) for cell in row]
        cells = {(cell.row, cell.column): _shown(cell) for cell in found}
        unsaved = {(c.row, c.column): c.coordinate for c in found if c.data_type == "f"}
        if unsaved:
            results = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            results[page.title].reset_dimensions()
            for cell in (cell for row in results[page.title].iter_rows() for cell in row):
                is_saved = cell.value is not None or cell.data_type != "n"
                if is_saved and unsaved.pop((cell.row, cell.column), None):
                    cells[cell.row, cell.column] = _shown(cell)
        # A read-only sheet does not list its merged cells, and the other kind builds every cell.
        with page._get_source() as xml:  # noqa: SLF001
            merged = [
                openpyxl.utils.range_boundaries(m.decode()) for m in _MERGED.findall(xml.read())
            ]
    if unsaved:
        raise ReadError(
            f"{source}: the formula in {next(iter(unsaved.values()))} has no saved result. "
            "Open the file in a spreadsheet program and save it."
        )
    grid = _grid({place: word for place, word in cells.items() if word}, merged, source)
    top = header_position(grid[:SAMPLE_ROWS].tolist())
    body = pd.DataFrame(grid[top + 1 :], dtype=object)
    return Table.of(
        source, grid[top], body, lambda row: f"row {top + row + 2}", above=grid[:top].tolist()
    )


@contextmanager
def _reading(source: str) -> Iterator[None]:
    with (
        refusing_damage(f"{source} is damaged or is not an xlsx workbook", SAVE_AGAIN),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", UserWarning)  # about styles, which do not matter here
        yield


def _filled_rows(page: Any) -> Iterator[list[Any]]:
    page.reset_dimensions()  # the stated size can be wrong, and would cut rows off
    for row in page.iter_rows():
        if filled := [cell for cell in row if cell.value is not None and text(cell.value)]:
            yield filled


def _chosen(book: Any, openings: dict[str, list[Any]], source: str, sheet: str | int | None) -> str:
    """The title of the sheet to read. A hidden one is read only if it is asked for."""
    used = [title for title, rows in openings.items() if rows]
    if not used:
        raise ReadError(f"{source} is empty.")
    visible = [title for title in used if book[title].sheet_state == "visible"] or used
    if sheet is None and len(visible) == 1:
        return visible[0]
    title = dict(enumerate(openings)).get(sheet) if isinstance(sheet, int) else sheet
    if title in used:
        return title

    def likeness_to_answers(title: str) -> tuple[int, int]:
        rows = [[cell.value for cell in row] for row in openings[title]]
        roles = "user", "item", "correct"
        n_roles = max(sum(bool(candidates(row, role)) for role in roles) for row in rows)
        return n_roles, sum(map(len, rows))

    best = max(visible, key=likeness_to_answers)
    raise ReadError(
        f"{source} has data in the sheets {visible}. Choose one, as in ", Option("sheet", best), "."
    )


def _grid(cells: Cells, merged: list[tuple[int, int, int, int]], source: str) -> np.ndarray:
    """The rows down to the last in use, and only the columns in use."""
    if not cells:
        raise ReadError(f"{source} is empty.")
    rows, columns = np.array(list(cells)).T
    used, positions = np.unique(columns, return_inverse=True)
    if rows.max() * len(used) > MOST_CELLS:
        raise ReadError(
            f"{source} has data in {len(used):,} columns and down to row {rows.max():,}, which is "
            f"past the limit of {MOST_CELLS:,} cells. Delete any stray cells, or save it as CSV."
        )
    grid = np.full((rows.max(), len(used)), "", object)
    grid[rows - 1, positions] = list(cells.values())
    # A cell merged down several rows, such as a student's name, stands for each of them.
    for left, top, right, bottom in merged:
        if left == right and (top, left) in cells:
            others = grid[top:bottom]
            others[(others != "").any(axis=1), used.searchsorted(left)] = cells[top, left]
    return grid


def _shown(cell: Any) -> str:
    """A cell as text, with the zeros that its format shows: 7 may be 007, and 1.1 may be 1.10."""
    value = cell.value
    if type(value) in (int, float) and cell.has_style:
        padding = re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format)
        if padding and type(value) is int and not padding[2]:
            return str(value).zfill(len(padding[1]))
        if padding and padding[2] and value % 1 and round(value, len(padding[2])) == value:
            return f"{value:.{len(padding[2])}f}"
    return text(value)
